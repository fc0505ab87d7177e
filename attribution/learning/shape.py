"""The shape of a run, by which a model knows the agent system that it was trained on. No name or format counts."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Annotated, Self

from pydantic import BaseModel, Field, FiniteFloat, PositiveFloat

from attribution.core import Trajectory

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
