"""The pi coding agent's session files, which are trees of entries, and the events that `pi --mode json` prints.

The run is the path to the last entry, and other branches count as undone. A fork keeps the steps that it copied, but
not their tokens and cost.
"""

import re
from collections.abc import Iterator, Set
from datetime import datetime
from pathlib import PurePath

from attribution.core import StepUsage, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, make_usage
from attribution.readers.builder.document import split_where
from attribution.readers.builder.messages import cut_short
from attribution.readers.coding_agents import harness, sessions, tool_folders
from attribution.readers.fields import Record, as_flag, as_int, as_text

_AGENT = "pi"
_IGNORED = {
    *("session", "model_change", "thinking_level_change", "label", "session_info", "custom", "queue_update", "usage"),
    *("agent_start", "agent_end", "agent_settled", "turn_start", "turn_end", "message_start", "message_update"),
    *("tool_execution_start", "tool_execution_update", "tool_execution_end", "auto_retry_start", "auto_retry_end"),
    *("compaction_start", "auto_compaction_start", "session_info_changed", "thinking_level_changed"),
}
_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,10})\s*\Z")
_SESSION_FILE = re.compile(r"\d{4}-\d\d-\d\dT[\d-]+Z_[\w-]+\.jsonl")
_OWN_FILES = (
    *("auth.json", "oauth.json", "settings.json", "models.json", "keybindings.json", "pi-debug.log"),
    *("extensions", "skills", "prompts", "themes", "bin", "git", "npm"),
)


def read(document: Document) -> list[RunBuilder]:
    found = split_where(document.find_events(_is_own_entry), _starts_another)
    return sessions.not_empty(map(_read_session, found), document)


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """All in pi's own folder but its sessions."""
    folders = {path.parent.parent for path in paths if _SESSION_FILE.fullmatch(path.name)}
    homes = {folder.parent for folder in folders if folder.name == "sessions"}
    own = [home for home in homes if home.parent.name == ".pi"]
    yield from tool_folders.other_files(paths, own, "agent", ["sessions"])
    yield from tool_folders.entries(paths, homes, *_OWN_FILES)


def _is_own_entry(entry: Record) -> bool:
    kind, message = entry.get("type"), entry.at("message")
    if kind == "session":
        return {"id", "timestamp", "cwd"} <= entry.raw.keys()
    is_own = message.get("role") == "toolResult" or {"api", "provider", "stopReason"} <= message.raw.keys()
    return kind in ("message", "message_end") and is_own


def _starts_another(entry: Record, session: list[Record]) -> bool:
    return entry.text("type") == "session" and entry.text("id") != session[0].text("id")


def _read_session(entries: list[Record]) -> RunBuilder:
    header = entries[0] if entries[0].get("type") == "session" else Record(None)
    run = RunBuilder(source_id=header.text("id"))
    tree = {entry.text("id"): entry.text("parentId") for entry in entries if entry.has("parentId")}
    undone_ids = sessions.undone_entries(tree)  # the first version has no tree
    forked = run.read_time(header.get("timestamp")) if header.get("parentSession", "branchedFrom") else None
    calls: dict[str | None, ToolCall] = {}
    undone: list[StepBuilder] = []
    spent = []
    for entry in entries:
        steps = _read_entry(entry, calls, run)
        for step in steps:
            step.source_id = entry.text("id") or entry.at("message").text("responseId")
            if forked and step.timestamp and step.timestamp.timestamp() < forked.timestamp():
                step.usage = None  # the session that it was copied from spent this
        (undone if entry.text("id") in undone_ids else run.steps).extend(steps)
        spent.append(_usage(entry.at("usage")))
    harness.finish(run, undone)
    harness.add_spent(run, spent)
    return run


def _read_entry(entry: Record, calls: dict[str | None, ToolCall], run: RunBuilder) -> list[StepBuilder]:
    kind, time = entry.text("type"), entry.get("timestamp")
    if kind in _IGNORED:
        return []
    message = entry
    if kind in ("message", "message_end"):
        message = entry.at("message")
        kind = message.text("role")
    elif kind in ("compaction_end", "auto_compaction_end"):
        if not (message := entry.at("result")).raw:
            return []
        kind = "compaction"
    start = run.read_time(message.get("timestamp") or time)
    text = blocks.content_text(message.get("content"))
    if kind == "assistant":
        steps = _read_reply(message, start, run.read_time(time))
        calls |= {call.id: call for step in steps for call in step.tool_calls}
        return steps
    if kind == "user":
        typed = harness.without_tagged(text, "skill") if text.startswith("<skill name=") else text
        skill = [harness.notice(text.removesuffix(typed).strip(), start)] if typed and typed != text else []
        return [*skill, StepBuilder("user", "user", typed or text, timestamp=start)]
    if kind == "toolResult":
        step = StepBuilder(message.text("toolName") or blocks.UNNAMED_TOOL, "tool", text, timestamp=start)
        step.call_id, step.usage = message.text("toolCallId"), _usage(message.at("usage"))
        if found := _EXIT_CODE.search(text[-100:]) if as_flag(message.get("isError")) else None:
            output = text.rstrip().removesuffix(found[0].rstrip())
            step.error = harness.command_error(calls.get(step.call_id), int(found[1]), output)
        elif as_flag(message.get("isError")):
            step.error = blocks.short_error(text)
        return [step]
    if kind == "bashExecution":
        code = f"\nExit code {number}" if (number := as_int(message.get("exitCode"))) else ""
        text = harness.user_command(message.text("command"), as_text(message.get("output")).rstrip() + code)
        return [] if as_flag(message.get("excludeFromContext")) else [harness.notice(text, start)]
    if kind in ("compaction", "compactionSummary"):
        return [harness.notice(harness.compacted(message.text("summary")), start)]
    if kind in ("branch_summary", "branchSummary"):
        text = f"The user left a branch, which was summarised.\n\n{message.text('summary') or ''}"
        return [harness.notice(text.strip(), start)]
    if kind in ("custom_message", "custom", "hookMessage", "system"):
        return [harness.notice(text, start)] if text else []
    run.leave_out(kind)
    return []


def _read_reply(message: Record, start: datetime | None, end: datetime | None) -> list[StepBuilder]:
    step = StepBuilder(_AGENT, timestamp=start, end=end if end != start else None, model=message.text("model"))
    for block in blocks.read_blocks(message.get("content")):
        if isinstance(block, ToolCall):
            step.tool_calls.append(block)
        elif isinstance(block, str):
            step.write(block)
    steps = [step] if step.text or step.tool_calls else []
    reason, error = message.get("stopReason"), message.text("errorMessage")
    if reason == "error":
        steps.append(harness.notice(error or "The model's provider gave an error.", end or start, error=True))
    elif reason == "aborted":
        steps.append(harness.notice(error or "The reply was interrupted.", end or start))
    elif why := cut_short(reason):
        steps.append(harness.notice(why, end or start, error=True))
    steps = steps or [step]
    steps[0].usage = _usage(message.at("usage"))
    return steps


def _usage(usage: Record) -> StepUsage | None:
    given = [usage.get("input"), usage.get("cacheRead"), usage.get("cacheWrite")]
    return make_usage(given, [usage.get("output")], usage.at("cost").get("total") or None)
