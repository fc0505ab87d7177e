"""Reading a large file of many runs a few at a time: JSON Lines, a JSON list, an object around one, or Parquet.

The result is that of reading the file whole. So the file is first checked from start to end, and one that needs the
lenient parser, or whose records are not each a run, is left to be read whole.
"""

import codecs
import json
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from attribution.core import LogError, Settings
from attribution.readers.archives import UnpackLimits, unpacked_parts
from attribution.readers.builder.document import Document
from attribution.readers.columns import has_run_rows
from attribution.readers.decode_and_parse import CUT_OFF, JSON_DECODER, line_values, parse, parse_line
from attribution.readers.detect import DetectedRun, Detector, Wrapper, mark_cut_off
from attribution.readers.input_files import File, bytes_left, check_nesting, check_size, explain_errors, nesting_error
from attribution.readers.tables import PARQUET_MAGIC, Table, parquet_rows

SMALLEST_FILE = 256 << 10
"""For JSON Lines and Parquet, in bytes once unpacked."""
SMALLEST_LIST = 16 << 20
"""For other JSON, which is quicker to read whole."""
READ_AHEAD = 256 << 10

_FIRST_RECORDS = 20
_FURTHEST_LIST = 8 << 20
"""An object that has no list of runs in this many characters is taken to be one long run."""
_LONGEST_TOKEN = 32
"""Closer than this to the end of the text in memory, a number or a word such as `false` may go on."""

_SPACE = re.compile(r"[ \t\r\n]*")
_COMMA = re.compile(r",[ \t\r\n]*|[ \t\r\n]*\Z")
_COLON = re.compile(r"[ \t\r\n]*:(?:[ \t\r\n]*(?P<list>\[))?")
_LIST_START = re.compile(r"[ \t\r\n]*\[(?=[ \t\r\n]*\{)")
_LIST_END = re.compile(r"[ \t\r\n]*\]")
_OBJECT_START = re.compile(r"[ \t\r\n]*\{")
_OBJECT_END = re.compile(r"[ \t\r\n]*\}")
_END = re.compile(r"[ \t\r\n]*\Z")
_NEARLY_BLANK = re.compile(r"\s*+\S?\s*+\Z")


def open_stream(file: File, limits: UnpackLimits, detector: Detector) -> "RecordStream | None":
    """None unless the file is large, and starts with a whole run in each record. Reading it whole reports any fault."""
    stream = RecordStream(file, limits, detector)
    with suppress(ValueError, RecursionError):
        if stream.is_large():
            stream.start = list(islice(stream.records(most=_FIRST_RECORDS), _FIRST_RECORDS))
            if len(stream.start) == _FIRST_RECORDS and stream.starts_with_runs():
                return stream
    return None


