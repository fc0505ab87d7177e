"""The trajectories of SWE-agent and mini-swe-agent."""

import re
from collections.abc import Iterator, Set
from pathlib import PurePath

from attribution.core import ToolCall
from attribution.readers.builder import (
    Document,
    RunBuilder,
    StepBuilder,
    links,
    make_usage,
    read_message,
    read_metadata,
    read_usage,
    role,
)
from attribution.readers.builder.blocks import content_text, short_error
from attribution.readers.coding_agents import harness
from attribution.readers.fields import Record, as_flag, as_record, as_text

_SHELL = "bash"
_RETURN_CODE = re.compile(r'(?:<returncode>|\{\s*"returncode": )(-?\d{1,9})')
_COMMAND = re.compile(r"^```(?:bash|mswea_bash_command)\n", re.MULTILINE)
_SUBMISSION = re.compile(r"^submit\(|\(submit\b|_FINAL_OUTPUT")
_ISSUE_STARTS = ("ISSUE:\n", "<pr_description>", "Please solve this issue: ")
_ISSUE_ENDS = ("\nINSTRUCTIONS:", "</pr_description>", "\nYou can execute bash commands")
_TRAJECTORY = re.compile(r"(.+)\.traj(?:\.json)?(?:\.\w{2,3})?")
_INSTANCE = re.compile(r".+__.+-\w+")
_OF_THE_BATCH = re.compile(r"(?:all_)?preds\.jsonl?|run_batch\..*|minisweagent\.log")
_OF_AN_INSTANCE = re.compile(r"(.+?)\.(?:pred|patch|(?:info|debug|trace)\.log)")
_OUTPUT = re.compile(r'<output>(.*?)</output>|"output": "(.*?)"', re.DOTALL)
_REFUSED = ("Your proposed edit has introduced new syntax error", "Your output was not formatted correctly")


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    entries = record.records("trajectory")
    entries = entries if entries and entries[0].has("action") and entries[0].has("observation") else []
    messages = document.conversation.messages if document.conversation else []
    if entries and entries[0].has("agent", "speaker", "role"):
        return []
    if not entries and not (messages and (_is_this_format(record, messages) or document.forced)):
        return []
    run = read_metadata(record)
    _read_history(_prompts(record.records("history")) if entries else messages, run)
    for entry in entries:
        run.steps += _read_step(entry)
    links.join_results(run.steps)
    last_call = " ".join(str(call) for step in run.steps[-2:] for call in step.tool_calls)
    if _SUBMISSION.search(last_call) and run.steps[-1].kind == "tool":
        run.steps[-1].purpose = "stop"
    _read_info(document, run)
    status = record.at("info").text("exit_status") or (messages and messages[-1].at("extra").text("exit_status"))
    if status and status.casefold() != "submitted":
        run.add_stop(f"The run ended with the status {status}.", error=True)
        run.outcome = run.outcome if status.casefold().startswith("submitted") else "failed"
    return [run]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """The predictions and the harness's own logs, which quote the runs beside them."""
    runs = {(path.parent, found[1]) for path in paths if (found := _TRAJECTORY.fullmatch(path.name))}
    batches = {batch for folder, _ in runs for batch in (folder, folder.parent)}
    for path in paths if runs else ():
        found = _OF_AN_INSTANCE.fullmatch(path.name)
        if (found and (path.parent, found[1]) in runs) or (
            path.parent in batches and _OF_THE_BATCH.fullmatch(path.name)
        ):
            yield path


def _read_info(document: Document, run: RunBuilder) -> None:
    """The patch, the totals, the model and the instance's id."""
    info, replay = document.record.at("info"), as_record(document.record.text("replay_config") or "")
    submission = as_text(info.get("submission"))
    # After a crash, mini-swe-agent saves the error's message as the submission.
    if "diff --git " in submission or (info.text("exit_status") or "").casefold().startswith("submitted"):
        run.final_answer = run.final_answer or submission.lstrip("\r\n") or None
    stats = info.at("model_stats")
    cost = stats.get("instance_cost") or None  # 0 for a model with no price
    run.usage = make_usage([stats.get("tokens_sent")], [stats.get("tokens_received")], cost)
    model = info.at("config").at("model").text("model_name") or replay.at("agent").at("model").text("name")
    for step in run.steps:
        step.model = step.model or (model if step.kind == "agent" else None)
    path = PurePath(document.source)
    named = found[1] if (found := _TRAJECTORY.fullmatch(path.name)) else ""
    instance = named if named == path.parent.name or _INSTANCE.fullmatch(named) else None
    if not run.task_id and (instance := replay.at("problem_statement").text("id") or instance):
        run.task_id, run.task_key = instance, ""


