"""Attribution methods: each is a function from a trajectory and a context to a verdict."""

from attribution.methods.context import Context
from attribution.methods.method import Method
from attribution.methods.registry import METHODS, get_method, resolve

__all__ = ["METHODS", "Context", "Method", "get_method", "resolve"]
