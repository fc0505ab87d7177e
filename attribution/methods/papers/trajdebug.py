"""`trajdebug`, after TrajDebug (arXiv 2608.06346)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, Field

from attribution.core import Lead, Quote, Stage, Trajectory, Verdict, listing, one_line
from attribution.judges import Ask, Choice, Phrase, PickStep, Prose, State, StepNumber, Write, list_of
from attribution.methods import all_at_once
from attribution.methods.asking import blame, find_quote, pattern_of, steps_to_judge, whole
from attribution.methods.base import Context, Method

# TrajDebug's first stages: summarise the steps, then search each for a commitment that violates something.


_LONG = 800
"""Characters from which a step is worth a summary."""
_CHUNK, _IN_FULL, _IN_BRIEF = 6, 2, 8


class Summary(BaseModel):
    line: Phrase = Field(description="the step in one line")
    brief: Prose = Field(description="its claims, values and results, with key phrases kept word for word")


class Trigger(BaseModel):
    quote: Phrase = Field(description="the wrong commitment, copied exactly from the step")
    violated: Phrase = Field(description="what it violates, copied exactly from the task or the log")
    area: Literal["plan", "reason", "act", "obs", "verify"]


class Triggers(BaseModel):
    triggers: list[Trigger] = list_of(2)


@dataclass(frozen=True)
class Found:
    """A trigger whose quotes both stand in the log."""

    step: int
    text: str
    quotes: tuple[Quote, ...]


def find_triggers(trajectory: Trajectory, context: Context) -> tuple[list[Found], list[Lead]]:
    """Those that hold, and an account of all that the model offered."""
    asks = list(_summary_asks(trajectory, context))
    summaries = {
        step: Summary(**answer.written)
        for (state, _), answers in zip(asks, context.judge.ask_each(asks), strict=True)
        for step, answer in zip(state.steps, answers, strict=True)
    }
    steps = steps_to_judge(trajectory, context)
    answers = context.judge.ask_each(_trigger_ask(context, step, summaries) for step in steps)
    found, leads = [], []
    for step, [answer] in zip(steps, answers, strict=True):
        for trigger in Triggers(**answer.written).triggers[:2]:
            text = f"{trigger.area}: “{one_line(trigger.quote, 160)}” against “{one_line(trigger.violated, 160)}”"
            quotes = _quotes(trajectory, step, trigger)
            leads.append(Lead(step=step, text=text, dropped=None if quotes else "a quote is not in the log"))
            if quotes:
                found.append(Found(step, text, quotes))
    return found, leads


def worst_case_for_triggers(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    asks = list(_summary_asks(trajectory, context))
    summaries = {step: Summary(line="word " * 40, brief="word " * 100) for state, _ in asks for step in state.steps}
    yield from asks
    yield from (_trigger_ask(context, step, summaries) for step in steps_to_judge(trajectory, context))


def _summary_asks(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    """The last steps are only ever shown in full."""
    long = [step.index for step in trajectory.steps[: -_IN_FULL - 1] if len(step.content) > _LONG]
    for start in range(0, len(long), _CHUNK):
        chunk = long[start : start + _CHUNK]
        yield State(chunk), [Write(context.prompt("trajdebug-summary", step=i), Summary, about=(i,)) for i in chunk]


def _trigger_ask(context: Context, step: int, summaries: Mapping[int, Summary]) -> Ask:
    """The further back a step lies, the less of it is shown."""
    stand_ins = {
        earlier: summary.brief if step - earlier <= _IN_BRIEF else summary.line
        for earlier, summary in summaries.items()
        if step - earlier > _IN_FULL
    }
    question = Write(context.prompt("trajdebug-triggers", step=step), Triggers, about=(step,))
    return State(range(step + 1), focus=(step,), summaries=stand_ins), [question]


def _quotes(trajectory: Trajectory, step: int, trigger: Trigger) -> tuple[Quote, ...]:
    """The commitment has to be in the step, and what it violates in the task, an agent's brief, or the log so far."""
    commitment = find_quote(trajectory, trigger.quote, step, among=[step])
    violated = find_quote(trajectory, trigger.violated, step, among=range(step + 1))
    pattern = pattern_of(trigger.violated)
    briefed = pattern and any(map(pattern.search, [trajectory.task, *trajectory.descriptions.values()]))
    if not commitment or not (violated or briefed) or violated == commitment:
        return ()
    return (commitment, violated) if violated else (commitment,)


# `trajdebug`, after TrajDebug (arXiv 2608.06346): find quoted violations, group them, and follow each to the end.


_MOST_TRIGGERS, _MOST_GROUPS = 16, 8


class Fate(BaseModel):
    why: Phrase = Field(description="what became of the error")
    origin: StepNumber
    kind: Literal["commitment", "exploration"]
    state: Literal["active", "dormant", "fixed"]
    link: Literal["semantic", "irreversible", "budget debt", "none"]


