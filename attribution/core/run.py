"""A run: its task and steps (the trajectory), where it came from, its outcome and its label."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from attribution.core.text import digest

Kind = Literal["user", "system", "agent", "tool"]
Purpose = Literal["routing", "plan", "replan", "stop"]
Outcome = Literal["failed", "succeeded", "unknown"]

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


class Trajectory(BaseModel, frozen=True):
    """What happened in a run. It is all that a method sees, and holds no label, expected answer or score."""

    task: str = ""
    steps: tuple[Step, ...] = Field(min_length=1)
    descriptions: dict[str, str] = {}
    """Each agent's role or system prompt, by name."""
    final_answer: str | None = None
    """The answer that the run gave, where the log keeps it apart from the steps."""
    task_id: str | None = None

    @model_validator(mode="after")
    def _numbered_in_order(self) -> Self:
        if any(step.index != position for position, step in enumerate(self.steps)):
            raise ValueError("steps must be numbered 0, 1, 2, ... in order")
        return self

    @cached_property
    def id(self) -> str:
        """The same for the same run under any file name. Links and stored corrections depend on this recipe."""
        steps = [(s.agent, s.text, [(call.name, call.arguments) for call in s.tool_calls]) for s in self.steps]
        return digest(self.task, steps)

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


class Run(BaseModel, frozen=True):
    """A trajectory with where it came from and what is known about it."""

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

    @property
    def id(self) -> str:
        return self.trajectory.id

    @property
    def task(self) -> str:
        return self.trajectory.task

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.trajectory.steps