class RecordStream:
    """A file's records. Each call of `records` reads the file again, and fills in what it finds around them."""

    def __init__(self, file: File, limits: UnpackLimits, detector: Detector) -> None:
        self._file, self._limits, self._settings = file, limits, limits.settings
        self._detector = detector
        self._is_parquet = file.head().startswith(PARQUET_MAGIC)
        self._has_broken_lines = False
        self._unpacked = limits.size
        self._wrapper: Wrapper | None = None
        self._warnings: list[str] = []
        self._ends_inside_a_record = False
        self.start: list[Any] = []

    def is_large(self) -> bool:
        size, has_rows = 0, self._is_parquet
        for part in self._bytes([]):
            has_rows = has_rows or (size < SMALLEST_FILE and b"\n{" in part)
            size += len(part)
            if size >= (SMALLEST_FILE if has_rows else SMALLEST_LIST):
                return True
        return False

    def starts_with_runs(self) -> bool:
        start = Table(self.start, "parquet") if self._is_parquet else self.start
        document = Document(None, self._file.source, self._settings)
        detector = copy(self._detector)  # it keeps a preview of the last table that it saw
        return detector.finds_a_run_in_each(start, document, self._wrapper)

    def runs(self, document: Document, warnings: list[str]) -> Iterator[DetectedRun | LogError] | None:
        """None if the file must be read whole after all. It is checked first, as every run gets the `warnings`."""
        if self._is_parquet:
            return self._detector.in_each(self.records(), document)
        wrapper_at_the_start = self._wrapper  # it lacks the fields that follow the list
        try:
            number = self._count()
        except LogError:
            raise
        except RecursionError:
            raise nesting_error(self._file.source, self._settings) from None
        except ValueError:
            return None
        if not number or (self._wrapper != wrapper_at_the_start and not self.starts_with_runs()):
            return None
        self._limits.size = self._unpacked
        warnings += self._warnings
        found = self._detector.in_each(self._checked_records(number), document, self._wrapper)
        return _with_cut_off_marked(found, warnings, None if self._ends_inside_a_record else number)

    def records(self, most: int | None = None) -> Iterator[Any]:
        """Raises `ValueError` where the file is not strict JSON of a layout that can be streamed."""
        if self._is_parquet:
            return parquet_rows(self._file.opened, self._file.source, self._settings, most)
        self._wrapper, self._warnings = None, []
        return self._lines() if self._has_broken_lines else self._json()

    def _count(self) -> int:
        number = 0
        try:
            for record in self.records():
                inside = [[record]] if self._wrapper else [record]
                check_nesting(inside, self._file.source, self._settings)
                number += 1
        except _BrokenLineError:
            self._has_broken_lines = True
            return self._count()
        check_nesting(self._wrapper and self._wrapper.fields, self._file.source, self._settings)
        return number

    def _checked_records(self, number: int) -> Iterator[Any]:
        """A log that is still being written is read as far as it was checked."""
        self._limits = UnpackLimits(self._limits.source, self._settings)  # its size has been counted
        changed = "changed while it was being read. Open it again."
        with explain_errors(self._file.source, lambda _: changed, ValueError, RecursionError):
            for record in islice(self.records(), number):
                yield record
                number -= 1
            if number:
                raise ValueError("fewer records than were counted")

    def _bytes(self, warnings: list[str]) -> Iterator[bytes]:
        limits = replace(self._limits)
        with self._file.opened() as stream:
            check_size(bytes_left(stream), self._file.source, self._settings)
            yield from unpacked_parts(stream, self._file.source, limits, warnings)
        self._unpacked = limits.size

    def _text(self) -> Iterator[str]:
        parts = self._bytes(self._warnings)
        first = next(parts, b"")
        decoder = codecs.getincrementaldecoder(json.detect_encoding(first))()
        yield from map(decoder.decode, chain([first], parts))
        decoder.errors = "replace"  # the last character may be cut in two
        yield decoder.decode(b"", final=True)

    def _lines(self) -> Iterator[Any]:
        lines = _split_lines(self._text())
        first = next(lines)
        if parse_line(first) is None:
            raise ValueError("not JSON Lines")
        return line_values(chain([first], lines), self._warnings)

    def _json(self) -> Iterator[Any]:
        scanner = _Scanner(self._text())
        if scanner.skip(_LIST_START):
            yield from self._list_of_runs(scanner, scanner.items())
        elif scanner.skip(_OBJECT_START):
            yield from self._in_object(scanner)
            if not self._wrapper:
                scanner = _Scanner(self._text())
                yield from scanner.values()
        if not scanner.skip(_END):
            raise ValueError("not a list or an object")

    def _in_object(self, scanner: "_Scanner") -> Iterator[Any]:
        """The items of the object's first long list of runs, if it has one."""
        fields: dict[str, Any] = {}
        scanner.most = _FURTHEST_LIST
        while not scanner.skip(_OBJECT_END):
            key, colon = scanner.value(_COMMA if fields else _SPACE), scanner.skip(_COLON)
            if not colon or not isinstance(key, str) or key in fields:
                raise ValueError("not a new key")
            if not colon["list"]:
                fields[key] = scanner.value(_SPACE)
                continue
            items = scanner.items()
            start = list(islice(items, 1))
            if not self._wrapper and has_run_rows(start):
                scanner.most = None
                start += islice(items, _FIRST_RECORDS - 1)
            if len(start) < _FIRST_RECORDS:
                fields[key] = [*start, *items]
                continue
            fields[key], self._wrapper = [], Wrapper(fields, key)
            if (yield from self._list_of_runs(scanner, chain(start, items))):
                return

    def _list_of_runs(self, scanner: "_Scanner", items: Iterator[Any]) -> Generator[Any, None, bool]:
        """Returns whether the list is cut off."""
        item = None
        try:
            for item in items:
                yield item
        except _CutOffError:
            if not isinstance(item, dict):
                raise
            line, rest = scanner.take_rest()
            unfinished = _last_item(rest, self._settings)
            self._warnings.append(CUT_OFF.format(line))
            self._ends_inside_a_record = bool(unfinished)
            yield from unfinished
            return True
        return False


