"""Cursor's agent transcripts, as JSON Lines or text, and the events that its CLI prints with `stream-json`.

Only the stream has the tools' results, times and tokens. The task is what `<user_query>` holds, and subagents are read
from the `subagents` folder beside a transcript.
"""

import glob
import re
from collections.abc import Iterator, Set
from pathlib import PurePath

from attribution.core import NotALogError, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, make_usage, read_message
from attribution.readers.coding_agents import harness, sessions, tool_folders
from attribution.readers.fields import Record, as_flag, as_int, as_text
from attribution.readers.input_files import full_path

_LEAD = "Cursor"
_TRANSCRIPTS = "agent-transcripts"
_QUERY = "user_query"
_REDACTED = re.compile(r"^\[REDACTED\]$", re.MULTILINE)
"""Stands for the model's reasoning, which Cursor does not save."""
_CONTEXT = ("timestamp", "user_info", "attached_files", "rules", "git_status", "system_reminder", "system_notification")
_TURN = re.compile(r"^(user|assistant|A):[ \t]*$", re.MULTILINE)
_MARK = re.compile(r"^\[Tool (call|result)\] ?(.*)\n?((?:(?:[ \t].*)?\n)*(?:[ \t].*)?)", re.MULTILINE)
_NO_RESULTS = "Cursor's transcript has the tool calls but not their results. Its CLI's stream-json output has both."
_SHELL_ARGUMENTS = ("command", "workingDirectory", "description")
_KEPT_BY_TOOLS = ("agent-tools", "terminals", "mcps")
_IN_A_PROJECT = ("assets", "mcp-cache.json", "repo.json", "worker.log")


def read(document: Document) -> list[RunBuilder]:
    if events := document.find_events(_is_stream_event):
        return [_read_stream(name, own) for name, own in sessions.group(events).items()]
    run = RunBuilder()
    if not (steps := _read_transcript(document, _LEAD, run)):
        if _TRANSCRIPTS in document.source and document.find_events(lambda line: line.get("type") == "turn_ended"):
            raise NotALogError(document.source, harness.NOTHING_ASKED)
        return []
    path = PurePath(full_path(document.source))
    pattern = "subagents/*" if path.parent.name == path.stem else f"{glob.escape(path.stem)}/subagents/*"
    others = (_read_transcript(file, sessions.SUBAGENT, run) for file in document.side_documents(pattern))
    run.steps = sessions.nest_by_prompt(steps, others, run)
    run.source_id = path.stem if _TRANSCRIPTS in path.parts else None
    if any(step.tool_calls for step in steps) and not any(step.kind == "tool" for step in steps):
        run.warn(_NO_RESULTS)
    return [harness.finish(run)]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Subagents' transcripts, a text copy of a transcript, and the rest of what Cursor keeps for a project."""
    transcripts = {
        path
        for path in paths
        if path.suffix in (".jsonl", ".txt")
        and (
            path.parent.name == _TRANSCRIPTS
            or (path.parent.parent.name == _TRANSCRIPTS and path.parent.name == path.stem)
        )
    }
    projects = {folder.parent for path in transcripts for folder in path.parents[:2] if folder.name == _TRANSCRIPTS}
    roots = {project.parent for project in projects}
    homes = {root.parent for root in roots if root.parent.name == ".cursor"}
    as_lines = {path.stem for path in transcripts if path.suffix == ".jsonl"}
    transcripts -= {path for path in transcripts if path.suffix == ".txt" and path.stem in as_lines}
    places = homes | {project / name for project in projects for name in (_TRANSCRIPTS, *_IN_A_PROJECT)}
    for path in paths:
        folder = path.parent.parent
        is_a_tools = roots and any(one.name in _KEPT_BY_TOOLS and one.parent.parent in roots for one in path.parents)
        if is_a_tools or (path.parent.name == "subagents" and folder / f"{folder.name}.jsonl" in paths):
            places.add(path)
    return tool_folders.files_at(paths - transcripts, places)


