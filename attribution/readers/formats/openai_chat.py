"""OpenAI chat completions: `{role, content}` with tool calls and their results, or a log of requests and replies."""

from collections.abc import Hashable

from attribution.core import Saw
from attribution.readers.decoding.parse import nested
from attribution.readers.drafting.conversation import Conversation, find_conversation, read_conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.messages import AGENT, unwrap
from attribution.readers.drafting.threads import follow_handoffs
from attribution.readers.fields import NOTHING, Record

ROLES = {"system", "developer", "user", "assistant", "tool", "function"}


def read(document: Document) -> list[Draft]:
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
        follow_handoffs(draft.rows)
    return drafts


def read_request(conversation: Conversation) -> Draft:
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


def _read_requests(records: list[object]) -> list[Draft]:
    """Each request sends the whole history again. One that goes on from an earlier reply belongs to that run."""
    if not records or not _replies(Record(records[0])):
        return []
    conversations = [find_conversation(record) for record in records]
    if not all(conversations):
        return []
    runs: list[Draft] = []
    ends: dict[Hashable, Draft] = {}
    for conversation in filter(None, conversations):
        sent = read_request(conversation)
        prompt = "\n\n".join(row.text for row in sent.rows if row.kind == "system")
        rows = [row for row in sent.rows if row.kind != "system"]
        histories = _histories(rows)
        known = next((size for size in range(len(rows) - 1, 0, -1) if histories[size] in ends), 0)
        if known:
            run = ends.pop(histories[known])
            run.rows += rows[known:]
        else:
            runs.append(run := sent)
        ends[histories[-1]] = run
        if _replies(conversation.envelope):
            run.rows[-1].saw = Saw(steps=tuple(range(len(run.rows) - 1)), system_prompt=prompt or None)
        elif error := conversation.envelope.text("error"):
            run.stop(error, error=True)
    return runs


def _histories(rows: list[Row]) -> list[int]:
    """A hash of the first 0, 1, 2, ... rows."""
    hashes = [0]
    for row in rows:
        calls = tuple((call.name, call.id) for call in row.tool_calls)
        hashes.append(hash((hashes[-1], row.kind, row.text.strip(), calls)))
    return hashes
