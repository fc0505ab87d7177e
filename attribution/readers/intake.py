"""Reading many files, with an account of what could not be read."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attribution.core import LogError, Run, Settings, clean, count
from attribution.readers import hub
from attribution.readers.decoding.tables import Table
from attribution.readers.files import File, samples_folder
from attribution.readers.options import ReadOptions
from attribution.readers.reader import Item, Reader, find_inputs

SAMPLES = "Samples"


@dataclass
class Intake:
    """What came of opening some files."""

    runs: int = 0
    first: str | None = None
    """The id of the first run."""
    problems: list[str] = field(default_factory=list)
    """A line for each file that could not be read."""
    strays: list[str] = field(default_factory=list)
    """A line for each file in a folder that could be taken for a log, but holds something else."""
    skipped: int = 0
    """Files in folders that are not logs, strays included."""
    notes: list[str] = field(default_factory=list)
    """A line for each kind of row in the labels file that did not match one run."""
    include_succeeded: bool = False
    left_out: int = 0
    """Runs that `admit` turned away."""

    def __post_init__(self) -> None:
        self._named: set[str] = set()
        self.table: Table | None = None
        """The start of the last named table whose columns the user may want to map."""

    @property
    def summary(self) -> str:
        parts = [f"{count(self.runs, 'run')} read"]
        parts += [f"{self.left_out:,} that succeeded not attributed"] if self.left_out else []
        parts += [f"{count(len(self.problems), 'input')} unreadable"] if self.problems else []
        parts += [f"{count(self.skipped, 'other file')} skipped"] if self.skipped else []
        return ", ".join(parts) + "."

    def read(
        self,
        paths: Sequence[str | Path | File],
        settings: Settings,
        progress: Callable[[int, int], object] | None = None,
        options: ReadOptions | None = None,
    ) -> Iterator[tuple[Run, str]]:
        """Yield each run with the name of the collection that it belongs to. `progress` gets files done, of all."""
        reader = Reader(settings, options or ReadOptions(), progress)
        self._named = reader.named
        inputs = [(found, name) for path in paths for name in [collection_of(path)] for found in find_inputs(path)]
        reader.expect([found for found, _ in inputs])
        for found, collection in inputs:
            for item in reader.read(found):
                self._count(item)
                if isinstance(item, Run):
                    yield item, collection
        self.notes += reader.report()
        self.table = reader.table

    def admit(self, run: Run) -> bool:
        """Whether to attribute a run. One that succeeded needs a label, or to be alone in a file that was named."""
        if run.outcome != "succeeded" or run.label or self.include_succeeded or run.source in self._named:
            return True
        self.left_out += 1
        return False

    def _count(self, item: Item) -> None:
        if isinstance(item, Run):
            self.runs += 1
            self.first = self.first or item.id
        elif isinstance(item, LogError):
            self.problems.append(str(item))
        else:
            self.skipped += 1
            self.strays += [clean(f"{item.source}: {item.cause}")] if item.cause else []


def collection_of(path: str | Path | File) -> str:
    """The folder that was opened, or that holds the file that was."""
    if isinstance(path, File):
        return "Uploads"
    if hub.is_address(path) or "\x00" in str(path):
        return str(path)
    full = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
    folder = full if os.path.isdir(full) else os.path.dirname(full)  # noqa: PTH112, PTH120
    return SAMPLES if folder == str(samples_folder()) else folder
