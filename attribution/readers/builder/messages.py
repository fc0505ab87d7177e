"""Reading one message, in any common shape, as steps."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from attribution.core import Kind, Saw, ToolCall, one_line
from attribution.readers.builder import blocks
from attribution.readers.builder.links import ASSISTANT
from attribution.readers.builder.metadata import GRADE
from attribution.readers.builder.run import TIME, RunBuilder, StepBuilder
from attribution.readers.builder.usage import USAGE_KEYS, find_usage
from attribution.readers.decode_and_parse import nested
from attribution.readers.fields import Record, as_int, as_name, as_text, as_time, is_one_of

AGENT = ("speaker", "agent", "agent_name")
SPEAKER = (
    *(*AGENT, "name", "sender", "from", "source", "author", "actor", "agent_id"),
    *("from_agent", "sender_name", "author_name", "role_name"),
)
MESSAGE = ("message", "content", "text", "body", "msg", "utterance", "value", "response", "output", "parts")
ACTIONS = ("thought", "action", "tool", "tool_name")
"""What a step may have in place of a message."""
_SPEAKER_AND_TEXT = ("role", "name", *AGENT, "content", "text")
_DETAILS = ("details", "detail", "description", "reply", "completion")
_BLOCK_LISTS = ("blocks", "contents", "items")
_RECEIVER = ("receiver", "recipient", "to", "target", "to_agent")
CALLS = ("tool_calls", "tool_call", "function_call", "function_calls")
OUTPUT = ("tool_output", "tool_outputs", "tool_result", "tool_results", "observation")
CONTENT = (*MESSAGE, *CALLS, *OUTPUT)
_ARGUMENTS = ("arguments", "args", "tool_args", "tool_arguments", "tool_input", "action_input", "parameters")
_RESULT_EVENTS = ("tool_result", "tool_response", "tool_output", "tool_end")
_START = ("start_time", "started_at")
_END = ("end", "end_time", "ended_at", "finished_at", "completed_at")
_MODEL = ("model", "model_name", "model_id", "model_version")
_ID = ("source_id", "message_id", "id", "provider_response_id", "response_id", "uuid", "span_id", "event_id")
_FINISH = ("finish_reason", "stop_reason", "done_reason")
AT_TOKEN_LIMIT = "The reply was cut off at the token limit."
_TOKEN_LIMIT = re.compile(r"(?:\w+\.)?(?:length|max_?(?:output_)?tokens|model_context_window_exceeded)", re.IGNORECASE)
_FILTERED = re.compile(r"(?:\w+\.)?(?:content[_-]filter(?:ed)?|safety|guardrail_intervened)", re.IGNORECASE)
MEASURES = (*_END, *_MODEL, *_ID, *USAGE_KEYS)
"""The keys that `measure` reads."""
KINDS: dict[str, Kind] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("assistant", "agent", "ai", "model"), "agent"),
}
_PERSON = re.compile(r"(?:user|human|admin|customer)(?:[ _]?proxy(?:[ _]?agent)?)?", re.IGNORECASE)
_ROLE_ENUM = re.compile(r"\w*Role\.(USER|ASSISTANT|SYSTEM|TOOL)")
_ROLE_OF_TYPE = {"human": "user", "ai": "assistant", "model": "assistant", "request": "user", "response": "assistant"}


class KeptLine(dict[Any, Any]):
    """A line of a log that will be read again as it grows. It remembers what was made of it."""

    message: Record | None = None
    steps: list[StepBuilder] | None = None


def role(message: Record) -> str:
    return (message.name("role") or "").casefold()


def event_type(record: Record) -> str | None:
    kind = record.get("type", "event", "event_type", "message_type", "kind")
    return kind if isinstance(kind, str) and len(kind) < 80 else None


def is_bare_event(record: Record) -> bool:
    """Whether a record has a type, but no speaker, message or error: a heartbeat, say."""
    if record.has(*SPEAKER, "role", *CONTENT, *ACTIONS, *_DETAILS, "error"):
        return False
    return bool(event_type(record)) and not blocks.is_bare_block(record)


def is_person(name: str) -> bool:
    """Whether a speaker's name is one that frameworks give to the user, or to a proxy for the user."""
    return bool(_PERSON.fullmatch(name))


def read_message(value: Any, run: RunBuilder | None = None) -> list[StepBuilder]:
    """Read a message as at least one step: its author's, and one for each tool result in it.

    A step with no speaker is named after its role: `user`, `assistant`, `system` or `tool`.
    `run` gets the warnings, but not the steps.
    """
    run, message = run or RunBuilder(), unwrap(value)
    if not isinstance(line := message.raw, KeptLine):
        return _read_message(message, run)
    if line.steps is None:
        warnings = run.warnings.total()
        steps = _read_message(message, run)
        if run.warnings.total() > warnings or message.has("saw"):  # these depend on the run
            return steps
        line.steps = steps
    return [step.copy() for step in line.steps]


