"""`step-by-step` (arXiv 2505.00212): read on until a step holds an error."""

from collections.abc import Iterator, Sequence

from attribution.core import Trajectory, Verdict, count
from attribution.judges import YES_OR_NO, Ask, Choice, State
from attribution.methods.asking import steps_to_judge
from attribution.methods.blame import blame
from attribution.methods.context import Context
from attribution.methods.method import Method


def step_by_step(trajectory: Trajectory, context: Context) -> Verdict:
    steps = steps_to_judge(trajectory, context)
    return first_error(trajectory, context, steps) or Verdict(
        status="abstained",
        reason=f"The model found no clear error in any of the {count(len(steps), 'step')} that it judged. "
        "all-at-once always names a step.",
    )


def worst_case(trajectory: Trajectory, context: Context, steps: Sequence[int] | None = None) -> Iterator[Ask]:
    for index in steps_to_judge(trajectory, context) if steps is None else steps:
        state, question = _ask(trajectory, context, index)
        yield state, [question]


def first_error(trajectory: Trajectory, context: Context, steps: Sequence[int]) -> Verdict | None:
    """Steps after the first error are not judged, so they have no rank."""
    asks = (_ask(trajectory, context, index) for index in steps)
    answers = context.judge.ask_until(asks, lambda answer: answer.label == "yes")
    if not answers or answers[-1].label != "yes":
        return None
    chances = {index: answer.probabilities.get("yes", 0) for index, answer in zip(steps, answers, strict=False)}
    total = max(1, sum(chances.values()))
    composed = "This is the first step in which the model sees an error that derails the task."
    return blame(context, {index: chance / total for index, chance in chances.items()}, answers[-1], composed)


def _ask(trajectory: Trajectory, context: Context, index: int) -> tuple[State, Choice]:
    text = context.prompt("step-by-step", step=index)
    return State(range(index + 1), focus=(index,)), Choice(text, YES_OR_NO, explain=True, about=(index,))


METHOD = Method(
    "step-by-step",
    step_by_step,
    "A call for each step in turn, until one holds an error.",
    needs="model",
    options=("all_steps",),
    worst_case=worst_case,
)
