"""Whether a method's confidence means anything."""

import numpy as np

from attribution.evaluation.columns import Floats
from attribution.evaluation.scores import BANDS, Band, Calibration

_ENOUGH = 5


def band_of(confidence: Floats) -> Floats:
    return np.minimum(np.floor(confidence * BANDS), BANDS - 1)


def calibration(confidence: Floats, right: Floats) -> Calibration | None:
    """From each verdict's confidence, which is NaN if it states none, and 1 or 0 for whether it was right."""
    stated = ~np.isnan(confidence)
    if not stated.any():
        return None
    confidence, right = confidence[stated], right[stated]
    numbers = band_of(confidence)
    bands = [
        Band(number=number, runs=int(rows.sum()), confidence=confidence[rows].mean(), accuracy=right[rows].mean())
        for number in range(BANDS)
        if (rows := numbers == number).any()
    ]
    hits, misses = np.sort(confidence[right == 1]), np.sort(confidence[right == 0])
    beaten = (misses.searchsorted(hits, "left") + misses.searchsorted(hits, "right")).sum() / 2  # a tie counts half
    auroc = float(beaten / (len(hits) * len(misses))) if len(hits) and len(misses) else None
    return Calibration(
        runs=len(right),
        auroc=auroc,
        brier=np.mean((confidence - right) ** 2),
        ece=sum(band.runs * abs(band.confidence - band.accuracy) for band in bands) / len(right),
        bands=bands,
        reading=_reading(auroc, len(hits), len(misses), float(np.mean(confidence - right))),
    )


def _reading(auroc: float | None, hits: int, misses: int, excess: float) -> str:
    if auroc is None or min(hits, misses) < _ENOUGH:
        return "too few to tell"
    noise = 1.96 * ((hits + misses + 1) / (12 * hits * misses)) ** 0.5  # of the Mann-Whitney test
    order = "informative" if auroc - 0.5 > noise else "misleading" if 0.5 - auroc > noise else "no better than chance"
    excess = round(excess, 9)
    return order + (", too sure" if excess > 0.1 else ", too modest" if excess < -0.1 else "")
