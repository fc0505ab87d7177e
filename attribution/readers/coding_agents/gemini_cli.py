"""Gemini CLI's session files with those of its subagents, its checkpoints, and its `json` and `stream-json` output.

Qwen Code, a fork of it, has the same messages in lines of another shape.

A checkpoint copies a session, so it is left out of a folder that has the sessions too. Qwen Code's subagents are not
read. Neither tool records a cost.
"""

import glob
import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from attribution.core import StepUsage, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, make_usage, read_usage
from attribution.readers.builder.document import split_where
from attribution.readers.coding_agents import harness, sessions, tool_folders
from attribution.readers.fields import Record, as_int, as_record, as_text

_CONTEXT = ("<session_context>", "This is the Gemini CLI. We are setting up the context")
_NOTICES = (
    *("<state_snapshot>", "<scratchpad>", "System: Potential loop", "System: Please continue", "[System: "),
    "I ran the following shell command:\n```",
)
_SCRIPTED_REPLIES = ("Got it. Thanks for the context!", "Got it. Thanks for the additional context!")
_INTERRUPTED = "[The previous response was interrupted before it completed.]"
_REFERENCED_FILES = "--- Content from referenced files ---"
_SHELL_END = re.compile(r"^(?:Error: \(none\)\n)?Exit Code: (-?\d{1,10})$", re.MULTILINE)
_SHELL_OUTPUT = re.compile(r"^(?:Output|Stdout): ", re.MULTILINE)
_OWN_FILES = (
    *("oauth_creds.json", "google_accounts.json", "*-oauth-tokens*.json", "settings.json*", "projects.json"),
    *("state.json", "trustedFolders.json", "installation_id", "user_id", "history", "extensions", "acknowledgments"),
)
_PROJECT_FILES = ("logs.json", "logs", "shell_history", "checkpoints", "tool-outputs", "tool_output*", "memory", "bin")

_LEAD = "Gemini"


@dataclass
class _Session:
    run: RunBuilder
    waiting: dict[str | None, list[Record]] = field(default_factory=dict)
    """The records of the subagents that no call has been found for yet, by their ids."""
    undone: list[StepBuilder] = field(default_factory=list)

    def read_agent(self, records: list[Record], agent: str) -> list[StepBuilder]:
        messages, rewound = _replay(records)
        self.undone += self._with_subagents(rewound, agent)
        return self._with_subagents(messages, agent)

    def _with_subagents(self, messages: list[Record], agent: str) -> list[StepBuilder]:
        steps = _read_messages(messages, agent, self.run)
        started = {call.text("id"): call.text("agentId") for one in messages for call in one.records("toolCalls")}
        branches = []
        for index, step in enumerate(steps):
            for call in (call for call in step.tool_calls if started.get(call.id)):
                name = as_record(call.arguments).name("agent_name") or call.name
                if records := self.waiting.pop(started[call.id], None):
                    branches.append(sessions.subagent_branch(steps, index, call, self.read_agent(records, name)))
                else:
                    advice = "Keep the folder that is named after the session's id beside this file."
                    sessions.warn_missing(self.run, name, advice)
        return links.insert_branches(steps, branches)


