"""How a method describes itself, and what it may use besides the trajectory."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

from attribution.core import Run, Settings, Trajectory, Usage, Verdict
from attribution.evidence import Evidence
from attribution.judges import Ask, Judge, ModelError, Pending, Templates

# What a method may use besides the trajectory.


class Host(Protocol):
    """The runner, as far as one run goes. Nothing in it hands over a label."""

    def judge(self) -> Judge: ...

    def attribute(self, name: str) -> Verdict: ...

    def estimate(self, name: str) -> Usage: ...

    def stored(self) -> dict[str, Verdict]:
        """The verdicts that the workspace has on this run, by variant."""

    def ranker_weight(self) -> tuple[float, int] | None:
        """The weight that fits the labels of other tasks of this system, and how many they are; None if too few."""

    def keep(self, replayed: Run) -> bool:
        """Store a run that a method made, if there is a workspace."""


@dataclass(frozen=True)
class Context:
    """Made anew for each verdict. A user's own method is promised `run` alone."""

    evidence: Evidence
    system: str
    """The agent system that produced the run."""
    home: Path | None
    """The workspace folder, if there is one."""
    settings: Settings
    templates: Templates
    cancel: threading.Event
    host: Host

    @cached_property
    def judge(self) -> Judge:
        return self.host.judge()

    @cached_property
    def parts(self) -> dict[str, Verdict]:
        """The verdicts that `run` has fetched. What they took counts towards this verdict's usage."""
        return {}

    @property
    def judged(self) -> bool:
        return "judge" in vars(self)

    def prompt(self, template: str, /, **values: object) -> str:
        return self.templates.render(template, **values)

    def run(self, name: str) -> Verdict:
        """Another method's verdict on the same run, which is stored too. If it fails or is pending, so is this one."""
        if name not in self.parts:
            self.parts[name] = self.host.attribute(name)
        verdict = self.parts[name]
        if verdict.status in ("error", "pending"):
            raise (Pending if verdict.status == "pending" else ModelError)(verdict.reason)
        return verdict


# How a method describes itself.


@dataclass(frozen=True)
class Method:
    name: str
    function: Callable[[Trajectory, Context], Verdict]
    summary: str
    needs: Literal["model", "chat model"] | None = None
    options: tuple[str, ...] = ()
    """The settings that it reads, itself or through a method that it runs. A stored verdict is kept apart by these."""
    worst_case: Callable[[Trajectory, Context], Iterable[Ask | str]] | None = None
    """All that it asks a model at worst, and the names of the methods that it runs: its cost is estimated from this."""
    stamp: Callable[[Trajectory, Context], str] | None = None
    """Changes with whatever else shapes its answer, such as trained weights."""
    reusable: bool = True
    """False if the answer depends on the user's code or on other verdicts, so that a stored one may be out of date."""

    @property
    def needs_model(self) -> bool:
        return self.needs is not None
