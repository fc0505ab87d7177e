"""One message, in any common shape, to the rows that it makes."""

import re
from datetime import datetime
from typing import Any

from attribution.core import Kind, Saw, ToolCall, one_line
from attribution.readers.builder.blocks import (
    UNNAMED_TOOL,
    Block,
    content_text,
    is_invocation,
    is_item,
    read_blocks,
    read_call,
    read_error,
    read_result,
    thought,
)
from attribution.readers.builder.links import ASSISTANT
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_int, as_text, as_time, is_one_of, time_warning
from attribution.readers.text import nested

AGENT = ("speaker", "agent", "agent_name")
SPEAKER = (
    *(*AGENT, "name", "sender", "from", "source", "author", "actor", "agent_id"),
    *("from_agent", "sender_name", "author_name", "role_name"),
)
MESSAGE = ("message", "content", "text", "body", "msg", "utterance", "value", "response", "output", "parts")
DEEDS = ("thought", "action", "tool", "tool_name")
"""What a step may have in place of a message."""
_DETAILS = ("details", "detail", "description", "reply", "completion")
_BLOCK_LISTS = ("blocks", "contents", "items")
_RECEIVER = ("receiver", "recipient", "to", "target", "to_agent")
TIME = ("timestamp", "time", "created_at", "ts", "datetime", "date", "asctime")
CALLS = ("tool_calls", "tool_call", "function_call", "function_calls")
OUTPUT = ("tool_output", "tool_outputs", "tool_result", "tool_results", "observation")
_ARGUMENTS = ("arguments", "args", "tool_args", "tool_arguments", "tool_input", "action_input", "parameters")
_RESULT_EVENTS = ("tool_result", "tool_response", "tool_output", "tool_end")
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
_PERSON = re.compile(r"(?:user|human|admin|customer)(?:[ _]?proxy(?:[ _]?agent)?)?", re.IGNORECASE)
_ROLE_ENUM = re.compile(r"\w*Role\.(USER|ASSISTANT|SYSTEM|TOOL)")
_ROLE_OF_TYPE = {"human": "user", "ai": "assistant", "model": "assistant", "request": "user", "response": "assistant"}


def role(message: Record) -> str:
    return (message.name("role") or "").casefold()


def is_person(name: str) -> bool:
    """Whether a speaker's name is one that frameworks give to the person who set the task, or to a stand-in."""
    return bool(_PERSON.fullmatch(name))


def read_message(value: Any, draft: RunBuilder | None = None) -> list[StepBuilder]:
    """One message in any common shape, as at least one row: its author's, and one for each tool result in it.

    A row that the message does not name is called after its role: `user`, `assistant`, `system` or `tool`.
    `draft` takes the warnings, and is not added to.
    """
    draft = draft or RunBuilder()
    message = unwrap(value)
    if responses := message.records("tool_responses"):  # AG2 joins the results into `content`, and keeps them here
        return [read_result(response) for response in responses]
    if len(replies := _replies_in_parts(message)) > 1:
        return [row for parts in replies for row in read_message(message.raw | {"parts": parts}, draft)]
    row = read_author(message, draft)
    blocks = _blocks(message, row.kind)
    row.write("\n".join(block for block in blocks if block and isinstance(block, str)))
    calls = _calls(message, row.kind)
    row.tool_calls = [read_call(call) for call in [*calls, *message.items("invalid_tool_calls")]]
    known = {call.id or call.name for call in row.tool_calls}  # LangChain keeps each call in the content as well
    row.tool_calls += [b for b in blocks if isinstance(b, ToolCall) and (b.id or b.name) not in known]
    if message.raw and not message.has(*MESSAGE, *CALLS, *OUTPUT, "error", "role") and not is_item(message):
        _note_unread(message, row, draft)
    outputs = [*message.items(*OUTPUT), *(Record(call).get("output", "result", *OUTPUT) for call in calls)]
    if output := "\n".join(filter(None, map(content_text, outputs))):
        row.add_output(output)
    others = [block for block in blocks if isinstance(block, StepBuilder)]
    if not others:
        row.error = read_error(message, output or row.text)
        return [row]
    for other in others:
        other.timestamp, other.parent = row.timestamp, row.parent
        if other.agent == UNNAMED_TOOL and row.kind == "tool":
            other.agent = row.agent
    if not row.text.strip() and not row.tool_calls:
        return others
    return [row, *others] if row.kind == "agent" else [*others, row]


