"""Matches that prove nothing, and so are not shown as signals.

Trained models were fitted to every match that the other modules here find. So a false alarm is dismissed in this
module, and those modules go on finding it.
"""

import re
from bisect import bisect_right
from dataclasses import replace
from itertools import islice

from attribution.evidence.index import RunIndex, looks_only_back
from attribution.evidence.signals import Signal
from attribution.evidence.signals.errors import declares_success, statements_of
from attribution.evidence.step_text import StepText, once_per_step
from attribution.evidence.values import Value
from attribution.evidence.words import has_any, sentence
from attribution.readers.fields import snake_case

_WORKED_OUT = re.compile(r"\b(?:total|sum|differ\w+|remain\w+|balance|refund\w*|sav\w+|left|extra|additional)\b", re.I)
_RELATIVE_DAY = re.compile(
    r"\b(?:(?:next|following|previous|same|an?|one|two|three|\d+)[ -](?:day|night|week|month)s?"
    r"|(?:days?|weeks?) (?:after|before|later|earlier)"
    r"|tomorrow|yesterday|overnight)\b",
    re.IGNORECASE,
)
_LOOK_UP = re.compile(r"(?:read|view|list|glob|grep|find|search)(?:_|$)")
_LOOK_BACK = 60


def dismiss_false_alarms(run: RunIndex, signals: list[Signal], repaired: dict[int, int]) -> list[Signal]:
    repairs = sorted(repaired.values())
    changed = [(run.texts[signal.step], signal.key) for signal in signals if signal.kind == "changed" and signal.key]
    if totals := [total for text, key in changed for total in _totals_with(text, key)]:
        run.occurrences.index(totals)
    return [replace(signal, dismissed=True) if _is_false_alarm(run, signal, repairs) else signal for signal in signals]


def _is_false_alarm(run: RunIndex, signal: Signal, repairs: list[int]) -> bool:
    text = run.texts[signal.step]
    match signal.kind:
        case "unsourced" if signal.key:
            value = _value_of(text, signal.key)
            is_advice = not value.is_distinctive and run.is_put_to_user(text.index)  # wait 30 seconds
            return (
                is_advice
                or not run.shows_results
                or value.start < text.thought_end
                or _may_have_source(run, text, value)
            )
        case "changed" if signal.key:
            value = _value_of(text, signal.key)
            if value.kind == "date":
                return _may_have_source(run, text, value)
            earliest = (step for total in _totals_with(text, signal.key) for step in run.occurrences[total][:1])
            return any(step < text.index for step in earliest)  # a call splits a known total into two amounts
        case "changed":  # a name: an agent that talks a user through a job names many things that no tool has
            return run.is_put_to_user(text.index)
        case "contradiction":
            return not _is_misreport(run, signal)
        case "false_success":
            recovered = bisect_right(repairs, signal.cause) < bisect_right(repairs, signal.step - 1)  # by another tool
            claim = signal.quotes[0].text if signal.quotes else ""
            return recovered or _only_looked(run, signal) or not _is_report(text, claim)
    return False


@once_per_step
def _value_of(text: StepText, key: str) -> Value:
    return next(value for value in text.values_in(text.own_ranges) if value.key == key)


@looks_only_back
def _may_have_source(run: RunIndex, text: StepText, value: Value) -> bool:
    """It is a part of a longer id, a date counted from another, or a number rounded or worked out from results."""
    earlier = [run.task, *run.before(text.index, _LOOK_BACK)]
    if value.kind == "date":
        day = rf"\b{value.key.partition('/')[2]}(?:st|nd|rd|th)\b"
        asked = [source.content for source in earlier if source.step.kind == "user"]
        return any(_RELATIVE_DAY.search(words) or re.search(day, words) for words in asked)
    prompt = (text.step.saw and text.step.saw.system_prompt) or ""
    if len(value.text) > 3 and any(value.text in words for words in (prompt, *(source.content for source in earlier))):
        return True
    results = [source for source in earlier if source.step.kind == "tool" and source.keys.count]
    if not results or value.kind != "number":
        return False
    is_worked_out = _WORKED_OUT.search(sentence(text.content, value.start, value.end))
    return bool(is_worked_out) or any(_has_unrounded(source, value) for source in results)


def _has_unrounded(source: StepText, value: Value) -> bool:
    """Whether a step has a number that rounds to this one. Such a number has the same whole part, or one less."""
    whole = int(value.number)
    digits = (str(whole), str(whole - 1)) if whole < 10**15 else ("",)  # a float blurs larger numbers
    if not has_any(source.keys.lines, digits):
        return False
    decimals = len(value.key.partition(".")[2])
    numbers = (key for key in source.keys if has_any(key, digits) and key.replace(".", "").isdigit())
    return any(round(float(number), decimals) == value.number for number in numbers)


@once_per_step
def _totals_with(text: StepText, key: str) -> tuple[str, ...]:
    """For an amount in a call, the keys of its sums with each of the step's other numbers."""
    value = _value_of(text, key)
    if value.kind != "number" or text.in_prose(value):
        return ()
    others = [other for other in islice(text.values_in(text.own_ranges), 30) if other != value]
    totals = [value.number + other.number for other in others if other.kind == "number" and len(other.key) > 1]
    return tuple(f"{total:.2f}".rstrip("0").rstrip(".") for total in totals)


def _is_misreport(run: RunIndex, signal: Signal) -> bool:
    """To disagree with a user or to explain an error is no fault, and a user's turn or a call can change the facts."""
    source = run.texts[signal.cause]
    between = run.steps[signal.cause + 1 : signal.step]
    if source.step.kind == "user" or any(step.kind == "user" or step.tool_calls for step in between):
        return False
    return not any(quote.step == source.index and re.match(r"\W*error\b", quote.text, re.I) for quote in signal.quotes)


def _only_looked(run: RunIndex, signal: Signal) -> bool:
    """A failed look-up, after which the agent went on with other calls, says nothing of whether the work succeeded."""
    failed = run.steps[signal.cause]
    went_on = any(step.tool_calls for step in run.steps[signal.cause + 1 : signal.step])
    return went_on and failed.kind == "tool" and _LOOK_UP.match(snake_case(failed.agent)) is not None


@once_per_step
def _is_report(text: StepText, claim: str) -> bool:
    """A step that makes another call is still at work, so only a plain word of success counts there."""
    said = [words for words, _ in statements_of(text) if words in claim or claim in words]
    return any(declares_success(words) or not text.step.tool_calls for words in said)
