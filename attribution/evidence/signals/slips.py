"""Values that an agent brings in: changed from an earlier one, or with no source in the log."""

import re
from collections.abc import Iterator
from dataclasses import replace

from attribution.evidence.reading import TASK, Passage, Reading
from attribution.evidence.signals.derivations import is_derived
from attribution.evidence.signals.signal import Signal
from attribution.evidence.values import FAMILY, Value, as_written, find_names, unit_of, word_after
from attribution.evidence.words import STOP_WORDS, sentence, sentence_bounds, stem, stems

_NOT_A_CLAIM = re.compile(
    r"\?|\b(?:e\.g|examples?|for instance|such as|suppose|if|let's|let us|try|say|propos\w+|suggest\w*|instead"
    r"|correct(?:ed|ion)|actually|rather than|format|something like)\b",
    re.IGNORECASE,
)
_RESULT = re.compile(r"(?:[=≈]|\\approx)[\s$€£*\\({-]{0,8}\Z")
_COUNTER = re.compile(r"\b(?:turn|step|round|page|line|row|iteration|attempt|epoch|batch|chunk) #?\Z", re.IGNORECASE)
_LOOK_BACK = 8
_MOST_VALUES = 30
"""Of one step's new values, so that a table of thousands costs no more than a paragraph."""


def find_slips(reading: Reading) -> Iterator[Signal]:
    """At most one signal a step: a changed value if there is one, else the unsourced value that travels furthest."""
    for passage in reading.work:
        new = _new_values(reading, passage)
        sources = [*reading.before(passage.index, _LOOK_BACK), reading.task]
        changes = [change for value in new if (change := _changed(passage, value, sources))]
        changes += _changed_units(reading, passage, sources) + _changed_names(reading, passage, sources)
        if changes:
            yield max(changes, key=lambda change: change.strength)
            continue
        new.sort(key=lambda value: -len(reading.later_uses(value.key, passage.index)))
        if unsourced := next((value for value in new if _is_unsourced(passage, value, sources)), None):
            detail = f"{passage.step.agent} gives {as_written(passage.content, unsourced)}"
            detail += ", which is in neither the task nor any earlier step."
            quotes = passage.quote(unsourced.start, unsourced.end)
            yield Signal("unsourced", passage.index, detail, quotes, key=unsourced.key)


def _new_values(reading: Reading, passage: Passage) -> list[Value]:
    """Values that the author states, here first, and not as a counter or the result of a sum that it shows."""
    seen = {value.key for value in passage.given_values} if not passage.step.tool_calls else set()
    returned = {value.key for value in passage.given_values}
    new = []
    for value in passage.own_values:
        called = value.start >= len(passage.step.text)
        if value.key in seen or value.kind == "url" or not reading.is_new(value.key, passage.index):
            continue
        if (value.key in returned and not called) or not (called or passage.in_prose(value)):
            continue
        seen.add(value.key)
        lead_in = passage.content[max(0, value.start - 16) : value.start]
        if not _RESULT.search(lead_in) and not _COUNTER.search(lead_in):
            new.append(value)
            if len(new) == _MOST_VALUES:
                break
    return new


def _changed(passage: Passage, value: Value, sources: list[Passage]) -> Signal | None:
    """Find the earlier value that this one replaces: it is of the same thing, and this step no longer has it."""
    if _is_bare_count(passage, value) or _NOT_A_CLAIM.search(sentence(passage.content, value.start, value.end)):
        return None
    around, unit = _context(passage, value), _unit(passage, value)
    own = {other.key for other in passage.own_values}
    best: tuple[float, Passage, Value] | None = None
    for source in sources:
        crowded = len(source.values) > 60  # among so many, some value is always a near miss
        for old in source.values:
            if old.kind != value.kind or old.key in own or (crowded and len(old.key) != len(value.key)):
                continue
            if _is_own_choice(passage, value, source, old):
                continue
            nearness = _nearness(old, value)
            if crowded and nearness < 2:
                continue
            old_unit = _unit(source, old)
            if unit and old_unit and unit != old_unit and (unit in FAMILY or not nearness):
                continue
            if value.kind == "number" and not (nearness or unit or value.is_telling):
                continue
            if value.kind == "number" and not nearness and not old.number / 3 < value.number < old.number * 3:
                continue
            shared = len(around & _context(source, old))
            score = nearness + min(shared, 3) * 0.5 + (0.5 if unit and unit == old_unit else 0) - crowded * 0.5
            if score >= 2 and (best is None or score > best[0]):
                best = score, source, old
    if best is None:
        return None
    score, source, old = best
    if is_derived(passage, value, sources, shown=_nearness(old, value) == 2):
        return None
    return _change(passage, value, source, old, min(1.0, (score - 1) / 2))