def trajdebug(trajectory: Trajectory, context: Context) -> Verdict:
    triggers, leads = find_triggers(trajectory, context)
    groups = _grouped(context, triggers[:_MOST_TRIGGERS])
    notes = []
    if len(triggers) > _MOST_TRIGGERS:
        notes.append(f"only the first {_MOST_TRIGGERS} triggers were followed")
    if len(groups) > _MOST_GROUPS:
        notes.append(f"only the first {_MOST_GROUPS} groups were followed")
    groups = groups[:_MOST_GROUPS]
    fates = [Fate(**answer.written) for answer in context.judge.ask(*_fates(trajectory, context, groups))]
    followed = [_lead(trajectory, group, fate) for group, fate in zip(groups, fates, strict=True)]
    working = [Stage(title="Triggers", leads=leads), Stage(title="Groups, at their origins", leads=followed)]
    origins = {fate.origin: lead.text for fate, lead in zip(fates, followed, strict=True) if not lead.dropped}
    if not origins:
        fallback = "no error could be linked to the ending, so the verdict is all-at-once's"
        return context.run("all-at-once").with_working(working, [fallback, *notes])
    [answer] = context.judge.ask(*_choice(trajectory, context, origins))
    verdict = blame(context, answer.steps, answer, origins[int(answer.label)])
    proof = [
        quote
        for group, fate in zip(groups, fates, strict=True)
        if fate.origin == verdict.step
        for quote in group[0].quotes
    ]
    return verdict.with_working(working, notes).model_copy(
        update={"quotes": tuple(dict.fromkeys((*verdict.quotes, *proof)))}
    )


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask | str]:
    yield from worst_case_for_triggers(trajectory, context)
    length = len(trajectory.steps)
    triggers = [Found(n * length // _MOST_TRIGGERS, "word " * 80, ()) for n in range(min(_MOST_TRIGGERS, 2 * length))]
    yield _grouping(context, triggers)
    yield _fates(
        trajectory, context, [[trigger] for trigger in triggers[::-1][:: max(1, len(triggers) // _MOST_GROUPS)]]
    )
    yield "all-at-once"  # or the final choice, which is no larger


def _grouped(context: Context, triggers: Sequence[Found]) -> list[list[Found]]:
    groups = [[trigger] for trigger in triggers[:1]]
    group_of = {"T1": 0}
    for number, answer in enumerate(context.judge.ask(*_grouping(context, triggers)), 2):
        if answer.label == "new":
            groups.append([])
        group_of[f"T{number}"] = group_of.get(answer.label, len(groups) - 1)
        groups[group_of[f"T{number}"]].append(triggers[number - 1])
    return groups


def _grouping(context: Context, triggers: Sequence[Found]) -> Ask:
    names = [f"T{number}" for number in range(1, len(triggers) + 1)]
    listed = "\n".join(f"{name}, step {found.step}: {found.text}" for name, found in zip(names, triggers, strict=True))
    questions = [
        Choice(context.prompt("trajdebug-group", trigger=name), dict.fromkeys([*names[:place], "new"], ""))
        for place, name in enumerate(names)
        if place
    ]
    return State((), appendix=f"Errors found in the run:\n{listed}"), questions


def _fates(trajectory: Trajectory, context: Context, groups: Sequence[Sequence[Found]]) -> Ask:
    return whole(trajectory), [
        Write(context.prompt("trajdebug-fate", triggers=group[:3]), Fate, about=(group[0].step,)) for group in groups
    ]


def _choice(trajectory: Trajectory, context: Context, origins: Mapping[int, str]) -> Ask:
    remarks = {step: f"Step {step}: {text}" for step, text in origins.items()}
    state = replace(whole(trajectory), appendix="Errors that reach the ending, at their origins:", remarks=remarks)
    return state, [PickStep(context.prompt("trajdebug-choice"), sorted(origins), explain=True, about=tuple(origins))]


def _lead(trajectory: Trajectory, group: Sequence[Found], fate: Fate) -> Lead:
    drops = {
        "it was mere exploration": fate.kind == "exploration",
        "it has no link to the ending": fate.link == "none",
        "a user's message is never the origin": trajectory.steps[fate.origin].kind == "user",
    }
    seen = listing(list(dict.fromkeys(found.step for found in group)))
    text = f"{fate.why.strip()} (seen at {seen}; {fate.state}; link to the ending: {fate.link})"
    return Lead(step=fate.origin, text=text, dropped=next((why for why, applies in drops.items() if applies), None))


TRAJDEBUG = Method(
    "trajdebug",
    trajdebug,
    "Finds commitments that violate something quotable, and follows each to the ending.",
    needs="chat model",
    options=("all_steps", *all_at_once.ALL_AT_ONCE.options),
    worst_case=worst_case,
    stamp=all_at_once.ALL_AT_ONCE.stamp,
)
