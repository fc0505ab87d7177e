"""pydantic-ai's requests and responses: those of one agent, or under `agents` those of a team."""

from attribution.readers.builder.blocks import block_type
from attribution.readers.builder.conversation import read_metadata
from attribution.readers.builder.document import Document, find_events
from attribution.readers.builder.links import ASSISTANT, join_results, join_team, task_after_greeting
from attribution.readers.builder.messages import read_message, read_time
from attribution.readers.builder.run import RunBuilder
from attribution.readers.fields import Record


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    members = record.records("agents")
    if any(_is_own(message) for member in members for message in member.records("messages")[:1]):
        return [join_team([_read(member.records("messages"), member) for member in members], record)]
    messages = find_events(document, _is_own, "messages", "all_messages", "message_history", "history")
    return [_read(messages, record)] if messages else []


def _is_own(record: Record) -> bool:
    message = _inner(record)
    return message.get("kind") in ("request", "response") and any(p.has("part_kind") for p in message.records("parts"))


def _inner(record: Record) -> Record:
    return record.at("message") if record.at("message").has("parts") else record


def _read(records: list[Record], envelope: Record) -> RunBuilder:
    draft = read_metadata(envelope)
    for record in records:
        message = _inner(record)
        agent = record.name("agent", "agent_name") or envelope.name("agent", "agent_name", "name") or ASSISTANT
        if instructions := message.text("instructions"):
            draft.descriptions.setdefault(agent, instructions)
        if message.get("kind") == "response":
            draft.steps += read_message(message.raw | {"agent": agent}, draft)
        elif message.get("kind") == "request":
            for part in message.records("parts"):  # each is by someone else, at a time of its own
                content = part.get("content") if block_type(part) == "user_prompt" else part.raw
                for row in read_message({"role": "user", "content": content}, draft):
                    row.timestamp = read_time(part.get("timestamp") or message.get("timestamp"), draft)
                    if row.agent == "final_result" and not row.error:
                        row.purpose = "routing"
                    draft.steps.append(row)
        else:
            draft.leave_out(message.text("kind"))
    join_results(draft.steps)
    draft.task = draft.task or task_after_greeting(draft.steps)
    return draft
