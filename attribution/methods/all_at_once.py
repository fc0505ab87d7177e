"""`all-at-once` (arXiv 2505.00212): one question on the whole log."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from attribution.core import Trajectory, Verdict
from attribution.judges import Ask, PickStep
from attribution.methods.asking import blame, whole
from attribution.methods.base import Context, Method

_HINTED_STEPS = 10


def all_at_once(trajectory: Trajectory, context: Context) -> Verdict:
    hints = context.run("ascon").ranking if context.settings.ascon_hints else ()
    [answer] = context.judge.ask(*_ask(trajectory, context, {hint.step: hint.probability for hint in hints}))
    return blame(context, answer.steps, answer)


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask | str]:
    hints = {}
    if context.settings.ascon_hints:
        yield "ascon"
        hints = dict.fromkeys(range(len(trajectory.steps)), 0.5)
    yield _ask(trajectory, context, hints)


def _ask(trajectory: Trajectory, context: Context, hints: Mapping[int, float]) -> Ask:
    state = whole(trajectory)
    if hints:
        best = list(hints.items())[: min(_HINTED_STEPS, max(3, len(hints) // 2))]
        state = replace(state, appendix=context.prompt("all-at-once-hints", hints=best))
    return state, [PickStep(context.prompt("all-at-once"), state.steps, top=4, explain=True)]


ALL_AT_ONCE = Method(
    "all-at-once",
    all_at_once,
    "One call on the whole log, for the likeliest steps with probabilities.",
    needs="model",
    options=("ascon_hints",),
    worst_case=worst_case,
    stamp=lambda trajectory, context: str(context.run("ascon").ranking) if context.settings.ascon_hints else "",
)
