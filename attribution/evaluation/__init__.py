"""Scoring verdicts against labels and corrections, and finding patterns over many runs."""

from importlib import import_module
from typing import TYPE_CHECKING

from attribution.evaluation import tables
from attribution.evaluation.alignment import Pair, align
from attribution.evaluation.baselines import Baseline, baselines
from attribution.evaluation.cases import Against, Blame, Case
from attribution.evaluation.doubt import disagreement, disputes, doubt
from attribution.evaluation.hits import is_right
from attribution.evaluation.outline import POSITIONS, Outline
from attribution.evaluation.reasons import Theme, recurring_reasons
from attribution.evaluation.scores import STATUS_WORDS, Accuracy, BaselineScore, Interval, Score, Scoreboard, Standing

if TYPE_CHECKING:
    from attribution.evaluation.bootstrap import bootstrap_interval
    from attribution.evaluation.scoring import Evaluation

__all__ = [
    "POSITIONS",
    "STATUS_WORDS",
    "Accuracy",
    "Against",
    "Baseline",
    "BaselineScore",
    "Blame",
    "Case",
    "Evaluation",
    "Interval",
    "Outline",
    "Pair",
    "Score",
    "Scoreboard",
    "Standing",
    "Theme",
    "align",
    "baselines",
    "bootstrap_interval",
    "disagreement",
    "disputes",
    "doubt",
    "is_right",
    "recurring_reasons",
    "tables",
]


def __getattr__(name: str) -> object:
    """These two need numpy, which a command that only stores verdicts should not wait for."""
    if module := {"Evaluation": "scoring", "bootstrap_interval": "bootstrap"}.get(name):
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
