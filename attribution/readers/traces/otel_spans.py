"""OpenTelemetry's spans and log records, as OTLP, Tempo, Jaeger, Zipkin, SDK dumps and table rows save them."""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import EMPTY, Record, as_flag, as_int, as_name, as_text
from attribution.readers.traces.tree import UNKNOWN_ERROR, Node, is_control_flow

_SPAN_GROUPS = ("resource_spans", "batches", "scope_spans", "instrumentation_library_spans", "spans")
_LOG_GROUPS = ("resource_logs", "scope_logs", "log_records")
_ANNOTATIONS = ("annotations", "span_annotations", "trace_annotations")
_GROUPS = (*_SPAN_GROUPS, *_LOG_GROUPS, "data", "trace", "traces", "result")
_ID = ("span_id", "context.span_id")
_PARENT = ("parent_span_id", "parent_id", "parent", "parent_span_context")
_NAME = ("name", "span_name", "operation_name")
_START = ("start_time_unix_nano", "start_time", "start_time_ns", "start_timestamp", "timestamp")
_SAMPLE = 20
_MAX_DEPTH = 12
DROPPED_WARNING = (
    "Content is missing: the tracer dropped some of a span's attributes or events. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT, and run again."
)
_ATTRIBUTES = ("attributes", "span_attributes", "tags")
_DROP_COUNTS = ("dropped_attributes_count", "dropped_events_count", "dropped_attributes", "dropped_events")
_THOUSANDS = re.compile(r"\d{1,3}(?:[,.\s]\d{3})+")
_ISO_DURATION = re.compile(r"PT(?:(\d{1,4})H)?(?:(\d{1,4})M)?(?:(\d{1,8}(?:\.\d+)?)S)?")
_FINISH_REASON = (
    *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "gen_ai.response.stop_reason"),
    *("llm.finish_reason", "llm.response.finish_reason", "llm.response.stop_reason", "ai.response.finishreason"),
)
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_HEX_ID = re.compile(r"[0-9A-F]{16}|[0-9A-F]{32}")
_HIDDEN = ("__REDACTED__", "[REDACTED]")
"""What OpenInference and Strands put in the place of content that they were told to hide."""
EVALUATION_EVENT = "gen_ai.evaluation.result"
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_CONTENT_EVENT = re.compile(r"gen_ai\.(?:.+\.message|choice|content\.\w+|client\.inference\.operation\.details)")


@dataclass
class SpanEvent:
    """An event of a span, or a log record that points at one."""

    name: str
    attributes: dict[str, Any]
    body: Any = None


@dataclass
class OtelSpan:
    """A node with the span's ids, times and status, and the attributes from which a convention fills in the rest."""

    node: Node
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)
    record: Record = EMPTY
    """The span as the file has it."""
    feedback: list[Record] = field(default_factory=list)
    """The annotations that the file has for it, or for its trace, apart from the spans."""

    @property
    def version(self) -> str | None:
        """The release of the program that wrote it."""
        return self.record.text("service_version") or _version(self.record)

    def with_details(self) -> "OtelSpan":
        """With the attributes that a tracer has moved to events on the details of a model call."""
        details = [event.attributes for event in self.events if event.name == _DETAILS_EVENT]
        moved = {key: value for attributes in details for key, value in attributes.items()}
        return replace(self, attributes=moved | self.attributes) if moved else self

    def get(self, *names: str) -> Any:
        """The first of these attributes that holds something."""
        return next((value for name in names if (value := self.attributes.get(name)) not in (None, "")), None)

    def text(self, *names: str) -> str | None:
        return as_text(self.get(*names)).strip() or None

    def unflatten(self, prefix: str) -> Any:
        """Rebuild what was flattened into attributes such as `prefix.0.role`, or return it if it never was."""
        tree: dict[str, Any] = {}
        for key, value in self.attributes.items():
            if key.startswith(f"{prefix}."):
                _set_path(tree, key.removeprefix(f"{prefix}."), value)
        return _with_lists(tree) or _unflatten_keys(decoded(self.attributes.get(prefix)))


def read_spans(value: Any) -> list[OtelSpan]:
    """Every span of a document. There are none if it holds something else."""
    records = list(_find_records(value))
    others = [record for record in records if _is_log_record(record) or _is_annotation(record)]
    skipped = set(others)
    spans = [_span(record) for record in records if record not in skipped]
    if others:
        _attach_feedback(others, spans)
    return spans + _logged_calls(others, {(span.node.trace, span.node.id) for span in spans})


def read_attributes_only(value: Any) -> Iterator[OtelSpan]:
    """Each span with only its attributes, which are enough to tell the convention."""
    return (OtelSpan(Node("span"), _span_attributes(record)) for record in _find_records(value))


def read_finish_reason(attributes: OtelSpan | Record) -> str | None:
    """Why the model stopped writing its first choice."""
    reasons = decoded(attributes.get(*_FINISH_REASON))
    return as_name(reasons[:1] if isinstance(reasons, list) else reasons)