def _is_this_format(record: Record, messages: list[Record]) -> bool:
    if record.has("mistake_step", "label"):  # a label counts messages, so they must not be split
        return False
    if record.has("trajectory_format") or record.at("info").has("exit_status"):
        return True
    sample = messages[:12]
    texts = (message.text("content") or "" for message in sample if role(message) == "user")
    return any(message.has("is_demo") for message in sample) or any(text.startswith("<returncode>") for text in texts)


def _prompts(history: list[Record]) -> list[Record]:
    replies = (i for i, message in enumerate(history) if role(message) == "assistant" and not message.get("is_demo"))
    return history[: next(replies, None)]


def _read_history(messages: list[Record], run: RunBuilder) -> None:
    for message in messages:
        if role(message) == "exit":
            continue
        ids = message.items("tool_call_ids", "tool_call_id")
        fields = {"role": role(message), "content": message.get("content"), "tool_calls": message.get("tool_calls")}
        fields |= {"tool_call_id": ids[0] if ids else None, "timestamp": message.at("extra").get("timestamp")}
        for step in read_message(message if message.has("call_id") else fields, run):
            if as_flag(message.get("is_demo")):
                step = StepBuilder("system", "system", step.text)
                step.fold(step.text.find("\n") + 1, len(step.text), "demonstration")
            elif step.kind == "user" and not run.task:
                run.task = _find_issue(step)
            elif step.kind == "agent" and not step.tool_calls:
                _extract_command(step, message.text("action"))
            elif step.kind == "tool" or (step.kind == "user" and run.steps and run.steps[-1].kind == "agent"):
                step.agent = _SHELL if step.kind == "user" else step.agent
                _mark_result(step, next((one for one in reversed(run.steps) if one.kind == "agent"), step))
            if step.kind == "agent":
                _read_response(step, message)
            run.steps.append(step)


def _read_response(step: StepBuilder, message: Record) -> None:
    """mini-swe-agent keeps the provider's response under `extra`, or as the message itself for OpenAI's Responses."""
    extra = message.at("extra")
    response = extra.at("response") if extra.has("response") else message
    step.usage = read_usage(response.at("usage"), extra.get("cost") or None)
    step.model, step.source_id = response.text("model"), response.text("id")


def _find_issue(step: StepBuilder) -> str:
    """The issue's text, from the middle of the prompt template. The instructions after it are folded."""
    start = next((at + len(marker) for marker in _ISSUE_STARTS if (at := step.text.find(marker)) >= 0), 0)
    end = next((at for marker in _ISSUE_ENDS if (at := step.text.find(marker, start)) >= 0), len(step.text))
    if end < len(step.text):
        step.fold(end, len(step.text), "standing instructions")
    return step.text[start:end].strip()


def _extract_command(step: StepBuilder, action: str | None) -> None:
    """Move the command out of the reply's last code block, and into a call."""
    fence = _COMMAND.search(step.text) or (action and re.search(r"^```\n", step.text, re.MULTILINE))
    if fence and step.text.rstrip().endswith("```"):
        command = step.text[fence.end() :].rstrip().removesuffix("```").strip()
        if "\n```" not in command:
            step.text, action = step.text[: fence.start()].rstrip(), command
    if action:
        step.tool_calls = [ToolCall(name=_SHELL, arguments=action)]


def _read_step(entry: Record) -> list[StepBuilder]:
    step = StepBuilder(links.ASSISTANT, text=content_text(entry.get("thought", "response")).strip())
    if not (action := entry.text("action")):
        return [step]
    step.tool_calls = [ToolCall(name=_SHELL, arguments=action)]
    result = StepBuilder(_SHELL, "tool", content_text(entry.get("observation")))
    _mark_result(result, step)
    return [step, result]


def _mark_result(step: StepBuilder, caller: StepBuilder) -> None:
    step.kind = "tool"
    if (code := _RETURN_CODE.search(step.text, 0, 500)) and int(code[1]):
        call = next((call for call in caller.tool_calls if call.id == step.call_id), None)
        command = harness.command_of(call) or (call.arguments if call else "")
        output = found[1] or found[2] or "" if (found := _OUTPUT.search(step.text)) else step.text
        step.error = None if harness.found_nothing(command, int(code[1]), output) else f"exit code {code[1]}"
    elif step.text.startswith(_REFUSED):
        step.error = short_error(step.text.partition("\n")[0])
