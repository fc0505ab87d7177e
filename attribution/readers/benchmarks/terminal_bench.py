"""The trial folders of Terminal-Bench's own harness, which came before Harbor."""

import ast
import re
from contextlib import suppress
from itertools import takewhile

from attribution.core import Check, NotALogError, ToolCall
from attribution.readers.benchmarks import trial_folders, verifier_output
from attribution.readers.benchmarks.trial_folders import TERMINAL_BENCH_NAME
from attribution.readers.builder import Document, RunBuilder, StepBuilder, links, make_usage
from attribution.readers.fields import Record, as_flag, seconds_between

_LOGS = ("agent-logs/*.json*", "sessions/*.json*", "sessions/agent.log", "panes/post-agent.txt")
_STOPS = {
    "agent_timeout": "The agent ran out of time.",
    "unknown_agent_error": "The agent stopped with an error.",
    "fatal_llm_parse_error": "The model's reply could not be parsed.",
    "context_length_exceeded": "The model's context window was exceeded.",
    "output_length_exceeded": "The model's reply was longer than its limit.",
    "agent_installation_failed": "The agent could not be installed.",
}
_GRADER_FAULTS = {
    "agent_installation_failed": _STOPS["agent_installation_failed"],
    "test_timeout": "The tests ran out of time.",
}


def read(document: Document) -> list[RunBuilder]:
    result = document.record
    if result.has("results") and result.has("n_resolved") and result.has("accuracy"):
        raise NotALogError(document.source, "is the summary of a Terminal-Bench run. Open its folder.")
    if not (result.has("is_resolved") and result.has("trial_name") and result.has("failure_mode", "parser_results")):
        return []
    run = trial_folders.read_episodes(document, "agent-logs") or trial_folders.read_agent_log(document, _LOGS)
    run = run or _read_terminal(document)
    run.task = result.text("instruction") or run.task
    if run.task and not run.steps:
        run.steps.append(StepBuilder("user", "user", run.task))
    run.task_id, run.task_key, run.source_id = result.text("task_id"), None, result.text("trial_name")
    if name := TERMINAL_BENCH_NAME.fullmatch(run.source_id or ""):
        run.trial, run.experiment = int(name["trial"]), name["job"]
    if usage := make_usage([result.get("total_input_tokens")], [result.get("total_output_tokens")]):
        run.usage = usage.model_copy(update={"cost": run.usage and run.usage.cost})
    run.seconds = seconds_between(*(run.read_time(result.get(key)) for key in ("agent_started_at", "agent_ended_at")))
    if stop := _STOPS.get(result.text("failure_mode") or ""):
        run.add_stop(stop, error=True)
    _grade(run, result, trial_folders.text_in(document, "panes/post-test.txt"))
    return [run]


def _read_terminal(document: Document) -> RunBuilder:
    """With no log of the agent's own, what was typed and what the terminal then showed is all that is known."""
    run = RunBuilder()
    if not (screen := trial_folders.text_in(document, "panes/post-agent.txt").strip()):
        run.warn(trial_folders.NO_LOG)
        return run
    typed = map(_keystrokes, trial_folders.text_in(document, "commands.txt").splitlines())
    commands = takewhile(lambda keys: not re.match(r"bash +/tests/", keys), typed)
    own = (keys for keys in commands if keys and not re.match(r"asciinema rec|clear\b", keys))
    if calls := [ToolCall(name=trial_folders.TERMINAL, arguments=keys) for keys in own]:
        run.steps.append(StepBuilder(links.ASSISTANT, tool_calls=calls))
    run.steps.append(StepBuilder(trial_folders.TERMINAL, "tool", screen))
    run.warn("The agent left no log of its own, so the steps are the commands typed and the terminal's last state.")
    return run


def _keystrokes(line: str) -> str:
    """Each line is a string or a list of keys, as Python prints it."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        keys = ast.literal_eval(line)
        return (keys if isinstance(keys, str) else " ".join(key for key in keys if key != "Enter")).strip()
    return line.strip()


def _grade(run: RunBuilder, result: Record, output: str) -> None:
    printed = verifier_output.read_tests(output)
    messages = {re.split(r"::|/", test.name)[-1]: test.message for test in printed}
    run.checks = [
        Check(name=name, passed=status == "passed", message=messages.get(name.rpartition("::")[2]), kind="test")
        for name, status in result.at("parser_results").raw.items()
    ] or printed
    resolved = as_flag(result.get("is_resolved"))
    fault = _GRADER_FAULTS.get(result.text("failure_mode") or "") or verifier_output.set_up_fault(output, run.checks)
    if resolved is None and not verifier_output.any_failed(run.checks):
        fault = fault or f"The tests gave no result.\n{verifier_output.last_lines(output)}".strip()
    if fault and not resolved:
        run.checks = []
        run.grader_broke(fault)
    else:
        run.grade(bool(resolved))
