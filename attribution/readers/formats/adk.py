"""Google's Agent Development Kit: a session's events, from Python or from the web API."""

from itertools import groupby, pairwise

from attribution.readers.builder.blocks import gist
from attribution.readers.builder.conversation import read_metadata
from attribution.readers.builder.document import Document, find_events
from attribution.readers.builder.links import fan_out, follow_handoffs, join_results
from attribution.readers.builder.messages import read_message, read_time
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_flag, as_record


def read(document: Document) -> list[RunBuilder]:
    events = find_events(document, lambda event: event.has("author") and event.has("invocation_id"), "events")
    if not events:
        return []
    draft = read_metadata(document.record)
    whole = [event for event in events if not as_flag(event.get("partial"))]
    for _, group in groupby(whole, key=lambda event: bool(event.get("branch"))):
        start, stretch = len(draft.steps), list(group)
        for event in stretch:
            _add(event, draft)
        # Agents that run side by side have branches of which none leads on to another.
        branches = {event.text("branch") or "" for event in stretch}
        if len(branches) > 1 and not any(branch.rpartition(".")[0] in branches for branch in branches):
            fan_out(draft.steps, start - 1, draft.steps[start:])
    join_results(draft.steps)
    follow_handoffs(draft.steps)
    _past_workflow_agents(draft.steps)
    return [draft]


def _past_workflow_agents(rows: list[StepBuilder]) -> None:
    """A sequence or loop of agents takes a handoff under its own name, but only its members ever speak."""
    work = [row for row in rows if row.kind == "agent"]
    speakers = {row.agent for row in work}
    for row, following in pairwise(work):
        never_speaks = row.recipient and row.recipient not in speakers
        if never_speaks and following.parent is None and following.agent != row.agent:
            row.recipient = following.agent


def _add(event: Record, draft: RunBuilder) -> None:
    """An event with no content and no error only changes the session's state."""
    author, parts = event.name("author") or "unknown", event.at("content").items("parts")
    rows = (
        read_message({"name": author, "role": "user" if author == "user" else "model", "parts": parts}) if parts else []
    )
    if error := ": ".join(filter(None, [event.text("error_code"), event.text("error_message")])):
        rows = rows or [StepBuilder(author)]
        rows[0].error = gist(error)
    for row in rows:
        row.timestamp = read_time(event.get("timestamp"), draft)
        if row.kind == "tool":
            response = as_record(row.text)
            if error := response.text("error", "error_message") or "":
                row.error = row.error or gist(error)
            if list(response.raw) == ["result"] and isinstance(text := response.get("result"), str):
                row.text = text  # how a tool's plain answer is wrapped
    draft.steps += rows
    if receiver := event.at("actions").name("transfer_to_agent"):
        sender = next((row for row in reversed(draft.steps[-20:]) if row.agent == author), None)
        if sender and receiver != author:
            sender.recipient = receiver
