"""The methods by name."""

from dataclasses import replace

from attribution.core import Settings, UsageError
from attribution.methods import (
    all_at_once,
    ascon,
    auto,
    binary_search,
    blade,
    cascade,
    counterfactual,
    errorprobe,
    falat,
    fused,
    heuristic,
    hybrid,
    ranker,
    replay,
    step_by_step,
    stepfinder,
    trajdebug,
    triage,
)
from attribution.methods.context import Context
from attribution.methods.method import Method

_MODULES = (
    auto,
    heuristic,
    ranker,
    stepfinder,
    ascon,
    all_at_once,
    step_by_step,
    binary_search,
    hybrid,
    blade,
    triage,
    falat,
    trajdebug,
    errorprobe,
    counterfactual,
    replay,
    fused,
    cascade,
)
"""In the order in which users see them."""
METHODS: dict[str, Method] = {module.METHOD.name: module.METHOD for module in _MODULES}
BUILT_IN = frozenset(METHODS)


def get_method(name: str, settings: Settings | None = None) -> Method:
    """Some settings change whether a method needs a model."""
    if name not in METHODS:
        raise UsageError(f"No method is called {name!r}. Pick from: {', '.join(METHODS)}.")
    method = METHODS[name]
    if settings is None:
        return method
    if name == "auto" and settings.model:
        return fused.METHOD
    if name == "fused" and settings.fuse_stored:
        return fused.OF_STORED
    if name == "replay" and settings.replay_fixes:
        return replace(method, needs=None, worst_case=None)
    if name == "ascon" and settings.ascon_graph == "blade":
        options = (*method.options, *blade.METHOD.options)
        return replace(method, needs="model", options=options, worst_case=lambda trajectory, context: ["blade"])
    return method


def resolve(name: str, context: Context) -> Method:
    """The method that answers to this name on this run."""
    method = get_method(name, context.settings)
    return METHODS[auto.best_free(context.evidence.trajectory, context)] if method.name == "auto" else method