def _replies_in_parts(message: Record) -> list[list[Any]]:
    """Vercel's AI SDK keeps a whole turn in one message: what follows a tool's result is the model's next reply."""
    replies: list[list[Any]] = [[]]
    for part in message.items("parts"):
        if replies[-1] and is_invocation(Record(replies[-1][-1])) and not is_invocation(Record(part)):
            replies.append([])
        replies[-1].append(part)
    return replies


def _deeds(message: Record) -> list[Any]:
    """What a step with no message says that it did. The name and result of a call are read with the call."""
    action = None if message.has(*_ARGUMENTS) else message.get("action")
    result = None if _calls(message, "agent") else message.get("result")
    return [said for said in (action, message.get(*_DETAILS), result) if said is not None]


def _blocks(message: Record, kind: Kind) -> list[Block]:
    """A message's content, after its reasoning."""
    if is_item(message):
        blocks = read_blocks(message.raw)
    else:
        content = message.get(*MESSAGE, "refusal")
        if parts := message.items("parts") or Record(content).items("parts"):
            content = [_bare(part) for part in parts]
        elif not message.has(*MESSAGE, "refusal"):
            content = _deeds(message)
        blocks = read_blocks(content)
        if kind == "tool" and not any(isinstance(block, StepBuilder) and block.call_id for block in blocks):
            blocks = [content_text(content)]  # whatever a tool returned is data, even if it looks like a call
    reasoning = message.get("reasoning_content", "thinking") if kind == "agent" else None
    if not reasoning and kind == "agent" and message.has(*AGENT) and not is_item(message):
        reasoning = message.text("thought", "reasoning")
    return [thought(content_text(reasoning)), *blocks] if reasoning else blocks


def _note_unread(message: Record, row: StepBuilder, draft: RunBuilder) -> None:
    """A step with no message may have its words under a key that is not known."""
    if not row.text and not row.tool_calls:
        row.write(as_text(message.raw))
        draft.warn("A step has no message under a known key, and is shown as its JSON.")
        return
    for key, value in message.raw.items():
        is_prose = isinstance(value, str) and value.count(" ") > 2
        if is_prose and not is_one_of(key, *SPEAKER, *DEEDS, *_DETAILS, *_ARGUMENTS, "input", "result", "reasoning"):
            draft.warn(
                f"The text under {one_line(key, 40)!r} was left out. To read it, map it with --column text=NAME."
            )


def _calls(message: Record, kind: Kind) -> list[Any]:
    """Those in a list, which may be JSON in a string, or else the one call whose fields are the step's own."""
    calls = nested(message.get(*CALLS) or message.at("additional_kwargs").get(*CALLS))
    if calls:
        return calls if isinstance(calls, list) else [calls]
    name = message.get("tool", "tool_name") or (message.get("action") if message.has(*_ARGUMENTS) else None)
    if kind != "agent" or not isinstance(name, str) or is_item(message):
        return []
    return [{"name": name, "arguments": message.get(*_ARGUMENTS, "input"), "result": message.get("result")}]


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
    elif (inner := message.at("message")).has("role") and inner.has("content", "parts", *CALLS):
        message = Record({key: item for key, item in message.raw.items() if item is not inner.raw} | inner.raw)
    elif not message.has(*SPEAKER, "role"):
        message = _out_of_an_event(message)
    if message.has("role"):
        message = _with_usual_fields(message)
    elif message.has(*AGENT):
        message = _from_an_agents_event(message)
    if message.get("role") or not isinstance(kind, str):
        return message
    word = kind.casefold().removesuffix("chunk").removesuffix("message")
    if word in KINDS or (word in _ROLE_OF_TYPE and message.has("parts")):
        return Record(message.raw | {"role": _ROLE_OF_TYPE.get(word, word)})
    return message


