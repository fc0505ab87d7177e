"""OpenTelemetry's spans, however their exporter saved them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from attribution.readers.fields import Record, as_flag, as_int, as_text
from attribution.readers.text import decoded
from attribution.readers.traces.tree import FAILED, Node

# Finding spans and log records where they are saved: OTLP, Tempo, Jaeger, Zipkin, SDK dumps and table rows.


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


# OpenTelemetry's attributes: typed values to plain ones, and flattened keys back to lists and objects.


def read_attributes(value: Any) -> dict[str, Any]:
    """From a map, which may be nested, or a list of keys and typed values."""
    value = decoded(value)
    if isinstance(value, list):
        pairs = (Record(item) for item in value)
        return {as_text(pair.get("key")).casefold(): any_value(pair.get("value")) for pair in pairs}
    flat = {}
    stack = [(str(key).casefold(), item) for key, item in Record(value).raw.items()][::-1]
    while stack:
        key, item = stack.pop()
        flat[key] = item
        if isinstance(item, dict) and key.count(".") < 3:
            stack += [(f"{key}.{inner}".casefold(), part) for inner, part in item.items()]
    return flat


def any_value(value: Any) -> Any:
    if not isinstance(value, dict) or len(value) > 1:
        return value
    kind, inner = next(iter(value.items()), ("value", None))
    if not str(kind).casefold().endswith("value"):
        return value
    if not isinstance(inner, dict):
        return inner
    items = Record(inner).items("values")
    if kind.casefold().startswith("array"):
        return [any_value(item) for item in items]
    return {as_text(Record(item).get("key")): any_value(Record(item).get("value")) for item in items}


def rebuilt(attributes: dict[str, Any], prefix: str) -> Any:
    """Rebuild what was flattened into attributes such as `prefix.0.role`, or return it if it never was."""
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            _plant(tree, key.removeprefix(f"{prefix}."), value)
    return _with_lists(tree) or _unflattened(decoded(attributes.get(prefix)))


def _plant(tree: dict[str, Any], path: str, value: Any) -> None:
    *folders, leaf = path.split(".", 16)
    for folder in folders:
        if not isinstance(tree.get(folder), dict):
            tree[folder] = {}
        tree = tree[folder]
    tree.setdefault(leaf, dict(value) if isinstance(value, dict) else value)


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    numbered = {number: item for key, item in value.items() if (number := as_int(key)) is not None}
    if numbered:
        return [_with_lists(numbered[number]) for number in sorted(numbered)]
    return {key: _with_lists(item) for key, item in value.items()}


def _unflattened(value: Any, depth: int = 0) -> Any:
    """Phoenix rebuilds the lists, but leaves keys such as `message.role` in them."""
    if depth > 6 or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_unflattened(item, depth + 1) for item in value]
    tree: dict[str, Any] = {}
    for key, item in value.items():
        _plant(tree, str(key), _unflattened(item, depth + 1) if isinstance(item, list) else item)
    return tree


# An OpenTelemetry span's ids, times, status and events, however its exporter spelt them.


DROPPED = (
    "Content is missing: the tracer dropped some of a span's attributes or events. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT, and run again."
)
_ATTRIBUTES = ("attributes", "span_attributes", "tags")
_DROP_COUNTS = ("dropped_attributes_count", "dropped_events_count", "dropped_attributes", "dropped_events")
_THOUSANDS = re.compile(r"\d{1,3}(?:[,.\s]\d{3})+")
_ISO_DURATION = re.compile(r"PT(?:(\d{1,4})H)?(?:(\d{1,4})M)?(?:(\d{1,8}(?:\.\d+)?)S)?")
_CONTENT_EVENT = re.compile(r"gen_ai\.(?:.+\.message|choice|content\.\w+|client\.inference\.operation\.details)")


@dataclass
class SpanEvent:
    """An event of a span, or a log record that points at one."""

    name: str
    attributes: dict[str, Any]
    body: Any = None


@dataclass
class OtelSpan:
    """A span's frame as a node, and the attributes from which a convention fills it in."""

    node: Node
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)

    def get(self, *names: str) -> Any:
        """The first of these attributes that holds something."""
        return next((value for name in names if (value := self.attributes.get(name)) not in (None, "")), None)

    def text(self, *names: str) -> str | None:
        return as_text(self.get(*names)).strip() or None

    def listed(self, prefix: str) -> Any:
        return rebuilt(self.attributes, prefix)


def read_spans(value: Any) -> list[OtelSpan]:
    """Every span of a document. There are none if it holds something else."""
    spans: list[Record] = []
    logs: list[Record] = []
    for record in find_records(value):
        (logs if is_a_log_record(record) else spans).append(record)
    read = [_span(record) for record in spans]
    return read + _logged_calls(logs, {(span.node.trace, span.node.id) for span in read})


