"""GitHub Copilot CLI's events, as it saves them for a session and as it prints them with `--output-format json`.

Input tokens are saved only at shutdown, and there is no cost in dollars. The transcripts that Copilot saves in VS Code
have the same events without the tools' results.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from pathlib import PurePath

from attribution.core import StepUsage, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, make_usage, read_usage
from attribution.readers.builder.conversation import Conversation
from attribution.readers.builder.document import split_where
from attribution.readers.coding_agents import harness, sessions, tool_folders
from attribution.readers.fields import Record, as_flag, as_int, as_text

_LEAD = "Copilot"
_TYPICAL = ("user.message", "assistant.message", "assistant.turn_start", "tool.execution_complete")
_EXIT_CODE = re.compile(r"<(?:exited|shellId: \S{1,80} completed) with exit code (?P<code>-?\d{1,9})>\s*\Z")
_CONTEXT = ("current_datetime", "reminder", "system_reminder", "system_notification")
_STATE_FOLDERS = ("session-state", "history-session-state")
_IN_THE_HOME = ("config.json", "settings.json", "mcp-config.json", "command-history-state.json", "logs", "pkg", "ide")


def read(document: Document) -> list[RunBuilder]:
    if document.record.has("chatMessages") and document.record.has("timeline"):
        return [_read_history(document.record)]
    found = split_where(document.find_events(_is_event, "events"), _starts_another)
    return sessions.not_empty(map(_read_session, found), document)


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """A session's plans, checkpoints and files, and the settings and logs around the sessions."""
    mains = {
        path
        for path in paths
        if (path.parent.name in _STATE_FOLDERS and path.suffix in (".json", ".jsonl"))
        or (path.name == "events.jsonl" and (path.parent.parent.name in _STATE_FOLDERS or _has_workspace(path, paths)))
    }
    states = {folder for path in mains for folder in path.parents[:2] if folder.name in _STATE_FOLDERS}
    places = states | {path.parent for path in mains}
    places |= {state.parent / name for state in states for name in _IN_THE_HOME}
    places |= {state.parent for state in states if state.parent.name == ".copilot"}
    return tool_folders.files_at(paths - mains, places)


def _has_workspace(events: PurePath, paths: Set[PurePath]) -> bool:
    return events.with_name("workspace.yaml") in paths


def _is_event(event: Record) -> bool:
    kind, data = event.get("type"), event.at("data")
    if kind == "session.start":
        return data.has("copilotVersion")
    return kind in _TYPICAL and (event.has("parentId") or data.has("toolRequests", "toolCallId", "transformedContent"))


def _starts_another(event: Record, session: list[Record]) -> bool:
    return event.text("type") == "session.start" or session[-1].text("type") == "result"


def _read_history(saved: Record) -> RunBuilder:
    """The first versions saved a session as one object, with its messages in OpenAI's form."""
    run = Conversation(saved, saved.records("chatMessages")).read(split=True)
    for step in run.steps:
        step.agent = _LEAD if step.kind == "agent" else step.agent
        step.text = harness.without_tagged(step.text, *_CONTEXT) if step.kind == "user" else step.text
    harness.mark_failed_commands(run.steps, _EXIT_CODE)
    return run


def _read_session(events: list[Record]) -> RunBuilder:
    run = RunBuilder()
    events = list({event.text("id") or number: event for number, event in enumerate(events)}.values())
    undone = _undone(events)
    run.steps = _read_steps([event for number, event in enumerate(events) if number not in undone], run)
    harness.finish(run, _read_steps([events[number] for number in sorted(undone)], RunBuilder()))
    for event in events:
        kind, data = event.get("type"), event.at("data")
        if kind == "session.start":
            run.source_id = data.text("sessionId")
        elif kind == "result":
            run.source_id = event.text("sessionId") or run.source_id
            run.seconds = harness.seconds(event.at("usage").get("sessionDurationMs"))
            if code := as_int(event.get("exitCode")):
                harness.end_in_failure(run, f"Copilot CLI ended with exit code {code}.")
    run.usage = _stated_usage(events) or run.usage
    return run


def _undone(events: list[Record]) -> set[int]:
    """The positions of the events that a rewind removed. Only a stream has them: a session's file is cut short."""
    positions = {event.text("id"): number for number, event in enumerate(events) if event.text("id")}
    undone: set[int] = set()
    for number, event in enumerate(events):
        if event.get("type") == "session.snapshot_rewind":
            listed = [positions[key] for key in map(as_text, event.at("data").items("eventIds")) if key in positions]
            undone.update(listed or range(positions.get(event.at("data").text("upToEventId"), number), number))
    return undone


def _read_steps(events: list[Record], run: RunBuilder) -> list[StepBuilder]:
    started = [event for event in events if event.get("type") == "subagent.started"]
    callers = {event.text("agentId"): event.at("data").text("toolCallId") for event in started if event.text("agentId")}
    names = {
        data.text("toolCallId"): data.name("agentDisplayName", "agentName") for data in (e.at("data") for e in started)
    }
    threads: dict[str | None, list[Record]] = defaultdict(list)
    for event in events:
        agent_id = event.text("agentId")
        threads[event.at("data").text("parentToolCallId") or callers.get(agent_id, agent_id)].append(event)
    steps = {key: _read_agent(own, sessions.SUBAGENT if key else _LEAD, run) for key, own in threads.items()}
    return sessions.nest(steps, run, lambda call: names.get(call.id) or sessions.subagent_name(call))


