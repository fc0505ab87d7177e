"""`step-by-step`, `binary-search` and `hybrid`, from Who&When (arXiv 2505.00212)."""

from collections.abc import Iterator, Sequence

from attribution.core import Lead, Stage, Trajectory, Verdict, count
from attribution.judges import YES_OR_NO, Ask, Choice, State
from attribution.methods import all_at_once
from attribution.methods.asking import blame, explain, explaining, steps_to_judge, whole
from attribution.methods.base import Context, Method

# `step-by-step` (arXiv 2505.00212): read on until a step holds an error.


def step_by_step(trajectory: Trajectory, context: Context) -> Verdict:
    steps = steps_to_judge(trajectory, context)
    return first_error(trajectory, context, steps) or Verdict(
        status="abstained",
        reason=f"The model found no clear error in any of the {count(len(steps), 'step')} that it judged. "
        "all-at-once always names a step.",
    )


def _step_by_step_worst_case(
    trajectory: Trajectory, context: Context, steps: Sequence[int] | None = None
) -> Iterator[Ask]:
    for index in steps_to_judge(trajectory, context) if steps is None else steps:
        state, question = _ask_about_step(trajectory, context, index)
        yield state, [question]


def first_error(trajectory: Trajectory, context: Context, steps: Sequence[int]) -> Verdict | None:
    """Steps after the first error are not judged, so they have no rank."""
    asks = (_ask_about_step(trajectory, context, index) for index in steps)
    answers = context.judge.ask_until(asks, lambda answer: answer.label == "yes")
    if not answers or answers[-1].label != "yes":
        return None
    chances = {index: answer.probabilities.get("yes", 0) for index, answer in zip(steps, answers, strict=False)}
    total = max(1, sum(chances.values()))
    composed = "This is the first step in which the model sees an error that derails the task."
    return blame(context, {index: chance / total for index, chance in chances.items()}, answers[-1], composed)


def _ask_about_step(trajectory: Trajectory, context: Context, index: int) -> tuple[State, Choice]:
    text = context.prompt("step-by-step", step=index)
    return State(range(index + 1), focus=(index,)), Choice(text, YES_OR_NO, explain=True, about=(index,))


STEP_BY_STEP = Method(
    "step-by-step",
    step_by_step,
    "A call for each step in turn, until one holds an error.",
    needs="model",
    options=("all_steps",),
    worst_case=_step_by_step_worst_case,
)


# `binary-search` (arXiv 2505.00212): halve the log until one step is left.


def binary_search(trajectory: Trajectory, context: Context) -> Verdict:
    steps, chance, weighed, turns = range(len(trajectory.steps)), 1.0, True, []
    while len(steps) > 1:
        [answer] = context.judge.ask(*_ask_which_half(context, steps))
        steps = _halves(steps)[answer.label]
        chance *= answer.probabilities[answer.label]
        weighed &= answer.weighed
        sure = f" ({answer.probabilities[answer.label]:.0%})" if answer.weighed else ""
        turns.append(Lead(text=f"The {answer.label} half: {_named(steps)}{sure}"))
    composed = f"After {count(len(turns), 'halving')} of the log, the model is left with this step."
    verdict = blame(context, {steps[0]: chance}, explain(context, whole(trajectory), steps[0], weighed), composed)
    return verdict.with_working([Stage(title="Halvings", leads=turns)])


def _binary_search_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    """For each depth, the longest stretch that the search can reach."""
    stretches = [range(len(trajectory.steps))]
    while stretches := [steps for steps in stretches if len(steps) > 1]:
        yield _ask_which_half(
            context, max(stretches, key=lambda steps: sum(len(trajectory.steps[i].content) + 200 for i in steps))
        )
        stretches = [half for steps in stretches for half in _halves(steps).values()]
    yield from explaining(trajectory, context)


def _ask_which_half(context: Context, steps: range) -> Ask:
    labels = {label: _named(half) for label, half in _halves(steps).items()}
    return State(steps), [Choice(context.prompt("binary-search", **labels), labels)]


def _halves(steps: range) -> dict[str, range]:
    middle = (len(steps) + 1) // 2
    return {"earlier": steps[:middle], "later": steps[middle:]}


def _named(steps: range) -> str:
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"


BINARY_SEARCH = Method(
    "binary-search",
    binary_search,
    "Asks which half holds the error, until one step is left.",
    needs="model",
    worst_case=_binary_search_worst_case,
)


# `hybrid` (arXiv 2505.00212): `all-at-once` names the agent, and `step-by-step` judges that agent's steps.


def hybrid(trajectory: Trajectory, context: Context) -> Verdict:
    overall = context.run("all-at-once")
    if found := first_error(trajectory, context, _steps_of(overall.agent, trajectory, context)):
        # The step can only be right if the agent is.
        agent = sum(r.probability for r in overall.ranking if trajectory.steps[r.step].agent == overall.agent)
        ranking = tuple(r.model_copy(update={"probability": round(r.probability * agent, 6)}) for r in found.ranking)
        confidence = ranking[0].probability if found.confidence and overall.confidence else None
        return found.model_copy(update={"ranking": ranking, "confidence": confidence})
    note = "no step of this agent was found wrong by itself, so the step is all-at-once's"
    return overall.with_working([], [note])


def _hybrid_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask | str]:
    yield "all-at-once"
    busiest = max((_steps_of(agent, trajectory, context) for agent in trajectory.speakers), key=len)
    yield from _step_by_step_worst_case(trajectory, context, busiest)


def _steps_of(agent: str | None, trajectory: Trajectory, context: Context) -> list[int]:
    return [i for i in steps_to_judge(trajectory, context) if trajectory.steps[i].agent == agent]


HYBRID = Method(
    "hybrid",
    hybrid,
    "all-at-once names the agent, then step-by-step judges that agent's steps.",
    needs="model",
    options=("all_steps", "ascon_hints"),
    worst_case=_hybrid_worst_case,
    stamp=all_at_once.ALL_AT_ONCE.stamp,
)