def _is_own_choice(passage: Passage, value: Value, source: Passage, old: Value) -> bool:
    """A caller is free to change an argument that it made up itself, and to go on from `file1` to `file2`."""
    if value.start < len(passage.step.text):
        return False
    argument = old.start >= len(source.step.text) and source.step.agent == passage.step.agent
    return (argument and old.kind == "number") or (value.kind == "id" and not value.is_telling and value.text.islower())


def _changed_units(reading: Reading, passage: Passage, sources: list[Passage]) -> list[Signal]:
    """The same number in another unit of the same kind: 12 kg passed on as 12 lb."""
    for value in passage.own_values[:_MOST_VALUES]:
        if value.kind != "number" or value.key == "1" or reading.is_new(value.key, passage.index):
            continue
        unit = unit_of(passage.content, value)
        if unit is None:
            continue
        earlier = [
            (source, *old) for source in sources if value.key in source.keys for old in source.numbers[value.key]
        ]
        if any(old_unit == unit for _, _, old_unit in earlier):
            continue
        for source, old, old_unit in earlier:
            related = old_unit and FAMILY[old_unit] == FAMILY[unit]
            if related and (value.is_telling or _context(passage, value) & _context(source, old)):
                return [_change(passage, value, source, old, 0.9)]
    return []


def _changed_names(reading: Reading, passage: Passage, sources: list[Passage]) -> list[Signal]:
    """A name that a tool or the user gave, passed on with its last word swapped: Port North for Port South."""
    for name in find_names(passage.own[:1500]):
        *kept, last = name.split()
        if reading.first_named.get(name) != passage.index or kept[0].lower() in STOP_WORDS:
            continue
        for source in sources:
            given = " ".join(text for _, text in source.given_parts)
            if len(given) > 1500 or last.lower() in given.lower():
                break
            for old in find_names(given):
                if old.split()[:-1] == kept and old.split()[-1] not in passage.own and f"# {old}" not in given:
                    here, there = passage.own.index(name), max(0, source.content.find(old))
                    new_name = Value(name, "id", name, here, here + len(name))
                    change = _change(passage, new_name, source, Value(old, "id", old, there, there + len(old)), 0.7)
                    return [replace(change, key=None)]
    return []


def _change(passage: Passage, value: Value, source: Passage, old: Value, strength: float) -> Signal:
    where = "the task" if source.index == TASK else f"step {source.index}"
    detail = f"{passage.step.agent} writes {as_written(passage.content, value)}"
    detail += f" where {where} has {as_written(source.content, old)}."
    quotes = passage.quote(value.start, value.end) + source.quote(old.start, old.end)
    other = None if source.index == TASK else source.index
    return Signal("changed", passage.index, detail, quotes, other, value.key, strength)


def _is_unsourced(passage: Passage, value: Value, sources: list[Passage]) -> bool:
    measured = value.kind == "number" and len(value.key) > 1 and unit_of(passage.content, value)
    if not (value.is_telling or measured) or value.kind == "day" or passage.step.purpose:
        return False
    if _NOT_A_CLAIM.search(sentence(passage.content, value.start, value.end)):
        return False
    if not passage.in_prose(value):  # a limit or a time-out is the caller's to choose; an account number is not
        return value.kind == "id" or (len(value.key) > 4 and passage.content[value.start - 1] in "\"'")
    return not is_derived(passage, value, sources)


def _is_bare_count(passage: Passage, value: Value) -> bool:
    """List numbers, step numbers and years change all the time and mean nothing by it."""
    return value.kind == "number" and not value.is_telling and not _unit(passage, value) and passage.in_prose(value)


def _unit(passage: Passage, value: Value) -> str | None:
    """A unit, or else the thing counted, as in `4 guests`."""
    if value.kind != "number":
        return None
    word = word_after(passage.content, value)
    counted = len(word) > 2 and word.islower() and word not in STOP_WORDS
    return unit_of(passage.content, value) or (stem(word) if counted else None)


def _context(passage: Passage, value: Value) -> set[str]:
    left, right = sentence_bounds(passage.content, value.start, value.end, 60)
    return stems(passage.content[left : value.start] + " " + passage.content[value.end : min(right, value.end + 30)])


def _nearness(old: Value, new: Value) -> float:
    """2 for a typical slip of the pen, 1 or more for one wrong character or a neighbouring date, else 0."""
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
