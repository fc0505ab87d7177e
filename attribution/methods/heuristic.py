"""`heuristic`: rank every step by its position and by the rules that it trips."""

from attribution.core import Trajectory, Verdict, one_line, ranking_of
from attribution.evidence import Evidence
from attribution.methods.context import Context
from attribution.methods.method import Method

_SUREST_GUESS = 0.3


def heuristic(trajectory: Trajectory, context: Context) -> Verdict:
    evidence = context.evidence
    ranking = ranking_of(evidence.probabilities)
    best, confidence = ranking[0].step, ranking[0].probability
    fired = evidence.strongest_suspicions(best)
    return Verdict(
        agent=trajectory.steps[best].agent,
        step=best,
        reason=" ".join(suspicion.reason for suspicion in fired) if fired else _guess(evidence, best),
        confidence=confidence if fired else min(confidence, _SUREST_GUESS),
        ranking=ranking,
        quotes=evidence.quotes_for(best, fired),
        notes=() if fired else ("guess from position",),
    )


def _guess(evidence: Evidence, step: int) -> str:
    opening = "No rule fired here, and those that did elsewhere are weak" if evidence.suspicions else "No rule fired"
    if evidence.answer and step == evidence.answer_origin:
        where = f"the answer's “{one_line(evidence.answer.terms[0], 60)}” first comes in with this step"
    elif evidence.reading.passages[step].is_work:
        where = "it is early work that the rest of the run builds on"
    else:
        where = "the log shows no work by an agent"
    return f"{opening}, so this is only a guess from position: {where}."


METHOD = Method("heuristic", heuristic, "A rule-based baseline: instant, but blind to most faults of reasoning.")
