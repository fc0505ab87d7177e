"""A trajectory together with where it came from and what is known about it."""

from typing import Literal

from pydantic import BaseModel

from attribution.core.trajectory import Step, Trajectory

Outcome = Literal["failed", "succeeded", "unknown"]


def same_agent(one: str | None, other: str | None) -> bool:
    """Whole names are compared, without regard to case."""
    return one is not None and other is not None and one.strip().casefold() == other.strip().casefold()


class Fault(BaseModel, frozen=True):
    agent: str
    mode: str


class Label(BaseModel, frozen=True):
    """A data set's answer for a run, kept as given: its step may lie outside the run."""

    agent: str | None = None
    step: int | None = None
    other_steps: tuple[int, ...] = ()
    """Steps that are acceptable too."""
    faults: tuple[Fault, ...] = ()
    reason: str | None = None
    origin: str | None = None

    @property
    def summary(self) -> str:
        agents = self.agent or ", ".join(dict.fromkeys(fault.agent for fault in self.faults))
        return ", ".join(filter(None, [agents, "" if self.step is None else f"step {self.step}"]))


class Run(BaseModel, frozen=True):
    trajectory: Trajectory
    source: str
    """The file, followed by `#N` when it holds several runs."""
    format: str
    system: str
    """The agent system that produced the run."""
    fingerprint: str = ""
    """A hash of the bytes read, which stays the same when a better reader changes the id."""
    outcome: Outcome = "unknown"
    reference: str | None = None
    """The expected answer."""
    symptom: str | None = None
    """The user's own words on what went wrong."""
    label: Label | None = None
    warnings: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.trajectory.id

    @property
    def task(self) -> str:
        return self.trajectory.task

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.trajectory.steps