def _read_message(message: Record, run: RunBuilder) -> list[StepBuilder]:
    if text := _only_text(message):
        return [_spoken_by(_speaker(message), message, run, text)]
    if responses := message.records("tool_responses"):  # AG2 joins the results into `content`, and keeps them here
        return [blocks.read_result(response) for response in responses]
    if len(replies := _split_replies(message)) > 1:
        steps = [step for parts in replies for step in read_message(message.raw | {"parts": parts}, run)]
        for later in steps[1:]:
            later.usage = None
        return steps
    step = start_step(message, run)
    content = _read_content(message, step.kind)
    step.write("\n".join(block for block in content if block and isinstance(block, str)))
    calls = _calls(message, step.kind)
    step.tool_calls = [blocks.read_call(call) for call in [*calls, *message.items("invalid_tool_calls")]]
    step.tool_calls += _unlisted([block for block in content if isinstance(block, ToolCall)], step.tool_calls)
    if message.raw and not message.has(*CONTENT, "error", "role") and not blocks.is_bare_block(message):
        _warn_of_unread_text(message, step, run)
    outputs = [*message.items(*OUTPUT), *(Record(call).get("output", "result", *OUTPUT) for call in calls)]
    if output := "\n".join(filter(None, map(blocks.content_text, outputs))):
        step.add_output(output)
    others = [block for block in content if isinstance(block, StepBuilder)]
    if not others:
        step.error = blocks.read_error(message, output or step.text) or reply_error(step, message)
        return [step]
    for other in others:
        other.timestamp, other.parent, other.source_id = step.timestamp, step.parent, step.source_id
        if other.agent == blocks.UNNAMED_TOOL and step.kind == "tool":
            other.agent = step.agent
    if not step.text.strip() and not step.tool_calls:
        others[0].usage, others[-1].end = step.usage, step.end
        return others
    step.error = reply_error(step, message)
    return [step, *others] if step.kind == "agent" else [*others, step]


def unwrap(value: Any) -> Record:
    """Take a message out of its wrapper, and give it a `role` where its type or class stands for one."""
    if not isinstance(line := value.raw if isinstance(value, Record) else value, KeptLine):
        return _unwrap(value)
    if line.message is None:
        message = _unwrap(dict(line))  # of a copy, so that the line does not refer to itself
        line.message = Record(KeptLine(message.raw))
    return line.message


def _only_text(message: Record) -> str | None:
    """Most messages are no more than a speaker and a text, and need none of the other tests."""
    text = message.get("content", "text") if message.has_only(_SPEAKER_AND_TEXT) else None
    return text if isinstance(text, str) else None


def _unwrap(value: Any) -> Record:
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and value[0] in KINDS:
        value = {"type": value[0], "content": value[1]}
    message = value if isinstance(value, Record) else Record(value if isinstance(value, dict) else {"text": value})
    if _only_text(message) and "Role." not in str(message.get("role")):
        return message
    kind = message.get("type", "kind")
    if message.has("lc") and message.has("kwargs"):
        kind = [None, *message.items("id")][-1]
        message = Record({"type": kind} | message.at("kwargs").raw)
    elif len(message.raw) == 2 and kind and message.at("data").has("content"):
        message = Record({"type": kind} | message.at("data").raw)
    elif (inner := message.at("message")).has("role") and inner.has("content", "parts", *CALLS):
        message = Record({key: item for key, item in message.raw.items() if item is not inner.raw} | inner.raw)
    elif not message.has(*SPEAKER, "role"):
        message = _unwrap_event(message)
    if message.has("role"):
        message = _with_standard_fields(message)
    elif message.has(*AGENT):
        message = _from_agent_event(message)
    if message.get("role") or not isinstance(kind, str):
        return message
    word = kind.casefold().removesuffix("chunk").removesuffix("message")
    if word in KINDS or (word in _ROLE_OF_TYPE and message.has("parts")):
        return Record(message.raw | {"role": _ROLE_OF_TYPE.get(word, word)})
    return message


