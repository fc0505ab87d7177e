"""`trajdebug`, after TrajDebug (arXiv 2608.06346).

It summarises long steps, and searches each step for triggers: commitments that violate something in the task or the
log. It then groups the triggers by what they violate, and follows each group to the end of the run.

Unlike the paper's, it checks the quotes, follows at most 16 triggers and 8 groups, and lets `all-at-once` answer if no
group is linked to the ending. BLADE's paper reports the exact step in 47.6% and 22.4% of Who&When's two halves for its
own adaptation.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from attribution.core import Lead, Quote, Stage, Trajectory, Verdict, listing, one_line
from attribution.judges import Choice, LongText, PickStep, Query, ShortText, State, StepNumber, Write, list_of
from attribution.methods.asking import blame, find_quote, quote_pattern, steps_to_judge
from attribution.methods.base import Context

_LONG = 800
"""A step with more characters than this is summarised."""
_SUMMARIES_PER_QUERY = 6
_IN_FULL, _IN_BRIEF = 2, 8
"""How many steps back a step is shown in full, and how many as a brief summary. Earlier ones get one line."""
_MAX_TRIGGERS, _MAX_GROUPS = 16, 8


class Summary(BaseModel):
    line: ShortText = Field(description="the step in one line")
    brief: LongText = Field(description="its claims, values and results, with key phrases kept word for word")


class Trigger(BaseModel):
    quote: ShortText = Field(description="the wrong commitment, copied exactly from the step")
    violated: ShortText = Field(description="what it violates, copied exactly from the task or the log")
    area: Literal["plan", "reason", "act", "obs", "verify"]


class Triggers(BaseModel):
    triggers: list[Trigger] = list_of(2)


class Fate(BaseModel):
    why: ShortText = Field(description="what became of the error")
    origin: StepNumber
    kind: Literal["commitment", "exploration"]
    state: Literal["active", "dormant", "fixed"]
    link: Literal["semantic", "irreversible", "budget debt", "none"]


@dataclass(frozen=True)
class Violation:
    """A trigger whose two quotes were both found."""

    step: int
    text: str
    quotes: tuple[Quote, ...]


def trajdebug(trajectory: Trajectory, context: Context) -> Verdict:
    triggers, leads = _find_triggers(trajectory, context)
    groups = _grouped(context, triggers[:_MAX_TRIGGERS])
    notes = []
    if len(triggers) > _MAX_TRIGGERS:
        notes.append(f"only the first {_MAX_TRIGGERS} triggers were followed")
    if len(groups) > _MAX_GROUPS:
        notes.append(f"only the first {_MAX_GROUPS} groups were followed")
    groups = groups[:_MAX_GROUPS]
    fates = [Fate(**answer.written) for answer in context.judge.ask(*_fate_query(context, groups))]
    followed = [_lead(trajectory, group, fate) for group, fate in zip(groups, fates, strict=True)]
    working = [Stage(title="Triggers", leads=leads), Stage(title="Groups, at their origins", leads=followed)]
    origins = {fate.origin: lead.text for fate, lead in zip(fates, followed, strict=True) if not lead.dropped}
    if not origins:
        fallback = "no error could be linked to the ending, so the verdict is all-at-once's"
        return context.run("all-at-once").with_working(working, [fallback, *notes])
    [answer] = context.judge.ask(*_origin_query(context, origins))
    verdict = blame(context, answer.steps, answer, origins[int(answer.label)])
    blamed = [group[0] for group, fate in zip(groups, fates, strict=True) if fate.origin == verdict.step]
    quotes = dict.fromkeys((*verdict.quotes, *(quote for trigger in blamed for quote in trigger.quotes)))
    return verdict.with_working(working, notes).model_copy(update={"quotes": tuple(quotes)})


def trajdebug_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query | str]:
    queries = list(_summary_queries(trajectory, context))
    summaries = {step: Summary(line="word " * 40, brief="word " * 100) for state, _ in queries for step in state.steps}
    yield from queries
    yield from (_trigger_query(context, step, summaries) for step in steps_to_judge(context))
    length = len(trajectory.steps)
    triggers = [Violation(n * length // _MAX_TRIGGERS, "word " * 80, ()) for n in range(min(_MAX_TRIGGERS, 2 * length))]
    yield _group_query(context, triggers)
    yield _fate_query(context, [[trigger] for trigger in triggers[::-1][:: max(1, len(triggers) // _MAX_GROUPS)]])
    yield "all-at-once"  # or the final choice, which is no larger


def _find_triggers(trajectory: Trajectory, context: Context) -> tuple[list[Violation], list[Lead]]:
    """The triggers whose quotes were found, and a lead for every trigger that the model gave."""
    queries = list(_summary_queries(trajectory, context))
    summaries = {
        step: Summary(**answer.written)
        for (state, _), answers in zip(queries, context.judge.ask_each(queries), strict=True)
        for step, answer in zip(state.steps, answers, strict=True)
    }
    steps = steps_to_judge(context)
    answers = context.judge.ask_each(_trigger_query(context, step, summaries) for step in steps)
    found, leads = [], []
    for step, [answer] in zip(steps, answers, strict=True):
        for trigger in Triggers(**answer.written).triggers[:2]:
            text = f"{trigger.area}: “{one_line(trigger.quote, 160)}” against “{one_line(trigger.violated, 160)}”"
            quotes = _quotes(trajectory, step, trigger)
            leads.append(Lead(step=step, text=text, dropped=None if quotes else "a quote is not in the log"))
            if quotes:
                found.append(Violation(step, text, quotes))
    return found, leads


def _summary_queries(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    """The last steps need no summary, since they are always shown in full."""
    long = [step.index for step in trajectory.steps[: -_IN_FULL - 1] if len(step.content) > _LONG]
    for start in range(0, len(long), _SUMMARIES_PER_QUERY):
        chunk = long[start : start + _SUMMARIES_PER_QUERY]
        yield State(chunk), [Write(context.prompt("trajdebug-summary", step=i), Summary, about=(i,)) for i in chunk]


def _trigger_query(context: Context, step: int, summaries: Mapping[int, Summary]) -> Query:
    """The further back a step lies, the less of it is shown."""
    shortened = {
        earlier: summary.brief if step - earlier <= _IN_BRIEF else summary.line
        for earlier, summary in summaries.items()
        if step - earlier > _IN_FULL
    }
    question = Write(context.prompt("trajdebug-triggers", step=step), Triggers, about=(step,))
    return State(range(step + 1), focus=(step,), summaries=shortened), [question]


def _quotes(trajectory: Trajectory, step: int, trigger: Trigger) -> tuple[Quote, ...]:
    """The commitment has to be in the step, and what it violates in the task, a role, or the log so far."""
    commitment = find_quote(trajectory, trigger.quote, step, among=[step])
    violated = find_quote(trajectory, trigger.violated, step, among=range(step + 1))
    pattern = quote_pattern(trigger.violated)
    in_instructions = pattern and any(map(pattern.search, [trajectory.task, *trajectory.descriptions.values()]))
    if not commitment or not (violated or in_instructions) or violated == commitment:
        return ()
    return (commitment, violated) if violated else (commitment,)


def _grouped(context: Context, triggers: Sequence[Violation]) -> list[list[Violation]]:
    groups = [[trigger] for trigger in triggers[:1]]
    group_of = {"T1": 0}
    for number, answer in enumerate(context.judge.ask(*_group_query(context, triggers)), 2):
        if answer.label == "new":
            groups.append([])
        group_of[f"T{number}"] = group_of.get(answer.label, len(groups) - 1)
        groups[group_of[f"T{number}"]].append(triggers[number - 1])
    return groups


def _group_query(context: Context, triggers: Sequence[Violation]) -> Query:
    names = [f"T{number}" for number in range(1, len(triggers) + 1)]
    listed = "\n".join(f"{name}, step {found.step}: {found.text}" for name, found in zip(names, triggers, strict=True))
    questions = [
        Choice(context.prompt("trajdebug-group", trigger=name), dict.fromkeys([*names[:position], "new"], ""))
        for position, name in enumerate(names)
        if position
    ]
    return State((), appendix=f"Errors found in the run:\n{listed}"), questions


def _fate_query(context: Context, groups: Sequence[Sequence[Violation]]) -> Query:
    return State(context.step_range), [
        Write(context.prompt("trajdebug-fate", triggers=group[:3]), Fate, about=(group[0].step,)) for group in groups
    ]


def _origin_query(context: Context, origins: Mapping[int, str]) -> Query:
    remarks = {step: f"Step {step}: {text}" for step, text in origins.items()}
    state = State(context.step_range, appendix="Errors that reach the ending, at their origins:", remarks=remarks)
    return state, [PickStep(context.prompt("trajdebug-choice"), sorted(origins), explain=True, about=tuple(origins))]


def _lead(trajectory: Trajectory, group: Sequence[Violation], fate: Fate) -> Lead:
    drops = {
        "it was mere exploration": fate.kind == "exploration",
        "it has no link to the ending": fate.link == "none",
        "a user's message is never the origin": trajectory.steps[fate.origin].kind == "user",
    }
    seen = listing(list(dict.fromkeys(found.step for found in group)))
    text = f"{fate.why.strip()} (seen at {seen}; {fate.state}; link to the ending: {fate.link})"
    return Lead(step=fate.origin, text=text, dropped=next((why for why, applies in drops.items() if applies), None))
