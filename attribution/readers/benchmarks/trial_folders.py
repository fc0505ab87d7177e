"""The folder of a Harbor or Terminal-Bench trial: which files belong to it, and the log that its agent left there."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from pathlib import PurePath

from attribution.core import NotALogError, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, links
from attribution.readers.coding_agents import (
    atif,
    claude_code,
    cline,
    codex,
    copilot_cli,
    cursor,
    gemini_cli,
    opencode,
    openhands,
    pi,
    swe_agent,
)
from attribution.readers.decode_and_parse import parse_lines, unix_lines
from attribution.readers.fields import as_record, as_text
from attribution.readers.formats import model_apis

_RESULTS = ("result.json", "results.json")
_SIGNS = (
    "agent/trajectory.json",
    *(f"verifier/{name}" for name in ("reward.txt", "reward.json", "test-stdout.txt", "ctrf.json")),
    *(f"panes/{name}" for name in ("pre-agent.txt", "post-agent.txt", "post-test.txt")),
    "agent-logs/episode-0/prompt.txt",
    "sessions/agent.cast",
)
_HARBOR_NAME = re.compile(r".+__[A-Za-z0-9]{7}")
TERMINAL_BENCH_NAME = re.compile(r".+?\.(?P<trial>\d{1,9})-of-\d+\.(?P<job>.+)")
_JOB_FILES = (*_RESULTS, "config.json", "lock.json", "job.log", "run_metadata.json", "run.log", "tb.lock")

NO_LOG = "The trial's folder holds no log of the agent that can be read."
TERMINAL = "terminal"
_AGENTS = (atif, swe_agent, claude_code, codex, gemini_cli, opencode, copilot_cli, cursor, cline, pi, openhands)
_READERS = (*(agent.read for agent in _AGENTS), model_apis.read_anthropic, model_apis.read_chat)
_KEYSTROKES = re.compile(r"<keystrokes\b[^<>]*>(.*?)</keystrokes>", re.DOTALL)


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Every file of a trial but its result, and the job's own files. A trial with no result is read from one log."""
    results = {path.parent: path for path in sorted(paths, reverse=True) if path.name in _RESULTS}
    trials = {folder: result for folder, result in results.items() if _is_trial(folder, paths)}
    jobs = {folder.parent for folder in trials if folder != folder.parent}
    jobs |= {folder.parent.parent for folder in trials if TERMINAL_BENCH_NAME.fullmatch(folder.name)}
    for log in paths:
        if log.parts[-2:] == ("agent", "trajectory.json") and _is_named_like_a_trial(log.parent.parent, paths):
            trials.setdefault(log.parent.parent, log)
    trials = {folder: main for folder, main in trials.items() if folder not in jobs}
    for path in paths if trials else ():
        main = next((trials[folder] for folder in reversed(path.parents) if folder in trials), None)
        if path != main if main else path.parent in jobs and path.name in _JOB_FILES:
            yield path


def _is_trial(folder: PurePath, paths: Set[PurePath]) -> bool:
    return _is_named_like_a_trial(folder, paths) or any(folder / sign in paths for sign in _SIGNS)


def _is_named_like_a_trial(folder: PurePath, paths: Set[PurePath]) -> bool:
    has_record = folder / "trial.log" in paths or folder / "exception.txt" in paths
    is_harbors = folder / "config.json" in paths and (has_record or _HARBOR_NAME.fullmatch(folder.name))
    return bool(is_harbors or TERMINAL_BENCH_NAME.fullmatch(folder.name))


def read_agent_log(trial: Document, patterns: Iterable[str]) -> RunBuilder | None:
    """The longest run in the files of the first pattern that gives one."""
    for pattern in patterns:
        if runs := [run for document in trial.side_documents(pattern) for run in _runs_in(document) if run.steps]:
            return max(runs, key=lambda run: len(run.steps))
    return None


def read_episodes(trial: Document, folder: str) -> RunBuilder | None:
    """Terminus saves each prompt and reply in a folder. Every prompt but the first is the terminal's output."""
    run = RunBuilder()
    for prompt in trial.side_documents(f"{folder}/episode-*/prompt.txt"):
        if run.steps:
            run.steps.append(StepBuilder(TERMINAL, "tool", text_of(prompt)))
        else:
            run.steps.append(StepBuilder("user", "user", text_of(prompt)))
            run.task = atif.find_task(run.steps[0])
        run.steps += map(_read_reply, prompt.side_documents("response.*")[:1])
    return run if run.steps else None


def text_in(trial: Document, *patterns: str) -> str:
    return "\n".join(text_of(document) for pattern in patterns for document in trial.side_documents(pattern))


def text_of(document: Document) -> str:
    """A side file's text without colour codes, also where it happens to be JSON."""
    return replace(document, text=unix_lines(document.original)).console_text


def _runs_in(document: Document) -> list[RunBuilder]:
    """A stream is saved with whatever else the agent's process printed."""
    warnings: list[str] = []
    if document.text is not None:
        if not (parsed := parse_lines(document.console_text, document.source, document.settings)):
            return []
        document, warnings = replace(document, value=parsed.value, text=None), parsed.warnings
    try:
        runs = next(filter(None, (read(document) for read in _READERS)), [])
    except NotALogError:  # the agent stopped before its first message, and the trial still counts
        return []
    for run in runs:
        run.warnings.update(warnings)
    return runs


def _read_reply(document: Document) -> StepBuilder:
    """A reply that has no commands in JSON or XML is kept as it was written."""
    text = text_of(document)
    reply = as_record(text[text.find("{") : text.rfind("}") + 1])
    if reply.has("commands") and not _KEYSTROKES.search(text):
        commands = [as_text(command.get("keystrokes")) for command in reply.records("commands")]
        text = "\n\n".join(filter(None, map(reply.text, ("state_analysis", "analysis", "explanation", "plan"))))
        text += "\n\nThe task is complete." if reply.get("is_task_complete", "task_complete") is True else ""
    else:
        commands, text = _KEYSTROKES.findall(text), _KEYSTROKES.sub("", text)
    calls = [ToolCall(name=TERMINAL, arguments=command) for command in commands]
    return StepBuilder(links.ASSISTANT, text=text.strip(), tool_calls=calls)
