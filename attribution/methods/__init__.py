"""Attribution methods: each is a function from a trajectory and a context to a verdict.

A module that is named after a method ends with its `METHOD`, and `registry.py` lists those. The others hold what
methods share: `asking`, `blame`, `quotes` and `relations` for those that ask a model, `learned` for those that learn.
"""

from attribution.methods.base import Context, Method
from attribution.methods.combined import RANKER_WEIGHT, WEIGHTS, chances_of_truth, next_check
from attribution.methods.plugins import load_plugins, register_method
from attribution.methods.registry import BUILT_IN, METHODS, get_method, resolve
from attribution.methods.replay import check_function