def count_non_spans(value: Any) -> int:
    """How many items of a list of spans, or of batches, hold something else."""
    return sum(next(_find_records(item, 1), None) is None for item in value) if isinstance(value, list) else 0


def _find_records(value: Any, depth: int = 0, version: str | None = None) -> Iterator[Record]:
    """`version` is that of the resource around them, which each record is given."""
    if isinstance(value, list):
        found = False
        for position, item in enumerate(value):
            if position == _SAMPLE and not found:
                return
            for record in _find_records(item, depth + 1, version) if depth < _MAX_DEPTH else ():
                found = True
                yield record
    elif (record := Record(value)).raw and depth < _MAX_DEPTH:
        if _is_span(record) or _is_log_record(record) or _is_annotation(record):
            yield from _with_nested(Record({"service_version": version} | record.raw) if version else record)
        else:
            version = _version(record) or version
            for key in (*_GROUPS, *_ANNOTATIONS):
                yield from _find_records(record.get(key), depth + 1, version)


def _version(record: Record) -> str | None:
    resource = record.at("resource").get("attributes") or record.get("resource", "resource_attributes")
    return Record(read_attributes(resource)).text("langfuse.release", "service.version") if resource else None


def _with_nested(top: Record) -> Iterator[Record]:
    """Some exports put each span inside its parent."""
    stack = [top]
    while stack:
        yield (record := stack.pop())
        inherited = {"parent_span_id": record.get(*_ID), "trace_id": record.get("trace_id")}
        stack += [Record(inherited | child.raw) for child in reversed(record.records("child_spans", "children"))]


def _is_span(record: Record) -> bool:
    if record.has(*_ID) or record.at("context").has("span_id"):
        return record.has(*_NAME, "end_time_unix_nano")
    if record.has("trace_id") and record.has("local_endpoint"):  # Zipkin
        return True
    return record.has("name") and record.has("attributes") and not record.has(*_GROUPS, "role")


def _is_log_record(record: Record) -> bool:
    timed = record.has("time_unix_nano", "observed_time_unix_nano", "observed_timestamp", "severity_number")
    return timed and not record.has(*_START[:3]) and (record.has("body", "event_name") or not record.has(*_NAME))


def _is_annotation(record: Record) -> bool:
    """One of Phoenix's, which names a span or a trace."""
    return record.has("annotator_kind") and record.has("span_id", "trace_id") and not record.has(*_START)


def _span(record: Record) -> OtelSpan:
    context = record.at("context", "span_context")
    references = record.records("references")
    parents = [reference for reference in references if reference.get("ref_type") != "FOLLOWS_FROM"] or references
    parent = record.get(*_PARENT) or (parents[0].raw if parents else None)
    node = Node(
        name=record.name(*_NAME) or "span",
        id=_identifier(record.get(*_ID) or context.get("span_id") or record.get("id")),
        parent_id=_identifier(Record(parent).get("span_id") if isinstance(parent, dict) else parent),
        trace=_identifier(record.get("trace_id", "context.trace_id") or context.get("trace_id")),
    )
    span = OtelSpan(node, _span_attributes(record), _events(record), record)
    _read_times(record, node)
    node.error = _error(record, span)
    if any(as_int(record.get(key) or span.get(f"otel.{key}")) for key in _DROP_COUNTS):
        node.warnings.append(DROPPED_WARNING)
    return span


def _identifier(value: Any) -> str | None:
    """In hex, as the platforms take it, where a file has base64 or a number. All zeros means that there is none."""
    if isinstance(value, int) and value >= 1 << 32:
        return f"{value:016x}" if value < 1 << 64 else f"{value:032x}"
    text = as_text(value).strip().removeprefix("0x")
    text = b64decode(text).hex() if _BASE64_ID.fullmatch(text) else text.lower() if _HEX_ID.fullmatch(text) else text
    return text if text.strip("0") else None


def _read_times(record: Record, node: Node) -> None:
    ends = ("end_time_unix_nano", "end_time", "end_time_ns", "end_timestamp")
    node.set_times(record.get(*_START), record.get(*ends))
    unit = 1 if record.has("span_name") else 1000  # ClickHouse counts nanoseconds, the others microseconds
    if node.start and not node.end and (duration := _duration(record.get("duration"), unit)) is not None:
        node.end = node.start + duration
    node.unfinished = bool(node.start and record.has(*ends) and not node.end and not node.warnings)


def _duration(value: Any, unit: int) -> int | None:
    """In nanoseconds, from ISO 8601 or from a number, even as a spreadsheet writes one."""
    text = as_text(value).strip()
    if iso := _ISO_DURATION.fullmatch(text):
        hours, minutes, seconds = (float(part or 0) for part in iso.groups())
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
    if is_control_flow(kind := as_text(thrown.get("exception.type") or span.get("error.type"))):
        return kind  # its message need not name it
    exception = ": ".join(as_text(thrown[key]) for key in ("exception.type", "exception.message") if thrown.get(key))
    tagged = span.text("error") if flagged and as_flag(span.get("error")) is None else None  # Zipkin's is the message
    described = message or span.text("otel.status_description")
    return described or exception or tagged or span.text("error.type") or UNKNOWN_ERROR


