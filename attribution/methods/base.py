"""How a method describes itself, and what it may use besides the trajectory."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from attribution.core import Run, Settings, Trajectory, Usage, Verdict
from attribution.evidence import Evidence
from attribution.judges import ModelError, Pending, Query, Templates
from attribution.learning import ChosenModel, Kind, choose
from attribution.methods.checks.grading import Grading

if TYPE_CHECKING:
    from attribution.judges.judge import Judge


class RunServices(Protocol):
    """What the pipeline does for a method on one run. No member reveals the run's label."""

    def make_judge(self) -> "Judge": ...

    def attribute(self, name: str) -> Verdict: ...

    def estimate(self, name: str) -> Usage: ...

    def is_graded(self) -> bool:
        """Whether the run has checks or a passing trial, from which the `checks` method can work."""

    @property
    def grading(self) -> Grading: ...

    def stored_verdicts(self) -> dict[str, Verdict]:
        """The verdicts that the workspace has on this run, by variant."""

    def ranker_weight(self) -> tuple[float, int] | None:
        """The ranker's weight as fitted to this system's other tasks, and the number of labels. None if too few."""

    def save_replayed_run(self, replayed: Run) -> bool:
        """Store a run that a method made, if there is a workspace."""


@dataclass(frozen=True)
class Context:
    """Created for each verdict. Only `run` is public API for plug-ins."""

    evidence: Evidence
    system: str
    """The agent system that produced the run."""
    home: Path | None
    """The workspace folder, if there is one."""
    settings: Settings
    templates: Templates
    cancel: threading.Event
    services: RunServices
    models: dict[Kind, ChosenModel]
    """The trained models that were chosen for this run. Its verdicts share them."""
    sub_verdicts: dict[str, Verdict] = field(default_factory=dict)
    """The verdicts that `run` has fetched. Their usage counts towards this verdict's."""

    @cached_property
    def judge(self) -> "Judge":
        return self.services.make_judge()

    @property
    def step_range(self) -> range:
        """The numbers of all the run's steps."""
        return range(len(self.evidence.trajectory.steps))

    @property
    def used_judge(self) -> bool:
        return "judge" in vars(self)

    def trained_model(self, kind: Kind) -> ChosenModel:
        if kind not in self.models:
            self.models[kind] = choose(kind, self.evidence.trajectory, self.system, self.home)
        return self.models[kind]

    def prompt(self, template: str, /, **values: object) -> str:
        return self.templates.render(template, **values)

    def run(self, name: str) -> Verdict:
        """Another method's verdict on the same run, which is stored too. If it fails or is pending, so is this one."""
        if name not in self.sub_verdicts:
            self.sub_verdicts[name] = self.services.attribute(name)
        verdict = self.sub_verdicts[name]
        if verdict.status in ("error", "pending"):
            raise (Pending if verdict.status == "pending" else ModelError)(verdict.reason)
        return verdict


@dataclass(frozen=True)
class Method:
    name: str
    function: Callable[[Trajectory, Context], Verdict]
    needs: Literal["model", "chat model"] | None = None
    worst_case: Callable[[Trajectory, Context], Iterable[Query | str]] | None = None
    """The most that it could ask a model, and the names of the methods that it runs, for a cost estimate."""
    options: tuple[str, ...] = ()
    """The settings that it reads, itself or through a method that it runs. They are part of its variant."""
    stamp: Callable[[Trajectory, Context], str] | None = None
    """A string that changes with anything else that affects its verdict, such as trained weights."""
    reusable: bool = True
    """False if the answer depends on the user's code or on other verdicts, so that a stored one may be out of date."""
    summary: str = ""

    @property
    def needs_model(self) -> bool:
        return self.needs is not None
