"""AutoGen AgentChat 0.4 and later, and Magentic-One: messages, saved state and console output."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from attribution.core import Saw
from attribution.readers.builder.blocks import content_text, thought
from attribution.readers.builder.conversation import read_conversation, read_metadata, without_bracket
from attribution.readers.builder.document import (
    Document,
    Turn,
    console_text,
    cut,
    find_events,
    find_headers,
    from_repr,
    note_preamble,
    split_crash,
)
from attribution.readers.builder.links import follow_handoffs, join_results
from attribution.readers.builder.messages import as_one, read_message
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_int

# Magentic-One as JSON, as in Who&When's Hand-Crafted runs: the role carries the agent and what it is doing.


_NOTE = re.compile(r"\((thought|termination condition|-> ?(.{1,200}))\)$", re.IGNORECASE)
_EXIT_CODE = re.compile(r"The script ran, then exited with Unix exit code: (-?\d{1,9})")
_METADATA = re.compile(r"The following metadata was extracted from the webpage:\s*")
_RECAP = re.compile(r"We are working to address the following user request:.*?(?=\nHere (?:is|are|'s) )", re.DOTALL)
_PAGE = re.compile(r"Here is a screenshot of |\AAddress: ")
_PAGE_ADDRESS = re.compile(r"Here is a screenshot of \[.{0,400}?\](\(\S{80,}\))")
_CONSOLE = re.compile(
    r"^(?:(?:SCENARIO\.PY|RUN\.SH) COMPLETE !#!#|  (?:\w+ = )?await \w[\w.]*\.create\(.*)\n?", re.MULTILINE
)
_CRASH = re.compile(r"^Error processing publish message", re.MULTILINE)
_FINAL_ANSWER = re.compile(r"^FINAL ANSWER:", re.MULTILINE)


def read_magentic_json(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if not conversation or not (any(map(has_note, conversation.roles)) or document.forced):
        return []
    return [read_conversation(conversation, _adjust)]


def _adjust(row: StepBuilder, message: Record) -> None:
    mark_role(row, message.name("role") or "")


def has_note(role: str) -> bool:
    return bool(_NOTE.search(role))


def mark_role(row: StepBuilder, role: str) -> None:
    note = _NOTE.search(role)
    row.agent = without_bracket(row.agent) if note else row.agent
    if note and note[2]:
        row.recipient = note[2].strip()
    elif note and note[1].casefold() == "thought":
        mark_thought(row)
    elif note:
        row.purpose = "stop"
    else:
        mark_reply(row)
    mark_console(row)


def mark_console(row: StepBuilder) -> None:
    """When the run ends or crashes, the console's last words land in whichever step was open."""
    if crash := _CRASH.search(row.text):
        answer = _FINAL_ANSWER.search(row.text, crash.start())
        row.mark_output(crash.start(), "console", answer.start() if answer else None)
    if "COMPLETE !#!#" in row.text or ".create(" in row.text:
        for found in _CONSOLE.finditer(row.text):
            row.fold(found.start(), found.end(), "console output")


def mark_thought(row: StepBuilder) -> None:
    """Tell the orchestrator's plans from its bookkeeping."""
    if row.text.startswith(("Updated Ledger:", "Next speaker", "Request satisfied")):
        row.purpose = "routing"
    elif row.text.startswith(("Stalled", "New plan")):
        row.purpose = "replan"
    elif row.text.startswith("Initial plan"):
        row.purpose = "plan"
    if recap := _RECAP.search(row.text, 0, 20_000):
        row.fold(recap.start(), recap.end(), "task and team")


def mark_reply(row: StepBuilder) -> None:
    """Tell what a worker did from what its browser or terminal showed."""
    if result := _EXIT_CODE.match(row.text):
        row.kind = "tool"
        row.error = result[0] if int(result[1]) else None
    elif row.text.startswith("No code block detected"):
        row.kind, row.error = "tool", "No code block detected"
    elif page := _PAGE.search(row.text, 0, 2000):
        tail = _CRASH.search(row.text, page.start()) or _FINAL_ANSWER.search(row.text, page.start())
        row.mark_output(page.start(), "page", tail.start() if tail else None)
        if address := _PAGE_ADDRESS.match(row.text, page.start()):
            row.fold(*address.span(1), "address")
    if metadata := _METADATA.search(row.text):
        try:
            _, end = json.JSONDecoder().raw_decode(row.text, metadata.end())
        except (ValueError, RecursionError):
            return
        row.fold(metadata.start(), end, "page metadata")


