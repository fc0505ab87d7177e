"""Suspect values: changed from an earlier one, with no source in the log, or a sum that does not add up."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, combinations, islice, takewhile

from attribution.evidence.index import RunIndex, looks_only_back
from attribution.evidence.signals import Signal
from attribution.evidence.step_text import TASK, StepText, once_per_step
from attribution.evidence.values import UNIT_FAMILY, Value, as_written, unit_of, word_after
from attribution.evidence.words import STOP_WORDS, find_names, sentence, sentence_bounds, stem, stems

_TOTAL = re.compile(r"\b(?:total\w*|sum|altogether|combined|comes? to|adds? up|all in)\b", re.IGNORECASE)
_CALCULATION = re.compile(
    r"[=≈×*/+]|\b(?:total|sum|comes? to|adds? up|makes|leav\w+|left|remain\w+|differ\w+|average|mean|sav\w+|altogether"
    r"|together|combined|times|plus|minus|so|gives?|therefore|thus|convert\w*|calculat\w+|under|over|net|by)\b",
    re.IGNORECASE,
)
_RELATIVE = re.compile(r"\b(?:earlier|later|before|after|next|following|previous|from (?:now|today))\b", re.I)
_NUMBER_WORDS = {"both": 2, "twice": 2, "half": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10}
_MINUTES = {"min": 1, "h": 60}
# The size of each unit, relative to the others of its family.
_SIZES = {
    **{"usd": 100, "eur": 100, "cent": 1, "kg": 1000, "g": 1, "mg": 1e-3, "mcg": 1e-6, "lb": 453.6, "oz": 28.35},
    **{"km": 1000, "mi": 1609.3, "m": 1, "ft": 0.3048, "cm": 0.01, "mm": 1e-3, "ms": 1e-3, "sec": 1, "min": 60},
    **{"h": 3600, "day": 86_400, "week": 604_800, "month": 2_630_000, "year": 31_560_000, "ml": 1, "l": 1000},
    **{"gal": 3785, "tsp": 4.93, "tbsp": 14.79, "kb": 1, "mb": 1012, "gb": 1012**2, "tb": 1012**3},
}
_SCALES = {"k": 1e3, "thousand": 1e3, "million": 1e6, "billion": 1e9, "bn": 1e9, "%": 0.01, "percent": 0.01}

_NOT_A_CLAIM = re.compile(
    r"\?|\b(?:e\.g|examples?|for instance|such as|suppose|if|let's|let us|try|say|propos\w+|suggest\w*|instead"
    r"|correct(?:ed|ion)|actually|rather than|format|something like)\b",
    re.IGNORECASE,
)
_RESULT = re.compile(r"(?:[=≈]|\\approx)[\s$€£*\\({-]{0,8}\Z")
_COUNTER = re.compile(r"\b(?:turn|step|round|page|line|row|iteration|attempt|epoch|batch|chunk) #?\Z", re.IGNORECASE)
_LOOK_BACK = 8
_MAX_VALUES = 30
"""How many of a step's new values are checked, so that a table of thousands costs no more than a paragraph."""
_KEPT_STEPS = 100
"""How many of the latest steps keep their lists of values in memory."""

_NUMBER = r"\d{1,3}(?:,\d{3}){1,5}(?:\.\d{1,12})?|\d{1,15}(?:\.\d{1,12})?"
_GROUP_MARK = "[ '’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_OPERATOR = r"[-+−*×/÷x]|\\times"
_TERM = rf"[$€£]?(?:{_NUMBER})"
_LEFT = re.compile(rf"(?<![\w.,^)]){_TERM}(?: ?(?:{_OPERATOR}) ?{_TERM}){{1,20}} ?\Z")
_RIGHT = re.compile(rf"= ?\**[$€£]?({_NUMBER})(?![\d/^!%]|[.,:]\d|[a-z\\(]| ?(?:{_OPERATOR}|[(^%·]|mod|million|R\b))")
_PART = re.compile(rf"({_OPERATOR})? ?[$€£]?({_NUMBER})")
_CONTINUES = re.compile(r"(?:[-+−*×/÷^(·%!}]|\bx|\\[a-z]+|\bof|\bmod)[ $]*\Z")


