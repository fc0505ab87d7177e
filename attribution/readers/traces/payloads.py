"""What spans record as their input and output: a model's messages and reply, a tool's arguments and result."""

import json
import re
from collections.abc import Iterator
from typing import Any

from attribution.readers.builder import StepBuilder
from attribution.readers.builder.blocks import (
    THOUGHT_END,
    block_type,
    content_text,
    is_bare_block,
    read_blocks,
    short_error,
)
from attribution.readers.builder.messages import read_message, role, unwrap
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_flag, as_int, as_text

_HISTORY = ("messages", "input", "contents", "input_items", "prompts", "prompt", "chat_history")
_SYSTEM = ("system", "instructions", "system_instruction", "system_prompt")
_REPLY = ("generations", "choices", "candidates", "output", "message", "messages", "response", "outputs", "completion")
_TASK = ("task", "question", "query", "prompt", "user_prompt", "input", "user_input", "new_message", "message", "q")
_ANSWER = ("final_answer", "answer", "final_output", "final_result", "output", "result", "response", "raw")
_WRAPPERS = ("inputs", "outputs", "update", "kwargs", "args")
_FLATTENED = re.compile(r"(?:\A|\n)(System|Human|AI|Tool): ")
_RESPONSE_PARTS = (
    *("choices", "candidates", "generations", "llm_output", "generation_info", "response_metadata"),
    *("incomplete_details", "message", "messages", "kwargs", "output", "outputs", "response", "raw"),
)
_MAX_DEPTH = 8


def read_prompt(payload: Any, cache: dict[str, list[StepBuilder]] | None = None) -> list[StepBuilder]:
    """The messages of a request to a model, in order. `cache` saves parsing the history again for each request."""
    return list(_prompt_messages(decoded(payload), {} if cache is None else cache, 0))


def read_reply(payload: Any) -> list[StepBuilder]:
    """A model's reply as one message. Where its provider ran tools, their results and its later words follow."""
    value = decoded(payload)
    messages = list(_reply_messages(value, 0))
    if not messages and value not in (None, [], {}) and not Record(value).has("choices", "generations", "usage"):
        messages = [StepBuilder("assistant", text=content_text(value))]  # text, or a structured answer
    requests = [index for index, message in enumerate(messages[:-1]) if message.kind in ("user", "system")]
    messages = messages[requests[-1] + 1 :] if requests else messages  # the reply may come with its history
    turns = [reply := StepBuilder("assistant")]
    for message in messages:
        if message.kind == "tool":
            turns.append(message)
        else:
            if turns[-1].kind == "tool" and reply.tool_calls and (message.text or message.tool_calls):
                turns.append(reply := StepBuilder("assistant"))
            reply.write(message.text)
            reply.tool_calls += message.tool_calls
            reply.error = reply.error or message.error
    return turns if messages else []


def response_parts(payload: Any, depth: int = 0) -> Iterator[Record]:
    """The objects of a response that may have its model, usage or finish reason, without any history in it."""
    value = decoded(payload) if not depth else payload
    if isinstance(value, list) and value and depth < _MAX_DEPTH:
        yield from response_parts(value[-1], depth + 1)
    elif isinstance(value, dict) and depth < _MAX_DEPTH:
        yield (record := Record(value))
        for key in _RESPONSE_PARTS:
            if inner := record.get(key):
                yield from response_parts(_first(inner) if key in _RESPONSE_PARTS[:3] else inner, depth + 1)


def first_choice(payload: Any, choices: Any) -> Any:
    """Of a list of messages that are alternatives, the first. Where their number is not given, each must be text."""
    messages = decoded(payload)
    if not isinstance(messages, list) or len(messages) < 2 or as_int(choices) == 1:
        return payload
    if choices:
        return messages[:1]
    records = [Record(message) for message in messages]
    if any(role(record) != "assistant" or record.has("type") for record in records):
        return payload
    is_text = all(len(reply) == 1 and _is_only_text(reply[0]) for reply in map(read_reply, messages))
    return messages[:1] if is_text and len({record.has("finish_reason") for record in records}) == 1 else payload


def read_instructions(value: Any) -> str | None:
    """A system prompt that is kept apart from the messages: text, a list of parts, or a field of the request."""
    parts = decoded(value)
    if isinstance(parts, list):
        return "\n".join(Record(part).text("content", "text") or as_text(part) for part in parts) or None
    return as_text(value) or None


def instructions_in(parameters: Any) -> str | None:
    return read_instructions(Record(decoded(parameters)).get(*_SYSTEM))