def _read_agent(events: list[Record], agent: str, run: RunBuilder) -> list[StepBuilder]:
    steps: list[StepBuilder] = []
    calls: dict[str | None, ToolCall] = {}
    replies: dict[str | None, StepBuilder] = {}
    model = None
    for event in events:
        kind, data, step = event.get("type"), event.at("data"), None
        time = run.read_time(event.get("timestamp"))
        model = data.text("newModel", "chosenModel", "selectedModel") or model
        if kind == "assistant.message":
            step = _read_reply(data, agent, None if model == "auto" else model)
            first = replies.setdefault(data.text("apiCallId") or event.text("id") or str(len(steps)), step)
            step.usage, first.usage = None, step.usage or first.usage  # a reply may be logged in several parts
        elif kind in ("tool.execution_start", "tool.user_requested") and data.text("toolCallId") not in calls:
            step = StepBuilder(agent) if kind == "tool.execution_start" else StepBuilder("user", "user")
            step.tool_calls.append(blocks.read_call(data.raw))
        elif kind == "tool.execution_complete":
            step = _read_result(data, calls.get(data.text("toolCallId")))
            if not step.error and not data.has("result"):
                step.text = "[The call succeeded. Its result is not in the log.]"
                run.warn("The log says that a tool call succeeded, but does not have its result.")
        else:
            step = _read_user_or_notice(as_text(kind), data, is_lead=agent == _LEAD)
        if step and (step.text or step.tool_calls or step.usage or step.kind == "tool"):
            step.timestamp, step.source_id = time, event.text("id")
            calls |= {call.id: call for call in step.tool_calls}
            steps.append(step)
    links.join_results(steps)
    harness.mark_failed_commands(steps, _EXIT_CODE)
    return steps


def _read_reply(data: Record, agent: str, model: str | None) -> StepBuilder:
    step = StepBuilder(agent, text=blocks.thought(data.text("reasoningText") or ""), model=data.text("model") or model)
    step.write(data.text("content") or "")
    step.tool_calls = [blocks.read_call(request) for request in data.items("toolRequests")]
    step.usage = make_usage([], [data.get("outputTokens")])
    return step


def _read_result(data: Record, call: ToolCall | None) -> StepBuilder:
    """A command that ran has `success` whatever its exit code."""
    error = data.at("error").text("message") or data.text("error")
    text = blocks.content_text(data.at("result").get("content")) or error or ""
    step = StepBuilder(data.name("toolName") or blocks.UNNAMED_TOOL, "tool", text, call_id=data.text("toolCallId"))
    if as_flag(data.get("success")) is False:
        step.error = blocks.short_error(error or text)
    elif not _EXIT_CODE.search(text):
        code = as_int(data.at("shellExecution").get("exitCode"))
        step.error = harness.command_error(call, code, text)
    return step


def _read_user_or_notice(kind: str, data: Record, is_lead: bool) -> StepBuilder | None:
    """The other events, of which there are over a hundred, are progress and settings."""
    text = data.text("content", "message", "errorReason", "summaryContent") or ""
    if kind == "user.message":
        source = data.text("source") or ""
        is_injected = as_flag(data.get("isAutopilotContinuation")) or source.startswith(("skill", "system"))
        is_injected = is_injected or (is_lead and source.startswith("agent-"))
        is_typed = not is_injected and harness.without_tagged(text, *_CONTEXT)
        return StepBuilder("user", "user", text) if is_typed else harness.notice(text)
    if kind == "abort":
        return harness.notice(f"The turn was interrupted: {data.text('reason') or 'no reason given'}")
    if kind in ("system.notification", "session.compaction_complete", "session.error", "session.shutdown"):
        return harness.notice(text, error=kind in ("session.error", "session.shutdown"))
    return None


def _stated_usage(events: list[Record]) -> StepUsage | None:
    """Each shutdown gives totals: in some versions since the session began, and in others since it was resumed.

    Copilot's `cost` counts premium requests, and is not in dollars.
    """
    total, written, unstated = None, 0, []
    for event in events:
        kind, data = event.get("type"), event.at("data")
        if kind == "assistant.message":
            unstated.append(make_usage([], [data.get("outputTokens")]))
        elif kind == "session.shutdown":
            models = (Record(metrics).at("usage") for metrics in data.at("modelMetrics").raw.values())
            if stated := StepUsage.total(map(read_usage, models)):
                written += sum(usage.tokens or 0 for usage in unstated if usage)
                has_grown = not total or (stated.tokens or 0) >= (total.tokens or 0)
                is_running = has_grown and (stated.output_tokens or 0) >= written
                total, unstated = stated if is_running else StepUsage.total([total, stated]), []
    if total:
        return StepUsage.total([total, *unstated])
    calls = (event.at("data") for event in events if event.get("type") == "assistant.usage")
    return StepUsage.total(make_usage([call.get("inputTokens")], [call.get("outputTokens")]) for call in calls)
