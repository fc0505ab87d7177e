"""Reading many files, with an account of what could not be read."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attribution.core import LogError, Run, Settings, clean, count
from attribution.readers.files import Skipped, find_files, read_file, samples_folder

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
    """A line for each JSON file in a folder that holds something else."""
    skipped: int = 0
    """Files in folders that are not logs, strays included."""

    @property
    def summary(self) -> str:
        parts = [f"{count(self.runs, 'run')} read"]
        parts += [f"{count(len(self.problems), 'input')} unreadable"] if self.problems else []
        parts += [f"{count(self.skipped, 'other file')} skipped"] if self.skipped else []
        return ", ".join(parts) + "."

    def read(
        self, paths: Sequence[str | Path], settings: Settings, progress: Callable[[int, int], object] | None = None
    ) -> Iterator[tuple[Run, str]]:
        """Yield each run with the name of the collection that it belongs to. `progress` gets files done, of all."""
        files = [(file, name) for path in paths for name in [collection_of(path)] for file in find_files(path)]
        for done, (file, collection) in enumerate(files, 1):
            for run in self.sift(read_file(file, settings)):
                yield run, collection
            if progress:
                progress(done, len(files))

    def sift(self, items: Iterable[Run | LogError | Skipped]) -> Iterator[Run]:
        for item in items:
            if isinstance(item, Run):
                self.runs += 1
                self.first = self.first or item.id
                yield item
            elif isinstance(item, LogError):
                self.problems.append(str(item))
            else:
                self.skipped += 1
                self.strays += [clean(f"{item.source}: {item.cause}")] if item.cause else []


def collection_of(path: str | Path) -> str:
    """The folder that was opened, or that holds the file that was."""
    full = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
    folder = full if os.path.isdir(full) else os.path.dirname(full)  # noqa: PTH112, PTH120
    return SAMPLES if folder == str(samples_folder()) else folder
