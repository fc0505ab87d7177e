"""OpenAI's chat completions and Responses API.

A chat is a list of `{role, content}`, or a log of requests and replies. Responses items come from the API, the Agents
SDK or Codex's rollout files.
"""

from attribution.core import Saw
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_message, read_metadata
from attribution.readers.builder.conversation import Conversation, find_conversation
from attribution.readers.builder.messages import AGENT, unwrap
from attribution.readers.decode_and_parse import nested
from attribution.readers.fields import EMPTY, Record, as_record

ROLES = {"system", "developer", "user", "assistant", "tool", "function"}

_LISTS = ("items", "new_items", "output", "messages", "history", "data", "input")
_IGNORED = {"session_meta", "turn_context", "event_msg", "compacted", "mcp_list_tools", "item_reference"}
_INJECTED = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_TOOL_FAILED = "An error occurred while running the tool"


def read_chat(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if conversation and (conversation.roles <= ROLES or document.forced):
        runs = [read_request(conversation)]
    elif replies := _replies(document.record):
        runs = [Conversation(EMPTY, replies).read()]
    elif isinstance(document.value, list) and not (conversation and conversation.messages[0].has(*AGENT)):
        runs = _read_requests(document.value)
    else:
        return []
    for run in runs:
        links.follow_handoffs(run.steps)
    return runs


def read_responses(document: Document) -> list[RunBuilder]:
    metadata = document.record
    if metadata.at("response").has("output"):
        metadata = Record(metadata.at("request").raw | metadata.raw | metadata.at("response").raw)
    records = document.find_events(_is_responses_record, *_LISTS) or ([metadata] if _is_response(metadata) else [])
    if not records:
        return []
    run = read_metadata(metadata)
    if _is_response(metadata):
        records = [metadata]
    elif metadata.get(*_LISTS) is not metadata.get("input"):
        records = [*_inputs(metadata), *records]
    for record in records:
        if _is_response(record):
            _read_response(record, run)
        else:
            _read_item(_unwrap_item(record), run)
    run.steps = [step for step in run.steps if step.kind != "agent" or step.text or step.tool_calls or step.error]
    links.join_results(run.steps)
    links.follow_handoffs(run.steps)
    return [run]


def read_request(conversation: Conversation) -> RunBuilder:
    """Read a request's messages, then the reply that is logged outside their list."""
    replies, last = _replies(conversation.metadata), conversation.messages[-1]
    if replies and all(last.get(key) == replies[0].get(key) for key in ("role", "content", "tool_calls")):
        replies = []  # it was appended to the list before the request was logged
    return Conversation(conversation.metadata, conversation.messages + replies).read(split=True)


def _replies(metadata: Record) -> list[Record]:
    logged = nested(metadata.get("response"))
    if isinstance(logged, str) and metadata.has("messages"):
        return [Record({"role": "assistant", "content": logged})]
    response = Record(logged) if isinstance(logged, dict) else metadata
    response = response.at("body") if response.at("body").raw else response
    if choices := response.records("choices"):
        return [unwrap(choices[0])] if choices[0].at("message").raw else []
    return [response] if response is not metadata and response.has("role") else []


def _read_requests(records: list[object]) -> list[RunBuilder]:
    """Each request sends the whole history again. One that continues an earlier reply belongs to that run."""
    if not records or not _replies(Record(records[0])):
        return []
    conversations = [find_conversation(record) for record in records]
    if not all(conversations):
        return []
    runs: list[RunBuilder] = []
    runs_by_hash: dict[int, RunBuilder] = {}
    for conversation in filter(None, conversations):
        sent = read_request(conversation)
        prompt = "\n\n".join(step.text for step in sent.steps if step.kind == "system")
        history = [step for step in sent.steps if step.kind != "system"]
        hashes = _prefix_hashes(history)
        known = next((size for size in range(len(history) - 1, 0, -1) if hashes[size] in runs_by_hash), 0)
        if known:
            run = runs_by_hash.pop(hashes[known])
            run.steps += history[known:]
        else:
            runs.append(run := sent)
        runs_by_hash[hashes[-1]] = run
        if _replies(conversation.metadata):
            run.steps[-1].saw = Saw(steps=tuple(range(len(run.steps) - 1)), system_prompt=prompt or None)
        elif error := conversation.metadata.text("error"):
            run.add_stop(error, error=True)
    return runs


def _prefix_hashes(steps: list[StepBuilder]) -> list[int]:
    """A hash of the first 0, 1, 2, ... steps."""
    hashes = [0]
    for step in steps:
        calls = tuple((call.name, call.id) for call in step.tool_calls)
        hashes.append(hash((hashes[-1], step.kind, step.text.strip(), calls)))
    return hashes


def _is_response(record: Record) -> bool:
    return record.get("object") == "response" and record.has("output")


def _is_responses_record(record: Record) -> bool:
    item = _unwrap_item(record)
    if blocks.block_type(item).endswith(("_call", "_call_output")):
        return item.has("call_id") or (item.has("id") and item.has("status"))
    kinds = {blocks.block_type(block) for block in item.records("content")[:3]}
    return bool(kinds & {"input_text", "output_text"}) or _is_response(record)


def _unwrap_item(record: Record) -> Record:
    """Codex wraps an item as a `payload` with its time, and the Agents SDK as a `raw_item` with its agent."""
    inner = record.at("payload") if record.get("type") == "response_item" else record.at("raw_item")
    if not inner.raw:
        return record
    return Record({"timestamp": record.get("timestamp"), "agent": record.get("agent")} | inner.raw)


def _inputs(metadata: Record) -> list[Record]:
    items = metadata.items("input")
    return [Record({"role": "user", "content": item} if isinstance(item, str) else item) for item in items]


def _read_response(response: Record, run: RunBuilder) -> None:
    if instructions := response.text("instructions"):
        run.descriptions.setdefault(links.ASSISTANT, instructions)
    for item in _inputs(response) + response.records("output"):
        _read_item(Record({"timestamp": response.get("created_at")} | item.raw), run)
    if error := response.at("error").text("message") or response.at("incomplete_details").text("reason"):
        run.add_stop(f"The response did not complete: {error}", error=True)


def _read_item(item: Record, run: RunBuilder) -> None:
    if not blocks.is_bare_block(item) and not item.has("role"):
        if blocks.block_type(item) not in _IGNORED and not item.has("record_type", "instructions"):
            run.leave_out(item.text("type"))
        return
    for step in read_message(item, run):
        last = run.steps[-1] if run.steps else StepBuilder("", "system")
        one_reply = step.kind == last.kind == "agent" and step.agent == last.agent
        continues = step.tool_calls or last.text.endswith(blocks.THOUGHT_END)
        if one_reply and continues and not (step.text and last.tool_calls):
            last.write(step.text)
            last.tool_calls += step.tool_calls
            continue
        if step.kind == "user" and step.text.startswith(_INJECTED):
            step.agent, step.kind = "system", "system"
        elif step.kind == "tool" and step.text.startswith(_TOOL_FAILED):
            step.error = blocks.short_error(step.text)
        elif step.kind == "tool" and (code := as_record(step.text).at("metadata").get("exit_code")):
            step.error = f"exit code {code}"
        run.steps.append(step)
