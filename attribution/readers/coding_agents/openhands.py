"""OpenHands' events: the actions and observations of V0, and the typed events of V1."""

from dataclasses import replace

from attribution.core import ToolCall
from attribution.readers.builder.blocks import content_text, gist, read_call, thought
from attribution.readers.builder.conversation import read_metadata
from attribution.readers.builder.document import Document, find_events
from attribution.readers.builder.links import ASSISTANT, close_with_answer, join_results
from attribution.readers.builder.messages import read_time
from attribution.readers.builder.run import RunBuilder, StepBuilder, replace_blobs
from attribution.readers.fields import Record, as_flag, as_int, as_text

_V0_BOOKKEEPING = {"null", "change_agent_state", "agent_state_changed", "recall", "condensation_request"}
_V1_BOOKKEEPING = ("ConversationStateUpdate", "Pause", "CondensationRequest", "Token", "LLMCompletionLog", "Streaming")
_V1_FAILURES = ("AgentErrorEvent", "UserRejectObservation")


def read(document: Document) -> list[RunBuilder]:
    envelope = document.record
    if all(isinstance(pair, list) for pair in envelope.items("history") or [None]):  # an action with its observation
        document = replace(document, value=[event for pair in envelope.items("history") for event in pair])
    events = find_events(document, _is_own, "history", "events", "items", "trajectory")
    if not events:
        return []
    draft = read_metadata(envelope)
    draft.task_id = draft.task_id or envelope.text("instance_id")
    delegates: list[tuple[str, int]] = []
    for event in events:
        if event.get("observation") == "delegate" and delegates:
            delegates.pop()
        agent, parent = delegates[-1] if delegates else (ASSISTANT, None)
        row = _read_v1(event, draft) if event.has("kind") else _read_v0(event, agent, draft)
        if not row:
            continue
        row.timestamp, row.parent = read_time(event.get("timestamp"), draft), parent
        if event.get("action") == "delegate":
            row.recipient = event.at("args").name("agent") or "delegate"
            delegates.append((row.recipient, len(draft.steps)))
        draft.steps.append(row)
    join_results(draft.steps)
    close_with_answer(draft)
    if error := envelope.text("error") if envelope.has("history") else None:
        draft.stop(error, error=True)
    if (resolved := as_flag(envelope.at("report").get("resolved"))) is not None:
        draft.outcome = "succeeded" if resolved else "failed"
    return [draft]


def _is_own(event: Record) -> bool:
    v0 = (event.has("action") and event.has("args")) or (event.has("observation") and event.has("extras"))
    return event.has("source") and (v0 or (event.text("kind") or "").endswith("Event"))


def _read_v0(event: Record, agent: str, draft: RunBuilder) -> StepBuilder | None:
    """`message` is only a caption, and an observation's source is the agent that caused it."""
    action, observation, arguments = event.text("action"), event.text("observation"), event.at("args")
    if observation == "agent_state_changed" and event.at("extras").get("agent_state") == "error":
        draft.stop(event.at("extras").text("reason") or "The agent stopped with an error.", error=True)
    if (action or observation) in _V0_BOOKKEEPING:
        return None
    if observation:
        text, extras = content_text(event.get("content")), event.at("extras")
        row = StepBuilder("tool" if event.has("cause") else observation, "tool", text, call_id=event.text("cause"))
        code = as_int(extras.at("metadata").get("exit_code") or extras.get("exit_code"))
        if observation == "error" or text.startswith("ERROR:") or as_flag(extras.get("error")):
            row.error = gist(extras.text("last_browser_action_error") or text)
        elif code and code != -1:  # -1 is a command that is still running
            row.error = f"exit code {code}"
        return row
    if action in ("system", "condensation"):
        return StepBuilder("system", "system", arguments.text("content", "summary") or "")
    if action == "message":
        text = arguments.text("content") or event.text("message") or ""
        return StepBuilder("user", "user", text) if event.get("source") == "user" else StepBuilder(agent, text=text)
    if not action:
        draft.leave_out(None)
        return None
    call = _call_v0(event, action)
    return StepBuilder(
        agent, text=arguments.text("thought") or "", tool_calls=[call.model_copy(update={"id": event.text("id")})]
    )


def _call_v0(event: Record, action: str) -> ToolCall:
    """As the model wrote it, where the event keeps the model's reply."""
    metadata = event.at("tool_call_metadata")
    for choice in metadata.at("model_response").records("choices")[:1]:
        for call in map(read_call, choice.at("message").items("tool_calls")):
            if call.id == metadata.text("tool_call_id"):
                return call
    arguments = {key: value for key, value in event.at("args").raw.items() if value and key != "thought"}
    return ToolCall(name=metadata.name("function_name") or action, arguments=replace_blobs(as_text(arguments)))


def _read_v1(event: Record, draft: RunBuilder) -> StepBuilder | None:
    kind, tool, call_id = event.text("kind") or "", event.name("tool_name") or "tool", event.text("tool_call_id")
    if kind == "MessageEvent":
        text = content_text(event.at("llm_message").get("content"))
        return (
            StepBuilder(ASSISTANT, text=text) if event.get("source") == "agent" else StepBuilder("user", "user", text)
        )
    if kind == "ActionEvent":
        said, reasoning = content_text(event.get("thought")).strip(), event.text("reasoning_content") or ""
        row = StepBuilder(ASSISTANT, text="" if reasoning in said else thought(reasoning))
        row.write(said)
        arguments = event.at("tool_call").get("arguments") or event.get("action")
        row.tool_calls = [read_call({"name": tool, "arguments": arguments, "id": call_id})]
        return row
    if kind == "ObservationEvent":
        observation = event.at("observation")
        row = StepBuilder(tool, "tool", content_text(observation.get("content", "output") or ""), call_id=call_id)
        code = as_int(observation.get("exit_code"))
        row.error = gist(row.text) if as_flag(observation.get("is_error")) else None
        row.error = row.error or (f"exit code {code}" if code and code != -1 else None)
        return None if tool == "finish" else row
    if kind in _V1_FAILURES:
        text = event.text("error", "rejection_reason") or ""
        return StepBuilder(tool, "tool", text, call_id=call_id, error=gist(text))
    if kind in ("SystemPromptEvent", "Condensation", "CondensationSummaryEvent"):
        return StepBuilder("system", "system", content_text(event.get("system_prompt", "summary")))
    if kind == "ConversationErrorEvent":
        draft.stop(": ".join(filter(None, [event.text("code"), event.text("detail")])), error=True)
    elif not kind.startswith(_V1_BOOKKEEPING):
        draft.leave_out(kind)
    return None
