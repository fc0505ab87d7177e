"""The methods by name."""

from importlib import import_module
from importlib.util import find_spec

from attribution.core import UsageError
from attribution.methods import all_at_once, binary_search, blade, counterfactual, hybrid, step_by_step
from attribution.methods.context import Context
from attribution.methods.heuristic import heuristic
from attribution.methods.method import Method

LEARNED = import_module("attribution.methods.learned").LEARNED if find_spec("attribution.methods.learned") else []

_BUILT_IN = (
    Method("auto", lambda _, context: context.run("auto"), "The best method at hand."),
    Method("heuristic", heuristic, "A rule-based baseline: instant, but blind to most faults of reasoning."),
    *LEARNED,
    all_at_once.METHOD,
    step_by_step.METHOD,
    binary_search.METHOD,
    hybrid.METHOD,
    blade.METHOD,
    counterfactual.METHOD,
)
METHODS = {method.name: method for method in _BUILT_IN}


def get_method(name: str) -> Method:
    if name not in METHODS:
        raise UsageError(f"No method is called {name!r}. Pick from: {', '.join(METHODS)}.")
    return METHODS[name]


def resolve(name: str, context: Context) -> Method:
    """The method that answers to this name on this run."""
    if name == "auto":
        name = "all-at-once" if context.make_judge else "heuristic"
    return get_method(name)