def find_suspect_values(run: RunIndex) -> Iterator[Signal]:
    """At most one signal a step: a changed value if there is one, else the unsourced value that is reused most."""
    for text in run.texts:
        if text.index >= _KEPT_STEPS:
            run.texts[text.index - _KEPT_STEPS].forget_values()
        if not text.is_work:
            continue
        change, candidates = _suspect_values_in(run, text)
        if change:
            yield change
        elif candidates:
            for value in sorted(candidates, key=lambda value: -len(run.occurrences[value.key])):
                if signal := _unsourced(run, text, value):
                    yield signal
                    break


@looks_only_back
def _suspect_values_in(run: RunIndex, text: StepText) -> tuple[Signal | None, tuple[Value, ...]]:
    """The strongest change of a value, or else the new values that ought to have a source."""
    sources = _sources(run, text)
    new = list(islice(_new_values(run, text), _MAX_VALUES))
    changes = [change for value in new if (change := _changed_value(text, value, sources))]
    changes += _changed_units(run, text, sources) + _changed_names(run, text, sources)
    if changes:
        return max(changes, key=lambda change: change.strength), ()
    return None, tuple(value for value in new if _needs_source(text, value))


def _sources(run: RunIndex, text: StepText) -> list[StepText]:
    """The steps just before this one, nearest first, and then the task."""
    return [*run.before(text.index, _LOOK_BACK), run.task]


def find_wrong_sums(run: RunIndex) -> list[Signal]:
    """Only plain arithmetic that is written out whole is checked, such as `3 * 42 = 128`."""
    return [signal for text in run.work if "=" in text.prose and (signal := _wrong_sum(text))]


@once_per_step
def _wrong_sum(text: StepText) -> Signal | None:
    prose = text.prose
    for right in _RIGHT.finditer(prose):
        left = _LEFT.search(prose, max(0, right.start() - 200), right.start())
        if not left:
            continue
        before = prose[max(0, left.start() - 12) : left.start()]
        bullet = before.strip(" ").endswith("\n-") or prose[: left.start()] == "- "
        actual = calculate(left[0])
        if actual is None or (_CONTINUES.search(before) and not bullet) or _rounds_to(abs(actual), right[1]):
            continue
        if _may_be_another_notation(left[0], right[1], before, prose[right.end() : right.end() + 5]):
            continue
        detail = f"{text.agent} works out {left[0].strip()} as {right[1]}, but it is {actual:,.10g}."
        key = next((value.key for value in text.values_in(text.own_ranges) if value.start == right.start(1)), None)
        return Signal("miscalculated", text.index, detail, text.quote(left.start(), right.end()), key=key)
    return None


def calculate(expression: str) -> float | None:
    """Evaluate numbers with operators between them, ignoring units. None for a division by zero."""
    terms: list[float] = []
    for operator, digits in _PART.findall(expression):
        number = float(digits.replace(",", ""))
        if operator in ("", "+", "-", "−"):
            terms.append(number if operator in ("", "+") else -number)
        elif operator not in "/÷":
            terms[-1] *= number
        elif number:
            terms[-1] /= number
        else:
            return None
    return sum(terms)


def _may_be_another_notation(expression: str, result: str, before: str, after: str) -> bool:
    """Elsewhere a dot, a space or an apostrophe groups thousands, and a comma marks the decimals."""
    if re.search(rf"\d{_GROUP_MARK}\Z", before) or re.match(rf"{_GROUP_MARK}\d{{3}}(?!\d)", after):
        return True
    swapped = f"{expression}={result}".translate(str.maketrans(".,", ",."))
    if not all(re.fullmatch(_NUMBER, number) for number in re.findall(r"[\d.,]+", swapped)):
        return False
    expression, _, result = swapped.partition("=")
    actual = calculate(expression)
    return actual is not None and _rounds_to(abs(actual), result)


def _rounds_to(actual: float, written: str) -> bool:
    stated = float(written.replace(",", ""))
    exact = actual == int(actual)
    tolerance = 1e-6 if exact else max(10 ** -len(written.partition(".")[2]), actual * 0.002)
    return abs(actual - stated) < tolerance or abs(actual * 100 - stated) < 1


def _new_values(run: RunIndex, text: StepText) -> Iterator[Value]:
    """The author's values that first appear in this step, except counters and the results of written-out sums."""
    unseen = {key for key in text.keys.own if run.is_new(key, text.index)}
    for value in text.own_values if unseen else ():
        if value.key not in unseen or value.kind == "url":
            continue
        in_call = value.start >= len(text.step.text)
        if not in_call and (value.key in text.keys.returned or not text.in_prose(value)):
            continue
        unseen.remove(value.key)
        lead_in = text.content[max(0, value.start - 16) : value.start]
        if not _RESULT.search(lead_in) and not _COUNTER.search(lead_in):
            yield value


