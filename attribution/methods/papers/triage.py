"""`triage`, our adaptation of TRIAGE (Wang, AACL 2026): how suspect a step is, weighed by how much builds on it.

The formula is ours: suspicion * (1 + the share of later steps that depend on the step) / 2. Unlike the paper, we do not
estimate the gain from a repair. BLADE's paper reports the exact step in 44.4% and 22.4% of Who&When's two halves for
its own adaptation.
"""

from collections.abc import Iterator, Sequence

from attribution.core import Edge, Lead, Stage, Trajectory, Verdict
from attribution.judges import YES_OR_NO, Choice, Query, State
from attribution.methods.asking import blame, explain, explain_worst_case, infer_edges, relations_query, steps_to_judge
from attribution.methods.base import Context

_LISTED = 8


def triage(trajectory: Trajectory, context: Context) -> Verdict:
    steps = steps_to_judge(context)
    answers = context.judge.ask(*_suspicion_query(context, steps))
    suspicion = {step: answer.probabilities.get("yes", 0) for step, answer in zip(steps, answers, strict=True)}
    if not any(suspicion.values()):
        return Verdict(status="abstained", reason="The model is sure that no step is wrong, so there is none to rank.")
    edges = infer_edges(context)
    impact = _impact(len(trajectory.steps), edges)
    scores = {step: suspicion[step] * (0.5 + 0.5 * impact[step]) for step in steps}
    order, total = sorted(steps, key=lambda step: -scores[step]), max(1, sum(scores.values()))

    def describe(step: int) -> str:
        return f"{suspicion[step]:.0%} likely to be wrong, and {impact[step]:.0%} of the later steps build on it."

    best = order[0]
    explanation = explain(context, best, all(answer.weighed for answer in answers))
    verdict = blame(context, {step: scores[step] / total for step in steps}, explanation, f"It is {describe(best)}")
    leads = [Lead(step=i, text=describe(i), dropped=None if i == best else "it scores lower") for i in order[:_LISTED]]
    notes = ["no step was judged wrong, so this is the least sound"] if max(suspicion.values()) <= 0.5 else []
    return verdict.with_working([Stage(title="Suspicion and impact", leads=leads)], notes, edges)


def triage_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    yield _suspicion_query(context, steps_to_judge(context))
    yield relations_query(context)
    yield from explain_worst_case(context)


def _suspicion_query(context: Context, steps: Sequence[int]) -> Query:
    questions = [Choice(context.prompt("triage", step=step), YES_OR_NO, about=(step,)) for step in steps]
    return State(context.step_range), questions


def _impact(length: int, edges: Sequence[Edge]) -> list[float]:
    """For each step, the share of later steps that depend on it, directly or not."""
    reached = [0] * length  # sets of steps, as bits
    for edge in sorted(edges, key=lambda edge: -edge.step):
        reached[edge.source] |= reached[edge.step] | 1 << edge.step
    return [bits.bit_count() / (length - 1 - step) if step < length - 1 else 1 for step, bits in enumerate(reached)]
