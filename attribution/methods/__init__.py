"""Attribution methods: each is a function from a trajectory and a context to a verdict.

`registry.py` lists them, with what each needs. `prompts/` holds their questions.
"""

from attribution.methods.base import Context, Method
from attribution.methods.checks.grading import Grading, ToolRecord
from attribution.methods.combined import WeightFit, next_check
from attribution.methods.registry import BUILT_IN, METHODS, get_method, load_plugins, register_method, resolve
