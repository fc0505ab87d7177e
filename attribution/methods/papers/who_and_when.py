"""`all-at-once`, `step-by-step`, `binary-search` and `hybrid`, from Who&When (arXiv 2505.00212).

They differ from the paper as follows. With GPT-4o, it reports the exact step in 13.5% to 16.6% of its short runs and
3.5% to 12.3% of its long ones.

- `all-at-once` asks for four steps with probabilities, and for the step that introduces a fault.
- `step-by-step` judges only agents' steps, several calls at a time, and abstains if no answer is yes.
- `binary-search` flips no coin on an unclear reply, and makes one more call for a reason.
- `hybrid` keeps the step of `all-at-once` if no answer is yes.
"""

from collections.abc import Iterator, Mapping, Sequence

from attribution.core import Lead, Stage, Trajectory, Verdict, count
from attribution.judges import YES_OR_NO, Choice, PickStep, Query, State
from attribution.methods.asking import blame, explain, explain_worst_case, steps_to_judge
from attribution.methods.base import Context

_HINTED_STEPS = 10


def all_at_once(trajectory: Trajectory, context: Context) -> Verdict:
    hints = context.run("ascon").ranking if context.settings.ascon_hints else ()
    total = sum(hint.probability for hint in hints)  # less than 1 where the network's confidence was capped
    [answer] = context.judge.ask(*all_at_once_query(context, {hint.step: hint.probability / total for hint in hints}))
    return blame(context, answer.steps, answer)


def step_by_step(trajectory: Trajectory, context: Context) -> Verdict:
    steps = steps_to_judge(context)
    return _first_error(context, steps) or Verdict(
        status="abstained",
        reason=f"The model found no clear error in any of the {count(len(steps), 'step')} that it judged. "
        "all-at-once always names a step.",
    )


def binary_search(trajectory: Trajectory, context: Context) -> Verdict:
    steps, chance, weighed, halvings = context.step_range, 1.0, True, []
    while len(steps) > 1:
        [answer] = context.judge.ask(*_half_query(context, steps))
        steps = _halves(steps)[answer.label]
        chance *= answer.probabilities[answer.label]
        weighed &= answer.weighed
        sure = f" ({answer.probabilities[answer.label]:.0%})" if answer.weighed else ""
        halvings.append(Lead(text=f"The {answer.label} half: {_describe(steps)}{sure}"))
    fallback = f"After {count(len(halvings), 'halving')} of the log, the model is left with this step."
    verdict = blame(context, {steps[0]: chance}, explain(context, steps[0], weighed), fallback)
    return verdict.with_working([Stage(title="Halvings", leads=halvings)])


def hybrid(trajectory: Trajectory, context: Context) -> Verdict:
    overall = context.run("all-at-once")
    if found := _first_error(context, _steps_of(overall.agent, trajectory, context)):
        # The step can only be right if the agent is.
        agent = sum(r.probability for r in overall.ranking if trajectory.steps[r.step].agent == overall.agent)
        ranking = tuple(r.model_copy(update={"probability": round(r.probability * agent, 6)}) for r in found.ranking)
        confidence = ranking[0].probability if found.confidence and overall.confidence else None
        return found.model_copy(update={"ranking": ranking, "confidence": confidence})
    note = "no step of this agent was found wrong by itself, so the step is all-at-once's"
    return overall.with_working([], [note])


def all_at_once_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query | str]:
    if context.settings.ascon_hints:
        yield "ascon"
    yield all_at_once_query(context, dict.fromkeys(context.step_range, 0.5) if context.settings.ascon_hints else {})


def step_by_step_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    return (_step_query(context, step) for step in steps_to_judge(context))


def binary_search_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    """For each depth, the longest range of steps that the search can reach."""
    ranges = [context.step_range]
    while ranges := [steps for steps in ranges if len(steps) > 1]:
        longest = max(ranges, key=lambda steps: sum(len(trajectory.steps[i].content) + 200 for i in steps))
        yield _half_query(context, longest)
        ranges = [half for steps in ranges for half in _halves(steps).values()]
    yield from explain_worst_case(context)


def hybrid_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query | str]:
    yield "all-at-once"
    busiest = max((_steps_of(agent, trajectory, context) for agent in trajectory.speakers), key=len)
    yield from (_step_query(context, step) for step in busiest)


def all_at_once_query(context: Context, hints: Mapping[int, float]) -> Query:
    best = list(hints.items())[: min(_HINTED_STEPS, max(3, len(hints) // 2))]
    state = State(context.step_range, appendix=context.prompt("all-at-once-hints", hints=best) if best else "")
    return state, [PickStep(context.prompt("all-at-once"), state.steps, top=4, explain=True)]


def _first_error(context: Context, steps: Sequence[int]) -> Verdict | None:
    """Blame the first of these steps in which the model sees an error. Later steps are not judged or ranked."""
    queries = (_step_query(context, step) for step in steps)
    answers = context.judge.ask_until(queries, lambda answer: answer.label == "yes")
    if not answers or answers[-1].label != "yes":
        return None
    chances = {index: answer.probabilities.get("yes", 0) for index, answer in zip(steps, answers, strict=False)}
    total = max(1, sum(chances.values()))
    fallback = "This is the first step in which the model sees an error that derails the task."
    return blame(context, {index: chance / total for index, chance in chances.items()}, answers[-1], fallback)


def _step_query(context: Context, step: int) -> Query:
    question = Choice(context.prompt("step-by-step", step=step), YES_OR_NO, explain=True, about=(step,))
    return State(range(step + 1), focus=(step,)), [question]


def _half_query(context: Context, steps: range) -> Query:
    labels = {label: _describe(half) for label, half in _halves(steps).items()}
    return State(steps), [Choice(context.prompt("binary-search", **labels), labels)]


def _halves(steps: range) -> dict[str, range]:
    middle = (len(steps) + 1) // 2
    return {"earlier": steps[:middle], "later": steps[middle:]}


def _describe(steps: range) -> str:
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"


def _steps_of(agent: str | None, trajectory: Trajectory, context: Context) -> list[int]:
    return [i for i in steps_to_judge(context) if trajectory.steps[i].agent == agent]
