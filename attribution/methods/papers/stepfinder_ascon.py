"""Two trained networks that score every step.

`stepfinder` (arXiv 2606.03467) is a recurrent network with agent-aware attention. `ascon` (arXiv 2608.10646) attends
over the graphs of steps and of agents, and also suggests failure modes.
"""

from functools import partial

from attribution.core import Fault, Graph, Trajectory, Verdict
from attribution.learning import choose
from attribution.methods.base import Context, Method
from attribution.methods.model_free import learned_verdict, members_of, model_stamp


def stepfinder(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.learning.networks.inference import report_damage, step_probabilities
    from attribution.learning.networks.inputs import inputs_of

    chosen = choose("stepfinder", trajectory, context.system, context.home)
    inputs = inputs_of(trajectory, None, chosen.model.embedder, context.home)
    with report_damage(chosen.stored):
        chances = step_probabilities("stepfinder", members_of(chosen, trajectory), inputs)
    reason = "StepFinder scores this step highest, from the meaning and the order of the steps. It cannot say why."
    return learned_verdict(chosen, context.evidence, chances, reason)


def ascon(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.learning.networks.inference import report_damage, step_probabilities
    from attribution.learning.networks.inputs import inputs_of

    chosen = choose("ascon", trajectory, context.system, context.home)
    graph, whose = context.evidence.graph, "the observed graph"
    if context.settings.ascon_graph == "blade":
        graph, whose = context.run("blade").graph or Graph(), "BLADE's graph"
    inputs = inputs_of(trajectory, graph, chosen.model.embedder, context.home)
    with report_damage(chosen.stored):
        chances = step_probabilities("ascon", members_of(chosen, trajectory), inputs)
    reason = (
        f"ASCon scores this step and its agent highest, from the meaning of the steps and {whose}. It cannot say why."
    )
    verdict = learned_verdict(chosen, context.evidence, chances, reason)
    faults, note = _faults(trajectory, context, graph, verdict.agent)
    return verdict.model_copy(update={"faults": faults, "notes": (*verdict.notes, note)})


def _faults(
    trajectory: Trajectory, context: Context, graph: Graph, blamed: str | None
) -> tuple[tuple[Fault, ...], str]:
    """Failure modes and a note on them: of each agent found faulty on a familiar run, or else of the blamed agent."""
    from attribution.learning.networks.inference import likely_faults, report_damage
    from attribution.learning.networks.inputs import inputs_of

    chosen = choose("ascon-modes", trajectory, context.system, context.home)
    members = chosen.model.members_for(trajectory)
    if not members:
        return (), "no failure modes: their model was trained on this task"
    inputs = inputs_of(trajectory, graph, chosen.model.embedder, context.home)
    with report_damage(chosen.stored):
        chances = likely_faults(members, inputs)
    faults = [fault for fault in chances if chances[fault] >= 0.5 and chosen.familiar]
    faults = faults or [fault for fault in chances if fault.agent == blamed]
    faults.sort(key=lambda fault: (fault.agent != blamed, -chances[fault]))
    return tuple(faults), f"failure modes {'suggested' if chosen.familiar else 'guessed'} by {chosen.name}"


STEPFINDER = Method(
    "stepfinder",
    stepfinder,
    "A small recurrent network over step embeddings. Downloads an embedder once.",
    stamp=partial(model_stamp, "stepfinder"),
)
ASCON = Method(
    "ascon",
    ascon,
    "A small graph network that also suggests failure modes. Downloads an embedder once.",
    options=("ascon_graph",),
    stamp=partial(model_stamp, "ascon"),
)