def _events(record: Record) -> list[SpanEvent]:
    names, attributes = (decoded(record.get(f"events.{key}")) for key in ("name", "attributes"))
    if isinstance(names, list) and isinstance(attributes, list):  # ClickHouse has a column for each field
        return [SpanEvent(as_text(name), read_attributes(item)) for name, item in zip(names, attributes, strict=False)]
    events = decoded(record.get("events", "span_events", "logs"))
    return [_event(Record(event)) for event in events] if isinstance(events, list) else []


def _event(record: Record) -> SpanEvent:
    attributes = read_attributes(record.get("attributes", "fields"))
    name = record.text("name", "event_name") or as_text(attributes.get("event.name") or attributes.get("event"))
    return SpanEvent(name, attributes, decoded(_any_value(record.get("body"))))


def _attach_feedback(records: list[Record], spans: list[OtelSpan]) -> None:
    """Give each annotation and logged evaluation to the span that it names, or else to the top of its trace."""
    by_id = {span.node.id: span for span in spans if span.node.id}
    by_response = {response: span for span in spans if (response := span.text("gen_ai.response.id"))}
    tops = {span.node.trace: span for span in sorted(spans, key=lambda span: not span.node.parent_id)}
    for record in records:
        event, span_id = _event(record), _identifier(record.get("span_id"))
        named = by_id.get(span_id or "") or by_response.get(as_text(event.attributes.get("gen_ai.response.id")))
        span = named or tops.get(_identifier(record.get("trace_id")) or "")
        if span and _is_annotation(record):
            span.feedback.append(record)
        elif span and event.name == EVALUATION_EVENT:
            span.events.append(event)


def _logged_calls(logs: Iterable[Record], known: set[tuple[str | None, str | None]]) -> list[OtelSpan]:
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
        if _ends_call(event):
            del current[key]
    return calls


def _ends_call(event: SpanEvent) -> bool:
    """The reply ends a call. Its instructions and input may each come before that, in a record of their own."""
    if event.name == _DETAILS_EVENT:
        return any(key.startswith(("gen_ai.output.m", "gen_ai.usage.", "error.")) for key in event.attributes)
    return not event.name.endswith((".message", ".prompt"))


def _span_attributes(record: Record) -> dict[str, Any]:
    """Phoenix's table has a column for each attribute, and one for the kind."""
    columns = {key[11:]: item for key, item in record.raw.items() if str(key)[:11].casefold() == "attributes."}
    attributes = read_attributes(record.get(*_ATTRIBUTES)) | read_attributes(columns)
    shown = {key: item for key, item in attributes.items() if item not in _HIDDEN}
    return {"span_kind": record.get("span_kind")} | shown


def read_attributes(value: Any) -> dict[str, Any]:
    """From a map, which may be nested, or a list of keys and typed values."""
    value = decoded(value)
    if isinstance(value, list):
        pairs = (Record(item) for item in value)
        return {as_text(pair.get("key")).casefold(): _any_value(pair.get("value")) for pair in pairs}
    flat = {}
    stack = [(str(key).casefold(), item) for key, item in Record(value).raw.items()][::-1]
    while stack:
        key, item = stack.pop()
        flat[key] = item
        if isinstance(item, dict) and key.count(".") < 3:
            stack += [(f"{key}.{inner}".casefold(), part) for inner, part in item.items()]
    return flat


def _any_value(value: Any) -> Any:
    """Convert OTLP's typed `AnyValue`, such as `{"stringValue": "x"}`, to a plain value."""
    if not isinstance(value, dict) or len(value) > 1:
        return value
    kind, inner = next(iter(value.items()), ("value", None))
    if not str(kind).casefold().endswith("value"):
        return value
    if not isinstance(inner, dict):
        return inner
    if kind.casefold().startswith("array"):
        return [_any_value(item) for item in Record(inner).items("values")]
    return {as_text(pair.get("key")): _any_value(pair.get("value")) for pair in Record(inner).records("values")}


def _set_path(tree: dict[str, Any], path: str, value: Any) -> None:
    *parents, leaf = path.split(".", 16)
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    if leaf not in tree:
        tree[leaf] = deepcopy(value) if isinstance(value, dict) else value  # a later path may add to it


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    numbered = {number: item for key, item in value.items() if (number := as_int(key)) is not None}
    if numbered:
        return [_with_lists(numbered[number]) for number in sorted(numbered)]
    return {key: _with_lists(item) for key, item in value.items()}


def _unflatten_keys(value: Any, depth: int = 0) -> Any:
    """Phoenix rebuilds the lists, but leaves keys such as `message.role` in them."""
    if depth > 6 or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_unflatten_keys(item, depth + 1) for item in value]
    tree: dict[str, Any] = {}
    for key, item in value.items():
        _set_path(tree, str(key), _unflatten_keys(item, depth + 1) if isinstance(item, list) else item)
    return tree
