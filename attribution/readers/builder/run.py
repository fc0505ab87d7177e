"""The run and the steps that a format fills in, and the noise in their text that is folded away."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

from attribution.core import Kind, Label, Outcome, Purpose, Saw, Span, ToolCall, one_line

# Noise that any log can hold: encoded files, stack frames and interpreter warnings.


_DATA_URL = re.compile(r"data:([\w.+-]{1,40}/[\w.+-]{1,80})[\w;=.-]{0,60};base64,([A-Za-z0-9+/=]{200,})")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0)[A-Za-z0-9+/=]{1000,}")
_FRAMES = re.compile(r"Traceback \(most recent call last\):\r?\n(?:[ \t]+.*\n?)+")
_WARNING = re.compile(r"^\S+\.py:\d+: \w*Warning: .*(?:\n  \S.*)?\n?", re.MULTILINE)


def replace_blobs(text: str) -> str:
    """Put a placeholder where an image or other file was encoded as text."""
    if len(text) < 200:
        return text
    if ";base64," in text:
        text = _DATA_URL.sub(lambda found: placeholder(found[1], len(found[2])), text)
    if any(magic in text for magic in ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR", "JVBERi0")):
        text = _BASE64.sub(lambda found: placeholder("encoded file", len(found[0])), text)
    return text


def placeholder(kind: str, encoded_length: int) -> str:
    return f"[{kind}, {max(1, round(encoded_length * 0.75 / 1000)):,} kB]"


def find_noise(text: str) -> Iterator[Span]:
    """The line that ends a traceback names the error, so it is not noise."""
    for cue, pattern, label in (("Traceback (", _FRAMES, "traceback"), ("Warning: ", _WARNING, "Python warning")):
        if cue in text:
            for found in pattern.finditer(text):
                yield Span(start=found.start(), end=found.end(), kind="noise", label=label)


def flatten(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Order spans and remove overlaps: noise wins over output, and the outer span over the inner."""
    waiting = sorted(spans, key=lambda span: -span.start)
    edges = sorted({edge for span in waiting for edge in (span.start, span.end)})
    active: list[Span] = []
    flat: list[Span] = []
    for start, end in pairwise(edges):
        while waiting and waiting[-1].start <= start:
            active.append(waiting.pop())
        active = [span for span in active if span.end > start]
        if not active:
            continue
        winner = min(active, key=lambda span: (span.kind != "noise", span.start, -span.end))
        if flat and (flat[-1].end, flat[-1].kind, flat[-1].label) == (start, winner.kind, winner.label):
            start = flat.pop().start
        flat.append(Span(start=start, end=end, kind=winner.kind, label=winner.label))
    return tuple(flat)


# The working copy of a run that a format fills in.


@dataclass(slots=True)
class StepBuilder:
    """A step in the making."""

    agent: str
    kind: Kind = "agent"
    text: str = ""
    recipient: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    call_id: str | None = None
    timestamp: datetime | None = None
    error: str | None = None
    parent: int | None = None
    saw: Saw | None = None
    purpose: Purpose | None = None
    spans: list[Span] = field(default_factory=list)
    """These may overlap: noise wins over output."""

    def __post_init__(self) -> None:
        self.text = replace_blobs(self.text)

    def write(self, text: str) -> None:
        """Add a paragraph of the author's own words."""
        self.text += ("\n\n" if self.text and text else "") + replace_blobs(text)

    def fold(self, start: int, end: int, label: str) -> None:
        self.spans.append(Span(start=start, end=end, kind="noise", label=label))

    def mark_output(self, start: int, label: str, end: int | None = None) -> None:
        """Say that the text from `start` on came from a tool."""
        self.spans.append(Span(start=start, end=end or len(self.text), kind="output", label=label))

    def add_output(self, output: str, label: str = "tool output") -> None:
        """Keep a tool's result in the step that called it, so that one source row stays one step."""
        self.text += "\n\n" if self.text else ""
        start = len(self.text)
        self.text += replace_blobs(output)
        self.mark_output(start, label)


@dataclass(slots=True)
class RunBuilder:
    steps: list[StepBuilder] = field(default_factory=list)
    task: str | None = None
    """If it is left unset, the first user message that is more than a greeting."""
    task_id: str | None = None
    system: str | None = None
    """The agent system that produced the run, where the log names it."""
    descriptions: dict[str, str] = field(default_factory=dict)
    final_answer: str | None = None
    outcome: Outcome = "unknown"
    reference: str | None = None
    symptom: str | None = None
    label: Label | None = None
    warnings: Counter[str] = field(default_factory=Counter)
    """Each warning with the number of times it applied."""

    def warn(self, warning: str) -> None:
        self.warnings[warning] += 1

    def leave_out(self, kind: str | None) -> None:
        """Count a record that the format does not know."""
        named = f"of the unknown type {one_line(kind, 40)!r}" if kind else "with no type"
        self.warn(f"A record {named} was left out.")

    def stop(self, reason: str, error: bool = False) -> None:
        """Add the framework's own word on why the run ended."""
        last_line = reason.strip().rpartition("\n")[2][:300]
        self.steps.append(StepBuilder("system", "system", reason, purpose="stop", error=last_line if error else None))
