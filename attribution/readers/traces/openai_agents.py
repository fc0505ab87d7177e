"""The OpenAI Agents SDK's own traces: what `export()` gives for each trace and span."""

from attribution.readers.builder import Document, RunBuilder, read_usage
from attribution.readers.fields import Record
from attribution.readers.traces.steps import read_traces
from attribution.readers.traces.tree import Kinds, Node

_KINDS: Kinds = {"agent": "agent", "function": "tool", "generation": "model", "response": "model"}


def read(document: Document) -> list[RunBuilder]:
    items = document.value if isinstance(document.value, list) else [document.value]
    if not any(record.has("span_data") for item in items[:20] for record in _records(item)[:20]):
        return []
    records = [record for item in items for record in _records(item)]
    nodes = [_node(record) for record in records if record.has("span_data")]
    metadata = {record.text("id"): record.get("metadata") for record in records if not record.has("span_data")}
    for node in nodes:
        node.facts.read_metadata(None if node.parent_id else metadata.get(node.trace))
    return read_traces(nodes) or [RunBuilder()]


def _records(item: object) -> list[Record]:
    """The exporter sends them in batches, under `data`."""
    return Record(item).records("data", "spans") or [Record(item)]


def _node(span: Record) -> Node:
    data, error = span.at("span_data"), span.at("error")
    kind = data.text("type") or "span"
    detail = error.at("data").text("error") or error.text("data")
    node = Node(
        name=data.name("name") or kind,
        id=span.text("id"),
        parent_id=span.text("parent_id"),
        trace=span.text("trace_id"),
        kind=_KINDS.get(kind, "chain"),
        input=data.get("input"),
        output=data.get("output", "response"),
        system_prompt=data.at("response").text("instructions"),
        error=": ".join(filter(None, [error.text("message"), detail])) or span.text("error"),
        model=data.name("model"),
        usage=read_usage(data.at("usage")),
    )
    node.set_times(span.get("started_at"), span.get("ended_at"))
    node.unfinished = bool(node.start) and not span.get("ended_at")
    if recipient := data.name("to_agent"):
        node.hand_off(recipient)
    elif kind == "guardrail" and data.get("triggered"):
        node.error = node.error or f"The guardrail {node.name} was triggered."
    return node
