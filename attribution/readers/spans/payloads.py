"""What the spans of tools, agents and graphs record as their input and output."""

import json
from collections.abc import Iterator
from typing import Any

from attribution.readers.decoding.parse import decoded
from attribution.readers.drafting.blocks import content_text, gist
from attribution.readers.drafting.draft import Row
from attribution.readers.drafting.messages import read_message
from attribution.readers.fields import Record, as_flag, as_text
from attribution.readers.spans.prompts import (
    DEEPEST,
    HISTORY_KEYS,
    TASK_KEYS,
    WRAPPERS,
    has_a_role,
    read_prompt,
    read_requests,
)

_ANSWER = ("final_answer", "answer", "final_output", "final_result", "output", "result", "response", "raw")


def read_arguments(payload: Any) -> str:
    """A tool's arguments as JSON, without the wrapper that the tracer put around them."""
    value = decoded(payload)
    record = Record(value)
    if record.has("input_str"):
        value = record.get("inputs") or decoded(record.get("input_str"))
    elif record.has("args") and record.has("kwargs"):
        positional, named = record.items("args"), record.at("kwargs").raw
        if not (positional and named):
            value = named or (positional[0] if len(positional) == 1 else positional)
    elif record.has("input") and len(record.raw) == 1:
        inner = decoded(next(iter(record.raw.values())))
        value = inner if isinstance(inner, dict) else value
    elif record.get("type") == "tool_call":
        value = record.get("args")
    return as_text(value) if value not in ({}, []) else ""


def canonical(payload: Any) -> str:
    """The same for the same JSON, however it is spaced, ordered or wrapped in strings."""
    return json.dumps(decoded(payload) or {}, sort_keys=True, default=str)


def texts_in(arguments: str) -> Iterator[str]:
    """The ways in which a call's arguments are passed on to an agent: whole, or one text among them."""
    value = decoded(arguments)
    parts = [arguments, json.dumps(value), *value.values()] if isinstance(value, dict) else [value]
    return (part.strip() for part in parts if isinstance(part, str) and part.strip())


def read_tool_output(payload: Any) -> Row:
    """What a tool returned, with the id of its call and its error where the payload has them."""
    value = original = decoded(payload)
    record = Record(value)
    if record.has("output") and {*record.raw} <= {"output", "kwargs"}:
        value = record.raw.get("output")
        record = Record(value)
    if record.has("name") and record.has("response") and len(record.raw) <= 3:  # Gemini's function response
        value = record.get("response")
    if record.has("goto", "update"):  # a LangGraph command, whose last message answers the call
        value = [value, *record.at("update").items("messages")][-1]
    if has_a_role(value) and (result := read_message(value)[0]).kind == "tool":
        return result
    if documents := record.items("documents"):
        value = documents
    if isinstance(value, list) and value and all(Record(item).has("page_content") for item in value):
        return Row("tool", "tool", "\n\n".join(Record(item).text("page_content") or "" for item in value))
    if any(Record(block).has("type") for block in record.items("content")):  # an MCP result
        text = content_text(record.get("content"))
        return Row("tool", "tool", text, error=gist(text) if as_flag(record.get("is_error")) else None)
    as_written = value is original and isinstance(payload, str) and isinstance(value, dict)
    return Row("tool", "tool", payload if as_written else content_text(value) or as_text(value))


def read_task(payload: Any, depth: int = 0) -> str:
    """What an agent or a whole run was asked: text, the last message from the user, or a likely field."""
    value = decoded(payload)
    if isinstance(value, str) or depth > DEEPEST:
        return value.strip() if isinstance(value, str) else ""
    if isinstance(value, list) or has_a_role(value):
        return next(reversed(read_requests(read_prompt(value))), "")
    state = Record(value)
    places = (state.get(key) for key in (*TASK_KEYS, *HISTORY_KEYS, *WRAPPERS))
    return next(filter(None, (read_task(place, depth + 1) for place in places if place)), "")


def read_state_messages(payload: Any) -> list[Row]:
    """The messages in a graph's state, or in the update that a node made to it."""
    state = Record(decoded(payload))
    for wrapper in ("outputs", "output", "update"):
        state = state.at(wrapper) if state.at(wrapper).raw else state
    return read_prompt([message for message in state.items("messages") if has_a_role(message)])


def read_answer(payload: Any, depth: int = 0) -> str:
    """What an agent or a whole run gave back: text, a likely field, or the last message."""
    value = decoded(payload)
    if isinstance(value, str | int | float) or depth > DEEPEST:
        return as_text(value).strip()
    if has_a_role(value):
        return read_message(value)[-1].text.strip()
    if isinstance(value, list):
        return read_answer(value[-1], depth + 1) if value and has_a_role(value[-1]) else ""
    state = Record(value)
    places = (state.get(key) for key in (*_ANSWER, "messages", "outputs", "update"))
    return next(filter(None, (read_answer(place, depth + 1) for place in places if place is not None)), "")
