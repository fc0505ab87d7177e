"""TrajDebug's first stages: summarise the steps, then search each for a commitment that violates something."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from attribution.core import Lead, Quote, Trajectory, one_line
from attribution.judges import Ask, Phrase, Prose, State, Write, list_of
from attribution.methods.asking import steps_to_judge
from attribution.methods.context import Context
from attribution.methods.quotes import find_quote, pattern_of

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
