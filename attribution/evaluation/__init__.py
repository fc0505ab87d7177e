"""Scoring verdicts against labels and corrections, and finding patterns over many runs."""

from importlib import import_module
from typing import TYPE_CHECKING

from attribution.evaluation import tables
from attribution.evaluation.alignment import Pair, align
from attribution.evaluation.cases import POSITIONS, Against, Blame, Case, Outline, is_right
from attribution.evaluation.reasons import ReasonGroup, recurring_reasons, wording_of
from attribution.evaluation.results import (
    STATUS_WORDS,
    Accuracy,
    BaselineScore,
    Interval,
    Score,
    Scoreboard,
    Standing,
    length_in_words,
)
from attribution.evaluation.review import Agreement, agreement_key, agreements, disagreement, disputes, doubt, same_step
from attribution.evaluation.scorecards import Scorecard, Scorecards

if TYPE_CHECKING:
    from attribution.evaluation.metrics import bootstrap_interval
    from attribution.evaluation.scoring import Evaluation


def __getattr__(name: str) -> object:
    """These two need numpy, which a command that only stores verdicts should not wait for."""
    if module := {"Evaluation": "scoring", "bootstrap_interval": "metrics"}.get(name):
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
