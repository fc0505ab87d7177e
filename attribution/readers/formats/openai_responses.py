"""Items of OpenAI's Responses API, as the API, the Agents SDK and Codex's rollout files keep them."""

from typing import Any

from attribution.readers.drafting.blocks import THOUGHT_END, block_type, gist, is_item
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.envelope import read_envelope
from attribution.readers.drafting.events import find_events
from attribution.readers.drafting.messages import read_message
from attribution.readers.drafting.threads import ASSISTANT, follow_handoffs, join_results
from attribution.readers.fields import Record, as_record

_LISTS = ("items", "new_items", "output", "messages", "history", "data", "input")
_BOOKKEEPING = {"session_meta", "turn_context", "event_msg", "compacted", "mcp_list_tools", "item_reference"}
_INJECTED = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_TOOL_FAILED = "An error occurred while running the tool"


def read(document: Document) -> list[Draft]:
    envelope = document.record
    if envelope.at("response").has("output"):
        envelope = Record(envelope.at("request").raw | envelope.raw | envelope.at("response").raw)
    records = find_events(document, _is_own, *_LISTS) or ([envelope] if _is_response(envelope) else [])
    if not records:
        return []
    draft = read_envelope(envelope)
    if _is_response(envelope):
        records = [envelope]
    elif envelope.get(*_LISTS) is not envelope.get("input"):
        records = [*_inputs(envelope), *records]
    for record in records:
        if _is_response(record):
            _read_response(record, draft)
        else:
            _read_item(_item(record), draft)
    draft.rows = [row for row in draft.rows if row.kind != "agent" or row.text or row.tool_calls or row.error]
    join_results(draft.rows)
    follow_handoffs(draft.rows)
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


def _read_response(response: Record, draft: Draft) -> None:
    if instructions := response.text("instructions"):
        draft.descriptions.setdefault(ASSISTANT, instructions)
    for item in _inputs(response) + response.records("output"):
        _read_item(Record({"timestamp": response.get("created_at")} | item.raw), draft)
    if error := response.at("error").text("message") or response.at("incomplete_details").text("reason"):
        draft.stop(f"The response did not complete: {error}", error=True)


def _read_item(item: Record, draft: Draft) -> None:
    if not is_item(item) and not item.has("role"):
        if block_type(item) not in _BOOKKEEPING and not item.has("record_type", "instructions"):
            draft.leave_out(item.text("type"))
        return
    for row in read_message(item, draft):
        last = draft.rows[-1] if draft.rows else Row("", "system")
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
        draft.rows.append(row)
