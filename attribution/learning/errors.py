"""What can go wrong with a learned model."""

from attribution.core import MisstepError


class LearningError(MisstepError):
    """A model cannot be trained, read or run."""


class DamagedModelError(LearningError):
    """A model file that no release can use, so that nothing is lost by replacing it."""
