"""Langfuse: a trace with its observations, as the page downloads it or the API gives it, or observations alone."""

from typing import Any

from attribution.core import StepUsage
from attribution.readers.builder import Document, RunBuilder, make_usage, read_usage
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import EMPTY, Record, as_int, as_number
from attribution.readers.traces import payloads
from attribution.readers.traces.evaluators import attach_scores
from attribution.readers.traces.otel_spans import read_attributes, read_finish_reason
from attribution.readers.traces.payloads import has_role, read_reference, read_tool_output, with_flattened
from attribution.readers.traces.scores import read_scores
from attribution.readers.traces.steps import read_exports
from attribution.readers.traces.tree import UNKNOWN_ERROR, WHOLE_TRACE, Kinds, Node

_KINDS: Kinds = {"generation": "model", "tool": "tool", "retriever": "tool", "agent": "agent"}
_KINDS |= dict.fromkeys(("span", "chain", "event", "embedding", "evaluator", "guardrail"), "chain")
EVALUATORS_SPAN = "experiment-item-evaluation"
"""The span that an experiment puts around the evaluators of one item."""
JUDGE_ENVIRONMENT = "langfuse-llm-as-a-judge"
_NO_CONTENT = (
    "No observation has its input or output. Langfuse leaves them out of the download of a trace with 350 "
    'observations or more, and out of its API\'s list unless `fields` includes "io". See docs/inputs.md.'
)


def read(document: Document) -> list[RunBuilder]:
    value = document.record.get("data") or document.value
    items = value if isinstance(value, list) else [value]
    if any(map(_is_observation, items[:5])):
        scores = [*document.record.records("scores"), *filter(_is_score, map(Record, items))]
        observations = [item for item in items if not _is_score(Record(item))]
        runs, paging = read_exports([_nodes(EMPTY, observations, scores)]), document.record.at("meta")
        if paging.get("cursor") or (as_int(paging.get("total_pages")) or 1) > 1:
            for run in runs:
                run.warn("Steps may be missing: the export has more pages than this one. Save them all in one list.")
        return runs
    if not any(_is_observation(first) for item in items[:5] for first in _observations(Record(item))[:1]):
        return []
    exports = []
    for export in map(Record, items):
        trace = Record(export.raw | export.at("trace").raw)
        exports.append(_nodes(trace, _observations(export), export.records("scores") or trace.records("scores")))
    return read_exports(exports)


def read_details(tokens: Any, costs: Any) -> StepUsage | None:
    """Langfuse splits a call's tokens into kinds that do not overlap, such as `input` and `input_cache_read`."""
    counts, parts = Record(decoded(tokens)), Record(decoded(costs))
    cost = parts.get("total") or round(sum(as_number(part) or 0 for part in parts.raw.values()), 12) or None
    if counts.has("prompt_tokens"):  # the provider's own object, as an SDK sends it
        return read_usage(counts, cost)
    given, written = ([count for key, count in counts.raw.items() if word in key] for word in ("input", "output"))
    return make_usage(given, written, cost)


def _is_score(record: Record) -> bool:
    return record.has("data_type") and record.has("value", "string_value") and not record.has("start_time")


def _is_observation(value: Any) -> bool:
    record = Record(value)
    typed = (record.text("type") or "").casefold() in _KINDS
    return record.has("parent_observation_id") or (typed and record.has("start_time") and record.has("id"))


def _observations(export: Record) -> list[Any]:
    """The copy inside `trace` may lack inputs and outputs."""
    return export.items("observations") or export.at("trace").items("observations")