def _changed_value(text: StepText, value: Value, sources: list[StepText]) -> Signal | None:
    """Find the earlier value that this one replaces: it is of the same thing, and this step no longer has it."""
    unit = _unit(text, value)
    # A list number, step number or year differs from step to step without being wrong.
    is_bare_count = value.kind == "number" and not value.is_distinctive and not unit and text.in_prose(value)
    if is_bare_count:
        return None
    swaps = _swaps(value) if any(source.keys.is_crowded for source in sources) else set()
    around: set[str] | None = None
    best: tuple[float, StepText, Value] | None = None
    for source in sources:
        crowded = source.keys.is_crowded  # among so many, only swapped characters are more than chance
        for old in source.values_with(swaps) if crowded else source.first_values:
            if old.kind != value.kind:
                continue
            similarity = _similarity(old, value)
            if not similarity and not (unit and old.number / 3 < value.number < old.number * 3):
                continue
            if (crowded and similarity < 2) or old.key in text.keys.own or _is_own_choice(text, value, source, old):
                continue
            old_unit = _unit(source, old)
            same_unit = bool(unit) and unit == old_unit
            if not same_unit and (not similarity or (unit in UNIT_FAMILY and old_unit)):
                continue
            around = around or _context(text, value)
            shared = len(around & _context(source, old))
            score = similarity + 0.5 * (min(shared, 3) + same_unit - crowded)
            if score >= 2 and (best is None or score > best[0]):
                best = score, source, old
    if best is None or _NOT_A_CLAIM.search(sentence(text.content, value.start, value.end)):
        return None
    score, source, old = best
    if _is_derived(text, value, sources, this_step_only=_similarity(old, value) == 2):
        return None
    return _change_signal(text, value, source, old, min(1.0, (score - 1) / 2))


def _swaps(value: Value) -> set[str]:
    """The keys that differ from a number's or an id's by two swapped characters."""
    key = value.key
    pairs = combinations(range(len(key)), 2) if value.kind in ("number", "id") and len(key) > 2 else ()
    return {key[:i] + key[j] + key[i + 1 : j] + key[i] + key[j + 1 :] for i, j in pairs} - {key}


def _is_own_choice(text: StepText, value: Value, source: StepText, old: Value) -> bool:
    """A caller is free to change an argument that it made up itself, and to go on from `file1` to `file2`."""
    if value.start < len(text.step.text):
        return False
    argument = old.start >= len(source.step.text) and source.agent == text.agent
    numbered_name = value.kind == "id" and not value.is_distinctive and value.text.islower()
    return (argument and old.kind == "number") or numbered_name


def _changed_units(run: RunIndex, text: StepText, sources: list[StepText]) -> list[Signal]:
    """The same number in another unit of the same kind: 12 kg passed on as 12 lb."""
    for value in text.own_values[:_MAX_VALUES]:
        unit = unit_of(text.content, value) if value.kind == "number" and value.key != "1" else None
        if unit is None or run.is_new(value.key, text.index):
            continue
        olds = [(source, old) for source in sources for old in source.numbers_with(value.key)]
        earlier = [(source, old, unit_of(source.content, old)) for source, old in olds]
        if any(old_unit == unit for _, _, old_unit in earlier):
            continue
        for source, old, old_unit in earlier:
            related = old_unit and UNIT_FAMILY[old_unit] == UNIT_FAMILY[unit]
            if related and (value.is_distinctive or _context(text, value) & _context(source, old)):
                return [_change_signal(text, value, source, old, 0.9)]
    return []


def _changed_names(run: RunIndex, text: StepText, sources: list[StepText]) -> list[Signal]:
    """A name that a tool or the user gave, passed on with its last word swapped: Port North for Port South."""
    with_given = (source for source in sources if source.given_ranges)
    short = list(takewhile(_has_short_given_text, with_given))
    names = find_names(text.own[:1500]) if short else []
    givens = [" ".join(part for _, part in source.given_parts) for source in short] if names else []
    for name in names:
        kept, _, last = name.rpartition(" ")
        if name.partition(" ")[0].lower() in STOP_WORDS or not any(kept in given for given in givens):
            continue
        for source, given in zip(short, givens, strict=True):
            if last.lower() in given.lower():
                break
            for old in find_names(given):
                old_kept, _, old_last = old.rpartition(" ")
                is_swapped = old_kept == kept and old_last not in text.own and f"# {old}" not in given
                if is_swapped and run.first_mention.get(name) == text.index:
                    here, there = text.own.index(name), max(0, source.content.find(old))
                    new_name = Value(name, "id", name, here, here + len(name))
                    change = _change_signal(text, new_name, source, Value(old, "id", old, there, there + len(old)), 0.7)
                    return [replace(change, key=None)]
    return []