def _out_of_an_event(event: Record) -> Record:
    """An event or a logger's record may keep the speaker one level down, with the message or apart from it."""
    for key in ("data", "payload", "record", "extra", "metadata"):
        inner = event.at(key)
        if inner.has(*AGENT, "role") or inner.at("extra").has(*AGENT):
            outer = {name: item for name, item in event.raw.items() if item is not inner.raw}
            return Record(outer | inner.raw | inner.at("extra").raw)
    return event


def _with_usual_fields(message: Record) -> Record:
    """Some frameworks have their own key for a message's blocks, and some save its role as an enum's name."""
    if not message.has(*MESSAGE) and isinstance(blocks := message.get(*_BLOCK_LISTS), list):
        message = Record(message.raw | {"content": blocks})
    if isinstance(given := message.get("role"), str) and "Role." in given and (enum := _ROLE_ENUM.fullmatch(given)):
        message = Record(message.raw | {"role": enum[1].lower()})
    return message


def _from_an_agents_event(event: Record) -> Record:
    """A tool's result that is logged under the agent that called it, or a model's whole response in place of text."""
    if event.get("type", "event", "event_type") in _RESULT_EVENTS:
        tool = event.name("tool", "tool_name", "name")
        fields = {key: event.get(key) for key in ("tool_call_id", "call_id", "error", "is_error", "status")}
        fields |= {"role": "tool", "name": tool, "content": event.get(*MESSAGE, "result", *OUTPUT)}
        return Record(fields | {"timestamp": event.get(*TIME)}) if tool else event
    response = event.at(*MESSAGE)
    if choices := response.records("choices"):
        rest = {key: item for key, item in event.raw.items() if item is not response.raw}
        return Record(rest | choices[0].at("message").raw) if choices[0].at("message").raw else event
    return event


def as_one(rows: list[StepBuilder]) -> StepBuilder:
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


def read_time(value: Any, draft: RunBuilder) -> datetime | None:
    try:
        return as_time(value)
    except ValueError as error:
        draft.warn(time_warning(error))
        return None


def read_author(message: Record, draft: RunBuilder) -> StepBuilder:
    """A row with all that the message tells but its content."""
    speaker = (message.name("agent") or ASSISTANT) if is_item(message) else _speaker(message)
    if not speaker:
        draft.warn("A step names no speaker, and is shown as 'unknown'.")
    row = StepBuilder(
        agent=speaker or "unknown",
        kind=_kind(message, speaker or ""),
        recipient=message.name(*_RECEIVER),
        call_id=None if is_item(message) else message.text("tool_call_id", "call_id"),
        parent=as_int(message.get("parent")),
        timestamp=read_time(message.get(*TIME), draft),
    )
    if message.get("saw") is not None:
        seen = message.at("saw").items("steps") if message.at("saw").raw else message.items("saw")
        steps = tuple(i for i in map(as_int, seen) if i is not None and 0 <= i < len(draft.steps))
        row.saw = Saw(steps=steps, system_prompt=message.at("saw").text("system_prompt"))
    return row


def _speaker(message: Record) -> str | None:
    if message.has("tool_name", "author_name") and role(message) == "tool":  # the author is the agent that called it
        return message.name("name", "tool_name") or UNNAMED_TOOL
    name = message.name(*SPEAKER)
    if not name and KINDS.get(role(message)) == "agent":
        name = message.at("metadata", "meta").name(*AGENT)
    if name and not (name == "None" and message.has("role")):  # a null that was saved with str()
        return name
    return ASSISTANT if role(message) in ("model", "ai") else message.name("role")


def _kind(message: Record, speaker: str) -> Kind:
    for word in (message.name("kind"), message.name("role"), speaker):
        if kind := KINDS.get((word or "").casefold()):
            return kind
    return "agent"
