"""Reading files, archives and data sets: which of them hold logs, and which labels and outcomes go with their runs."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from attribution.core import Label, LogError, NotALogError, Run, Settings, gc_paused
from attribution.readers import huggingface, input_files
from attribution.readers.archives import Archive, UnpackLimits, decompress, open_archive
from attribution.readers.benchmarks.labelled_datasets import starts_like_agentrx_labels
from attribution.readers.builder.run import with_label
from attribution.readers.coding_agents import swe_bench
from attribution.readers.coding_agents.harness import NOTHING_ASKED
from attribution.readers.decode_and_parse import parse_strict
from attribution.readers.file_to_runs import Contents, Unlabelled
from attribution.readers.format_table import parts, side_files
from attribution.readers.formats.misstep_export import CASES
from attribution.readers.growing_logs import GrowingLogs
from attribution.readers.input_files import (
    File,
    ReadOptions,
    SideFileStamp,
    TooLargeError,
    as_file,
    full_path,
)
from attribution.readers.labels import Labels
from attribution.readers.outcomes import Outcomes, read_outcomes
from attribution.readers.tables import Table

NO_LOGS = "holds no agent logs. See docs/inputs.md for what can be read."
_OUTCOMES = "holds outcomes, not runs. Open it together with its runs, as their outcomes file (--outcomes)."
_MAY_HOLD_OUTCOMES = re.compile(rb"(?i)pass|score|reward|success|resolved|outcome|<testsuite|^PK")
_LARGEST_GUESSED_MB = 2
"""A larger file that is no log is not read again just to tell the user that it holds outcomes."""


class PythonValue(NamedTuple):
    """A log that a program holds: a list, a dict, a data frame or a framework's own objects."""

    value: Any
    source: str


class Skipped(NamedTuple):
    """A file in a folder that is not a log. It has a cause if it could be mistaken for one."""

    source: str
    cause: str | None = None


Log = str | Path | File | PythonValue | Run
"""What a user opens. A path can stand for many inputs."""
Input = File | PythonValue | Run | huggingface.DataSet | LogError
Item = Run | LogError | Skipped
"""What reading an input yields."""
_RawItem = Item | Unlabelled


class WorkerReadResult(NamedTuple):
    """One file's items from a worker, with the state that its reader gathered."""

    items: list[_RawItem]
    named: set[str]
    side_files: list[SideFileStamp]
    table: Table | None
    labels: dict[str, tuple[Labels, PurePath | None]]


def find_inputs(log: Log) -> list[Input]:
    if not isinstance(log, str | Path):
        return [log]
    if huggingface.is_address(log):
        return [huggingface.DataSet(str(log))]
    found = input_files.find_files(log)
    return [huggingface.DataSet(str(one), saved=True) if isinstance(one, Path) else one for one in found]


