"""Lists of scores and probabilities that have one entry for each step."""

import math
from collections.abc import Sequence


def softmax(scores: Sequence[float]) -> list[float]:
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]


def best_step(scores: Sequence[float]) -> int:
    """The earliest, on a tie."""
    return max(range(len(scores)), key=scores.__getitem__)
