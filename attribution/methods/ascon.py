"""`ascon`: attention over the graphs of steps and of agents scores both, and suggests modes (arXiv 2608.10646)."""

from attribution.core import Fault, Graph, Trajectory, Verdict
from attribution.learning import choose
from attribution.methods.context import Context
from attribution.methods.trained import members_of, verdict_of


def ascon(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.learning.networks.inputs import inputs_of
    from attribution.learning.networks.running import blaming, step_chances

    choice = choose("ascon", trajectory, context.system, context.home)
    graph, whose = context.evidence.graph, "the observed graph"
    if context.options.ascon_graph == "blade":
        graph, whose = context.run("blade").graph or Graph(), "BLADE's graph"
    run = inputs_of(trajectory, graph, choice.model.embedder, context.home)
    with blaming(choice.stored):
        chances = step_chances("ascon", members_of(choice, trajectory), run)
    reason = (
        f"ASCon scores this step and its agent highest, from the meaning of the steps and {whose}. It cannot say why."
    )
    verdict = verdict_of(choice, context.evidence, chances, reason)
    faults, note = _faults(trajectory, context, graph, verdict.agent)
    return verdict.model_copy(update={"faults": faults, "notes": (*verdict.notes, note)})


def _faults(
    trajectory: Trajectory, context: Context, graph: Graph, blamed: str | None
) -> tuple[tuple[Fault, ...], str]:
    """Every agent that the mode model finds faulty; on a run unfamiliar to it, or if it finds none, the blamed one."""
    from attribution.learning.networks.inputs import inputs_of
    from attribution.learning.networks.running import blaming, likely_faults

    choice = choose("ascon-modes", trajectory, context.system, context.home)
    members = choice.model.members_for(trajectory)
    if not members:
        return (), "no failure modes: their model was trained on this task"
    run = inputs_of(trajectory, graph, choice.model.embedder, context.home)
    with blaming(choice.stored):
        chances = likely_faults(members, run)
    faults = [fault for fault in chances if chances[fault] >= 0.5 and choice.familiar]
    faults = faults or [fault for fault in chances if fault.agent == blamed]
    faults.sort(key=lambda fault: (fault.agent != blamed, -chances[fault]))
    return tuple(faults), f"failure modes {'suggested' if choice.familiar else 'guessed'} by {choice.name}"
