"""One Codex thread's records as steps.

Codex can record a message three times: as the Responses item that the model saw, as a finished item, and as an event.
Which of them it writes depends on its version, so each turn is read from the fullest kind that it has.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from attribution.core import StepUsage, ToolCall
from attribution.readers.builder import RunBuilder, StepBuilder, blocks, links, make_usage, read_usage
from attribution.readers.builder.response_items import is_empty_reply, read_item
from attribution.readers.coding_agents import harness
from attribution.readers.fields import EMPTY, Record, as_flag, as_int, as_record, as_text

_SOURCES = ("response_item", "item", "event_msg")
_SUBJECTS = {
    "user_message": "user",
    **dict.fromkeys(("agent_message", "assistant_message", "plan"), "assistant"),
    **dict.fromkeys(("reasoning", "agent_reasoning"), "reasoning"),
    **dict.fromkeys(("context_compaction", "context_compacted"), "compaction"),
}
_TOOL_ITEMS = {
    **dict.fromkeys(("command_execution", "exec_command_begin", "exec_command_end"), "shell"),
    **dict.fromkeys(("file_change", "patch_apply_begin", "patch_apply_end"), "apply_patch"),
    **dict.fromkeys(("mcp_tool_call", "dynamic_tool_call", "mcp_tool_call_begin", "mcp_tool_call_end"), "mcp"),
    **dict.fromkeys(("collab_tool_call", "collab_agent_tool_call"), "collab"),
    **dict.fromkeys(("web_search", "web_search_end"), "web_search"),
    "todo_list": "update_plan",
    "image_view": "view_image",
}
"""The items and events that record the use of a tool, each with the tool or its kind."""
_IGNORED = {
    *("session_meta", "world_state", "inter_agent_communication_metadata", "state", "ghost_snapshot", "compaction"),
    *("compaction_summary", "context_compaction", "hook_prompt", "entered_review_mode", "exited_review_mode"),
    *("extension", "image_generation", "sleep"),
}
_INJECTED = re.compile(
    r"<(?:environment_context|user_instructions|recommended_plugins|skill|turn_aborted|subagent_notification"
    r"|user_shell_command|user_action|hook_prompt|goal_context|codex_internal_context)[ >]"
    r"|# AGENTS\.md instructions|Another language model started to solve this problem"
    r"|Warning: (?:apply_patch was requested|The maximum number of unified exec|Your account was flagged)"
)
_ONE_TAG = re.compile(r"<(\w+)[ >].*</\1>", re.DOTALL)
_IMAGE_TAG = re.compile(r"<image(?: [^<>]*)?>|</image>")
_AFTER_EDITOR_CONTEXT = "## My request for Codex:"
_TURN_STARTS = ("task_started", "turn_started")
_UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}")

_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,10})$", re.MULTILINE)
_HEADER = re.compile(r"(?:Chunk ID|Wall time|Exit code): |Process (?:exited|running) ")
_FAILED = re.compile(
    r"apply_patch verification failed|Script failed\n|failed to parse function arguments|unsupported call: "
    r"|(?:exec_command|write_stdin|collab \w+) failed|(?:exec command|patch) rejected|execution error: "
    r"|failed in sandbox|command timed out|tool call error: |err: "
)


class Line(NamedTuple):
    source: str
    """The type of its envelope, or `item` for a finished item."""
    payload: Record
    kind: str
    """The payload's type."""
    time: Any
    ordinal: int | None


def make_line(source: str, payload: Record, time: Any = None, ordinal: int | None = None) -> Line:
    return Line(source, payload, blocks.block_type(payload) or payload.text("item_type") or "", time, ordinal)


