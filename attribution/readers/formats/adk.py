"""Google's Agent Development Kit: a session's events, from Python or from the web API."""

from itertools import groupby, pairwise

from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_message, read_metadata
from attribution.readers.fields import Record, as_flag, as_record


def read(document: Document) -> list[RunBuilder]:
    events = document.find_events(lambda event: event.has("author") and event.has("invocation_id"), "events")
    if not events:
        return []
    run = read_metadata(document.record)
    complete = [event for event in events if not as_flag(event.get("partial"))]
    for _, group in groupby(complete, key=lambda event: bool(event.get("branch"))):
        start, group_events = len(run.steps), list(group)
        for event in group_events:
            _add_event(event, run)
        # The agents ran in parallel if no branch is the parent of another.
        branches = {event.text("branch") or "" for event in group_events}
        if len(branches) > 1 and not any(branch.rpartition(".")[0] in branches for branch in branches):
            links.fan_out(run.steps, start - 1, run.steps[start:])
    links.join_results(run.steps)
    links.follow_handoffs(run.steps)
    _skip_workflow_agents(run.steps)
    return [run]


def _add_event(event: Record, run: RunBuilder) -> None:
    """An event with no content and no error only changes the session's state."""
    author, parts = event.name("author") or "unknown", event.at("content").items("parts")
    message = {"name": author, "role": "user" if author == "user" else "model", "parts": parts}
    steps = read_message(message) if parts else []
    if error := ": ".join(filter(None, [event.text("error_code"), event.text("error_message")])):
        steps = steps or [StepBuilder(author)]
        steps[0].error = blocks.short_error(error)
    for step in steps:
        step.timestamp = run.read_time(event.get("timestamp"))
        if step.kind == "tool":
            response = as_record(step.text)
            if error := response.text("error", "error_message") or "":
                step.error = step.error or blocks.short_error(error)
            if list(response.raw) == ["result"] and isinstance(text := response.get("result"), str):
                step.text = text  # how a tool's plain answer is wrapped
    run.steps += steps
    if receiver := event.at("actions").name("transfer_to_agent"):
        sender = next((step for step in reversed(run.steps[-20:]) if step.agent == author), None)
        if sender and receiver != author:
            sender.recipient = receiver


def _skip_workflow_agents(steps: list[StepBuilder]) -> None:
    """A sequence or loop agent never speaks, so a handoff to one is addressed to its first member instead."""
    agent_steps = [step for step in steps if step.kind == "agent"]
    speakers = {step.agent for step in agent_steps}
    for step, following in pairwise(agent_steps):
        never_speaks = step.recipient and step.recipient not in speakers
        if never_speaks and following.parent is None and following.agent != step.agent:
            step.recipient = following.agent
