"""Several verdicts as one: a weighted sum of their log probabilities."""

import math
from collections.abc import Sequence

from attribution.core import Lead, Stage, Trajectory, Verdict, listing, ranking_of, softmax

_FLOOR = 0.02
"""Spread over all steps, so that no single verdict can rule a step out."""
_UNWEIGHED = 0.5
"""What a pick counts for when it comes with no probability."""


def log_chances(verdict: Verdict, length: int) -> list[float]:
    """What a ranking leaves over is shared among the steps that it does not name."""
    assert verdict.step is not None
    named = {ranked.step: ranked.probability for ranked in verdict.ranking}
    if verdict.confidence is None or not named:
        named = {verdict.step: verdict.confidence or _UNWEIGHED}
    rest = max(0.0, 1 - sum(named.values())) / max(1, length - len(named))
    rest = min(rest, 0.98 * named.get(verdict.step, 1))
    return [math.log(named.get(step, rest) + _FLOOR / length) for step in range(length)]


def pooled(logs: Sequence[Sequence[float]], weights: Sequence[float]) -> list[float]:
    scores = [sum(w * log for w, log in zip(weights, step, strict=True)) for step in zip(*logs, strict=True)]
    return softmax(scores)


def pool(trajectory: Trajectory, parts: Sequence[tuple[Verdict, float]]) -> Verdict:
    """The reason is that of the first part to blame the same step. Probabilities are tempered to weights of sum 1."""
    verdicts, total = [verdict for verdict, _ in parts], sum(weight for _, weight in parts)
    logs = [log_chances(verdict, len(trajectory.steps)) for verdict in verdicts]
    ranking = ranking_of(pooled(logs, [weight / total for _, weight in parts]))
    step = ranking[0].step
    backer = next((verdict for verdict in verdicts if verdict.step == step), None)
    agreed = len({verdict.step for verdict in verdicts}) == 1
    picks = listing([f"{verdict.ran} blames step {verdict.step}" for verdict in verdicts])
    base = backer or Verdict(
        reason="This step is no part's first choice, but it stands highest in all of them together."
    )
    leads = [
        Lead(
            step=verdict.step,
            text=f"{verdict.variant}, with a weight of {weight:.2g}.",
            dropped=None if verdict.step == step else "outweighed",
        )
        for verdict, weight in parts
    ]
    return Verdict(
        agent=trajectory.steps[step].agent,
        step=step,
        reason=base.reason if agreed else f"{base.reason}\nThe parts disagree: {picks}.",
        confidence=ranking[0].probability,
        ranking=ranking,
        quotes=base.quotes,
        faults=base.faults,
        fix=next((verdict.fix for verdict in verdicts if verdict.step == step and verdict.fix), None),
        working=(Stage(title="Parts", leads=leads),),
        notes=(
            "the parts agree" if agreed else "the parts disagree",
            *dict.fromkeys(note for verdict in verdicts for note in verdict.shortenings),
        ),
    )
