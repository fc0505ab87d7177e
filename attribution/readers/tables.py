"""CSV, TSV, Excel, Parquet and Arrow files, data frames and other Python objects, as rows and JSON values."""

import csv
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import partial
from io import BytesIO, StringIO
from itertools import accumulate, islice
from typing import Any
from uuid import UUID
from zipfile import ZipFile

from attribution.core import LogError, Settings, listing, one_line
from attribution.readers.archives import UnpackLimits
from attribution.readers.builder.conversation import is_message
from attribution.readers.decode_and_parse import decode, parse, parse_lines
from attribution.readers.fields import Record
from attribution.readers.input_files import Opener, check_size, explain_errors, nesting_error

PARQUET_MAGIC = b"PAR1"
PROBE_ROWS = 512
"""Enough of a table to tell whether it is a log, and to preview it."""
RUN_HEADINGS = ("run", "run_id", "id", "source", "file", "file_name", "path", "log", "trajectory_id")
"""Of the column that names the run, in a table of labels or outcomes."""

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_DELIMITERS = ",;\t|"
_ONE_COLUMN = re.compile(r'"?\w{1,40}"?\r?\n"\[\{')
_MARKDOWN = re.compile(r"\s*+\|.*\n[ \t]*+\|[ :]*+-[-:| ]*+\r?\n")
_NOT_A_HEADING = re.compile(r"""\n|\{\s*["']""")
"""A line break, or the start of an object: split at its commas, a line of JSON has keys that look like headings."""
_CUT_OFF = "The file is cut off in line {:,}, inside a row. The rows before that one were read."
_BATCH_ROWS = 256
_BATCH_BYTES = 4 << 20
_SENTINEL = "\x01"
_EXPORT_COLUMN = "misstep"
"""The first column of our own exports, in which an apostrophe keeps a cell from being taken for a formula."""

csv.field_size_limit(2**31 - 1)  # a cell can hold a whole run


