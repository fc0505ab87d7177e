"""`heuristic`: rank every step by its position and by the rules that it trips."""

from attribution.core import Ranked, Trajectory, Verdict, one_line
from attribution.evidence import Evidence, find_suspicions, step_probabilities
from attribution.methods.context import Context

_SUREST_GUESS = 0.3


def heuristic(trajectory: Trajectory, context: Context) -> Verdict:
    evidence = context.evidence
    suspicions = find_suspicions(evidence)
    odds = step_probabilities(evidence)
    order = sorted(range(len(odds)), key=lambda step: -odds[step])
    best = order[0]
    ranking = tuple(Ranked(step=step, probability=round(odds[step], 6)) for step in order)
    agent = trajectory.steps[best].agent
    fired = sorted((find for find in suspicions if find.step == best), key=lambda find: -find.weight)[:2]
    if not fired:
        return Verdict(
            agent=agent,
            step=best,
            reason=_guess(evidence, best, bool(suspicions)),
            confidence=min(ranking[0].probability, _SUREST_GUESS),
            ranking=ranking,
            quotes=evidence.reading.passages[best].opening(),
            notes=("guess from position",),
        )
    return Verdict(
        agent=agent,
        step=best,
        reason=" ".join(find.reason for find in fired),
        confidence=ranking[0].probability,
        ranking=ranking,
        quotes=tuple(dict.fromkeys(quote for find in fired for quote in find.quotes)),
    )


def _guess(evidence: Evidence, step: int, fired_elsewhere: bool) -> str:
    opening = "No rule fired here, and those that did elsewhere are weak" if fired_elsewhere else "No rule fired"
    if evidence.answer and step == evidence.answer_origin:
        where = f"the answer's “{one_line(evidence.answer.terms[0], 60)}” first comes in with this step"
    elif evidence.reading.passages[step].is_work:
        where = "it is early work that the rest of the run builds on"
    else:
        where = "the log shows no work by an agent"
    return f"{opening}, so this is only a guess from position: {where}."
