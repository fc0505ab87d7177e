"""Runs, labels, corrections and verdicts, cut down to what scoring needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from attribution.core import Correction, Label, Run, Verdict, digest

Against = Literal["both", "labels", "corrections"]
Status = Literal["ok", "abstained", "pending", "error", "not_agent", "unsure"]

DEPTH = 5
"""How far down a ranking, and how far from the right step, a near miss is still counted."""


def agent_key(name: str) -> str:
    """Equal for names that `same_agent` takes for the same."""
    return name.strip().casefold()


@dataclass(frozen=True, slots=True)
class Blame:
    """What a verdict, a label or a correction says of a run."""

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
        """Only an answer blames anyone, whatever else a verdict holds."""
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
    """One run with all that is said of it. It holds no transcript, so many thousands fit in memory."""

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

    @property
    def injected(self) -> bool:
        return self.label is not None and self.label.origin == "injected"

    def truth(self, against: Against = "both") -> Blame | None:
        """A correction outranks the label. One that blames nobody takes the run out of the score."""
        if self.correction and against != "labels":
            return self.correction if self.correction.status == "ok" else None
        if self.label and against != "corrections" and (self.label.step is not None or self.label.agents):
            return self.label
        return None
