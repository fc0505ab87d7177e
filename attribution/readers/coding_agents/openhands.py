"""OpenHands' events: the actions and observations of V0, and the typed events of V1."""

import re
from collections.abc import Iterator, Set
from dataclasses import replace
from pathlib import PurePath

from attribution.core import StepUsage, ToolCall
from attribution.readers.builder import (
    Document,
    RunBuilder,
    StepBuilder,
    blocks,
    links,
    make_usage,
    read_metadata,
    read_usage,
)
from attribution.readers.builder.run import replace_blobs
from attribution.readers.coding_agents import harness
from attribution.readers.coding_agents.swe_bench import grade_patch
from attribution.readers.fields import EMPTY, Record, as_flag, as_int, as_number, as_text

_V0_IGNORED = {"null", "change_agent_state", "agent_state_changed", "recall", "condensation_request"}
_V1_IGNORED = ("ConversationStateUpdate", "Pause", "CondensationRequest", "Token", "LLMCompletionLog", "Streaming")
_STATE = "base_state.json"
_OF_AN_EVALUATION = re.compile(
    r"metadata\.json|output\.(?:swebench\w*|critic_attempt_\d+)\.jsonl|llm_completions|infer_logs"
)


def read(document: Document) -> list[RunBuilder]:
    metadata = document.record
    if all(isinstance(pair, list) for pair in metadata.items("history") or [None]):  # an action with its observation
        document = replace(document, value=[event for pair in metadata.items("history") for event in pair])
    if PurePath(document.source).name == _STATE and metadata.has("agent"):
        document = replace(document, value=[event.value for event in document.side_documents("events/event-*.json")])
    events = document.find_events(_is_this_format, "history", "events", "items", "trajectory")
    is_evaluated = metadata.has("instance_id") and metadata.has("test_result")
    if not events and not (is_evaluated and metadata.get("error")):
        return []
    run = read_metadata(metadata)
    delegates: list[tuple[str, int]] = []
    metrics = _find_metrics(metadata, events)
    model = metadata.at("metadata").at("llm_config", "llm").text("model")
    model = model or metadata.at("agent").at("llm").text("model")
    listed = {call.text("response_id"): call for part in metrics for call in part.records("token_usages")}
    counted: set[str | None] = set()
    for event in events:
        if event.get("observation") == "delegate" and delegates:
            delegates.pop()
        agent, parent = delegates[-1] if delegates else (links.ASSISTANT, None)
        step = _read_v1(event, run) if event.has("kind") else _read_v0(event, agent, run)
        if not step:
            continue
        step.timestamp, step.parent = run.read_time(event.get("timestamp")), parent
        step.source_id = event.text("id")
        if step.kind == "agent":
            response = event.at("tool_call_metadata").at("model_response")
            response_id = response.text("id") or event.text("llm_response_id")
            call = listed.get(response_id, EMPTY) if response_id else EMPTY
            step.model = response.text("model") or call.text("model") or model
            if response_id not in counted:  # one response can make several actions
                step.usage = read_usage(response.at("usage")) or read_usage(call)
            counted.add(response_id)
        if event.get("action") == "delegate":
            step.recipient = event.at("args").name("agent") or "delegate"
            delegates.append((step.recipient, len(run.steps)))
        run.steps.append(step)
    links.join_results(run.steps)
    _excuse_searches(run.steps)
    links.mark_final_answer(run)
    if error := metadata.text("error") if is_evaluated or metadata.has("history") else None:
        run.add_stop(error, error=True)
    run.usage = StepUsage.total(map(_read_totals, metrics))
    run.source_id = metadata.text("conversation_id", "id")
    run.experiment = document.as_experiment if is_evaluated else None
    _read_result(run, metadata)
    return [run]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """V1 saves each event of a conversation in a file. An evaluation repeats its runs in logs and earlier attempts."""
    conversations = {path.parent for path in paths if path.name == _STATE}
    outputs = (path for path in paths if path.name == "output.jsonl")
    evaluations = {path.parent for path in outputs if path.with_name("metadata.json") in paths}
    for path in paths if conversations or evaluations else ():
        is_event = path.parent.name == "events" and path.parent.parent in conversations
        parts = (part for part in (path, *path.parents) if part.parent in evaluations)
        if is_event or any(_OF_AN_EVALUATION.fullmatch(part.name) for part in parts):
            yield path


def _read_result(run: RunBuilder, metadata: Record) -> None:
    """An evaluation's `test_result` has a patch and perhaps its report, or else an answer and its score."""
    result = metadata.at("test_result")
    patch = as_text(result.get("git_patch") or metadata.get("git_patch"))
    run.final_answer = run.final_answer or patch or result.text("model_answer")
    run.reference = run.reference or result.text("ground_truth")
    if (score := as_number(result.get("score"))) is not None and 0 <= score <= 1:
        run.grade(score == 1, score)
    grade_patch(run, Record(result.raw | result.at("report").raw | metadata.at("report").raw))


def _find_metrics(metadata: Record, events: list[Record]) -> list[Record]:
    """The totals of each model. Those on events are cumulative, so only the last counts."""
    if metadata.at("metrics").raw:
        return [metadata.at("metrics")]
    updates = (event.at("value") if event.get("key") == "stats" else event.at("value").at("stats") for event in events)
    for stats in [metadata.at("stats"), *reversed(list(updates))]:
        if by_use := stats.at("usage_to_metrics", "service_to_metrics").raw:
            return list(map(Record, by_use.values()))
    return [event.at("llm_metrics") for event in events if event.get("llm_metrics")][-1:]