def read_reference(payload: Any) -> str | None:
    """An expected answer, which may be a number, a list of facts or an object."""
    value = decoded(payload)
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "; ".join(value)
    return None if value in ({}, "null") else as_text(value).strip() or None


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


def read_tool_output(payload: Any) -> StepBuilder:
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
    if has_role(value) and (result := read_message(value)[0]).kind == "tool":
        return result
    if documents := record.items("documents"):
        value = documents
    if isinstance(value, list) and value and all(Record(item).has("page_content") for item in value):
        return StepBuilder("tool", "tool", "\n\n".join(Record(item).text("page_content") or "" for item in value))
    if any(Record(block).has("type") for block in record.items("content")):  # an MCP result
        text = content_text(record.get("content"))
        return StepBuilder("tool", "tool", text, error=short_error(text) if as_flag(record.get("is_error")) else None)
    as_written = value is original and isinstance(payload, str) and isinstance(value, dict)
    return StepBuilder("tool", "tool", payload if as_written else content_text(value) or as_text(value))


def read_task(payload: Any, depth: int = 0) -> str:
    """What an agent or a whole run was asked: text, the last message from the user, or a likely field."""
    value = decoded(payload)
    if isinstance(value, str) or depth > _MAX_DEPTH:
        return value.strip() if isinstance(value, str) else ""
    if isinstance(value, list) or has_role(value):
        return next(reversed(read_requests(read_prompt(value))), "")
    state = Record(value)
    values = (state.get(key) for key in (*_TASK, *_HISTORY, *_WRAPPERS))
    return next(filter(None, (read_task(inner, depth + 1) for inner in values if inner)), "")


def read_answer(payload: Any, depth: int = 0) -> str:
    """What an agent or a whole run returned: text, a likely field, or the last message."""
    value = decoded(payload)
    if isinstance(value, str | int | float) or depth > _MAX_DEPTH:
        return as_text(value).strip()
    if has_role(value):
        return read_message(value)[-1].text.strip()
    if isinstance(value, list):
        return read_answer(value[-1], depth + 1) if value and has_role(value[-1]) else ""
    state = Record(value)
    values = (state.get(key) for key in (*_ANSWER, "messages", "outputs", "update"))
    return next(filter(None, (read_answer(inner, depth + 1) for inner in values if inner is not None)), "")


def read_state_messages(payload: Any) -> list[StepBuilder]:
    """The messages in a graph's state, or in the update that a node made to it."""
    state = Record(decoded(payload))
    for wrapper in ("outputs", "output", "update"):
        state = state.at(wrapper) if state.at(wrapper).raw else state
    return read_prompt([message for message in state.items("messages") if has_role(message)])


def read_requests(messages: list[StepBuilder]) -> list[str]:
    """The texts of the user's messages, or else of the first message with the role `user`."""
    requests = [message for message in messages if message.kind == "user" and message.text.strip()]
    return [message.text.strip() for message in list(filter(is_from_user, requests)) or requests[:1]]


def with_flattened(record: Record, key: str) -> dict[str, Any]:
    """The object under a key, with the fields that an export has flattened to `key.name`."""
    prefix = f"{key}."
    flat = {name.removeprefix(prefix): item for name, item in record.raw.items() if str(name).startswith(prefix)}
    return flat | Record(decoded(record.get(key))).raw


def has_role(value: Any) -> bool:
    record = unwrap(value)
    return bool(role(record)) or is_bare_block(record)


def is_from_user(message: StepBuilder) -> bool:
    """Frameworks also give the role `user` to other agents' words, but under those agents' names."""
    return message.kind == "user" and message.agent.casefold() in ("user", "human")


def canonical(payload: Any) -> str:
    """One spelling for equal JSON, however it is spaced, ordered or wrapped in strings."""
    return json.dumps(decoded(payload) or {}, sort_keys=True, default=str)


def argument_texts(arguments: str) -> Iterator[str]:
    """The texts that an agent may be sent when it is called with these arguments: all of them, or one string."""
    value = decoded(arguments)
    parts = [arguments, json.dumps(value), *value.values()] if isinstance(value, dict) else [value]
    return (part.strip() for part in parts if isinstance(part, str) and part.strip())


def _first(alternatives: Any) -> Any:
    while isinstance(alternatives, list) and alternatives:
        alternatives = alternatives[0]
    return alternatives


def _is_only_text(reply: StepBuilder) -> bool:
    return bool(reply.text) and not reply.tool_calls and not reply.text.endswith(THOUGHT_END)


