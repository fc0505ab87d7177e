"""Traces: turning a tree of spans into steps, and the platforms and conventions that record them."""
