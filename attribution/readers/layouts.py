"""How a log can lie in JSON that no format knows as it is, and data that only resembles a log.

It may be saved by column or by round, inside a notebook or a field, or as a stream of another tool's events.
"""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from attribution.readers.builder.blocks import UNNAMED_TOOL, is_bare_block
from attribution.readers.builder.conversation import LISTS, is_message
from attribution.readers.builder.messages import AGENT, KINDS, MESSAGE, event_type, unwrap
from attribution.readers.builder.metadata import ANSWER_KEYS, GRADE, TASK
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.decode_and_parse import nested
from attribution.readers.fields import Record, as_text, is_one_of

_OUTPUT_KEYS = ("stdout", "stderr", "console", "log", "logs", "output", "transcript", "conversation", "history", "text")
_ROUND = ("round", "round_number", "round_id", "turn", "phase", "stage")
_RUN_FIELDS = {*ANSWER_KEYS, "id", "run_id", "task_id", "session_id", "conversation_id"} - {*GRADE}
"""A round or a saved state may have a score of its own."""
_NAME = re.compile(r"[^\W\d][\w.-]{0,39}(?: [A-Z\d][\w.-]{0,20}){0,2}")

_SAMPLE = 200
_WORK = re.compile(r"tool|call|exec|command|shell|function|action|delta|chunk|message|text|prompt", re.IGNORECASE)
"""An event of such a type is something that was said or done, so a run is not whole without it."""
_MOST_FAULTS = 0.25


def normalize_layout(value: Any, named: bool) -> Any:
    """Turn other layouts of steps into a list of objects, or else return the value itself.

    A bare list of pairs counts only in a file that the user `named`, as much other data looks the same.
    """
    if isinstance(value, list):
        return _from_rounds(value) or _last_snapshot(value) or (named and _from_pairs(value)) or value
    if not isinstance(value, dict):
        return value
    if rows := _from_columns(value):
        return rows
    record = Record(value)
    listed = record.get(*LISTS, "rounds", "phases", "stages")
    if isinstance(listed, dict):
        steps = _from_columns(listed) or _from_numbered_keys(listed)
    else:
        steps = _from_rounds(listed) or _from_pairs(listed) if isinstance(listed, list) else None
    return {key: item for key, item in value.items() if item is not listed} | {"steps": steps} if steps else value


def are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def may_hold_runs(value: Any) -> bool:
    """Whether a nested value is worth searching. Lists of names and values, as in settings files, are not."""
    if isinstance(value, dict):
        return any(isinstance(item, dict | list) or "\n" in as_text(item) for item in islice(value.values(), 200))
    if not isinstance(value, list) or not value:
        return False
    first = Record(value[0])
    is_nested = any(isinstance(first.get(key), list) for key in (*LISTS, "traj", "events", "spans"))
    is_list_of_lists = isinstance(value[0], list) and may_hold_runs(value[0])
    return is_nested or is_list_of_lists or first.has("role", "speaker", "agent", "content", "type", "span_id")


def only_looks_plain(value: Any, builder: RunBuilder, named: bool) -> bool:
    """Whether the plain format, which takes any record with a name and a value, has read data that is no log."""
    if isinstance(value, dict):  # a line of JSON Lines by itself, or a file of settings
        return not named and not Record(value).has(*LISTS, "speaker", "agent", "content", "message")
    first, speakers = Record(value[0]), [step.agent for step in builder.steps]
    if not first.has("name", "author", "source") or first.has("speaker", "agent", "agent_name", "role", "sender"):
        return False
    if first.has("content", "message") or not first.has("value", "body", "text"):
        return False
    takes_turns = len(set(speakers)) < len(speakers)
    return first.has("value") or not (named or takes_turns)


def is_notebook(value: Any) -> bool:
    """A notebook that was cut off has lost its `nbformat`, which comes last."""
    cells = value.get("cells") if isinstance(value, dict) else None
    return isinstance(cells, list) and ("nbformat" in value or Record(cells[0] if cells else None).has("cell_type"))


def cell_outputs(notebook: Any) -> list[str]:
    """What each cell printed, for the cells that did."""
    cells = (Record(cell).items("outputs") for cell in Record(notebook).items("cells"))
    return [text for outputs in cells if (text := "".join(_output_text(Record(output)) for output in outputs)).strip()]


def returned_values(notebook: Any) -> list[str]:
    """The reprs of the values that cells returned."""
    outputs = (Record(output) for cell in Record(notebook).items("cells") for output in Record(cell).items("outputs"))
    return [_join_strings(output.at("data").items("text/plain")) for output in outputs if output.at("data").raw]


def long_texts(value: Any, depth: int = 3) -> Iterator[tuple[str, bool]]:
    """Each string of several lines in an object, and whether its key says that it is a program's output."""
    for key, item in Record(value).raw.items():
        if isinstance(item, str) and "\n" in item.strip():
            yield item, is_one_of(key, *_OUTPUT_KEYS)
        elif isinstance(item, list):
            if is_one_of(key, *_OUTPUT_KEYS, "messages", "steps", "events") and (text := _join_log_lines(item)):
                yield text, True
        elif depth:
            yield from long_texts(item, depth - 1)


