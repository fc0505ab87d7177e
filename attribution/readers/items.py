"""What goes into a reading, and what comes out."""

from dataclasses import dataclass
from pathlib import PurePath

from attribution.core import Label, LogError, Run
from attribution.readers import hub
from attribution.readers.decoding.tables import Table
from attribution.readers.files import File
from attribution.readers.labels import Labels
from attribution.readers.receipts import Glance


@dataclass(frozen=True)
class Skipped:
    """A file in a folder that is plainly not a log. One that could be taken for a log has a cause."""

    source: str
    cause: str | None = None


Input = File | hub.DataSet | LogError
Item = Run | LogError | Skipped


@dataclass(frozen=True)
class Unlabelled:
    """A run before the labels files have had their say."""

    run: Run
    names: tuple[str, ...]
    """What the log itself calls it."""
    label: Label | None


Raw = Unlabelled | LogError | Skipped


@dataclass(frozen=True)
class Apart:
    """What a worker made of one file, and what its own reader noted on the way."""

    items: list[Raw]
    named: set[str]
    glances: list[Glance]
    table: Table | None
    labels: dict[str, tuple[Labels, PurePath | None]]
