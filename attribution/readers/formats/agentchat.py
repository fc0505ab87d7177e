"""AutoGen AgentChat 0.4 and later, and Magentic-One: messages, saved state and console output.

The console heads each message with `---------- MessageType (name) ----------`. In Magentic-One's JSON, as in Who&When's
Hand-Crafted runs, the role gives the agent and what it is doing, such as `Orchestrator (-> Coder)`.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

from attribution.core import Saw
from attribution.readers.builder import (
    Document,
    RunBuilder,
    StepBuilder,
    blocks,
    links,
    make_usage,
    read_message,
    read_metadata,
)
from attribution.readers.builder.document import Turn, ends_mid_line, from_repr, split_crash, split_where, warn_cut_off
from attribution.readers.builder.run import merge_steps, without_parenthesis
from attribution.readers.fields import Record, as_int, as_number

# Magentic-One
_ROLE_SUFFIX = re.compile(r"\((thought|termination condition|-> ?(.{1,200}))\)$", re.IGNORECASE)
_UNIX_EXIT_CODE = re.compile(r"The script ran, then exited with Unix exit code: (-?\d{1,9})")
_METADATA = re.compile(r"The following metadata was extracted from the webpage:\s*")
_RECAP = re.compile(r"We are working to address the following user request:.*?(?=\nHere (?:is|are|'s) )", re.DOTALL)
_PAGE = re.compile(r"Here is a screenshot of |\AAddress: ")
_PAGE_ADDRESS = re.compile(r"Here is a screenshot of \[.{0,400}?\](\(\S{80,}\))")
_CONSOLE = re.compile(
    r"^(?:(?:SCENARIO\.PY|RUN\.SH) COMPLETE !#!#|  (?:\w+ = )?await \w[\w.]*\.create\(.*)\n?", re.MULTILINE
)
# Each is at the start of a line. A pattern that begins with its words is found many times as fast as one with `^`.
_CRASH = re.compile(r"Error processing publish message(?<![^\n].{32})")
_FINAL_ANSWER = re.compile(r"FINAL ANSWER:(?<![^\n].{13})")

# AgentChat's messages
_ORCHESTRATOR = "MagenticOneOrchestrator"
_TYPE = re.compile(r"[A-Z]\w*(Message|Event)(\[.*\])?")
_IGNORED = {"ModelClientStreamingChunkEvent", "UserInputRequestedEvent"}
_ROUTING = {"SelectSpeakerEvent", "SelectorEvent"}
_CUT_SHORT = re.compile(r"max|limit|time.?out|error|exceed|cancel", re.IGNORECASE)
_POSIX_EXIT_CODE = re.compile(r"The script ran.{0,80}POSIX exit code(?: was)?: (-?\d{1,9})")
_MAX_CONTEXT_MESSAGES = 200

# AgentChat's console
_HEADER = re.compile(
    r"^(?:Enter your response: .{0,2000}?)?-{10} "  # the prompt for user input has no line break after it
    r"(?:(?P<type>[A-Z][\w\[\]]{1,80}) \((?P<source>[^()\n]{1,80})\)|(?P<name>[\w.-]{1,80})) -{10}[ \t]*$",
    re.MULTILINE,
)
_USAGE = re.compile(r"^\[Prompt tokens: (\d+), Completion tokens: (\d+)\][ \t]*$\n?", re.MULTILINE)
_FINISH_REASON = re.compile(r"^Finish reason: (.*)", re.MULTILINE)
_TOTALS = re.compile(r"^Total prompt tokens: (\d+)\nTotal completion tokens: (\d+)\nDuration: ([\d.]+)", re.MULTILINE)
_REPRS = ("[FunctionCall(", "[FunctionExecutionResult(")


def read_magentic_json(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if not conversation or not (any(map(is_magentic_role, conversation.roles)) or document.forced):
        return []
    return [conversation.read(lambda step, message: mark_magentic_role(step, message.name("role") or ""))]


def read_agentchat(document: Document) -> list[RunBuilder]:
    if document.text and document.text.startswith("messages=["):  # a printed TaskResult
        document = replace(document, value=from_repr(document.text), text=None)
    result = document.record.at("task_result")
    record = result if result.raw else document.record
    states = [Record(state) for state in record.at("agent_states").raw.values()]
    if threads := [state for state in states if state.has("message_thread")]:
        run = _read_thread(threads[0].records("message_thread"), RunBuilder(task=threads[0].text("task")))
        for state in states:
            _record_saw(state.at("agent_state").at("llm_context").records("messages"), run)
        return [run]
    document = replace(document, value=record.raw) if record.raw else document
    context = record.at("llm_context").records("messages")
    messages = context or document.find_events(_is_agentchat_message, "messages", "history")
    if not messages:
        return []
    run = _read_thread(messages, read_metadata(record))
    _add_early_stop(record.text("stop_reason") or messages[-1].text("stop_reason"), run)
    return [run]


def read_magentic_console(document: Document) -> list[RunBuilder]:
    named = any(f"{_ORCHESTRATOR}{end} ---" in (document.text or "") for end in ("", ")"))
    return read_agentchat_console(document) if named or document.forced else []


def read_agentchat_console(document: Document) -> list[RunBuilder]:
    text = document.console_text
    headers = document.find_headers(_HEADER)
    is_certain = document.forced or any(map(_is_agentchat_header, headers))
    if not headers or not (is_certain or any(printed in text for printed in _REPRS)):
        return []
    groups = split_where(document.split_turns(headers), _follows_a_summary)
    runs = [_read_console_run(turns) for turns in groups]
    runs[0].warn_of_preamble(text[: headers[0].start()])
    if ends_mid_line(text):
        warn_cut_off(runs[-1])
    return runs


def is_magentic_role(role: str) -> bool:
    return bool(_ROLE_SUFFIX.search(role))


def mark_magentic_role(step: StepBuilder, role: str) -> None:
    """Set a step's agent, recipient and purpose from a role such as `Orchestrator (thought)`."""
    suffix = _ROLE_SUFFIX.search(role)
    step.agent = without_parenthesis(step.agent) if suffix else step.agent
    if suffix and suffix[2]:
        step.recipient = suffix[2].strip()
    elif suffix and suffix[1].casefold() == "thought":
        _mark_orchestrator_thought(step)
    elif suffix:
        step.purpose = "stop"
    else:
        mark_magentic_reply(step)
    _mark_console_output(step)


