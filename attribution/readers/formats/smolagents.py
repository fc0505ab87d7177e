"""The memory of a smolagents agent, or under `agents` that of a manager and of the agents that it manages.

A managed agent remembers only its last task, so a team that calls one several times needs a trace instead.
"""

import re

from attribution.core import Saw, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_metadata, role
from attribution.readers.builder.messages import reply_error
from attribution.readers.builder.usage import find_usage
from attribution.readers.fields import Record, as_flag, as_number, as_text

_INTERPRETER = "python_interpreter"
_CODE_START = re.compile(r"(?:<code>|```\w*)\s*\Z")
_CODE_END = re.compile(r"\s*(?:</code>|```(?:<end_code>)?)")


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    members = record.records("agents")
    if any(_is_this_format(entry) for member in members for entry in member.records("steps")[:9]):
        return [links.join_team([_read_agent(member.records("steps"), member) for member in members], record)]
    entries = document.find_events(_is_this_format, "steps", "memory", "intermediate_steps")
    return [_read_agent(entries, record)] if entries else []


def _is_this_format(entry: Record) -> bool:
    acts = entry.has("step_number", "step") and entry.has("model_output", "code_action", "observations")
    return (acts and not entry.has("speaker")) or entry.has("task_images", "model_input_messages")


def _read_agent(entries: list[Record], metadata: Record) -> RunBuilder:
    run = read_metadata(metadata)
    run.seconds = run.seconds or as_number(metadata.at("timing").get("duration"))
    agent = metadata.name("agent", "agent_name", "name") or links.ASSISTANT
    for entry in entries:
        if entry.has("step_number", "step", "model_output", "observations"):
            steps = _read_action(entry, agent)
        elif entry.has("plan"):
            planned = any(step.purpose == "plan" for step in run.steps)
            steps = [StepBuilder(agent, text=entry.text("plan") or "", purpose="replan" if planned else "plan")]
        elif entry.has("task"):
            steps = [StepBuilder("user", "user", entry.text("task") or "")]
            run.task = run.task or entry.text("task")
        elif entry.has("system_prompt", "output", "final_answer"):
            run.final_answer = entry.text("output", "final_answer") or run.final_answer
            if prompt := entry.text("system_prompt"):
                run.descriptions[agent] = prompt
            continue
        else:
            run.leave_out(entry.text("type"))
            continue
        timing = entry.at("timing") if entry.has("timing") else entry
        for step in steps:
            step.timestamp = run.read_time(timing.get("end_time" if step.kind == "tool" else "start_time"))
        reply = entry.at("model_output_message").at("raw")
        steps[0].usage, steps[0].model, steps[0].source_id = find_usage(entry), reply.name("model"), reply.text("id")
        for choice in reply.records("choices")[:1]:
            steps[0].error = steps[0].error or reply_error(steps[0], choice)
        steps[-1].end = run.read_time(timing.get("end_time"))
        if (given := entry.records("model_input_messages")) and role(given[0]) == "system":
            prompt = blocks.content_text(given[0].get("content"))
            steps[0].saw = Saw(steps=tuple(range(len(run.steps))[-2 * len(given) :]), system_prompt=prompt)
        run.steps += steps
    links.mark_final_answer(run)
    return run


def _read_action(entry: Record, agent: str) -> list[StepBuilder]:
    """A call that failed is kept only in the model's own message."""
    step = StepBuilder(agent, text=blocks.content_text(entry.get("model_output")).strip())
    calls = entry.items("tool_calls") or entry.at("model_output_message").items("tool_calls")
    step.tool_calls = [blocks.read_call(call) for call in calls]
    if (code := entry.text("code_action")) and not calls:
        step.tool_calls = [ToolCall(name=_INTERPRETER, arguments=code)]
    call = step.tool_calls[0] if step.tool_calls else None
    if call and call.name == _INTERPRETER and (start := step.text.find(call.arguments)) >= 0 and call.arguments:
        opening = _CODE_START.search(step.text, max(0, start - 20), start)
        closing = _CODE_END.match(step.text, end := start + len(call.arguments))
        step.fold(opening.start() if opening else start, closing.end() if closing else end, "code, as in the call")
    error = entry.at("error").text("message") or entry.text("error")
    if as_flag(entry.get("is_final_answer")) or (call and call.name == "final_answer" and not error):
        if call and call.name == _INTERPRETER:
            step.write(f"Final answer: {as_text(entry.get('action_output'))}")
            step.tool_calls, step.spans = [], []
        return [step]
    text = "\n".join(filter(None, [entry.text("observations"), error]))
    if not call:
        step.error = error and blocks.short_error(error)
        if text:
            step.add_output(text)
        return [step]
    call_id = call.id if len(step.tool_calls) == 1 else None  # the results of several come as one text
    return [step, StepBuilder(call.name, "tool", text, call_id=call_id, error=error and blocks.short_error(error))]
