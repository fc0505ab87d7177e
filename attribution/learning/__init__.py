"""Models that learn from labels and corrections. What is exported here loads neither numpy nor PyTorch.

Training is in `training.py`, and planting faults in `injection/`.
"""

from attribution.learning.choice import Chosen, choose
from attribution.learning.errors import LearningError
from attribution.learning.files import own_models
from attribution.learning.model import KINDS, Member, Model
from attribution.learning.report import Report

__all__ = ["KINDS", "Chosen", "LearningError", "Member", "Model", "Report", "choose", "own_models"]
