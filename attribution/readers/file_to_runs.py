"""One log's contents to its runs, with the other files that its format asks for."""

import glob
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import PurePath
from typing import Any, NamedTuple

from attribution.core import Label, LogError, NotALogError, Run, Settings, clean, gc_paused
from attribution.readers import input_files
from attribution.readers.archives import Archive, UnpackLimits, read_unpacked, unpacked_size
from attribution.readers.builder.document import Document
from attribution.readers.builder.run import NO_STEPS, build_run
from attribution.readers.coding_agents import opencode
from attribution.readers.decode_and_parse import Parsed, decode, parse, unix_lines
from attribution.readers.detect import DetectedRun, Detections, Detector, mark_cut_off, reader_error
from attribution.readers.growing_logs import GrowingLogs
from attribution.readers.input_files import File, ReadOptions, SideFileStamp, TooLargeError, max_bytes, stamp_of
from attribution.readers.streaming import open_stream
from attribution.readers.tables import PROBE_ROWS, Table, as_json, is_frame, read_arrow
from attribution.readers.traces.otlp_binary import read_otlp


class Unlabelled(NamedTuple):
    """A run as its log gives it, before a label is chosen for it."""

    run: Run
    names: tuple[str, ...]
    """What the log itself calls it."""
    label: Label | None


RunsOrErrors = Iterator[Unlabelled | LogError]


