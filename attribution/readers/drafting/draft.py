"""The working copy of a run that a format fills in."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from attribution.core import Kind, Label, Outcome, Purpose, Saw, Span, ToolCall, one_line
from attribution.readers.drafting.noise import replace_blobs


@dataclass(slots=True)
class Row:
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
class Draft:
    rows: list[Row] = field(default_factory=list)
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
        self.rows.append(Row("system", "system", reason, purpose="stop", error=last_line if error else None))
