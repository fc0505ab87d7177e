"""Whether one verdict is right, by each measure. None means that the truth is silent, so the run does not count."""

from collections.abc import Callable
from functools import partial

from attribution.evaluation.cases import DEPTH, Blame

Measure = Callable[[Blame, Blame], bool | None]

MISSING = Blame(status="error")
"""Stands in for a verdict that was never made. Like any that blames nobody, it is wrong by every measure."""


def right_agent(truth: Blame, said: Blame) -> bool | None:
    culprits = truth.culprits
    return bool(said.agent and said.culprits & culprits) if culprits else None


def right_step(truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else said.step == truth.step


def right_mode(truth: Blame, said: Blame) -> bool | None:
    return bool(said.modes & truth.modes) if truth.modes else None


def acceptable_step(truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else said.step == truth.step or said.step in truth.others


def within(distance: int, truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else said.step is not None and abs(said.step - truth.step) <= distance


def in_top(depth: int, truth: Blame, said: Blame) -> bool | None:
    return None if truth.step is None else truth.step in (said.step, *said.others)[:depth]


def is_right(truth: Blame, said: Blame) -> bool:
    """By the step, or by the agent where the truth names no step."""
    return bool(right_agent(truth, said) if truth.step is None else right_step(truth, said))


MEASURES: dict[str, Measure] = {
    "agent": right_agent,
    "step": right_step,
    "mode": right_mode,
    "lenient": acceptable_step,
    **{f"within {k}": partial(within, k) for k in range(1, DEPTH + 1)},
    **{f"top {k}": partial(in_top, k) for k in range(1, DEPTH + 1)},
}
