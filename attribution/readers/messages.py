"""The engine for logs that are lists of messages. One message becomes one step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from attribution.core import Kind, Saw, ToolCall
from attribution.readers.draft import Draft, Row
from attribution.readers.envelope import TASK, read_envelope
from attribution.readers.fields import Record, as_flag, as_int, as_text, as_time
from attribution.readers.noise import replace_blobs

LISTS = ("steps", "messages", "history", "chat_history", "conversation", "turns", "trajectory", "transcript", "log")
SPEAKER = ("speaker", "agent", "agent_name", "name", "sender", "from", "source", "author", "actor", "agent_id")
MESSAGE = ("message", "content", "text", "body", "msg", "utterance", "value", "response", "output")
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
}


@dataclass
class Conversation:
    envelope: Record
    messages: list[Record]

    @property
    def roles(self) -> set[str]:
        return {role(message) for message in self.messages}


def role(message: Record) -> str:
    return (message.name("role") or "").casefold()


def is_message(value: Any) -> bool:
    record = Record(value)
    is_a_run = isinstance(record.get(*LISTS), list)
    return record.has(*SPEAKER, "role") and record.has(*MESSAGE, *_CALLS, *_OUTPUT) and not is_a_run


def find_conversation(document: Any) -> Conversation | None:
    """Find the messages: a bare list, a list under a usual key, or a header line followed by messages."""
    if isinstance(document, dict):
        envelope = Record(document)
        candidates = [value for key in LISTS if isinstance(value := envelope.get(key), list)]
        if is_message(document) and envelope.has("role", "speaker", "agent"):  # JSON Lines of one line
            envelope, candidates = Record(None), [[document]]
    elif isinstance(document, list) and document:
        headed = Record(document[0]).has(*TASK, "label") and not Record(document[0]).has(*LISTS, *MESSAGE)
        envelope = Record(document[0] if headed else None)
        candidates = [document[1:] if headed else document]
    else:
        return None
    for rows in candidates:
        sample = rows[:50]
        if rows and sum(map(is_message, sample)) * 2 >= len(sample):
            return Conversation(envelope, [Record(row if isinstance(row, dict) else {"text": row}) for row in rows])
    return None


def read_conversation(conversation: Conversation, adjust: Callable[[Row, Record], None] | None = None) -> Draft:
    """Read every message. `adjust` adds what one format knows about a row."""
    draft = read_envelope(conversation.envelope)
    tools: dict[str, str] = {}
    for message in conversation.messages:
        row = _row(message, draft)
        tools.update({call.id: call.name for call in row.tool_calls if call.id})
        if row.kind == "tool" and not message.name(*SPEAKER):
            row.agent = tools.get(row.call_id or "", row.agent)
        if adjust:
            adjust(row, message)
        draft.rows.append(row)
    return draft


def content_text(content: Any) -> str:
    """The text of a message's content, be it a string, a list of blocks or an object."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(content_text, content)))
    block = Record(content)
    kind = block.text("type") or ""
    if any(medium in kind for medium in ("image", "audio", "file", "document")):
        return f"[{kind.removeprefix('input_').removesuffix('_url')}]"
    if (kind or set(block.raw) <= {"text", "content", "role"}) and block.has("text", "content", "refusal"):
        return content_text(block.get("text", "content", "refusal"))
    return as_text(content)


def read_call(value: Any) -> ToolCall:
    call = Record(value)
    function = call.at("function") if call.at("function").raw else call
    name = function.name("name", "tool", "tool_name", "function") or (value if isinstance(value, str) else "tool")
    arguments = as_text(function.get("arguments", "args", "input", "parameters", "params", "tool_input"))
    return ToolCall(name=name, arguments=replace_blobs(arguments), id=call.text("id", "call_id", "tool_call_id"))


def _row(message: Record, draft: Draft) -> Row:
    speaker = message.name(*SPEAKER, "role")
    if not speaker:
        draft.warn("A step names no speaker, and is shown as 'unknown'.")
    calls = message.items(*_CALLS)
    row = Row(
        agent=speaker or "unknown",
        kind=_kind(message, speaker or ""),
        text=content_text(message.get(*MESSAGE, "refusal")),
        recipient=message.name(*_RECEIVER),
        tool_calls=[read_call(call) for call in calls],
        call_id=message.text("tool_call_id", "call_id"),
        parent=as_int(message.get("parent")),
    )
    if not message.has(*MESSAGE, *_CALLS, *_OUTPUT, "error") and message.raw:
        row.text = as_text(message.raw)
        draft.warn("A step has no message under a known key, and is shown as its JSON.")
    outputs = [*message.items(*_OUTPUT), *(Record(call).get("output", "result", *_OUTPUT) for call in calls)]
    if output := content_text(outputs):
        row.add_output(output)
    error = message.get("error", "is_error")
    if error is not None and as_flag(error) is not False:
        row.error = (output or row.text or "error")[:300] if as_flag(error) else as_text(error)
    if message.get("saw") is not None:
        seen = message.at("saw").items("steps") if message.at("saw").raw else message.items("saw")
        steps = tuple(i for i in map(as_int, seen) if i is not None and 0 <= i < len(draft.rows))
        row.saw = Saw(steps=steps, system_prompt=message.at("saw").text("system_prompt"))
    try:
        row.timestamp = as_time(message.get(*_TIME))
    except ValueError as error:
        draft.warn(f"A timestamp {error}, and was left out. Write it like 2025-01-31T14:05:00.")
    return row


def _kind(message: Record, speaker: str) -> Kind:
    for word in (message.name("kind"), message.name("role"), speaker):
        if kind := KINDS.get((word or "").casefold()):
            return kind
    return "agent"