def read(document: Document) -> list[RunBuilder]:
    if records := document.find_events(_is_session_record):
        runs = [_read_session(own, document) for own in split_where(records, _starts_another)]
    elif lines := document.find_events(lambda line: line.has("parentUuid") and line.at("message").has("parts")):
        runs = [_read_qwen_session(lines)]
    elif history := _checkpoint_history(document):
        runs = [run := RunBuilder()]
        run.steps = _read_messages(history, _LEAD, run)
    else:
        return _read_output(document)
    return sessions.not_empty(runs, document)


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Subagents' files, copies of a session, and all else in Gemini CLI's own folder."""
    mains = [path for path in paths if path.name.startswith("session-") and path.suffix in (".json", ".jsonl")]
    short_ids = {(path.parent, path.stem[-8:]) for path in mains}
    for path in paths if mains else ():
        if path.suffix == ".jsonl" and (path.parent.parent, path.parent.name[:8]) in short_ids:
            yield path
    yield from (path for path in mains if path.suffix == ".json" and path.with_suffix(".jsonl") in paths)
    projects = {path.parent.parent for path in mains if path.parent.name == "chats"}
    yield from tool_folders.entries(paths, projects, "checkpoint-*.json")
    temporary = {project.parent for project in projects if project.parent.name == "tmp"}
    with_history = {path.parent for path in paths if path.name == "logs.json"}
    temporary |= {folder.parent for folder in with_history if folder.parent.parts[-2:] == (".gemini", "tmp")}
    projects = (projects & with_history) | {one for one in projects | with_history if one.parent in temporary}
    if len(paths) > 1:
        yield from tool_folders.entries(paths, projects, *_PROJECT_FILES)
    homes = {folder.parent for folder in temporary}
    yield from tool_folders.other_files(paths, homes, ".gemini", ["tmp"], *_OWN_FILES)


def _is_session_record(record: Record) -> bool:
    return _is_header(record) or (record.get("type") == "gemini" and record.has("id") and record.has("content"))


def _is_header(record: Record) -> bool:
    return {"sessionId", "projectHash"} <= record.raw.keys()


def _starts_another(record: Record, session: list[Record]) -> bool:
    return _is_header(record) and record.get("sessionId") != session[0].get("sessionId")


def _checkpoint_history(document: Document) -> list[Record]:
    """A checkpoint has the contents that the model is sent. Its first one or its file's name tells whose it is."""
    value = document.value
    history = value if isinstance(value, list) else document.record.get("clientHistory", "history")
    first = Record(history[0]) if isinstance(history, list) and history else Record(None)
    if not first.has("role") or not first.has("parts"):
        return []
    is_named = PurePath(document.source).name.startswith("checkpoint-") or document.record.has("clientHistory")
    if not (is_named or document.forced or _text(first.items("parts")).lstrip().startswith(_CONTEXT)):
        return []
    return [_as_message(Record(content)) for content in history]


def _read_session(records: list[Record], document: Document) -> RunBuilder:
    run = RunBuilder(source_id=next(filter(None, (record.text("sessionId") for record in records)), None))
    session = _Session(run)
    for file in document.side_documents(f"{glob.escape(run.source_id)}/*.jsonl") if run.source_id else []:
        if lines := file.find_events(_is_session_record):
            session.waiting[lines[0].text("sessionId")] = lines
    run.steps = session.read_agent(records, _LEAD)
    while session.waiting:
        run.warn(sessions.NO_CALLER)
        own = session.read_agent(session.waiting.pop(next(iter(session.waiting))), sessions.SUBAGENT)
        run.steps += [step for step in own if step.kind != "user"]
    return harness.finish(run, session.undone)


def _read_qwen_session(lines: list[Record]) -> RunBuilder:
    """The lines are a tree. Those without a message are telemetry and settings."""
    run = RunBuilder(source_id=lines[0].text("sessionId"))
    undone_ids = sessions.undone_entries({line.text("uuid"): line.text("parentUuid") for line in lines})
    kept: list[Record] = []
    undone: list[Record] = []
    for line in (line for line in lines if line.get("message")):
        message = line.raw | {"id": line.get("uuid")} | _as_message(line.at("message")).raw
        (undone if line.text("uuid") in undone_ids else kept).append(Record(message))
    run.steps = _read_messages(kept, "Qwen", run)
    return harness.finish(run, _read_messages(undone, "Qwen", run))


def _as_message(content: Record) -> Record:
    """What the model was sent or wrote, in the shape of a session's message."""
    return Record({"type": "gemini" if content.get("role") == "model" else "user", "content": content.get("parts")})


def _replay(records: list[Record]) -> tuple[list[Record], list[Record]]:
    """The messages that a session file leaves, and those that it rewound.

    A `$set` of the messages is the history that the model is sent from then on, compacted and with outputs masked.
    What happened stays as it was first recorded, so only the messages that are new in it are taken.
    """
    messages: dict[object, Record] = {}
    rewound: list[Record] = []
    for record in records:
        if "$rewindTo" in record.raw:
            later = []
            while messages:  # all of them, if the id is not known
                id, message = messages.popitem()
                later.append(message)
                if id == record.text("$rewindTo"):
                    break
            rewound += reversed(later)
        elif record.has("type"):
            messages[record.text("id") or object()] = record
        else:
            listed = record.at("$set").records("messages") or record.records("messages")
            if new := [message for message in listed if message.text("id") not in messages]:
                said = {_gist(message) for message in messages.values()}
                for message in new:
                    if message.text("id") not in messages and _gist(message) not in said:
                        messages[message.text("id") or object()] = message
    return list(messages.values()), rewound


def _gist(message: Record) -> tuple[str | None, str, tuple[str | None, ...]]:
    """Tells a message that compaction kept under a new id."""
    parts = message.items("content")
    calls = message.records("toolCalls") or [Record(part).at("functionCall") for part in parts]
    return message.text("type"), _text(parts).strip(), tuple(call.text("name") for call in calls if call.raw)


