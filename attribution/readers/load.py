"""Reading many logs and counting what could not be read, for the commands, the dashboard and Python alike."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

from attribution.core import LogError, Run, Settings, TaskMapper, UsageError, chunks, clean, count, load_settings
from attribution.readers import huggingface
from attribution.readers.growing_logs import GrowingLogs
from attribution.readers.input_files import (
    File,
    FileRecord,
    ReadOptions,
    file_status,
    full_path,
    in_memory,
    samples_folder,
    stamp_of,
)
from attribution.readers.read_inputs import (
    NO_LOGS,
    Input,
    Item,
    Log,
    PythonValue,
    Reader,
    WorkerReadResult,
    find_inputs,
)
from attribution.readers.tables import Table

SAMPLES = "Samples"
_LARGEST_FOR_A_WORKER = 64 << 20
"""A worker returns all of a file's runs at once, so a larger file is read in this process."""

FindRecords = Callable[[Sequence[str]], Mapping[str, FileRecord]]
"""Looks up, by path, what came of files when they were last read."""


class FoundRun(NamedTuple):
    run: Run
    collection: str
    needs_verdict: bool
    is_stored: bool = False
    """It comes from the workspace, and not from a log."""


class _Opened(NamedTuple):
    """A log as the user gave it, and where its runs go."""

    log: Log
    collection: str
    experiment: str | None
    """For the runs whose experiment nothing else names."""


@dataclass
class ImportResult:
    """What came of reading some logs. Its fields can be saved as JSON."""

    runs: int = 0
    first: str | None = None
    """The id of the first run, or its key once it is stored."""
    problems: list[str] = field(default_factory=list)
    """A line for each file that could not be read."""
    not_logs: list[str] = field(default_factory=list)
    """A line for each file in a folder that is named like a log, but holds something else."""
    skipped: int = 0
    """How many files in folders are not logs."""
    notes: list[str] = field(default_factory=list)
    """A line for each kind of row in the labels file that did not match one run."""
    left_out: int = 0
    """How many runs need no verdict, because they succeeded."""

    def __post_init__(self) -> None:
        self.table: Table | None = None
        """The start of the last named table whose columns the user may want to map."""
        self.found: list[tuple[str, str]] = []
        """Each run's id, or its key once it is stored, and its collection, in order."""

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

    def add(self, record: FileRecord, collection: str) -> None:
        self.runs += len(record.runs)
        self.first = self.first or next(iter(record.runs), None)
        self.found += [(run_id, collection) for run_id in record.runs]
        self.left_out += record.left_out
        self.skipped += record.skipped
        self.not_logs += record.not_logs
        self.problems += record.problems


