"""Anthropic's messages, and the stream of them that Claude Code and the Claude Agent SDK print."""

from collections import defaultdict

from attribution.core import StepUsage
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_metadata, read_usage
from attribution.readers.coding_agents import claude_messages, harness, sessions
from attribution.readers.fields import EMPTY, Record, as_flag, as_text
from attribution.readers.formats.openai import read_request

_BLOCKS = {"tool_use", "tool_result", "server_tool_use", "thinking"}
_IGNORED = {
    *("rate_limit_event", "stream_event", "tool_progress", "tool_use_summary", "auth_status", "prompt_suggestion"),
    *("active_goal", "conversation_reset", "keep_alive", "control_request", "control_response"),
}
_ONLY_THE_ANSWER = "The log has only the last answer. For every step, use --output-format stream-json."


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
    harness.mark_failed_commands(run.steps, claude_messages.EXIT_CODE)
    if prompt:
        run.descriptions.setdefault(links.ASSISTANT, prompt)
    return [run]


def _kind(line: Record) -> str:
    return blocks.block_type(line).removesuffix("_message")


def _is_stream_line(line: Record) -> bool:
    if _kind(line) in ("user", "assistant"):
        return line.at("message").has("role") or line.has("parent_tool_use_id")
    return _kind(line) in ("system", "result") and line.has("subtype") and line.has("session_id", "data")


def _read_stream(lines: list[Record], metadata: Record) -> list[RunBuilder]:
    """Each session is a run. A subagent's lines name the call that started it."""
    around = EMPTY if _is_stream_line(metadata) else metadata
    return [_read_session(name, own, read_metadata(around)) for name, own in sessions.group(lines).items()]


def _read_session(session: str | None, lines: list[Record], run: RunBuilder) -> RunBuilder:
    threads: dict[str | None, list[Record]] = defaultdict(list)
    results = []
    replaced = {as_text(uuid) for line in lines for uuid in line.items("supersedes")}
    for line in lines:
        if _kind(line) == "result":
            results.append(line)
        elif _kind(line) not in ("user", "assistant", "system", *_IGNORED):
            run.leave_out(line.text("type"))
        elif line.text("uuid") not in replaced:
            threads[line.text("parent_tool_use_id")].append(line)
    steps = {
        call_id: claude_messages.read_lines(thread, sessions.SUBAGENT if call_id else links.ASSISTANT, run)
        for call_id, thread in threads.items()
    }
    run.steps = sessions.nest(steps, run)
    run.source_id = session or run.source_id
    run.task = run.task or claude_messages.find_task(run.steps)
    if results:
        _read_results(results, run)
    harness.mark_last_error_as_stop(run.steps)
    return run


def _read_results(results: list[Record], run: RunBuilder) -> None:
    """Each turn ends with a result. Its cost and its usage by model are running totals, and the rest is its own."""
    last = results[-1]
    totals = next(filter(None, map(claude_messages.read_totals, reversed(results))), StepUsage())
    turns = StepUsage.total(read_usage(result.at("usage")) for result in results)
    if not totals.tokens and turns:
        totals = turns.model_copy(update={"cost": totals.cost})
    run.usage = totals
    run.seconds = harness.seconds(*(result.get("duration_ms") for result in results))
    if as_flag(last.get("is_error")) or (last.text("subtype") or "").startswith("error"):
        harness.end_in_failure(run, blocks.content_text(last.get("errors", "result", "subtype")))
    elif not run.steps:
        answers = (result.text("result", "structured_output") for result in results)
        run.steps = [StepBuilder(links.ASSISTANT, text=answer) for answer in answers if answer]
        run.warn(_ONLY_THE_ANSWER)
