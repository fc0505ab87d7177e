"""How likely each step is to be the decisive one, by position and rules together."""

import math
from collections.abc import Sequence

from attribution.core import Step, best_step, softmax
from attribution.evidence.reading import Reading
from attribution.evidence.rules import Suspicion

_ORIGIN = 0.8
"""What a step gains by bringing the answer in."""
_DOUBT = 0.25
"""Rules cannot see most faults of reasoning, so this share of the probability always stays with position alone."""
_BESIDE_THE_POINT = 0.2
"""What a rule finds may be real and still not be what sank the run. This share, fitted on Who&When, is spread out."""
_LATEST = -2.5
"""However late in a long run a rule fires, position costs its step no more than this."""


def score_positions(reading: Reading, answer_origin: int | None) -> list[float]:
    """Early work is likeliest, since all that follows builds on it, and so is the step that brought the answer in.

    Tools, users and bookkeeping seldom cause a fault.
    """
    scores = []
    turns = 0
    for passage in reading.passages:
        step = passage.step
        score = -0.7 * math.log1p(turns)
        if step.kind != "agent":
            score -= 9 if step.kind == "system" else 7
        elif not passage.is_work:
            score -= 2.5
        elif step.purpose == "plan" and not passage.acts:
            score -= 1.2
        elif step.purpose == "replan" or (reading.instructs(step) and not passage.acts):
            score -= 1.0
        else:
            turns += 1
        scores.append(score + _ORIGIN if passage.index == answer_origin else score)
    return scores


def weigh_steps(steps: Sequence[Step], prior: Sequence[float], suspicions: Sequence[Suspicion]) -> list[float]:
    """A probability for each step, from its score by position and the suspicions. All are above 0."""
    scores = list(prior)
    for suspicion in suspicions:
        scores[suspicion.step] = max(scores[suspicion.step], _LATEST) + suspicion.weight
    mixed = [
        (1 - _DOUBT) * ruled + _DOUBT * placed for ruled, placed in zip(softmax(scores), softmax(prior), strict=True)
    ]
    if best_step(mixed) not in {suspicion.step for suspicion in suspicions}:
        return mixed
    share = _BESIDE_THE_POINT / sum(step.kind == "agent" for step in steps)
    return [
        (1 - _BESIDE_THE_POINT) * probability + (share if step.kind == "agent" else 0)
        for probability, step in zip(mixed, steps, strict=True)
    ]
