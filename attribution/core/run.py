"""A run: its task and steps (the trajectory), where it came from, what its grader found, and its label."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, model_validator

from attribution.core.text import digest

Kind = Literal["user", "system", "agent", "tool"]
Purpose = Literal["routing", "plan", "replan", "stop"]
Outcome = Literal["failed", "succeeded", "unknown"]
CheckKind = Literal["call", "state", "answer", "test", "other"]

GRADER = "grader"
"""The name of a check that stands for the grader as a whole."""
MODES = {
    "FM-1.1": "Disobey task specification",
    "FM-1.2": "Disobey role specification",
    "FM-1.3": "Step repetition",
    "FM-1.4": "Loss of conversation history",
    "FM-1.5": "Unaware of termination conditions",
    "FM-2.1": "Conversation reset",
    "FM-2.2": "Fail to ask for clarification",
    "FM-2.3": "Task derailment",
    "FM-2.4": "Information withholding",
    "FM-2.5": "Ignored other agent's input",
    "FM-2.6": "Reasoning-action mismatch",
    "FM-3.1": "Premature termination",
    "FM-3.2": "No or incomplete verification",
    "FM-3.3": "Incorrect verification",
    "other": "Other, such as an invented fact or a faulty tool",
}
"""Failure modes: the fourteen of MAST (arXiv 2503.13657), and one for what they leave out."""


class ToolCall(BaseModel, frozen=True):
    name: str
    arguments: str = ""
    """As the model wrote them, which is usually JSON."""
    id: str | None = None

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


class Span(BaseModel, frozen=True):
    """A part of a step's text that is not its author's own words."""

    start: NonNegativeInt
    end: NonNegativeInt
    kind: Literal["noise", "output"]
    """Noise is folded away and yields no evidence. Output is what a tool returned to the author."""
    label: str


class Saw(BaseModel, frozen=True):
    """What a step's model was given, where the log tells."""

    steps: tuple[NonNegativeInt, ...] = ()
    system_prompt: str | None = None


class StepUsage(BaseModel, frozen=True):
    """What one call of a model took. A field is None where the log does not tell."""

    input_tokens: NonNegativeInt | None = None
    """The whole prompt, cached tokens included."""
    output_tokens: NonNegativeInt | None = None
    """The whole reply, reasoning included."""
    cost: float | None = None
    """In US dollars, as the log gives it."""

    @property
    def tokens(self) -> int | None:
        known = [tokens for tokens in (self.input_tokens, self.output_tokens) if tokens is not None]
        return sum(known) if known else None

    @staticmethod
    def total(parts: Iterable["StepUsage | None"]) -> "StepUsage | None":
        """Each field is summed over the parts that have it. None if no part tells anything."""
        sums: dict[str, Any] = {}
        for part in filter(None, parts):
            for name in StepUsage.model_fields:
                if (value := getattr(part, name)) is not None:
                    sums[name] = round(sums.get(name, 0) + value, 12)
        return StepUsage(**sums) if sums else None


class RunUsage(StepUsage, frozen=True):
    """All that a run took, a simulated user's share included."""

    seconds: float | None = None


class Step(BaseModel, frozen=True):
    index: NonNegativeInt
    agent: str
    kind: Kind = "agent"
    text: str = ""
    recipient: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """On a tool's step, the id of the call that it answers."""
    timestamp: datetime | None = None
    error: str | None = None
    parent: NonNegativeInt | None = None
    """The step that spawned this step's branch."""
    saw: Saw | None = None
    purpose: Purpose | None = None
    """What the framework used the step for. Routing is bookkeeping, such as naming the next speaker."""
    spans: tuple[Span, ...] = ()
    """In order, and never overlapping."""
    end: datetime | None = None
    model: str | None = None
    usage: StepUsage | None = None
    """A call that made several steps has its usage on one of them."""
    source_id: str | None = None
    """The log's own id of the span or message."""

    @property
    def content(self) -> str:
        """The text, then each tool call on a line. Quotes and searches use this."""
        if not self.tool_calls:
            return self.text
        return "\n".join(filter(None, [self.text, *map(str, self.tool_calls)]))

    @property
    def is_work(self) -> bool:
        """An agent's step that is more than bookkeeping."""
        return self.kind == "agent" and self.purpose not in ("routing", "stop")

    def pieces(self) -> Iterator[tuple[int, str, Span | None]]:
        """Cut the text at its spans into (offset, text, span). The author's own words have no span."""
        position = 0
        for span in self.spans:
            if span.start > position:
                yield position, self.text[position : span.start], None
            yield span.start, self.text[span.start : span.end], span
            position = span.end
        if position < len(self.text):
            yield position, self.text[position:], None


STEPS = TypeAdapter(tuple[Step, ...])
_PART_SIZE = 256 << 10


class Part(NamedTuple):
    """Consecutive steps. A long run is hashed and stored in parts, of which only the last change when its log grows."""

    steps: tuple[Step, ...]
    digest: str


def parts_of(steps: tuple[Step, ...]) -> Iterator[Part]:
    return (Part(some, hashlib.sha256(STEPS.dump_json(some)).hexdigest()[:16]) for some in _split(steps))


def _split(steps: tuple[Step, ...]) -> Iterator[tuple[Step, ...]]:
    start = size = 0
    for end, step in enumerate(steps, 1):
        size += 200 + len(step.content)
        if size >= _PART_SIZE or end == len(steps):
            yield steps[start:end]
            start, size = end, 0