def _read_transcript(document: Document, agent: str, run: RunBuilder) -> list[StepBuilder]:
    """No steps for a document that is not a transcript of Cursor's."""
    is_known = document.forced or agent != _LEAD or _TRANSCRIPTS in document.source
    if document.text is None:
        lines = document.find_events(lambda line: _is_message(line) and (is_known or _is_typical(line)))
        found = [step for line in lines for step in _read_line(line, run)]
    elif _TURN.match(document.text) and (is_known or f"<{_QUERY}>" in document.text):
        turns = document.split_turns(document.find_headers(_TURN))
        found = [step for header, body in turns for step in _read_text_turn(header[1], body)]
    else:
        return []
    prefix = "" if agent == _LEAD else f"{PurePath(document.source).stem}."
    for number, step in enumerate(found):
        step.tool_calls = [
            call.model_copy(update={"id": call.id or f"{prefix}{number}.{place}"})
            for place, call in enumerate(step.tool_calls)
        ]
        if step.kind == "agent":
            step.agent, step.text = agent, _REDACTED.sub("", step.text).strip()
        elif step.kind == "user":
            step.text = harness.inside_tag(step.text, _QUERY) or harness.without_tagged(step.text, *_CONTEXT)
    links.join_results(found)
    return [step for step in found if step.text or step.tool_calls]


def _is_message(line: Record) -> bool:
    return line.has("role") and not line.has("type") and line.at("message").raw.keys() == {"content"}


def _is_typical(line: Record) -> bool:
    content = line.at("message").records("content")
    has_bare_call = any(block.get("type") == "tool_use" and not block.has("id") for block in content)
    return has_bare_call or any(f"<{_QUERY}>" in as_text(block.get("text")) for block in content)


def _read_line(line: Record, run: RunBuilder) -> list[StepBuilder]:
    if line.has("role"):
        return read_message(line.raw | {"message": None, "content": line.at("message").get("content")}, run)
    if line.get("type") != "turn_ended":
        run.leave_out(line.text("type"))
    elif (status := line.text("status")) not in (None, "success", "completed"):
        return [harness.notice(line.text("error") or f"The turn ended: {status}", error=status == "error")]
    return []


def _read_text_turn(role: str, body: str) -> Iterator[StepBuilder]:
    """A call's arguments, and a result's text, are indented under its mark."""
    if role == "user":
        yield StepBuilder("user", "user", body.strip())
        return
    step, position = StepBuilder(_LEAD), 0
    for mark in _MARK.finditer(body):
        step.write(body[position : mark.start()].strip())
        position, name = mark.end(), mark[2].strip() or blocks.UNNAMED_TOOL
        if mark[1] == "call":
            _, *parts = re.split(r"(?m)^  (\w+): ?", mark[3])
            arguments = {key: value.strip() for key, value in zip(parts[::2], parts[1::2], strict=True)}
            step.tool_calls.append(blocks.read_call({"name": name, "arguments": arguments}))
        else:
            yield from (step, StepBuilder(name, "tool", mark[3].strip()))
            step = StepBuilder(_LEAD)
    step.write(body[position:].strip())
    yield step


def _is_stream_event(event: Record) -> bool:
    """The stream's other events have the form of Claude Code's."""
    kind = event.get("type")
    if kind == "assistant":
        return event.has("session_id") and event.has("timestamp_ms", "model_call_id")
    if kind == "thinking":
        return event.has("session_id") and event.get("subtype") == "delta"
    return kind == "tool_call" and event.has("subtype") and bool(event.at("tool_call").raw)


