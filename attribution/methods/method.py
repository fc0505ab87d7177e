"""How a method describes itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from attribution.core import Trajectory, Verdict
from attribution.judges import Ask
from attribution.methods.context import Context


@dataclass(frozen=True)
class Method:
    name: str
    function: Callable[[Trajectory, Context], Verdict]
    summary: str
    needs: Literal["model", "chat model"] | None = None
    options: tuple[str, ...] = ()
    """The settings that it reads."""
    most: Callable[[Trajectory, Context], Iterable[Ask]] | None = None
    """All that it asks a model at worst, from which its cost is estimated. None if it asks nothing."""
    stamp: Callable[[Trajectory, Context], str] | None = None
    """Changes with whatever else shapes its answer, such as trained weights."""

    @property
    def needs_model(self) -> bool:
        return self.needs is not None

    def is_needless(self, trajectory: Trajectory) -> bool:
        """With one step there is nothing to ask a model."""
        return self.needs_model and len(trajectory.steps) == 1
