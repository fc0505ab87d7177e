"""The answer that a run gave, and how it ended."""

import re
from dataclasses import dataclass
from typing import Literal

from attribution.core import one_line
from attribution.evidence.index import RunIndex, StepText
from attribution.evidence.signals import Signal
from attribution.evidence.text import stems
from attribution.evidence.values import as_written, find_names, find_values, pattern_for

_FINAL = re.compile(r"\bfinal (?:answer|result|recommendation)\b[*_ ]*(?:is\b:?|:)[\s*_]*(\S.*)", re.IGNORECASE)
_STATED = re.compile(r"\b(?:the (?:correct )?answer is:?|^\W{0,4}answer\W{0,2}:)[\s*_]*(\S.*)", re.I | re.MULTILINE)
_SENTENCE = re.compile(r"[^\W\d_](?:[^.!?\n]|[.!?](?=\S)|(?<=:)\n+)*[.!?]?")
_LIMIT = re.compile(
    r"\bmax(?:imum|\.)?[ _](?:number of )?(rounds?|turns?|steps?|time|iterations?|messages?)\b"
    r".{0,30}(?:reached|exceeded)"
    r"|\b(step|turn|time|token|cost|recursion|iteration) limit\b.{0,20}(?:reached|exceeded)",
    re.IGNORECASE,
)
_STOPPED_BY = re.compile(
    r"(?:max\w*[ _](?:number of )?|exit_)(turn|step|round|iteration|message|time|cost)|limit", re.I
)
_PROVIDER = re.compile(r"content.?filter|RateLimitError|BadRequestError|APIError|context.length.exceeded", re.I)

EndingKind = Literal["finished", "error", "provider error", "limit", "unfinished"]


@dataclass(frozen=True)
class FinalAnswer:
    text: str
    step: int | None
    stated: bool
    """Given as the answer, as opposed to taken from the last thing an agent said."""
    terms: tuple[str, ...]
    """The values in it that are worth tracing, best first."""


@dataclass(frozen=True)
class Ending:
    kind: EndingKind
    step: int
    summary: str


def find_answer(reading: RunIndex) -> FinalAnswer | None:
    if given := reading.trajectory.final_answer:
        return FinalAnswer(given, None, True, find_terms(given, reading))
    closing = [passage for passage in reading.passages[-6:] if passage.step.kind == "agent"]
    for passage in reversed(closing):
        if found := _FINAL.findall(passage.step.text):
            return _answer(found[-1], passage, reading, stated=True)
    spoken = [passage for passage in reading.work[-3:] if len(passage.prose.strip()) > 1]
    if not spoken or spoken[-1].acts or _is_left_waiting(reading):
        return None
    if found := _STATED.findall(spoken[-1].prose):
        return _answer(found[-1], spoken[-1], reading, stated=True)
    if spoken[-1].prose.lstrip().startswith(('{"', '[{"', "{\n")):  # structured output has no sentences
        return _answer(spoken[-1].prose, spoken[-1], reading, stated=False)
    # Runs often close on pleasantries, so take the late sentence that adds a value to the task's own words.
    wanted = stems(reading.trajectory.task)
    candidates = [
        (min(len(stems(text) & wanted), 6) + 4 * bool(_values(text, reading)) - 2 * age, position, text, passage)
        for age, passage in enumerate(reversed(spoken))
        for position, text in enumerate(_SENTENCE.findall(passage.prose[-3000:]))
        if not passage.acts
    ]
    if not candidates:
        return None
    *_, text, passage = max(candidates, key=lambda candidate: candidate[:2])
    return _answer(text, passage, reading, stated=False)


def find_origin(reading: RunIndex, answer: FinalAnswer | None) -> int | None:
    """The step in which the answer's first value first appears, if that is before the answer is given."""
    if answer is None or not answer.terms or len(answer.terms[0]) <= 2:
        return None
    pattern = pattern_for(answer.terms[0])
    if pattern is None or pattern.search(reading.trajectory.task):
        return None
    for passage in reading.passages[: answer.step]:
        if any(pattern.search(text) for _, text in passage.own_parts + passage.given_parts):
            return passage.index
    return None


def find_ending(reading: RunIndex, errors: list[Signal]) -> Ending:
    last = reading.steps[-1]
    closed = last.kind == "system" and last.purpose == "stop"  # the framework's own word on why it stopped
    limit = _LIMIT.search(last.text[:400]) or (closed and _STOPPED_BY.search(f"{last.text[:400]} {last.error}"))
    error = errors[-1] if errors and not (closed and limit) else None
    if error and any(passage.step is not last or not closed for passage in reading.after(error.step, 2)):
        error = None
    if error and _PROVIDER.search(reading.steps[error.step].text[-3000:] + error.detail):
        return Ending("provider error", error.step, f"provider error at step {error.step}")
    if error:
        return Ending("error", error.step, f"error at step {error.step}")
    if limit:
        what = next(filter(None, limit.groups()), "").lower().removesuffix("s")
        return Ending("limit", last.index, f"{what} limit reached at step {last.index}".lstrip())
    if _is_left_waiting(reading):
        return Ending("unfinished", last.index, f"stopped mid-work at step {last.index}")
    return Ending("finished", last.index, f"finished at step {last.index}")


def _is_left_waiting(reading: RunIndex) -> bool:
    last = reading.passages[-1]
    if last.step.purpose in ("routing", "stop"):
        return False
    return last.step.kind == "tool" or (bool(last.step.tool_calls) and not _FINAL.search(last.step.text))


def _answer(text: str, passage: StepText, reading: RunIndex, stated: bool) -> FinalAnswer:
    text = one_line(text.replace("**", ""), 400)
    return FinalAnswer(text, passage.index, stated, find_terms(text, reading))


def find_terms(text: str, reading: RunIndex) -> tuple[str, ...]:
    """The items of a short list, or else the values in a sentence."""
    items = [item.strip(" .*\"'") for item in re.split(r"[,;] ", text)]
    if all(0 < len(item.split()) <= 4 for item in items):
        return tuple(dict.fromkeys(items))[:4]
    return tuple(_values(text, reading)[:4])


def _values(text: str, reading: RunIndex) -> list[str]:
    """What the text adds to the task: numbers and names that the task does not have."""
    found = [value for value in find_values(text) if value.key not in reading.task.keys and value.kind != "url"]
    telling = [as_written(text, value) for value in found if value.is_telling]
    named = find_names(re.sub(r"[A-Z][\w ]{0,40}\**:", "", text))  # without headings
    names = [name for name in named if name.removeprefix("The ") not in reading.trajectory.task]
    plain = [as_written(text, value) for value in found if not text[value.end :].startswith(". ") or value.start]
    return list(dict.fromkeys([*telling, *(name.removeprefix("The ") for name in names)] or plain))
