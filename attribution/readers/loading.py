"""Reading runs from Python."""

import os
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict, Unpack

from attribution.core import LogError, Run, UsageError, load_settings
from attribution.readers.files import in_memory
from attribution.readers.items import Item
from attribution.readers.options import ReadOptions
from attribution.readers.reader import NO_LOGS, Reader, find_inputs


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
