"""The methods by name."""

from dataclasses import replace

from attribution.core import Settings, UsageError
from attribution.methods.all_at_once import ALL_AT_ONCE
from attribution.methods.base import Context, Method
from attribution.methods.combined import CASCADE, FUSED, FUSED_STORED
from attribution.methods.counterfactual import COUNTERFACTUAL
from attribution.methods.model_free import AUTO, HEURISTIC, RANKER, best_free_method
from attribution.methods.papers.blade import BLADE
from attribution.methods.papers.errorprobe import ERRORPROBE
from attribution.methods.papers.falat import FALAT
from attribution.methods.papers.stepfinder_ascon import ASCON, STEPFINDER
from attribution.methods.papers.trajdebug import TRAJDEBUG
from attribution.methods.papers.triage import TRIAGE
from attribution.methods.papers.who_and_when import BINARY_SEARCH, HYBRID, STEP_BY_STEP
from attribution.methods.replay import REPLAY

_MODEL_FREE = (AUTO, HEURISTIC, RANKER, STEPFINDER, ASCON)
_MODEL_BASED = (ALL_AT_ONCE, STEP_BY_STEP, BINARY_SEARCH, HYBRID, BLADE, TRIAGE, FALAT, TRAJDEBUG, ERRORPROBE)
_REPAIRING = (COUNTERFACTUAL, REPLAY)
_COMBINED = (FUSED, CASCADE)

METHODS: dict[str, Method] = {method.name: method for method in _MODEL_FREE + _MODEL_BASED + _REPAIRING + _COMBINED}
"""In the order in which users see them. Plug-ins are added at the end."""
BUILT_IN = frozenset(METHODS)


def get_method(name: str, settings: Settings | None = None) -> Method:
    """The method of this name. With `settings`, the form of it that they select, which may need a model or not."""
    if name not in METHODS:
        raise UsageError(f"No method is called {name!r}. Pick from: {', '.join(METHODS)}.")
    method = METHODS[name]
    if settings is None:
        return method
    if name == "auto" and settings.model:
        return FUSED
    if name == "fused" and settings.fuse_stored:
        return FUSED_STORED
    if name == "replay" and settings.replay_fixes:
        return replace(method, needs=None, worst_case=None)
    if name == "ascon" and settings.ascon_graph == "blade":
        options = (*method.options, *BLADE.options)
        return replace(method, needs="model", options=options, worst_case=lambda trajectory, context: ["blade"])
    return method


def resolve(name: str, context: Context) -> Method:
    """Like `get_method`, but `auto` becomes the method that it picks for this run."""
    method = get_method(name, context.settings)
    return METHODS[best_free_method(context.evidence.trajectory, context)] if method.name == "auto" else method
