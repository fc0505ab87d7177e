"""A trained model: one fold model for each fold, the tasks that each has seen, and the system that it fits."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveFloat, model_validator

from attribution.core import MisstepError, Trajectory, digest

# What can go wrong with a learned model.


class LearningError(MisstepError):
    """A model cannot be trained, read or run."""


# The shape of a run, by which a model knows the agent system that it was trained on. No name or format counts.


Shape = Annotated[tuple[FiniteFloat, ...], Field(min_length=21, max_length=21)]
_NEIGHBOURS = 3
_KEPT = 200
_NARROWEST, _WIDEST = 0.35, 0.9
"""Bounds on the radius. A trait that is either there or not counts 1, so a difference in one is never familiar."""


def shape_of(trajectory: Trajectory) -> Shape:
    steps = trajectory.steps
    kinds = Counter(step.kind for step in steps)
    work = [step for step in steps if step.kind == "agent" and step.purpose != "routing"] or list(steps)
    turns = Counter(step.agent for step in work)
    traits = (
        steps[0].kind == "user",
        steps[0].kind == "system",
        work[0].purpose == "plan",
        kinds["user"] > 1,
    )
    habits = (
        any(step.recipient for step in work),
        any(step.tool_calls for step in work),
        any(step.parent is not None for step in steps),
        bool(trajectory.descriptions),
        len(turns) > 1,
        steps[-1].kind == "agent",
    )
    measures = (
        math.log(len(steps)) / 4,
        math.log(len(turns)) / 3,
        kinds["user"] / len(steps),
        kinds["system"] / len(steps),
        kinds["tool"] / len(steps),
        sum(step.purpose == "routing" for step in steps) / len(steps),
        sum(bool(step.tool_calls) for step in work) / len(work),
        sum(any(span.kind == "output" for span in step.spans) for step in work) / len(work),
        max(turns.values()) / len(work) / 2,
        sum(one.agent == other.agent for one, other in pairwise(steps)) / len(steps) / 2,
        fmean(math.log(20 + len(step.text)) for step in work) / 4,
    )
    return tuple(round(float(value), 2) for value in (*traits, *(habit / 2 for habit in habits), *measures))


class Shapes(BaseModel, frozen=True):
    """The shapes of one system's runs, and how far from them a run of that system may lie."""

    seen: tuple[Shape, ...] = Field(min_length=1)
    radius: PositiveFloat

    @classmethod
    def of(cls, shapes: Sequence[Shape]) -> Self:
        """The radius takes in 98 in 100 of the runs, each measured against the others, with a tenth to spare."""
        seen = sorted(shapes)[:: math.ceil(len(shapes) / _KEPT)]
        gaps = sorted(_gap(shape, seen[:index] + seen[index + 1 :] or seen) for index, shape in enumerate(seen))
        radius = 1.1 * gaps[math.ceil(0.98 * len(gaps)) - 1]
        return cls(seen=tuple(seen), radius=round(min(max(radius, _NARROWEST), _WIDEST), 3))

    def gap(self, shape: Shape) -> float:
        return _gap(shape, self.seen)

    def know(self, shape: Shape) -> bool:
        return self.gap(shape) <= self.radius


def _gap(shape: Shape, seen: Sequence[Shape]) -> float:
    return fmean(heapq.nsmallest(_NEIGHBOURS, [math.dist(shape, other) for other in seen]))


# Splitting runs so that no task is on both sides, and knowing a task again.


Split = Literal["task", "run"]
FEWEST_TASKS = 5


def task_hashes(trajectory: Trajectory, split: Split = "task") -> list[str]:
    """Hashes by which a run or its task is known again, the surest first: the run, the task's words, the task's key."""
    if split == "run":
        return [trajectory.id]
    words = re.findall(r"\w+", trajectory.task.casefold())
    return [trajectory.id, *(digest(name) for name in (words, trajectory.task_id) if name)]


def group_tasks(trajectories: Sequence[Trajectory]) -> tuple[list[str], Split]:
    """A name for each run's task. Runs that share any mark share a task. With too few tasks, each run is its own."""
    leader: dict[str, str] = {}

    def lead(mark: str) -> str:
        while leader.setdefault(mark, mark) != mark:
            leader[mark] = leader[leader[mark]]
            mark = leader[mark]
        return mark

    for trajectory in trajectories:
        leads = [lead(mark) for mark in task_hashes(trajectory)]
        leader.update(dict.fromkeys(leads, min(leads)))
    tasks = [lead(trajectory.id) for trajectory in trajectories]
    if len(set(tasks)) >= FEWEST_TASKS:
        return tasks, "task"
    return [trajectory.id for trajectory in trajectories], "run"


def assign_folds(tasks: Sequence[str], folds: int, seed: int) -> list[int]:
    """A fold for each run. Folds come out as even as whole tasks allow, whatever the order of the runs."""
    runs = Counter(tasks)
    sizes = [0] * folds
    fold_of = {}
    for task in sorted(runs, key=lambda task: (-runs[task], digest(seed, folds, task))):
        fold_of[task] = sizes.index(min(sizes))
        sizes[fold_of[task]] += runs[task]
    return [fold_of[task] for task in tasks]


# A trained model: its members, what each of them has seen, and how well it did.


FORMAT = 1
Kind = Literal["ranker", "stepfinder", "ascon", "ascon-modes"]
KINDS: dict[str, tuple[Kind, ...]] = {
    "ranker": ("ranker",),
    "stepfinder": ("stepfinder",),
    "ascon": ("ascon", "ascon-modes"),
}
"""The models of each method that learns."""


class FoldModel(BaseModel, frozen=True):
    """One fold's model."""

    settings: dict[str, FiniteFloat] = {}
    """What was chosen on its inner folds."""
    weights: dict[str, FiniteFloat] = {}
    """The ranker's, by feature."""
    arrays: dict[str, Any] = Field(default={}, exclude=True, repr=False)
    """A network's weights, which a file keeps beside the JSON."""


class System(BaseModel, frozen=True):
    """What a model knows of one agent system."""

    shapes: Shapes
    runs: int
    score: float
    """Out-of-fold: exact step accuracy, or macro-F1 for failure modes."""
    baseline: float
    """The same for the heuristic, or for a guess by frequency."""
    injected: bool = False
    """Whether those scores come from injected runs, for want of real ones."""


class Model(BaseModel, frozen=True):
    format: int = Field(default=FORMAT, ge=1)
    kind: Kind
    embedder: str | None = None
    split: Split
    seed: int
    systems: dict[str, System]
    held_out: dict[str, NonNegativeInt | None]
    """For the mark of each task in training, the member that never saw it, if there is one."""
    members: tuple[FoldModel, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _names_its_members(self) -> Self:
        if any((member or 0) >= len(self.members) for member in self.held_out.values()):
            raise ValueError("held_out names a member that is not there")
        return self

    @property
    def runs(self) -> int:
        return sum(system.runs for system in self.systems.values())

    def members_for(self, trajectory: Trajectory) -> tuple[FoldModel, ...]:
        """Those that never saw the run's task: one for a task in training, and all for any other."""
        for mark in task_hashes(trajectory, self.split):
            if mark in self.held_out:
                member = self.held_out[mark]
                return () if member is None else (self.members[member],)
        return self.members
