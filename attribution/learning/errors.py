"""What can go wrong with a learned model."""

from attribution.core import MisstepError


class LearningError(MisstepError):
    """A model cannot be trained, read or run."""
