"""The trajectories of SWE-agent and mini-swe-agent."""

import re

from attribution.core import ToolCall
from attribution.readers.builder.blocks import content_text, gist
from attribution.readers.builder.conversation import read_metadata
from attribution.readers.builder.document import Document
from attribution.readers.builder.links import ASSISTANT, join_results
from attribution.readers.builder.messages import read_message, role
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_flag

_SHELL = "bash"
_RETURN_CODE = re.compile(r'(?:<returncode>|\{\s*"returncode": )(-?\d{1,9})')
_COMMAND = re.compile(r"^```(?:bash|mswea_bash_command)\n", re.MULTILINE)
_SUBMISSION = re.compile(r"^submit\(|\(submit\b|_FINAL_OUTPUT")
_ISSUE_STARTS = ("ISSUE:\n", "<pr_description>", "Please solve this issue: ")
_ISSUE_ENDS = ("\nINSTRUCTIONS:", "</pr_description>", "\nYou can execute bash commands")
_REFUSED = ("Your proposed edit has introduced new syntax error", "Your output was not formatted correctly")


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    steps = record.records("trajectory") if record.has("trajectory") else []
    steps = steps if steps and steps[0].has("action") and steps[0].has("observation") else []
    messages = document.conversation.messages if document.conversation else []
    if steps and any(step.has("agent", "speaker", "role") for step in steps[:1]):
        return []
    if not steps and not (messages and (_is_own(record, messages) or document.forced)):
        return []
    draft = read_metadata(record)
    if steps:
        _read_history(_prompts(record.records("history")), draft)
        for step in steps:
            draft.steps += _read_step(step)
    else:
        _read_history(messages, draft)
    join_results(draft.steps)
    last_call = " ".join(str(call) for row in draft.steps[-2:] for call in row.tool_calls)
    if _SUBMISSION.search(last_call) and draft.steps[-1].kind == "tool":
        draft.steps[-1].purpose = "stop"
    draft.task_id = draft.task_id or record.text("instance_id")
    status = record.at("info").text("exit_status") or (messages and messages[-1].at("extra").text("exit_status"))
    if status and status.casefold() != "submitted":
        draft.stop(f"The run ended with the status {status}.")
        draft.outcome = draft.outcome if status.casefold().startswith("submitted") else "failed"
    return [draft]


def _is_own(record: Record, messages: list[Record]) -> bool:
    if record.has("mistake_step", "label"):  # its rows must stay as they are counted
        return False
    if record.has("trajectory_format") or record.at("info").has("exit_status"):
        return True
    return any(
        message.has("is_demo")
        or (role(message) == "user" and (message.text("content") or "").startswith("<returncode>"))
        for message in messages[:12]
    )


def _prompts(history: list[Record]) -> list[Record]:
    replies = (i for i, message in enumerate(history) if role(message) == "assistant" and not message.get("is_demo"))
    return history[: next(replies, None)]


def _read_history(messages: list[Record], draft: RunBuilder) -> None:
    for message in messages:
        if role(message) == "exit":
            continue
        ids = message.items("tool_call_ids", "tool_call_id")
        fields = {"role": role(message), "content": message.get("content"), "tool_calls": message.get("tool_calls")}
        fields |= {"tool_call_id": ids[0] if ids else None, "timestamp": message.at("extra").get("timestamp")}
        for row in read_message(message if message.has("call_id") else fields, draft):
            if as_flag(message.get("is_demo")):
                row = StepBuilder("system", "system", row.text)
                row.fold(row.text.find("\n") + 1, len(row.text), "demonstration")
            elif row.kind == "user" and not draft.task:
                draft.task = _issue(row)
            elif row.kind == "agent" and not row.tool_calls:
                _take_command(row, message.text("action"))
            elif row.kind == "tool" or (row.kind == "user" and draft.steps and draft.steps[-1].kind == "agent"):
                row.agent = _SHELL if row.kind == "user" else row.agent
                _mark_result(row)
            draft.steps.append(row)


def _issue(row: StepBuilder) -> str:
    """The issue stands in the middle of the standing instructions."""
    start = next((at + len(cue) for cue in _ISSUE_STARTS if (at := row.text.find(cue)) >= 0), 0)
    end = next((at for cue in _ISSUE_ENDS if (at := row.text.find(cue, start)) >= 0), len(row.text))
    if end < len(row.text):
        row.fold(end, len(row.text), "standing instructions")
    return row.text[start:end].strip()


def _take_command(row: StepBuilder, action: str | None) -> None:
    """Move the command out of the reply's last code block, and into a call."""
    fence = _COMMAND.search(row.text) or (action and re.search(r"^```\n", row.text, re.MULTILINE))
    if fence and row.text.rstrip().endswith("```"):
        command = row.text[fence.end() :].rstrip().removesuffix("```").strip()
        if "\n```" not in command:
            row.text, action = row.text[: fence.start()].rstrip(), command
    if action:
        row.tool_calls = [ToolCall(name=_SHELL, arguments=action)]


def _read_step(step: Record) -> list[StepBuilder]:
    row = StepBuilder(ASSISTANT, text=content_text(step.get("thought", "response")).strip())
    if not (action := step.text("action")):
        return [row]
    row.tool_calls = [ToolCall(name=_SHELL, arguments=action)]
    result = StepBuilder(_SHELL, "tool", content_text(step.get("observation")))
    _mark_result(result)
    return [row, result]


def _mark_result(row: StepBuilder) -> None:
    row.kind = "tool"
    if (code := _RETURN_CODE.search(row.text, 0, 500)) and int(code[1]):
        row.error = f"exit code {code[1]}"
    elif row.text.startswith(_REFUSED):
        row.error = gist(row.text.partition("\n")[0])
