"""Things in single steps that are worth a look. A signal is a lead, not a verdict."""

from attribution.evidence.signals.contradictions import find_contradictions
from attribution.evidence.signals.errors import find_errors, find_false_successes, find_repairs
from attribution.evidence.signals.flow import find_repeats, find_replans, find_silences
from attribution.evidence.signals.signal import SIGNAL_NAMES, Signal, SignalKind
from attribution.evidence.signals.slips import find_slips
from attribution.evidence.signals.sums import find_wrong_sums

__all__ = [
    "SIGNAL_NAMES",
    "Signal",
    "SignalKind",
    "find_contradictions",
    "find_errors",
    "find_false_successes",
    "find_repairs",
    "find_repeats",
    "find_replans",
    "find_silences",
    "find_slips",
    "find_wrong_sums",
]
