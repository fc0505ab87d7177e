"""What the span of a model call records: the messages that were sent, and the reply."""

import re
from collections.abc import Iterator
from typing import Any

from attribution.readers.decoding.parse import decoded
from attribution.readers.drafting.blocks import block_type, content_text, is_item
from attribution.readers.drafting.draft import Row
from attribution.readers.drafting.messages import read_message, role, unwrap
from attribution.readers.fields import Record

HISTORY_KEYS = ("messages", "input", "contents", "input_items", "prompts", "prompt", "chat_history")
_SYSTEM = ("system", "instructions", "system_instruction", "system_prompt")
_REPLY = ("generations", "choices", "candidates", "output", "message", "messages", "response", "outputs", "completion")
TASK_KEYS = ("task", "question", "query", "prompt", "user_prompt", "input", "user_input", "new_message", "message", "q")
WRAPPERS = ("inputs", "outputs", "update", "kwargs", "args")
_FLATTENED = re.compile(r"(?:\A|\n)(System|Human|AI|Tool): ")
DEEPEST = 8


def has_a_role(value: Any) -> bool:
    record = unwrap(value)
    return bool(role(record)) or is_item(record)


def is_from_a_person(message: Row) -> bool:
    """Frameworks also give the role `user` to other agents' words, but under those agents' names."""
    return message.kind == "user" and message.agent.casefold() in ("user", "human")


def read_requests(messages: list[Row]) -> list[str]:
    requests = [row for row in messages if row.kind == "user" and row.text.strip()]
    return [row.text.strip() for row in list(filter(is_from_a_person, requests)) or requests[:1]]


def read_prompt(payload: Any, known: dict[str, list[Row]] | None = None) -> list[Row]:
    """The messages of a request to a model, in order. `known` saves reading a history again for each request."""
    return list(_sent(decoded(payload), {} if known is None else known, 0))


def _sent(value: Any, known: dict[str, list[Row]], depth: int) -> Iterator[Row]:
    if isinstance(value, str):
        yield from _read_text_prompt(value)
    elif depth > DEEPEST:
        return
    elif isinstance(value, list) and not has_a_role(value):
        for item in value:
            if (key := repr(item)) not in known and has_a_role(item):
                known[key] = _read_sent(unwrap(item))
            yield from known[key] if key in known else _sent(item, known, depth + 1)
    elif has_a_role(value):
        yield from _read_sent(unwrap(value))
    else:
        request = Record(value)
        if system := content_text(request.get(*_SYSTEM) or request.at("config").get(*_SYSTEM)):
            yield Row("system", "system", system)
        if history := request.get(*HISTORY_KEYS, *TASK_KEYS, *WRAPPERS):
            yield from _sent(history, known, depth + 1)


def _read_sent(message: Record) -> list[Row]:
    if role(message) == "tool" and message.at("content").has("function", "input_schema"):
        return []  # Langfuse lists a tool's definition among the messages
    if role(message).startswith("messagerole."):  # an enum that was saved with str()
        word = role(message).partition(".")[2]
        message = Record(message.raw | {"role": {"tool_call": "assistant", "tool_response": "user"}.get(word, word)})
    return read_message(_opened(message))


def _opened(message: Record) -> Record:
    """A message whose calls, or whose content of blocks, were stored as JSON in a string."""
    content, calls = decoded(message.get("content")), decoded(message.get("tool_calls"))
    opened = {"content": content} if content == "" or _is_blocks(content) else {}
    return Record(message.raw | opened | ({"tool_calls": calls} if isinstance(calls, list) else {}))


def _is_blocks(value: Any) -> bool:
    def is_a_block(block: Record) -> bool:
        untyped = len(block.raw) == 1 and block.has("text", "tool_use", "tool_result")
        return untyped or is_item(block) or block_type(block) in ("text", "input_text", "output_text", "thinking")

    return isinstance(value, list) and bool(value) and all(is_a_block(Record(item)) for item in value)


def _read_text_prompt(text: str) -> list[Row]:
    """LangChain also flattens a list of messages to one text, with each role before its content."""
    before, *parts = _FLATTENED.split(text)
    if before:
        return [Row("user", "user", text)] if text.strip() else []
    roles = (word.lower().replace("human", "user") for word in parts[::2])
    pairs = zip(roles, parts[1::2], strict=True)
    return [row for word, content in pairs for row in read_message({"role": word, "content": content})]


def read_reply(payload: Any) -> list[Row]:
    """A model's reply as one row, then the results of any tools that its provider ran. Empty if none is recorded."""
    if payload is None:
        return []
    value = decoded(payload)
    rows = list(_replies(value, 0))
    if not rows and value not in (None, [], {}) and not Record(value).has("choices", "generations", "usage"):
        rows = [Row("assistant", text=content_text(value))]  # text, or a structured answer
    asked = [position for position, row in enumerate(rows[:-1]) if row.kind in ("user", "system")]
    rows = rows[asked[-1] + 1 :] if asked else rows  # the reply may come with its history
    reply = Row("assistant")
    for row in rows:
        if row.kind != "tool":
            reply.write(row.text)
            reply.tool_calls += row.tool_calls
            reply.error = reply.error or row.error
    return [reply, *(row for row in rows if row.kind == "tool")] if rows else []


def _replies(value: Any, depth: int) -> Iterator[Row]:
    record = Record(value)
    if depth > DEEPEST:
        return
    if has_a_role(value):
        yield from read_message(_opened(unwrap(value)))
    elif _is_blocks(value):
        yield from read_message({"role": "assistant", "content": value})
    elif isinstance(value, list):
        for item in value:
            yield from _replies(item, depth + 1)
    elif has_a_role(record.get("content")):
        yield from read_message(record.get("content"))
    elif alternatives := record.items("choices", "candidates", "generations"):
        first = alternatives[0][0] if alternatives[0] and isinstance(alternatives[0], list) else alternatives[0]
        yield from list(_replies(first, depth + 1)) or [Row("assistant", text=Record(first).text("text") or "")]
    elif record.has("tool_calls") or _is_blocks(record.get("content")):
        yield from read_message(_opened(Record(record.raw | {"role": "assistant"})))
    elif isinstance(inner := record.get(*_REPLY), str) and len(record.raw) == 1:
        yield Row("assistant", text=inner)
    else:
        yield from _replies(inner, depth + 1) if inner is not None else ()
