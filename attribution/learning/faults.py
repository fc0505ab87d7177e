"""Pairs of agent and failure mode: reading them from labels, and scoring them."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

from attribution.core import MODES, Fault, Label, same_agent
from attribution.learning.features import role_of

CLASSES = tuple(MODES)


def faults_of(label: Label, speakers: Sequence[str]) -> set[Fault]:
    """The faults that name a known mode and a speaker, spelt as in the run. `critic2` may stand for `Critic`."""
    faults = set()
    for fault in label.faults:
        spellings = (fault.agent, re.sub(r"\d+$", "", fault.agent))
        agent = next((name for wanted in spellings for name in speakers if same_agent(name, wanted)), None)
        if agent and fault.mode in MODES:
            faults.add(Fault(agent=agent, mode=fault.mode))
    return faults


def macro_f1(truths: Sequence[Collection[Fault]], answers: Sequence[Collection[Fault]]) -> float:
    """The mean F1 of the modes that occur in the labels. A hit has both the agent and the mode right."""
    hits: Counter[str] = Counter()
    for truth, answer in zip(truths, answers, strict=True):
        hits.update(fault.mode for fault in answer if fault in truth)
    labelled = Counter(fault.mode for truth in truths for fault in truth)
    answered = Counter(fault.mode for answer in answers for fault in answer)
    return fmean(2 * hits[mode] / (labelled[mode] + answered[mode]) for mode in labelled)


class FrequencyGuess:
    """The baseline: it reads no text, and draws each speaker's faults as often as its role had them in training."""

    def __init__(self, runs: Iterable[tuple[Sequence[str], Collection[Fault]]], seed: int) -> None:
        self.random = random.Random(seed)
        self.seen: dict[str, list[list[str]]] = defaultdict(list)
        for speakers, faults in runs:
            for speaker in speakers:
                self.seen[role_of(speaker)].append(sorted(fault.mode for fault in faults if fault.agent == speaker))

    def __call__(self, speakers: Sequence[str]) -> list[Fault]:
        drawn = {speaker: self.random.choice(self.seen.get(role_of(speaker), [[]])) for speaker in speakers}
        return [Fault(agent=speaker, mode=mode) for speaker, modes in drawn.items() for mode in modes]
