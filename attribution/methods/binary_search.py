"""`binary-search` (arXiv 2505.00212): halve the log until one step is left."""

from collections.abc import Iterator

from attribution.core import Lead, Stage, Trajectory, Verdict, count
from attribution.judges import Ask, Choice, State
from attribution.methods.asking import whole
from attribution.methods.blame import blame, explain, explaining
from attribution.methods.context import Context
from attribution.methods.method import Method


def binary_search(trajectory: Trajectory, context: Context) -> Verdict:
    steps, chance, weighed, turns = range(len(trajectory.steps)), 1.0, True, []
    while len(steps) > 1:
        [answer] = context.judge.ask(*_ask(context, steps))
        steps = _halves(steps)[answer.label]
        chance *= answer.probabilities[answer.label]
        weighed &= answer.weighed
        sure = f" ({answer.probabilities[answer.label]:.0%})" if answer.weighed else ""
        turns.append(Lead(text=f"The {answer.label} half: {_named(steps)}{sure}"))
    composed = f"After {count(len(turns), 'halving')} of the log, the model is left with this step."
    verdict = blame(context, {steps[0]: chance}, explain(context, whole(trajectory), steps[0], weighed), composed)
    return verdict.with_working([Stage(title="Halvings", leads=turns)])


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    """For each depth, the longest stretch that the search can reach."""
    stretches = [range(len(trajectory.steps))]
    while stretches := [steps for steps in stretches if len(steps) > 1]:
        yield _ask(
            context, max(stretches, key=lambda steps: sum(len(trajectory.steps[i].content) + 200 for i in steps))
        )
        stretches = [half for steps in stretches for half in _halves(steps).values()]
    yield from explaining(trajectory, context)


def _ask(context: Context, steps: range) -> Ask:
    labels = {label: _named(half) for label, half in _halves(steps).items()}
    return State(steps), [Choice(context.prompt("binary-search", **labels), labels)]


def _halves(steps: range) -> dict[str, range]:
    middle = (len(steps) + 1) // 2
    return {"earlier": steps[:middle], "later": steps[middle:]}


def _named(steps: range) -> str:
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"


METHOD = Method(
    "binary-search",
    binary_search,
    "Asks which half holds the error, until one step is left.",
    needs="model",
    worst_case=worst_case,
)
