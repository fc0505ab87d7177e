"""Anthropic's messages, and the stream of them that Claude Code and the Claude Agent SDK print."""

from collections import defaultdict
from collections.abc import Iterable

from attribution.readers.builder.blocks import block_type, content_text, gist
from attribution.readers.builder.conversation import read_metadata
from attribution.readers.builder.document import Document, find_events
from attribution.readers.builder.links import ASSISTANT, DEEPEST_SUBAGENT, Branch, follow_handoffs, join_results, splice
from attribution.readers.builder.messages import read_message, unwrap
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import NOTHING, Record, as_flag, as_record
from attribution.readers.formats.openai import read_request

_BLOCKS = {"tool_use", "tool_result", "server_tool_use", "thinking"}
_BOOKKEEPING = {"system", "rate_limit_event", "stream_event", "tool_progress", "tool_use_summary", "auth_status"}
NO_CALLER = "A subagent's steps come last, because the call that started it is not in the log."
_SKILL = "Base directory for this skill: "


def read(document: Document) -> list[RunBuilder]:
    if lines := find_events(document, _is_stream_line, "messages", "events"):
        return _read_stream(lines, document.record)
    conversation = document.conversation
    if not conversation or not conversation.roles <= {"user", "assistant", "system"}:
        return []
    prompt = content_text(conversation.envelope.get("system"))
    blocks = (block for message in conversation.messages for block in message.items("content") if type(block) is dict)
    has_blocks = any(block_type(Record(block)) in _BLOCKS for block in blocks)
    if not (has_blocks or (prompt and conversation.envelope.has("model", "max_tokens")) or document.forced):
        return []
    draft = read_request(conversation)
    follow_handoffs(draft.steps)
    if prompt:
        draft.descriptions.setdefault(ASSISTANT, prompt)
    return [draft]


def _kind(line: Record) -> str:
    return block_type(line).removesuffix("_message")


def _is_stream_line(line: Record) -> bool:
    if _kind(line) in ("user", "assistant"):
        return line.at("message").has("role") or line.has("parent_tool_use_id")
    return _kind(line) in ("system", "result") and line.has("subtype") and line.has("session_id", "data")


def _read_stream(lines: list[Record], envelope: Record) -> list[RunBuilder]:
    """Each session is a run. A subagent's lines name the call that started it."""
    sessions: dict[str | None, list[Record]] = defaultdict(list)
    session = next(filter(None, (line.text("session_id") for line in lines)), None)
    for line in lines:
        session = line.text("session_id") or session
        sessions[session].append(line)
    return [_read_session(own, read_metadata(envelope)) for own in sessions.values()]


def _read_session(lines: list[Record], draft: RunBuilder) -> RunBuilder:
    threads: dict[str | None, list[Record]] = defaultdict(list)
    result = NOTHING
    for line in lines:
        if _kind(line) in ("user", "assistant"):
            threads[line.text("parent_tool_use_id")].append(line)
        elif _kind(line) == "result":
            result = line
        elif _kind(line) not in _BOOKKEEPING:
            draft.leave_out(line.text("type"))
    draft.steps = _read_thread(threads, None, ASSISTANT, draft, 0)
    for call_id in list(threads):
        draft.warn(NO_CALLER)
        draft.steps += _read_thread(threads, call_id, "subagent", draft, DEEPEST_SUBAGENT)
    if as_flag(result.get("is_error")) or (result.text("subtype") or "").startswith("error"):
        draft.outcome = "failed"
        draft.stop(content_text(result.get("errors", "result", "subtype")), error=True)
    return draft


def _read_thread(
    threads: dict[str | None, list[Record]], call_id: str | None, agent: str, draft: RunBuilder, depth: int
) -> list[StepBuilder]:
    rows = read_lines(threads.pop(call_id, []), agent, draft)
    rows = without_briefing(rows) if call_id else rows
    branches = [
        Branch(index, call, _read_thread(threads, call.id, subagent_name(call.arguments), draft, depth + 1))
        for index, row in enumerate(rows)
        for call in row.tool_calls
        if call.id and call.id in threads and depth < DEEPEST_SUBAGENT
    ]
    return splice(rows, branches)


def read_lines(lines: Iterable[Record], agent: str, draft: RunBuilder) -> list[StepBuilder]:
    """One agent's rows. The lines that share a message's id are the blocks of one reply."""
    rows: list[StepBuilder] = []
    last_id = None
    for line in lines:
        message = unwrap(line)
        reply_id = line.at("message").text("id")
        for row in read_message(message, draft):
            row.agent = agent if row.kind == "agent" else "user" if row.kind == "user" else row.agent
            if row.kind == "tool":
                row.error = row.error and row.error.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
            elif row.kind == "user" and (row.text.startswith(_SKILL) or as_flag(line.get("isSynthetic"))):
                row.agent, row.kind = "system", "system"
            elif as_flag(line.get("isApiErrorMessage")):
                row.error = gist(row.text)
            if row.kind == "agent" and reply_id and reply_id == last_id and rows[-1].kind == "agent":
                rows[-1].write(row.text)
                rows[-1].tool_calls += row.tool_calls
            else:
                rows.append(row)
            last_id = reply_id
    join_results(rows)
    return rows


def without_briefing(rows: list[StepBuilder]) -> list[StepBuilder]:
    """A subagent's first message is the prompt in the call that started it."""
    return rows[1:] if rows and rows[0].kind == "user" else rows


def subagent_name(arguments: str) -> str:
    return as_record(arguments).name("subagent_type", "name", "description") or "subagent"
