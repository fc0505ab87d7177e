"""Planting a known fault at a known step of a run, with no model. New text is made from the run's own."""

from attribution.learning.injection.planting import FAULTS, as_log, plant

__all__ = ["FAULTS", "as_log", "plant"]
