"""The ranker: a softmax over a run's steps, of the heuristic's score plus a weighted sum of features.

Scoring is plain Python, so that `auto` does not wait for numpy to load.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from attribution.core import softmax, without_collection
from attribution.evidence import Evidence
from attribution.learning.features import Features, step_features
from attribution.learning.model import Member

_POSITION = "prior:position"
"""By this feature a ranker trusts the heuristic's sense of position more or less. Its rules keep their say."""
_ON_A_STRANGER = 0.1
"""One system's habits mislead on another, so on an unfamiliar run they only break the heuristic's near ties."""


@dataclass(frozen=True)
class Table:
    """One run as the ranker sees it."""

    prior: list[float]
    features: list[Features]


@without_collection()
def table_of(evidence: Evidence) -> Table:
    prior = [math.log(max(probability, 1e-12)) for probability in evidence.probabilities]
    features = step_features(evidence)
    for step, score in zip(features, evidence.position_scores, strict=True):
        step[_POSITION] = score / 2
    return Table(prior, features)


def mean_weights(members: Sequence[Member], table: Table, familiar: bool = True) -> Features:
    """The members' mean weight for each feature that the run has."""
    share = (1 if familiar else _ON_A_STRANGER) / max(1, len(members))
    names = set[str]().union(*table.features)
    mean: Features = {}
    for member in members:
        for name in names & member.weights.keys():
            mean[name] = mean.get(name, 0) + member.weights[name] * share
    return mean


def probabilities(weights: Features, table: Table) -> list[float]:
    scores = [
        prior + math.fsum(weights[name] * step[name] for name in step.keys() & weights.keys())
        for prior, step in zip(table.prior, table.features, strict=True)
    ]
    return softmax(scores)


def deciding(weights: Features, table: Table, chances: Sequence[float], step: int) -> list[str]:
    """The features of a step that lift it most above its rivals, each rival counted by its probability."""
    rivals = [(chance, table.features[other]) for other, chance in enumerate(chances) if other != step]
    rivals = sorted(rivals, key=lambda rival: -rival[0])[:20]
    total = sum(chance for chance, _ in rivals) or 1
    lifts = {
        name: weights[name] * (value - sum(chance * other.get(name, 0) for chance, other in rivals) / total)
        for name, value in table.features[step].items()
        if weights.get(name, 0) > 0 and name != _POSITION
    }
    return [name for name in sorted(lifts, key=lambda name: (-lifts[name], name)) if lifts[name] > 0.02]
