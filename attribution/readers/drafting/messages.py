"""The engine for logs that are lists of messages. One message becomes one step."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from attribution.core import Kind, Saw, ToolCall
from attribution.readers.drafting.blocks import (
    UNNAMED_TOOL,
    Block,
    content_text,
    is_item,
    read_blocks,
    read_call,
    read_error,
    read_result,
    thought,
)
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.envelope import TASK, read_envelope
from attribution.readers.drafting.threads import ASSISTANT, join_results, task_after_greeting
from attribution.readers.fields import NOTHING, Record, as_int, as_text, as_time, time_warning

LISTS = ("steps", "messages", "history", "chat_history", "conversation", "turns", "trajectory", "transcript", "log")
_RARER_LISTS = ("conversations", "dialogue", "traj", "items", "events", "state", "chat")
_PLAINLY_A_SPEAKER = ("role", "speaker", "agent", "agent_name", "from", "sender")
_WRAPPERS = ("request", "body", "metadata", "state", "values")
SPEAKER = ("speaker", "agent", "agent_name", "name", "sender", "from", "source", "author", "actor", "agent_id")
MESSAGE = ("message", "content", "text", "body", "msg", "utterance", "value", "response", "output", "parts")
_RECEIVER = ("receiver", "recipient", "to", "target")
_TIME = ("timestamp", "time", "created_at", "ts", "datetime", "date")
_CALLS = ("tool_calls", "tool_call", "function_call", "function_calls")
_OUTPUT = ("tool_output", "tool_outputs", "tool_result", "tool_results", "observation")
KINDS: dict[str, Kind] = {
    "user": "user",
    "human": "user",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
    "assistant": "agent",
    "agent": "agent",
    "ai": "agent",
    "model": "agent",
}
_SAMPLE = 50
_PERSON = re.compile(r"(?:user|human|admin|customer)(?:[ _]?proxy(?:[ _]?agent)?)?", re.IGNORECASE)
_ROLE_OF_TYPE = {"human": "user", "ai": "assistant", "model": "assistant", "request": "user", "response": "assistant"}


@dataclass
class Conversation:
    envelope: Record
    messages: list[Record]

    @cached_property
    def roles(self) -> set[str]:
        return {role(message) for message in self.messages}


def role(message: Record) -> str:
    return (message.name("role") or "").casefold()


def is_person(name: str) -> bool:
    """Whether a speaker's name is one that frameworks give to the person who set the task, or to a stand-in."""
    return bool(_PERSON.fullmatch(name))


def is_message(value: Any) -> bool:
    return _has_a_speaker_and_words(unwrap(value))


def _has_a_speaker_and_words(record: Record) -> bool:
    is_a_run = isinstance(record.get(*LISTS), list)
    is_a_setting = record.has("name") and record.has("value") and not record.has("role", "speaker", "agent", "from")
    return (
        not is_a_setting and record.has(*SPEAKER, "role") and record.has(*MESSAGE, *_CALLS, *_OUTPUT) and not is_a_run
    )


def find_conversation(document: Any) -> Conversation | None:
    """Find the messages: a bare list, a list under a usual key, or a header line followed by messages."""
    if isinstance(document, dict):
        candidates = list(_lists(Record(document), depth=2))
        if is_message(document) and unwrap(document).has("role", "speaker", "agent"):  # JSON Lines of one line
            candidates = [(NOTHING, [document])]
    elif isinstance(document, list) and document:
        headed = Record(document[0]).has(*TASK, "label") and not Record(document[0]).has(*LISTS, *MESSAGE)
        candidates = [(Record(document[0]), document[1:]) if headed else (NOTHING, document)]
    else:
        return None
    for envelope, rows in candidates:
        sample = [unwrap(row) for row in rows[:_SAMPLE]]
        if rows and sum(map(_has_a_speaker_and_words, sample)) * 2 >= len(sample):
            return Conversation(envelope, [*sample, *map(unwrap, rows[_SAMPLE:])])
    return None


def _lists(envelope: Record, depth: int) -> Iterator[tuple[Record, list[Any]]]:
    """Each list that may hold the messages, with all that surrounds it."""
    for key in LISTS + _RARER_LISTS:
        rows = envelope.get(key)
        if isinstance(rows, list) and (key in LISTS or unwrap(rows[0]).has(*_PLAINLY_A_SPEAKER)):
            yield envelope, rows
    for key in _WRAPPERS if depth else ():
        if (inner := envelope.at(key)).raw:
            yield from ((Record(envelope.raw | found.raw), rows) for found, rows in _lists(inner, depth - 1))


def read_conversation(
    conversation: Conversation, adjust: Callable[[Row, Record], None] | None = None, split: bool = False
) -> Draft:
    """Read every message as one step. `adjust` adds what one format knows about a row.

    With `split`, each tool result in a message is a step of its own, unless a label counts the messages.
    """
    draft = read_envelope(conversation.envelope)
    split = split and not (draft.label and draft.label.step is not None)
    for message in conversation.messages:
        rows = read_message(message, draft)
        for row in rows if split else [as_one(rows)]:
            if adjust:
                adjust(row, message)
            draft.rows.append(row)
    join_results(draft.rows)
    draft.task = draft.task or task_after_greeting(draft.rows)
    return draft