def _read_messages(messages: Iterable[Record], agent: str, run: RunBuilder) -> list[StepBuilder]:
    steps: list[StepBuilder] = []
    calls: dict[str | None, ToolCall] = {}
    answered: set[str | None] = set()
    for message in messages:
        kind, parts, start = message.text("type"), message.items("content"), len(steps)
        time, text = run.read_time(message.get("timestamp")), _text(parts)
        responses = [found for part in parts if (found := Record(part).at("functionResponse")).raw]
        if kind == "gemini" and text.strip() == _INTERRUPTED:
            steps.append(harness.notice(text))
        elif kind == "gemini" and text.strip() not in _SCRIPTED_REPLIES:
            reply = _read_reply(message, agent)
            calls |= {call.id or call.name: call for call in reply.tool_calls}
            steps.append(reply)
            for call in message.records("toolCalls"):
                if result := _recorded_result(call, calls, run):
                    answered.add(result.call_id)
                    steps.append(result)
        elif responses:
            results = (_read_result(response, calls) for response in responses)
            steps += [step for step in results if not step.call_id or step.call_id not in answered]
            answered.update(response.text("id") for response in responses)
        elif kind == "user":
            steps += _read_user(message, text)
        elif kind in ("info", "warning", "error"):
            steps += [harness.notice(text, error=kind == "error")] if text.strip() else []
        elif kind != "gemini":
            run.leave_out(kind)
        for step in steps[start:]:
            step.timestamp, step.source_id = step.timestamp or time, message.text("id")
    links.join_results(steps)
    return steps


def _read_user(message: Record, text: str) -> list[StepBuilder]:
    typed = harness.without_tagged(text, "session_context", "hook_context")
    if typed.lstrip().startswith(_CONTEXT) or not typed.strip():
        return []
    if typed.lstrip().startswith(_NOTICES) or (typed == "Please continue." and not message.has("displayContent")):
        return [harness.notice(typed)]
    request, marker, files = typed.partition(_REFERENCED_FILES)
    if marker and request.strip():
        return [StepBuilder("user", "user", request.strip()), harness.notice(marker + files)]
    return [StepBuilder("user", "user", typed)]


def _read_reply(message: Record, agent: str) -> StepBuilder:
    step = StepBuilder(agent, model=message.text("model"))
    step.usage = _usage(message.at("tokens")) or read_usage(message.at("usageMetadata"))
    parts = [Record(part) for part in message.items("content")]
    thoughts = [
        ": ".join(filter(None, map(one.text, ("subject", "description")))) for one in message.records("thoughts")
    ]
    thoughts = thoughts or [part.text("text") or "" for part in parts if part.get("thought")]
    step.write(blocks.thought("\n".join(thoughts)))
    step.write(_text(message.items("content")))
    for call in message.records("toolCalls") or [part.at("functionCall") for part in parts if part.has("functionCall")]:
        step.tool_calls.append(blocks.read_call({key: call.get(key) for key in ("id", "name", "args")}))
    return step


def _recorded_result(call: Record, calls: dict[str | None, ToolCall], run: RunBuilder) -> StepBuilder | None:
    """The result that is kept with a call. It may list the results of the reply's other calls too."""
    parts, status = call.items("result"), call.get("status")
    responses = [found for part in parts if (found := Record(part).at("functionResponse")).raw]
    own = next((one for one in responses if one.get("id") == call.get("id")), responses[0] if responses else None)
    if not parts and status not in ("error", "cancelled"):
        return None
    response = own.get("response") if own else {"output": _text(parts) or call.text("resultDisplay") or status}
    step = _read_result(Record({"id": call.get("id"), "name": call.get("name"), "response": response}), calls)
    step.timestamp = run.read_time(call.get("timestamp"))
    step.error = step.error or (blocks.short_error(step.text) if status == "error" else None)
    return step


def _read_result(result: Record, calls: dict[str | None, ToolCall]) -> StepBuilder:
    response, name = result.at("response"), result.text("name") or blocks.UNNAMED_TOOL
    text = as_text(response.get("error", "output") if response.has("error", "output") else result.get("response"))
    if text.startswith("<untrusted_context>"):
        text = harness.inside_tag(text, "untrusted_context") or ""
    step = StepBuilder(name, "tool", text, call_id=result.text("id"))
    if response.get("error"):
        step.error = blocks.short_error(text)
    elif name == "run_shell_command" and (ends := list(_SHELL_END.finditer(text))):
        output = _SHELL_OUTPUT.split(text[: ends[-1].start()], maxsplit=1)[-1].replace("\nStderr: (empty)", "")
        step.error = harness.command_error(calls.get(step.call_id or name), int(ends[-1][1]), output)
    elif name == "run_shell_command" and text.startswith("Command was automatically cancelled"):
        step.error = blocks.short_error(text)
    return step


