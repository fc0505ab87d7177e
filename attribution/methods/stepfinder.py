"""`stepfinder`: a recurrent network with agent-aware attention scores every step (arXiv 2606.03467)."""

from attribution.core import Trajectory, Verdict
from attribution.learning import choose
from attribution.methods.context import Context
from attribution.methods.trained import members_of, verdict_of


def stepfinder(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.learning.networks.inputs import inputs_of
    from attribution.learning.networks.running import blaming, step_chances

    choice = choose("stepfinder", trajectory, context.system, context.home)
    run = inputs_of(trajectory, None, choice.model.embedder, context.home)
    with blaming(choice.stored):
        chances = step_chances("stepfinder", members_of(choice, trajectory), run)
    reason = "StepFinder scores this step highest, from the meaning and the order of the steps. It cannot say why."
    return verdict_of(choice, context.evidence, chances, reason)
