"""`auto`: the best method that is at hand. With a model, the registry gives `fused` in its place."""

from attribution.core import Trajectory, Verdict
from attribution.methods.context import Context
from attribution.methods.method import Method
from attribution.methods.ranker import familiar_ranker


def auto(trajectory: Trajectory, context: Context) -> Verdict:
    return context.run(best_free(trajectory, context))


def best_free(trajectory: Trajectory, context: Context) -> str:
    """`ranker`, if the run is familiar to a model that beat the heuristic out-of-fold, on real runs."""
    chosen = familiar_ranker(trajectory, context)
    proven = chosen and chosen.record.score > chosen.record.baseline and not chosen.record.injected
    return "ranker" if proven else "heuristic"


METHOD = Method("auto", auto, "The best at hand: fused with a model, else ranker on a familiar system, else heuristic.")
