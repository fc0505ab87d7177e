"""Whether a method's confidence means anything."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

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
    bands = []
    for number, group in groupby(sorted(verdicts), lambda verdict: band_of(verdict[0])):
        stated, right = zip(*group, strict=True)
        bands.append(Band(number=number, runs=len(right), confidence=fmean(stated), accuracy=fmean(right)))
    hits, misses = [sure for sure, hit in verdicts if hit], sorted(sure for sure, hit in verdicts if not hit)
    beaten = sum(bisect_left(misses, sure) + bisect_right(misses, sure) for sure in hits) / 2  # a tie counts half
    auroc = beaten / (len(hits) * len(misses)) if hits and misses else None
    return Calibration(
        runs=len(verdicts),
        auroc=auroc,
        brier=fmean((sure - hit) ** 2 for sure, hit in verdicts),
        ece=sum(band.runs * abs(band.confidence - band.accuracy) for band in bands) / len(verdicts),
        bands=bands,
        reading=_reading(auroc, len(hits), len(misses), fmean(sure - hit for sure, hit in verdicts)),
    )


def _reading(auroc: float | None, hits: int, misses: int, excess: float) -> str:
    if auroc is None or min(hits, misses) < _ENOUGH:
        return "too few to tell"
    noise = 1.96 * ((hits + misses + 1) / (12 * hits * misses)) ** 0.5  # of the Mann-Whitney test
    order = "informative" if auroc - 0.5 > noise else "misleading" if 0.5 - auroc > noise else "no better than chance"
    return order + (", too sure" if excess > 0.1 else ", too modest" if excess < -0.1 else "")
