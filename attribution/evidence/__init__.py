"""What a log shows without a model."""

from attribution.evidence.conditions import Condition
from attribution.evidence.ending import EndingKind
from attribution.evidence.evidence import Evidence
from attribution.evidence.preview import preview
from attribution.evidence.signals import SIGNAL_NAMES, Signal, SignalKind
from attribution.evidence.trail import Hit, pattern_for, trace

__all__ = [
    "SIGNAL_NAMES",
    "Condition",
    "EndingKind",
    "Evidence",
    "Hit",
    "Signal",
    "SignalKind",
    "pattern_for",
    "preview",
    "trace",
]
