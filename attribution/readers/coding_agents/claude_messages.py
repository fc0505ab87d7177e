"""The stream of messages that Claude Code and the Claude Agent SDK print. Its session files hold the same messages."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from attribution.core import StepUsage
from attribution.readers.builder import (
    Document,
    RunBuilder,
    StepBuilder,
    blocks,
    links,
    make_usage,
    read_message,
    read_metadata,
    read_usage,
)
from attribution.readers.coding_agents import harness, sessions
from attribution.readers.fields import EMPTY, Record, as_flag, as_text

EXIT_CODE = re.compile(r"\A(?:Error: )?Exit code (?P<code>\d{1,9})\b")
HOOK_FEEDBACK = re.compile(r"\w{1,40} hook feedback:")
_ERROR_TAG = "tool_use_error"
_CONTEXT = ("ide_opened_file", "ide_selection", "ide_diagnostics", "user-prompt-submit-hook", "session-start-hook")
_NOTICES = (
    *("Base directory for this skill: ", "[Request interrupted", "[This turn ended", "<task-notification>"),
    *("This session is being continued from a previous conversation", "Operation stopped by hook", "<agent-message"),
)
_PEER_TAGS = ("teammate-message", "cross-session-message")
_FROM_A_PEER = ("Another Claude session sent a message", *(f"<{tag}" for tag in _PEER_TAGS))
_HARNESS_ORIGINS = ("task-notification", "auto-continuation", "observer", "observer-activity")
_NO_MODEL = "<synthetic>"
_RETRIES = ("api_retry", "api_error")
_IGNORED = {
    *("rate_limit_event", "stream_event", "tool_progress", "tool_use_summary", "auth_status", "prompt_suggestion"),
    *("active_goal", "conversation_reset", "keep_alive", "control_request", "control_response"),
}
_ONLY_THE_ANSWER = "The log has only the last answer. For every step, use --output-format stream-json."


def read_lines(lines: Iterable[Record], agent: str, run: RunBuilder) -> list[StepBuilder]:
    """One agent's steps. Lines that share a message id are blocks of one reply, and the last has its whole usage."""
    steps: list[StepBuilder] = []
    replies: dict[str, StepBuilder] = {}
    last_id: str | None = None
    retry = None
    for line in lines:
        kind = _kind(line)
        if kind == "stream_event" and last_id and last_id in replies:
            _take_final_count(line.at("event"), replies[last_id])
        elif kind == "system":
            steps += _read_system_line(line, run)
            retry = line if line.get("subtype") in _RETRIES else retry
        if kind not in ("user", "assistant"):
            continue
        reply_id, retry = line.at("message").text("id") or line.text("message_id"), None
        for step in read_message(line, run):
            _settle_author(step, line, agent)
            if step.kind == "agent" and reply_id:
                usage, step.usage = step.usage, None
                first = replies.setdefault(reply_id, step)
                first.usage = usage or first.usage
            if step.kind == "agent" and reply_id and reply_id == last_id and steps[-1].kind == "agent":
                steps[-1].write(step.text)
                steps[-1].tool_calls += step.tool_calls
                steps[-1].end = step.timestamp
            else:
                steps.append(step)
            last_id = reply_id
    if retry:
        steps.append(_failed_request(retry, run))
    links.join_results(steps)
    harness.mark_failed_commands(steps, EXIT_CODE)
    for step in steps:
        harness.fold_tagged(step, "system reminder", "system-reminder")
        if step.kind in ("user", "system"):
            harness.fold_tagged(step, "injected context", *_CONTEXT)
    return steps


def is_notice(line: Record, text: str) -> bool:
    """Whether the harness wrote a message that has the user's role."""
    flagged = as_flag(line.get("isSynthetic")) or as_flag(line.get("isCompactSummary"))
    if flagged or line.get("promptSource") == "system" or line.at("origin").get("kind") in _HARNESS_ORIGINS:
        return True
    typed = _typed(text)
    return bool(typed.startswith(_NOTICES) or HOOK_FEEDBACK.match(typed) or (text and not typed))


def find_task(steps: Sequence[StepBuilder]) -> str | None:
    """The first request, without what the editor added to it. A shell command that the user ran is no request.

    Nobody types in a teammate's session, so its task is the first message from another agent.
    """
    texts = (_typed(step.text) for step in steps if step.kind == "user")
    requests = [StepBuilder("user", "user", text) for text in texts if not text.startswith("<bash-input>")]
    assigned = (harness.inside_tag(step.text, tag) for step in steps if step.kind == "system" for tag in _PEER_TAGS)
    return RunBuilder(requests).first_request() or next(filter(None, assigned), None)


