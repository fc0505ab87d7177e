"""LangSmith runs: flat, nested under `child_runs`, or each as a post and a later patch."""

from typing import Any

from attribution.readers.builder import Document, RunBuilder, make_usage, read_usage
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_int, as_number
from attribution.readers.traces.evaluators import attach_scores
from attribution.readers.traces.payloads import instructions_in, read_reference, with_flattened
from attribution.readers.traces.scores import Score, make_score, read_scores
from attribution.readers.traces.steps import read_traces
from attribution.readers.traces.tree import UNKNOWN_ERROR, Kinds, Node, is_control_flow

_KINDS: Kinds = {"llm": "model", "chat_model": "model", "tool": "tool", "retriever": "tool"}
_KINDS |= dict.fromkeys(("chain", "prompt", "parser", "embedding"), "chain")
_FEEDBACK = ("feedback", "feedbacks")


def read(document: Document) -> list[RunBuilder]:
    records = _records(document.value)
    if not any(Record(record).has("run_type") and Record(record).has("id", "inputs") for record in records[:20]):
        return []
    runs = _merge_runs([record for record in records if not _is_feedback(Record(record))])
    nodes = [_node(run_id, run, runs) for run_id, run in runs.items()]
    feedback = [(item, score) for item in filter(_is_feedback, map(Record, records)) for score in read_scores(item.raw)]
    attach_scores(nodes, ((item.text("trace_id"), item.text("run_id"), score) for item, score in feedback))
    _join_evaluators(nodes)
    for node in nodes:
        named = {score.name for score in node.scores}
        summaries = Record(decoded(runs[node.id or ""].get("feedback_stats"))).raw
        node.scores += [_summary(name, Record(stats)) for name, stats in summaries.items() if name not in named]
    return read_traces(nodes) or [RunBuilder()]


def _records(value: Any) -> list[Any]:
    """A batch for the ingestion API holds its posts and patches in two lists."""
    records = []
    for item in value if isinstance(value, list) else [value]:
        batch = Record(item)
        inner = [*batch.items("runs", "items"), *batch.items("post"), *batch.items("patch")]
        records += [*inner, *batch.items(*_FEEDBACK)] if inner else [_from_result(batch) or item]
        if len(records) == 20 and not any(Record(record).has("run_type", "dotted_order") for record in records):
            return []
    return records


def _from_result(row: Record) -> dict[str, Any] | None:
    """A row of what `evaluate()` returns has a run beside its example and its scores."""
    if not row.has("evaluation_results") or not row.at("run").raw:
        return None
    return row.at("run").raw | {"example": row.get("example"), "feedback": row.get("evaluation_results")}


def _is_feedback(record: Record) -> bool:
    return record.has("key") and record.has("run_id", "trace_id") and not record.has("run_type")


def _summary(name: str, stats: Record) -> Score:
    """All the feedback under one key. It gives a pass or a fail only if all of it agrees."""
    labels = [label for label, times in stats.at("values").raw.items() if times]
    comments = "\n".join(map(str, stats.items("comments"))) or None
    is_broken = as_int(stats.get("errors")) and stats.get("avg") is None and not labels
    error = (comments or "no reason is given") if is_broken else None
    score = make_score(name, stats.get("avg"), ", ".join(labels), explanation=comments, error=error)
    score.is_rating = (as_number(stats.get("max")) or 0) > 1
    return score


def _join_evaluators(nodes: list[Node]) -> None:
    """An evaluator has a trace of its own, whose metadata names the run that it judged."""
    traces = {node.id: node.trace for node in nodes}
    judged = {}
    for node in nodes:
        if not node.parent_id and (run_id := Record(node.metadata).text("reference_run_id")):
            node.is_evaluator = True
            judged[node.trace] = traces.get(run_id, node.trace)
    for node in nodes:
        node.trace = judged.get(node.trace, node.trace)


def _merge_runs(records: list[Any]) -> dict[str, Record]:
    merged: dict[str, dict[str, Any]] = {}
    stack: list[tuple[Any, dict[str, Any]]] = [(record, {}) for record in reversed(records)]
    while stack:
        record, inherited = stack.pop()
        run = Record(record)
        if not run.raw:
            continue
        run_id = run.text("id", "run_id") or f"#{len(merged)}"
        merged.setdefault(run_id, dict(inherited)).update({key: item for key, item in run.raw.items() if item})
        from_parent = {"parent_run_id": run_id, "trace_id": run.get("trace_id") or inherited.get("trace_id")}
        stack += [(child, from_parent) for child in reversed(run.items("child_runs"))]
    return {run_id: Record(run) for run_id, run in merged.items()}


def _node(run_id: str, run: Record, runs: dict[str, Record]) -> Node:
    extra = Record(with_flattened(run, "extra"))
    metadata = Record(with_flattened(extra, "metadata") or with_flattened(run, "metadata"))
    status = (run.text("status") or "").casefold()
    path = [part.partition("Z")[2] for part in (run.text("dotted_order") or "").split(".")]
    node = Node(
        name=run.name("name") or "run",
        id=run_id,
        parent_id=run.text("parent_run_id") or next(map(str, reversed(path[:-1] or run.items("parent_run_ids"))), None),
        trace=run.text("trace_id") or path[0] or None,
        input=run.get("inputs"),
        output=run.get("outputs"),
        metadata=metadata.raw,
        call_id=extra.text("tool_call_id"),
        error=run.text("error") or (UNKNOWN_ERROR if status == "error" else None),
        system_prompt=instructions_in(extra.get("invocation_params")),
        usage=make_usage([run.get("prompt_tokens")], [run.get("completion_tokens")], run.get("total_cost") or None),
        scores=read_scores(run.get(*_FEEDBACK)),
    )
    node.error = "GraphInterrupt" if status == "interrupted" and not is_control_flow(node.error) else node.error
    node.add_usage(read_usage(metadata.at("usage_metadata")))
    node.set_kind(run.text("run_type"), _KINDS)
    node.set_times(run.get("start_time"), run.get("end_time"))
    if node.kind == "model":
        node.read_response()
        node.model = node.model or metadata.name("ls_model_name")
    elif (run.text("run_type") or "").casefold() == "embedding":
        node.add_usage(read_usage(Record(decoded(node.output)).at("usage_metadata", "usage")))
    example = run.at("example", "reference_example")
    if task_id := run.text("reference_example_id") or example.text("id"):  # then its project is an experiment
        node.facts.task_id, node.facts.reference = task_id, read_reference(example.get("outputs"))
        named = run.name("session_name") or metadata.name("experiment")
        node.facts.experiment = named or run.text("session_id", "project_id")
    node.unfinished = bool(node.start) and not run.get("end_time", "outputs") and status != "interrupted"
    children = run.items("direct_child_run_ids") or run.items("child_run_ids")
    if any(str(child) not in runs for child in children):
        node.warnings.append("Steps are missing: a run's children are not in the file. Export every run of its trace.")
    if not run.has("run_type"):
        node.warnings.append("The start of a run is missing: the file has only the patch that ended it.")
    return node
