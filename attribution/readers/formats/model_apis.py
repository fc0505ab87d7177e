"""What is sent to a model and comes back: OpenAI's chat completions and Responses, and Anthropic's messages.

A chat is a list of `{role, content}`, or a log of requests and replies. Responses items come from the API or the
Agents SDK.
"""

from attribution.core import Saw, StepUsage, count
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_metadata, read_usage
from attribution.readers.builder.conversation import Conversation, find_conversation
from attribution.readers.builder.messages import AGENT, cut_short, unwrap
from attribution.readers.builder.response_items import is_empty_reply, read_item
from attribution.readers.builder.usage import find_usage
from attribution.readers.coding_agents import claude_messages, harness
from attribution.readers.coding_agents.codex_thread import mark_failed_outputs
from attribution.readers.decode_and_parse import nested
from attribution.readers.fields import EMPTY, Record, as_int

ROLES = {"system", "developer", "user", "assistant", "tool", "function"}

_LISTS = ("items", "new_items", "output", "messages", "history", "data", "input")

_ANTHROPIC_BLOCKS = {"tool_use", "tool_result", "server_tool_use", "thinking"}


def read_chat(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if conversation and (conversation.roles <= ROLES or document.forced):
        runs = [_read_request(conversation)]
    elif replies := _replies(document.record):
        runs = [Conversation(EMPTY, replies).read()]
        _describe_reply(runs[0], document.record)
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
            read_item(_unwrap_item(record), run)
    run.steps = [step for step in run.steps if not is_empty_reply(step)]
    links.join_results(run.steps)
    mark_failed_outputs(run.steps)
    links.follow_handoffs(run.steps)
    return [run]


def _read_request(conversation: Conversation) -> RunBuilder:
    """Read a request's messages, then the reply that is logged outside their list."""
    replies, last = _replies(conversation.metadata), conversation.messages[-1]
    was_appended = replies and all(last.get(key) == replies[0].get(key) for key in ("role", "content", "tool_calls"))
    messages = conversation.messages + ([] if was_appended else replies)
    run = Conversation(conversation.metadata, messages).read(split=True)
    if replies:
        _describe_reply(run, conversation.metadata)
    return run


def _response(metadata: Record) -> Record:
    """The response that is logged beside a request, or else the record itself."""
    logged = nested(metadata.get("response"))
    response = Record(logged) if isinstance(logged, dict) else metadata
    return response.at("body") if response.at("body").raw else response


def _first_choice(response: Record) -> Record:
    return min(response.records("choices"), key=lambda choice: as_int(choice.get("index")) or 0, default=EMPTY)


def _replies(metadata: Record) -> list[Record]:
    logged, response = nested(metadata.get("response")), _response(metadata)
    if isinstance(logged, str) and metadata.has("messages"):
        return [Record({"role": "assistant", "content": logged})]
    if (choice := _first_choice(response)).raw:
        return [unwrap(choice)] if choice.at("message").raw else []
    return [response] if response is not metadata and response.has("role") else []


def _describe_reply(run: RunBuilder, metadata: Record) -> None:
    """Give the run's last reply what the response says about it."""
    step = next((step for step in reversed(run.steps) if step.kind == "agent"), None)
    response = _response(metadata)
    if step is None or not response.has("choices", "role"):  # beside a bare text, these fields may be the run's
        return
    step.model = response.text("model") or metadata.text("model") or step.model
    step.source_id = response.text("id") or step.source_id
    step.timestamp = step.timestamp or run.read_time(response.get("created"))
    if usage := find_usage(response) or find_usage(metadata):
        is_the_runs = response is not metadata and find_usage(metadata) not in (None, usage)
        step.usage, run.usage = usage, run.usage if is_the_runs else None
    step.error = step.error or cut_short(_first_choice(response).get("finish_reason"))
    if (others := len(response.items("choices")) - 1) > 0:
        run.warn(f"Only the first choice of a reply was read, and not its {count(others, 'alternative')}.")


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
        sent = _read_request(conversation)
        prompt = "\n\n".join(step.text for step in sent.steps if step.kind == "system")
        history = [step for step in sent.steps if step.kind != "system"]
        hashes = _prefix_hashes(history)
        known = next((size for size in range(len(history) - 1, 0, -1) if hashes[size] in runs_by_hash), 0)
        if known:
            run = runs_by_hash.pop(hashes[known])
            run.steps += history[known:]
            run.warnings |= sent.warnings
            run.usage = run.seconds = None  # they were those of its first request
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
    """The Agents SDK wraps an item as a `raw_item` with its agent."""
    inner = record.at("raw_item")
    if not inner.raw:
        return record
    return Record({"timestamp": record.get("timestamp"), "agent": record.get("agent")} | inner.raw)


def _inputs(metadata: Record) -> list[Record]:
    items = metadata.items("input")
    return [Record({"role": "user", "content": item} if isinstance(item, str) else item) for item in items]


def _read_response(response: Record, run: RunBuilder) -> None:
    if instructions := response.text("instructions"):
        run.descriptions.setdefault(links.ASSISTANT, instructions)
    for item in _inputs(response):
        read_item(Record({"timestamp": response.get("created_at")} | item.raw), run)
    start = len(run.steps)
    for item in response.records("output"):
        read_item(Record({"timestamp": response.get("created_at")} | item.raw), run)
    replies = [step for step in run.steps[start:] if step.kind == "agent" and not is_empty_reply(step)]
    if not replies and response.get("output"):  # its calls joined the step before, or it has only reasoning
        replies = [step for step in run.steps if step.kind == "agent" and not is_empty_reply(step)][-1:]
    for step in replies:
        step.model, step.source_id = response.text("model"), response.text("id") or step.source_id
    if error := response.at("error").text("message") or response.at("incomplete_details").text("reason"):
        run.add_stop(f"The response did not complete: {error}", error=True)
    if spender := next(reversed(replies or run.steps), None):
        spender.usage = StepUsage.total([spender.usage, read_usage(response.at("usage"))])
        spender.end = run.read_time(response.get("completed_at"))


def read_anthropic(document: Document) -> list[RunBuilder]:
    """The Messages API, or the stream of its messages that Claude Code prints."""
    if runs := claude_messages.read_stream(document):
        return runs
    conversation = document.conversation
    if not conversation or not conversation.roles <= {"user", "assistant", "system"}:
        return []
    prompt = blocks.content_text(conversation.metadata.get("system"))
    content = (block for message in conversation.messages for block in message.items("content") if type(block) is dict)
    has_blocks = any(blocks.block_type(Record(block)) in _ANTHROPIC_BLOCKS for block in content)
    if not (has_blocks or (prompt and conversation.metadata.has("model", "max_tokens")) or document.forced):
        return []
    run = _read_request(conversation)
    links.follow_handoffs(run.steps)
    harness.mark_failed_commands(run.steps, claude_messages.EXIT_CODE)
    if prompt:
        run.descriptions.setdefault(links.ASSISTANT, prompt)
    return [run]
