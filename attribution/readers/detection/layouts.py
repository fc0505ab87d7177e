"""Other ways to lay a list of steps out in JSON, each turned into the usual list of objects."""

import re
from itertools import pairwise
from typing import Any

from attribution.readers.detection.shapes import are_records
from attribution.readers.drafting.conversation import LISTS
from attribution.readers.drafting.envelope import ANSWER_KEYS, TASK
from attribution.readers.drafting.messages import AGENT, KINDS, MESSAGE
from attribution.readers.fields import Record, is_one_of

_ROUND = ("round", "round_number", "round_id", "turn", "phase", "stage")
_OF_A_RUN = (*ANSWER_KEYS, "id", "run_id", "task_id", "session_id", "conversation_id")
_NAME = re.compile(r"[^\W\d][\w.-]{0,39}(?: [A-Z\d][\w.-]{0,20}){0,2}")


def as_usual(value: Any, named: bool) -> Any:
    """The value itself, unless it has one of these layouts. A file that the user named is trusted further."""
    if isinstance(value, list):
        return _from_rounds(value) or _last_snapshot(value) or (named and _from_pairs(value)) or value
    if not isinstance(value, dict):
        return value
    if rows := _from_columns(value):
        return rows
    record = Record(value)
    given = record.get(*LISTS, "rounds", "phases", "stages")
    if isinstance(given, dict):
        steps = _from_columns(given) or _from_numbers(given)
    else:
        steps = _from_rounds(given) or _from_pairs(given) if isinstance(given, list) else None
    return {key: item for key, item in value.items() if item is not given} | {"steps": steps} if steps else value


def _from_columns(value: dict[str, Any]) -> list[Any] | None:
    """A data frame as `to_json` or `to_dict` gives it: by column, or split into headings and rows."""
    headings, rows = value.get("columns"), value.get("data")
    if isinstance(headings, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, headings), row, strict=False)) for row in rows]
    record = Record(value)
    if not (record.has(*AGENT, "role", "sender") and record.has(*MESSAGE)) and not record.at(*LISTS).has("0"):
        return None
    columns = [_from_numbers(column) if isinstance(column, dict) else column for column in value.values()]
    whole = [column for column in columns if isinstance(column, list) and column]
    if len(whole) < max(2, len(columns)) or len(set(map(len, whole))) > 1:
        return None
    return [dict(zip(value, cells, strict=True)) for cells in zip(*whole, strict=True)]


def _from_numbers(value: dict[str, Any]) -> list[Any] | None:
    """An object with a number for each key."""
    return list(value.values()) if all(key.isdecimal() for key in value) else None


def _from_rounds(items: list[Any]) -> list[Any] | None:
    """The messages of a debate, which come in a list for each round."""
    steps = []
    for item in map(Record, items):
        messages = item.get(*LISTS, "responses")
        if not item.has(*_ROUND) or item.has(*TASK, *_OF_A_RUN, *AGENT) or not are_records(messages):
            return None
        steps += messages
    return steps


def _last_snapshot(items: list[Any]) -> Any:
    """A state that was saved after each step holds all the messages so far."""
    for earlier, later in pairwise(map(Record, items)):
        before, after = earlier.get("messages"), later.get("messages")
        if not (isinstance(before, list) and isinstance(after, list)) or later.has(*_OF_A_RUN, "response", "choices"):
            return None
        if len(after) <= len(before) or after[: len(before)] != before:
            return None
    return items[-1] if len(items) > 1 else None


def _from_pairs(items: list[Any]) -> list[Any] | None:
    """`["Planner", "Book it."]` or `{"Planner": "Book it."}` for each step."""
    steps = []
    for item in items:
        match next(iter(item.items())) if isinstance(item, dict) and len(item) == 1 else item:
            case [str() as name, str() as text] if _NAME.fullmatch(name) and not is_one_of(name, *MESSAGE):
                steps.append({"speaker": name, "message": text})
            case _:
                return None
    names = {step["speaker"] for step in steps}
    are_messages = isinstance(items[0], list) and names <= KINDS.keys() if items else False  # as LangChain takes them
    in_sentences = sum(" " in step["message"] for step in steps) * 2 >= len(steps)
    return steps if len(names) > 1 and in_sentences and not are_messages else None