# AutoGen AgentChat 0.4 and later: a task's messages, or the saved state of a team or an agent.


ORCHESTRATOR = "MagenticOneOrchestrator"
_TYPE = re.compile(r"[A-Z]\w*(Message|Event)(\[.*\])?")
_BOOKKEEPING = {"ModelClientStreamingChunkEvent", "UserInputRequestedEvent"}
_ROUTING = {"SelectSpeakerEvent", "SelectorEvent"}
_CUT_SHORT = re.compile(r"max|limit|time.?out|error|exceed|cancel", re.IGNORECASE)
_SCRIPT = re.compile(r"The script ran.{0,80}POSIX exit code(?: was)?: (-?\d{1,9})")
_LONGEST_CONTEXT = 200


def read_agentchat(document: Document) -> list[RunBuilder]:
    if document.text and document.text.startswith("messages=["):  # a printed TaskResult
        document = replace(document, value=from_repr(document.text), text=None)
    record = document.record
    record = record.at("task_result") if record.at("task_result").raw else record
    states = [Record(state) for state in record.at("agent_states").raw.values()]
    if threads := [state for state in states if state.has("message_thread")]:
        draft = read_thread(threads[0].records("message_thread"), RunBuilder(task=threads[0].text("task")))
        for state in states:
            _note_what_was_seen(state.at("agent_state").at("llm_context").records("messages"), draft)
        return [draft]
    document = replace(document, value=record.raw) if record.raw else document
    messages = record.at("llm_context").records("messages") or find_events(document, _is_own, "messages", "history")
    if not messages:
        return []
    draft = read_thread(messages, read_metadata(record))
    note_stop(record.text("stop_reason") or messages[-1].text("stop_reason"), draft)
    return [draft]


def _is_own(message: Record) -> bool:
    typed = _TYPE.fullmatch(message.text("type") or "") or message.has("models_usage")
    return bool(typed) and message.has("source") and message.has("content")


def read_thread(messages: Iterable[Record], draft: RunBuilder) -> RunBuilder:
    thinking: StepBuilder | None = None
    for message in messages:
        kind = message.text("type") or ""
        if not message.has("content", "result"):
            if not message.has("stop_reason"):
                draft.leave_out(kind)
        elif draft.label:
            draft.steps.append(as_one(_rows(message, draft)))
        elif not _repeats(message, draft.steps):
            rows = _rows(message, draft)
            if thinking and thinking.agent == rows[0].agent:
                rows[0].text = f"{draft.steps.pop().text}\n\n{rows[0].text}".strip()
            thinking = rows[0] if kind == "ThoughtEvent" else None
            draft.steps += rows
    join_results(draft.steps)
    follow_handoffs(draft.steps)
    _mark_work(draft.steps)
    return draft


def _repeats(message: Record, rows: list[StepBuilder]) -> bool:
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


def _rows(message: Record, draft: RunBuilder) -> list[StepBuilder]:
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


def note_stop(reason: str | None, draft: RunBuilder) -> None:
    """A team that stops on its agreed word needs no step to say so."""
    if reason and _CUT_SHORT.search(reason) and not reason.startswith("Text "):
        draft.stop(reason)


def _mark_work(rows: list[StepBuilder]) -> None:
    """Tell plans, pages and terminal output from the rest. The orchestrator's instructions are for the next speaker."""
    planned = False
    for row, following in pairwise([*rows, StepBuilder(ORCHESTRATOR)]):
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


