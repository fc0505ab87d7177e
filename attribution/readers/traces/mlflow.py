"""MLflow traces: `{info, data: {spans}}`, or the rows of `search_traces`."""

from typing import Any

from attribution.readers.builder.document import Document
from attribution.readers.builder.run import RunBuilder
from attribution.readers.fields import Record, as_name
from attribution.readers.text import decoded
from attribution.readers.traces.otel_spans import OtelSpan, read_spans, skim_spans
from attribution.readers.traces.steps import apply_scores, read_traces
from attribution.readers.traces.tree import NodeKind

_KINDS: dict[str, NodeKind] = {
    "LLM": "model",
    "CHAT_MODEL": "model",
    "TOOL": "tool",
    "RETRIEVER": "tool",
    "AGENT": "agent",
}


def read(document: Document) -> list[RunBuilder]:
    value = document.record.get("traces") or document.value
    traces = [Record(item) for item in value] if isinstance(value, list) and _is_a_trace(value[:1]) else [Record(value)]
    if _is_a_trace([trace.raw for trace in traces[:1]]):
        return [draft for trace in traces for draft in _read_trace(trace) or [RunBuilder()]]
    return []


def claims(span: OtelSpan) -> bool:
    return "mlflow.spantype" in span.attributes or "mlflow.tracerequestid" in span.attributes


def fill(span: OtelSpan) -> None:
    node = span.node
    node.kind = _KINDS.get(as_name(decoded(span.get("mlflow.spantype"))) or "", "chain")
    node.input, node.output = span.get("mlflow.spaninputs"), span.get("mlflow.spanoutputs")
    node.metadata = span.get("metadata")
    node.call_id = as_name(decoded(span.get("tool_call_id"))) if span.get("tool_call_id") != "null" else None
    node.output = None if node.output == "null" else node.output


def _is_a_trace(values: list[Any]) -> bool:
    return any(claims(span) for value in values for span in skim_spans(_spans(Record(value))[:5]))


def _spans(trace: Record) -> list[Any]:
    spans = decoded(trace.at("data").get("spans") or trace.get("spans"))
    return spans if isinstance(spans, list) else []


def _read_trace(trace: Record) -> list[RunBuilder]:
    info = trace.at("info") if trace.has("info") else trace
    spans = read_spans(_spans(trace))
    for span in spans:
        fill(span)
        if not span.node.parent_id and span.node.input is None:
            span.node.input = info.get("request", "request_preview")
    drafts = read_traces([span.node for span in spans])
    assessments = [Record(item) for item in info.items("assessments") if Record(item).get("valid") is not False]
    for draft in drafts:
        if (info.text("state", "status") or "").upper().endswith("ERROR"):
            draft.outcome = "failed"
        apply_scores(
            draft, [(item.name("assessment_name", "name"), item.at("feedback").get("value")) for item in assessments]
        )
        draft.reference = next(filter(None, (item.at("expectation").text("value") for item in assessments)), None)
    return drafts
