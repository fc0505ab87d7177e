"""One run's verdicts, marked against its label or its correction. Stored, they make scoring a matter of sums."""

import json
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from attribution.evaluation.cases import MEASURES, MISSING, Against, Blame, Case, agent_key
from attribution.evaluation.results import STATUS_WORDS

STATUSES = tuple(STATUS_WORDS)
SILENT = -1
"""In place of a hit or a miss, where the truth says nothing for that measure."""
OUTSIDE = -1
"""In place of a true step that the run does not have."""

MARK = {
    "status": "b",
    "with_reference": "?",
    "confidence": "d",
    "calls": "q",
    "tokens": "q",
    "cost": "d",
    "seconds": "d",
    **dict.fromkeys(MEASURES, "b"),
}
"""The fields of one verdict's mark, with codes that struct and numpy read alike. An unknown number is NaN.

Workspaces hold marks in this layout, so a change to it or to the measures takes a migration."""
_PACKED = struct.Struct("<" + "".join(MARK.values()))


class Scorecard(NamedTuple):
    """Its texts are JSON. Most runs share theirs with others, and each distinct one is parsed once."""

    run_id: str
    source: str
    task: str
    steps: int
    injected: bool
    corrected: bool
    """Whether the truth is a correction."""
    step: int | None
    agent_chance: float | None
    """Of naming a right agent by guessing."""
    culprits: str
    """The right agents, spelt as in the run."""
    variants: str
    """Each variant with its method."""
    marks: bytes
    """The mark of a verdict that was never made, and then each variant's."""
    classes: str
    """The agents and the failure modes that the truth names, and then those of each variant."""

    @classmethod
    def of(cls, case: Case, truth: Blame) -> "Scorecard":
        agents = {agent_key(name): name for name in case.agents}
        variants = sorted(case.verdicts)
        verdicts = [case.verdicts[variant] for variant in variants]
        return cls(
            run_id=case.id,
            source=case.source,
            task=case.task,
            steps=case.steps,
            injected=case.injected,
            corrected=truth is case.correction,
            step=truth.step if truth.step is None or 0 <= truth.step < case.steps else OUTSIDE,
            agent_chance=len(agents.keys() & truth.culprits) / max(len(agents), 1) if truth.culprits else None,
            culprits=json.dumps([agents.get(name, name) for name in sorted(truth.culprits)]),
            variants=json.dumps([[variant, case.verdicts[variant].origin] for variant in variants]),
            marks=b"".join(_mark(truth, said) for said in (MISSING, *verdicts)),
            classes=json.dumps([[sorted(blame.agents), sorted(blame.modes)] for blame in (truth, *verdicts)]),
        )


@dataclass(frozen=True)
class Scorecards:
    """Those of a set of runs, and how many of the runs have none."""

    cards: Sequence[Sequence[Any]]
    """Each is a `Scorecard`, or a database row with its fields."""
    set_aside: int
    unlabelled: int

    @classmethod
    def of(cls, cases: Iterable[Case], against: Against) -> "Scorecards":
        cards, set_aside, unlabelled = [], 0, 0
        for case in cases:
            if truth := case.truth(against):
                cards.append(Scorecard.of(case, truth))
            elif case.correction and against != "labels":
                set_aside += 1
            else:
                unlabelled += 1
        return cls(cards, set_aside, unlabelled)


def _mark(truth: Blame, said: Blame) -> bytes:
    found = [measure(truth, said) for measure in MEASURES.values()]
    return _PACKED.pack(
        STATUSES.index("missing" if said is MISSING else said.status),
        said.with_reference,
        math.nan if said.confidence is None else said.confidence,
        min(said.calls, 2**40),
        min(said.tokens, 2**40),
        math.nan if said.cost is None else said.cost,
        said.seconds,
        *(SILENT if hit is None else hit for hit in found),
    )