def _prompt_messages(value: Any, cache: dict[str, list[StepBuilder]], depth: int) -> Iterator[StepBuilder]:
    if isinstance(value, str):
        yield from _read_text_prompt(value)
    elif depth > _MAX_DEPTH:
        return
    elif isinstance(value, list) and not has_role(value):
        for item in value:
            if (key := repr(item)) not in cache and has_role(item):
                cache[key] = _read_prompt_message(unwrap(item))
            yield from cache[key] if key in cache else _prompt_messages(item, cache, depth + 1)
    elif has_role(value):
        yield from _read_prompt_message(unwrap(value))
    else:
        request = Record(value)
        if system := content_text(request.get(*_SYSTEM) or request.at("config").get(*_SYSTEM)):
            yield StepBuilder("system", "system", system)
        if history := request.get(*_HISTORY, *_TASK, *_WRAPPERS):
            yield from _prompt_messages(history, cache, depth + 1)


def _read_prompt_message(message: Record) -> list[StepBuilder]:
    if role(message) == "tool" and message.at("content").has("function", "input_schema"):
        return []  # Langfuse lists a tool's definition among the messages
    if role(message).startswith("messagerole."):  # an enum that was saved with str()
        word = role(message).partition(".")[2]
        message = Record(message.raw | {"role": {"tool_call": "assistant", "tool_response": "user"}.get(word, word)})
    return _read_in_order(message)


def _read_in_order(message: Record) -> list[StepBuilder]:
    """What a model writes after the result of a tool that its provider ran is a message of its own."""
    message = _with_decoded_fields(message)
    whole = read_message(message)
    key = "parts" if message.has("parts") else "content"
    if len(whole) == 1 or whole[0].kind != "agent" or message.get("tool_calls") or len(message.items(key)) < 2:
        return whole
    groups: list[list[Any]] = [[]]
    after_result = False
    for block in message.items(key):
        found = read_blocks(block)
        if after_result and found and not isinstance(found[0], StepBuilder):
            groups.append([])
        groups[-1].append(block)
        after_result = bool(found) and isinstance(found[-1], StepBuilder)
    return [step for blocks in groups for step in read_message(message.raw | {key: blocks})]


def _with_decoded_fields(message: Record) -> Record:
    """Parse a message's tool calls, and its content blocks, where they were stored as JSON in a string."""
    content, calls = decoded(message.get("content")), decoded(message.get("tool_calls"))
    fields = {"content": content} if content == "" or _is_blocks(content) else {}
    return Record(message.raw | fields | ({"tool_calls": calls} if isinstance(calls, list) else {}))


def _is_blocks(value: Any) -> bool:
    def is_block(block: Record) -> bool:
        untyped = len(block.raw) == 1 and block.has("text", "tool_use", "tool_result", "reasoning_content")
        return untyped or is_bare_block(block) or block_type(block) in ("text", "input_text", "output_text", "thinking")

    return isinstance(value, list) and bool(value) and all(is_block(Record(item)) for item in value)


def _read_text_prompt(text: str) -> list[StepBuilder]:
    """LangChain also flattens a list of messages to one text, with each role before its content."""
    before, *parts = _FLATTENED.split(text)
    if before:
        return [StepBuilder("user", "user", text)] if text.strip() else []
    roles = (word.lower().replace("human", "user") for word in parts[::2])
    pairs = zip(roles, parts[1::2], strict=True)
    return [message for word, content in pairs for message in read_message({"role": word, "content": content})]


def _reply_messages(value: Any, depth: int) -> Iterator[StepBuilder]:
    record = Record(value)
    if depth > _MAX_DEPTH:
        return
    if has_role(value):
        yield from _read_in_order(unwrap(value))
    elif _is_blocks(value):
        yield from _read_in_order(Record({"role": "assistant", "content": value}))
    elif isinstance(value, list):
        for item in value:
            yield from _reply_messages(item, depth + 1)
    elif has_role(record.get("content")):
        yield from _read_in_order(unwrap(record.get("content")))
    elif alternatives := record.items("choices", "candidates", "generations"):
        first = _first(alternatives)
        messages = list(_reply_messages(first, depth + 1))
        yield from messages or [StepBuilder("assistant", text=Record(first).text("text") or "")]
    elif record.has("tool_calls") or _is_blocks(record.get("content")):
        yield from _read_in_order(Record(record.raw | {"role": "assistant"}))
    elif isinstance(inner := record.get(*_REPLY), str) and len(record.raw) == 1:
        yield StepBuilder("assistant", text=inner)
    elif inner is not None:
        yield from _reply_messages(inner, depth + 1)
