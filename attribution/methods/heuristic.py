"""`heuristic`: rank every step by its position and by the rules that it trips."""

import math

from attribution.core import Ranked, Trajectory, Verdict, one_line
from attribution.evidence import Evidence, find_suspicions, position_scores
from attribution.methods.context import Context

# Rules cannot see most faults of reasoning, so a share of the probability always stays with position alone.
_DOUBT = 0.25
# A rule's find may be real and still not be what sank the run. This share, fitted on Who&When, goes to all agent steps.
_BESIDE_THE_POINT = 0.2
_SUREST_GUESS = 0.3
# However late in a long run a rule fires, position costs its step no more than this.
_LATEST = -2.5


def heuristic(trajectory: Trajectory, context: Context) -> Verdict:
    evidence = context.evidence
    prior = position_scores(evidence)
    suspicions = find_suspicions(evidence)
    scores = list(prior)
    for suspicion in suspicions:
        scores[suspicion.step] = max(scores[suspicion.step], _LATEST) + suspicion.weight
    mixed = [
        (1 - _DOUBT) * ruled + _DOUBT * placed for ruled, placed in zip(_softmax(scores), _softmax(prior), strict=True)
    ]
    best = max(range(len(mixed)), key=mixed.__getitem__)
    fired = sorted((find for find in suspicions if find.step == best), key=lambda find: -find.weight)[:2]
    if fired:
        blameable = [step.index for step in trajectory.steps if step.kind == "agent"]
        mixed = [(1 - _BESIDE_THE_POINT) * probability for probability in mixed]
        for step in blameable:
            mixed[step] += _BESIDE_THE_POINT / len(blameable)
    order = sorted(range(len(mixed)), key=lambda step: -mixed[step])
    ranking = tuple(Ranked(step=step, probability=round(mixed[step], 6)) for step in order)
    agent = trajectory.steps[best].agent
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


def _softmax(scores: list[float]) -> list[float]:
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]
