"""A span, in the one shape that the engine reads."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from attribution.core import one_line
from attribution.readers.decoding.parse import decoded
from attribution.readers.drafting.draft import Row
from attribution.readers.fields import Record, as_text, as_time, time_warning
from attribution.readers.spans.payloads import canonical, read_arguments, read_tool_output
from attribution.readers.spans.prompts import read_prompt, read_reply

NodeKind = Literal["model", "tool", "agent", "chain", "plumbing"]
"""A chain is a piece of the program that its framework traced. Plumbing is the rest, such as HTTP requests."""

WORK = ("model", "tool", "agent")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"\d{1,22}(\.\d+)?(e\+?\d\d?)?", re.IGNORECASE)


@dataclass(eq=False)
class Node:
    name: str
    id: str | None = None
    parent_id: str | None = None
    trace: str | None = None
    kind: NodeKind = "plumbing"
    agent: str | None = None
    """The agent that the span itself names."""
    description: str | None = None
    start: int | None = None
    """In nanoseconds since 1970, as is `end`."""
    end: int | None = None
    input: Any = None
    output: Any = None
    system_prompt: str | None = None
    """Where it is recorded apart from the input."""
    metadata: Any = None
    """LangChain's, which tells the node of a graph."""
    call_id: str | None = None
    recipient: str | None = None
    """On a tool that is a handoff, the agent that takes over."""
    error: str | None = None
    unfinished: bool = False
    scores: list[tuple[str | None, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    parent: "Node | None" = field(default=None, repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)
    known: dict[str, list[Row]] | None = field(default=None, repr=False)
    """The messages that have been read so far, shared by the spans of a file."""
    thinks: bool = False
    """Whether a model call or an agent lies below it."""
    round: int | None = None
    """A graph runs the nodes of one round side by side, however quick they are."""
    parallel: bool = False
    """Whether it works at the same time as a sibling."""

    @cached_property
    def given(self) -> list[Row]:
        """The messages that a model was sent."""
        rows = read_prompt(self.input, self.known)
        if self.system_prompt and not any(row.kind == "system" for row in rows):
            rows.insert(0, Row("system", "system", self.system_prompt))
        return rows

    @cached_property
    def said(self) -> list[Row]:
        return read_reply(self.output)

    @cached_property
    def arguments(self) -> str:
        return read_arguments(self.input)

    @cached_property
    def result(self) -> Row:
        return read_tool_output(self.output)

    @cached_property
    def returned(self) -> set[str]:
        """Its output in canonical form, with and without the tracer's wrapper."""
        output = decoded(self.output)
        return {canonical(value) for value in (output, Record(output).get("outputs", "output")) if value}

    def set_kind(self, word: str | None, kinds: dict[str, NodeKind]) -> None:
        """By the platform's word for it. The spans inside one of an unknown type are still read."""
        self.kind = kinds.get((word or "").casefold(), "chain")
        if word and word.casefold() not in kinds:
            self.warnings.append(f"A span of the unknown type {one_line(word, 40)!r} has no step of its own.")

    def hand_off(self, recipient: str) -> None:
        """Become the tool that a model calls to pass the work on."""
        self.kind, self.recipient, self.input, self.output = "tool", recipient, None, None
        self.name = "transfer_to_" + re.sub(r"\W", "_", recipient).lower()

    def set_times(self, start: Any, end: Any) -> None:
        try:
            self.start, self.end = nanoseconds(start), nanoseconds(end)
        except ValueError as error:
            self.warnings.append(time_warning(error))


def nanoseconds(value: Any) -> int | None:
    """Read a time in any unit without passing through a float, which would make close spans simultaneous."""
    if isinstance(value, list) and len(value) == 2 and all(isinstance(part, int) for part in value):
        value = value[0] * 10**9 + value[1]  # JavaScript's [seconds, nanoseconds]
    text = value.isoformat() if isinstance(value, datetime) else as_text(value).strip()
    if _NUMBER.fullmatch(text):
        number = Decimal(text)
        while 1e8 < number < 1e17:
            number *= 1000
        return int(number) if 0 < number < 1e20 else None
    time = as_time(text)
    if time is None:
        return None
    since = (time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH
    return since // timedelta(microseconds=1) * 1000 if 0 < since.days < 10**6 else None


def timestamp(time: int | None) -> datetime | None:
    """A small number counts from the start of the run, not from 1970: it orders steps, but is no date."""
    return _EPOCH + timedelta(microseconds=time // 1000) if time and 1e17 <= time < 1e20 else None
