"""MLflow traces: `{info, data: {spans}}`, or the rows of `search_traces`."""

from typing import Any

from attribution.readers.builder import Document, RunBuilder
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record
from attribution.readers.traces.evaluators import attach_scores
from attribution.readers.traces.otel_conventions import fill_details, fill_mlflow, is_mlflow, mlflow_usage
from attribution.readers.traces.otel_spans import read_attributes_only, read_spans
from attribution.readers.traces.payloads import read_reference
from attribution.readers.traces.scores import IS_RATING, Score, make_score
from attribution.readers.traces.steps import read_exports
from attribution.readers.traces.tree import Node, is_control_flow

JUDGE_TAG = "mlflow.trace.sourceScorer"


def read(document: Document) -> list[RunBuilder]:
    value = document.record.get("traces") or document.value
    traces = value if isinstance(value, list) else [value]
    if not traces or not any(map(is_mlflow, read_attributes_only(_spans(Record(traces[0]))[:5]))):
        return []
    return read_exports([_nodes(Record(trace)) for trace in traces])


def _spans(trace: Record) -> list[Any]:
    spans = decoded(trace.at("data").get("spans") or trace.get("spans"))
    return spans if isinstance(spans, list) else []


def _nodes(trace: Record) -> list[Node]:
    info = trace.at("info") if trace.has("info") else trace
    metadata, tags = (Record(decoded(info.get(*keys))) for keys in (("trace_metadata", "request_metadata"), ("tags",)))
    listed = Record({"assessments": decoded(info.get("assessments"))}).records("assessments")
    assessments = [item for item in listed if item.get("valid") is not False]
    spans = read_spans(_spans(trace))
    nodes = [span.node for span in spans]
    for span in spans:
        fill_mlflow(span)
        fill_details(span)
        span.node.trace = info.text("trace_id", "request_id") or span.node.trace
        span.node.is_evaluator |= tags.has(JUDGE_TAG)
    paused = any(is_control_flow(node.error) for node in nodes)
    tops = [node for node in nodes if not node.parent_id]
    for top in tops:
        top.input = info.get("request", "request_preview") if top.input is None else top.input
        top.failed = (info.text("state", "status") or "").upper().endswith("ERROR") and not paused
        if top.kind != "model" and len(tops) == 1:
            top.add_usage(mlflow_usage(metadata.get("mlflow.trace.tokenUsage"), metadata.get("mlflow.trace.cost")))
        top.facts.reference = _reference(assessments)
        for given in (tags, metadata):
            top.facts.read_metadata(given.raw)
        top.facts.version = top.facts.version or metadata.text("mlflow.sourceRun", "mlflow.modelId")
    feedback = (item for item in assessments if item.has("feedback"))
    scores = ((node.trace, item.text("span_id"), read_feedback(item)) for item in feedback for node in nodes[:1])
    attach_scores(nodes, scores)
    return nodes


def _value(holder: Record) -> Any:
    """What is not text, a number or a boolean is kept as JSON."""
    return decoded(holder.at("serialized_value").get("value")) or holder.get("value")


def read_feedback(assessment: Record) -> Score:
    feedback = assessment.at("feedback")
    error = feedback.at("error") if feedback.get("error") else assessment.at("error")
    name, cause = assessment.name("assessment_name", "name"), error.text("error_message", "error_code")
    score = make_score(name, _value(feedback), explanation=assessment.text("rationale"), error=cause)
    score.is_rating = assessment.has(IS_RATING)
    return score


def _reference(assessments: list[Record]) -> str | None:
    """The expected response or facts, before any other expectation, such as guidelines."""
    expected = {item.name("assessment_name", "name"): item.at("expectation") for item in assessments}
    names = ("expected_response", "expected_answer", "expected_output", "expected_facts", *expected)
    return next(filter(None, (read_reference(_value(expected[name])) for name in names if name in expected)), None)
