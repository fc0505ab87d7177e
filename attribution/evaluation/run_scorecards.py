"""A run reduced to a `Case`, and its verdicts scored against its label or correction in a `Scorecard`.

Scorecards are stored, so that scoring many runs only has to add them up.
"""

import json
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from attribution.core import Correction, Label, Run, Verdict, agent_key, digest

Against = Literal["both", "labels", "corrections"]
Status = Literal["ok", "abstained", "pending", "error", "not_agent", "unsure"]

STATUS_WORDS = {
    "ok": "answered",
    "abstained": "abstained",
    "pending": "pending",
    "error": "failed",
    "missing": "not run",
}
STATUSES = tuple(STATUS_WORDS)

DEPTH = 5
"""How far down a ranking, and how far from the right step, a near miss is still counted."""
DEPTHS = range(1, DEPTH + 1)
NOT_APPLICABLE = -1
"""In place of a hit or a miss, where the truth lacks what the measure compares, such as a step."""
OUTSIDE_RUN = -1
"""In place of a true step that the run does not have."""

_MEASURES = ("agent", "step", "mode", "lenient", *(f"within {k}" for k in DEPTHS), *(f"top {k}" for k in DEPTHS))
MARK_FIELDS = {
    "status": "b",
    "with_reference": "?",
    "confidence": "d",
    "calls": "q",
    "tokens": "q",
    "cost": "d",
    "seconds": "d",
    **dict.fromkeys(_MEASURES, "b"),
}
"""A mark is one verdict's result, packed with these codes, which struct and numpy share. An unknown number is NaN.

Workspaces store marks in this layout, so a change to it or to the measures takes a migration."""
_MARK = struct.Struct("<" + "".join(MARK_FIELDS.values()))


@dataclass(frozen=True, slots=True)
class Blame:
    """The agent, step and failure modes that a verdict, a label or a correction names."""

    status: Status = "ok"
    agent: str | None = None
    step: int | None = None
    others: tuple[int, ...] = ()
    """A verdict's next best steps in order, or the other steps that a label accepts."""
    faults: tuple[tuple[str, str], ...] = ()
    """Pairs of agent and failure mode."""
    origin: str | None = None
    """A label's origin, or the method that gave a verdict."""
    confidence: float | None = None
    with_reference: bool = False
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    seconds: float = 0.0

    @classmethod
    def of_verdict(cls, verdict: Verdict) -> "Blame":
        """A verdict whose status is not `ok` blames nobody, even if it names a step."""
        usage, answered = verdict.usage, verdict.status == "ok"
        others = [ranked.step for ranked in verdict.ranking[:DEPTH] if ranked.step != verdict.step][: DEPTH - 1]
        return cls(
            status=verdict.status,
            agent=verdict.agent if answered else None,
            step=verdict.step if answered else None,
            others=tuple(others) if answered else (),
            faults=tuple((fault.agent, fault.mode) for fault in verdict.faults) if answered else (),
            origin=verdict.method or verdict.ran,
            confidence=verdict.confidence if answered else None,
            with_reference=verdict.with_reference,
            calls=usage.calls,
            tokens=usage.tokens,
            cost=usage.cost,
            seconds=usage.seconds,
        )

    @classmethod
    def of_label(cls, label: Label) -> "Blame":
        faults = tuple((fault.agent, fault.mode) for fault in label.faults)
        return cls(agent=label.agent, step=label.step, others=label.other_steps, faults=faults, origin=label.origin)

    @classmethod
    def of_correction(cls, correction: Correction) -> "Blame":
        if label := correction.label:
            return cls.of_label(label)
        return cls(status="not_agent" if correction.call == "not_agent" else "unsure")

    @property
    def agents(self) -> set[str]:
        """Everyone that it finds at fault."""
        return {agent_key(name) for name in (self.agent, *(agent for agent, _ in self.faults)) if name}

    @property
    def culprits(self) -> set[str]:
        """Who counts as the right agent: the one named, or, where a label only lists faults, any that has one."""
        return {agent_key(self.agent)} if self.agent else self.agents

    @property
    def modes(self) -> set[str]:
        return {mode for _, mode in self.faults}