def _from_columns(value: dict[str, Any]) -> list[Any] | None:
    """A data frame as `to_json` or `to_dict` gives it: by column, or split into headings and rows."""
    headings, rows = value.get("columns"), value.get("data")
    if isinstance(headings, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, headings), row, strict=False)) for row in rows]
    record = Record(value)
    if not (record.has(*AGENT, "role", "sender") and record.has(*MESSAGE)) and not record.at(*LISTS).has("0"):
        return None
    columns = [_from_numbered_keys(column) if isinstance(column, dict) else column for column in value.values()]
    filled = [column for column in columns if isinstance(column, list) and column]
    if len(filled) < max(2, len(columns)) or len(set(map(len, filled))) > 1:
        return None
    return [dict(zip(value, cells, strict=True)) for cells in zip(*filled, strict=True)]


def _from_numbered_keys(value: dict[str, Any]) -> list[Any] | None:
    """The values of an object whose keys are all numbers."""
    return list(value.values()) if all(key.isdecimal() for key in value) else None


def _from_rounds(items: list[Any]) -> list[Any] | None:
    """The messages of a debate, which come in a list for each round."""
    steps = []
    for item in map(Record, items):
        messages = item.get(*LISTS, "responses")
        if not item.has(*_ROUND) or item.has(*TASK, *_RUN_FIELDS, *AGENT) or not are_records(messages):
            return None
        steps += messages
    return steps


def _last_snapshot(items: list[Any]) -> Any:
    """The last of a list of states that were saved after each step: it has all the messages."""
    for earlier, later in pairwise(map(Record, items)):
        before, after = earlier.get("messages"), later.get("messages")
        if not (isinstance(before, list) and isinstance(after, list)) or later.has(*_RUN_FIELDS, "response", "choices"):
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


def _join_log_lines(items: list[Any]) -> str | None:
    """The text that was saved line by line: as strings, or as the records of a container's or a cloud's logger."""
    lines = []
    for item in items:
        line = item if isinstance(item, str) else Record(item).get("log", "message", "text_payload")
        if not isinstance(line, str):
            return None
        lines.append(line.removesuffix("\n"))
    return "\n".join(lines) if len(lines) > 1 else None


def _output_text(output: Record) -> str:
    if output.text("output_type") == "error":
        return f"\n{output.text('ename')}: {output.text('evalue') or ''}\n"
    return _join_strings(output.items("text"))


def _join_strings(lines: list[Any]) -> str:
    return "".join(line for line in lines if isinstance(line, str))


def find_event_stream(value: Any) -> list[dict[str, Any]]:
    """The records of a list, bare or under a usual key, if they have several types and differ in shape."""
    records = value if isinstance(value, list) else Record(value).get("events", *LISTS)
    if not isinstance(records, list) or not are_records(sample := records[:_SAMPLE]):
        return []
    are_typed = sum(bool(_type(record)) for record in sample) >= 0.8 * len(sample)
    are_runs = any(isinstance(Record(record).get(*LISTS), list) for record in sample[:2])
    if not are_typed or are_runs or len(event_types(sample)) < 2 or len(set(map(_shape, sample))) < 2:
        return []
    return [record for record in records if isinstance(record, dict)]


def event_types(events: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_type, events))))


def events_read_well(events: list[dict[str, Any]], runs: list[RunBuilder]) -> bool:
    """Whether the runs that a generic format made of the events have real speakers and messages, and lack no work."""
    steps = [step for run in runs for step in run.steps]
    if not steps or len(steps) <= len(runs) < len(events) - 2:  # one step alone may have a header and a result
        return False
    records = [unwrap(event) for event in events]
    not_speakers = {"unknown", *event_types(events)} - {*KINDS, UNNAMED_TOOL} - {r.name(*AGENT) for r in records}
    names_agents = any(record.has(*AGENT, "role", "sender", "from") for record in records)
    unread = sum(bool(_WORK.search(event_type(r) or "")) and not (is_message(r) or is_bare_block(r)) for r in records)
    unread = min(unread, max(0, len(events) - len(steps)))
    faults = sum(step.agent in not_speakers or not _says_something(step, names_agents) for step in steps)
    return faults + unread <= _MOST_FAULTS * (len(steps) + unread)


def _says_something(step: StepBuilder, names_agents: bool) -> bool:
    """An agent may answer in JSON, but not with an event or a block that nothing could read."""
    if step.kind == "tool" or step.tool_calls or step.error:
        return True
    if isinstance(value := nested(step.text), dict):
        return names_agents and not event_type(Record(value))
    return bool(step.text.strip())


def _type(event: dict[str, Any]) -> str | None:
    record = Record(event)
    return event_type(record) or event_type(record.at("event", "message", "msg", "payload", "data"))


def _shape(value: Any, depth: int = 3) -> Any:
    """An object's keys, with those of the objects in it."""
    if not isinstance(value, dict) or not depth:
        return None
    return frozenset((key, _shape(item, depth - 1)) for key, item in value.items() if item is not None)