@dataclass
class Table:
    rows: list[dict[str, Any]]
    kind: str = "table"
    """`csv` or `parquet` for a file."""
    warnings: list[str] = field(default_factory=list)
    crlf: bool = False
    """Every line of the file ends in CRLF, even those inside cells."""
    is_complete: bool = True
    """False if only the first rows were asked for, and there may be more."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows[:PROBE_ROWS] for column in row))


def read_rows(data: bytes, source: str, settings: Settings, headings: Sequence[str]) -> list[Record]:
    """A table of labels or outcomes, from CSV, Excel, JSON, JSON Lines or Parquet.

    `headings` tell the header from a title, and the right sheet.
    """

    def score_header(cells: list[str]) -> int:
        return sum(map(Record(dict.fromkeys(cells)).has, headings))

    if data.startswith(_OLD_EXCEL):
        raise LogError(source, "is an .xls file, or has a password. Save it as .xlsx or CSV, with no password.")
    if data.startswith(b"PK"):
        sheets = filter(None, (read_csv(text, score_header) for text in _sheets_as_csv(data, source, settings)))
        table = max(sheets, key=lambda sheet: min(2, score_header(sheet.columns)), default=None)
    elif not (table := read_arrow(data, source, settings)):
        text = decode(data, source)
        if parsed := parse(text, source, settings) or (
            text.startswith(("#", "//")) and parse_lines(text, source, settings)
        ):
            if parsed.error:
                raise LogError(source, f"is damaged. {parsed.warnings[0]}")
            return list(map(Record, _json_rows(parsed.value, headings)))
        table = read_csv(text, score_header)
    return list(map(Record, table.rows)) if table else []


def read_csv(text: str, score_header: Callable[[list[str]], int], max_rows: int | None = None) -> Table | None:
    """Read delimited text. Other text gives None.

    `score_header` counts the expected headings in a row, which finds the delimiter, and the header below any titles.
    """
    if _MARKDOWN.match(text):
        return _markdown_table(text)
    headers = [(0, 1, ",", 0)] if _ONE_COLUMN.match(text) else list(_possible_headers(text[:2_000_000], score_header))
    if not headers:
        return None
    score, _, delimiter, offset = max(headers)
    table = Table([], "csv", crlf=text.count("\n") == text.count("\r\n"))
    start, stop = -offset, max_rows and -offset + max_rows + 2
    (_, heading), *rows = islice(_csv_rows(f"{text}\n{_SENTINEL}", delimiter), start, stop)
    columns, table.is_complete = _column_names(heading), max_rows is None or len(rows) <= max_rows
    end, last = rows.pop() if rows else (1, [])
    if last != [_SENTINEL]:  # it became part of a cell whose quote was never closed
        table.warnings.append(_CUT_OFF.format(end - 1))
    elif rows and len(rows[-1][1]) < len(heading) and text[-1] not in "\r\n":
        table.warnings.append(_CUT_OFF.format(rows.pop()[0]))
    too_wide = []
    for line, cells in rows:
        if cells == heading or (len(cells) == 1 and cells[0].startswith("#")):  # files that were joined, or a comment
            continue
        if any(cell.strip() for cell in cells[len(columns) :]):
            too_wide.append(line)
            cells[len(columns) - 1 :] = [delimiter.join(cells[len(columns) - 1 :])]
        cells += [""] * (len(columns) - len(cells))
        cells = [cell.removeprefix("'") for cell in cells] if columns[0] == _EXPORT_COLUMN else cells
        table.rows.append({name: cell or None for name, cell in zip(columns, cells, strict=False)})
    if too_wide:
        table.warnings.append(f"Lines {listing(too_wide)} have too many cells. The extra ones were joined to the last.")
    return table if table.rows or score else None


def read_arrow(data: bytes, source: str, settings: Settings, max_rows: int | None = None) -> Table | None:
    """Read Parquet or an Arrow file or stream, or give None for other data."""
    if data.startswith(PARQUET_MAGIC):
        rows = list(parquet_rows(partial(BytesIO, data), source, settings, max_rows))
        return Table(rows, "parquet", is_complete=len(rows) != max_rows)
    is_file = data.startswith(b"ARROW1")
    if not is_file and not (data.startswith(b"\xff\xff\xff\xff") and source.casefold().endswith(".arrow")):
        return None
    from pyarrow import ipc

    def batches() -> Any:
        opened = ipc.open_file(data) if is_file else ipc.open_stream(data)
        return map(opened.get_batch, range(opened.num_record_batches)) if is_file else opened

    with _explain_damage("Arrow", source):
        return Table(list(arrow_rows(batches, source, settings)), "parquet")


def parquet_rows(opener: Opener, source: str, settings: Settings, most: int | None = None) -> Iterator[dict[str, Any]]:
    """The rows, or the first `most`, with one batch in memory at a time."""
    from pyarrow.parquet import ParquetFile

    with opener() as stream, _explain_damage("Parquet", source):
        opened = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        groups = map(opened.metadata.row_group, range(opened.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), source, settings, unpacked=True)
        # That size counts a repeated value once. So long rows come in small batches, and all of them are measured.
        first_row = sum(batch.nbytes for batch in islice(opened.iter_batches(1, use_threads=False), 1))
        size = min(_BATCH_ROWS, _BATCH_BYTES // (first_row + 1) + 1)
        wanted = math.ceil(most / size) if most and size == _BATCH_ROWS else None

        def batches() -> Any:
            return islice(opened.iter_batches(size, use_threads=False), wanted)

        yield from islice(arrow_rows(batches, source, settings), most)


def arrow_rows(batches: Callable[[], Iterable[Any]], source: str, settings: Settings) -> Iterator[dict[str, Any]]:
    """The size of all the batches is checked first, as Python's values take long to make and much memory."""
    for size in accumulate(batch.nbytes for batch in batches()):
        check_size(size, source, settings, unpacked=True)
    for batch in batches():
        batch.validate(full=True)
        for row in batch.to_pylist(maps_as_pydicts="lossy"):
            yield _without_padding(as_json(row, source, settings))


def as_json(value: Any, source: str, settings: Settings) -> Any:
    """Convert Python objects to JSON values. An object without a `type` field gets its class's name as one."""

    def convert(value: Any, depth: int) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if depth > settings.max_nesting:
            raise nesting_error(source, settings)
        value = _to_builtin(value)
        if isinstance(value, Mapping):
            return {str(key): convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | Set):
            return [convert(item, depth + 1) for item in value]
        return None if isinstance(value, float) and math.isnan(value) else value

    try:
        return convert(value, 0)
    except RecursionError:
        raise nesting_error(source, settings) from None


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") or hasattr(type(value), "column_names")


def _possible_headers(text: str, score_header: Callable[[list[str]], int]) -> Iterator[tuple[int, int, str, int]]:
    """Each as (score, width, delimiter, minus the number of rows above it), so that the likeliest is the greatest."""
    for delimiter in _DELIMITERS:
        rows = [cells for _, cells in islice(_csv_rows(text, delimiter), 40)]
        for position, cells in enumerate(rows[:15]):
            names, below = [cell.strip() for cell in cells if cell.strip()], rows[position + 1 :]
            if len(names) < 2 or any(len(name) > 100 or _NOT_A_HEADING.search(name) for name in names):
                continue
            score = score_header(names)
            fitting = sum(len(row) == len(cells) if score < 2 else len(row) > 1 for row in below)
            if fitting >= (max(1, len(below) * 0.8) if score < 2 else (len(below) - 1) / 2):
                yield score if score >= 2 else 0, len(names), delimiter, -position