class Contents:
    """Turns the bytes of one file, or one Python value, into runs."""

    def __init__(self, settings: Settings, options: ReadOptions, growing: GrowingLogs | None = None) -> None:
        self.settings, self.options, self.growing = settings, options, growing
        self.detectors = {named: Detector(options, named) for named in (True, False)}
        """By whether the user named the file."""
        self.side_files: list[SideFileStamp] = []
        """The other files on disk that the formats have asked for."""
        self.parts: dict[str, list[File]] = {}
        """By a log's source, the files that were opened with it and belong to it."""
        self._side_warnings: dict[str, dict[str, None]] = defaultdict(dict)
        """By a log's source, what is wrong with the other files that were read for it."""

    def of_file(self, file: File, contents: bytes | Parsed | Archive, sha256: str, warnings: list[str]) -> RunsOrErrors:
        """Raises what is wrong with the file as a whole."""
        self._side_warnings.pop(file.source, None)
        with gc_paused():
            found = self._find(file, contents, warnings)
        if len(found) == 1 and isinstance(found[0], NotALogError):
            raise found[0]
        return self._runs(found, file.source, sha256, warnings)

    def of_value(self, value: Any, source: str) -> RunsOrErrors:
        converted = as_json(value, source, self.settings)
        if is_frame(value):
            return self.of_table(Table(converted), source)
        return self._runs(self.detectors[True].in_value(Document(converted, source, self.settings)), source, "")

    def of_table(self, table: Table, source: str) -> RunsOrErrors:
        return self._runs(self.detectors[True].in_table(table, Document(None, source, self.settings)), source, "")

    def can_stream(self, file: File) -> bool:
        """Whether a file is large and starts with a whole run in each record."""
        return bool(open_stream(file, UnpackLimits(file.source, self.settings), self.detectors[file.named]))

    def streamed(self, file: File, limits: UnpackLimits) -> RunsOrErrors | None:
        """The runs of such a file, read one at a time. None for any other, which must be read whole."""
        if opencode.is_database(file):
            self._side_files(file, f"{glob.escape(PurePath(file.source).name)}-wal")  # it has the newest messages
            sessions = opencode.read_database(file, self.settings)
            return self._runs(self.detectors[True].in_each(sessions, self._empty_document(file)), file.source, "")
        warnings: list[str] = []
        stream = open_stream(file, limits, self.detectors[file.named])
        found = stream.runs(self._empty_document(file), warnings) if stream else None
        if found is None:
            return None
        with file.opened() as opened:
            sha256 = hashlib.file_digest(opened, "sha256").hexdigest()  # type: ignore[call-overload]
        return self._runs(found, file.source, sha256, warnings)

    def _empty_document(self, file: File, log: str | None = None) -> Document:
        """`log` is the source of the log that `file` is read for, if it is a side file."""
        log = log or file.source
        sides = partial(self._side_documents, log, file)
        parts = partial(self._documents, log, self.parts.get(file.source, []))
        return Document(None, file.source, self.settings, side_documents=sides, parts=parts)

    def _find(self, file: File, contents: bytes | Parsed | Archive, warnings: list[str]) -> Detections:
        """The runs in a file (an `Archive` is an Inspect log). Warnings on the whole file are added to `warnings`."""
        detector = self.detectors[file.named]
        document = self._empty_document(file)
        if isinstance(contents, Archive):
            return detector.in_value(replace(document, value=self._inspect_log(contents, warnings)))
        if isinstance(contents, Parsed):
            return self._in_parsed(contents, file, warnings)
        if start := read_arrow(contents, file.source, self.settings, max_rows=PROBE_ROWS):
            return detector.in_long_table(start, partial(read_arrow, contents, file.source, self.settings), document)
        if messages := read_otlp(contents, file.source, self.settings, warnings):
            return detector.in_value(replace(document, value=messages))
        text = decode(contents, file.source)
        if not (parsed := parse(text, file.source, self.settings)):
            found = detector.in_text(replace(document, text=text))
            mark_cut_off(found, warnings, None)
            return found
        del text  # it is as large as the file
        return self._in_parsed(parsed, file, warnings)

    def _in_parsed(self, parsed: Parsed, file: File, warnings: list[str]) -> Detections:
        found = self.detectors[file.named].in_value(replace(self._empty_document(file), value=parsed.value))
        warnings += parsed.warnings
        mark_cut_off(found, warnings, parsed.records)
        if parsed.error and all(map(_has_no_steps, found)):
            raise parsed.error
        return found

    def _inspect_log(self, archive: Archive, warnings: list[str]) -> dict[str, Any]:
        """Put the members of an Inspect `.eval` together, as its JSON log has them."""
        log, samples = {}, []
        header = "header.json" if "header.json" in archive.members else "_journal/start.json"
        for member in input_files.virtual_folder(archive.members, "", named=False):
            if member.source == header:
                log = self._document(member).record.raw
            elif member.source.startswith("samples/"):
                try:
                    samples.append(self._document(member).value)
                except LogError as error:
                    warnings.append(f"A sample was left out: {error}")
        return log | {"samples": samples}

    def _side_documents(self, log: str, file: File, pattern: str) -> list[Document]:
        return self._documents(log, self._side_files(file, pattern))

    def _side_files(self, file: File, pattern: str) -> list[File]:
        others = file.glob(pattern)
        if file.path:
            self.side_files.append(SideFileStamp(path=file.path, pattern=pattern, stamp=stamp_of(others)))
        return others

    def _documents(self, log: str, files: list[File]) -> list[Document]:
        sizes = accumulate(unpacked_size(file, self.settings) for file in files)
        if len(files) > 1 and any(size > max_bytes(self.settings) for size in sizes):
            others = f"is read with {len(files):,} other files, such as {files[0].source}"
            limit = f"the limit of {self.settings.max_file_mb:g} MB. Raise MISSTEP_MAX_FILE_MB to read it."
            raise TooLargeError(log, f"{others}, which together are larger than {limit}")
        documents = []
        for file in files:
            try:
                documents.append(self._document(file, log))
            except LogError as error:
                if _is_json(file) or not error.cause.startswith("is empty"):  # a quiet command's output is empty
                    self._side_warnings[log][f"A file of this run was left out: {error}"] = None
        return documents

    def _document(self, file: File, log: str | None = None) -> Document:
        data, faults = read_unpacked(file, self.settings)
        text = decode(data, file.source)
        parsed = parse(text, file.source, self.settings)
        if parsed and _is_json(file):  # other text may only start like JSON
            faults += parsed.warnings or ([parsed.error.cause] if parsed.error else [])
        if log:
            self._side_warnings[log] |= dict.fromkeys(f"{file.source}: {fault}" for fault in faults)
        document = replace(self._empty_document(file, log), original=text)
        return replace(document, value=parsed.value) if parsed else replace(document, text=unix_lines(text))

    def _runs(
        self, found: Iterable[DetectedRun | LogError], source: str, sha256: str, warnings: Sequence[str] = ()
    ) -> RunsOrErrors:
        is_alone = isinstance(found, list) and len(found) == 1
        growing = self.growing.get(source) if self.growing and is_alone else None
        build = growing.build if growing else build_run
        for number, item in enumerate(found, 1):
            suffix = "" if is_alone else f"#{number}"
            if isinstance(item, LogError):
                error = type(item)(source + suffix, item.cause)
                error.__cause__ = item.__cause__
                yield error
                continue
            item.builder.warnings.update([*warnings, *self._side_warnings.get(source, ())])
            try:
                with gc_paused():
                    run = build(item.builder, source + suffix, item.format, self.settings)
            except LogError as error:
                yield error
            except (TypeError, ValueError) as error:
                yield reader_error(source + suffix, item.format, error)
            else:
                format = item.table if item.table and item.format == "plain" else item.format
                origin = {"format": format, "system": clean(self.options.system or run.system)}
                run = run.model_copy(update=origin | {"fingerprint": sha256 and f"{sha256[:24]}#{number}"})
                yield Unlabelled(run, item.names, item.builder.label)


def _is_json(file: File) -> bool:
    return not {".json", ".jsonl"}.isdisjoint(PurePath(file.source).suffixes)


def _has_no_steps(item: DetectedRun | LogError) -> bool:
    if isinstance(item, DetectedRun):
        return not item.builder.steps
    return isinstance(item, NotALogError) or item.cause == NO_STEPS