def _read_stream(session: str | None, events: list[Record]) -> RunBuilder:
    run = RunBuilder(source_id=session)
    model, thinking, said = None, "", ""
    calls: dict[str | None, ToolCall] = {}

    def reply(event: Record) -> StepBuilder:
        """The step that the model is writing."""
        nonlocal thinking
        step = harness.current_reply(run.steps, _LEAD)
        step.timestamp, step.model = step.timestamp or run.read_time(event.get("timestamp_ms")), model
        step.text += thinking and f"{blocks.thought(thinking)}\n"
        thinking = ""
        return step

    for event in events:
        kind, text = event.get("type"), blocks.content_text(event.at("message").get("content"))
        is_piece = event.has("timestamp_ms") and not event.has("model_call_id")
        if kind == "system":
            model = event.text("model") or model
        elif kind == "user":
            run.steps.append(StepBuilder("user", "user", harness.inside_tag(text, _QUERY) or text))
            said = ""
        elif kind == "thinking" and event.get("subtype") == "delta":
            thinking += as_text(event.get("text"))
        elif kind == "assistant" and (is_piece or not _repeats(text, said, run.steps)):
            reply(event).text += text
            said += text
        elif kind == "tool_call":
            call, result = _read_tool_event(event)
            if event.get("subtype") == "started" or (call.id and call.id not in calls):
                reply(event).tool_calls.append(calls.setdefault(call.id, call) if call.id else call)
            if event.get("subtype") == "completed":
                run.steps.append(_read_result(calls.get(call.id, call), result))
                run.steps[-1].timestamp = run.read_time(event.get("timestamp_ms"))
        elif kind == "result":
            _read_end(event, run)
    return run


def _repeats(text: str, said: str, steps: list[StepBuilder]) -> bool:
    """With `--stream-partial-output`, a reply's pieces are followed by all of it, and a turn's by all of the turn."""
    is_writing = steps and steps[-1].kind == "agent" and steps[-1].text.rstrip().endswith(text.strip())
    return bool(text.strip()) and (bool(is_writing) or text.strip() == said.strip())


def _read_tool_event(event: Record) -> tuple[ToolCall, Record]:
    """A tool is named by its key, as in `readToolCall`, or else it is a `function`.

    Cursor adds ids and its own settings to the model's arguments, which would make each call differ from every other.
    """
    tools = event.at("tool_call").raw
    key = next((key for key in tools if key.endswith("ToolCall")), "function")
    tool = Record(tools.get(key))
    name, arguments = tool.text("name") or key.removesuffix("ToolCall"), tool.get("args", "arguments")
    if name == "mcp":
        name, arguments = tool.at("args").text("name") or name, tool.at("args").get("args")
    elif name == "shell":
        arguments = {key: value for key, value in tool.at("args").raw.items() if key in _SHELL_ARGUMENTS and value}
    elif isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if key != "toolCallId"}
    return blocks.read_call({"name": name, "id": event.get("call_id"), "arguments": arguments}), tool.at("result")


def _read_result(call: ToolCall, result: Record) -> StepBuilder:
    """The result's key tells how the call ended: `success`, or a kind of failure."""
    ending = next((key for key, value in result.raw.items() if isinstance(value, dict)), "success")
    fields = result.at(ending)
    if fields.has("stdout", "stderr", "exitCode"):
        text = "\n".join(filter(None, [fields.text("stdout"), fields.text("stderr")]))
    else:
        text = blocks.content_text(
            fields.get("content", "errorMessage", "error", "reason") or fields.raw or result.raw or ""
        )
    step = StepBuilder(call.name, "tool", text, call_id=call.id)
    if code := as_int(fields.get("exitCode")):
        step.error = harness.command_error(call, code, text)
    elif ending != "success":
        step.error = blocks.short_error(f"{ending}: {text}")
    return step


def _read_end(result: Record, run: RunBuilder) -> None:
    usage = result.at("usage")
    given = [usage.get(key) for key in ("inputTokens", "cacheReadTokens", "cacheWriteTokens")]
    harness.add_spent(run, [make_usage(given, [usage.get("outputTokens")])])
    run.seconds = (run.seconds or 0) + (harness.seconds(result.get("duration_ms")) or 0) or None
    if as_flag(result.get("is_error")):
        harness.end_in_failure(run, result.text("error", "result", "subtype") or "error")
