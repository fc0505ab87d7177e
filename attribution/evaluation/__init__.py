"""Scoring verdicts against labels and corrections, wording causes, and comparing versions.

Only what storing a verdict needs is imported here, so that most commands wait neither for the rest nor for numpy.
"""

from attribution.evaluation.run_scorecards import STATUS_WORDS, Against, Blame, Case, Scorecard, Scorecards, is_right
