"""Any file of OpenTelemetry spans. One trace may mix conventions, so each span is read by its own."""

from attribution.core import LogError, count
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.spans import mlflow, openinference, otel_genai
from attribution.readers.spans.otel_records import count_strays
from attribution.readers.spans.otel_spans import OtelSpan, read_spans, skim_spans
from attribution.readers.spans.runs import read_traces


def read_openinference(document: Document) -> list[Draft]:
    is_own = any(map(openinference.claims, skim_spans(document.value)))
    return _read(read_spans(document.value), document) if is_own else []


def read_otel_genai(document: Document) -> list[Draft]:
    spans = read_spans(document.value)
    is_a_trace = any(span.node.id and span.node.trace and span.node.start for span in spans[:20])
    return _read(spans, document) if is_a_trace or any(map(otel_genai.claims, spans)) else []


def _read(spans: list[OtelSpan], document: Document) -> list[Draft]:
    spans = [span for span in spans if span.get("logfire.span_type") != "pending_span"]
    for span in spans:
        if convention := next((known for known in (mlflow, openinference, otel_genai) if known.claims(span)), None):
            convention.fill(span)
    drafts = read_traces([span.node for span in spans])
    if not drafts:
        raise LogError(
            document.source,
            f"holds {count(len(spans), 'span')}, but none that records a model call, a tool call or an agent's words. "
            "Instrument the model's client too, as docs/traces.md shows.",
        )
    if strays := count_strays(document.value):
        for draft in drafts:
            draft.warn(f"Left out: {count(strays, 'record')} in this file with no span.")
    return drafts