def read_message(value: Any, draft: Draft | None = None) -> list[Row]:
    """One message in any common shape, as at least one row: its author's, and one for each tool result in it.

    A row that the message does not name is called after its role: `user`, `assistant`, `system` or `tool`.
    `draft` takes the warnings, and is not added to.
    """
    draft = draft or Draft()
    message = unwrap(value)
    if responses := message.records("tool_responses"):  # AG2 joins the results into `content`, and keeps them here
        return [read_result(response) for response in responses]
    row = read_author(message, draft)
    content = message.raw if is_item(message) else message.get(*MESSAGE, "refusal")
    if parts := message.items("parts") or Record(content).items("parts"):
        content = [_bare(part) for part in parts]
    blocks: list[Block] = read_blocks(content)
    calls = message.items(*_CALLS) or message.at("additional_kwargs").items(*_CALLS)
    if row.kind == "tool" and not is_item(message) and not any(isinstance(b, Row) and b.call_id for b in blocks):
        blocks = [content_text(content)]  # whatever a tool returned is data, even if it looks like a call
    reasoning = thought(content_text(message.get("reasoning_content", "thinking"))) if row.kind == "agent" else ""
    row.write("\n".join(filter(None, [reasoning, *(block for block in blocks if isinstance(block, str))])))
    row.tool_calls = [read_call(call) for call in [*calls, *message.items("invalid_tool_calls")]]
    known = {call.id or call.name for call in row.tool_calls}  # LangChain keeps each call in the content as well
    row.tool_calls += [b for b in blocks if isinstance(b, ToolCall) and (b.id or b.name) not in known]
    if not message.has(*MESSAGE, *_CALLS, *_OUTPUT, "error", "role") and not is_item(message) and message.raw:
        row.write(as_text(message.raw))
        draft.warn("A step has no message under a known key, and is shown as its JSON.")
    outputs = [*message.items(*_OUTPUT), *(Record(call).get("output", "result", *_OUTPUT) for call in calls)]
    if output := "\n".join(filter(None, map(content_text, outputs))):
        row.add_output(output)
    others = [block for block in blocks if isinstance(block, Row)]
    for other in others:
        other.timestamp, other.parent = row.timestamp, row.parent
        if other.agent == UNNAMED_TOOL and row.kind == "tool":
            other.agent = row.agent
    if others and not row.text.strip() and not row.tool_calls:
        return others
    row.error = None if others else read_error(message, output or row.text)
    return [row, *others] if row.kind == "agent" else [*others, row]


def _bare(part: Any) -> Any:
    """Gemini's parts have no type, and gain fields with each release."""
    fields = Record(part)
    is_text = fields.get("text") and not fields.has("type", "part_kind") and not fields.get("thought")
    return fields.get("text") if is_text else part


def unwrap(value: Any) -> Record:
    """Take a message out of its wrapper, and give it a `role` where its type or class stands for one."""
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and value[0] in KINDS:
        value = {"type": value[0], "content": value[1]}
    message = value if isinstance(value, Record) else Record(value if isinstance(value, dict) else {"text": value})
    kind = message.get("type", "kind")
    if message.has("lc") and message.has("kwargs"):
        kind = [None, *message.items("id")][-1]
        message = Record({"type": kind} | message.at("kwargs").raw)
    elif len(message.raw) == 2 and kind and message.at("data").has("content"):
        message = Record({"type": kind} | message.at("data").raw)
    elif (inner := message.at("message")).has("role") and inner.has("content", "parts", *_CALLS):
        message = Record({key: item for key, item in message.raw.items() if item is not inner.raw} | inner.raw)
    if message.get("role") or not isinstance(kind, str):
        return message
    word = kind.casefold().removesuffix("chunk").removesuffix("message")
    if word in KINDS or (word in _ROLE_OF_TYPE and message.has("parts")):
        return Record(message.raw | {"role": _ROLE_OF_TYPE.get(word, word)})
    return message


def as_one(rows: list[Row]) -> Row:
    """Join the rows of one message, for logs whose labels count messages."""
    if len(rows) == 1:
        return rows[0]
    own = next((row for row in rows if row.kind != "tool"), rows[0])
    for row in rows:
        if row is not own:
            own.add_output(row.text, row.agent)
            own.error = own.error or row.error
    own.call_id = None
    return own


def read_time(value: Any, draft: Draft) -> datetime | None:
    try:
        return as_time(value)
    except ValueError as error:
        draft.warn(time_warning(error))
        return None


def read_author(message: Record, draft: Draft) -> Row:
    """A row with all that the message tells but its content."""
    speaker = (message.name("agent") or ASSISTANT) if is_item(message) else _speaker(message)
    if not speaker:
        draft.warn("A step names no speaker, and is shown as 'unknown'.")
    row = Row(
        agent=speaker or "unknown",
        kind=_kind(message, speaker or ""),
        recipient=message.name(*_RECEIVER),
        call_id=None if is_item(message) else message.text("tool_call_id", "call_id"),
        parent=as_int(message.get("parent")),
        timestamp=read_time(message.get(*_TIME), draft),
    )
    if message.get("saw") is not None:
        seen = message.at("saw").items("steps") if message.at("saw").raw else message.items("saw")
        steps = tuple(i for i in map(as_int, seen) if i is not None and 0 <= i < len(draft.rows))
        row.saw = Saw(steps=steps, system_prompt=message.at("saw").text("system_prompt"))
    return row


def _speaker(message: Record) -> str | None:
    name = message.name(*SPEAKER)
    if name and not (name == "None" and message.has("role")):  # a null that was saved with str()
        return name
    return ASSISTANT if role(message) in ("model", "ai") else message.name("role")


def _kind(message: Record, speaker: str) -> Kind:
    for word in (message.name("kind"), message.name("role"), speaker):
        if kind := KINDS.get((word or "").casefold()):
            return kind
    return "agent"