def _text(parts: list[Any]) -> str:
    """What some parts say, without thoughts, calls and results."""
    said = (part for part in parts if not Record(part).get("thought", "functionCall", "functionResponse"))
    texts = (as_text(Record(part).get("text")) if Record(part).has("text") else part for part in said)
    return "\n".join(block for block in blocks.read_blocks(list(texts)) if block and isinstance(block, str))


def _usage(tokens: Record) -> StepUsage | None:
    return make_usage([tokens.get("input"), tokens.get("tool")], [tokens.get("output"), tokens.get("thoughts")])


def _read_output(document: Document) -> list[RunBuilder]:
    output = document.record
    has_stats = output.at("stats").has("models") and output.at("stats").has("tools")
    only_failed = output.raw.keys() == {"session_id", "error"} and output.at("error").has("type")
    if (has_stats and output.has("response", "error")) or only_failed:
        return [_read_summary(output)]
    found = split_where(document.find_events(_is_own_event), lambda event, _: event.get("type") == "init")
    return sessions.not_empty(map(_read_events, found), document)


def _is_own_event(event: Record) -> bool:
    keys = {"init": {"session_id", "model", "timestamp"}, "tool_use": {"tool_name", "tool_id", "parameters"}}
    wanted = keys.get(event.text("type") or "")
    return wanted is not None and wanted <= event.raw.keys() <= {"type", "timestamp", *wanted}


def _read_summary(output: Record) -> RunBuilder:
    run = RunBuilder(source_id=output.text("session_id"))
    models = output.at("stats").at("models").raw
    if response := output.text("response"):
        run.steps.append(StepBuilder(_LEAD, text=response, model=next(iter(models)) if len(models) == 1 else None))
        run.warn("This output has only the last reply. For the steps, use --output-format stream-json.")
    if output.get("error"):
        harness.end_in_failure(run, output.at("error").text("message") or as_text(output.get("error")))
    counts = (Record(model).at("tokens") for model in models.values())
    run.usage = StepUsage.total(
        make_usage([one.get("prompt"), one.get("tool")], [one.get("candidates"), one.get("thoughts")]) for one in counts
    )
    return run


def _read_events(events: list[Record]) -> RunBuilder:
    run, model = RunBuilder(source_id=events[0].text("session_id")), events[0].text("model")
    steps = run.steps
    for event in events:
        kind, time = event.text("type"), run.read_time(event.get("timestamp"))
        if kind == "message" and event.get("role") == "user":
            steps.append(StepBuilder("user", "user", blocks.content_text(event.get("content")), timestamp=time))
        elif kind in ("message", "tool_use"):
            reply = harness.current_reply(steps, _LEAD)
            reply.timestamp, reply.end, reply.model = reply.timestamp or time, time, model
            if kind == "tool_use":
                reply.tool_calls.append(blocks.read_call({"id": event.get("tool_id")} | event.raw))
            elif event.get("delta"):
                reply.text += as_text(event.get("content"))
            else:
                reply.write(as_text(event.get("content")))
        elif kind == "tool_result":
            text = as_text(event.get("output")) or event.at("error").text("message") or ""
            step = StepBuilder(blocks.UNNAMED_TOOL, "tool", text, call_id=event.text("tool_id"), timestamp=time)
            step.error = blocks.read_error(event, text)
            steps.append(step)
        elif kind == "error":
            steps.append(harness.notice(as_text(event.get("message")), time, event.get("severity") != "warning"))
        elif kind == "result":
            _read_end(event, run)
        elif kind != "init":
            run.leave_out(kind)
    links.join_results(steps)
    return harness.finish(run)


def _read_end(event: Record, run: RunBuilder) -> None:
    stats = event.at("stats")
    total, given = as_int(stats.get("total_tokens")), as_int(stats.get("input_tokens"))
    written = total - given if total and given else stats.get("output_tokens")  # only the total includes reasoning
    run.usage = make_usage([given], [written])
    run.seconds = harness.seconds(stats.get("duration_ms"))
    if event.get("status") == "error":
        harness.end_in_failure(run, event.at("error").text("message") or "The run ended with an error.")
