"""AutoGen AgentChat 0.4 and later: a task's messages, or the saved state of a team or an agent."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import pairwise

from attribution.core import Saw
from attribution.readers.drafting.blocks import content_text, thought
from attribution.readers.drafting.console import from_repr
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.envelope import read_envelope
from attribution.readers.drafting.events import find_events
from attribution.readers.drafting.messages import as_one, read_message
from attribution.readers.drafting.threads import follow_handoffs, join_results
from attribution.readers.fields import Record, as_int
from attribution.readers.formats.magentic_json import mark_console, mark_reply, mark_thought

ORCHESTRATOR = "MagenticOneOrchestrator"
_TYPE = re.compile(r"[A-Z]\w*(Message|Event)(\[.*\])?")
_BOOKKEEPING = {"ModelClientStreamingChunkEvent", "UserInputRequestedEvent"}
_ROUTING = {"SelectSpeakerEvent", "SelectorEvent"}
_CUT_SHORT = re.compile(r"max|limit|time.?out|error|exceed|cancel", re.IGNORECASE)
_SCRIPT = re.compile(r"The script ran.{0,80}POSIX exit code(?: was)?: (-?\d{1,9})")
_LONGEST_CONTEXT = 200


def read(document: Document) -> list[Draft]:
    if document.text and document.text.startswith("messages=["):  # a printed TaskResult
        document = replace(document, value=from_repr(document.text), text=None)
    record = document.record
    record = record.at("task_result") if record.at("task_result").raw else record
    states = [Record(state) for state in record.at("agent_states").raw.values()]
    if threads := [state for state in states if state.has("message_thread")]:
        draft = read_thread(threads[0].records("message_thread"), Draft(task=threads[0].text("task")))
        for state in states:
            _note_what_was_seen(state.at("agent_state").at("llm_context").records("messages"), draft)
        return [draft]
    document = replace(document, value=record.raw) if record.raw else document
    messages = record.at("llm_context").records("messages") or find_events(document, _is_own, "messages", "history")
    if not messages:
        return []
    draft = read_thread(messages, read_envelope(record))
    note_stop(record.text("stop_reason") or messages[-1].text("stop_reason"), draft)
    return [draft]


def _is_own(message: Record) -> bool:
    typed = _TYPE.fullmatch(message.text("type") or "") or message.has("models_usage")
    return bool(typed) and message.has("source") and message.has("content")


def read_thread(messages: Iterable[Record], draft: Draft) -> Draft:
    thinking: Row | None = None
    for message in messages:
        kind = message.text("type") or ""
        if not message.has("content", "result"):
            if not message.has("stop_reason"):
                draft.leave_out(kind)
        elif draft.label:
            draft.rows.append(as_one(_rows(message, draft)))
        elif not _repeats(message, draft.rows):
            rows = _rows(message, draft)
            if thinking and thinking.agent == rows[0].agent:
                rows[0].text = f"{draft.rows.pop().text}\n\n{rows[0].text}".strip()
            thinking = rows[0] if kind == "ThoughtEvent" else None
            draft.rows += rows
    join_results(draft.rows)
    follow_handoffs(draft.rows)
    _mark_work(draft.rows)
    return draft


def _repeats(message: Record, rows: list[Row]) -> bool:
    """After a tool has run, its agent passes the result on to the team as a summary or a handoff."""
    kind = message.text("type")
    if kind in _BOOKKEEPING:
        return True
    if not rows or rows[-1].kind != "tool":
        return False
    results = []
    for row in reversed(rows[-50:]):
        if row.kind != "tool":
            break
        results.append(row.text)
    return kind == "ToolCallSummaryMessage" or message.text("content") == "\n".join(reversed(results)).strip()


def _rows(message: Record, draft: Draft) -> list[Row]:
    kind, result = message.text("type"), message.at("result")
    fields = {key: message.get(key) for key in ("source", "content", "target", "created_at")}
    if kind == "ThoughtEvent":
        fields["content"] = thought(content_text(message.get("content")))
    elif kind == "CodeExecutionEvent":
        code = as_int(result.get("exit_code"))
        fields |= {"source": "code", "role": "tool", "content": result.get("output") or message.get("content")}
        fields |= {"error": f"exit code {code}" if code else None}
    elif kind in ("FunctionExecutionResultMessage", "MemoryQueryEvent", "SystemMessage"):
        fields |= {"source": "memory" if "Memory" in kind else None, "role": "system" if "System" in kind else "tool"}
    rows = read_message(fields | {"thinking": message.get("thought")}, draft)
    rows[0].purpose = "routing" if kind in _ROUTING else "stop" if kind == "StopMessage" else None
    return rows


def note_stop(reason: str | None, draft: Draft) -> None:
    """A team that stops on its agreed word needs no step to say so."""
    if reason and _CUT_SHORT.search(reason) and not reason.startswith("Text "):
        draft.stop(reason)


def _mark_work(rows: list[Row]) -> None:
    """Tell plans, pages and terminal output from the rest. The orchestrator's instructions are for the next speaker."""
    planned = False
    for row, following in pairwise([*rows, Row(ORCHESTRATOR)]):
        if row.kind != "agent":
            continue
        if ran := _SCRIPT.match(row.text):
            row.kind, row.error = "tool", f"exit code {ran[1]}" if int(ran[1]) else None
        elif row.agent != ORCHESTRATOR:
            mark_reply(row)
        elif row.text.lstrip().startswith("We are working to address"):
            mark_thought(row)
            row.purpose, planned = "replan" if planned else "plan", True
        elif following.agent != ORCHESTRATOR and following.kind == "agent":
            row.recipient = following.agent
        mark_console(row)


def _note_what_was_seen(context: list[Record], draft: Draft) -> None:
    """An agent's context holds what its model was given before each of its own messages."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, row in enumerate(draft.rows):
        places[_key(row)].append(index)
    seen: list[int] = []
    for message in context[:_LONGEST_CONTEXT]:
        for row in _rows(message, Draft()):
            if not (waiting := places[_key(row)]):
                continue
            if message.text("type") == "AssistantMessage":
                draft.rows[waiting[0]].saw = Saw(steps=tuple(sorted(seen)))
            seen.append(waiting.popleft())


def _key(row: Row) -> Hashable:
    return (row.kind, row.call_id or tuple(call.id for call in row.tool_calls) or (row.agent, row.text[-200:]))