def mark_magentic_reply(step: StepBuilder) -> None:
    """Mark the parts of a worker's message that its browser or terminal produced."""
    if result := _UNIX_EXIT_CODE.match(step.text):
        step.kind = "tool"
        step.error = result[0] if int(result[1]) else None
    elif step.text.startswith("No code block detected"):
        step.kind, step.error = "tool", "No code block detected"
    elif page := _PAGE.search(step.text, 0, 2000):
        tail = _CRASH.search(step.text, page.start()) or _FINAL_ANSWER.search(step.text, page.start())
        step.mark_output(page.start(), "page", tail.start() if tail else None)
        if address := _PAGE_ADDRESS.match(step.text, page.start()):
            step.fold(*address.span(1), "address")
    if metadata := _METADATA.search(step.text):
        with suppress(ValueError, RecursionError):
            _, end = json.JSONDecoder().raw_decode(step.text, metadata.end())
            step.fold(metadata.start(), end, "page metadata")


def _mark_orchestrator_thought(step: StepBuilder) -> None:
    """Set whether it is a plan or routing, and fold its recap of the task and team."""
    if step.text.startswith(("Updated Ledger:", "Next speaker", "Request satisfied")):
        step.purpose = "routing"
    elif step.text.startswith(("Stalled", "New plan")):
        step.purpose = "replan"
    elif step.text.startswith("Initial plan"):
        step.purpose = "plan"
    if recap := _RECAP.search(step.text, 0, 20_000):
        step.fold(*recap.span(), "task and team")


def _mark_console_output(step: StepBuilder) -> None:
    """When the run ends or crashes, the console's last lines are logged as part of the current step."""
    if crash := _CRASH.search(step.text):
        answer = _FINAL_ANSWER.search(step.text, crash.start())
        step.mark_output(crash.start(), "console", answer.start() if answer else None)
    if "COMPLETE !#!#" in step.text or ".create(" in step.text:
        for found in _CONSOLE.finditer(step.text):
            step.fold(*found.span(), "console output")


def _is_agentchat_message(message: Record) -> bool:
    typed = _TYPE.fullmatch(message.text("type") or "") or message.has("models_usage")
    return bool(typed) and message.has("source") and message.has("content")


def _read_thread(messages: Iterable[Record], run: RunBuilder) -> RunBuilder:
    thinking: StepBuilder | None = None
    for message in messages:
        kind = message.text("type") or ""
        if not message.has("content", "result"):
            if not message.has("stop_reason"):
                run.leave_out(kind)
        elif run.label:
            run.steps.append(merge_steps(_read_message(message, run)))
        elif not _is_redundant(message, run.steps):
            steps = _read_message(message, run)
            if thinking and thinking.agent == steps[0].agent:
                steps[0].text = f"{run.steps.pop().text}\n\n{steps[0].text}".strip()
            thinking = steps[0] if kind == "ThoughtEvent" else None
            run.steps += steps
    links.join_results(run.steps)
    links.follow_handoffs(run.steps)
    _mark_steps(run.steps)
    return run


def _is_redundant(message: Record, steps: list[StepBuilder]) -> bool:
    """Whether a message is ignored, or only repeats the tool results before it as a summary or a handoff."""
    kind = message.text("type")
    if kind in _IGNORED:
        return True
    results = [step.text for step in takewhile(lambda step: step.kind == "tool", reversed(steps[-50:]))]
    output = "\n".join(reversed(results)).strip()
    return bool(results) and (kind == "ToolCallSummaryMessage" or message.text("content") == output)


