"""Reading many logs with an account of what could not be read, for commands, the dashboard and Python."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypedDict, Unpack

from attribution.core import LogError, Run, Settings, TaskMapper, UsageError, chunks, clean, count, load_settings
from attribution.readers import huggingface
from attribution.readers.files import File, FileRecord, ReadOptions, file_status, in_memory, samples_folder, stamp_of
from attribution.readers.reader import NO_LOGS, Input, Item, Reader, WorkerReadResult, find_inputs
from attribution.readers.tables import Table

# Having workers read files ahead.


_MOST_SENT = 64 << 20
"""The runs of a larger file would all have to come back from a worker at once, so it is read here."""


def read_each(reader: Reader, inputs: Sequence[Input], spread: TaskMapper | None) -> Iterator[Iterator[Item]]:
    """The items of each input in turn. Workers read ahead the ordinary files, if they see them too."""
    sent = dict(_sendable(reader, inputs)) if spread else {}
    options = replace(reader.options, labels=None)
    shares = chunks(sent.values(), lambda pair: pair[1][0])
    tasks = (partial(_read_apart, share, reader.settings.for_workers(), options) for share in shares)
    results = chain.from_iterable(spread(tasks) if spread else ())
    for number, found in enumerate(inputs):
        apart = next(results) if number in sent else None
        yield reader.take_over(apart) if apart else reader.read(found)


def _sendable(reader: Reader, inputs: Sequence[Input]) -> Iterator[tuple[int, tuple[File, tuple[int, ...]]]]:
    for number, file in enumerate(inputs):
        if isinstance(file, File) and file.path and reader.stands_alone(file) and not file.named_like_an_archive:
            size_and_date = (file_status(file.path) or ())[:2]
            if size_and_date and size_and_date[0] <= _MOST_SENT:
                yield number, (file, size_and_date)


def _read_apart(
    files: Iterable[tuple[File, tuple[int, ...]]], settings: Settings, options: ReadOptions
) -> list[WorkerReadResult | None]:
    """In a worker. None stands for a file that it does not see with the size and date given, or that has many runs."""
    read: list[WorkerReadResult | None] = []
    for file, size_and_date in files:
        reader = Reader(settings, options)
        is_the_same = (file_status(file.path or "") or ())[:2] == size_and_date
        read.append(reader.read_apart(file) if is_the_same and not reader.contents.streams(file) else None)
    return read


# Reading many files, with an account of what could not be read.


SAMPLES = "Samples"

Memory = Callable[[Sequence[str]], Mapping[str, FileRecord]]
"""Finds the receipts of files by their paths."""


@dataclass
class ImportResult:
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
        self.receipts: dict[str, FileRecord] = {}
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
        spread: TaskMapper | None = None,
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
                receipt = FileRecord(stamp=stamps.get(path or "", ""), labels=labels)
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

    def _noted(self, items: Iterator[Item], receipt: FileRecord) -> Iterator[Run]:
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

    def _count(self, receipt: FileRecord, collection: str) -> None:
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
    if huggingface.is_address(path) or "\x00" in str(path):
        return str(path)
    full = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
    folder = full if os.path.isdir(full) else os.path.dirname(full)  # noqa: PTH112, PTH120
    return SAMPLES if folder == str(samples_folder()) else folder


# Reading runs from Python.


class _Options(TypedDict, total=False):
    input_format: str | None
    labels: str | Path | None
    system: str | None
    columns: Mapping[str, str]


def load_runs(log: Any, **options: Unpack[_Options]) -> Iterator[Run]:
    """Yield every run in a log. One that cannot be read raises `MisstepError`, after all the readable ones.

    Args:
        log: A file, archive, folder or `hf://OWNER/NAME`; an open file, bytes, or the log's text; or a list, a dict,
            a data frame or a framework's own objects.
        input_format: The one format to try, in place of detection.
        labels: A CSV or JSON file with run, agent and step. Rows that match no run cause a Python warning.
        system: The name of the agent system that produced the runs.
        columns: For a table, the column that holds each field, such as `{"agent": "Name", "text": "Reply"}`.
    """
    if unknown := [name for name in options if name not in _Options.__annotations__]:
        raise UsageError(f"There is no option {unknown[0]!r}. Pick from: {', '.join(_Options.__annotations__)}.")
    reader = Reader(load_settings(), ReadOptions(**options))
    errors, found = [], False
    for item in _read(log, reader):
        if isinstance(item, Run):
            found = True
            yield item
        elif isinstance(item, LogError):
            errors.append(item)
    for line in reader.report():
        warnings.warn(line, stacklevel=2)
    if errors:
        for other in errors[1:]:
            errors[0].add_note(str(other))
        raise errors[0]
    if not found:
        raise LogError(_name(log), NO_LOGS)


def load_agent_log(log: Any, **options: Unpack[_Options]) -> Run:
    """Read the one run in a log. It takes what `load_runs` takes."""
    first, *more = islice(load_runs(log, **options), 2)
    if more:
        raise LogError(_name(log), "holds more than one run. Use load_runs to go through them.")
    return first


def _read(log: Any, reader: Reader) -> Iterator[Item]:
    source = _name(log)
    if isinstance(log, Run):
        yield log
        return
    if _is_path(log):
        inputs = find_inputs(os.fsdecode(log))
    else:
        log = log.read() if callable(getattr(log, "read", None)) else log
        log = log.encode("utf-8", "replace") if isinstance(log, str) else log
        if not isinstance(log, bytes):
            yield from reader.read_value(list(log) if isinstance(log, Iterator) else log, source)
            return
        inputs = find_inputs(in_memory({source: log})[0])
    reader.expect(inputs)
    for found in inputs:
        yield from reader.read(found)


def _is_path(log: Any) -> bool:
    """A string is the log itself if it has several lines, or starts like JSON and no file has that name."""
    if isinstance(log, str):
        return os.path.lexists(log) or not ("\n" in log.strip() or log.lstrip().startswith(("{", "[{")))
    return isinstance(log, os.PathLike)


def _name(log: Any) -> str:
    if _is_path(log):
        return os.fsdecode(log)
    name = getattr(log, "name", None) if hasattr(log, "read") else None
    return name if isinstance(name, str) and name else f"<{type(log).__name__}>"
