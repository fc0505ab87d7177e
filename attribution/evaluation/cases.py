"""Runs, labels, corrections and verdicts cut down to what scoring needs, and whether a verdict is right."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from pydantic import BaseModel

from attribution.core import Correction, Label, Run, Verdict, digest
from attribution.evidence import Evidence

# Runs, labels, corrections and verdicts, cut down to what scoring needs.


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


# Whether one verdict is right, by each measure. None means that the truth is silent, so the run does not count.


Measure = Callable[[Blame, Blame], bool | None]

MISSING = Blame(status="error")
"""Stands in for a verdict that was never made. Like any that blames nobody, it is wrong by every measure."""


def right_agent(truth: Blame, said: Blame) -> bool | None:
    culprits = truth.culprits
    return bool(said.agent and said.culprits & culprits) if culprits else None


def right_step(truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else said.step == truth.step


def right_mode(truth: Blame, said: Blame) -> bool | None:
    return bool(said.modes & truth.modes) if truth.modes else None


def acceptable_step(truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else said.step == truth.step or said.step in truth.others


def within(distance: int, truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else said.step is not None and abs(said.step - truth.step) <= distance


def in_top(depth: int, truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else truth.step in (said.step, *said.others)[:depth]


def is_right(truth: Blame, said: Blame) -> bool:
    """By the step, or by the agent where the truth names no step."""
    return bool(right_agent(truth, said) if truth.step is None else right_step(truth, said))


MEASURES: dict[str, Measure] = {
    "agent": right_agent,
    "step": right_step,
    "mode": right_mode,
    "lenient": acceptable_step,
    **{f"within {k}": partial(within, k) for k in range(1, DEPTH + 1)},
    **{f"top {k}": partial(in_top, k) for k in range(1, DEPTH + 1)},
}


# Enough of a run to say what kind of step any blame falls on, without its text.


POSITIONS = ("first fifth", "second fifth", "middle fifth", "fourth fifth", "last fifth")


class Outline(BaseModel, frozen=True):
    speakers: tuple[str, ...]
    authors: tuple[int, ...]
    """For each step, its author's place among the speakers."""
    senders: tuple[int | None, ...]
    """For each step, who last handed the work to its author. Tools and system prompts hand nothing over."""
    signals: dict[int, str]
    """The gravest signal of each step that has one."""

    @classmethod
    def of(cls, evidence: Evidence) -> "Outline":
        trajectory = evidence.trajectory
        place = {name: number for number, name in enumerate(trajectory.speakers)}
        senders: list[int | None] = []
        holder = sender = None
        for step in trajectory.steps:
            if step.kind in ("agent", "user") and place[step.agent] != holder:
                sender, holder = holder, place[step.agent]
            senders.append(sender if place[step.agent] == holder else holder)
        return cls(
            speakers=trajectory.speakers,
            authors=tuple(place[step.agent] for step in trajectory.steps),
            senders=tuple(senders),
            signals={step: signals[0].name for step, signals in evidence.signals_by_step.items()},
        )

    @property
    def turns(self) -> Counter[str]:
        """How many steps each speaker took."""
        return Counter(self.speakers[author] for author in self.authors)

    def facets(self, blame: Blame) -> dict[str, str | None]:
        """The agent, handoff, failure mode, signal and position of a blame. It may lack any of them."""
        step = blame.step if blame.step in range(len(self.authors)) else None
        author = None if step is None else self.speakers[self.authors[step]]
        named = blame.agent or author or next((agent for agent, _ in blame.faults), "")
        agent = next((name for name in self.speakers if agent_key(name) == agent_key(named)), named)
        modes = [mode for name, mode in blame.faults if agent_key(name) == agent_key(named)]
        facets = {"agent": agent or None, "mode": next(iter(modes), None)}
        if step is None:
            return facets | dict.fromkeys(("handoff", "signal", "position"))
        sender = self.senders[step]
        return facets | {
            "handoff": f"{'(start)' if sender is None else self.speakers[sender]} → {author}",
            "signal": self.signals.get(step, "no signal"),
            "position": POSITIONS[step * len(POSITIONS) // len(self.authors)],
        }

    def contradicts(self, label: Blame) -> bool:
        """Whether a label points outside the run, or at a step that its agent did not write."""
        if label.step is None:
            return False
        if label.step not in range(len(self.authors)):
            return True
        return bool(label.agent) and agent_key(self.speakers[self.authors[label.step]]) not in label.culprits
