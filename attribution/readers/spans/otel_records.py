"""Finding spans and log records where they are saved: OTLP, Tempo, Jaeger, Zipkin, SDK dumps and table rows."""

from collections.abc import Iterator
from typing import Any

from attribution.readers.fields import Record

_GROUPS = (
    "resource_spans",
    "batches",
    "scope_spans",
    "instrumentation_library_spans",
    "spans",
    "resource_logs",
    "scope_logs",
    "log_records",
    "data",
    "trace",
    "traces",
    "result",
)
ID_KEYS = ("span_id", "context.span_id")
NAME_KEYS = ("name", "span_name", "operation_name")
START_KEYS = ("start_time_unix_nano", "start_time", "start_time_ns", "start_timestamp", "timestamp")
_SNIFFED = 20
_DEEPEST = 12


def count_strays(value: Any) -> int:
    """How many items of a list of spans, or of batches, hold something else."""
    return sum(next(find_records(item, 1), None) is None for item in value) if isinstance(value, list) else 0


def find_records(value: Any, depth: int = 0) -> Iterator[Record]:
    if isinstance(value, list):
        found = False
        for position, item in enumerate(value):
            if position == _SNIFFED and not found:
                return
            for record in find_records(item, depth + 1) if depth < _DEEPEST else ():
                found = True
                yield record
    elif (record := Record(value)).raw and depth < _DEEPEST:
        if _is_a_span(record) or is_a_log_record(record):
            yield from _with_nested(record)
        else:
            for key in _GROUPS:
                yield from find_records(record.get(key), depth + 1)


def _with_nested(top: Record) -> Iterator[Record]:
    """Some exports put each span inside its parent."""
    stack = [top]
    while stack:
        yield (record := stack.pop())
        family = {"parent_span_id": record.get(*ID_KEYS), "trace_id": record.get("trace_id")}
        stack += [Record(family | child.raw) for child in reversed(record.records("child_spans", "children"))]


def _is_a_span(record: Record) -> bool:
    if record.has(*ID_KEYS) or record.at("context").has("span_id"):
        return record.has(*NAME_KEYS, "end_time_unix_nano")
    if record.has("trace_id") and record.has("local_endpoint"):  # Zipkin
        return True
    return record.has("name") and record.has("attributes") and not record.has(*_GROUPS, "role")


def is_a_log_record(record: Record) -> bool:
    timed = record.has("time_unix_nano", "observed_time_unix_nano", "observed_timestamp", "severity_number")
    return (
        timed and not record.has(*START_KEYS[:3]) and (record.has("body", "event_name") or not record.has(*NAME_KEYS))
    )
