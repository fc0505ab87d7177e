"""Scoring verdicts against labels and corrections."""

from attribution.evaluation.accuracy import Case, Score, Scores, score, truth_of

__all__ = ["Case", "Score", "Scores", "score", "truth_of"]
