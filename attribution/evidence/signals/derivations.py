"""Whether a new value was worked out from known ones. When in doubt, it was."""

import re
from collections.abc import Sequence
from itertools import accumulate

from attribution.evidence.reading import Passage
from attribution.evidence.values import Value, unit_of
from attribution.evidence.words import sentence

_TOTAL = re.compile(r"\b(?:total\w*|sum|altogether|combined|comes? to|adds? up|all in)\b", re.IGNORECASE)
_WORKING = re.compile(
    r"[=≈×*/+]|\b(?:total|sum|comes? to|adds? up|makes|leav\w+|left|remain\w+|differ\w+|average|mean|sav\w+|altogether"
    r"|together|combined|times|plus|minus|so|gives?|therefore|thus|convert\w*|calculat\w+|under|over|net|by)\b",
    re.IGNORECASE,
)
_SPELT = {"both": 2, "twice": 2, "half": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10}
_MINUTES = {"min": 1, "h": 60}


def is_derived(passage: Passage, value: Value, sources: list[Passage]) -> bool:
    """`sources` are the steps just before this one, nearest first, and then the task."""
    if value.kind == "time":
        return _is_shifted(passage, value, sources)
    if value.kind != "number":
        return False
    said = sentence(passage.content, value.start, value.end)
    # A result that stands after the value cannot be its source, though in `$46 for 2` the 2 can.
    nearby = [
        other for other in passage.own_values if _is_operand(other, value) and not _is_result(passage, other, value)
    ]
    nearby = sorted(nearby, key=lambda other: abs(other.start - value.start))[:12]
    numbers = [other.number for other in sorted(nearby, key=lambda other: other.start)]
    numbers += [_SPELT[word] for word in re.findall(r"[a-z]+", said.lower()) if word in _SPELT]
    if _follows_from(value.text, numbers):
        return True
    if passage.in_prose(value) and not _WORKING.search(said):
        return False
    earlier = [
        (old.number, unit_of(source.content, old))
        for source in [*sources[:3], *sources[3:][-1:]]
        for old in (source.given_values + source.own_values)[:12]
        if _is_operand(old, value)
    ]
    unit = unit_of(passage.content, value)
    parts = {number for number, old_unit in earlier if old_unit == unit}
    parts |= {other.number for other in nearby if unit_of(passage.content, other) == unit} if sources else set()
    if _TOTAL.search(said) and len(parts) > 2 and value.number <= sum(parts):
        return True
    pool = list(dict.fromkeys([number for number, _ in earlier] + numbers))
    return bool(earlier) and _follows_from(value.text, pool[-24:])


def _is_operand(other: Value, value: Value) -> bool:
    return other.kind == "number" and other.key != value.key


def _is_result(passage: Passage, other: Value, value: Value) -> bool:
    return other.start > value.start and "=" in passage.content[other.start - 4 : other.start]


def _is_shifted(passage: Passage, value: Value, sources: list[Passage]) -> bool:
    """A time that lies a known duration before or after another in the same step."""
    gaps = {abs(_minutes(other) - _minutes(value)) for other in passage.own_values[:30] if other.kind == "time"}
    return any(
        old.number * _MINUTES[unit] in gaps - {0}
        for source in (passage, *sources)
        for old in (source.own_values + source.given_values)[:30]
        if old.kind == "number" and (unit := unit_of(source.content, old) or "") in _MINUTES
    )


def _minutes(time: Value) -> int:
    hours, minutes = time.key.split(":")
    return int(hours) * 60 + int(minutes)


def _follows_from(text: str, numbers: Sequence[float]) -> bool:
    """Whether a number as written is a rounding, total, product, share or conversion of these numbers."""
    target = float(text.replace(",", ""))
    slack = 0.51 * 10 ** -len(text.partition(".")[2])
    zeros = 0 if "." in text else len(text.replace(",", "")) - len(text.replace(",", "").rstrip("0"))
    if any(0 < abs(number - target) <= min(max(slack, 0.5 * 10**zeros), target * 0.05) for number in numbers):
        return True
    results: list[float] = []
    for position, a in enumerate(numbers):
        totals = list(accumulate(numbers[position:]))[1:]
        results += totals + [total / size for size, total in enumerate(totals, 2)]
        for b in numbers[:position]:
            results += (a + b, abs(a - b), a * b, a * b / 100, a * (1 + b / 100), b * (1 + a / 100))
            results += (a * (1 - b / 100), b * (1 - a / 100))
            if a and b:
                results += (a / b, b / a, 100 * a / b, 100 * b / a, 100 * abs(a - b) / a, 100 * abs(a - b) / b)
    # A whole number has to be met exactly: among so many results, one would round to it by chance.
    slack = slack if "." in text or target >= 1000 else 1e-9
    return any(abs(result - target) <= slack for result in results)