@dataclass
class Logs:
    """Some logs, and how to read them. Reading them fills in `result`."""

    given: Sequence[Log]
    options: ReadOptions = field(default_factory=ReadOptions)
    include_succeeded: bool = True
    """If false, a run that succeeded needs a verdict only if it has a label, or is alone in a file that was named."""
    progress: Callable[[int, int], object] | None = None
    """Gets the number of files done, and of all."""
    on_error: Callable[[LogError], object] | None = None
    collection: str | None = None
    """Where the runs are listed. The default is the folder that was opened."""
    folder: str | None = None
    """The logs are some of this folder's files, and are read as if it had been opened."""
    lists_runs: bool = True
    """If false, `result` leaves the runs out, which saves working out their ids and collections."""
    growing: GrowingLogs | None = None
    """For a caller that reads the same logs again as they grow."""
    result: ImportResult = field(default_factory=ImportResult)
    records: dict[str, FileRecord] = field(default_factory=dict)
    """By path, for the files that need not be read again until they change. Kept only with `find_records`."""
    side_files: set[str] = field(default_factory=set)
    """The sources of the files that are no runs by themselves."""
    read_for: dict[str, str] = field(default_factory=dict)
    """The real path of each file that a format looked at beside a log, with that log's. It may be another run."""
    unreadable: list[str] = field(default_factory=list)
    """The sources of the files and runs that could not be read."""
    graded: set[str] = field(default_factory=set)
    """The sources of the runs whose grade came from outside their logs."""
    origins: list[Log] = field(default_factory=list)
    """For each run in `result.found`, the one of `given` that it came from."""
    _fresh: list[tuple[FileRecord, int]] = field(default_factory=list)
    """The records of the inputs that were read, each with the place of its first run in `result.found`."""

    def read(
        self, settings: Settings, mapper: TaskMapper | None = None, find_records: FindRecords | None = None
    ) -> Iterator[FoundRun]:
        """With `find_records`, the runs of a file that has not changed are counted, but not read or yielded."""
        reader = Reader(settings, self.options, self.progress, self.growing)
        self.graded, self.side_files = reader.graded, reader.side_files
        inputs = [(found, opened) for opened in map(self._opened, self.given) for found in find_inputs(opened.log)]
        every = [found for found, _ in inputs]
        stamps = self._stamps(inputs, settings) if find_records else {}
        earlier = find_records(list(stamps)) if find_records else {}
        unchanged = {path: record for path, record in earlier.items() if record.is_current(stamps[path])}
        reader.expect(every, unchanged)
        labels = reader.labels_stamp
        unchanged = {path: record for path, record in unchanged.items() if record.labels == labels}
        paths = [reader.own_path(found) for found in every]
        changed = [found for found, path in zip(every, paths, strict=True) if path not in unchanged]
        items_of_each = _read_each(reader, changed, mapper)
        for (found, opened), path in zip(inputs, paths, strict=True):
            if path and path in unchanged:
                record = self.records[path] = unchanged[path]
                reader.count_done()
            else:
                record = FileRecord(stamp=stamps.get(path or "", ""), labels=labels)
                for one in self._runs(next(items_of_each), reader, record, opened):
                    if len(record.runs) == 1 and isinstance(found, File):
                        self._note_side_files(found, reader)
                    yield one
                record.side_files, reader.contents.side_files = reader.contents.side_files, []
                self._fresh.append((record, len(self.result.found)))
                unreadable, mappable = record.problems and not record.runs, reader.table and len(inputs) == 1
                if path and record.stamp and not unreadable and not mappable:
                    self.records[path] = record
            self.result.add(record, opened.collection)
            self.origins += [opened.log] * len(record.runs)
        self.result.notes += [] if unchanged else reader.report()
        self.result.table = reader.table

    def set_keys(self, keys: Iterable[str]) -> None:
        """In the records and the result, name the runs that `read` yielded by their keys, given in that order."""
        remaining, found = iter(keys), self.result.found
        for record, start in self._fresh:
            record.runs = list(islice(remaining, len(record.runs)))
            for place, key in enumerate(record.runs, start):
                found[place] = key, found[place][1]
        self.result.first = found[0][0] if found else None

    def _note_side_files(self, file: File, reader: Reader) -> None:
        beside = (other for side in reader.contents.side_files for other in side.files())
        for other in chain(beside, reader.contents.parts.get(file.source, ())):
            if file.path and other.path:
                self.read_for[os.path.realpath(other.path)] = os.path.realpath(file.path)

    def _opened(self, log: Log) -> _Opened:
        collection = (self.collection or _collection_of(self.folder or log)) if self.lists_runs else ""
        return _Opened(log, collection, _experiment_of(self.folder or log))

    def _stamps(self, inputs: Sequence[tuple[Input, _Opened]], settings: Settings) -> dict[str, str]:
        options = self.options
        how = [options.input_format, options.system, options.experiment, dict(options.columns), self.include_succeeded]
        limits = [settings.max_file_mb, settings.max_steps, settings.max_nesting]
        files = ((file, opened.experiment) for file, opened in inputs if isinstance(file, File))
        return {file.path: stamp_of([file], file.named, name, how, limits) for file, name in files if file.path}

    def _runs(self, items: Iterator[Item], reader: Reader, record: FileRecord, opened: _Opened) -> Iterator[FoundRun]:
        """Yield the runs among one input's items, and enter every item in its record."""
        for item in items:
            if isinstance(item, Run):
                asked_for = self.include_succeeded or item.label is not None or item.source in reader.named
                needs_verdict = asked_for or item.outcome != "succeeded"
                record.runs += [item.id] if self.lists_runs else []
                record.left_out += not needs_verdict
                experiment = clean(self.options.experiment or item.experiment or opened.experiment or "") or None
                yield FoundRun(item.model_copy(update={"experiment": experiment}), opened.collection, needs_verdict)
            elif isinstance(item, LogError):
                record.problems.append(str(item))
                self.unreadable.append(item.source)
                if self.on_error:
                    self.on_error(item)
            else:
                record.skipped += 1
                record.not_logs += [clean(f"{item.source}: {item.cause}")] if item.cause else []


class _Options(TypedDict, total=False):
    input_format: str | None
    labels: str | Path | None
    system: str | None
    columns: Mapping[str, str]
    outcomes: str | Path | None
    experiment: str | None


