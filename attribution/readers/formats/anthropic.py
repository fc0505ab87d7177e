"""Anthropic's messages, and the stream of them that Claude Code and the Claude Agent SDK print."""

from collections import defaultdict
from collections.abc import Iterable

from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_message, read_metadata
from attribution.readers.builder.messages import unwrap
from attribution.readers.fields import EMPTY, Record, as_flag, as_record
from attribution.readers.formats.openai import read_request

_BLOCKS = {"tool_use", "tool_result", "server_tool_use", "thinking"}
_IGNORED = {"system", "rate_limit_event", "stream_event", "tool_progress", "tool_use_summary", "auth_status"}
NO_CALLER = "A subagent's steps come last, because the call that started it is not in the log."
_ERROR_TAG = "tool_use_error"
_SKILL = "Base directory for this skill: "
_Groups = dict[str | None, list[Record]]
"""Lines, by their session or by the call that started their subagent."""


def read(document: Document) -> list[RunBuilder]:
    if lines := document.find_events(_is_stream_line, "messages", "events"):
        return _read_stream(lines, document.record)
    conversation = document.conversation
    if not conversation or not conversation.roles <= {"user", "assistant", "system"}:
        return []
    prompt = blocks.content_text(conversation.metadata.get("system"))
    content = (block for message in conversation.messages for block in message.items("content") if type(block) is dict)
    has_blocks = any(blocks.block_type(Record(block)) in _BLOCKS for block in content)
    if not (has_blocks or (prompt and conversation.metadata.has("model", "max_tokens")) or document.forced):
        return []
    run = read_request(conversation)
    links.follow_handoffs(run.steps)
    if prompt:
        run.descriptions.setdefault(links.ASSISTANT, prompt)
    return [run]


def read_lines(lines: Iterable[Record], agent: str, run: RunBuilder) -> list[StepBuilder]:
    """One agent's steps. Lines that share a message id are blocks of one reply."""
    steps: list[StepBuilder] = []
    last_id = None
    for line in lines:
        message = unwrap(line)
        reply_id = line.at("message").text("id")
        for step in read_message(message, run):
            step.agent = agent if step.kind == "agent" else "user" if step.kind == "user" else step.agent
            if step.kind == "tool":
                step.error = step.error and step.error.removeprefix(f"<{_ERROR_TAG}>").removesuffix(f"</{_ERROR_TAG}>")
            elif step.kind == "user" and (step.text.startswith(_SKILL) or as_flag(line.get("isSynthetic"))):
                step.agent, step.kind = "system", "system"
            elif as_flag(line.get("isApiErrorMessage")):
                step.error = blocks.short_error(step.text)
            if step.kind == "agent" and reply_id and reply_id == last_id and steps[-1].kind == "agent":
                steps[-1].write(step.text)
                steps[-1].tool_calls += step.tool_calls
            else:
                steps.append(step)
            last_id = reply_id
    links.join_results(steps)
    return steps


def without_prompt(steps: list[StepBuilder]) -> list[StepBuilder]:
    """Drop a subagent's first message, which repeats the prompt in the call that started it."""
    return steps[1:] if steps and steps[0].kind == "user" else steps


def subagent_name(arguments: str) -> str:
    return as_record(arguments).name("subagent_type", "name", "description") or "subagent"


def _kind(line: Record) -> str:
    return blocks.block_type(line).removesuffix("_message")


def _is_stream_line(line: Record) -> bool:
    if _kind(line) in ("user", "assistant"):
        return line.at("message").has("role") or line.has("parent_tool_use_id")
    return _kind(line) in ("system", "result") and line.has("subtype") and line.has("session_id", "data")


def _read_stream(lines: list[Record], metadata: Record) -> list[RunBuilder]:
    """Each session is a run. A subagent's lines name the call that started it."""
    sessions: _Groups = defaultdict(list)
    session = next(filter(None, (line.text("session_id") for line in lines)), None)
    for line in lines:
        session = line.text("session_id") or session
        sessions[session].append(line)
    return [_read_session(session_lines, read_metadata(metadata)) for session_lines in sessions.values()]


def _read_session(lines: list[Record], run: RunBuilder) -> RunBuilder:
    threads: _Groups = defaultdict(list)
    result = EMPTY
    for line in lines:
        if _kind(line) in ("user", "assistant"):
            threads[line.text("parent_tool_use_id")].append(line)
        elif _kind(line) == "result":
            result = line
        elif _kind(line) not in _IGNORED:
            run.leave_out(line.text("type"))
    run.steps = _read_thread(threads, None, links.ASSISTANT, run, 0)
    for call_id in list(threads):
        run.warn(NO_CALLER)
        run.steps += _read_thread(threads, call_id, "subagent", run, links.MAX_SUBAGENT_DEPTH)
    if as_flag(result.get("is_error")) or (result.text("subtype") or "").startswith("error"):
        run.outcome = "failed"
        run.add_stop(blocks.content_text(result.get("errors", "result", "subtype")), error=True)
    return run


def _read_thread(threads: _Groups, call_id: str | None, agent: str, run: RunBuilder, depth: int) -> list[StepBuilder]:
    steps = read_lines(threads.pop(call_id, []), agent, run)
    steps = without_prompt(steps) if call_id else steps
    branches = [
        links.Branch(index, call, _read_thread(threads, call.id, subagent_name(call.arguments), run, depth + 1))
        for index, step in enumerate(steps)
        for call in step.tool_calls
        if call.id and call.id in threads and depth < links.MAX_SUBAGENT_DEPTH
    ]
    return links.insert_branches(steps, branches)
