"""Logs that are lists of messages: the steps, and the task, team, outcome and label around them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from attribution.core import Fault, Label, Outcome
from attribution.readers.builder.blocks import content_text, is_item
from attribution.readers.builder.links import join_results
from attribution.readers.builder.messages import (
    AGENT,
    CALLS,
    DEEDS,
    MESSAGE,
    OUTPUT,
    SPEAKER,
    TIME,
    as_one,
    read_message,
    role,
    unwrap,
)
from attribution.readers.builder.run import RunBuilder, StepBuilder, replace_blobs
from attribution.readers.fields import NOTHING, Record, are_newest_first, as_flag, as_int, as_text

# What a log says around its steps: the task, the team, the expected answer and the label.


TASK = ("task", "question", "query", "problem", "goal", "objective", "instruction", "prompt")
_REFERENCE = ("expected_answer", "ground_truth", "reference", "reference_answer", "expected", "correct_answer")
ANSWER_KEYS = (*_REFERENCE, "label", "mistake_agent", "mistake_step", "outcome", "is_correct", "final_answer")
"""Those that tell how a run came out, or should have."""
_FAILED = ("failed", "failure", "fail", "error", "incorrect")
_SUCCEEDED = ("succeeded", "success", "passed", "pass", "correct")


def read_metadata(envelope: Record) -> RunBuilder:
    """Only the keys named here are read, so a label or score under another key cannot leak into the steps."""
    task = envelope.get(*TASK)
    if isinstance(task, dict):
        task = Record(task).get(*TASK, "description", "text", "content")
    draft = RunBuilder(
        task=replace_blobs(content_text(task) if isinstance(task, list) else as_text(task)).strip() or None,
        task_id=envelope.text("task_id", "question_id"),
        descriptions=_descriptions(envelope.get("agents", "descriptions", "system_prompt")),
        final_answer=envelope.text("final_answer"),
        outcome=_outcome(envelope),
        reference=envelope.text(*_REFERENCE),
        symptom=envelope.text("symptom"),
    )
    draft.label = _label(envelope, draft)
    return draft


def without_bracket(name: str) -> str:
    """`Orchestrator (thought)` is the agent `Orchestrator`."""
    return re.sub(r"(?<=\S) ?\([^()]*\)$", "", name)


def _descriptions(value: Any) -> dict[str, str]:
    if isinstance(value, list):
        value = {Record(agent).name("name"): agent for agent in value if Record(agent).name("name")}
    descriptions = {}
    for name, about in Record(value).raw.items():
        if isinstance(about, dict):
            about = Record(about).get("description", "system_prompt", "instructions", "role")
        if text := as_text(about).strip():
            descriptions[str(name)] = text
    return descriptions


def _outcome(envelope: Record) -> Outcome:
    correct = as_flag(envelope.get("is_correct", "is_corrected", "success"))
    word = (envelope.text("outcome") or "").casefold()
    stopped = not correct and not word and (envelope.text("status") or "").casefold() in _FAILED
    if correct is False or word in _FAILED or stopped:
        return "failed"
    return "succeeded" if correct or word in _SUCCEEDED else "unknown"


def _label(envelope: Record, draft: RunBuilder) -> Label | None:
    own = envelope.at("label")
    step = own.get("step") if own.has("step") else envelope.get("mistake_step")
    if step is not None and as_int(step) is None:
        draft.warn(f"The label's step, {as_text(step)[:40]!r}, is not a whole number and was left out.")
    faults = [(Record(fault).name("agent"), Record(fault).text("mode")) for fault in own.items("faults")]
    label = Label(
        agent=own.name("agent") or envelope.name("mistake_agent"),
        step=as_int(step),
        other_steps=tuple(index for index in map(as_int, own.items("other_steps")) if index is not None),
        faults=tuple(Fault(agent=agent, mode=mode) for agent, mode in faults if agent and mode),
        reason=own.text("reason") or envelope.text("mistake_reason"),
        origin=own.text("origin"),
    )
    return label if label.agent or label.step is not None or label.faults else None


# The engine for logs that are lists of messages: finding the list, and making a step of each message.


LISTS = ("steps", "messages", "history", "chat_history", "conversation", "turns", "trajectory", "transcript", "log")
_RARER_LISTS = ("conversations", "dialogue", "traj", "items", "events", "state", "chat")
_WRAPPERS = ("request", "body", "metadata", "state", "values")
_OPENING_KEYS = ("run_id", "session_id", "conversation_id", "task_id", "agents", "model", "config")
_START_OR_END = re.compile(r"(?:run|session|trace|conversation)[ _.-]?(?:start|beg|end|finish|complete)\w*", re.I)
_NESTED = ("children", "steps", "substeps")
_REPEATED = (*TASK, "task_id", *(key for key in ANSWER_KEYS if key not in ("outcome", "is_correct")))
"""Keys of a run that a logger may write on each of its lines. An outcome there is more likely the step's own."""
_SAMPLE = 50


@dataclass
class Conversation:
    envelope: Record
    messages: list[Record]

    @cached_property
    def roles(self) -> set[str]:
        return {role(message) for message in self.messages}


def is_message(value: Any) -> bool:
    return _is_message(unwrap(value))


def _is_message(record: Record) -> bool:
    if isinstance(record.get(*LISTS), list):
        return False  # a run
    if record.has("name") and record.has("value") and not record.has("role", "speaker", "agent", "from"):
        return False  # a setting
    return _is_spoken(record)


def _is_spoken(record: Record) -> bool:
    speaks = record.has(*SPEAKER, "role") and record.has(*MESSAGE, *CALLS, *OUTPUT)
    return speaks or (record.has(*AGENT) and record.has(*DEEDS))


