"""Langfuse: a trace with its observations, as the page downloads it or the API gives it, or observations alone."""

from typing import Any

from attribution.readers.builder.document import Document
from attribution.readers.builder.run import RunBuilder
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import EMPTY, Record, as_int
from attribution.readers.traces.payloads import has_role, read_tool_output
from attribution.readers.traces.steps import apply_scores, read_traces
from attribution.readers.traces.tree import UNKNOWN_ERROR, Kinds, Node

_KINDS: Kinds = {"generation": "model", "tool": "tool", "retriever": "tool", "agent": "agent"}
_KINDS |= dict.fromkeys(("span", "chain", "event", "embedding", "evaluator", "guardrail"), "chain")


def read(document: Document) -> list[RunBuilder]:
    value = document.record.get("data") or document.value
    items = value if isinstance(value, list) else [value]
    if any(map(_is_observation, items[:5])):
        runs, paging = _read_trace(EMPTY, items), document.record.at("meta")
        if paging.get("cursor") or (as_int(paging.get("total_pages")) or 1) > 1:
            for run in runs:
                run.warn("Steps may be missing: the export has more pages than this one. Save them all in one list.")
        return runs
    if not any(_is_observation(first) for item in items[:5] for first in _observations(Record(item))[:1]):
        return []
    traces = ((Record(export.raw | export.at("trace").raw), _observations(export)) for export in map(Record, items))
    return [run for trace, observations in traces for run in _read_trace(trace, observations)]


def _is_observation(value: Any) -> bool:
    record = Record(value)
    typed = (record.text("type") or "").casefold() in _KINDS
    return record.has("parent_observation_id") or (typed and record.has("start_time") and record.has("id"))


def _observations(export: Record) -> list[Any]:
    """The copy inside `trace` may lack inputs and outputs."""
    return export.items("observations") or export.at("trace").items("observations")


def _read_trace(trace: Record, observations: list[Any]) -> list[RunBuilder]:
    nodes = [_node(Record(item)) for item in observations if isinstance(item, dict)]
    for node in nodes:
        node.trace = "the trace" if trace.raw else node.trace
    if trace.get("input", "output"):
        tops = [node for node in nodes if not node.parent_id]
        whole = Node("trace", "the trace", None, "the trace", input=trace.get("input"), output=trace.get("output"))
        whole.error = tops[0].error if len(tops) == 1 else None
        for node in tops:
            node.parent_id = whole.id
        nodes.append(whole)
    runs = read_traces(nodes) or [RunBuilder()]
    scores = [score for score in trace.records("scores") if not score.get("observation_id")]
    for run in runs:
        apply_scores(run, [(score.name("name"), score.get("string_value", "value")) for score in scores])
    return runs


def _node(observation: Record) -> Node:
    metadata = Record(decoded(observation.get("metadata")))
    attributes = Record(decoded(metadata.get("attributes")))
    failed = (observation.text("level") or "").upper() == "ERROR"
    node = Node(
        name=observation.name("name") or "observation",
        id=observation.text("id"),
        parent_id=observation.text("parent_observation_id"),
        trace=observation.text("trace_id"),
        agent=attributes.name("gen_ai.agent.name", "agent.name", "agent_name"),
        input=observation.get("input"),
        output=observation.get("output"),
        metadata=metadata.raw,
        call_id=attributes.text("gen_ai.tool.call.id", "ai.toolCall.id"),
        error=(observation.text("status_message") or UNKNOWN_ERROR) if failed else None,
    )
    node.set_kind(observation.text("type"), _KINDS)
    node.set_times(observation.get("start_time"), observation.get("end_time"))
    is_an_event = (observation.text("type") or "").upper() == "EVENT"
    node.unfinished = observation.has("end_time") and not observation.get("end_time", "output") and not is_an_event
    tool = attributes.name("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
    if node.kind == "agent":
        node.agent = node.agent or attributes.name("graph.node.id")
    if node.name.startswith("handoff to "):
        node.hand_off(node.name.removeprefix("handoff to "))
    elif node.kind != "model" and (tool or (has_role(decoded(node.output)) and read_tool_output(node.output).call_id)):
        node.kind, node.name = "tool", tool or node.name  # older clients type a tool as a plain span
    return node