class IdHash:
    """Works out a run's id a few steps at a time. Links and stored corrections depend on this recipe."""

    def __init__(self, task: str) -> None:
        self._hash = hashlib.sha256(f"[{json.dumps(task)}, [".encode())
        self.steps = 0

    def extended(self, steps: tuple[Step, ...]) -> Self:
        longer = copy(self)
        longer._hash = self._hash.copy()
        for some in _split(steps):
            fields = [(step.agent, step.text, [(c.name, c.arguments) for c in step.tool_calls]) for step in some]
            longer._hash.update((", " * bool(longer.steps) + json.dumps(fields)[1:-1]).encode())
            longer.steps += len(some)
        return longer

    @property
    def id(self) -> str:
        closed = self._hash.copy()
        closed.update(b"]]")
        return closed.hexdigest()[:16]


class Trajectory(BaseModel, frozen=True):
    """What happened in a run. It is all that a method sees, and holds no label, expected answer or score."""

    task: str = ""
    steps: tuple[Step, ...] = Field(min_length=1)
    descriptions: dict[str, str] = {}
    """Each agent's role or system prompt, by name."""
    final_answer: str | None = None
    """The answer that the run gave, where the log keeps it apart from the steps."""
    task_id: str | None = None
    """Unlike `Run.task_id`, it also names the task's data set or domain where ids repeat between them."""
    cut_off: bool = False
    """The log stops in the middle of a record, so it does not tell how the run ended."""

    @model_validator(mode="after")
    def _numbered_in_order(self) -> Self:
        if any(step.index != position for position, step in enumerate(self.steps)):
            raise ValueError("steps must be numbered 0, 1, 2, ... in order")
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Pydantic also copies cached properties, which would not fit another task or other steps."""
        copied = super().model_copy(update=update, deep=deep)
        if not {"task", "steps"}.isdisjoint(update or ()):
            for name in ("id", "parts"):
                vars(copied).pop(name, None)
        return copied

    @cached_property
    def id(self) -> str:
        """The same for the same run under any file name."""
        return IdHash(self.task).extended(self.steps).id

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return tuple(parts_of(self.steps))

    @property
    def digest(self) -> str:
        """Unlike the id, it changes with every field."""
        return digest(self.model_dump_json(exclude={"steps"}), [part.digest for part in self.parts])

    @property
    def task_key(self) -> str:
        """Shared by all runs of one task."""
        return self.task_id or " ".join(self.task.casefold().split()) or self.id

    @property
    def speakers(self) -> tuple[str, ...]:
        """Everyone with a step, users and tools too, in order of first appearance."""
        return tuple(dict.fromkeys(step.agent for step in self.steps))

    @property
    def agents(self) -> tuple[str, ...]:
        """The speakers that are agents."""
        return tuple(dict.fromkeys(step.agent for step in self.steps if step.kind == "agent"))


class Fault(BaseModel, frozen=True):
    agent: str
    mode: str


class Label(BaseModel, frozen=True):
    """A data set's answer for a run, kept as given: its step may lie outside the run."""

    agent: str | None = None
    step: int | None = None
    other_steps: tuple[int, ...] = ()
    """Steps that are acceptable too."""
    faults: tuple[Fault, ...] = ()
    reason: str | None = None
    origin: str | None = None

    @property
    def summary(self) -> str:
        agents = self.agent or ", ".join(dict.fromkeys(fault.agent for fault in self.faults))
        return ", ".join(filter(None, [agents, "" if self.step is None else f"step {self.step}"]))


class ExpectedCall(BaseModel, frozen=True):
    name: str
    arguments: str = ""
    """As JSON."""
    compared: tuple[str, ...] | None = None
    """The arguments that the grader compares. None means all."""
    by_user: bool = False
    """The user was to make the call, at the agent's request."""

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


class Check(BaseModel, frozen=True):
    """One thing that a grader tested."""

    name: str
    passed: bool | None = None
    """None where the grader could not tell."""
    message: str | None = None
    call: ExpectedCall | None = None
    kind: CheckKind = "other"
    """What was tested: that a call was made, the state that the run left, what it said, or a test of its code."""
    decisive: bool = True
    """False for a check that is reported but has no part in the outcome, so that a run can fail it and succeed."""

    @property
    def is_broken_grader(self) -> bool:
        return self.name == GRADER and self.passed is None


class Run(BaseModel, frozen=True):
    """One occurrence of a trajectory, with where it came from and what is known about it."""

    trajectory: Trajectory
    source: str
    """The file, followed by `#N` when it holds several runs."""
    format: str
    system: str
    """The agent system that produced the run."""
    fingerprint: str = ""
    """A hash of the bytes read, which stays the same when a better reader changes the id."""
    outcome: Outcome = "unknown"
    reference: str | None = None
    """The expected answer."""
    symptom: str | None = None
    """The user's own words on what went wrong."""
    label: Label | None = None
    warnings: tuple[str, ...] = ()
    source_id: str | None = None
    """The log's own id of the trace, session or trial."""
    task_id: str | None = None
    """The task's id as the log gives it. Trials and versions are paired by `trajectory.task_key`."""
    trial: int | None = None
    experiment: str | None = None
    """The version of the system that ran. Where nothing names it, the path of the file or folder that was opened."""
    score: float | None = None
    checks: tuple[Check, ...] = ()
    usage: RunUsage | None = None

    @property
    def failed_checks(self) -> list[Check]:
        """Those that decide the outcome come first."""
        return sorted((check for check in self.checks if check.passed is False), key=lambda check: not check.decisive)

    @property
    def id(self) -> str:
        return self.trajectory.id

    @property
    def task(self) -> str:
        return self.trajectory.task

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.trajectory.steps
