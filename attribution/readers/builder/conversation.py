"""Logs that are lists of messages: finding the list, and reading it with the task, team and label around it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

from attribution.core import Label, StepUsage, same_agent
from attribution.readers.builder.blocks import is_bare_block
from attribution.readers.builder.links import join_results
from attribution.readers.builder.messages import (
    ACTIONS,
    AGENT,
    CONTENT,
    MESSAGE,
    SPEAKER,
    count_usage_once,
    event_type,
    is_bare_event,
    read_message,
    role,
    start_step,
    unwrap,
)
from attribution.readers.builder.metadata import (
    ANSWER_KEYS,
    EXPERIMENT,
    GRADE,
    RUN_ID,
    TASK,
    TASK_ID,
    TRIAL,
    read_metadata,
    repeated_value,
)
from attribution.readers.builder.run import TIME, RunBuilder, StepBuilder, merge_steps
from attribution.readers.builder.usage import find_usage
from attribution.readers.decode_and_parse import AfterGap, keep_gap
from attribution.readers.fields import EMPTY, Record, are_newest_first, as_int, is_one_of

LISTS = ("steps", "messages", "history", "chat_history", "conversation", "turns", "trajectory", "transcript", "log")
_RARER_LISTS = ("conversations", "dialogue", "traj", "items", "events", "state", "chat")
_WRAPPERS = ("request", "body", "metadata", "state", "values")
_OPENING_KEYS = ("run_id", "session_id", "conversation_id", "task_id", "agents", "model", "config", "updated_at")
_START_OR_END = re.compile(r"(?:run|session|trace|conversation)[ _.-]?(?:start|beg|end|finish|complete)\w*", re.I)
_NESTED = ("children", "steps", "substeps")
_REPEATED = (
    *(*TASK, *TASK_ID, *RUN_ID, *TRIAL, *EXPERIMENT),
    *(key for key in ANSWER_KEYS if key not in ("outcome", "is_correct")),
)
"""Keys of a run that a logger may write on each of its lines. An outcome there is more likely the step's own."""
_SAMPLE = 50
_PART_OF_JSON = re.compile(r"""^\s*\{|\{["']|["']: ?["'\d\[]|["'\d\]]\}\s*$|[\x00-\x08\ufffd]""")
_HEADER = re.compile(rf"""\s*\{{\s*["'](?:{"|".join(TASK)}|label)["']""")
_RUN_ID = re.compile(rf'"(?:{"|".join(RUN_ID)})": ?"[^"]*"')


@dataclass
class Conversation:
    metadata: Record
    """The object around the list."""
    messages: list[Record]
    warnings: Sequence[str] = ()

    @cached_property
    def roles(self) -> set[str]:
        return {role(message) for message in self.messages}

    def read(self, adjust: Callable[[StepBuilder, Record], None] | None = None, split: bool = False) -> RunBuilder:
        """Read every message as one step. `adjust` is called with each step and its message.

        With `split`, each tool result in a message is a step of its own, unless a label counts the messages.
        """
        run, messages = read_metadata(self.metadata), self.messages
        run.warnings.update(self.warnings)
        label_has_step = bool(run.label and run.label.step is not None)
        if not label_has_step and _is_newest_first(messages):
            messages = messages[::-1]
            run.warn("The log lists its newest message first. The steps were put in the order of their times.")
        elif not label_has_step and (numbered := _sorted_by_number(messages)):
            messages = numbered
            run.warn("The log lists its steps out of order. They were put in the order of their numbers.")
        has_stray_steps = label_counts_stray_lines(run.label, messages)
        waiting: list[tuple[Record, int | None]] = [(message, None) for message in reversed(messages)]
        while waiting:  # not a recursive closure, whose reference cycle would keep each run of a long file in memory
            message, parent = waiting.pop()
            if isinstance(message.raw, AfterGap) and (label_has_step or message.raw.has_label):
                run.steps += lost_steps(message, has_stray_steps)
            if not label_has_step and is_bare_event(message):
                run.leave_out(event_type(message))
                continue
            steps, index = read_message(message, run), len(run.steps)
            for step in steps if split and not label_has_step else [merge_steps(steps)]:
                step.parent = step.parent if parent is None else parent
                if adjust:
                    adjust(step, message)
                run.steps.append(step)
            for child in filter(_has_speaker_and_content, map(unwrap, reversed(message.items(*_NESTED)))):
                if label_has_step:
                    run.warn("A step nested in another was left out, so that the label still names the same step.")
                else:
                    waiting.append((child, index))
        join_results(run.steps)
        count_usage_once(run.steps)
        return run


def find_conversation(value: Any) -> Conversation | None:
    """Find the messages: a list under a usual key, or a bare list in which some lines may be the run's metadata."""
    if isinstance(value, list) and value:
        headed = is_header(value[0])
        found = _as_conversation(Record(value[0]), value[1:]) if headed else _as_conversation(EMPTY, value)
        return found and _separate_metadata(found)
    if not isinstance(value, dict):
        return None
    line = unwrap(value)  # JSON Lines of one line
    if _is_message(line) and line.has("role", "speaker", "agent") and line.has(*CONTENT):
        return Conversation(EMPTY, [line])
    return next(filter(None, starmap(_as_conversation, _candidate_lists(Record(value), depth=2))), None)


def is_message(value: Any) -> bool:
    return _is_message(unwrap(value))


def is_header(value: Any) -> bool:
    """Whether a line of JSON Lines opens a run, with its task or label."""
    line = Record(value)
    return line.has(*TASK, "label") and not line.has(*LISTS, *MESSAGE, *ACTIONS)


def _is_message(record: Record) -> bool:
    if isinstance(record.get(*LISTS), list):
        return False  # a run
    if record.has("name") and record.has("value") and not record.has("role", "speaker", "agent", "from"):
        return False  # a setting
    return _has_speaker_and_content(record)


