"""Whether a method's confidence means anything."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

BANDS = 5
_ENOUGH = 5


class Band(BaseModel, frozen=True):
    number: int
    """From 0, for the lowest fifth of the scale."""
    runs: int
    confidence: float
    accuracy: float


class Calibration(BaseModel, frozen=True):
    runs: int
    auroc: float | None
    """How often a right verdict is surer than a wrong one; 0.5 is chance. None unless there are both."""
    brier: float
    ece: float
    """The mean gap between confidence and accuracy, over the bands."""
    bands: list[Band]
    reading: str
    """What the figures come to, in a few words."""


def band_of(confidence: float) -> int:
    return min(int(confidence * BANDS), BANDS - 1)


def calibration(verdicts: Sequence[tuple[float, bool]]) -> Calibration | None:
    """From each answer's confidence, and whether it was right."""
    if not verdicts:
        return None
    sure, right = np.array([c for c, _ in verdicts]), np.array([hit for _, hit in verdicts])
    numbers = np.array([band_of(confidence) for confidence, _ in verdicts])
    bands = [
        Band(number=number, runs=int(inside.sum()), confidence=sure[inside].mean(), accuracy=right[inside].mean())
        for number in range(BANDS)
        if (inside := numbers == number).any()
    ]
    hits, misses = sure[right], np.sort(sure[~right])
    auroc = None
    if len(hits) and len(misses):
        beaten = np.searchsorted(misses, hits, "left") + np.searchsorted(misses, hits, "right")  # a tie counts half
        auroc = float(beaten.sum() / (2 * len(hits) * len(misses)))
    return Calibration(
        runs=len(verdicts),
        auroc=auroc,
        brier=float(((sure - right) ** 2).mean()),
        ece=sum(band.runs * abs(band.confidence - band.accuracy) for band in bands) / len(verdicts),
        bands=bands,
        reading=_reading(auroc, len(hits), len(misses), float(sure.mean() - right.mean())),
    )


def _reading(auroc: float | None, hits: int, misses: int, excess: float) -> str:
    if auroc is None or min(hits, misses) < _ENOUGH:
        return "too few to tell"
    noise = 1.96 * ((hits + misses + 1) / (12 * hits * misses)) ** 0.5  # of the Mann-Whitney test
    order = "informative" if auroc - 0.5 > noise else "misleading" if 0.5 - auroc > noise else "no better than chance"
    return order + (", too sure" if excess > 0.1 else ", too modest" if excess < -0.1 else "")
