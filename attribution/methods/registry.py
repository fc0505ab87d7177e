"""The methods by name."""

from collections.abc import Callable
from dataclasses import dataclass

from attribution.core import Trajectory, UsageError, Verdict
from attribution.methods.context import Context
from attribution.methods.heuristic import heuristic

__all__ = ["METHODS", "Context", "Method", "get_method"]


@dataclass(frozen=True)
class Method:
    name: str
    function: Callable[[Trajectory, Context], Verdict]
    summary: str
    needs_model: bool = False
    version: int = 1
    """Raised whenever the method would answer differently, so that stored verdicts are told apart."""


METHODS: dict[str, Method] = {
    "auto": Method("heuristic", heuristic, "The best method at hand, which is heuristic."),
    "heuristic": Method(
        "heuristic", heuristic, "A rule-based baseline: instant, but blind to most faults of reasoning."
    ),
}


def get_method(name: str) -> Method:
    if name not in METHODS:
        raise UsageError(f"No method is called {name!r}. Pick from: {', '.join(METHODS)}.")
    return METHODS[name]
