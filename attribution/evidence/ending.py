"""The answer that a run gave, and how it ended."""

import re
from itertools import takewhile
from typing import Literal, NamedTuple

from attribution.core import Trajectory, one_line
from attribution.evidence.index import RunIndex
from attribution.evidence.signals import Signal
from attribution.evidence.step_text import StepText
from attribution.evidence.values import as_written, find_values, may_match, pattern_for
from attribution.evidence.words import find_names, fold_case, has_any, stems

_FINAL = re.compile(r"\bfinal (?:answer|result|recommendation)\b[*_ ]*(?:is\b:?|:)[\s*_]*(\S.*)", re.IGNORECASE)
_FINAL_WORDS = ("final answer", "final result", "final recommendation")
_STATED = re.compile(r"\b(?:the (?:correct )?answer is:?|^\W{0,4}answer\W{0,2}:)[\s*_]*(\S.*)", re.I | re.MULTILINE)
_SENTENCE = re.compile(r"[^\W\d_][^.!?\n]*(?:(?:[.!?](?=\S)|(?<=:)\n+)[^.!?\n]*)*[.!?]?")
_LIMIT = re.compile(
    r"\bmax(?:imum|\.)?[ _](?:number of )?(rounds?|turns?|steps?|time|iterations?|messages?)\b"
    r".{0,30}(?:reached|exceeded)"
    r"|\b(step|turn|time|token|cost|recursion|iteration) limit\b.{0,20}(?:reached|exceeded)",
    re.IGNORECASE,
)
_STOPPED_BY = re.compile(
    r"(?:max\w*[ _](?:number of )?|exit_)(turn|step|round|iteration|message|time|cost)|limit", re.I
)
_PROVIDER_ERROR = re.compile(r"content.?filter|RateLimitError|BadRequestError|APIError|context.length.exceeded", re.I)
_PROVIDER_STOP = re.compile(
    r"\bAPI ?(?:\w{1,12})?Error|rate.?limit|usage limit|overloaded|quota|InternalServerError|ServiceUnavailable", re.I
)
"""In the framework's own last message. In a tool's output, these words are more often the tool's."""
_WAITING = re.compile(r"The \w+ is waiting for ")
_INTERRUPTED = re.compile(
    r"[\[<]?(?:(?:the )?(?:previous )?(?:request|response|reply|turn) (?:was )?(?:interrupted|cancelled|aborted)"
    r"|turn_aborted|MessageAbortedError)",
    re.IGNORECASE,
)

EndingKind = Literal["finished", "error", "provider error", "limit", "unfinished"]


class FinalAnswer(NamedTuple):
    text: str
    step: int | None
    stated: bool
    """Given as the answer, as opposed to taken from the last thing an agent said."""
    terms: tuple[str, ...]
    """The values in it that are worth tracing, best first."""


class Ending(NamedTuple):
    kind: EndingKind
    step: int
    summary: str


def find_answer(run: RunIndex, since: int = 0) -> FinalAnswer | None:
    """If none is stated, a late sentence stands for it, from step `since` on."""
    if given := run.trajectory.final_answer:
        return FinalAnswer(given, None, True, find_terms(given, run))
    for text in reversed(run.texts[-6:]):
        if (
            text.step.kind == "agent"
            and has_any(fold_case(text.step.text), _FINAL_WORDS)
            and (found := _FINAL.findall(text.step.text))
        ):
            return _answer(found[-1], text, run, stated=True)
    messages = [text for text in run.work[-3:] if text.index >= since and len(text.prose.strip()) > 1]
    if not messages or messages[-1].acts or _stopped_mid_work(run):
        return None
    if "answer" in fold_case(messages[-1].prose) and (found := _STATED.findall(messages[-1].prose)):
        return _answer(found[-1], messages[-1], run, stated=True)
    if messages[-1].prose.lstrip().startswith(('{"', '[{"', "{\n")):  # structured output has no sentences
        return _answer(messages[-1].prose, messages[-1], run, stated=False)
    # Runs often end with a polite phrase, so take a late sentence that has the task's words and a new value.
    candidates = []
    for age, text in enumerate(reversed(messages)):
        for position, sentence in enumerate(() if text.acts else _SENTENCE.findall(text.prose[-3000:])):
            score = min(len(stems(sentence) & run.task_stems), 6) + 4 * bool(_added_values(sentence, run)) - 2 * age
            candidates.append((score, position, sentence, text))
    if not candidates:
        return None
    *_, sentence, text = max(candidates, key=lambda candidate: candidate[:2])
    return _answer(sentence, text, run, stated=False)


