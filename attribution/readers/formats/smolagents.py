"""The memory of a smolagents agent, or under `agents` that of a manager and of the agents that it manages."""

import re

from attribution.core import Saw, ToolCall
from attribution.readers.builder.blocks import content_text, gist, read_call
from attribution.readers.builder.conversation import read_metadata
from attribution.readers.builder.document import Document, find_events
from attribution.readers.builder.links import ASSISTANT, close_with_answer, join_team
from attribution.readers.builder.messages import read_time, role
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_flag, as_text

_INTERPRETER = "python_interpreter"
_CODE_START = re.compile(r"(?:<code>|```\w*)\s*\Z")
_CODE_END = re.compile(r"\s*(?:</code>|```(?:<end_code>)?)")


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    members = record.records("agents")
    if any(_is_own(step) for member in members for step in member.records("steps")[:9]):
        return [join_team([_read(member.records("steps"), member) for member in members], record)]
    steps = find_events(document, _is_own, "steps", "memory", "intermediate_steps")
    return [_read(steps, record)] if steps else []


def _is_own(step: Record) -> bool:
    acts = step.has("step_number", "step") and step.has("model_output", "code_action", "observations")
    return (acts and not step.has("speaker")) or step.has("task_images", "model_input_messages")


def _read(steps: list[Record], envelope: Record) -> RunBuilder:
    draft = read_metadata(envelope)
    agent = envelope.name("agent", "agent_name", "name") or ASSISTANT
    planned = False
    for step in steps:
        if step.has("step_number", "step", "model_output", "observations"):
            rows = _action(step, agent)
        elif step.has("plan"):
            rows = [StepBuilder(agent, text=step.text("plan") or "", purpose="replan" if planned else "plan")]
            planned = True
        elif step.has("task"):
            rows = [StepBuilder("user", "user", step.text("task") or "")]
            draft.task = draft.task or step.text("task")
        elif step.has("system_prompt", "output", "final_answer"):
            draft.final_answer = step.text("output", "final_answer") or draft.final_answer
            if prompt := step.text("system_prompt"):
                draft.descriptions[agent] = prompt
            continue
        else:
            draft.leave_out(step.text("type"))
            continue
        timing = step.at("timing") if step.has("timing") else step
        for row in rows:
            row.timestamp = read_time(timing.get("end_time" if row.kind == "tool" else "start_time"), draft)
        if (given := step.records("model_input_messages")) and role(given[0]) == "system":
            prompt = content_text(given[0].get("content"))
            rows[0].saw = Saw(steps=tuple(range(len(draft.steps))[-2 * len(given) :]), system_prompt=prompt)
        draft.steps += rows
    close_with_answer(draft)
    return draft


def _action(step: Record, agent: str) -> list[StepBuilder]:
    """A call that failed is kept only in the model's own message."""
    row = StepBuilder(agent, text=content_text(step.get("model_output")).strip())
    calls = step.items("tool_calls") or step.at("model_output_message").items("tool_calls")
    row.tool_calls = [read_call(call) for call in calls]
    if (code := step.text("code_action")) and not calls:
        row.tool_calls = [ToolCall(name=_INTERPRETER, arguments=code)]
    call = row.tool_calls[0] if row.tool_calls else None
    if call and call.name == _INTERPRETER and (start := row.text.find(call.arguments)) >= 0 and call.arguments:
        opening = _CODE_START.search(row.text, max(0, start - 20), start)
        closing = _CODE_END.match(row.text, end := start + len(call.arguments))
        row.fold(opening.start() if opening else start, closing.end() if closing else end, "code, as in the call")
    error = step.at("error").text("message") or step.text("error")
    if as_flag(step.get("is_final_answer")) or (call and call.name == "final_answer" and not error):
        if call and call.name == _INTERPRETER:
            row.write(f"Final answer: {as_text(step.get('action_output'))}")
            row.tool_calls, row.spans = [], []
        return [row]
    text = "\n".join(filter(None, [step.text("observations"), error]))
    if not call:
        row.error = error and gist(error)
        if text:
            row.add_output(text)
        return [row]
    call_id = call.id if len(row.tool_calls) == 1 else None  # the results of several come as one text
    return [row, StepBuilder(call.name, "tool", text, call_id=call_id, error=error and gist(error))]