class _CutOffError(ValueError):
    """The text ends inside a value."""


class _BrokenLineError(ValueError):
    """One of several values in a row is not strict JSON."""


class _Scanner:
    """Takes one JSON value after another from text that comes in parts."""

    def __init__(self, parts: Iterator[str]) -> None:
        self._parts, self._text, self._position = parts, "", 0
        self._line, self._size = 1, 0
        self.most: int | None = None
        """How many characters to read before giving up."""

    def skip(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past the pattern, if it comes next."""
        found = self._match(pattern)
        self._position = found.end() if found else self._position
        return found

    def value(self, before: re.Pattern[str]) -> Any:
        while found := self._match(before):
            near_the_end = len(self._text) - _LONGEST_TOKEN
            try:
                value, end = JSON_DECODER.raw_decode(self._text, found.end())
            except json.JSONDecodeError as error:
                if error.pos < near_the_end and not error.msg.startswith("Unterminated string"):
                    raise
                if not self._read_more():
                    raise _CutOffError from None
            else:
                if end < near_the_end or not self._read_more():
                    self._position = end
                    return value
        raise ValueError("no comma")

    def items(self) -> Iterator[Any]:
        """Of the list whose opening bracket was just skipped."""
        before = _SPACE
        while not self.skip(_LIST_END):
            yield self.value(before)
            before = _COMMA

    def values(self) -> Iterator[Any]:
        try:
            while not self.skip(_END):
                yield self.value(_SPACE)
        except (json.JSONDecodeError, _CutOffError):
            raise _BrokenLineError from None

    def take_rest(self) -> tuple[int, str]:
        """Once all has been read: the number of the last line, and the text after the last whole value."""
        rest = self._text[self._position :].rstrip("\x00")
        line = self._line + (self._text[: self._position] + rest).rstrip().count("\n")
        self._position = len(self._text)
        return line, rest

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """The patterns look at no more than two characters that are not white space."""
        while _NEARLY_BLANK.match(self._text, self._position) and self._read_more():
            pass
        return pattern.match(self._text, self._position)

    def _read_more(self) -> bool:
        """At least as much as is left over, so that a long value is parsed only a few times."""
        if self.most and self._size > self.most:
            raise ValueError("too far")
        parts, size, wanted = [], 0, max(READ_AHEAD, len(self._text) - self._position)
        while size < wanted and (part := next(self._parts, None)) is not None:
            parts.append(part)
            size += len(part)
        if size:
            self._line += self._text.count("\n", 0, self._position)
            self._text, self._position = "".join([self._text[self._position :], *parts]), 0
            self._size += size
        return bool(size)


def _last_item(rest: str, settings: Settings) -> list[Any]:
    """What reading the whole file keeps of the unfinished item that ends a list: nothing, or its whole steps."""
    with suppress(LogError):
        if (parsed := parse("[\n{}" + rest, "", settings)) and parsed.warnings and parsed.value[0] == {}:
            return list(parsed.value[1:])
    raise ValueError("damaged, and not cut off")


def _split_lines(parts: Iterator[str]) -> Iterator[str]:
    unfinished: list[str] = []
    for part in parts:
        *lines, last = part.split("\n")
        for line in lines:
            yield "".join([*unfinished, line])
            unfinished = []
        unfinished.append(last)
    yield "".join(unfinished).rstrip("\x00")


def _with_cut_off_marked(
    found: Iterator[DetectedRun | LogError], warnings: list[str], records: int | None
) -> Iterator[DetectedRun | LogError]:
    last, number = next(found), 1
    for following in found:
        yield last
        last, number = following, number + 1
    mark_cut_off([last], warnings, 1 if number == records else None)
    yield last
