"""MLflow traces: `{info, data: {spans}}`, or the rows of `search_traces`."""

from typing import Any

from attribution.readers.builder.document import Document
from attribution.readers.builder.run import RunBuilder
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_name
from attribution.readers.traces.otel_spans import OtelSpan, read_attributes_only, read_spans
from attribution.readers.traces.steps import apply_scores, read_traces
from attribution.readers.traces.tree import Kinds

_KINDS: Kinds = {"LLM": "model", "CHAT_MODEL": "model", "TOOL": "tool", "RETRIEVER": "tool", "AGENT": "agent"}


def read(document: Document) -> list[RunBuilder]:
    value = document.record.get("traces") or document.value
    traces = value if isinstance(value, list) else [value]
    if not traces or not any(map(matches, read_attributes_only(_spans(Record(traces[0]))[:5]))):
        return []
    return [run for trace in traces for run in _read_trace(Record(trace)) or [RunBuilder()]]


def matches(span: OtelSpan) -> bool:
    return "mlflow.spantype" in span.attributes or "mlflow.tracerequestid" in span.attributes


def fill_node(span: OtelSpan) -> None:
    node = span.node
    node.kind = _KINDS.get(as_name(decoded(span.get("mlflow.spantype"))) or "", "chain")
    node.input, node.output = span.get("mlflow.spaninputs"), span.get("mlflow.spanoutputs")
    node.metadata = span.get("metadata")
    node.call_id = as_name(decoded(span.get("tool_call_id"))) if span.get("tool_call_id") != "null" else None
    node.output = None if node.output == "null" else node.output


def _spans(trace: Record) -> list[Any]:
    spans = decoded(trace.at("data").get("spans") or trace.get("spans"))
    return spans if isinstance(spans, list) else []


def _read_trace(trace: Record) -> list[RunBuilder]:
    info = trace.at("info") if trace.has("info") else trace
    spans = read_spans(_spans(trace))
    for span in spans:
        fill_node(span)
        if not span.node.parent_id and span.node.input is None:
            span.node.input = info.get("request", "request_preview")
    runs = read_traces([span.node for span in spans])
    assessments = [item for item in info.records("assessments") if item.get("valid") is not False]
    scores = [(item.name("assessment_name", "name"), item.at("feedback").get("value")) for item in assessments]
    for run in runs:
        if (info.text("state", "status") or "").upper().endswith("ERROR"):
            run.outcome = "failed"
        apply_scores(run, scores)
        run.reference = next(filter(None, (item.at("expectation").text("value") for item in assessments)), None)
    return runs
