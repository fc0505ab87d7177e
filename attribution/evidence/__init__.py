"""What a log shows without a model."""

from attribution.evidence.conditions import Condition
from attribution.evidence.ending import Answer, Ending, EndingKind
from attribution.evidence.evidence import Evidence
from attribution.evidence.odds import step_probabilities
from attribution.evidence.preview import preview
from attribution.evidence.rounds import Round
from attribution.evidence.rules import Suspicion, find_suspicions, position_scores
from attribution.evidence.signals import SIGNAL_NAMES, Signal, SignalKind
from attribution.evidence.trail import Hit, pattern_for, trace

__all__ = [
    "SIGNAL_NAMES",
    "Answer",
    "Condition",
    "Ending",
    "EndingKind",
    "Evidence",
    "Hit",
    "Round",
    "Signal",
    "SignalKind",
    "Suspicion",
    "find_suspicions",
    "pattern_for",
    "position_scores",
    "preview",
    "step_probabilities",
    "trace",
]
