"""Reading many files, with an account of what could not be read."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attribution.core import LogError, Run, Settings, Spread, clean, count
from attribution.readers import hub
from attribution.readers.decoding.tables import Table
from attribution.readers.files import File, samples_folder
from attribution.readers.items import Input, Item
from attribution.readers.options import ReadOptions
from attribution.readers.reader import Reader, find_inputs
from attribution.readers.receipts import Receipt, stamp_of
from attribution.readers.spreading import read_each

SAMPLES = "Samples"

Memory = Callable[[Sequence[str]], Mapping[str, Receipt]]
"""Finds the receipts of files by their paths."""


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
        self.found: list[tuple[str, str]] = []
        """Each run's id and collection, in order."""
        self.receipts: dict[str, Receipt] = {}
        """By path, for the files that need not be read again. Only a reading with a memory makes them."""

    @property
    def summary(self) -> str:
        parts = [f"{count(self.runs, 'run')} read"]
        parts += [f"{self.left_out:,} that succeeded not attributed"] if self.left_out else []
        parts += [f"{count(len(self.problems), 'input')} unreadable"] if self.problems else []
        parts += [f"{count(self.skipped, 'other file')} skipped"] if self.skipped else []
        return ", ".join(parts) + "."

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(run_id for run_id, _ in self.found))

    def read(
        self,
        paths: Sequence[str | Path | File],
        settings: Settings,
        progress: Callable[[int, int], object] | None = None,
        options: ReadOptions | None = None,
        spread: Spread | None = None,
        memory: Memory | None = None,
    ) -> Iterator[tuple[Run, str]]:
        """Yield each run with the name of the collection that it belongs to. `progress` gets files done, of all.

        The runs of a file whose receipt still holds are counted, but not read or yielded.
        """
        reader = Reader(settings, options or ReadOptions(), progress)
        self._named = reader.named
        inputs = [(found, name) for path in paths for name in [collection_of(path)] for found in find_inputs(path)]
        every = [found for found, _ in inputs]
        stamps = self._stamps(every, reader) if memory else {}
        earlier = memory(list(stamps)) if memory else {}
        unchanged = {path: receipt for path, receipt in earlier.items() if receipt.holds(stamps[path])}
        reader.expect(every, unchanged)
        labels = reader.labels_stamp
        unchanged = {path: receipt for path, receipt in unchanged.items() if receipt.labels == labels}
        alone = [found.path if isinstance(found, File) and reader.stands_alone(found) else None for found in every]
        changed = [found for found, path in zip(every, alone, strict=True) if path not in unchanged]
        readings = read_each(reader, changed, spread)
        for (_, collection), path in zip(inputs, alone, strict=True):
            if path and path in unchanged:
                receipt = self.receipts[path] = unchanged[path]
                self.left_out += receipt.left_out
                reader.count_done()
            else:
                receipt = Receipt(stamp=stamps.get(path or "", ""), labels=labels)
                for run in self._noted(next(readings), receipt):
                    yield run, collection
                receipt.glances, reader.contents.glances = reader.contents.glances, []
                unread, to_be_mapped = receipt.problems and not receipt.runs, reader.table and len(inputs) == 1
                if path and receipt.stamp and not unread and not to_be_mapped:
                    self.receipts[path] = receipt
            self._count(receipt, collection)
        self.notes += [] if unchanged else reader.report()
        self.table = reader.table

    def admit(self, run: Run) -> bool:
        """Whether to attribute a run. Those turned away are counted."""
        admitted = self._needs_verdict(run)
        self.left_out += not admitted
        return admitted

    def _needs_verdict(self, run: Run) -> bool:
        """One that succeeded needs a label, or to be alone in a file that was named."""
        return bool(run.outcome != "succeeded" or run.label or self.include_succeeded or run.source in self._named)

    def _stamps(self, inputs: Sequence[Input], reader: Reader) -> dict[str, str]:
        settings, options = reader.settings, reader.options
        how = [options.input_format, options.system, dict(options.columns), self.include_succeeded]
        limits = [settings.max_file_mb, settings.max_steps, settings.max_nesting]
        files = (file for file in inputs if isinstance(file, File))
        return {file.path: stamp_of([file], file.named, how, limits) for file in files if file.path}

    def _noted(self, items: Iterator[Item], receipt: Receipt) -> Iterator[Run]:
        for item in items:
            if isinstance(item, Run):
                receipt.runs.append(item.id)
                receipt.left_out += not self._needs_verdict(item)
                yield item
            elif isinstance(item, LogError):
                receipt.problems.append(str(item))
            else:
                receipt.skipped += 1
                receipt.strays += [clean(f"{item.source}: {item.cause}")] if item.cause else []

    def _count(self, receipt: Receipt, collection: str) -> None:
        self.runs += len(receipt.runs)
        self.first = self.first or next(iter(receipt.runs), None)
        self.found += [(run_id, collection) for run_id in receipt.runs]
        self.skipped += receipt.skipped
        self.strays += receipt.strays
        self.problems += receipt.problems


def collection_of(path: str | Path | File) -> str:
    """The folder that was opened, or that holds the file that was."""
    if isinstance(path, File):
        return "Uploads"
    if hub.is_address(path) or "\x00" in str(path):
        return str(path)
    full = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
    folder = full if os.path.isdir(full) else os.path.dirname(full)  # noqa: PTH112, PTH120
    return SAMPLES if folder == str(samples_folder()) else folder