def find_terms(text: str, run: RunIndex) -> tuple[str, ...]:
    """What is worth tracing in an answer: the items of a short list, or else the values in a sentence."""
    items = [item.strip(" .*\"'") for item in re.split(r"[,;] ", text)]
    if all(0 < len(item.split()) <= 4 for item in items):
        return tuple(dict.fromkeys(items))[:4]
    return tuple(_added_values(text, run)[:4])


def find_answer_origin(run: RunIndex, answer: FinalAnswer | None) -> int | None:
    """The step that first has the answer's first value, or whose call returns it, before the answer is given."""
    if answer is None or not answer.terms or len(answer.terms[0]) <= 2:
        return None
    pattern = pattern_for(answer.terms[0])
    if pattern is None or pattern.search(run.trajectory.task):
        return None
    for text in run.texts[: answer.step]:
        if may_match(answer.terms[0], text.content) and any(pattern.search(part) for _, part in text.parts):
            return run.replies_to.get(text.index) if text.step.kind == "tool" else text.index
    return None


def find_ending(run: RunIndex, errors: list[Signal]) -> Ending:
    last = run.steps[-1]
    if run.trajectory.cut_off:
        return Ending("unfinished", last.index, f"unknown: the log is cut off after step {last.index}")
    notices = list(takewhile(lambda step: step.kind == "system", reversed(run.steps)))
    last = next((step for step in notices if step.purpose == "stop"), last)  # a hint may follow an error
    stopped = last.kind == "system" and last.purpose == "stop"  # the framework's message on why it stopped
    if stopped and not last.error and _WAITING.match(last.text):
        return Ending("unfinished", last.index, f"waiting for a person at step {last.index}")
    if not stopped and (notice := next((step for step in notices if _INTERRUPTED.match(step.text)), None)):
        return Ending("unfinished", notice.index, f"interrupted at step {notice.index}")
    if stopped and last.error and _PROVIDER_STOP.search(f"{last.text[:400]} {last.error}"):
        return Ending("provider error", last.index, f"provider error at step {last.index}")
    limit = _LIMIT.search(last.text[:400]) or (stopped and _STOPPED_BY.search(f"{last.text[:400]} {last.error}"))
    error = errors[-1] if errors and not (stopped and limit) else None
    if error and any(text.index < last.index or not stopped for text in run.after(error.step, 2)):
        error = None
    if error and _PROVIDER_ERROR.search(run.steps[error.step].text[-3000:] + error.detail):
        return Ending("provider error", error.step, f"provider error at step {error.step}")
    if error:
        return Ending("error", error.step, f"error at step {error.step}")
    if limit:
        what = next(filter(None, limit.groups()), "").lower().removesuffix("s")
        return Ending("limit", last.index, f"{what} limit reached at step {last.index}".lstrip())
    if _stopped_mid_work(run):
        return Ending("unfinished", last.index, f"stopped mid-work at step {last.index}")
    return Ending("finished", last.index, f"finished at step {last.index}")


def find_interruptions(trajectory: Trajectory) -> list[int]:
    """The steps at which the log says that a person stopped the agent."""
    return [step.index for step in trajectory.steps if step.kind == "system" and _INTERRUPTED.match(step.text)]


def _stopped_mid_work(run: RunIndex) -> bool:
    last = run.texts[-1]
    if last.step.purpose in ("routing", "stop"):
        return False
    return last.step.kind == "tool" or (bool(last.step.tool_calls) and not _FINAL.search(last.step.text))


def _answer(answer: str, text: StepText, run: RunIndex, stated: bool) -> FinalAnswer:
    answer = one_line(answer.replace("**", ""), 400)
    return FinalAnswer(answer, text.index, stated, find_terms(answer, run))


def _added_values(text: str, run: RunIndex) -> list[str]:
    """What the text adds to the task: numbers and names that the task does not have."""
    found = [value for value in find_values(text) if value.key not in run.task.keys and value.kind != "url"]
    distinctive = [as_written(text, value) for value in found if value.is_distinctive]
    named = find_names(re.sub(r"[A-Z][\w ]{0,40}\**:", "", text))  # without headings
    names = [name for name in named if name.removeprefix("The ") not in run.trajectory.task]
    plain = [as_written(text, value) for value in found if not text[value.end :].startswith(". ") or value.start]
    return list(dict.fromkeys([*distinctive, *(name.removeprefix("The ") for name in names)] or plain))
