"""One call is often recorded more than once: by a framework, by its model's client, and by a second tracer."""

from attribution.readers.spans.node import Node
from attribution.readers.spans.tree import descend


def merge_wrappers(root: Node) -> None:
    """A call that several layers each put a span around is one call."""
    below: dict[Node, list[Node]] = {}
    for node in reversed(descend(root)):
        if node.kind == "model" and "._prepare_" in node.name:  # LlamaIndex types making the request as a call too
            node.kind = "chain"
        inner = _joined([below.pop(child) for child in node.children])
        models = [other for other in inner if other.kind == "model"] if node.kind == "model" else []
        if models:
            _merge_models(node, models)
            inner = []
        elif node.kind == "tool" and len(inner) == 1 and inner[0].kind == "tool" and inner[0].name == node.name:
            _absorb(node, inner[0])
        below[node] = [node] if node.kind in ("model", "tool") else [] if node.kind == "agent" else inner


def _joined(lists: list[list[Node]]) -> list[Node]:
    """Add to the longest, so that a deep tree is not copied at every level."""
    longest = max(lists, key=len, default=[])
    longest += [node for other in lists if other is not longest for node in other]
    return longest


def _merge_models(outer: Node, inner: list[Node]) -> None:
    if sum(bool(node.said) for node in inner) > 1:  # a loop of calls that is typed as one
        outer.kind = "chain"
        return
    for node in sorted(inner, key=lambda node: not node.said)[:1]:
        outer.said = node.said or outer.said
        outer.given = node.given or outer.given
        outer.agent = node.agent or outer.agent
        outer.error = outer.error or (None if outer.said else node.error)
    for node in inner:
        node.kind = "plumbing"


def _absorb(outer: Node, inner: Node) -> None:
    outer.input = inner.input if outer.input is None else outer.input
    outer.output = inner.output if outer.output is None else outer.output
    outer.call_id, outer.error = outer.call_id or inner.call_id, outer.error or inner.error
    inner.kind = "plumbing"


def drop_echoes(roots: list[Node]) -> None:
    """Two tracers that know nothing of each other record a call side by side, or even in separate traces."""
    calls = [node for root in roots for node in descend(root) if node.kind == "model" and node.start and node.end]
    last: dict[tuple[str, ...], Node] = {}
    for node in sorted(calls, key=lambda node: (node.start, -(node.end or 0))):
        if not node.said or not node.given:
            continue
        key = (node.given[-1].text, node.said[0].text, *(call.name for call in node.said[0].tool_calls))
        outer = last.get(key)
        if outer and outer.name != node.name and (node.end or 0) <= (outer.end or 0):
            node.kind, node.error = "plumbing", None
        else:
            last[key] = node
