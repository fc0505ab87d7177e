"""What a log shows without a model."""

from attribution.evidence.ending import Ending, EndingKind, find_interruptions, find_terms
from attribution.evidence.evidence import Evidence
from attribution.evidence.rules import Suspicion
from attribution.evidence.signals import SIGNAL_NAMES, Signal, SignalKind
from attribution.evidence.signals.errors import find_success_claim
from attribution.evidence.step_text import StepText
from attribution.evidence.suspects import RULE_NAMES
from attribution.evidence.task_conditions import Condition
from attribution.evidence.values import Hit, find_values, pattern_for, search_pattern, trace
from attribution.evidence.words import preview, stems
