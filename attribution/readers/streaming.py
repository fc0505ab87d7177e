"""The lines or rows of a large JSON Lines or Parquet file, one at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from attribution.core import LogError, Settings
from attribution.readers.decoding.parse import cut_off, strict_json
from attribution.readers.decoding.tables import Table, parquet_rows
from attribution.readers.files import File
from attribution.readers.limits import check_nesting, most_bytes
from attribution.readers.receipts import status

_SMALLEST = 256 << 10
_FIRST = 20


@dataclass
class Records:
    values: Iterator[Any]
    warnings: list[str]


def first_records(file: File, settings: Settings) -> Table | list[Any] | None:
    """None for a file that is small, is of another kind, or has a fault that reading it whole will name."""
    size = (status(file.path) or (0,))[0] if file.path else 0
    if not _SMALLEST <= size <= most_bytes(settings):
        return None
    with suppress(LogError, ValueError, RecursionError):
        if _is_parquet(file):
            rows = list(islice(parquet_rows(file.opened, file.source, settings), _FIRST))
            return Table(rows, "parquet") if len(rows) == _FIRST else None
        if file.head().removeprefix(b"\xef\xbb\xbf").startswith(b"{"):
            lines = list(islice(_lines(file), _FIRST))
            return [_value(line, file, settings) for _, line in lines] if len(lines) == _FIRST else None
    return None


def all_records(file: File, settings: Settings) -> Records | None:
    """Lines are checked beforehand, as every run bears the file's warnings. None if any but the last is broken."""
    if _is_parquet(file):
        return Records(parquet_rows(file.opened, file.source, settings), [])
    whole, cut = 0, None
    for number, line in _lines(file):
        if cut:
            return None
        try:
            _value(line, file, settings)
            whole += 1
        except (LogError, ValueError, RecursionError):
            if not line.startswith(b"{") or line.rstrip().endswith((b"}", b"]")):
                return None
            cut = number
    return Records(_values(file, whole, settings), [cut_off(cut)] if cut else [])


def chunks(file: File) -> Iterator[bytes]:
    with file.opened() as stream:
        yield from iter(partial(stream.read, 1 << 20), b"")


def _is_parquet(file: File) -> bool:
    return file.head().startswith(b"PAR1")


def _lines(file: File) -> Iterator[tuple[int, bytes]]:
    with file.opened() as stream:
        yield from ((number, line) for number, line in enumerate(stream, 1) if not line.isspace())


def _values(file: File, most: int, settings: Settings) -> Iterator[Any]:
    """A log that is still being written is read as far as it was checked."""
    try:
        yield from (_value(line, file, settings) for _, line in islice(_lines(file), most))
    except LogError:
        raise
    except (ValueError, RecursionError):
        raise LogError(file.source, "changed while it was being read. Open it again.") from None


def _value(line: bytes, file: File, settings: Settings) -> Any:
    value = strict_json(line.decode("utf-8-sig"))
    check_nesting([value], file.source, settings)
    return value
