"""Scoring verdicts against labels and corrections, and finding patterns over many runs."""

from importlib import import_module
from typing import TYPE_CHECKING

from attribution.evaluation import tables
from attribution.evaluation.agreement import Agreement, accord_of, agreements, same_step
from attribution.evaluation.alignment import Pair, align
from attribution.evaluation.cases import Against, Blame, Case
from attribution.evaluation.doubt import disagreement, disputes, doubt
from attribution.evaluation.hits import is_right
from attribution.evaluation.outline import POSITIONS, Outline
from attribution.evaluation.reasons import Theme, recurring_reasons, wording_of
from attribution.evaluation.scorecards import Scorecard, Scorecards
from attribution.evaluation.scores import STATUS_WORDS, Accuracy, BaselineScore, Interval, Score, Scoreboard, Standing
from attribution.evaluation.splits import length_in_words

if TYPE_CHECKING:
    from attribution.evaluation.intervals import bootstrap_interval
    from attribution.evaluation.scoring import Evaluation

__all__ = [
    "POSITIONS",
    "STATUS_WORDS",
    "Accuracy",
    "Against",
    "Agreement",
    "BaselineScore",
    "Blame",
    "Case",
    "Evaluation",
    "Interval",
    "Outline",
    "Pair",
    "Score",
    "Scoreboard",
    "Scorecard",
    "Scorecards",
    "Standing",
    "Theme",
    "accord_of",
    "agreements",
    "align",
    "bootstrap_interval",
    "disagreement",
    "disputes",
    "doubt",
    "is_right",
    "length_in_words",
    "recurring_reasons",
    "same_step",
    "tables",
    "wording_of",
]


def __getattr__(name: str) -> object:
    """These two need numpy, which a command that only stores verdicts should not wait for."""
    if module := {"Evaluation": "scoring", "bootstrap_interval": "intervals"}.get(name):
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
