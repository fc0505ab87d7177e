"""Enough of a run to say what kind of step any blame falls on, without its text."""

from collections import Counter

from pydantic import BaseModel

from attribution.evaluation.cases import Blame, agent_key
from attribution.evidence import Evidence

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
