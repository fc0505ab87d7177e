"""Attribution methods: each is a function from a trajectory and a context to a verdict.

A module that is named after a method ends with its `METHOD`, and `registry.py` lists those. The others hold what
methods share: `asking`, `blame`, `quotes` and `relations` for those that ask a model, `learned` for those that learn.
"""

from attribution.methods.context import Context
from attribution.methods.fused import RANKER_WEIGHT, WEIGHTS, chances_of_truth
from attribution.methods.method import Method
from attribution.methods.plugins import load_plugins, register_method
from attribution.methods.registry import BUILT_IN, METHODS, get_method, resolve
from attribution.methods.trials import check_function

__all__ = [
    "BUILT_IN",
    "METHODS",
    "RANKER_WEIGHT",
    "WEIGHTS",
    "Context",
    "Method",
    "chances_of_truth",
    "check_function",
    "get_method",
    "load_plugins",
    "register_method",
    "resolve",
]
