"""Attribution methods: each is a function from a trajectory and a context to a verdict."""

from attribution.methods.registry import METHODS, Context, Method, get_method

__all__ = ["METHODS", "Context", "Method", "get_method"]
