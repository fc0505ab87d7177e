"""Which runs need a person's review, and how often methods agree. Neither needs a label."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from attribution.core import agent_key, count
from attribution.evaluation.run_scorecards import Blame, hits, is_right

_LOW_CONFIDENCE = 0.5


@dataclass
class Agreement:
    """Of the runs that two variants both answered, on how many they name the same step, and the same agent."""

    runs: int = 0
    steps: int = 0
    agents: int = 0


def disagreement(answers: Sequence[Blame]) -> float:
    """The share of pairs of answers that blame different steps."""
    pairs = len(answers) * (len(answers) - 1)
    agreeing = sum(votes * (votes - 1) for votes in Counter(answer.step for answer in answers).values())
    return 1 - agreeing / pairs if pairs else 0.0


def review_priority(
    answers: Sequence[Blame], label: Blame | None, flawed: bool, is_guess: bool = False
) -> tuple[float, str]:
    """How much a run needs review, and why. The leading answer comes first; a `flawed` label contradicts the log."""
    confidence = answers[0].confidence if answers else None
    disagreeing = disagreement(answers)
    priority, why = 2 * disagreeing + (_LOW_CONFIDENCE if confidence is None else 1 - confidence), []
    if flawed:
        priority += 1
        why.append("the label contradicts the log")
    if disagreeing:
        why.append(f"{count(len(answers), 'method')} blame {len({answer.step for answer in answers})} steps")
    if not answers:
        why.append("no method has answered")
    elif label and not any(is_right(label, answer) for answer in answers):
        priority += 0.25
        why.append("no method agrees with the label")
    elif label and is_right(label, answers[0]):
        priority -= 0.5
    if answers and is_guess:
        why.append("no cause found")
    elif confidence is not None:
        why.append(f"{'only ' * (confidence < _LOW_CONFIDENCE)}{confidence:.0%} sure")
    return priority, ", ".join(why)


def disputes(correction: Blame, label: Blame) -> bool:
    """Whether a correction blames another step or agent than the label does, or clears the agents."""
    found = hits(label, correction)
    return correction.status != "unsure" and False in (found.get("lenient"), found.get("agent"))


def agreement_key(verdicts: Mapping[str, Blame]) -> str:
    """Which variants agree on one run, as JSON. Steps and agents are only numbered, so many runs share a key."""
    steps: dict[int | None, int] = {}
    agents: dict[str, int] = {}
    numbers = {
        variant: [steps.setdefault(one.step, len(steps)), agents.setdefault(agent_key(one.agent or ""), len(agents))]
        for variant, one in sorted(verdicts.items())
        if one.status == "ok"
    }
    return json.dumps(numbers, separators=(",", ":"))


def agreements(counts: Iterable[Sequence[Any]]) -> dict[tuple[str, str], Agreement]:
    """From each `agreement_key` and its number of runs, for each pair of variants in both orders."""
    pairs: dict[tuple[str, str], Agreement] = defaultdict(Agreement)
    for key, runs in counts:
        for (one, ours), (other, theirs) in combinations(json.loads(key).items(), 2):
            both = pairs[one, other]
            both.runs += runs
            both.steps += runs * (ours[0] == theirs[0])
            both.agents += runs * (ours[1] == theirs[1])
    return dict(pairs) | {(other, one): both for (one, other), both in pairs.items()}


def same_step(key: str, one: str, other: str) -> bool | None:
    """Whether two variants blame the same step, by an `agreement_key`. None unless both answered."""
    numbers = json.loads(key)
    return bool(numbers[one][0] == numbers[other][0]) if one in numbers and other in numbers else None
