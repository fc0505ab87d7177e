"""One log's contents to its runs."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from attribution.core import LogError, NotALogError, Settings, clean, without_collection
from attribution.readers import streaming
from attribution.readers.decoding.archives import Archive, Unpacking, decompress
from attribution.readers.decoding.objects import as_json, is_frame
from attribution.readers.decoding.parse import Parsed, parse
from attribution.readers.decoding.tables import PROBE_ROWS, Table, read_arrow
from attribution.readers.decoding.text import decode, unix_lines
from attribution.readers.detection.claims import Findings, Found, reader_error
from attribution.readers.detection.detector import Detector
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.finish import NO_STEPS, finish
from attribution.readers.fields import Record
from attribution.readers.files import File, folder_of
from attribution.readers.items import Raw, Unlabelled
from attribution.readers.options import ReadOptions
from attribution.readers.receipts import Glance, stamp_of


class Contents:
    def __init__(self, settings: Settings, options: ReadOptions) -> None:
        self.settings, self.options = settings, options
        self.detectors = {named: Detector(options, named) for named in (True, False)}
        """By whether the user named the file."""
        self.glances: list[Glance] = []
        """Each look at the files beside one on disk."""

    def of_file(self, file: File, contents: bytes | Archive, fingerprint: str, warnings: list[str]) -> Iterator[Raw]:
        """Raises what is wrong with the file as a whole."""
        with without_collection():
            found = self._find(file, contents, warnings)
        if len(found) == 1 and isinstance(found[0], NotALogError):
            raise found[0]
        return self._runs(found, file.source, fingerprint, warnings)

    def of_value(self, value: Any, source: str) -> Iterator[Raw]:
        converted = as_json(value, source, self.settings)
        if is_frame(value):
            return self.of_table(Table(converted), source)
        return self._runs(self.detectors[True].in_value(Document(converted, source, self.settings)), source, "")

    def of_table(self, table: Table, source: str) -> Iterator[Raw]:
        return self._runs(self.detectors[True].in_table(table, Document(None, source, self.settings)), source, "")

    def streams(self, file: File) -> bool:
        """Whether a file is large and starts with a whole run in each line or row."""
        start = streaming.first_records(file, self.settings)
        document = Document(None, file.source, self.settings)
        return bool(start and Detector(self.options, file.named).finds_a_run_in_each(start, document))

    def streamed(self, file: File) -> Iterator[Raw] | None:
        """The runs of such a file, read one at a time. None for any other, which must be read whole."""
        records = streaming.all_records(file, self.settings) if self.streams(file) else None
        if not records:
            return None
        found = self.detectors[file.named].in_each(records.values, self._blank(file))
        return self._runs(found, file.source, fingerprint_of(streaming.chunks(file)), records.warnings)

    def _blank(self, file: File) -> Document:
        return Document(None, file.source, self.settings, beside=partial(self._beside, file))

    def _find(self, file: File, contents: bytes | Archive, warnings: list[str]) -> Findings:
        """The runs in a file that is no plain archive. `warnings` takes those about the file as a whole."""
        detector = self.detectors[file.named]
        document = self._blank(file)
        if isinstance(contents, Archive):
            parsed = self._inspect_log(contents)
        elif start := read_arrow(contents, file.source, self.settings, most_rows=PROBE_ROWS):
            return detector.in_long_table(start, partial(read_arrow, contents, file.source, self.settings), document)
        else:
            text = decode(contents, file.source)
            if not (values := parse(text, file.source, self.settings)):
                return detector.in_text(replace(document, text=text))
            parsed = values
            del text  # it is as large as the file
        found = detector.in_value(replace(document, value=parsed.value))
        warnings += parsed.warnings
        if parsed.damage and all(map(_is_nothing, found)):
            raise parsed.damage
        return found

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

    def _runs(
        self, found: Iterable[Found | LogError], source: str, fingerprint: str, warnings: Sequence[str] = ()
    ) -> Iterator[Raw]:
        is_alone = isinstance(found, list) and len(found) == 1
        for number, item in enumerate(found, 1):
            suffix = "" if is_alone else f"#{number}"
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
                yield Unlabelled(run, item.names, item.draft.label)


def fingerprint_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:24]


def _is_nothing(item: Found | LogError) -> bool:
    return not item.draft.rows if isinstance(item, Found) else isinstance(item, NotALogError) or item.cause == NO_STEPS
