"""What the harnesses of all coding agents share: shell commands, injected context, notices and undone branches."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import takewhile
from typing import Any

from attribution.core import StepUsage, ToolCall, count
from attribution.readers.builder import RunBuilder, StepBuilder, blocks
from attribution.readers.fields import as_number, as_record, as_text

NOTHING_ASKED = "is a coding agent's session in which nothing was asked."
_SEARCH = re.compile(
    r"(?:^|&&|\|)\s*(?:(?:sudo|xargs(?: -\S+)*|\w+=\S*) +)*(?:\S*/)?"
    r"(?:[efzp]?grep|rg|ag|ack|git grep|findstr|which|command -v)(?:\s|$)"
)
_STATUS = re.compile(r"^.{0,300}?(?:exit code|exited with code):? (\d{1,9})\b[.>\]]?$", re.IGNORECASE | re.MULTILINE)
_HEADINGS = re.compile(
    r"^(?:Output: ?|(?:Command|Directory|Error: \(none|Signal|Wall time|Chunk ID"
    r"|Original token|Process Group|Background PID).*)",
    re.MULTILINE,
)
_SHELL = re.compile(r"\S*sh -l?c ")
_QUOTED = re.compile(r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.""", re.DOTALL)
_NO_MATCHES = re.compile(r"(?:.*:)?0|\(empty\)|\(no output\)|")


def command_of(call: ToolCall | None) -> str:
    """The command line that a call gave to a shell, or nothing for any other call."""
    command = as_record(call.arguments).get("command", "cmd") if call else None
    return shlex.join(map(as_text, command)) if isinstance(command, list) else as_text(command)


def found_nothing(command: str, exit_code: int | None, output: str) -> bool:
    """Whether a command's exit code only says that a search had no match. `output` is what the command printed."""
    if exit_code != 1:
        return False
    if shell := _SHELL.match(command):
        command = command[shell.end() :].strip("'\"")
    *earlier, last = re.split(r"[;\n]", _QUOTED.sub("_", command).strip("; \n"))
    if not _SEARCH.search(last):
        return False
    is_alone = earlier and not re.search(r"&&|\|", last) and "set -e" not in command  # the others did the printing
    return bool(is_alone) or all(_NO_MATCHES.fullmatch(line.strip()) for line in output.splitlines())


def reports_no_match(call: ToolCall, result: str) -> bool:
    """`found_nothing` for a result's text, in which a harness has put the exit code and headings around the output."""
    status = _STATUS.search(result) if (command := command_of(call)) else None
    return bool(status and found_nothing(command, int(status[1]), _HEADINGS.sub("", _STATUS.sub("", result))))


def command_error(call: ToolCall | None, exit_code: int | None, output: str) -> str | None:
    """The error of a command's step. There is none for an unknown exit code, or for a search with no match."""
    if not exit_code or found_nothing(command_of(call), exit_code, output):
        return None
    return blocks.short_error(f"Exit code {exit_code}\n{output.strip()}")


def results_with_calls(steps: Iterable[StepBuilder]) -> Iterator[tuple[StepBuilder, ToolCall | None]]:
    """Each tool's result, with the latest call before it that has its id."""
    calls: dict[str | None, ToolCall] = {}
    for step in steps:
        for call in step.tool_calls:
            calls[call.id] = call
        if step.kind == "tool":
            yield step, calls.get(step.call_id)


def mark_failed_commands(steps: Iterable[StepBuilder], status: re.Pattern[str]) -> None:
    """Judge each result by the exit code in its text, which is the group `code` of the harness's `status` line."""
    for step, call in results_with_calls(steps):
        if (found := status.search(step.text)) and command_of(call) and (code := int(found["code"])):
            error = command_error(call, code, step.text[: found.start()] + step.text[found.end() :])
            step.error = error and (step.error or error)