@once_per_step
def _has_short_given_text(text: StepText) -> bool:
    """Whether the step's given parts, joined by spaces, are at most 1,500 characters."""
    return sum(end - start + 1 for start, end in text.given_ranges) - 1 <= 1500


def _change_signal(text: StepText, value: Value, source: StepText, old: Value, strength: float) -> Signal:
    where = "the task" if source.index == TASK else f"step {source.index}"
    detail = f"{text.agent} writes {as_written(text.content, value)}"
    detail += f" where {where} has {as_written(source.content, old)}."
    quotes = text.quote(value.start, value.end) + source.quote(old.start, old.end)
    other = None if source.index == TASK else source.index
    return Signal("changed", text.index, detail, quotes, other, value.key, strength)


def _needs_source(text: StepText, value: Value) -> bool:
    measured = value.kind == "number" and len(value.key) > 1 and unit_of(text.content, value)
    if not (value.is_distinctive or measured) or value.kind == "day" or text.step.purpose:
        return False
    if text.in_prose(value):
        return True
    # A caller may choose a limit or a timeout, but not an account number.
    return value.kind == "id" or (len(value.key) > 4 and text.content[value.start - 1] in "\"'")


@looks_only_back
def _unsourced(run: RunIndex, text: StepText, value: Value) -> Signal | None:
    if _NOT_A_CLAIM.search(sentence(text.content, value.start, value.end)):
        return None
    if text.in_prose(value) and _is_derived(text, value, _sources(run, text)):
        return None
    detail = f"{text.agent} gives {as_written(text.content, value)}, which is in neither the task nor any earlier step."
    return Signal("unsourced", text.index, detail, text.quote(value.start, value.end), key=value.key)


def _unit(text: StepText, value: Value) -> str | None:
    """A unit, or else the thing counted, as in `4 guests`."""
    if value.kind != "number":
        return None
    word = word_after(text.content, value)
    counted = len(word) > 2 and word.islower() and word not in STOP_WORDS
    return unit_of(text.content, value) or (stem(word) if counted else None)


def _context(text: StepText, value: Value) -> set[str]:
    left, right = sentence_bounds(text.content, value.start, value.end, 60)
    return stems(text.content[left : value.start] + " " + text.content[value.end : min(right, value.end + 30)])


def _similarity(old: Value, new: Value) -> float:
    """2 for two swapped characters; 1 or 1.5 for one wrong character, a moved point, or any date or time; else 0."""
    a, b = old.key, new.key
    if new.kind in ("date", "time", "day"):
        close = len(a) == len(b) and (sorted(a) == sorted(b) or sum(map(str.__ne__, a, b)) == 1)
        return 1.5 if close else 1
    if new.kind == "number" and a.replace(".", "").strip("0") == b.replace(".", "").strip("0"):
        return 1.5 if len(a.strip("0.")) > 1 else float(abs(len(a) - len(b)) == 1 and "." not in a + b)
    if len(a) != len(b) or len(a) < 2:
        return 0
    differing = [position for position in range(len(a)) if a[position] != b[position]]
    if len(differing) == 2 and sorted(a) == sorted(b):
        return 2 if len(a) > 2 else 1
    return (1.5 if len(a) > 4 else 1) if len(differing) == 1 and len(a) > 2 else 0