class Thread:
    """Its steps are in `run`, without those of its subagents."""

    def __init__(self, lines: list[Line]) -> None:
        self.meta = next((line.payload for line in lines if line.source == "session_meta"), EMPTY)
        self.id = self.meta.text("id")
        self.spawn = self.meta.at("source").at("subagent").at("thread_spawn")
        self.is_fork = bool(self.meta.get("forked_from_id", "history_base"))
        self.run = RunBuilder(source_id=self.id)
        self.undone: list[StepBuilder] = []
        self.spent: list[StepUsage | None] = []
        """Tokens that belong to no one step."""
        self.spawned: dict[str | None, str | None] = {}
        """For a subagent's thread, the call that started it, where an event tells."""
        self.copied: set[tuple[str, str | None]] = set()
        """Identifies the steps that it may have copied from the threads above it."""
        self._calls: dict[str | None, ToolCall] = {}
        self._errors: dict[str | None, str] = {}
        self._script: str | None = None
        self._model = self.meta.text("model")
        self._reply: StepBuilder | None = None
        self._total: StepUsage | None = None
        self._responses: set[str | None] = set()
        self._has_totals = any(line.payload.at("info").get("total_token_usage") for line in lines)
        self._typed = {_text(line.payload).strip() for line in lines if line.kind == "user_message"}
        self._read(lines)

    def _read(self, lines: list[Line]) -> None:
        own = self._first_own_line(lines)
        for turn in _turns(lines[:own]):
            self._read_turn(turn)
        for step in [*self.run.steps, *self.undone]:
            step.usage = None  # the thread that it was copied from spent this
        self.spent.clear()
        if self.spawn.raw:
            self.run.steps, self.undone = [], []
        for turn in _turns(lines[own:]):
            self._read_turn(turn)
        steps = self.run.steps = [step for step in self.run.steps if not is_empty_reply(step)]
        links.join_results(steps)
        mark_failed_outputs(steps)
        for step in steps:
            if step.kind == "tool" and "\nProcess running with session ID" not in step.text[:200]:
                step.error = step.error or self._errors.get(step.call_id)
        if self.meta.get("history_base") and not self.spawn.raw:
            self.run.warn("This session continues another, whose steps are in that session's own file.")

    def _first_own_line(self, lines: list[Line]) -> int:
        """A fork starts with a copy of another thread. Its own turns have later ids than itself: ids sort by time."""
        if (start := as_int(self.meta.get("subagent_history_start_ordinal"))) is not None:
            return next(
                (n for n, line in enumerate(lines) if line.ordinal is None or line.ordinal >= start), len(lines)
            )
        if not self.is_fork or not self.id or not _UUID7.fullmatch(self.id):
            return 0
        turns = ((n, line.payload.text("turn_id") or "") for n, line in enumerate(lines) if line.kind in _TURN_STARTS)
        return next((number for number, turn in turns if _UUID7.fullmatch(turn) and turn > self.id), 0)

    def _read_turn(self, lines: list[Line]) -> None:
        subjects = [self._subject(line) for line in lines]
        recorded = {(subject, line.source) for subject, line in zip(subjects, lines, strict=True)}
        self._reply = None
        for subject, line in zip(subjects, lines, strict=True):
            fuller = _SOURCES[: _SOURCES.index(line.source)] if subject and line.source in _SOURCES else ()
            if subject == "compaction" and line.source != "compacted":
                fuller = ("compacted", *fuller)
            if not any((subject, source) in recorded for source in fuller):
                self._read_line(line, self.run.read_time(line.time))
            elif subject == "tool":
                self._note_error(line)

    def _subject(self, line: Line) -> str | None:
        """What a line records, if another line may record it too."""
        kind = line.kind
        if line.source == "compacted":
            return "compaction"
        if line.source != "response_item":
            is_tool = line.source in _SOURCES and kind in _TOOL_ITEMS
            return "tool" if is_tool else "abort" if kind == "turn_aborted" else _SUBJECTS.get(kind)
        if line.payload.get("role") != "user":
            is_tool_item = kind.endswith(("_call", "_output"))
            return "tool" if is_tool_item else kind if kind == "reasoning" else line.payload.text("role")
        context, typed = self._split_context(line.payload)
        return "user" if typed else "abort" if context.startswith("<turn_aborted>") else None

    def _read_line(self, line: Line, time: datetime | None) -> None:
        payload = line.payload
        if line.source == "response_item":
            self._read_response_item(line, time)
        elif line.source in ("item", "event_msg"):
            self._read_event(line, time)
        elif line.source == "turn_context":
            self._model = payload.text("model") or self._model
        elif line.source == "compacted":
            self._notice(harness.compacted(payload.text("message")), time)
        elif line.source == "inter_agent_communication":
            self._read_agents_message(payload, time)
        elif line.source == "token_usage_record":
            response = payload.text("response_id")
            if not self._has_totals and not (response and response in self._responses):
                self._responses.add(response)
                self._spend(read_usage(payload.at("usage")))
        elif line.source not in _IGNORED:
            self.run.leave_out(line.source)

    def _read_response_item(self, line: Line, time: datetime | None) -> None:
        item, kind = line.payload, line.kind
        if kind == "agent_message":
            self._read_agents_message(item, time)
        elif item.get("role") == "user":
            self._read_user(item, time)
        elif kind == "tool_search_output":
            self._add(item.raw | {"type": "function_call_output", "output": as_text(item.get("tools"))}, time)
        elif kind not in _IGNORED:
            output = item.at("output")  # the oldest versions wrap it with a flag
            step = self._add(item.raw | ({"output": output.get("content")} if output.has("success") else {}), time)
            if step and output.get("success") is False:
                self._errors[step.call_id] = blocks.short_error(step.text)
            self._script = item.text("call_id") if item.get("name") in ("exec", "wait") else None

    def _read_event(self, line: Line, time: datetime | None) -> None:
        event, kind = line.payload, line.kind
        subject = _SUBJECTS.get(kind)
        if subject == "user":
            self._read_user(Record({"id": event.get("id"), "content": _text(event)}), time)
        elif subject == "assistant":
            self._add({"id": event.get("id"), "role": "assistant", "content": _text(event)}, time)
        elif subject == "reasoning":
            self._add({"id": event.get("id"), "type": "reasoning", "summary": _text(event)}, time)
        elif subject == "compaction":
            self._notice(harness.compacted(), time)
        elif kind in _TOOL_ITEMS:
            self._read_tool(kind, event, time)
        elif kind == "token_count":
            self._count_tokens(event)
        elif kind == "thread_rolled_back":
            self._roll_back(as_int(event.get("num_turns")) or 0)
        elif kind == "turn_aborted":
            reason = event.text("reason") or "interrupted"
            self._notice(f"The turn was aborted: {reason}.", time, error=reason == "budget_limited")
        elif kind == "sub_agent_activity":
            self.spawned.setdefault(event.text("agent_thread_id"), event.text("event_id", "id"))
        elif kind in ("error", "stream_error", "task_complete", "turn_complete", "turn.failed"):
            if message := event.text("message") or event.at("error").text("message"):
                goes_on = line.source == "item" or kind == "stream_error" or message.startswith("Reconnecting")
                self._notice(message, time, error=not goes_on)
        elif kind == "turn.completed":
            self.spent.append(self._since_last_total(read_usage(event.at("usage")), None))
        elif line.source == "item" and kind not in _IGNORED:
            self.run.leave_out(event.text("type"))

    def _read_user(self, message: Record, time: datetime | None) -> None:
        context, typed = self._split_context(message)
        if context:
            self._notice(context, time)
        if typed:
            self.run.steps.append(StepBuilder("user", "user", typed, timestamp=time, source_id=message.text("id")))

    def _split_context(self, message: Record) -> tuple[str, str]:
        """What Codex injected into a user's message, and what the user typed."""
        context, typed = [], []
        for text in map(blocks.content_text, message.items("content")):
            bare = text.strip()
            was_not_typed = self._typed and bare not in self._typed and _ONE_TAG.fullmatch(bare)
            if _INJECTED.match(bare) or was_not_typed:
                context.append(text)
            elif bare.startswith("# ") and _AFTER_EDITOR_CONTEXT in text:
                before, _, request = text.partition(_AFTER_EDITOR_CONTEXT)
                context.append(before.strip())
                typed.append(request.strip())
            elif bare and not _IMAGE_TAG.fullmatch(bare):
                typed.append(text)
        return "\n".join(context), "\n".join(typed)

    def _read_agents_message(self, message: Record, time: datetime | None) -> None:
        """Codex delivers what one agent sent to another, and may have it only in encrypted form."""
        parts = message.items("content", "message")
        texts = ["[encrypted]" if Record(part).has("encrypted_content") else part for part in parts]
        self._notice(f"Message from {message.text('author') or 'an agent'}:\n{blocks.content_text(texts)}", time)
        if self.spawn.raw and not self.run.task and not self.run.first_request():
            self.run.task = blocks.content_text(texts)

    def _read_tool(self, kind: str, item: Record, time: datetime | None) -> None:
        known = self._calls.get(item.text("call_id", "id") or "")
        use = _read_tool_item(kind, Record({"command": harness.command_of(known)} | item.raw))
        if not known:
            call = {"call_id": use.call.id, "name": use.call.name, "arguments": use.call.arguments}
            self._add({"type": "function_call"} | call, time)
        if use.output is not None:
            name = (known or use.call).name
            self.run.steps.append(
                StepBuilder(name, "tool", use.output, call_id=use.call.id, timestamp=time, error=use.error)
            )
            self._calls.pop(use.call.id, None)  # `codex exec` numbers its items from 0 each time that it starts

    def _note_error(self, line: Line) -> None:
        """An event may tell of a failure that the output does not: of the call itself, or of one in its script."""
        if line.kind in _TOOL_ITEMS and (use := _read_tool_item(line.kind, line.payload)).error:
            self._errors.setdefault(use.call.id if use.call.id in self._calls else self._script or "", use.error)

    def _add(self, item: dict[str, Any], time: datetime | None) -> StepBuilder | None:
        """Add a Responses item, and return the last step that it made or joined."""
        steps, known = self.run.steps, len(self.run.steps)
        read_item(Record(item), self.run)
        for step in steps[known:]:
            step.timestamp = time
            step.model = self._model if step.kind == "agent" else None
        for step in steps[max(known - 1, 0) :]:
            if step.kind == "agent" and not is_empty_reply(step):
                self._calls |= {call.id: call for call in step.tool_calls if step is steps[-1]}
                self._reply = step
        if steps and len(steps) == known and steps[-1].kind == "agent":
            steps[-1].end = time
        return steps[-1] if steps else None

    def _notice(self, text: str, time: datetime | None, error: bool = False) -> None:
        harness.add_notice(self.run.steps, text, time, error)

    def _roll_back(self, turns: int) -> None:
        starts = [index for index, step in enumerate(self.run.steps) if step.kind == "user"]
        if turns > 0 and starts:
            cut = starts[-turns:][0]
            self.undone += [step for step in self.run.steps[cut:] if not is_empty_reply(step)]
            del self.run.steps[cut:]

    def _count_tokens(self, event: Record) -> None:
        info = event.at("info")
        if not info.raw:
            self._spend(read_usage(event))  # the oldest versions give one call's counts
        elif total := read_usage(info.at("total_token_usage")):
            self._spend(self._since_last_total(total, read_usage(info.at("last_token_usage"))))

    def _since_last_total(self, total: StepUsage | None, last_call: StepUsage | None) -> StepUsage | None:
        """Totals are repeated, start again when some versions resume, and in a fork start from the parent's."""
        before, self._total = self._total, total or self._total
        if not total or not before:
            return (last_call if self.is_fork else None) or total
        given = (total.input_tokens or 0) - (before.input_tokens or 0)
        written = (total.output_tokens or 0) - (before.output_tokens or 0)
        started_again = min(given, written) < 0 or (total == last_call and total != before)
        return last_call or total if started_again else make_usage([given], [written])

    def _spend(self, usage: StepUsage | None) -> None:
        if self._reply:
            self._reply.usage = StepUsage.total([self._reply.usage, usage])
        else:
            self.spent.append(usage)