def _is_step_of_a_run(record: Record) -> bool:
    """Within a run, a speaker's words with steps beneath them are a step too."""
    return _is_message(record) or (record.has(*AGENT) and record.has("message", "content", "text"))


def is_header(value: Any) -> bool:
    """Whether a line of JSON Lines opens a run, with its task or label."""
    line = Record(value)
    return line.has(*TASK, "label") and not line.has(*LISTS, *MESSAGE, *DEEDS)


def find_conversation(value: Any) -> Conversation | None:
    """Find the messages: a list under a usual key, or a bare list in which some lines may tell of the run."""
    if isinstance(value, list) and value:
        headed = is_header(value[0])
        found = _as_conversation(Record(value[0]), value[1:]) if headed else _as_conversation(NOTHING, value)
        return found and _with_run_lines_apart(found)
    if not isinstance(value, dict):
        return None
    line = unwrap(value)  # JSON Lines of one line
    if _is_message(line) and line.has("role", "speaker", "agent") and line.has(*MESSAGE, *CALLS, *OUTPUT):
        return Conversation(NOTHING, [line])
    return next(filter(None, (_as_conversation(envelope, rows) for envelope, rows in _lists(Record(value), 2))), None)


def _as_conversation(envelope: Record, rows: list[Any]) -> Conversation | None:
    sample = [unwrap(row) for row in rows[:_SAMPLE]]
    is_step = _is_message if envelope is NOTHING else _is_step_of_a_run
    if not rows or sum(map(is_step, sample)) * 2 < len(sample):
        return None
    return Conversation(envelope, [*sample, *map(unwrap, rows[_SAMPLE:])])


def _with_run_lines_apart(conversation: Conversation) -> Conversation:
    """A program writes its result last. As a step, that line would show the label to every method."""
    envelope, messages = dict(conversation.envelope.raw), []
    for position, line in enumerate(conversation.messages):
        if _tells_of_the_run(line, is_first=position == 0):
            envelope |= line.raw
        else:
            messages.append(line)
    return Conversation(Record(_on_every_line(messages) | envelope), messages)


def _on_every_line(lines: list[Record]) -> dict[str, Any]:
    given = {key: value for key in _REPEATED if len(lines) > 1 and (value := lines[0].get(key)) is not None}
    return {key: value for key, value in given.items() if all(line.get(key) == value for line in lines)}


def _tells_of_the_run(line: Record, is_first: bool) -> bool:
    if line.has(*SPEAKER, "role", *MESSAGE, *CALLS, *OUTPUT, *DEEDS) or is_item(line):
        return False
    if line.has(*ANSWER_KEYS):
        return True
    is_an_edge = bool(_START_OR_END.fullmatch(line.text("event", "type") or ""))
    return not line.get("error") and (is_an_edge or (is_first and line.has(*_OPENING_KEYS)))


def _lists(envelope: Record, depth: int) -> Iterator[tuple[Record, list[Any]]]:
    """Each list that may hold the messages, with all that surrounds it."""
    for key in LISTS + _RARER_LISTS:
        rows = envelope.get(key)
        if isinstance(rows, list) and (key in LISTS or unwrap(rows[0]).has("role", *AGENT, "from", "sender")):
            yield envelope, rows
    if not depth:
        return
    for key in _WRAPPERS:
        if (inner := envelope.at(key)).raw:
            yield from ((Record(envelope.raw | found.raw), rows) for found, rows in _lists(inner, depth - 1))


def read_conversation(
    conversation: Conversation, adjust: Callable[[StepBuilder, Record], None] | None = None, split: bool = False
) -> RunBuilder:
    """Read every message as one step. `adjust` adds what one format knows about a row.

    With `split`, each tool result in a message is a step of its own, unless a label counts the messages.
    """
    draft, messages = read_metadata(conversation.envelope), conversation.messages
    counted = bool(draft.label and draft.label.step is not None)
    if not counted and _runs_backwards(messages):
        messages = messages[::-1]
        draft.warn("The log lists its newest message first. The steps were put in the order of their times.")
    elif not counted and (numbered := _by_number(messages)):
        messages = numbered
        draft.warn("The log lists its steps out of order. They were put in the order of their numbers.")

    def add(message: Record, parent: int | None) -> None:
        rows, own = read_message(message, draft), len(draft.steps)
        for row in rows if split and not counted else [as_one(rows)]:
            row.parent = row.parent if parent is None else parent
            if adjust:
                adjust(row, message)
            draft.steps.append(row)
        for child in filter(_is_spoken, map(unwrap, message.items(*_NESTED))):
            if counted:
                draft.warn("A step nested in another was left out, so that the label still names the same step.")
            else:
                add(child, own)

    for message in messages:
        add(message, None)
    join_results(draft.steps)
    return draft


def _by_number(messages: list[Record]) -> list[Record] | None:
    """In the order of their own numbers, if each has another one and they are not in it yet."""
    numbers: dict[int, Record] = {}
    for message in messages:
        number = as_int(message.get("step", "step_number", "step_index"))
        if number is None or number in numbers:
            return None
        numbers[number] = message
    return None if list(numbers) == sorted(numbers) else [numbers[number] for number in sorted(numbers)]


def _runs_backwards(messages: list[Record]) -> bool:
    """As an API lists a thread. Two times alone may only show that two clocks differ."""
    is_telling = len(messages) > 2 or (len(messages) == 2 and role(messages[1]) == "user")
    return is_telling and are_newest_first(message.get(*TIME) for message in messages)