def _read_message(message: Record, run: RunBuilder) -> list[StepBuilder]:
    kind, result = message.text("type"), message.at("result")
    fields = {key: message.get(key) for key in ("source", "content", "target", "created_at", "id", "models_usage")}
    if kind == "ThoughtEvent":
        fields["content"] = blocks.thought(blocks.content_text(message.get("content")))
    elif kind == "CodeExecutionEvent":
        code = as_int(result.get("exit_code"))
        fields |= {"source": "code", "role": "tool", "content": result.get("output") or message.get("content")}
        fields |= {"error": f"exit code {code}" if code else None}
    elif kind in ("FunctionExecutionResultMessage", "MemoryQueryEvent", "SystemMessage"):
        fields |= {"source": "memory" if "Memory" in kind else None, "role": "system" if "System" in kind else "tool"}
    steps = read_message(fields | {"thinking": message.get("thought")}, run)
    steps[0].purpose = "routing" if kind in _ROUTING else "stop" if kind == "StopMessage" else None
    return steps


def _add_early_stop(reason: str | None, run: RunBuilder) -> None:
    """Add a step only if a limit or an error stopped the team, and not its termination word."""
    if reason and _CUT_SHORT.search(reason) and not reason.startswith("Text "):
        run.add_stop(reason)


def _mark_steps(steps: list[StepBuilder]) -> None:
    """Mark plans, pages and terminal output. The orchestrator's instructions are addressed to the next speaker."""
    planned = False
    for step, following in pairwise([*steps, StepBuilder(_ORCHESTRATOR)]):
        if step.kind != "agent":
            continue
        if script := _POSIX_EXIT_CODE.match(step.text):
            step.kind, step.error = "tool", f"exit code {script[1]}" if int(script[1]) else None
        elif step.agent != _ORCHESTRATOR:
            mark_magentic_reply(step)
        elif step.text.lstrip().startswith("We are working to address"):
            _mark_orchestrator_thought(step)
            step.purpose, planned = "replan" if planned else "plan", True
        elif following.agent != _ORCHESTRATOR and following.kind == "agent":
            step.recipient = following.agent
        _mark_console_output(step)


def _record_saw(context: list[Record], run: RunBuilder) -> None:
    """Set `saw` from an agent's context, which lists what its model was given before each of its messages."""
    indexes: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, step in enumerate(run.steps):
        indexes[_match_key(step)].append(index)
    seen: list[int] = []
    for message in context[:_MAX_CONTEXT_MESSAGES]:
        for step in _read_message(message, RunBuilder()):
            if not (waiting := indexes[_match_key(step)]):
                continue
            if message.text("type") == "AssistantMessage":
                run.steps[waiting[0]].saw = Saw(steps=tuple(sorted(seen)))
            seen.append(waiting.popleft())


def _match_key(step: StepBuilder) -> Hashable:
    return (step.kind, step.call_id or tuple(call.id for call in step.tool_calls) or (step.agent, step.text[-200:]))


def _speaker(header: re.Match[str]) -> str:
    return header["source"] or header["name"]


def _is_agentchat_header(header: re.Match[str]) -> bool:
    """Other programs frame their headings with dashes too."""
    name = _speaker(header).casefold()
    return (header["type"] or "").endswith(("Message", "Event")) or name == "user" or name.endswith(("agent", "ator"))


def _follows_a_summary(turn: Turn, earlier: list[Turn]) -> bool:
    return _speaker(earlier[-1].header) == "Summary" and _speaker(turn.header) == "user"


def _read_console_run(turns: list[Turn]) -> RunBuilder:
    # A traceback in the last turn is the program's own, unless code was run there.
    last, crash = split_crash(turns[-1].body)
    if not last.strip() or "exit code" in last or "```" in last:
        last, crash = turns[-1].body, ""
    turns = [*turns[:-1], Turn(turns[-1].header, last)]
    run = RunBuilder()
    _read_thread([_printed_message(turn, run) for turn in turns if turn.header["name"] != "Summary"], run)
    if turns[-1].header["name"] == "Summary" and (reason := _FINISH_REASON.search(last)):
        _add_early_stop(reason[1], run)
        if totals := _TOTALS.search(last):
            run.usage, run.seconds = make_usage([totals[1]], [totals[2]]), as_number(totals[3]) or None
    if crash:
        run.add_stop(crash, error=True)
    return run


def _printed_message(turn: Turn, run: RunBuilder) -> Record:
    text = _USAGE.sub("", turn.body).strip()
    content: Any = text
    if text.startswith(_REPRS):
        line, _, printed = text.partition("\n")
        if isinstance(parsed := from_repr(line), list):
            content = [*parsed, printed.strip()] if printed.strip() and text.startswith(_REPRS[0]) else parsed
        else:
            run.warn("A tool call or result is cut off or garbled, and is shown as it was printed.")
            content = text if text.startswith(_REPRS[0]) else {"type": "tool_result", "content": text}
    kind = turn.header["type"]
    kind = "TextMessage" if kind in (None, "ModelClientStreamingChunkEvent") else kind
    tokens = _USAGE.search(turn.body)
    usage = tokens and {"prompt_tokens": tokens[1], "completion_tokens": tokens[2]}
    return Record({"type": kind, "source": _speaker(turn.header), "content": content, "models_usage": usage})