def notice(text: str, timestamp: datetime | None = None, error: bool = False) -> StepBuilder:
    """A step for what the harness said by itself, such as that the user interrupted or that the provider failed."""
    return StepBuilder("system", "system", text, timestamp=timestamp, error=blocks.short_error(text) if error else None)


def add_notice(steps: list[StepBuilder], text: str, timestamp: datetime | None = None, error: bool = False) -> None:
    """For streams, which may report one error twice: as it happens, and as the reason why the turn failed."""
    if not (error and steps and steps[-1].error and steps[-1].text == text):
        steps.append(notice(text, timestamp, error))


def compacted(summary: str | None = None) -> str:
    return f"The conversation was compacted.\n\n{summary or ''}".strip()


def user_command(command: str | None, output: str) -> str:
    """The text of the notice for a shell command that the user ran, and whose output the agent was given."""
    return f"The user ran a command: {command}\n{output}"


def current_reply(steps: list[StepBuilder], agent: str) -> StepBuilder:
    """The step that a streamed reply is being written to, which is added if the last step is not the agent's."""
    if not steps or steps[-1].kind != "agent":
        steps.append(StepBuilder(agent))
    return steps[-1]


def seconds(*milliseconds: Any) -> float | None:
    """The sum of the durations that a log states."""
    return sum(as_number(duration) or 0 for duration in milliseconds) / 1000 or None


def _mark_last_error_as_stop(steps: Sequence[StepBuilder]) -> bool:
    """The harness's error is why the run stopped, if only its notices come after it. Returns whether there is one."""
    notices = takewhile(lambda step: step.kind == "system", reversed(steps))
    if failure := next((step for step in notices if step.error), None):
        failure.purpose = "stop"
    return failure is not None


def end_in_failure(run: RunBuilder, reason: str) -> None:
    """The harness says that the run failed. `reason` is its last step, unless an error there tells more."""
    run.outcome = "failed"
    if not _mark_last_error_as_stop(run.steps):
        run.add_stop(reason, error=True)


def without_tagged(text: str, *tags: str) -> str:
    """The text without the context that a harness injected as `<tag>...</tag>`."""

    def kept(found: re.Match[str]) -> str:
        starts_a_line = not found.start() or text[found.start() - 1] == "\n"
        return "" if starts_a_line or found[0].endswith(f"</{found[1]}>") else found[0]  # a sentence may name a tag

    rest = _tagged(tags).sub(kept, text)
    return text if rest == text else rest.strip()


def inside_tag(text: str, tag: str) -> str | None:
    """What the first `<tag>` holds, as for the user's own words among injected context."""
    found = _tagged((tag,)).search(text)
    return found[2].strip() if found else None


def fold_tagged(step: StepBuilder, label: str, *tags: str) -> None:
    for found in _tagged(tags).finditer(step.text):
        step.fold(*found.span(), label)


def finish(run: RunBuilder, undone: Sequence[StepBuilder] = ()) -> RunBuilder:
    """Once its steps are complete, mark why a run stopped. Steps that the user undid give a warning and their usage."""
    _mark_last_error_as_stop(run.steps)
    if undone:
        run.warn(f"Left out {count(len(undone), 'step')} that the user undid by rewinding or by editing a prompt.")
        add_spent(run, (step.usage for step in undone))
    return run


def add_spent(run: RunBuilder, spent: Iterable[StepUsage | None]) -> None:
    """Count in the run's total what was spent outside its steps, which must be complete."""
    if more := StepUsage.total(spent):
        run.usage = StepUsage.total([run.usage or StepUsage.total(step.usage for step in run.steps), more])


@cache
def _tagged(tags: tuple[str, ...]) -> re.Pattern[str]:
    """A tag that is never closed runs to the end, as in a text that was cut off."""
    return re.compile(rf"<({'|'.join(map(re.escape, tags))})(?: [^<>]*)?>(.*?)(?:</\1>|\Z)", re.DOTALL)
