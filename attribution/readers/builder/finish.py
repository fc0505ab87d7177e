"""The names that moved to `run.py`."""

from attribution.readers.builder.run import NO_STEPS, finish, with_label

__all__ = ["NO_STEPS", "finish", "with_label"]
