"""LangSmith runs: flat, nested under `child_runs`, or each as a post and a later patch."""

from typing import Any

from attribution.readers.builder.document import Document
from attribution.readers.builder.run import RunBuilder
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record
from attribution.readers.traces.steps import read_traces
from attribution.readers.traces.tree import UNKNOWN_ERROR, Kinds, Node

_KINDS: Kinds = {"llm": "model", "chat_model": "model", "tool": "tool", "retriever": "tool"}
_KINDS |= dict.fromkeys(("chain", "prompt", "parser", "embedding"), "chain")


def read(document: Document) -> list[RunBuilder]:
    records = _records(document.value)
    if not any(Record(record).has("run_type") and Record(record).has("id", "inputs") for record in records[:20]):
        return []
    runs = _merge_runs(records)
    return read_traces([_node(run_id, run, runs) for run_id, run in runs.items()]) or [RunBuilder()]


def _records(value: Any) -> list[Any]:
    """A batch for the ingestion API holds its posts and patches in two lists."""
    records = []
    for item in value if isinstance(value, list) else [value]:
        batch = Record(item)
        records += [*batch.items("runs", "items"), *batch.items("post"), *batch.items("patch")] or [item]
        if len(records) == 20 and not any(Record(record).has("run_type", "dotted_order") for record in records):
            return []
    return records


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
    extra = Record(decoded(run.get("extra")))
    path = [part.partition("Z")[2] for part in (run.text("dotted_order") or "").split(".")]
    node = Node(
        name=run.name("name") or "run",
        id=run_id,
        parent_id=run.text("parent_run_id") or next(map(str, reversed(path[:-1] or run.items("parent_run_ids"))), None),
        trace=run.text("trace_id") or path[0] or None,
        input=run.get("inputs"),
        output=run.get("outputs"),
        metadata=extra.get("metadata") or run.get("metadata"),
        call_id=extra.text("tool_call_id"),
        error=run.text("error") or (UNKNOWN_ERROR if (run.text("status") or "").casefold() == "error" else None),
    )
    node.set_kind(run.text("run_type"), _KINDS)
    node.set_times(run.get("start_time"), run.get("end_time"))
    feedback = Record(decoded(run.get("feedback_stats"))).raw
    node.scores = [(name, Record(stats).get("avg")) for name, stats in feedback.items()]
    node.unfinished = bool(node.start) and not run.get("end_time", "outputs")
    children = run.items("direct_child_run_ids") or run.items("child_run_ids")
    if any(str(child) not in runs for child in children):
        node.warnings.append("Steps are missing: a run's children are not in the file. Export every run of its trace.")
    if not run.has("run_type"):
        node.warnings.append("The start of a run is missing: the file has only the patch that ended it.")
    return node
