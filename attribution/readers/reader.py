"""Files, archives, data sets and Python values to runs."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

from attribution.core import Label, LogError, NotALogError, Run, Settings, Spread, clean, parcels, without_collection
from attribution.readers import hub
from attribution.readers.decoding.archives import Archive, Unpacking, decompress, open_archive
from attribution.readers.decoding.objects import as_json, is_frame
from attribution.readers.decoding.parse import Parsed, parse
from attribution.readers.decoding.tables import PROBE_ROWS, Table, read_arrow
from attribution.readers.decoding.text import decode, unix_lines
from attribution.readers.detection.claims import Findings, Found, reader_error
from attribution.readers.detection.detector import Detector
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.finish import NO_STEPS, finish, with_label
from attribution.readers.fields import Record
from attribution.readers.files import File, as_file, find_files, folder_of, on_disk
from attribution.readers.formats import side_files
from attribution.readers.labelled import agentrx
from attribution.readers.labels import Labels
from attribution.readers.limits import TooLargeError
from attribution.readers.options import ReadOptions
from attribution.readers.receipts import Glance, stamp_of, status

NO_LOGS = "holds no agent logs. See docs/formats.md for what can be read."
_MOST_SENT = 64 << 20
"""The runs of a larger file would all have to come back from a worker at once, so it is read here."""


@dataclass(frozen=True)
class Skipped:
    """A file in a folder that is plainly not a log. One that could be taken for a log has a cause."""

    source: str
    cause: str | None = None


Input = File | hub.DataSet | LogError
Item = Run | LogError | Skipped


@dataclass(frozen=True)
class _Unlabelled:
    """A run before the labels files have had their say."""

    run: Run
    names: tuple[str, ...]
    """What the log itself calls it."""
    label: Label | None


_Raw = _Unlabelled | LogError | Skipped


@dataclass(frozen=True)
class _Apart:
    """What a worker made of one file, and what its own reader noted on the way."""

    items: list[_Raw]
    named: set[str]
    glances: list[Glance]
    table: Table | None
    labels: dict[str, tuple[Labels, PurePath | None]]


def find_inputs(path: str | Path | File) -> list[Input]:
    if isinstance(path, File):
        return [path]
    if hub.is_address(path):
        return [hub.DataSet(str(path))]
    return [hub.DataSet(str(found), saved=True) if isinstance(found, Path) else found for found in find_files(path)]


class Reader:
    """One reading of some inputs. What cannot be read is yielded as an error, and the rest go on."""

    def __init__(
        self, settings: Settings, options: ReadOptions, progress: Callable[[int, int], object] | None = None
    ) -> None:
        """Wrong options and an unreadable labels file raise here. `progress` gets the files done, of all."""
        self.settings, self.options, self.progress = settings, options, progress
        self.named: set[str] = set()
        """The sources of the files that the user named."""
        self.glances: list[Glance] = []
        """Each look at the files beside one on disk."""
        self._detectors = {named: Detector(options, named) for named in (True, False)}
        self._labels = Labels(as_file(options.labels), settings) if options.labels else None
        self._found_labels: dict[str, tuple[Labels, PurePath | None]] = {}
        self._side_files: set[str] = set()
        self._done = self._total = 0

    def expect(self, inputs: Sequence[Input], known: Collection[str] = ()) -> None:
        """Look over inputs that are about to be read, for files that belong to others: subagents' logs, and labels.

        The files at the `known` paths are not labels, and are not opened.
        """
        self._total += len(inputs)
        files = {PurePath(file.source): file for file in inputs if isinstance(file, File)}
        sides = side_files(files.keys())
        for path, file in files.items():
            if path in sides:
                self._side_files.add(file.source)
            elif file.path not in known and file.named_like_a_log and agentrx.starts_like_labels(file.head()):
                with suppress(LogError):
                    scope = None if file.named else path.parent.parent
                    self._found_labels[file.source] = Labels(file, self.settings), scope

    @property
    def labels_stamp(self) -> str:
        """Changes with the files that may give a run a label from outside its own log."""
        every = [self._labels, *(labels for labels, _ in self._found_labels.values())]
        return " ".join(labels.stamp for labels in every if labels)

    def stands_alone(self, file: File) -> bool:
        return file.source not in self._side_files and file.source not in self._found_labels

    def read(self, found: Input) -> Iterator[Item]:
        return map(self._labelled, self._read(found))

    def read_each(self, inputs: Sequence[Input], spread: Spread | None) -> Iterator[Iterator[Item]]:
        """The items of each input in turn. Workers read ahead the ordinary files, if they see them too."""
        sent = dict(self._sendable(inputs)) if spread else {}
        options = replace(self.options, labels=None)
        shares = parcels(sent.values(), lambda pair: pair[1][0])
        tasks = (partial(_read_apart, share, self.settings.for_workers(), options) for share in shares)
        results = chain.from_iterable(spread(tasks) if spread else ())
        for number, found in enumerate(inputs):
            apart = next(results) if number in sent else None
            yield self._take_over(apart) if apart else self.read(found)

    def count_done(self) -> None:
        self._done += 1
        if self.progress:
            self.progress(self._done, max(self._done, self._total))

    def _sendable(self, inputs: Sequence[Input]) -> Iterator[tuple[int, tuple[File, tuple[int, ...]]]]:
        for number, file in enumerate(inputs):
            if isinstance(file, File) and file.path and self.stands_alone(file) and not file.named_like_an_archive:
                size_and_date = (status(file.path) or ())[:2]
                if size_and_date and size_and_date[0] <= _MOST_SENT:
                    yield number, (file, size_and_date)

    def _take_over(self, apart: _Apart) -> Iterator[Item]:
        self.named |= apart.named
        self.glances += apart.glances
        self._found_labels |= apart.labels
        self._detectors[True].mappable = apart.table or self.table
        self.count_done()
        return map(self._labelled, apart.items)

    def _read(self, found: Input, unpacking: Unpacking | None = None, depth: int = 0) -> Iterator[_Raw]:
        if isinstance(found, LogError):
            yield found
        elif isinstance(found, hub.DataSet):
            yield from self._data_set(found)
        elif found.source in self._side_files:
            pass  # its parent's reader takes it in
        elif found.source in self._found_labels and self._total > 1:
            yield from () if found.named else [Skipped(found.source)]
        elif found.named or (not found.once and found.may_be_a_log()):
            try:
                yield from self._file(found, unpacking or Unpacking(found.source, self.settings), depth)
            except LogError as error:
                yield error if found.named else _in_a_folder(found, error)
        else:
            yield Skipped(found.source)
        self.count_done()

    def read_value(self, value: Any, source: str) -> Iterator[Item]:
        """Read what a Python program holds."""
        document, detector = (
            Document(as_json(value, source, self.settings), source, self.settings),
            self._detectors[True],
        )
        found = detector.in_table(Table(document.value), document) if is_frame(value) else detector.in_value(document)
        return map(self._labelled, self._runs(found, source, ""))

    def report(self) -> list[str]:
        """Tell of rows in the labels file that matched no run, or several."""
        return self._labels.report() if self._labels else []

    @property
    def table(self) -> Table | None:
        """The start of the last named table whose columns the user may want to map."""
        return self._detectors[True].mappable

    def _file(self, file: File, unpacking: Unpacking, depth: int) -> Iterator[_Raw]:
        """Raises what is wrong with the file as a whole."""
        data = file.read(self.settings)
        fingerprint = hashlib.sha256(data).hexdigest()[:24]
        data, warnings = decompress(data, file.source, unpacking)
        archive = open_archive(data, file.source, unpacking)
        if archive and not _is_inspect_log(archive):
            unpacking.check_depth(depth + 1)
            yield from self._archive(file, archive, unpacking, depth + 1)
            return
        if file.named:
            self.named.add(file.source)
        with without_collection():
            found = self._find(file, archive or data, warnings)
        if len(found) == 1 and isinstance(found[0], NotALogError):
            raise found[0]
        yield from self._runs(found, file.source, fingerprint, warnings)

    def _find(self, file: File, contents: bytes | Archive, warnings: list[str]) -> Findings:
        """The runs in a file that is no plain archive. `warnings` takes those about the file as a whole."""
        detector = self._detectors[file.named]
        document = Document(None, file.source, self.settings, beside=partial(self._beside, file))
        if isinstance(contents, Archive):
            parsed: Parsed | None = self._inspect_log(contents)
        elif start := read_arrow(contents, file.source, self.settings, most_rows=PROBE_ROWS):
            return detector.in_long_table(start, partial(read_arrow, contents, file.source, self.settings), document)
        else:
            text = decode(contents, file.source)
            parsed = parse(text, file.source, self.settings)
        if not parsed:
            return detector.in_text(replace(document, text=text))
        found = detector.in_value(replace(document, value=parsed.value))
        warnings += parsed.warnings
        if parsed.damage and all(map(_is_nothing, found)):
            raise parsed.damage
        return found

    def _archive(self, file: File, archive: Archive, unpacking: Unpacking, depth: int) -> Iterator[_Raw]:
        members = folder_of(archive.members, f"{file.source}/", named=False)
        if len(members) == 1:
            members = [replace(members[0], named=file.named)]
        self.expect(members)
        holds_logs = False
        for member in members:
            for item in self._read(member, unpacking, depth):
                holds_logs |= not isinstance(item, Skipped)
                yield item
        if archive.damage:
            raise archive.damage
        if file.named and not holds_logs:
            raise NotALogError(file.source, NO_LOGS)

    def _inspect_log(self, archive: Archive) -> Parsed:
        """Put the members of an Inspect `.eval` together, as its JSON log has them."""
        log: Parsed = Parsed({})
        samples = []
        header = "header.json" if "header.json" in archive.members else "_journal/start.json"
        for member in folder_of(archive.members, "", named=False):
            if member.source == header:
                log.value = Record(self._document(member).value).raw
            elif member.source.startswith("samples/"):
                try:
                    samples.append(self._document(member).value)
                except LogError as error:
                    log.warnings.append(f"A sample was left out: {error}")
        log.value = log.value | {"samples": samples}
        return log

    def _data_set(self, data_set: hub.DataSet) -> Iterator[_Raw]:
        try:
            for source, part in data_set.load(self.settings):
                if isinstance(part, Path):
                    yield from self._file(replace(on_disk(part), source=source), Unpacking(source, self.settings), 0)
                else:
                    found = self._detectors[True].in_table(part, Document(None, source, self.settings))
                    yield from self._runs(found, source, "")
        except LogError as error:
            yield error

    def _beside(self, file: File, pattern: str) -> list[Document]:
        documents, others = [], file.beside(pattern)
        if file.path:
            self.glances.append(Glance(path=file.path, pattern=pattern, stamp=stamp_of(others)))
        for other in others:
            with suppress(LogError):
                documents.append(self._document(other))
        return documents

    def _document(self, file: File) -> Document:
        data, _ = decompress(file.read(self.settings), file.source, Unpacking(file.source, self.settings))
        text = decode(data, file.source)
        parsed = parse(text, file.source, self.settings)
        value, beside = parsed and parsed.value, partial(self._beside, file)
        return Document(value, file.source, self.settings, None if parsed else unix_lines(text), beside)

    def _runs(self, found: Findings, source: str, fingerprint: str, warnings: Sequence[str] = ()) -> Iterator[_Raw]:
        for number, item in enumerate(found, 1):
            suffix = f"#{number}" if len(found) > 1 else ""
            if isinstance(item, LogError):
                error = type(item)(source + suffix, item.cause)
                error.__cause__ = item.__cause__
                yield error
                continue
            item.draft.warnings.update(warnings)
            try:
                with without_collection():
                    run = finish(item.draft, source + suffix, item.format, self.settings)
            except LogError as error:
                yield error
            except (TypeError, ValueError) as error:
                yield reader_error(source + suffix, item.format, error)
            else:
                format = item.table if item.table and item.format == "plain" else item.format
                told = {"format": format, "system": clean(self.options.system or run.system)}
                run = run.model_copy(update=told | {"fingerprint": fingerprint and f"{fingerprint}#{number}"})
                yield _Unlabelled(run, item.names, item.draft.label)

    def _labelled(self, item: _Raw) -> Item:
        if not isinstance(item, _Unlabelled):
            return item
        label = self._label(item)
        return with_label(item.run, label) if label else item.run

    def _label(self, found: _Unlabelled) -> Label | None:
        """The labels file's, else that of AgentRx's files, else the log's own."""
        run = found.run
        if self._labels and (label := self._labels.take(run, found.names)):
            return label
        for labels, scope in self._found_labels.values():
            applies = scope is None or (not found.label and PurePath(run.source).is_relative_to(scope))
            if applies and run.outcome != "succeeded" and (entry := labels.find(run, found.names)):
                # AgentRx ships its failed runs twice, and each should be scored once.
                return None if entry.runs else labels.take(run, found.names)
        return found.label


