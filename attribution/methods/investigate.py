"""`investigate`: the model finds its own way through a log that is too long to show whole.

Each round is a question of its own, which holds the model's notes in place of the earlier rounds.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from attribution.core import Lead, MisstepError, Stage, Trajectory, Verdict, count, one_line
from attribution.judges import (
    Answer,
    LongText,
    Mode,
    ModelError,
    Percent,
    Query,
    ShortText,
    State,
    StepNumber,
    Write,
    count_tokens,
    list_of,
)
from attribution.judges.context_window import CONTEXT_ADVICE, clip
from attribution.methods.asking import blame, find_quote
from attribution.methods.base import Context
from attribution.methods.log_lookups import Excerpt, Excerpts, Lookup, Lookups, share
from attribution.methods.papers.who_and_when import all_at_once_query

_MOST_REQUESTS = 6
_MOST_SUSPECTS = 4
_REQUEST_LENGTH = 90
_NOTES_LENGTH = 1500
_ENDING_STEPS = 4
# Sizes of a page, in tokens. A larger context is not filled: that costs more, and long pages are read less closely.
_MOST_TOKENS = 40_000
_FEWEST_TOKENS = 600
_FEWEST_TOKENS_FOR_AUTO = 3000
_HARD_CUT = 0.5
"""`auto` picks this method when `all-at-once` would have no room for more than this share of the log."""


class Suspect(BaseModel):
    step: StepNumber
    percent: Percent


class Progress(BaseModel):
    notes: Annotated[str, Field(json_schema_extra={"maxLength": _NOTES_LENGTH})] = Field(
        description="all that you need to remember, in at most 220 words"
    )
    top: list[Suspect] = list_of(_MOST_SUSPECTS)
    requests: list[Annotated[str, Field(description="a request", json_schema_extra={"maxLength": _REQUEST_LENGTH})]] = (
        list_of(_MOST_REQUESTS)
    )
    done: bool = False


class Citation(BaseModel):
    step: StepNumber
    quote: ShortText = Field(description="a few words copied exactly from that step")


class Conclusion(BaseModel):
    reason: LongText = Field(description="what is wrong in the step and how it led to the failure, in two sentences")
    quotes: list[Citation] = list_of(3)
    mode: Mode = None
    top: list[Suspect] = list_of(_MOST_SUSPECTS)


def investigate(trajectory: Trajectory, context: Context) -> Verdict:
    judge, escape = context.judge, context.judge.fitter.escape
    excerpts = Excerpts(context.evidence, judge.fitter)
    lookups = Lookups(excerpts, len(trajectory.steps), escape(trajectory.task))
    progress = Progress(notes="", top=[], requests=[])
    results: list[Lookup] = []
    working: list[Stage] = []

    def state(number: int, last: bool) -> State:
        page = partial(_page, context, excerpts, number, last, progress, results, lookups.asked)
        return State(context.step_range, page=page)

    for number in range(1, context.settings.investigate_rounds):
        progress = judge.write(state(number, False), context.prompt("investigate"), Progress)
        requests = [one_line(escape(request), 2 * _REQUEST_LENGTH) for request in progress.requests]
        results = [lookups.answer(request, number) for request in requests[:_MOST_REQUESTS]]
        if requests[_MOST_REQUESTS:]:
            results.append(Lookup("further requests", f"Not answered: a round takes {_MOST_REQUESTS} at most."))
        working.append(_stage(number, progress, results))
        if progress.done or not requests:
            break
    conclusion = judge.write(state(len(working) + 1, True), context.prompt("investigate-verdict"), Conclusion)
    note = f"the model saw an outline and the parts that it asked for, in {count(len(working) + 1, 'round')}"
    return _verdict(context, conclusion).with_working(working, [note])


def investigate_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    """Every round, each with a page as full as it can be."""

    def full_page(room: int) -> str:
        tokens = _page_tokens(trajectory, room)
        return clip(" x" * int(tokens / 1.08), tokens)

    state = State(context.step_range, page=full_page)
    for _ in range(1, context.settings.investigate_rounds):
        yield state, [Write(context.prompt("investigate"), Progress)]
    yield state, [Write(context.prompt("investigate-verdict"), Conclusion)]


def is_needed(context: Context) -> bool:
    """Whether one call would leave out most of the log, and this is a chat model with room to investigate it."""
    try:
        judge = context.services.make_judge()
        state, [question] = all_at_once_query(context, {})
        if not judge.can_write or judge.measure(state, question)[1] <= _HARD_CUT:
            return False
        return judge.measure(state, Write(context.prompt("investigate"), Progress))[0] >= _FEWEST_TOKENS_FOR_AUTO
    except MisstepError:  # `fused` meets the same error, and reports it
        return False


def _page_tokens(trajectory: Trajectory, room: int) -> int:
    """A short log gets a short page, about twice its size, which keeps the estimate near the cost."""
    if room < _FEWEST_TOKENS:
        raise ModelError(f"The model's context has no room to read the log beside the task. {CONTEXT_ADVICE}")
    return min(room, _MOST_TOKENS, 3000 + sum(len(step.content) // 2 + 30 for step in trajectory.steps))


def _page(
    context: Context,
    excerpts: Excerpts,
    number: int,
    last: bool,
    progress: Progress,
    results: Sequence[Lookup],
    asked: Sequence[str],
    room: int,
) -> str:
    """All that a round shows besides the task. The last has the suspects in full, in place of the leads."""
    steps, escape = context.step_range, context.judge.fitter.escape
    tokens = int(_page_tokens(context.evidence.trajectory, room) * 0.98) - 30  # the parts' counts do not add up exactly
    suspects = _chances(progress.top)
    sections: dict[str, tuple[Excerpt, float]] = {
        "outline": (partial(excerpts.outline, steps), 6 if number == 1 else 2),
        "ending": (partial(excerpts.read, steps[-_ENDING_STEPS:]), 1),
    }
    if not last:
        sections["leads"] = excerpts.leads, 1 if number == 1 else 0.5
    if suspects:
        near = sorted({index for step in suspects for index in steps[max(0, step - 1) : step + 2]})
        in_full = partial(excerpts.read, near, focus=suspects)
        sections["suspects"] = (in_full, 6) if last else (partial(excerpts.lines, sorted(suspects)), 0.5)
    found = {f"result {n}": result.excerpt for n, result in enumerate(results) if result.excerpt}
    sections |= {name: (excerpt, 7 / len(found)) for name, excerpt in found.items()}

    def render(texts: dict[str, str]) -> str:
        return context.prompt(
            "investigate-page",
            length=len(steps),
            number=number,
            rounds=context.settings.investigate_rounds,
            last=last,
            sections=texts,
            notes=clip(" ".join(escape(progress.notes).split()), min(tokens // 5, _NOTES_LENGTH // 2)),
            suspects=", ".join(f"step {step} ({chance:.0%})" for step, chance in suspects.items()),
            asked=clip("; ".join(asked), tokens // 15),
            results=[(result.request, result.remark, texts.get(f"result {n}")) for n, result in enumerate(results)],
        )

    left = tokens - count_tokens(render(dict.fromkeys(sections, "…")))
    texts = share(list(sections.values()), max(0, left))
    return clip(render(dict(zip(sections, texts, strict=True))), tokens)


def _chances(suspects: Sequence[Suspect]) -> dict[int, float]:
    """In the model's order, scaled down if they sum to more than 1."""
    percents: dict[int, float] = {}
    for suspect in suspects[:_MOST_SUSPECTS]:
        percents.setdefault(suspect.step, suspect.percent)
    return {step: percent / max(100, sum(percents.values())) for step, percent in percents.items() if percent}


def _stage(number: int, progress: Progress, results: Sequence[Lookup]) -> Stage:
    leads = [Lead(text=f"Notes: {progress.notes.strip()}")] if progress.notes.strip() else []
    leads += [Lead(step=step, text=f"Suspected, at {chance:.0%}.") for step, chance in _chances(progress.top).items()]
    leads += [Lead(step=result.step, text=f"Asked: {result.request}. {result.remark}") for result in results]
    return Stage(title=f"Round {number}", leads=leads)


def _verdict(context: Context, conclusion: Conclusion) -> Verdict:
    chances, reason = _chances(conclusion.top), conclusion.reason.strip()
    if not chances:
        return Verdict(status="abstained", reason=f"The model found no step to blame. {reason}".strip())
    verdict = blame(context, chances, Answer(reason=reason, mode=conclusion.mode))
    found = [find_quote(context.evidence.trajectory, cited.quote, cited.step) for cited in conclusion.quotes[:3]]
    quotes = tuple(dict.fromkeys(filter(None, found))) or verdict.quotes
    missing = ("a quote of the model's is not in the log, and was left out",) * (None in found)
    return verdict.model_copy(update={"quotes": quotes, "notes": (*missing, *verdict.notes)})
