"""Two trained networks that score every step.

`stepfinder` (arXiv 2606.03467) is a recurrent network with agent-aware attention. `ascon` (arXiv 2608.10646) attends
over the graphs of steps and of agents, and also suggests failure modes.

Both differ from their papers in using MiniLM for Qwen3-Embedding-0.6B, in learning from the labels at hand instead of
thousands of generated runs, and in starting the steps of users, tools and bookkeeping 3 lower in log-odds.

- StepFinder reads principal components, fitted on the training fold, instead of the embedding's first dimensions. Its
  epoch and its preset (the paper's two, or a third that weighs position more) are chosen on a sixth of the training
  tasks instead of the test set. It attends within stretches of at most 500 steps, and its position term divides by the
  run's own length. The paper reports the exact step in 29.6% and 23.0% of Who&When's two halves; a re-run that chose
  the epoch on held-out data got 21.6% and 11.4%.
- ASCon updates on eight runs at a rate of 2e-4 instead of one at 5e-5, adds the observed graph to the chain of steps,
  and blames the step that is best by both of its heads. A re-run in arXiv 2610.11334 reports the exact step in 26.3%
  and 21.8% of Who&When's two halves. Its failure modes are only a suggestion, as `python -m benchmarks.accuracy modes`
  shows.
"""

from attribution.core import Graph, Trajectory, Verdict
from attribution.methods.base import Context
from attribution.methods.heuristic_ranker import learned_verdict, members_of


def stepfinder(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.learning.networks import inputs_of, report_damage, step_probabilities

    chosen = context.trained_model("stepfinder")
    inputs = inputs_of(trajectory, None, chosen.model.embedder, context.home)
    with report_damage(chosen.stored):
        chances = step_probabilities("stepfinder", members_of(chosen, trajectory), inputs)
    reason = "StepFinder scores this step highest, from the meaning and the order of the steps. It cannot say why."
    return learned_verdict(chosen, context.evidence, chances, reason)


def ascon(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.learning.networks import inputs_of, report_damage, step_probabilities

    chosen = context.trained_model("ascon")
    graph, whose = context.evidence.prior_graph, "the observed graph"
    if context.settings.ascon_graph == "blade":
        graph, whose = context.run("blade").graph or Graph(), "BLADE's graph"
    inputs = inputs_of(trajectory, graph, chosen.model.embedder, context.home)
    with report_damage(chosen.stored):
        chances = step_probabilities("ascon", members_of(chosen, trajectory), inputs)
    reason = f"ASCon scores this step and its agent highest, from the meaning of the steps and {whose}."
    verdict = learned_verdict(chosen, context.evidence, chances, f"{reason} It cannot say why.")
    return _with_faults(verdict, trajectory, context, graph)


def _with_faults(verdict: Verdict, trajectory: Trajectory, context: Context, graph: Graph) -> Verdict:
    """Add the failure mode of each agent found faulty on a familiar run, or else that of the blamed agent."""
    from attribution.learning.networks import inputs_of, likely_faults, report_damage

    chosen = context.trained_model("ascon-modes")
    members = chosen.model.members_for(trajectory)
    if not members:
        note = "no failure modes: their model was trained on this task"
        return verdict.model_copy(update={"notes": (*verdict.notes, note)})
    inputs = inputs_of(trajectory, graph, chosen.model.embedder, context.home)
    with report_damage(chosen.stored):
        chances = likely_faults(members, inputs)
    faults = [fault for fault in chances if chances[fault] >= 0.5 and chosen.familiar]
    faults = faults or [fault for fault in chances if fault.agent == verdict.agent]
    faults.sort(key=lambda fault: (fault.agent != verdict.agent, -chances[fault]))
    note = f"failure modes {'suggested' if chosen.familiar else 'guessed'} by {chosen.name}"
    return verdict.model_copy(update={"faults": tuple(faults), "notes": (*verdict.notes, note)})
