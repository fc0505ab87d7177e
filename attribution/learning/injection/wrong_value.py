"""An agent gets a value wrong. The steps after it carry the wrong one on, and so do the sums that they show."""

import re
from random import Random

from attribution.core import Step
from attribution.evidence import Evidence
from attribution.evidence.signals.sums import work_out
from attribution.evidence.values import Value, as_written, find_values
from attribution.learning.injection.edits import Planted, rewritten, with_arguments

_AMOUNT = r"[$€£]?\d[\d,]{0,20}(?:\.\d{1,10})?"
_UNIT = r"(?: ?[a-wyz]{1,8})?"
_SIGN = r" ?[-+*x×/] ?"
_SUM = re.compile(rf"(?<![\w.,])((?:{_AMOUNT}{_UNIT}{_SIGN}){{1,9}}{_AMOUNT}{_UNIT}) ?= ?({_AMOUNT})")

Swaps = dict[str, str]
"""The wrong value's key for each right one's."""


def wrong_value(evidence: Evidence, index: int, random: Random) -> Planted | None:
    reading, answer = evidence.reading, evidence.trajectory.final_answer
    passage = reading.passages[index]
    used_later = {value.key for later in reading.work if later.index > index for value in later.own_values}
    used_later |= {value.key for value in find_values(answer or "")}
    values = [value for value in passage.own_values if _can_slip(value) and value.key in used_later]
    if not values:
        return None
    # One that the log already had is the better choice, since the slip can then be seen.
    value = random.choice([value for value in values if not reading.is_new(value.key, index)] or values)
    slips = [slip for slip in _slips(value.key) if slip not in reading.where]
    if not slips:
        return None
    swaps = {value.key: random.choice(slips)}
    steps = list(reading.steps)
    for step in steps[index:]:
        if step.kind == "agent":
            _follow_sums(reading.passages[step.index].own, swaps)
        # A tool repeats a wrong value only if it was handed it.
        caller = evidence.asked.get(step.index, -1) if step.kind == "tool" else step.index
        handed = {used.key for used in reading.passages[caller].own_values} if caller >= index else set()
        steps[step.index] = _carried(step, swaps, {key: swaps[key] for key in handed & swaps.keys()})
    right = as_written(passage.content, value)
    reason = f"{passage.step.agent} gives {_swapped(right, swaps)} in place of {right}, and the run goes on with it."
    return Planted(steps, index, reason, answer and _swapped(answer, swaps))


def _carried(step: Step, own: Swaps, echoed: Swaps) -> Step:
    step = rewritten(step, lambda text, span: _swapped(text, own if step.kind == "agent" and not span else echoed))
    return with_arguments(step, lambda arguments: _swapped(arguments, own))


def _can_slip(value: Value) -> bool:
    two_digits = value.kind == "number" and len(value.key) == 2 and value.key != "10"
    return two_digits or (value.kind in ("number", "id") and value.is_telling)


def _slips(key: str) -> list[str]:
    """Two neighbouring digits swapped, or one a little off, with no new 0 at either end."""
    digits = re.sub(r"\D", "", key)
    places = range(len(digits) - len(digits.lstrip("0")), len(digits))
    slips = [digits[:at] + digits[at + 1] + digits[at] + digits[at + 2 :] for at in places[:-1]]
    for at in places:
        near = [digit for digit in range(10) if abs(digit - int(digits[at])) <= 2]
        slips += [f"{digits[:at]}{digit}{digits[at + 1 :]}" for digit in near]
    return [
        _with_digits(key, slip)
        for slip in slips
        if slip != digits and slip[places[0]] != "0" and (slip[-1] != "0" or digits[-1] == "0")
    ]


def _follow_sums(text: str, swaps: Swaps) -> None:
    """Where a sum that held now takes a wrong value, its result turns wrong too."""
    for found in _SUM.finditer(text):
        result = next(find_values(found[2]), None)
        if result is None or result.kind != "number" or result.key in swaps or not _can_slip(result):
            continue
        decimals = len(result.text.partition(".")[2])
        before, after = work_out(found[1]), work_out(_swapped(found[1], swaps))
        held = before is not None and round(before, decimals) == result.number
        if held and after is not None and after > 0 and after != before:
            swaps[result.key] = f"{after:.{decimals or 2}f}".rstrip("0").rstrip(".")


def _swapped(text: str, swaps: Swaps) -> str:
    """Each value keeps its spelling: its commas, decimals and letters."""
    for value in reversed([value for value in find_values(text) if value.key in swaps] if swaps else []):
        wrong = swaps[value.key]
        if value.kind == "number":
            whole, _, decimals = wrong.partition(".")
            decimals = decimals.ljust(len(value.text.partition(".")[2]), "0")
            spelt = (f"{int(whole):,}" if "," in value.text else whole) + (f".{decimals}" if decimals else "")
        else:
            spelt = _with_digits(value.text, re.sub(r"\D", "", wrong))
        text = text[: value.start] + spelt + text[value.end :]
    return text


def _with_digits(text: str, digits: str) -> str:
    supply = iter(digits)
    return re.sub(r"\d", lambda found: next(supply, found[0]), text)
