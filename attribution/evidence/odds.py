"""How likely each step is to be the decisive one, by position and rules together."""

import math

from attribution.evidence.evidence import Evidence
from attribution.evidence.rules import find_suspicions, position_scores

# Rules cannot see most faults of reasoning, so a share of the probability always stays with position alone.
_DOUBT = 0.25
# A rule's find may be real and still not be what sank the run. This share, fitted on Who&When, goes to all agent steps.
_BESIDE_THE_POINT = 0.2
# However late in a long run a rule fires, position costs its step no more than this.
_LATEST = -2.5


def step_probabilities(evidence: Evidence) -> list[float]:
    """One for each step. All are above 0, and they add up to 1."""
    prior = position_scores(evidence)
    suspicions = find_suspicions(evidence)
    scores = list(prior)
    for suspicion in suspicions:
        scores[suspicion.step] = max(scores[suspicion.step], _LATEST) + suspicion.weight
    mixed = [
        (1 - _DOUBT) * ruled + _DOUBT * placed for ruled, placed in zip(_softmax(scores), _softmax(prior), strict=True)
    ]
    if mixed.index(max(mixed)) not in {suspicion.step for suspicion in suspicions}:
        return mixed
    blameable = [step.kind == "agent" for step in evidence.trajectory.steps]
    share = _BESIDE_THE_POINT / sum(blameable)
    return [(1 - _BESIDE_THE_POINT) * odds + share * agent for odds, agent in zip(mixed, blameable, strict=True)]


def _softmax(scores: list[float]) -> list[float]:
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]
