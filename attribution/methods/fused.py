"""`fused`: one `all-at-once` call together with the ranker, or any verdicts that are stored already."""

from collections.abc import Sequence

from attribution.core import Trajectory, Verdict, count
from attribution.methods.context import Context
from attribution.methods.method import Method
from attribution.methods.pooling import log_chances, pool, pooled
from attribution.methods.ranker import familiar_ranker

RANKER_WEIGHT = 0.5
"""Beside 1 for the model."""
WEIGHTS = (0.0, 0.125, 0.25, RANKER_WEIGHT, 0.75, 1.0, 1.5, 2.0, 4.0)
"""Those that a refit may choose from."""


def fused(trajectory: Trajectory, context: Context) -> Verdict:
    judged = context.run("all-at-once")
    if not familiar_ranker(trajectory, context):
        return judged.with_working([], ["all-at-once alone: no ranker is familiar with this system"])
    weight, labels = context.host.ranker_weight() or (RANKER_WEIGHT, 0)
    verdict = pool(trajectory, [(judged, 1), (context.run("ranker"), weight)])
    if not labels:
        return verdict
    refitted = f"the ranker's weight, {weight:g}, is fitted to {count(labels, 'label')} of other tasks"
    return verdict.model_copy(update={"notes": (*verdict.notes, refitted)})


def chances_of_truth(judged: Verdict, ranked: Verdict, length: int, truth: int) -> Sequence[float]:
    """The probability that fusing gives to the right step, under each of `WEIGHTS`."""
    logs = [log_chances(judged, length), log_chances(ranked, length)]
    return [pooled(logs, [1 / (1 + weight), weight / (1 + weight)])[truth] for weight in WEIGHTS]


def fuse_stored(trajectory: Trajectory, context: Context) -> Verdict:
    """The models together weigh 1, and the free methods together as much as the ranker would."""
    usable = [
        verdict
        for verdict in context.host.stored().values()
        if verdict.status == "ok"
        and verdict.method not in ("fused", "cascade", "replay")
        and not verdict.unfamiliar
        and (context.settings.with_reference or not verdict.with_reference)
    ]
    if len(usable) < 2:
        reason = f"This run has {count(len(usable), 'verdict')} to combine, and it takes two. Run more methods first."
        return Verdict(status="abstained", reason=reason)
    asked = [verdict for verdict in usable if verdict.usage.calls]
    free = [verdict for verdict in usable if not verdict.usage.calls]
    parts = [(verdict, 1 / len(asked)) for verdict in asked]
    parts += [(verdict, RANKER_WEIGHT / len(free)) for verdict in free]
    return pool(trajectory, parts).model_copy(update={"with_reference": any(v.with_reference for v in usable)})


METHOD = Method(
    "fused",
    fused,
    "all-at-once and the ranker together, for the price of one call.",
    needs="model",
    options=("ascon_hints",),
    worst_case=lambda trajectory, context: ["all-at-once"],
    reusable=False,
)
OF_STORED = Method("fused", fuse_stored, "The stored verdicts together.", options=("fuse_stored",), reusable=False)