def read_totals(line: Record) -> StepUsage | None:
    """A session's spending so far, with that of its subagents and of calls that left no message."""
    models = StepUsage.total(read_usage(Record(usage)) for usage in line.at("modelUsage").raw.values()) or StepUsage()
    return make_usage([models.input_tokens], [models.output_tokens], line.get("total_cost_usd", "cost_usd"))


def _typed(text: str) -> str:
    return harness.without_tagged(text, "system-reminder", *_CONTEXT)


def _settle_author(step: StepBuilder, line: Record, agent: str) -> None:
    if step.kind == "tool":
        step.error = step.error and step.error.removeprefix(f"<{_ERROR_TAG}>").removesuffix(f"</{_ERROR_TAG}>")
    elif step.kind == "user":
        is_from_a_peer = line.at("origin").get("kind") == "peer" or _typed(step.text).startswith(_FROM_A_PEER)
        step.agent = step.kind = "system" if is_from_a_peer or is_notice(line, step.text) else "user"
    elif step.kind == "agent":
        is_synthetic = step.model == _NO_MODEL
        failed = as_flag(line.get("isApiErrorMessage")) or (is_synthetic and step.text.startswith("API Error"))
        if failed or (is_synthetic and line.get("error")):
            step.error = blocks.short_error(step.text)
        elif not is_synthetic or step.tool_calls:
            step.agent = agent
            return
        step.agent, step.kind, step.model = "system", "system", None


def _take_final_count(event: Record, reply: StepBuilder) -> None:
    """A streamed reply's blocks are printed before its length is known."""
    if event.get("type") == "message_delta" and reply.usage and (final := read_usage(event.at("usage"))):
        reply.usage = reply.usage.model_copy(update={"output_tokens": final.output_tokens})


def _read_system_line(line: Record, run: RunBuilder) -> list[StepBuilder]:
    """Most of them are only shown in the terminal. These change what the agent does next."""
    fields = line.at("data") if line.has("data") else line
    subtype, text = line.get("subtype"), None
    refused = subtype == "model_refusal_no_fallback"
    if subtype == "hook_response" and fields.get("exit_code") == 2:
        text = f"{fields.text('hook_name')} hook feedback: {fields.text('stderr', 'output') or ''}"
    elif refused or as_flag(fields.get("prevent_continuation")):
        text = fields.text("content")
    return [harness.notice(text, run.read_time(line.get("timestamp")), error=refused)] if text else []


def _failed_request(retry: Record, run: RunBuilder) -> StepBuilder:
    """For a log that ends while the provider's error is being retried."""
    fields = retry.at("data") if retry.has("data") else retry
    cause = " ".join(filter(None, [fields.text("error_status"), fields.text("error")]))
    return harness.notice(f"API Error: {cause}", run.read_time(retry.get("timestamp")), error=True)


def read_stream(document: Document) -> list[RunBuilder]:
    """Each session is a run. A subagent's lines name the call that started it."""
    lines = document.find_events(_is_stream_line, "messages", "events")
    around = EMPTY if _is_stream_line(document.record) else document.record
    return [_read_session(name, own, read_metadata(around)) for name, own in sessions.group(lines).items()]


def _kind(line: Record) -> str:
    return blocks.block_type(line).removesuffix("_message")


def _is_stream_line(line: Record) -> bool:
    if _kind(line) in ("user", "assistant"):
        return line.at("message").has("role") or line.has("parent_tool_use_id")
    return _kind(line) in ("system", "result") and line.has("subtype") and line.has("session_id", "data")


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
        call_id: read_lines(thread, sessions.SUBAGENT if call_id else links.ASSISTANT, run)
        for call_id, thread in threads.items()
    }
    run.steps = sessions.nest(steps, run)
    run.source_id = session or run.source_id
    run.task = run.task or find_task(run.steps)
    if results:
        _read_results(results, run)
    return harness.finish(run)


def _read_results(results: list[Record], run: RunBuilder) -> None:
    """Each turn ends with a result. Its cost and its usage by model are running totals, and the rest is its own."""
    last = results[-1]
    totals = next(filter(None, map(read_totals, reversed(results))), StepUsage())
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