def _csv_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its last line."""
    # A space at the start of a cell belongs to it, unless the file was typed by hand as `a, b, c`.
    line = next((line for line in text[:2000].splitlines()[:10] if delimiter in line), "")
    padded = bool(line) and line.count(delimiter) == line.count(delimiter + " ")
    reader = csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=padded)
    with suppress(csv.Error):
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))


def _column_names(heading: list[str]) -> list[str]:
    last = max(position for position, cell in enumerate(heading) if cell.strip())
    columns: dict[str, None] = {}
    for number, cell in enumerate(heading[: last + 1], 1):
        name = cell.strip().removeprefix("# ") or f"column {number}"
        columns[f"{name} ({number})" if name in columns else name] = None
    return list(columns)


def _markdown_table(text: str) -> Table:
    lines = (re.split(r"(?<!\\)\|", line.strip())[1:] for line in text.split("\n") if line.lstrip().startswith("|"))
    heading, _, *rows = ([cell.strip().replace("\\|", "|") for cell in cells] for cells in lines)
    columns = _column_names(heading) if any(heading) else []
    return Table([{name: cell or None for name, cell in zip(columns, row, strict=False)} for row in rows], "csv")


def _json_rows(value: Any, headings: Sequence[str]) -> list[Any]:
    """A list of rows, one row, or an object that has a row, or a bare value, for each run's name."""
    record = Record(value)
    if isinstance(rows := record.get("labels", "runs", "results", "outcomes") or value, list):
        return rows
    if record.has(*headings):
        return [value]
    return [(Record(row).raw or {"result": row}) | {"run": name} for name, row in Record(rows).raw.items()]


def _sheets_as_csv(data: bytes, source: str, settings: Settings) -> Iterator[str]:
    """The visible sheets of an Excel workbook, with each formula as the value that was saved for it."""
    from openpyxl import load_workbook

    def describe(error: Exception) -> str:
        return f"is not an Excel workbook that can be read ({one_line(str(error), 80)}). Save it as .xlsx or CSV."

    limits = UnpackLimits(source, settings)
    with explain_errors(source, describe, Exception), warnings.catch_warnings(action="ignore"):  # on unread styles
        limits.add(sum(entry.file_size for entry in ZipFile(BytesIO(data)).infolist()))
        sheets = []
        for sheet in load_workbook(BytesIO(data), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs save wrong ones
                sheets.append(rows := list[Any]())
                for row in sheet.values:  # a repeated text is saved once, and its cells share it until they are CSV
                    limits.add(len(row) + sum(len(cell) for cell in row if isinstance(cell, str)))
                    rows.append(row)
    for rows in sheets:
        csv.writer(text := StringIO(), lineterminator="\n").writerows(rows)
        yield text.getvalue()


def _without_padding(value: Any) -> Any:
    """Drop the nulls with which Arrow gives all objects the same keys, except for a speaker's empty message."""
    if isinstance(value, list):
        return [_without_padding(item) for item in value]
    if not isinstance(value, dict):
        return value
    filled = {key: _without_padding(item) for key, item in value.items() if item is not None}
    lost_message = len(filled) < len(value) and is_message(value) and not is_message(filled) and "type" not in filled
    return value | filled if lost_message else filled


def _explain_damage(kind: str, source: str) -> AbstractContextManager[None]:
    from pyarrow import ArrowException

    def describe(error: Exception) -> str:
        return f"is a damaged or cut-off {kind} file ({one_line(str(error), 80)}). Write or copy it again."

    return explain_errors(source, describe, ArrowException, OSError, ValueError, OverflowError, KeyError)


def _to_builtin(value: Any) -> Any:
    """Convert the outermost level of an object to a built-in type. Missing values become None, and arrays lists."""
    if isinstance(value, Enum):
        return _to_builtin(value.value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return str(value) if type(value).__name__ == "datetime64" else value.tolist()
    if value is None or isinstance(value, str | int | float | Mapping | list | tuple | Set):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode() if value.isascii() and b"\x00" not in value else f"[{len(value):,} bytes]"
    if isinstance(value, UUID | Decimal | os.PathLike | BaseException | type) or callable(value):
        return str(value)
    if is_frame(value):
        return _frame_rows(value)
    attributes = _object_fields(value)
    return str(value) if attributes is None else {"type": type(value).__name__} | attributes


def _frame_rows(frame: Any) -> list[Any]:
    """The rows of a pandas or Polars frame, an Arrow table or a Hugging Face data set."""
    for method in ("to_pylist", "to_dicts"):
        if hasattr(type(frame), method):
            return list(getattr(frame, method)())
    if not hasattr(frame, "index"):
        return list(frame)
    indexed = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return list((frame.reset_index(indexed) if indexed else frame).to_dict("records"))


def _object_fields(value: Any) -> dict[str, Any] | None:
    if hasattr(type(value), "model_dump"):
        return dict(value)  # not model_dump, which would flatten the objects inside and lose their classes
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    for method in ("to_dict", "dict"):
        if callable(getattr(value, method, None)) and isinstance(found := getattr(value, method)(), dict):
            return found
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return public or None
