"""Lenient access to the values in a log record."""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from typing import Any


@lru_cache(maxsize=4096)
def _normalize(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).casefold()


class _KeyMatcher(dict[tuple[str, ...], tuple[Any, ...]]):
    """Caches which of an object's keys match some names. Objects with the same keys share one matcher."""

    def __init__(self, keys: tuple[Any, ...]) -> None:
        self._keys = {_normalize(str(key)): key for key in keys}

    def __missing__(self, names: tuple[str, ...]) -> tuple[Any, ...]:
        self[names] = tuple(self._keys[key] for key in map(_normalize, names) if key in self._keys)
        return self[names]


_key_matcher = lru_cache(maxsize=1024)(_KeyMatcher)


class Record:
    """A JSON object whose keys match in any case and spelling: `tool_calls`, `toolCalls`, `Tool Calls`."""

    __slots__ = ("_keys", "raw")

    def __init__(self, value: Any) -> None:
        self.raw: dict[Any, Any] = value if isinstance(value, dict) else {}
        self._keys = _key_matcher(tuple(self.raw))

    def has(self, *names: str) -> bool:
        return bool(self._keys[names])

    def has_only(self, names: tuple[str, ...]) -> bool:
        return len(self._keys[names]) == len(self.raw)

    def get(self, *names: str) -> Any:
        """The value of the first of these keys that holds something."""
        for key in self._keys[names]:
            value = self.raw[key]
            if value or value == 0:
                return value
        return None

    def text(self, *names: str) -> str | None:
        value = self.get(*names)
        return None if value is None else as_text(value).strip() or None

    def name(self, *names: str) -> str | None:
        """A name, given bare, as a list of names or as an object that has one."""
        value = self.get(*names)
        return None if value is None else as_name(value)

    def items(self, *names: str) -> list[Any]:
        """A list; a lone value counts as a list of one."""
        value = self.get(*names)
        return [] if value is None else value if isinstance(value, list) else [value]

    def records(self, *names: str) -> list["Record"]:
        return [Record(item) for item in self.items(*names)]

    def at(self, *names: str) -> "Record":
        value = self.get(*names)
        return EMPTY if value is None else Record(value)


EMPTY = Record(None)


@lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    return re.sub(r"[\s-]|(?<=[a-z])(?=[A-Z])", "_", name).casefold()


def is_one_of(key: Any, *names: str) -> bool:
    """Whether a key is any of these names, in some spelling."""
    return _normalize(str(key)) in map(_normalize, names)


def as_record(text: str) -> Record:
    """The JSON object that a string holds, or else an empty one."""
    try:
        return Record(json.loads(text) if text.lstrip().startswith("{") else None)
    except (ValueError, RecursionError):
        return EMPTY


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def as_name(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value.isalnum() else " ".join(value.split()) or None
    if isinstance(value, dict):
        return Record(value).name("name", "id", "role", "value")
    if isinstance(value, list):
        return ", ".join(filter(None, map(as_name, value))) or None
    return as_name(as_text(value))


def as_flag(value: Any) -> bool | None:
    """True and false, also when they were saved as words or numbers."""
    if value is None or isinstance(value, bool):
        return value
    word = as_text(value).strip().casefold()
    return True if word in ("true", "yes", "1", "1.0") else False if word in ("false", "no", "0", "0.0") else None


def as_int(value: Any) -> int | None:
    if value is None:
        return None
    if type(value) is int:
        return value if abs(value) < 10**18 else None
    found = re.fullmatch(r"\s*(-?\d{1,18})(\.0+)?\s*", as_text(value))
    return int(found[1]) if found else None


def as_number(value: Any) -> float | None:
    """A finite number, also when it was saved as text."""
    with suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    return None


def as_time(value: Any) -> datetime | None:
    """Read a date and time, or a Unix time in any unit. Zero means unset. Raise ValueError rather than guess."""
    if isinstance(value, dict):  # as MongoDB, protobuf, Firestore and loguru save one
        value = Record(value).get("$date", "seconds", "timestamp") or value
    text = as_text(value).strip()
    if not text:
        return None
    if re.fullmatch(r"\d{1,22}(\.\d+)?", text):
        seconds = float(text)
        while seconds > 1e11:  # milli-, micro- or nanoseconds
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC) if seconds > 1e8 else None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _parse_written_time(text)


def utc(time: datetime) -> datetime:
    """A time that can be compared with any other. One without a zone is taken to be in UTC."""
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    """None unless both are known, and `end` is later."""
    seconds = (utc(end) - utc(start)).total_seconds() if start and end else 0
    return seconds if seconds > 0 else None


def are_newest_first(values: Iterable[Any]) -> bool:
    """Whether each time is earlier than the one before it."""
    with suppress(ValueError, TypeError):  # a time that cannot be read, or one with a zone beside one without
        return all(one and following and one > following for one, following in pairwise(map(as_time, values)))
    return False


def time_warning(error: ValueError) -> str:
    return f"A timestamp {error}, and was left out. Write it like 2025-01-31T14:05:00."


def _parse_written_time(text: str) -> datetime:
    from dateutil import parser

    year_first = bool(re.match(r"\d{4}", text))
    try:
        # The two results differ when day and month can be swapped, or when the date is missing.
        one = parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True)
        other = parser.parse(text, default=datetime(2001, 1, 1), ignoretz=True, dayfirst=not year_first)
    except (ArithmeticError, ValueError):
        raise ValueError("is not a date and time") from None
    if one != other:
        raise ValueError("is ambiguous")
    return one
