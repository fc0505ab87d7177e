"""How the user wants logs read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from attribution.readers.files import File


@dataclass(frozen=True)
class ReadOptions:
    input_format: str | None = None
    """The one format to try, in place of detection."""
    labels: str | Path | File | None = None
    """A file that gives runs their labels."""
    system: str | None = None
    """The name of the agent system that produced the runs."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """For tables, the column that holds each field. An empty name says that none does."""
