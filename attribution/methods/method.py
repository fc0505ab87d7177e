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