def _read_apart(
    files: Iterable[tuple[File, tuple[int, ...]]], settings: Settings, options: ReadOptions
) -> list[_Apart | None]:
    """In a worker. None stands for a file that it does not see with the size and date given."""
    read: list[_Apart | None] = []
    for file, size_and_date in files:
        if (status(file.path or "") or ())[:2] == size_and_date:
            reader = Reader(settings, options)
            items = list(reader._read(file))
            read.append(_Apart(items, reader.named, reader.glances, reader.table, reader._found_labels))
        else:
            read.append(None)
    return read


def _is_inspect_log(archive: Archive) -> bool:
    names = archive.members
    return "_journal/start.json" in names or ("header.json" in names and any(n.startswith("samples/") for n in names))


def _is_nothing(item: Found | LogError) -> bool:
    return not item.draft.rows if isinstance(item, Found) else isinstance(item, NotALogError) or item.cause == NO_STEPS


def _in_a_folder(file: File, error: LogError) -> LogError | Skipped:
    """What is wrong with a file is an error only if its name promises a log."""
    if file.named_like_a_log:
        return Skipped(file.source, error.cause) if isinstance(error, NotALogError) else error
    unread = isinstance(error, TooLargeError) or error.cause.startswith(("is cut off", "is a damaged", "cannot be"))
    return Skipped(file.source, error.cause if unread else None)