def start_step(message: Record, run: RunBuilder) -> StepBuilder:
    """A step with every field of the message except its content."""
    is_block = blocks.is_bare_block(message)
    step = _spoken_by((message.name("agent") or ASSISTANT) if is_block else _speaker(message), message, run)
    step.recipient, step.parent = message.name(*_RECEIVER), as_int(message.get("parent"))
    step.call_id = None if is_block else message.text("tool_call_id", "call_id")
    step.timestamp = run.read_time(message.get(*TIME, *_START))
    measure(step, message)
    if message.get("saw") is not None:
        seen = message.at("saw").items("steps") if message.at("saw").raw else message.items("saw")
        steps = tuple(i for i in map(as_int, seen) if i is not None and 0 <= i < len(run.steps))
        step.saw = Saw(steps=steps, system_prompt=message.at("saw").text("system_prompt"))
    return step


def _spoken_by(speaker: str | None, message: Record, run: RunBuilder, text: str = "") -> StepBuilder:
    if not speaker:
        run.warn("A step names no speaker, and is shown as 'unknown'.")
    for word in (message.name("kind"), message.name("role"), speaker):
        if word and (kind := KINDS.get(word.casefold())):
            return StepBuilder(speaker or "unknown", kind, text)
    return StepBuilder(speaker or "unknown", "agent", text)


def measure(step: StepBuilder, message: Record) -> None:
    """Fill in a step's end, model, usage and source id from the usual keys of its message."""
    step.source_id, step.usage = message.name(*_ID), find_usage(message)
    if step.kind == "agent" or step.usage:
        step.model = message.name(*_MODEL) or message.at("response_metadata", "metadata").name(*_MODEL)
    if end := message.get(*_END):
        with suppress(ValueError):  # `end` may be a flag or an offset
            step.end = as_time(end)


def reply_error(step: StepBuilder, message: Record) -> str | None:
    """The error of a reply that the provider cut short, from its reason for finishing."""
    reason = message.get(*_FINISH) or message.at("response_metadata", "metadata").get(*_FINISH)
    return cut_short(reason) if reason and step.kind == "agent" else None


def cut_short(finish_reason: Any) -> str | None:
    """Why a reply stops before the model had finished it, if it does."""
    reason = as_name(finish_reason) or ""
    if _TOKEN_LIMIT.fullmatch(reason):
        return AT_TOKEN_LIMIT
    return "The reply was cut off by the provider's content filter." if _FILTERED.fullmatch(reason) else None


def count_usage_once(steps: Iterable[StepBuilder]) -> None:
    """The records of one streamed reply repeat its id and its prompt's tokens. The last has the whole usage."""
    latest: dict[tuple[str, str, int | None], StepBuilder] = {}
    for step in steps:
        if step.usage and step.source_id:
            key = (step.source_id, step.agent, step.usage.input_tokens)
            if earlier := latest.get(key):
                earlier.usage = None
            latest[key] = step


def _unlisted(in_content: list[ToolCall], listed: list[ToolCall]) -> list[ToolCall]:
    """LangChain and some tracers keep each call in the content as well, where it may lack its id or its name."""
    if not listed:
        return in_content
    ids, names = {call.id for call in listed}, {blocks.UNNAMED_TOOL, *(call.name for call in listed)}
    return [call for call in in_content if (call.id not in ids if call.id else call.name not in names)]


def _split_replies(message: Record) -> list[list[Any]]:
    """Vercel's AI SDK keeps a whole turn in one message: what follows a tool's result is the model's next reply."""
    replies: list[list[Any]] = [[]]
    for part in message.items("parts"):
        follows_a_tool = replies[-1] and blocks.is_vercel_tool_part(Record(replies[-1][-1]))
        if follows_a_tool and not blocks.is_vercel_tool_part(Record(part)):
            replies.append([])
        replies[-1].append(part)
    return replies


def _action_content(message: Record) -> list[Any]:
    """The content of a step that has an action but no message. A call's name and result are read by `_calls`."""
    action = None if message.has(*_ARGUMENTS) else message.get("action")
    result = None if _calls(message, "agent") else message.get("result")
    return [value for value in (action, message.get(*_DETAILS), result) if value is not None]


def _read_content(message: Record, kind: Kind) -> list[blocks.Block]:
    """A message's reasoning, then its content."""
    if blocks.is_bare_block(message):
        found = blocks.read_blocks(message.raw)
    else:
        content = message.get(*MESSAGE, "refusal")
        if parts := message.items("parts") or Record(content).items("parts"):
            content = [_gemini_text(part) for part in parts]
        elif not message.has(*MESSAGE, "refusal"):
            content = _action_content(message)
        found = blocks.read_blocks(content)
        if kind == "tool" and not any(isinstance(block, StepBuilder) and block.call_id for block in found):
            found = [blocks.content_text(content)]  # whatever a tool returned is data, even if it looks like a call
    reasoning = message.get("reasoning_content", "thinking") if kind == "agent" else None
    if not reasoning and kind == "agent" and message.has(*AGENT) and not blocks.is_bare_block(message):
        reasoning = message.text("thought", "reasoning")
    return [blocks.thought(blocks.content_text(reasoning)), *found] if reasoning else found