def _turns(lines: list[Line]) -> Iterator[list[Line]]:
    starts = [number for number, line in enumerate(lines) if line.kind in _TURN_STARTS]
    return (lines[start:end] for start, end in zip([0, *starts], [*starts, len(lines)], strict=True))


def _text(item: Record) -> str:
    """The text of an event or a finished item. What a user attached is named by its type."""
    parts = item.items("message", "text", "content", "summary_text", "raw_content")
    texts = (
        part if isinstance(part, str) else Record(part).get("text") or f"[{Record(part).text('type')}]"
        for part in parts
    )
    return "\n".join(map(as_text, texts))


class _ToolUse(NamedTuple):
    call: ToolCall
    output: str | None
    """None for a call that did not finish, or whose result is not recorded."""
    error: str | None


def mark_failed_outputs(steps: Sequence[StepBuilder]) -> None:
    for step, call in harness.results_with_calls(steps):
        step.error = step.error or _output_error(call, step.text)


def _output_error(call: ToolCall | None, text: str) -> str | None:
    """An output says how a command ended in a header or, in older versions, as JSON."""
    wrapped = as_record(text)
    if wrapped.at("metadata").has("exit_code"):
        code, output = as_int(wrapped.at("metadata").get("exit_code")), wrapped.text("output") or ""
    elif _HEADER.match(text):
        header, _, output = text.partition("\nOutput:")
        code = int(found[1]) if (found := _EXIT_CODE.search(header)) else None
    else:
        return blocks.short_error(text) if _FAILED.match(text) else None
    return harness.command_error(call, code, output)