def _read_totals(metrics: Record) -> StepUsage | None:
    calls = metrics.records("accumulated_token_usage") or metrics.records("token_usages")
    given, written = ([call.get(key) for call in calls] for key in ("prompt_tokens", "completion_tokens"))
    return make_usage(given, written, metrics.get("accumulated_cost") or None)  # 0 for a model with no price


def _excuse_searches(steps: list[StepBuilder]) -> None:
    """A search that finds nothing exits with 1, and is no error."""
    for step, call in harness.results_with_calls(steps):
        if step.error == "exit code 1" and not harness.command_error(call, 1, step.text):
            step.error = None


def _is_this_format(event: Record) -> bool:
    v0 = (event.has("action") and event.has("args")) or (event.has("observation") and event.has("extras"))
    return event.has("source") and (v0 or (event.text("kind") or "").endswith("Event"))


def _read_v0(event: Record, agent: str, run: RunBuilder) -> StepBuilder | None:
    """`message` is only a caption, and an observation's source is the agent that caused it."""
    action, observation, arguments = event.text("action"), event.text("observation"), event.at("args")
    if observation == "agent_state_changed" and event.at("extras").get("agent_state") == "error":
        run.add_stop(event.at("extras").text("reason") or "The agent stopped with an error.", error=True)
    if (action or observation) in _V0_IGNORED:
        return None
    if observation:
        text, extras = blocks.content_text(event.get("content")), event.at("extras")
        step = StepBuilder("tool" if event.has("cause") else observation, "tool", text, call_id=event.text("cause"))
        code = as_int(extras.at("metadata").get("exit_code") or extras.get("exit_code"))
        if observation == "error" or text.startswith("ERROR:") or as_flag(extras.get("error")):
            step.error = blocks.short_error(extras.text("last_browser_action_error") or text)
        elif code and code != -1:  # -1 is a command that is still running
            step.error = f"exit code {code}"
        return step
    if action in ("system", "condensation"):
        return StepBuilder("system", "system", arguments.text("content", "summary") or "")
    if action == "message":
        text = arguments.text("content") or event.text("message") or ""
        return StepBuilder("user", "user", text) if event.get("source") == "user" else StepBuilder(agent, text=text)
    if not action:
        run.leave_out(None)
        return None
    call = _call_v0(event, action).model_copy(update={"id": event.text("id")})
    return StepBuilder(agent, text=arguments.text("thought") or "", tool_calls=[call])


def _call_v0(event: Record, action: str) -> ToolCall:
    """The call as the model wrote it, if the event has the model's reply; otherwise built from the action."""
    metadata = event.at("tool_call_metadata")
    for choice in metadata.at("model_response").records("choices")[:1]:
        for call in map(blocks.read_call, choice.at("message").items("tool_calls")):
            if call.id == metadata.text("tool_call_id"):
                return call
    arguments = {key: value for key, value in event.at("args").raw.items() if value and key != "thought"}
    return ToolCall(name=metadata.name("function_name") or action, arguments=replace_blobs(as_text(arguments)))


def _read_v1(event: Record, run: RunBuilder) -> StepBuilder | None:
    kind, tool, call_id = event.text("kind") or "", event.name("tool_name") or "tool", event.text("tool_call_id")
    if kind == "MessageEvent":
        text = blocks.content_text(event.at("llm_message").get("content"))
        is_agent = event.get("source") == "agent"
        return StepBuilder(links.ASSISTANT, text=text) if is_agent else StepBuilder("user", "user", text)
    if kind == "ActionEvent":
        text, reasoning = blocks.content_text(event.get("thought")).strip(), event.text("reasoning_content") or ""
        step = StepBuilder(links.ASSISTANT, text="" if reasoning in text else blocks.thought(reasoning))
        step.write(text)
        arguments = event.at("tool_call").get("arguments") or event.get("action")
        step.tool_calls = [blocks.read_call({"name": tool, "arguments": arguments, "id": call_id})]
        return step
    if kind == "ObservationEvent":
        observation = event.at("observation")
        text = blocks.content_text(observation.get("content", "output") or "")
        step = StepBuilder(tool, "tool", text, call_id=call_id)
        code = as_int(observation.get("exit_code"))
        step.error = blocks.short_error(step.text) if as_flag(observation.get("is_error")) else None
        step.error = step.error or (f"exit code {code}" if code and code != -1 else None)
        return None if tool == "finish" else step
    if kind in ("AgentErrorEvent", "UserRejectObservation"):
        text = event.text("error", "rejection_reason") or ""
        return StepBuilder(tool, "tool", text, call_id=call_id, error=blocks.short_error(text))
    if kind in ("SystemPromptEvent", "Condensation", "CondensationSummaryEvent"):
        return StepBuilder("system", "system", blocks.content_text(event.get("system_prompt", "summary")))
    if kind == "ConversationErrorEvent":
        run.add_stop(": ".join(filter(None, [event.text("code"), event.text("detail")])), error=True)
    elif not kind.startswith(_V1_IGNORED):
        run.leave_out(kind)
    return None
