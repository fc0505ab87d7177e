"""One run, and its labelled faults, as the networks see them."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from attribution.core import MODES, Fault, Graph, Label, Trajectory, same_agent
from attribution.learning.embeddings import DEFAULT, Floats, Ints, embed, text_of
from attribution.learning.ranker import role_of

# One run as the networks see it.


_BYSTANDER = -3.0
_LIKELY_EDGE = 0.3


@dataclass(frozen=True)
class Inputs:
    steps: Floats
    """An embedding for each step, scaled so that its entries are about 1."""
    names: Floats
    """The same for each speaker's name."""
    speakers: tuple[str, ...]
    author: Ints
    """For each step, its speaker's number."""
    offset: Floats
    """Added to each step's score: users, tools and bookkeeping start as unlikely."""
    step_edges: Ints
    agent_edges: Ints
    """Each is two rows: where an edge starts, and where it ends."""


def texts_of(trajectory: Trajectory) -> list[str]:
    """Each step, then each speaker's name as words."""
    names = [re.sub(r"_|(?<=[a-z])(?=[A-Z\d])", " ", name) for name in trajectory.speakers]
    return [*map(text_of, trajectory.steps), *names]


def inputs_of(trajectory: Trajectory, graph: Graph | None, embedder: str | None, home: Path | None) -> Inputs:
    """The step graph is the chain of steps together with the edges of `graph`."""
    steps = trajectory.steps
    vectors = embed(texts_of(trajectory), embedder or DEFAULT, home)
    vectors *= math.sqrt(vectors.shape[1])
    number = {speaker: index for index, speaker in enumerate(trajectory.speakers)}
    author = [number[step.agent] for step in steps]
    chain = {(index - 1, index) for index in range(1, len(steps))}
    edges = graph.edges if graph else ()
    seen = {(e.source, e.step) for e in edges if e.probability >= _LIKELY_EDGE and e.source < e.step < len(steps)}
    working = [step.is_work for step in steps]
    return Inputs(
        steps=vectors[: len(steps)],
        names=vectors[len(steps) :],
        speakers=trajectory.speakers,
        author=np.array(author, np.int64),
        offset=np.where(working, 0, _BYSTANDER).astype(np.float32),
        step_edges=_edges(chain | seen),
        agent_edges=_edges({(author[start], author[end]) for start, end in chain}),
    )


def _edges(pairs: set[tuple[int, int]]) -> Ints:
    return np.array(sorted(pairs), np.int64).reshape(-1, 2).T


# Pairs of agent and failure mode: reading them from labels, and scoring them.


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