def _nodes(trace: Record, observations: list[Any], scores: list[Record]) -> list[Node]:
    records = [Record(item) for item in observations if isinstance(item, dict)]
    nodes = [_node(record) for record in records]
    if not nodes:
        return []
    if not any(node.input or node.output for node in nodes):
        for first in {node.trace: node for node in reversed(nodes)}.values():
            first.warnings.append(_NO_CONTENT)
    trace_id = nodes[0].trace or trace.text("id") or WHOLE_TRACE
    for node in nodes if trace.raw else ():
        node.trace = trace_id
    if trace.get("input", "output"):
        tops = [node for node in nodes if not node.parent_id]
        whole = Node("trace", WHOLE_TRACE, None, trace_id, input=trace.get("input"), output=trace.get("output"))
        whole.is_evaluator = all(node.is_evaluator for node in nodes)
        whole.error = tops[0].error if len(tops) == 1 else None
        for node in tops:
            node.parent_id = whole.id
        nodes.append(whole)
    for top in (node for node in nodes if not node.parent_id):
        top.facts.version = trace.name("release", "version") or top.facts.version
        top.facts.read_metadata(trace.get("metadata"))
    _add_scores(nodes, scores, trace_id if trace.raw else None)
    return nodes


def _add_scores(nodes: list[Node], records: list[Record], own_trace: str | None) -> None:
    """Newer exports name what was scored in `subject`. A person's corrected output is the reference."""
    scores, corrected = [], {}
    for record in records:
        subject = {record.at("subject").text("kind"): record.at("subject").text("id")}
        trace = own_trace or record.text("trace_id") or subject.get("trace")
        span = record.text("observation_id") or subject.get("observation")
        if record.text("data_type") != "CORRECTION":
            scores += [(trace, span, score) for score in read_scores(_with_true_value(record))]
        elif not span:
            corrected[trace] = read_reference(record.get("long_string_value", "string_value", "value") or None)
    attach_scores(nodes, scores)
    for node in nodes if corrected else ():
        node.facts.reference = node.facts.reference or corrected.get(node.trace)


def _with_true_value(score: Record) -> dict[str, Any]:
    """The number of a category is only its place in a list, or a zero that stands for none."""
    is_category = score.text("data_type") in ("CATEGORICAL", "TEXT") and score.get("string_value")
    return score.raw | {"value": None} if is_category else score.raw


def _usage(observation: Record) -> StepUsage | None:
    """Older exports have `usage`, whose unit may be characters or seconds."""
    older = observation.at("usage") if observation.at("usage").text("unit") in (None, "TOKENS") else EMPTY
    counts = {
        "input": observation.get("input_usage") or older.get("input") or observation.get("prompt_tokens"),
        "output": observation.get("output_usage") or older.get("output") or observation.get("completion_tokens"),
    }
    costs = observation.get("cost_details") or {"total": observation.get("total_cost", "calculated_total_cost")}
    return read_details(observation.get("usage_details") or counts, costs)


def _node(observation: Record) -> Node:
    metadata = Record(with_flattened(observation, "metadata"))
    attributes = Record(read_attributes(with_flattened(metadata, "attributes")))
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
        model=observation.name("model", "provided_model_name"),
        usage=_usage(observation),
    )
    node.set_kind(observation.text("type"), _KINDS)
    _read_experiment(node, observation, attributes)
    if node.kind == "model":
        parameters = Record(decoded(observation.get("model_parameters")))
        node.system_prompt = payloads.read_instructions(
            attributes.get("gen_ai.system_instructions") or parameters.get("instructions")
        )
        node.output = payloads.first_choice(node.output, parameters.get("n"))
        node.finish_reason = read_finish_reason(attributes) or metadata.name("finish_reason", "stop_reason")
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


def _read_experiment(node: Node, observation: Record, attributes: Record) -> None:
    facts = node.facts
    facts.task_id = observation.text("experiment_item_id") or attributes.text("langfuse.experiment.item.id")
    facts.experiment = observation.name("experiment_name") or attributes.name("langfuse.experiment.name")
    facts.version = observation.name("release") or (None if node.parent_id else observation.name("version"))
    expected = attributes.get("langfuse.experiment.item.expected_output")
    facts.reference = read_reference(observation.get("experiment_item_expected_output") or expected)
    is_typed = (observation.text("type") or "").upper() == "EVALUATOR"
    node.is_evaluator = is_typed or node.name == EVALUATORS_SPAN or observation.get("environment") == JUDGE_ENVIRONMENT