def _has_speaker_and_content(record: Record) -> bool:
    has_message = record.has(*SPEAKER, "role") and record.has(*CONTENT)
    return has_message or (record.has(*AGENT) and record.has(*ACTIONS))


def _is_step_of_a_run(record: Record) -> bool:
    """Inside a run, a message that has steps nested in it is a step too."""
    return _is_message(record) or (record.has(*AGENT) and record.has("message", "content", "text"))


def _as_conversation(metadata: Record, items: list[Any]) -> Conversation | None:
    sample = [_unwrap(item) for item in items[:_SAMPLE]]
    is_step = _is_message if metadata is EMPTY else _is_step_of_a_run
    if not items or sum(map(is_step, sample)) * 2 < len(sample):
        return None
    return Conversation(metadata, [*sample, *map(_unwrap, items[_SAMPLE:])])


def _separate_metadata(conversation: Conversation) -> Conversation:
    """Move the lines that describe the run out of the messages. As a step, a result would leak the label."""
    metadata, messages = dict(conversation.metadata.raw), []
    grade: dict[str, Any] = {}
    calls = []
    for position, line in enumerate(conversation.messages):
        if not _is_metadata_line(line, is_first=position == 0):
            messages.append(line)
            grade = {}  # a score between two messages is a step's
        elif line.has("usage") and not line.has(*ANSWER_KEYS) and not _starts_or_ends(line):
            calls.append(find_usage(line))
        else:
            for key, value in line.raw.items():
                (grade if messages and is_one_of(key, *GRADE) else metadata)[key] = value
    if usage := StepUsage.total(calls):
        metadata.setdefault("usage", usage.model_dump())
    repeated: dict[str, Any] = {}
    warnings: list[str] = []
    for key in _REPEATED if len(messages) > 1 else ():
        values = [line.get(key) for line in messages] if messages[0].get(key) is not None else [None]
        if None not in values and (value := repeated_value(key, values, warnings)) is not None:
            repeated[key] = value
    return Conversation(Record(repeated | metadata | grade), messages, warnings)


def _unwrap(item: Any) -> Record:
    message = unwrap(item)
    return Record(keep_gap(item, message.raw)) if isinstance(item, AfterGap) else message


def _is_metadata_line(line: Record, is_first: bool) -> bool:
    if line.has(*SPEAKER, "role", *CONTENT, *ACTIONS) or is_bare_block(line):
        return False
    if line.has(*ANSWER_KEYS) or (line.has("usage") and not line.get("error")):
        return True
    return not line.get("error") and (_starts_or_ends(line) or (is_first and line.has(*_OPENING_KEYS)))


def _starts_or_ends(line: Record) -> bool:
    return bool(_START_OR_END.fullmatch(line.text("event", "type") or ""))


def _candidate_lists(metadata: Record, depth: int) -> Iterator[tuple[Record, list[Any]]]:
    """Each list that may be the messages, with the fields around it."""
    for key in LISTS + _RARER_LISTS:
        items = metadata.get(key)
        if isinstance(items, list) and (key in LISTS or unwrap(items[0]).has("role", *AGENT, "from", "sender")):
            yield metadata, items
    for key in _WRAPPERS if depth else ():
        if (inner := metadata.at(key)).raw:
            for found, items in _candidate_lists(inner, depth - 1):
                yield Record(metadata.raw | found.raw), items


def _sorted_by_number(messages: list[Record]) -> list[Record] | None:
    """The messages sorted by step number, or None if numbers are missing, repeated or already in order."""
    numbers = (as_int(message.get("step", "step_number", "step_index")) for message in messages)
    by_number = {number: message for number, message in zip(numbers, messages, strict=True) if number is not None}
    if len(by_number) < len(messages) or list(by_number) == sorted(by_number):
        return None
    return [by_number[number] for number in sorted(by_number)]


def _is_newest_first(messages: list[Record]) -> bool:
    """Some APIs list a thread newest first. Two times alone may only show that two clocks differ."""
    is_enough = len(messages) > 2 or (len(messages) == 2 and role(messages[1]) == "user")
    return is_enough and are_newest_first(message.get(*TIME) for message in messages)


# Lines of JSON Lines that could not be read, and that a label still counts as steps.


def lost_steps(message: Record, has_stray_steps: bool) -> list[StepBuilder]:
    """A step for each damaged line before a message, so that a label still names the same step."""
    lines = message.raw.lines if isinstance(message.raw, AfterGap) else {}
    lost = [number for number, line in lines.items() if has_stray_steps or _is_damaged_step(line, message)]
    return [StepBuilder("system", "system", f"Line {number:,} of the log could not be read.") for number in lost]


def _is_damaged_step(line: str, following: Record) -> bool:
    """As opposed to a program's other output, a run's header, or a step of another run."""
    run_id = following.text(*RUN_ID)
    of_another_run = run_id and run_id not in line and _RUN_ID.search(line)
    is_a_header = _HEADER.match(line) and not following.has(*TASK, "label")
    return bool(_PART_OF_JSON.search(line)) and not of_another_run and not is_a_header


def label_counts_stray_lines(label: Label | None, messages: list[Record]) -> bool:
    """A line with no trace of JSON was a step only if the label's agent wrote the label's step when it is counted."""
    if not label or label.step is None or not any(isinstance(message.raw, AfterGap) for message in messages):
        return False

    def fits(has_stray_steps: bool) -> bool:
        steps = (step for m in messages for step in [*lost_steps(m, has_stray_steps), start_step(m, RunBuilder())])
        return any(n == label.step and same_agent(step.agent, label.agent) for n, step in enumerate(steps))

    return fits(True) and not fits(False)
