"""How often two methods say the same. It needs no label."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

from attribution.evaluation.cases import Blame, agent_key


@dataclass
class Agreement:
    """Of the runs that two variants both answered, on how many they name the same step, and the same agent."""

    runs: int = 0
    steps: int = 0
    agents: int = 0


def accord_of(verdicts: Mapping[str, Blame]) -> str:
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
