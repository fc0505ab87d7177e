"""Whether a new value was worked out from known ones. When in doubt, it was."""

import re
from collections.abc import Sequence
from itertools import accumulate

from attribution.evidence.reading import Passage
from attribution.evidence.values import FAMILY, Value, unit_of, word_after
from attribution.evidence.words import sentence

_TOTAL = re.compile(r"\b(?:total\w*|sum|altogether|combined|comes? to|adds? up|all in)\b", re.IGNORECASE)
_WORKING = re.compile(
    r"[=≈×*/+]|\b(?:total|sum|comes? to|adds? up|makes|leav\w+|left|remain\w+|differ\w+|average|mean|sav\w+|altogether"
    r"|together|combined|times|plus|minus|so|gives?|therefore|thus|convert\w*|calculat\w+|under|over|net|by)\b",
    re.IGNORECASE,
)
_RELATIVE = re.compile(r"\b(?:earlier|later|before|after|next|following|previous|from (?:now|today))\b", re.I)
_SPELT = {"both": 2, "twice": 2, "half": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10}
_MINUTES = {"min": 1, "h": 60}
# Each unit in terms of one of its family.
_SIZES = {
    **{"usd": 100, "eur": 100, "cent": 1, "kg": 1000, "g": 1, "mg": 1e-3, "mcg": 1e-6, "lb": 453.6, "oz": 28.35},
    **{"km": 1000, "mi": 1609.3, "m": 1, "ft": 0.3048, "cm": 0.01, "mm": 1e-3, "ms": 1e-3, "sec": 1, "min": 60},
    **{"h": 3600, "day": 86_400, "week": 604_800, "month": 2_630_000, "year": 31_560_000, "ml": 1, "l": 1000},
    **{"gal": 3785, "tsp": 4.93, "tbsp": 14.79, "kb": 1, "mb": 1012, "gb": 1012**2, "tb": 1012**3},
}
_SCALES = {"k": 1e3, "thousand": 1e3, "million": 1e6, "billion": 1e9, "bn": 1e9, "%": 0.01, "percent": 0.01}


def is_derived(passage: Passage, value: Value, sources: list[Passage], shown: bool = False) -> bool:
    """`sources` are the steps just before this one, nearest first, and then the task.

    With `shown`, only the numbers in the step itself count.
    """
    known = {key for source in sources for key in source.keys if len(source.keys) < 200}
    if value.kind == "time":
        return _is_shifted(passage, value, sources)
    said = sentence(passage.content, value.start, value.end)
    if value.kind == "date":  # counted from another date, or one end of a range such as `16 to 18 May`
        return bool(_RELATIVE.search(said)) or value.key.partition("/")[2] in known
    if value.kind != "number":
        return False
    if _is_converted(passage, value, sources):
        return True
    # A new number after the value may be its result, so it is no source; but in `$46 for 2` the 2 is.
    nearby = [
        other
        for other in passage.own_values
        if _is_operand(other, value) and (other.start < value.start or other.key in known or _is_count(passage, other))
    ]
    nearby = sorted(nearby, key=lambda other: abs(other.start - value.start))[:12]
    numbers = [other.number for other in sorted(nearby, key=lambda other: other.start)]
    numbers += [_SPELT[word] for word in re.findall(r"[a-z]+", said.lower()) if word in _SPELT]
    if (follows := _follows_from(value.text, numbers)) or shown:
        return follows
    earlier = [
        (old.number, unit_of(source.content, old))
        for source in [*[source for source in sources[:-1] if source.keys][:3], sources[-1]]
        for old in source.values[:12]
        if _is_operand(old, value)
    ]
    unit = unit_of(passage.content, value)
    parts = {number for number, old_unit in earlier if old_unit == unit}
    parts |= {other.number for other in nearby if unit_of(passage.content, other) == unit}
    if _TOTAL.search(said) and len(parts) > 2 and value.number <= sum(parts):
        return True
    pool = list(dict.fromkeys([number for number, _ in earlier] + numbers))
    # Among many numbers some pair fits by chance, so a large pool counts only where the step speaks of working it out.
    worked = len(pool) <= 12 or not passage.in_prose(value) or _WORKING.search(said)
    return bool(worked) and _follows_from(value.text, pool[-24:])


def _is_converted(passage: Passage, value: Value, sources: list[Passage]) -> bool:
    """The same amount in another unit or scale: 16.1 km for 10 miles, 1.25 million for 1,250,000, 12.5% for 0.125."""
    unit, scale = unit_of(passage.content, value), _scale(passage, value)
    for source in (passage, *sources):
        for old in source.values[:30]:
            if not _is_operand(old, value):
                continue
            old_unit = unit_of(source.content, old)
            if "cents" in source.content[max(0, old.start - 10) : old.start]:
                old_unit = "cent"
            if scale != _scale(source, old):
                expected = old.number * _scale(source, old) / scale
            elif {unit, old_unit} == {"°c", "°f"}:
                expected = old.number * 1.8 + 32 if unit == "°f" else (old.number - 32) / 1.8
            elif unit in _SIZES and old_unit in _SIZES and FAMILY[unit] == FAMILY[old_unit]:
                expected = old.number * _SIZES[old_unit] / _SIZES[unit] if _SIZES[old_unit] != _SIZES[unit] else -1
            else:
                continue
            if abs(expected - value.number) <= 0.025 * value.number:
                return True
    return False


def _scale(passage: Passage, value: Value) -> float:
    return _SCALES.get(word_after(passage.content, value).lower(), 1)


def _is_operand(other: Value, value: Value) -> bool:
    return other.kind == "number" and other.key != value.key


def _is_count(passage: Passage, value: Value) -> bool:
    return len(value.key) < 3 and "=" not in passage.content[max(0, value.start - 4) : value.start]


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
