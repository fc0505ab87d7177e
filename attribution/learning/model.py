"""A trained model: its members, what each of them has seen, and how well it did."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, model_validator

from attribution.core import Trajectory
from attribution.learning.folds import Split, marks_of
from attribution.learning.shape import Shapes

FORMAT = 1
Kind = Literal["ranker", "stepfinder", "ascon", "ascon-modes"]
KINDS: dict[str, tuple[Kind, ...]] = {
    "ranker": ("ranker",),
    "stepfinder": ("stepfinder",),
    "ascon": ("ascon", "ascon-modes"),
}
"""The models of each method that learns."""


class Member(BaseModel, frozen=True):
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
    members: tuple[Member, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _names_its_members(self) -> Self:
        if any((member or 0) >= len(self.members) for member in self.held_out.values()):
            raise ValueError("held_out names a member that is not there")
        return self

    @property
    def runs(self) -> int:
        return sum(system.runs for system in self.systems.values())

    def members_for(self, trajectory: Trajectory) -> tuple[Member, ...]:
        """Those that never saw the run's task: one for a task in training, and all for any other."""
        for mark in marks_of(trajectory, self.split):
            if mark in self.held_out:
                member = self.held_out[mark]
                return () if member is None else (self.members[member],)
        return self.members