def _warn_of_unread_text(message: Record, step: StepBuilder, run: RunBuilder) -> None:
    """A step with no message may have its text under a key that is not known."""
    if not step.text and not step.tool_calls:
        step.write(as_text({key: item for key, item in message.raw.items() if not is_one_of(key, *USAGE_KEYS, *GRADE)}))
        run.warn("A step has no message under a known key, and is shown as its JSON.")
        return
    for key, value in message.raw.items():
        is_prose = isinstance(value, str) and value.count(" ") > 2
        if is_prose and not is_one_of(key, *SPEAKER, *ACTIONS, *_DETAILS, *_ARGUMENTS, "input", "result", "reasoning"):
            run.warn(f"The text under {one_line(key, 40)!r} was left out. To read it, map it with --column text=NAME.")


def _calls(message: Record, kind: Kind) -> list[Any]:
    """A message's tool calls: a list, which may be JSON in a string, or one call in the message's own fields."""
    calls = nested(message.get(*CALLS) or message.at("additional_kwargs").get(*CALLS))
    if calls:
        return calls if isinstance(calls, list) else [calls]
    name = message.get("tool", "tool_name") or (message.get("action") if message.has(*_ARGUMENTS) else None)
    if kind != "agent" or not isinstance(name, str) or blocks.is_bare_block(message):
        return []
    return [{"name": name, "arguments": message.get(*_ARGUMENTS, "input"), "result": message.get("result")}]


def _gemini_text(part: Any) -> Any:
    """The text of a Gemini part, which has no type and gains fields with each release. Others are unchanged."""
    fields = Record(part)
    is_text = fields.get("text") and not fields.has("type", "part_kind") and not fields.get("thought")
    return fields.get("text") if is_text else part


def _unwrap_event(event: Record) -> Record:
    """An event or a logger's record may nest the speaker one level down, with or without the message."""
    for key in ("data", "payload", "record", "extra", "metadata"):
        inner = event.at(key)
        if inner.has(*AGENT, "role") or inner.at("extra").has(*AGENT):
            outer = {name: item for name, item in event.raw.items() if item is not inner.raw}
            return Record(outer | inner.raw | inner.at("extra").raw)
    return event


def _with_standard_fields(message: Record) -> Record:
    """Some frameworks have their own key for a message's blocks, and some save its role as an enum's name."""
    if not message.has(*MESSAGE) and isinstance(content := message.get(*_BLOCK_LISTS), list):
        message = Record(message.raw | {"content": content})
    if isinstance(given := message.get("role"), str) and "Role." in given and (enum := _ROLE_ENUM.fullmatch(given)):
        message = Record(message.raw | {"role": enum[1].lower()})
    return message


def _from_agent_event(event: Record) -> Record:
    """Convert a tool's result that is logged under its caller, or a model's whole response, to a message."""
    if event.get("type", "event", "event_type") in _RESULT_EVENTS:
        tool = event.name("tool", "tool_name", "name")
        fields = {key: event.get(key) for key in ("tool_call_id", "call_id", "error", "is_error", "status")}
        fields |= {"role": "tool", "name": tool, "content": event.get(*MESSAGE, "result", *OUTPUT)}
        fields |= {"timestamp": event.get(*TIME, *_START), "end": event.get(*_END), "source_id": event.get(*_ID)}
        return Record(fields) if tool else event
    response = event.at(*MESSAGE)
    if choices := response.records("choices"):
        rest = {key: item for key, item in event.raw.items() if item is not response.raw}
        rest |= {key: item for key, item in response.raw.items() if key in ("id", "model", "usage")}
        rest["finish_reason"] = choices[0].get("finish_reason")
        return Record(rest | choices[0].at("message").raw) if choices[0].at("message").raw else event
    return event


def _speaker(message: Record) -> str | None:
    if message.has("tool_name", "author_name") and role(message) == "tool":  # the author is the agent that called it
        return message.name("name", "tool_name") or blocks.UNNAMED_TOOL
    name = message.name(*SPEAKER)
    if not name and KINDS.get(role(message)) == "agent":
        name = message.at("metadata", "meta").name(*AGENT)
    if name and not (name == "None" and message.has("role")):  # a null that was saved with str()
        return name
    return ASSISTANT if role(message) in ("model", "ai") else message.name("role")