@dataclass(frozen=True, slots=True)
class Case:
    """A run's label, correction and verdicts. It has no transcript, so many thousands fit in memory."""

    id: str
    source: str
    task: str
    """A hash that all runs of one task share."""
    steps: int
    agents: tuple[str, ...]
    label: Blame | None = None
    correction: Blame | None = None
    verdicts: Mapping[str, Blame] = field(default_factory=dict)
    """By variant."""

    @classmethod
    def of(cls, run: Run, correction: Correction | None = None, verdicts: Mapping[str, Verdict] = {}) -> "Case":
        return cls(
            id=run.id,
            source=run.source,
            task=digest(run.trajectory.task_key),
            steps=len(run.steps),
            agents=run.trajectory.agents,
            label=Blame.of_label(run.label) if run.label else None,
            correction=Blame.of_correction(correction) if correction else None,
            verdicts={name: Blame.of_verdict(verdict) for name, verdict in verdicts.items()},
        )

    def truth(self, against: Against = "both") -> Blame | None:
        """What to score against: the correction, or else the label. None if the correction blames nobody."""
        if self.correction and against != "labels":
            return self.correction if self.correction.status == "ok" else None
        if self.label and against != "corrections" and (self.label.step is not None or self.label.agents):
            return self.label
        return None


class Scorecard(NamedTuple):
    """One run's results. `culprits`, `variants` and `classes` are JSON, and each distinct text is parsed only once."""

    run_id: str
    source: str
    task: str
    steps: int
    injected: bool
    corrected: bool
    """Whether the truth is a correction."""
    step: int | None
    agent_chance: float | None
    """The chance of naming a right agent by guessing."""
    culprits: str
    """The right agents, spelt as in the run."""
    variants: str
    """Each variant with its method."""
    marks: bytes
    """The mark of a missing verdict, and then each variant's. See `MARK_FIELDS`."""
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
            injected=case.label is not None and case.label.origin == "injected",
            corrected=truth is case.correction,
            step=truth.step if truth.step is None or 0 <= truth.step < case.steps else OUTSIDE_RUN,
            agent_chance=len(agents.keys() & truth.culprits) / max(len(agents), 1) if truth.culprits else None,
            culprits=json.dumps([agents.get(name, name) for name in sorted(truth.culprits)]),
            variants=json.dumps([[variant, case.verdicts[variant].origin] for variant in variants]),
            marks=_mark(truth, Blame(), "missing") + b"".join(_mark(truth, one, one.status) for one in verdicts),
            classes=json.dumps([[sorted(blame.agents), sorted(blame.modes)] for blame in (truth, *verdicts)]),
        )


@dataclass(frozen=True)
class Scorecards:
    """The scorecards of a set of runs, and how many of the runs have none."""

    cards: Sequence[Sequence[Any]]
    """Each is a `Scorecard`, or a database row with its fields."""
    set_aside: int
    """Runs that a person marked unsure or not an agent's fault."""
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


def hits(truth: Blame, verdict: Blame) -> dict[str, bool]:
    """Whether a verdict is right, by each measure that applies. One that blames nobody is wrong by all of them."""
    found = {}
    if culprits := truth.culprits:
        found["agent"] = bool(verdict.agent and verdict.culprits & culprits)
    if modes := truth.modes:
        found["mode"] = bool(verdict.modes & modes)
    if truth.step is not None:
        distance = math.inf if verdict.step is None else abs(verdict.step - truth.step)
        ranking = (verdict.step, *verdict.others)
        found |= {"step": distance == 0, "lenient": distance == 0 or verdict.step in truth.others}
        for k in DEPTHS:
            found |= {f"within {k}": distance <= k, f"top {k}": truth.step in ranking[:k]}
    return found


def is_right(truth: Blame, verdict: Blame) -> bool:
    """By the step, or by the agent where the truth names no step."""
    return hits(truth, verdict).get("agent", False) if truth.step is None else verdict.step == truth.step


def _mark(truth: Blame, verdict: Blame, status: str) -> bytes:
    found = hits(truth, verdict)
    return _MARK.pack(
        STATUSES.index(status),
        verdict.with_reference,
        math.nan if verdict.confidence is None else verdict.confidence,
        min(verdict.calls, 2**40),
        min(verdict.tokens, 2**40),
        math.nan if verdict.cost is None else verdict.cost,
        verdict.seconds,
        *(found.get(measure, NOT_APPLICABLE) for measure in _MEASURES),
    )