def _logged_calls(logs: list[Record], known: set[tuple[str | None, str | None]]) -> list[OtelSpan]:
    """Messages in log records make a span for each model call, inside the span that they point at."""
    calls: list[OtelSpan] = []
    current: dict[tuple[str | None, str | None], OtelSpan] = {}
    for record in logs:
        event = _event(record)
        if not _CONTENT_EVENT.fullmatch(event.name) or as_int(Record(event.body).get("index")):
            continue
        key = trace, span_id = _identifier(record.get("trace_id")), _identifier(record.get("span_id"))
        if key not in current:
            current[key] = OtelSpan(Node("chat", parent_id=span_id if key in known else None, trace=trace))
            current[key].node.set_times(record.get("time_unix_nano", "timestamp"), None)
            calls.append(current[key])
        current[key].events.append(event)
        if not event.name.endswith((".message", ".prompt")):  # the reply ends the call
            del current[key]
    return calls


def skim_spans(value: Any) -> Iterator[OtelSpan]:
    """Only the attributes, which tell the convention."""
    return (OtelSpan(Node("span"), _own_attributes(record)) for record in find_records(value))


def _span(record: Record) -> OtelSpan:
    context = record.at("context", "span_context")
    references = [Record(item) for item in record.items("references")]
    parent = record.get("parent_span_id", "parent_id", "parent", "parent_span_context") or next(
        (reference.raw for reference in references if reference.get("ref_type") != "FOLLOWS_FROM"),
        references[0].raw if references else None,
    )
    node = Node(
        name=record.name(*NAME_KEYS) or "span",
        id=_identifier(record.get(*ID_KEYS) or context.get("span_id") or record.get("id")),
        parent_id=_identifier(Record(parent).get("span_id") if isinstance(parent, dict) else parent),
        trace=_identifier(record.get("trace_id", "context.trace_id") or context.get("trace_id")),
    )
    span = OtelSpan(node, _own_attributes(record), _events(record))
    _read_times(record, node)
    node.error = _error(record, span)
    if any(as_int(record.get(key) or span.get(f"otel.{key}")) for key in _DROP_COUNTS):
        node.warnings.append(DROPPED)
    return span


def _own_attributes(record: Record) -> dict[str, Any]:
    """Phoenix's table has a column for each attribute, and one for the kind."""
    columns = {key[11:]: item for key, item in record.raw.items() if str(key)[:11].casefold() == "attributes."}
    return {"span_kind": record.get("span_kind")} | read_attributes(record.get(*_ATTRIBUTES)) | read_attributes(columns)


def _identifier(value: Any) -> str | None:
    """Ids are only compared, so any spelling will do. All zeros means none."""
    text = as_text(value).strip().removeprefix("0x")
    return text if text.strip("0") and text != "AAAAAAAAAAA=" else None


def _read_times(record: Record, node: Node) -> None:
    ends = ("end_time_unix_nano", "end_time", "end_time_ns", "end_timestamp")
    node.set_times(record.get(*START_KEYS), record.get(*ends))
    unit = 1 if record.has("span_name") else 1000  # ClickHouse counts nanoseconds, the others microseconds
    if node.start and not node.end and (duration := _duration(record.get("duration"), unit)) is not None:
        node.end = node.start + duration
    node.unfinished = bool(node.start and record.has(*ends) and not node.end and not node.warnings)


def _duration(value: Any, unit: int) -> int | None:
    """In nanoseconds, from ISO 8601 or from a number, even as a spreadsheet writes one."""
    text = as_text(value).strip()
    if spelt := _ISO_DURATION.fullmatch(text):
        hours, minutes, seconds = (float(part or 0) for part in spelt.groups())
        return round((hours * 3600 + minutes * 60 + seconds) * 1e9)
    if isinstance(value, str) and _THOUSANDS.fullmatch(text):
        text = re.sub(r"\D", "", text)
    try:
        return int(float(text) * unit)
    except (ValueError, OverflowError):
        return None


def _error(record: Record, span: OtelSpan) -> str | None:
    status = record.at("status")
    code = status.text("code", "status_code") or record.text("status_code", "status") or span.text("otel.status_code")
    flagged = (span.text("error") or "false").casefold() != "false" and record.has("tags")
    if not flagged and not (code or "").upper().endswith("ERROR") and as_int(code) != 2:
        return None
    message = status.text("message", "description") or record.text("status_message")
    thrown = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    exception = ": ".join(as_text(thrown[key]) for key in ("exception.type", "exception.message") if thrown.get(key))
    tagged = span.text("error") if flagged and as_flag(span.get("error")) is None else None  # Zipkin's is the message
    return message or span.text("otel.status_description") or exception or tagged or span.text("error.type") or FAILED


def _events(record: Record) -> list[SpanEvent]:
    names, attributes = (decoded(record.get(f"events.{key}")) for key in ("name", "attributes"))
    if isinstance(names, list) and isinstance(attributes, list):  # ClickHouse has a column for each field
        return [SpanEvent(as_text(name), read_attributes(item)) for name, item in zip(names, attributes, strict=False)]
    events = decoded(record.get("events", "span_events", "logs"))
    return [_event(Record(event)) for event in events] if isinstance(events, list) else []


def _event(record: Record) -> SpanEvent:
    attributes = read_attributes(record.get("attributes", "fields"))
    name = record.text("name", "event_name") or as_text(attributes.get("event.name") or attributes.get("event"))
    return SpanEvent(name, attributes, decoded(any_value(record.get("body"))))
