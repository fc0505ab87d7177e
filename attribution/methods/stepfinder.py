"""`stepfinder`: a recurrent network with agent-aware attention scores every step (arXiv 2606.03467)."""

from functools import partial

from attribution.core import Trajectory, Verdict
from attribution.learning import choose
from attribution.methods.context import Context
from attribution.methods.learned import members_of, stamp_of, verdict_of
from attribution.methods.method import Method


def stepfinder(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.learning.networks.inputs import inputs_of
    from attribution.learning.networks.running import blaming, step_chances

    chosen = choose("stepfinder", trajectory, context.system, context.home)
    inputs = inputs_of(trajectory, None, chosen.model.embedder, context.home)
    with blaming(chosen.stored):
        chances = step_chances("stepfinder", members_of(chosen, trajectory), inputs)
    reason = "StepFinder scores this step highest, from the meaning and the order of the steps. It cannot say why."
    return verdict_of(chosen, context.evidence, chances, reason)


METHOD = Method(
    "stepfinder",
    stepfinder,
    "A small recurrent network over step embeddings. Downloads an embedder once.",
    stamp=partial(stamp_of, "stepfinder"),
)
