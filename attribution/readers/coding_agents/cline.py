"""The tasks of Cline and of its forks, Roo Code and Kilo Code, and the sessions of Cline's CLI.

A task has the messages that the model was sent, and in `ui_messages.json` those that the user was shown. Either can be
read alone, and so can the events that the CLI prints with `--json`.
"""

import re
from collections.abc import Iterator, Set
from pathlib import PurePath

from attribution.core import StepUsage, ToolCall
from attribution.readers.builder import (
    Document,
    RunBuilder,
    StepBuilder,
    blocks,
    links,
    make_usage,
    read_message,
    read_usage,
)
from attribution.readers.coding_agents import harness, sessions, tool_folders
from attribution.readers.decode_and_parse import nested
from attribution.readers.fields import Record, as_flag, as_int, as_record, as_text
from attribution.readers.input_files import full_path

_HISTORY, _SHOWN = "api_conversation_history.json", "ui_messages.json"
_SESSION = ".messages.json"
_ENVIRONMENT = "environment_details"
_USER_TAGS = ("task", "user_message", "feedback", "answer", "user_input", "user_command")
_CHECKLISTS = ("# TODO LIST", "# task_progress", "# Todo List", "# 🔄", "# TASK_PROGRESS")
_SPEECH = {
    "attempt_completion": "result",
    "ask_followup_question": "question",
    **dict.fromkeys(("plan_mode_respond", "plan_mode_response", "act_mode_respond"), "response"),
}
"""The tools through which the agent talks to the user, each with the argument that has its words."""
_XML_CALL = re.compile(r"<(?!task_progress)([a-z]+(?:_[a-z]+)+)>(\s*<\w+>.*?)(?:</\1>|\Z)", re.DOTALL)
_XML_ARGUMENT = re.compile(r"<(\w+)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_THINKING = re.compile(r"<thinking>(.*?)(?:</thinking>|\Z)", re.DOTALL)
_RESULT = re.compile(r"\[(\w+)(?: .{0,5000}?)?\] Result:\s*", re.DOTALL)
_EXIT_CODE = re.compile(
    r"\ACommand (?:failed with|executed.{0,600}?)\sexit code:? (?P<code>\d{1,9})\.?(?:\s*Output:)?", re.I | re.S
)
_NOTICES = (
    *("[ERROR]", "[TASK RESUMPTION]", "[NOTE]", "[SYSTEM", "Tool [", "Skipping tool"),
    *("Files attached by the user:", "<file_content "),
)
_FAILURES = ("The tool execution failed", "The user denied this operation")
_NO_REPLY = re.compile(r"\[Response interrupted by (?:API Error|user)\]\Z|\AFailure: I did not provide a response\.")
_IN_THE_HOME = ("settings", "state", "cache", "checkpoints", "logs", "workspaces", "globalState.json", "secrets.json")

_LEAD = "Cline"
_NOTICE_KINDS = (
    *("auto_compaction", "manual_compaction", "compaction_budget_emergency", "completion_reminder"),
    *("loop_detection_notice", "mistake_stop_notice", "recovery_notice"),
)
"""The kinds of message that the CLI sends to the model in the user's role."""
_STOPS = ("api_req_failed", "mistake_limit_reached", "auto_approval_max_req_reached")
_CALLS = {"command": "execute_command", "tool": None, "use_mcp_server": "use_mcp_tool"}
_OUTPUTS = ("command_output", "mcp_server_response")
_SAID = ("text", "completion_result", "followup", "plan_mode_respond")
_EXITED = re.compile(r"\[?Command exited with code (\d{1,9})\]?")


def read(document: Document) -> list[RunBuilder]:
    path, run = PurePath(full_path(document.source)), RunBuilder()
    if _is_session(document.record):
        run.source_id = document.record.text("sessionId")
        is_in_its_folder = path.name == f"{path.parent.name}{_SESSION}"
        files = document.side_documents(f"*{_SESSION}") if is_in_its_folder else []
        others = (_read_messages(file.record.records("messages"), sessions.SUBAGENT, run) for file in files)
        run.steps = sessions.nest_by_prompt(
            _read_messages(document.record.records("messages"), _LEAD, run), others, run
        )
    elif messages := _find_history(document, path):
        run.steps = _read_messages(messages, _LEAD, run)
        if path.name == _HISTORY:
            run.source_id = path.parent.name or None
            for file in document.side_documents(_SHOWN):
                _add_requests(run, file.find_events(_is_shown_message))
    else:
        return _read_output(document)
    return [harness.finish(run)]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """What lies beside a task's or a session's messages, and the settings and indexes around them."""
    mains = {path for path in paths if path.name in (_HISTORY, f"{path.parent.name}{_SESSION}")}
    stores = {path.parent.parent for path in mains if path.parent.parent.name in ("tasks", "sessions")}
    places = {path.parent for path in mains if path.parent.parent in stores or path.name != _HISTORY}
    places |= {
        path.with_name(name) for path in mains for name in (_SHOWN, "task_metadata.json", "context_history.json")
    }
    places |= {store / "_index.json" for store in stores}
    places |= {store.parent / name for store in stores for name in _IN_THE_HOME}
    return tool_folders.files_at(paths - mains, places)


def _is_session(saved: Record) -> bool:
    first = Record(next(iter(saved.items("messages")), None))
    has_own_tag = first.has("ts") and blocks.content_text(first.get("content")).startswith("<user_input mode=")
    return has_own_tag or all(map(saved.has, ("version", "updated_at", "agent", "sessionId", "messages")))


def _find_history(document: Document, path: PurePath) -> list[Record]:
    def is_typical(message: Record) -> bool:
        if message.get("role") != "user" or not message.has("content"):
            return False
        texts = (as_text(Record(block).get("text")) for block in message.items("content"))
        return document.forced or path.name == _HISTORY or any(f"<{_ENVIRONMENT}>" in text for text in texts)

    return document.find_events(is_typical) if isinstance(document.value, list) else []


def _read_messages(messages: list[Record], agent: str, run: RunBuilder) -> list[StepBuilder]:
    steps: list[StepBuilder] = []
    spoken: set[str | None] = set()
    for number, message in enumerate(messages):
        metadata = message.at("metadata")
        if metadata.get("displayRole") in ("system", "status", "error") or metadata.get("kind") in _NOTICE_KINDS:
            text = blocks.content_text(message.get("content"))
            found = [harness.notice(text, error=metadata.get("displayRole") == "error")]
        elif message.get("role") == "assistant":
            found = list(_read_reply(message, agent, number, spoken, run))
        elif message.get("role") == "user":
            found = list(_read_user_turn(message.items("content"), spoken))
        else:
            found = read_message(message, run)
        for step in found:
            step.timestamp, step.source_id = run.read_time(message.get("ts")), message.text("id")
        steps += [step for step in found if step.text or step.tool_calls or step.kind == "tool"]
    links.join_results(steps)
    harness.mark_failed_commands(steps, _EXIT_CODE)
    return steps


def _read_reply(
    message: Record, agent: str, number: int, spoken: set[str | None], run: RunBuilder
) -> Iterator[StepBuilder]:
    """The ids of the calls that only talk to the user are added to `spoken`."""
    step, *results = read_message({"role": "assistant", "content": message.get("content")}, run)
    text = _THINKING.sub(lambda found: blocks.thought(found[1]), step.text)
    thoughts, end, said = text.rpartition(blocks.THOUGHT_END)
    calls = step.tool_calls
    if not calls and (written := list(_XML_CALL.finditer(said))):
        calls = [_xml_call(found, f"{number}.{place}") for place, found in enumerate(written)]
        said = _XML_CALL.sub("", said)
    ended = _NO_REPLY.search(said.strip())
    step = StepBuilder(agent, text=(thoughts + end + (said.replace(ended[0], "") if ended else said)).strip())
    for call in calls:
        if words := as_record(call.arguments).text(_SPEECH[call.name]) if call.name in _SPEECH else None:
            step.write(words)
            spoken.add(call.id)
        else:
            step.tool_calls.append(call)
    metrics, tokens = message.at("metrics"), message.at("metrics").at("tokens")
    if tokens.raw:
        given = [tokens.get("prompt"), tokens.get("cached")]
        step.usage = make_usage(given, [tokens.get("completion")], metrics.get("cost"))
    else:
        step.usage = read_usage(metrics)
    step.model = message.at("modelInfo").text("modelId", "id")
    yield from (step, *results)
    if ended:
        yield harness.notice(ended[0], error="by user" not in ended[0])


def _xml_call(found: re.Match[str], call_id: str) -> ToolCall:
    arguments = {name: value.strip("\n") for name, value in _XML_ARGUMENT.findall(found[2])}
    return blocks.read_call({"name": found[1], "arguments": arguments, "id": call_id})


def _read_user_turn(content: list[object], spoken: set[str | None]) -> Iterator[StepBuilder]:
    """It has the results of tools, the user's words in tags, the harness's notices and the state of the editor."""
    pieces: list[StepBuilder] = []
    awaits_text = False
    for value in content:
        block = Record(value)
        is_result = block.get("type") == "tool_result"
        text = harness.without_tagged(blocks.content_text(block.get("content") if is_result else value), _ENVIRONMENT)
        header = _RESULT.match(text)
        if is_result or header:
            name = header[1] if header else block.name("name") or blocks.UNNAMED_TOOL
            result = StepBuilder(name, "tool", text[header.end() if header else 0 :], call_id=block.text("tool_use_id"))
            result.error = blocks.read_error(block, result.text) if is_result else None
            pieces.append(result)
            awaits_text = not is_result and not result.text
        elif awaits_text or (pieces and block.get("type") in ("image", "file")):
            pieces[-1].write(text)
            awaits_text = False
        elif text and not text.lstrip().startswith(_CHECKLISTS):
            pieces.append(StepBuilder("user", "user", text))
    for piece in pieces:
        is_answer = piece.agent in _SPEECH or (piece.call_id is not None and piece.call_id in spoken)
        if piece.kind == "tool" and not (is_answer and not piece.text.startswith(_FAILURES)):
            yield _with_error(piece)
            if not piece.text.startswith("The user "):
                continue
        if words := _users_words(piece.text):
            yield StepBuilder("user", "user", words)
        elif piece.kind == "user":
            yield harness.notice(piece.text) if piece.text.startswith(_NOTICES) else piece


def _users_words(text: str) -> str | None:
    """What the first of the user's tags holds. The files that it mentions follow it, and are left out."""
    tags = sorted((text.find(f"<{tag}"), tag) for tag in _USER_TAGS if f"<{tag}" in text)
    words = next(filter(None, (harness.inside_tag(text, tag) for _, tag in tags)), None)
    return words and harness.without_tagged(words, "mode_notice")


def _with_error(result: StepBuilder) -> StepBuilder:
    if result.text.startswith(_FAILURES):
        result.error = blocks.short_error(harness.inside_tag(result.text, "error") or result.text)
    elif (status := as_record(result.text)).get("status") in ("error", "denied") and status.has("message", "feedback"):
        result.error = blocks.short_error(status.text("error", "message") or result.text)
    else:
        _read_operations(result)
    return result


def _read_output(document: Document) -> list[RunBuilder]:
    run = RunBuilder()
    if messages := document.find_events(_is_shown_message):
        _read_shown(messages, run)
    elif events := document.find_events(_is_event):
        _read_events(events, run)
    else:
        return []
    return [harness.finish(run)]


def _is_shown_message(message: Record) -> bool:
    return message.get("type") in ("say", "ask") and message.has("say", "ask") and message.has("ts")


def _add_requests(run: RunBuilder, messages: list[Record]) -> None:
    """Add what only the shown messages tell: each request's tokens and cost, and an error that ended the task."""
    made = [message for message in messages if _kind(message) == "api_req_started" and _request_usage(message)]
    replies = [step for step in run.steps if step.kind == "agent"]
    if len(made) == len(replies):
        for step, message in zip(replies, made, strict=True):
            step.usage = _request_usage(message)
            step.timestamp = step.timestamp or run.read_time(message.get("ts"))
    others = [message for message in messages if _kind(message) in ("deleted_api_reqs", "subagent_usage")]
    run.usage = StepUsage.total(map(_request_usage, [*made, *others]))
    last = next((message for message in reversed(messages) if not _kind(message).startswith("resume_")), None)
    if last and _kind(last) in _STOPS:
        run.add_stop(last.text("text") or _kind(last), error=True)


def _read_operations(result: StepBuilder) -> None:
    """The CLI's tools take several commands or files, and give each one's result as JSON. Make that text."""
    value = nested(result.text)
    if isinstance(value, dict) and value.keys() == {"error"}:
        result.error = blocks.short_error(as_text(value["error"]))
    operations = [Record(item) for item in (value if isinstance(value, list) else [value])]
    if not operations or not all(one.has("query") and one.has("success") for one in operations):
        return
    result.text = ""
    for one in operations:
        query, output, error = as_text(one.get("query")), as_text(one.get("result")), one.text("error") or ""
        result.write("\n".join(filter(None, [query, output, "" if error in output else error])))
        code = _EXITED.search(error)
        no_match = code and harness.found_nothing(query, int(code[1]), _EXITED.sub("", output))
        if as_flag(one.get("success")) is False and not no_match:
            result.error = result.error or blocks.short_error(error or output)


def _kind(message: Record) -> str:
    return message.text("say", "ask") or ""


def _request_usage(message: Record) -> StepUsage | None:
    """Cline leaves cached tokens out of `tokensIn`. Roo Code, which logs `apiProtocol`, has them in newer versions."""
    request = as_record(message.text("text") or "")
    given = as_int(request.get("tokensIn"))
    cached = sum(as_int(request.get(key)) or 0 for key in ("cacheWrites", "cacheReads"))
    is_whole = request.has("apiProtocol") and (given or 0) >= cached
    return make_usage([given, None if is_whole else cached], [request.get("tokensOut")], request.get("cost"))


def _read_shown(messages: list[Record], run: RunBuilder) -> None:
    """A message that is still being written is printed again under the same time."""
    messages = list({(message.text("ts"), _kind(message)): message for message in messages}.values())
    steps, starts_reply = run.steps, False
    for message in messages:
        kind, text, step = _kind(message), message.text("text") or "", None
        run.source_id = run.source_id or message.text("taskId")
        if kind == "api_req_started":
            starts_reply = True
        elif kind in ("task", "user_feedback") or (kind == "text" and message is messages[0]):
            steps.append(step := StepBuilder("user", "user", text))
        elif kind in ("error", "diff_error") and text:
            steps.append(step := harness.notice(text, error=True))
        elif kind in _OUTPUTS and text:
            if not steps or steps[-1].kind != "tool":
                steps.append(StepBuilder(blocks.UNNAMED_TOOL, "tool"))
            (step := steps[-1]).write(text)
        elif kind in (*_SAID, *_CALLS, "reasoning") and text:
            steps += [StepBuilder(_LEAD)] if starts_reply else []
            step, starts_reply, fields = harness.current_reply(steps, _LEAD), False, as_record(text)
            step.model = message.at("modelInfo").text("modelId") or step.model
            if kind in _CALLS:
                call = {"name": _CALLS[kind] or fields.text("tool"), "arguments": fields.raw or {"command": text}}
                step.tool_calls.append(blocks.read_call(call | {"id": message.get("ts")}))
            else:
                step.write(blocks.thought(text) if kind == "reasoning" else fields.text("question", "response") or text)
        if step:
            step.timestamp = step.timestamp or run.read_time(message.get("ts"))
    links.join_results(steps)
    _add_requests(run, messages)


def _is_event(line: Record) -> bool:
    kinds = ("iteration_start", "content_start", "content_end")
    return line.get("type") == "agent_event" and line.at("event").get("type") in kinds


def _read_events(lines: list[Record], run: RunBuilder) -> None:
    steps = run.steps
    usage, model, finished = None, None, 0
    for line in lines:
        event = line.at("event") if line.get("type") == "agent_event" else line
        kind, content, known = event.get("type"), event.get("contentType"), len(steps)
        run.source_id = run.source_id or line.text("taskId")
        if kind == "content_start" and content == "tool":
            harness.current_reply(steps, _LEAD).tool_calls.append(blocks.read_call(event.raw))
        elif kind == "content_end" and content == "tool":
            text = blocks.content_text(event.get("output", "error"))
            steps.append(StepBuilder(event.name("toolName") or blocks.UNNAMED_TOOL, "tool", text))
            steps[-1].call_id, steps[-1].error = event.text("toolCallId"), blocks.read_error(event, text)
            _read_operations(steps[-1])
        elif kind == "content_end" and (text := event.text("text") or blocks.thought(event.text("reasoning") or "")):
            harness.current_reply(steps, _LEAD).write(text)
        elif kind == "usage":
            usage = StepUsage.total([usage, read_usage(event)])
        elif kind == "error" or (kind == "notice" and event.get("noticeType") != "status"):
            text = event.at("error").text("message") or event.text("message", "error") or "error"
            harness.add_notice(steps, text, error=kind == "error")
        elif kind == "run_result":
            usage = read_usage(event.at("aggregateUsage", "usage")) or usage
            run.seconds = harness.seconds(event.get("durationMs"))
            finished, model = len(steps), event.at("model").text("id")
            if (reason := event.text("finishReason")) not in (None, "completed"):
                harness.end_in_failure(run, f"The run ended: {reason}")
        for step in steps[known:]:
            step.timestamp = run.read_time(line.get("ts"))
    for step in steps[:finished]:
        step.model = model if step.kind == "agent" else None
    run.usage = usage
