"""Models that learn from labels and corrections. What is exported here loads neither numpy nor PyTorch.

Training is in `training.py`, and fault injection in `injection.py`.
"""

from attribution.learning.model import KINDS, FoldModel, Kind, LearningError, Model
from attribution.learning.model_files import ChosenModel, choose, own_models