def _note_what_was_seen(context: list[Record], draft: RunBuilder) -> None:
    """An agent's context holds what its model was given before each of its own messages."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, row in enumerate(draft.steps):
        places[_key(row)].append(index)
    seen: list[int] = []
    for message in context[:_LONGEST_CONTEXT]:
        for row in _rows(message, RunBuilder()):
            if not (waiting := places[_key(row)]):
                continue
            if message.text("type") == "AssistantMessage":
                draft.steps[waiting[0]].saw = Saw(steps=tuple(sorted(seen)))
            seen.append(waiting.popleft())


def _key(row: StepBuilder) -> Hashable:
    return (row.kind, row.call_id or tuple(call.id for call in row.tool_calls) or (row.agent, row.text[-200:]))


# What AgentChat's `Console` prints, for Magentic-One too: `---------- MessageType (name) ----------`.


_HEADER = re.compile(
    r"^(?:Enter your response: .{0,2000}?)?-{10} "  # the prompt for a person's turn ends in no line break
    r"(?:(?P<type>[A-Z][\w\[\]]{1,80}) \((?P<source>[^()\n]{1,80})\)|(?P<name>[\w.-]{1,80})) -{10}[ \t]*$",
    re.MULTILINE,
)
_USAGE = re.compile(r"^\[Prompt tokens: \d+, Completion tokens: \d+\][ \t]*$\n?", re.MULTILINE)
_REASON = re.compile(r"^Finish reason: (.*)", re.MULTILINE)
_REPRS = ("[FunctionCall(", "[FunctionExecutionResult(")


def read_magentic_console(document: Document) -> list[RunBuilder]:
    named = any(f"{ORCHESTRATOR}{end} ---" in (document.text or "") for end in ("", ")"))
    return read_agentchat_console(document) if named or document.forced else []


def read_agentchat_console(document: Document) -> list[RunBuilder]:
    text = console_text(document)
    headers = find_headers(text, _HEADER, document)
    if not headers or not (document.forced or any(map(_is_telling, headers)) or any(map(text.__contains__, _REPRS))):
        return []
    runs: list[list[Turn]] = [[]]
    for turn in cut(text, headers, document):
        if runs[-1] and _speaker(runs[-1][-1].header) == "Summary" and _speaker(turn.header) == "user":
            runs.append([])
        runs[-1].append(turn)
    drafts = [_read_run(turns) for turns in runs]
    note_preamble(drafts[0], text[: headers[0].start()])
    return drafts


def _speaker(header: re.Match[str]) -> str:
    return header["source"] or header["name"]


def _is_telling(header: re.Match[str]) -> bool:
    """Other programs frame their headings with dashes too."""
    name = _speaker(header).casefold()
    return (header["type"] or "").endswith(("Message", "Event")) or name == "user" or name.endswith(("agent", "ator"))


def _read_run(turns: list[Turn]) -> RunBuilder:
    # A traceback in the last turn is the program's own, unless code was run there.
    last, crash = split_crash(turns[-1].body)
    if not last.strip() or "exit code" in last or "```" in last:
        last, crash = turns[-1].body, ""
    turns = [*turns[:-1], Turn(turns[-1].header, last)]
    draft = RunBuilder()
    read_thread([_message(turn, draft) for turn in turns if turn.header["name"] != "Summary"], draft)
    if turns[-1].header["name"] == "Summary" and (reason := _REASON.search(last)):
        note_stop(reason[1], draft)
    if crash:
        draft.stop(crash, error=True)
    return draft


def _message(turn: Turn, draft: RunBuilder) -> Record:
    text = _USAGE.sub("", turn.body).strip()
    content: Any = text
    if text.startswith(_REPRS):
        line, _, printed = text.partition("\n")
        if isinstance(blocks := from_repr(line), list):
            content = [*blocks, printed.strip()] if printed.strip() and text.startswith(_REPRS[0]) else blocks
        else:
            draft.warn("A tool call or result is cut off or garbled, and is shown as it was printed.")
            content = text if text.startswith(_REPRS[0]) else {"type": "tool_result", "content": text}
    kind = turn.header["type"]
    kind = "TextMessage" if kind in (None, "ModelClientStreamingChunkEvent") else kind
    return Record({"type": kind, "source": _speaker(turn.header), "content": content})