def load_runs(log: Any, **options: Unpack[_Options]) -> Iterator[Run]:
    """Yield every run in a log. One that cannot be read raises `MisstepError`, after all the readable ones.

    Args:
        log: A file, archive, folder or `hf://OWNER/NAME`; an open file, bytes, or the log's text; or a list, a dict,
            a data frame or a framework's own objects.
        input_format: The one format to try, in place of detection.
        labels: A CSV or JSON file with run, agent and step. Rows that match no run cause a Python warning.
        system: The name of the agent system that produced the runs.
        columns: For a table, the column that holds each field, such as `{"agent": "Name", "text": "Reply"}`.
        outcomes: A table or JUnit XML file that says which runs passed. Its unused rows cause a Python warning too.
        experiment: The name of the version of the system that ran.
    """
    if unknown := [name for name in options if name not in _Options.__annotations__]:
        raise UsageError(f"There is no option {unknown[0]!r}. Pick from: {', '.join(_Options.__annotations__)}.")
    errors: list[LogError] = []
    logs = Logs([_as_log(log)], ReadOptions(**options), on_error=errors.append, lists_runs=False)
    found = None
    for found in logs.read(load_settings()):
        yield found.run
    for note in logs.result.notes:
        warnings.warn(note, stacklevel=2)
    if errors:
        for other in errors[1:]:
            errors[0].add_note(str(other))
        raise errors[0]
    if found is None:
        raise LogError(_name(log), NO_LOGS)


def load_agent_log(log: Any, **options: Unpack[_Options]) -> Run:
    """Read the one run in a log. It takes what `load_runs` takes."""
    first, *more = islice(load_runs(log, **options), 2)
    if more:
        raise LogError(_name(log), "holds more than one run. Use load_runs to go through them.")
    return first


def _as_log(log: Any) -> Log:
    if isinstance(log, Run):
        return log
    source = _name(log)
    if _is_path(log):
        return source
    log = log.read() if callable(getattr(log, "read", None)) else log
    log = log.encode("utf-8", "replace") if isinstance(log, str) else log
    if isinstance(log, bytes):
        return in_memory({source: log})[0]
    return PythonValue(list(log) if isinstance(log, Iterator) else log, source)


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


def _collection_of(log: Log) -> str:
    """The folder that was opened, or that holds the file that was."""
    if isinstance(log, File | PythonValue):
        return "Uploads"
    path = log.source if isinstance(log, Run) else log
    if huggingface.is_address(path) or "\x00" in str(path):
        return str(path)
    full = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
    folder = full if os.path.isdir(full) else os.path.dirname(full)  # noqa: PTH112, PTH120
    return SAMPLES if folder == str(samples_folder()) else folder


def _experiment_of(log: Log) -> str | None:
    if isinstance(log, Run | PythonValue):
        return None
    if isinstance(log, File):  # one that is not named is from an uploaded folder
        return log.source if log.named else log.source.partition("/")[0]
    return "standard input" if log == "-" else full_path(str(log))


def _read_each(reader: Reader, inputs: Sequence[Input], mapper: TaskMapper | None) -> Iterator[Iterator[Item]]:
    """The items of each input in turn. With a mapper, workers read the ordinary files ahead."""
    sent = {}
    for number, file in enumerate(inputs):
        if mapper and isinstance(file, File) and reader.own_path(file) and not file.named_like_an_archive:
            size_and_date = _size_and_date(file)
            if size_and_date and size_and_date[0] <= _LARGEST_FOR_A_WORKER:
                sent[number] = file, size_and_date
    options = replace(reader.options, labels=None, outcomes=None)
    groups = chunks(sent.values(), lambda pair: pair[1][0])
    tasks = (partial(_read_in_worker, group, reader.settings.for_workers(), options) for group in groups)
    results = chain.from_iterable(mapper(tasks) if mapper else ())
    for number, found in enumerate(inputs):
        result = next(results) if number in sent else None
        yield reader.merge(result) if result else reader.read(found)


def _read_in_worker(
    files: Iterable[tuple[File, tuple[int, ...]]], settings: Settings, options: ReadOptions
) -> list[WorkerReadResult | None]:
    """None leaves a file to the launching process: the worker sees another file there, or it has to be streamed."""
    results: list[WorkerReadResult | None] = []
    for file, size_and_date in files:
        reader = Reader(settings, options)
        readable = _size_and_date(file) == size_and_date and not reader.contents.can_stream(file)
        results.append(reader.read_in_worker(file) if readable else None)
    return results


def _size_and_date(file: File) -> tuple[int, ...]:
    return (file_status(file.path or "") or ())[:2]