def _read_tool_item(kind: str, item: Record) -> _ToolUse:
    """Rollouts and `codex exec --json` spell the items alike."""
    arguments: Any
    result = item.at("result").at("Ok") if item.at("result").has("Ok") else item.at("result")
    output = item.text("aggregated_output") or "\n".join(filter(None, map(item.text, ("stdout", "stderr"))))
    match name := _TOOL_ITEMS[kind]:
        case "shell":
            arguments = {"command": item.get("command")}
        case "apply_patch":
            arguments = {"changes": item.get("changes")}
            output = output or item.text("status") or ""
        case "mcp":
            invocation = item.at("invocation") if item.has("invocation") else item
            name = ".".join(filter(None, [invocation.text("server", "namespace"), invocation.text("tool")]))
            arguments = invocation.get("arguments") or {}
            output = blocks.content_text(
                result.get("content", "structured_content", "Err") or item.get("content_items")
            )
        case "collab":
            name = item.text("tool") or kind
            arguments = {"message": item.get("prompt"), "targets": item.items("receiver_thread_ids")}
            output = as_text(item.get("agents_states"))
        case "web_search":
            arguments, output = {"query": item.get("query")}, as_text(item.get("results"))
        case "update_plan":
            arguments = {"plan": item.get("items")}
        case _:
            arguments = {"path": item.get("path")}
    call = ToolCall(name=name or kind, arguments=as_text(arguments), id=item.text("call_id", "id"))
    if kind.endswith("_begin") or item.get("status") in ("in_progress", "inProgress"):
        return _ToolUse(call, None, None)
    if (code := as_int(item.get("exit_code"))) is not None:
        return _ToolUse(call, output, harness.command_error(call, code, output))
    failed = item.get("status") == "declined" or as_flag(item.get("success")) is False
    failed = failed or result.has("Err") or bool(as_flag(result.get("is_error")))
    error = blocks.read_error(item, output) or (blocks.short_error(output or "declined") if failed else None)
    has_result = output or error or _TOOL_ITEMS[kind] not in ("web_search", "update_plan", "view_image")
    return _ToolUse(call, (output or error or "") if has_result else None, error)
