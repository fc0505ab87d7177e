"""Scoring verdicts against labels and corrections, and finding patterns over many runs.

`scoring`, `metrics` and `intervals` are not imported here, as they need numpy, which most commands should not wait for.
"""

from attribution.evaluation import review, tables
from attribution.evaluation.alignment import StepPair, align
from attribution.evaluation.reasons import ReasonGroup, recurring_reasons, wording_of
from attribution.evaluation.results import Accuracy, Score, Scoreboard, length_in_words
from attribution.evaluation.scorecards import STATUS_WORDS, Against, Blame, Case, Scorecard, Scorecards, is_right
