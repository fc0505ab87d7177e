"""The methods that learn from labels, as the registry lists them."""

from functools import partial

from attribution.core import Trajectory
from attribution.learning import KINDS, Choice, LearningError, choose
from attribution.methods.ascon import ascon
from attribution.methods.context import Context
from attribution.methods.method import Method
from attribution.methods.ranker import ranker
from attribution.methods.stepfinder import stepfinder


def ranker_is_familiar(trajectory: Trajectory, context: Context) -> bool:
    choice = _ranker_for(trajectory, context)
    return bool(choice and choice.familiar)


def ranker_is_best(trajectory: Trajectory, context: Context) -> bool:
    """The run is familiar to a model that beat the heuristic out-of-fold, on real runs."""
    choice = _ranker_for(trajectory, context)
    if choice is None or not choice.familiar:
        return False
    return choice.record.score > choice.record.baseline and not choice.record.injected


def _ranker_for(trajectory: Trajectory, context: Context) -> Choice | None:
    try:
        return choose("ranker", trajectory, context.system, context.home)
    except LearningError:  # `ranker` itself tells what is wrong
        return None


def _stamp(method: str, trajectory: Trajectory, context: Context) -> str:
    choices = [choose(kind, trajectory, context.system, context.home) for kind in KINDS[method]]
    return " ".join(part for choice in choices for part in (choice.stored.stamp, *choice.skipped))


LEARNED = [
    Method(
        "ranker",
        ranker,
        "The heuristic, corrected by what one agent system's labels have taught.",
        stamp=partial(_stamp, "ranker"),
    ),
    Method(
        "stepfinder",
        stepfinder,
        "A small recurrent network over step embeddings. Downloads an embedder once.",
        stamp=partial(_stamp, "stepfinder"),
    ),
    Method(
        "ascon",
        ascon,
        "A small graph network that also suggests failure modes. Downloads an embedder once.",
        options=("ascon_graph",),
        stamp=partial(_stamp, "ascon"),
    ),
]


def best_free(trajectory: Trajectory, context: Context) -> str:
    """The method to use when no model is."""
    return "ranker" if ranker_is_best(trajectory, context) else "heuristic"