def _is_derived(text: StepText, value: Value, sources: list[StepText], this_step_only: bool = False) -> bool:
    """Whether a new value was calculated from known ones. When in doubt, it was."""

    def is_known(key: str) -> bool:
        return any(key in source.keys for source in sources if source.keys.count < 200)

    if value.kind == "time":
        return _is_shifted_time(text, value, sources)
    wording = sentence(text.content, value.start, value.end)
    if value.kind == "date":  # counted from another date, or one end of a range such as `16 to 18 May`
        return bool(_RELATIVE.search(wording)) or is_known(value.key.partition("/")[2])
    if value.kind != "number":
        return False
    if _is_converted(text, value, sources):
        return True
    # A new number after the value may be its result, so it is no source; but in `$46 for 2` the 2 is.
    operands = [other for other in text.own_values if _is_operand(other, value)]
    nearby = [other for other in operands if other.start < value.start or _is_count(text, other) or is_known(other.key)]
    nearby = sorted(nearby, key=lambda other: abs(other.start - value.start))[:12]
    numbers = [other.number for other in sorted(nearby, key=lambda other: other.start)]
    numbers += [_NUMBER_WORDS[word] for word in re.findall(r"[a-z]+", wording.lower()) if word in _NUMBER_WORDS]
    if (follows := follows_from(value.text, numbers)) or this_step_only:
        return follows
    earlier = [
        (old.number, unit_of(source.content, old))
        for source in [*[source for source in sources[:-1] if source.keys.count][:3], sources[-1]]
        for old in source.first_values[:12]
        if _is_operand(old, value)
    ]
    unit = unit_of(text.content, value)
    parts = {number for number, old_unit in earlier if old_unit == unit}
    parts |= {other.number for other in nearby if unit_of(text.content, other) == unit}
    if _TOTAL.search(wording) and len(parts) > 2 and value.number <= sum(parts):
        return True
    pool = list(dict.fromkeys([number for number, _ in earlier] + numbers))
    # Among many numbers some pair fits by chance, so a large pool counts only if the sentence mentions a calculation.
    calculated = len(pool) <= 12 or not text.in_prose(value) or _CALCULATION.search(wording)
    return bool(calculated) and follows_from(value.text, pool[-24:])


def _is_converted(text: StepText, value: Value, sources: list[StepText]) -> bool:
    """The same amount in another unit or scale: 16.1 km for 10 miles, 1.25 million for 1,250,000, 12.5% for 0.125."""
    unit, scale = unit_of(text.content, value), _scale(text, value)
    for source in (text, *sources):
        for old in source.first_values[:30]:
            if not _is_operand(old, value):
                continue
            old_scale, old_unit = _scale(source, old), unit and unit_of(source.content, old)
            if unit and "cents" in source.content[max(0, old.start - 10) : old.start]:
                old_unit = "cent"
            if scale != old_scale:
                expected = old.number * old_scale / scale
            elif not old_unit:
                continue
            elif {unit, old_unit} == {"°c", "°f"}:
                expected = old.number * 1.8 + 32 if unit == "°f" else (old.number - 32) / 1.8
            elif unit in _SIZES and old_unit in _SIZES and UNIT_FAMILY[unit] == UNIT_FAMILY[old_unit]:
                expected = old.number * _SIZES[old_unit] / _SIZES[unit] if _SIZES[old_unit] != _SIZES[unit] else -1
            else:
                continue
            if abs(expected - value.number) <= 0.025 * value.number:
                return True
    return False


def _scale(text: StepText, value: Value) -> float:
    return _SCALES.get(word_after(text.content, value).lower(), 1)


def _is_operand(other: Value, value: Value) -> bool:
    return other.kind == "number" and other.key != value.key


def _is_count(text: StepText, value: Value) -> bool:
    return len(value.key) < 3 and "=" not in text.content[max(0, value.start - 4) : value.start]


def _is_shifted_time(text: StepText, value: Value, sources: list[StepText]) -> bool:
    """A time that lies a known duration before or after another in the same step."""
    gaps = {abs(_minutes(other) - _minutes(value)) for other in text.own_values[:30] if other.kind == "time"}
    return bool(gaps - {0}) and any(
        old.number * _MINUTES[unit] in gaps - {0}
        for source in (text, *sources)
        for old in islice(source.values_in(source.own_ranges + source.given_ranges), 30)
        if old.kind == "number" and (unit := unit_of(source.content, old) or "") in _MINUTES
    )


def _minutes(time: Value) -> int:
    hours, minutes = time.key.split(":")
    return int(hours) * 60 + int(minutes)


def follows_from(text: str, numbers: Sequence[float]) -> bool:
    """Whether a number as written is a rounding, total, product, share or conversion of these numbers."""
    text = text.replace(",", "")
    target = float(text)
    tolerance = 0.51 * 10 ** -len(text.partition(".")[2])
    zeros = 0 if "." in text else len(text) - len(text.rstrip("0"))
    if any(0 < abs(number - target) <= min(max(tolerance, 0.5 * 10**zeros), target * 0.05) for number in numbers):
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
    tolerance = tolerance if "." in text or target >= 1000 else 1e-9
    return any(abs(result - target) <= tolerance for result in results)