class Reader:
    """Reads inputs one by one. What cannot be read is yielded as an error, so that the others are still read."""

    def __init__(
        self,
        settings: Settings,
        options: ReadOptions,
        progress: Callable[[int, int], object] | None = None,
        growing: GrowingLogs | None = None,
    ) -> None:
        """Wrong options and an unreadable labels file raise here. `progress` gets the files done, of all."""
        self.settings, self.options, self.progress = settings, options, progress
        self.named: set[str] = set()
        """The sources of the files that the user named."""
        self.graded: set[str] = set()
        """The sources of the runs that a file of outcomes or a report added to."""
        self.contents = Contents(settings, options, growing)
        self.labels = Labels(options.labels, settings) if options.labels else None
        self._found_labels: dict[str, tuple[Labels, PurePath | None]] = {}
        self.side_files: set[str] = set()
        """The sources of the files that are no runs by themselves, members of archives too."""
        self._outcomes, self._reports = Outcomes(settings, options.experiment), Outcomes(settings, None)
        """The user's own file, and SWE-bench's reports that were found among the logs."""
        self._outcomes_file = as_file(options.outcomes) if options.outcomes else None
        if self._outcomes_file:
            self._outcomes.add(self._outcomes_file)
        self._done = self._total = 0

    def expect(self, inputs: Sequence[Input], known: Collection[str] = ()) -> None:
        """Before inputs are read, find those that belong to other logs: subagents' logs, labels and outcomes.

        The files at the `known` paths are none of these, and are not opened.
        """
        self._total += len(inputs)
        by_path = {PurePath(file.source): file for file in inputs if isinstance(file, File)}
        sides = side_files(by_path.keys())
        for owner, paths in parts(by_path).items():
            self.contents.parts[by_path[owner].source] = [by_path[path] for path in paths]
            sides.update(paths)
        for path, file in by_path.items():
            head = file.head() if path not in sides and file.path not in known and file.named_like_a_log else b""
            if path in sides or self._is_outcomes_file(file) or (self._total > 1 and self._add_report(file, head)):
                self.side_files.add(file.source)
            elif starts_like_agentrx_labels(head):
                with suppress(LogError):
                    scope = None if file.named else path.parent.parent
                    self._found_labels[file.source] = Labels(file, self.settings), scope

    def _is_outcomes_file(self, file: File) -> bool:
        given = self._outcomes_file
        if not (given and given.path and file.path and PurePath(given.path).name == PurePath(file.path).name):
            return False
        return full_path(given.path) == full_path(file.path)

    def _add_report(self, file: File, head: bytes) -> bool:
        if swe_bench.starts_like_a_report(head):
            with suppress(LogError):  # it is then read as a log, which reports what is wrong with it
                self._reports.add(file)
                return True
        return False

    @property
    def labels_stamp(self) -> str:
        """Changes with the files that may give a run a label or an outcome from outside its own log."""
        every = [self.labels, self._outcomes, self._reports, *(labels for labels, _ in self._found_labels.values())]
        return " ".join(labels.stamp for labels in every if labels)

    @property
    def table(self) -> Table | None:
        """The start of the last named table whose columns the user may want to map."""
        return self.contents.detectors[True].table_preview

    def report(self) -> list[str]:
        """Warnings about the rows of the labels and outcomes files that did not find one run, once all are read."""
        return [*(self.labels.report() if self.labels else ()), *self._outcomes.report()]

    def own_path(self, found: Input) -> str | None:
        """The path of a file on disk, unless it is only read as a part of other logs, or has parts of its own."""
        if isinstance(found, File) and found.source not in self.side_files and found.source not in self._found_labels:
            return None if found.source in self.contents.parts else found.path
        return None

    def read(self, found: Input) -> Iterator[Item]:
        return map(self._labelled, self._read(found))

    def read_in_worker(self, file: File) -> WorkerReadResult:
        """Labels are not applied: the launching process does that, in `merge`."""
        items = list(self._read(file))
        return WorkerReadResult(items, self.named, self.contents.side_files, self.table, self._found_labels)

    def merge(self, result: WorkerReadResult) -> Iterator[Item]:
        self.named |= result.named
        self.contents.side_files += result.side_files
        self._found_labels |= result.labels
        self.contents.detectors[True].table_preview = result.table or self.table
        self.count_done()
        return map(self._labelled, result.items)

    def count_done(self) -> None:
        self._done += 1
        if self.progress:
            self.progress(self._done, max(self._done, self._total))

    def _read(self, found: Input, limits: UnpackLimits | None = None, depth: int = 0) -> Iterator[_RawItem]:
        if isinstance(found, LogError | Run):
            yield found
        elif isinstance(found, PythonValue):
            yield from self.contents.of_value(found.value, found.source)
        elif isinstance(found, huggingface.DataSet):
            yield from self._data_set(found)
        elif found.source in self.side_files:
            pass  # it is read with the log that it belongs to
        elif found.source in self._found_labels and self._total > 1:
            yield from () if found.named else [Skipped(found.source)]
        elif found.named or (not found.is_pipe and found.may_be_a_log()):
            try:
                yield from self._file(found, limits, depth)
            except LogError as error:
                if isinstance(error, NotALogError) and error.cause != CASES and self._holds_outcomes(found):
                    yield NotALogError(found.source, _OUTCOMES) if found.named else Skipped(found.source, _OUTCOMES)
                else:
                    yield error if found.named else _in_a_folder(found, error)
        else:
            yield Skipped(found.source)
        self.count_done()

    def _holds_outcomes(self, file: File) -> bool:
        small = self.settings.model_copy(update={"max_file_mb": min(self.settings.max_file_mb, _LARGEST_GUESSED_MB)})
        with suppress(LogError):
            return bool(_MAY_HOLD_OUTCOMES.search(file.head()) and read_outcomes(file, small)[0])
        return False

    def _file(self, file: File, limits: UnpackLimits | None = None, depth: int = 0) -> Iterator[_RawItem]:
        """Raises what is wrong with the file as a whole. Its bytes are released before its runs are built."""
        limits = limits or UnpackLimits(file.source, self.settings)
        if not file.path:  # streaming opens it several times
            file = replace(file, open=partial(BytesIO, file.read(self.settings)), is_pipe=False)
        if (streamed := self.contents.streamed(file, limits)) is not None:
            return streamed
        data = file.read(self.settings)
        sha256 = hashlib.sha256(data).hexdigest()
        data, warnings = decompress(data, file.source, limits)
        archive = open_archive(data, file.source, limits)
        if archive and not _is_inspect_log(archive):
            limits.check_depth(depth + 1)
            return self._archive(file, archive, limits, depth + 1)
        if file.named:
            self.named.add(file.source)
        growing = self.contents.growing and self.contents.growing.of(file, len(data))
        with gc_paused():
            contents = archive or (growing.parse if growing else parse_strict)(data, file.source, self.settings) or data
        del data
        return self.contents.of_file(file, contents, sha256, warnings)

    def _archive(self, file: File, archive: Archive, limits: UnpackLimits, depth: int) -> Iterator[_RawItem]:
        members = input_files.virtual_folder(archive.members, f"{file.source}/", named=False)
        if len(members) == 1:
            members = [replace(members[0], named=file.named)]
        self.expect(members)
        holds_logs = False
        for member in members:
            for item in self._read(member, limits, depth):
                holds_logs |= not isinstance(item, Skipped)
                yield item
        if archive.error:
            raise archive.error
        if file.named and not holds_logs:
            raise NotALogError(file.source, NO_LOGS)

    def _data_set(self, data_set: huggingface.DataSet) -> Iterator[_RawItem]:
        try:
            for source, part in data_set.load(self.settings):
                if isinstance(part, Path):
                    yield from self._file(replace(input_files.on_disk(part), source=source))
                else:
                    yield from self.contents.of_table(part, source)
        except LogError as error:
            yield error

    def _labelled(self, item: _RawItem) -> Item:
        if not isinstance(item, Unlabelled):
            return item
        run = self._outcomes.join(self._reports.join(item.run, item.names), item.names)
        if run is not item.run:
            self.graded.add(run.source)
        label = self._label(item._replace(run=run))
        return with_label(run, label) if label else run

    def _label(self, found: Unlabelled) -> Label | None:
        """The labels file's, else that of AgentRx's files, else the log's own."""
        run = found.run
        if self.labels and (label := self.labels.assign(run, found.names)):
            return label
        for labels, scope in self._found_labels.values():
            applies = scope is None or (not found.label and PurePath(run.source).is_relative_to(scope))
            if applies and run.outcome != "succeeded" and (entry := labels.find(run, found.names)):
                # AgentRx ships its failed runs twice, and each should be scored once.
                return None if entry.runs else labels.assign(run, found.names)
        return found.label


def _is_inspect_log(archive: Archive) -> bool:
    names = archive.members
    return "_journal/start.json" in names or ("header.json" in names and any(n.startswith("samples/") for n in names))


def _in_a_folder(file: File, error: LogError) -> LogError | Skipped:
    """What is wrong with a file is an error only if its name promises a log."""
    if error.cause == NOTHING_ASKED:
        return Skipped(file.source)
    if file.named_like_a_log:
        return Skipped(file.source, error.cause) if isinstance(error, NotALogError) else error
    unread = isinstance(error, TooLargeError) or error.cause.startswith(("is cut off", "is a damaged", "cannot be"))
    return Skipped(file.source, error.cause if unread else None)
