"""Which runs need a person's review, and how often methods agree. Neither needs a label."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from attribution.core import count
from attribution.evaluation.cases import Blame, acceptable_step, agent_key, is_right, right_agent

# Where a person's call is worth most.


_UNSURE = 0.5


def disagreement(answers: Sequence[Blame]) -> float:
    """The share of pairs of answers that blame different steps."""
    pairs = len(answers) * (len(answers) - 1)
    agreeing = sum(votes * (votes - 1) for votes in Counter(answer.step for answer in answers).values())
    return 1 - agreeing / pairs if pairs else 0.0


def doubt(answers: Sequence[Blame], label: Blame | None, flawed: bool) -> tuple[float, str]:
    """How much a run needs a look, and why. The leading answer comes first; a `flawed` label contradicts the log."""
    sure = answers[0].confidence if answers else None
    split = disagreement(answers)
    worth, why = 2 * split + (_UNSURE if sure is None else 1 - sure), []
    if flawed:
        worth += 1
        why.append("the label contradicts the log")
    if split:
        why.append(f"{count(len(answers), 'method')} blame {len({answer.step for answer in answers})} steps")
    if not answers:
        why.append("no method has answered")
    elif label and not any(is_right(label, answer) for answer in answers):
        worth += 0.25
        why.append("no method agrees with the label")
    elif label and is_right(label, answers[0]):
        worth -= 0.5
    if sure is not None:
        why.append(f"{'only ' * (sure < _UNSURE)}{sure:.0%} sure")
    return worth, ", ".join(why)


def disputes(correction: Blame, label: Blame) -> bool:
    """Whether a person's call goes against the label, or casts doubt on it."""
    return False in (acceptable_step(label, correction), right_agent(label, correction))


# How often two methods say the same. It needs no label.


@dataclass
class Agreement:
    """Of the runs that two variants both answered, on how many they name the same step, and the same agent."""

    runs: int = 0
    steps: int = 0
    agents: int = 0


def agreement_key(verdicts: Mapping[str, Blame]) -> str:
    """Who sides with whom on one run, as JSON. Steps and agents are only numbered, so many runs have the same one."""
    steps: dict[int | None, int] = {}
    agents: dict[str, int] = {}
    sides = {
        variant: [steps.setdefault(said.step, len(steps)), agents.setdefault(agent_key(said.agent or ""), len(agents))]
        for variant, said in sorted(verdicts.items())
        if said.status == "ok"
    }
    return json.dumps(sides, separators=(",", ":"))


def agreements(accords: Iterable[tuple[str, int]]) -> dict[tuple[str, str], Agreement]:
    """From each accord and its number of runs, for each pair of variants in both orders."""
    pairs: dict[tuple[str, str], Agreement] = defaultdict(Agreement)
    for accord, runs in accords:
        for (one, ours), (other, theirs) in combinations(json.loads(accord).items(), 2):
            both = pairs[one, other]
            both.runs += runs
            both.steps += runs * (ours[0] == theirs[0])
            both.agents += runs * (ours[1] == theirs[1])
    return dict(pairs) | {(other, one): both for (one, other), both in pairs.items()}


def same_step(accord: str, one: str, other: str) -> bool | None:
    """None unless both variants answered."""
    sides = json.loads(accord)
    return bool(sides[one][0] == sides[other][0]) if one in sides and other in sides else None
