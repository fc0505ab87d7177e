"""What a log shows without a model."""

from attribution.evidence.ending import EndingKind, find_terms
from attribution.evidence.evidence import Evidence
from attribution.evidence.signals import SIGNAL_NAMES, Signal, SignalKind
from attribution.evidence.task_conditions import Condition
from attribution.evidence.values import Hit, pattern_for, trace
from attribution.evidence.words import preview
