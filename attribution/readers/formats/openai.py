"""OpenAI's chat completions, and the items of its Responses API."""

from collections.abc import Hashable
from typing import Any

from attribution.core import Saw
from attribution.readers.builder.blocks import THOUGHT_END, block_type, gist, is_item
from attribution.readers.builder.conversation import Conversation, find_conversation, read_conversation, read_metadata
from attribution.readers.builder.document import Document, find_events
from attribution.readers.builder.links import ASSISTANT, follow_handoffs, join_results
from attribution.readers.builder.messages import AGENT, read_message, unwrap
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import NOTHING, Record, as_record
from attribution.readers.text import nested

# OpenAI chat completions: `{role, content}` with tool calls and their results, or a log of requests and replies.


ROLES = {"system", "developer", "user", "assistant", "tool", "function"}


def read_chat(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if conversation and (conversation.roles <= ROLES or document.forced):
        drafts = [read_request(conversation)]
    elif replies := _replies(document.record):
        drafts = [read_conversation(Conversation(NOTHING, replies))]
    elif isinstance(document.value, list) and not (conversation and conversation.messages[0].has(*AGENT)):
        drafts = _read_requests(document.value)
    else:
        return []
    for draft in drafts:
        follow_handoffs(draft.steps)
    return drafts


def read_request(conversation: Conversation) -> RunBuilder:
    """A logged request keeps its last reply outside the list."""
    replies, last = _replies(conversation.envelope), conversation.messages[-1]
    if replies and all(last.get(key) == replies[0].get(key) for key in ("role", "content", "tool_calls")):
        replies = []  # it was appended to the list before the request was logged
    messages = conversation.messages + replies
    return read_conversation(Conversation(conversation.envelope, messages), split=True)


def _replies(envelope: Record) -> list[Record]:
    logged = nested(envelope.get("response"))
    if isinstance(logged, str) and envelope.has("messages"):
        return [Record({"role": "assistant", "content": logged})]
    response = Record(logged) if isinstance(logged, dict) else envelope
    response = response.at("body") if response.at("body").raw else response
    if choices := response.records("choices"):
        return [unwrap(choices[0])] if choices[0].at("message").raw else []
    return [response] if response is not envelope and response.has("role") else []


def _read_requests(records: list[object]) -> list[RunBuilder]:
    """Each request sends the whole history again. One that goes on from an earlier reply belongs to that run."""
    if not records or not _replies(Record(records[0])):
        return []
    conversations = [find_conversation(record) for record in records]
    if not all(conversations):
        return []
    runs: list[RunBuilder] = []
    ends: dict[Hashable, RunBuilder] = {}
    for conversation in filter(None, conversations):
        sent = read_request(conversation)
        prompt = "\n\n".join(row.text for row in sent.steps if row.kind == "system")
        rows = [row for row in sent.steps if row.kind != "system"]
        histories = _histories(rows)
        known = next((size for size in range(len(rows) - 1, 0, -1) if histories[size] in ends), 0)
        if known:
            run = ends.pop(histories[known])
            run.steps += rows[known:]
        else:
            runs.append(run := sent)
        ends[histories[-1]] = run
        if _replies(conversation.envelope):
            run.steps[-1].saw = Saw(steps=tuple(range(len(run.steps) - 1)), system_prompt=prompt or None)
        elif error := conversation.envelope.text("error"):
            run.stop(error, error=True)
    return runs


def _histories(rows: list[StepBuilder]) -> list[int]:
    """A hash of the first 0, 1, 2, ... rows."""
    hashes = [0]
    for row in rows:
        calls = tuple((call.name, call.id) for call in row.tool_calls)
        hashes.append(hash((hashes[-1], row.kind, row.text.strip(), calls)))
    return hashes


# Items of OpenAI's Responses API, as the API, the Agents SDK and Codex's rollout files keep them.


_LISTS = ("items", "new_items", "output", "messages", "history", "data", "input")
_BOOKKEEPING = {"session_meta", "turn_context", "event_msg", "compacted", "mcp_list_tools", "item_reference"}
_INJECTED = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_TOOL_FAILED = "An error occurred while running the tool"


def read_responses(document: Document) -> list[RunBuilder]:
    envelope = document.record
    if envelope.at("response").has("output"):
        envelope = Record(envelope.at("request").raw | envelope.raw | envelope.at("response").raw)
    records = find_events(document, _is_own, *_LISTS) or ([envelope] if _is_response(envelope) else [])
    if not records:
        return []
    draft = read_metadata(envelope)
    if _is_response(envelope):
        records = [envelope]
    elif envelope.get(*_LISTS) is not envelope.get("input"):
        records = [*_inputs(envelope), *records]
    for record in records:
        if _is_response(record):
            _read_response(record, draft)
        else:
            _read_item(_item(record), draft)
    draft.steps = [row for row in draft.steps if row.kind != "agent" or row.text or row.tool_calls or row.error]
    join_results(draft.steps)
    follow_handoffs(draft.steps)
    return [draft]


def _is_response(record: Record) -> bool:
    return record.get("object") == "response" and record.has("output")


def _is_own(record: Record) -> bool:
    item = _item(record)
    if block_type(item).endswith(("_call", "_call_output")):
        return item.has("call_id") or (item.has("id") and item.has("status"))
    kinds = {block_type(block) for block in item.records("content")[:3]}
    return bool(kinds & {"input_text", "output_text"}) or _is_response(record)


def _item(record: Record) -> Record:
    """Codex wraps an item as a `payload` with its time, and the Agents SDK as a `raw_item` with its agent."""
    inner = record.at("payload") if record.get("type") == "response_item" else record.at("raw_item")
    if not inner.raw:
        return record
    return Record({"timestamp": record.get("timestamp"), "agent": record.get("agent")} | inner.raw)


def _inputs(envelope: Record) -> list[Record]:
    given: list[Any] = envelope.items("input")
    return [Record({"role": "user", "content": item} if isinstance(item, str) else item) for item in given]


def _read_response(response: Record, draft: RunBuilder) -> None:
    if instructions := response.text("instructions"):
        draft.descriptions.setdefault(ASSISTANT, instructions)
    for item in _inputs(response) + response.records("output"):
        _read_item(Record({"timestamp": response.get("created_at")} | item.raw), draft)
    if error := response.at("error").text("message") or response.at("incomplete_details").text("reason"):
        draft.stop(f"The response did not complete: {error}", error=True)


def _read_item(item: Record, draft: RunBuilder) -> None:
    if not is_item(item) and not item.has("role"):
        if block_type(item) not in _BOOKKEEPING and not item.has("record_type", "instructions"):
            draft.leave_out(item.text("type"))
        return
    for row in read_message(item, draft):
        last = draft.steps[-1] if draft.steps else StepBuilder("", "system")
        one_reply = row.kind == last.kind == "agent" and row.agent == last.agent
        if one_reply and (row.tool_calls or last.text.endswith(THOUGHT_END)) and not (row.text and last.tool_calls):
            last.write(row.text)
            last.tool_calls += row.tool_calls
            continue
        if row.kind == "user" and row.text.startswith(_INJECTED):
            row.agent, row.kind = "system", "system"
        elif row.kind == "tool" and row.text.startswith(_TOOL_FAILED):
            row.error = gist(row.text)
        elif row.kind == "tool" and (code := as_record(row.text).at("metadata").get("exit_code")):
            row.error = f"exit code {code}"
        draft.steps.append(row)
