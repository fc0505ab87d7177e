"""Spans to trees: split by trace, linked, and put in the order in which things happened."""

from collections import defaultdict
from typing import NamedTuple

from attribution.readers.spans.node import Node


class Moment(NamedTuple):
    time: int
    node: Node
    begins: bool


def grow_trees(nodes: list[Node]) -> list[Node]:
    """A tree for each trace, under a root that stands for the trace as a whole."""
    traces: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        traces[node.trace].append(node)
    return [root for trace, members in traces.items() for root in _link(trace, members)]


def descend(root: Node) -> list[Node]:
    """Every node, each before its children. Reversed, each comes after them."""
    found, stack = [], [root]
    while stack:
        found.append(stack.pop())
        stack += reversed(found[-1].children)
    return found


def moments(root: Node) -> list[Moment]:
    """The start and end of each span. Where times are missing or equal, the tree and then the file give the order."""
    found: list[Moment] = []
    stack = [(root, True, 0)]
    latest: dict[Node, int] = defaultdict(int)
    while stack:
        node, begins, earliest = stack.pop()
        previous = found[-1].time if found else 0
        if begins:
            time = max(node.start or previous, earliest)  # clocks differ, but no child precedes its parent
            stack.append((node, False, time))
            stack += [(child, True, time) for child in reversed(by_start(node.children))]
        else:
            time = max(node.end or 0, earliest, latest.pop(node, 0))
            if node.parent:
                latest[node.parent] = max(latest[node.parent], time)
        found.append(Moment(time, node, begins))
    return sorted(found, key=lambda moment: moment.time)


def by_start(nodes: list[Node]) -> list[Node]:
    times, start = {}, 0
    for node in nodes:
        start = node.start or start
        times[node] = (start, node.end or float("inf"))
    return sorted(nodes, key=times.__getitem__)


def _link(trace: str | None, nodes: list[Node]) -> list[Node]:
    root = Node("trace", trace=trace)
    by_id: dict[str | None, Node] = {}
    unique: dict[object, Node] = {}
    for node in nodes:  # a span that was exported twice counts once, as it was last written
        unique[(node.id, node.name, node.start) if node.id else node] = node
    for node in unique.values():
        if node.id and by_id.setdefault(node.id, node) is not node:
            node.warnings.append("Different spans share an id, so some steps may be credited to the wrong agent.")
    for node in unique.values():
        node.parent = by_id.get(node.parent_id, root)
    walked: dict[Node, Node] = {}
    for node in unique.values():
        ancestor = node
        while ancestor.parent and ancestor not in walked:
            walked[ancestor] = node
            ancestor = ancestor.parent
        if walked.get(ancestor) is node:
            ancestor.parent, ancestor.parent_id = root, None
            ancestor.warnings.append("A span is its own ancestor. The circle was cut there.")
    for node in unique.values():
        (node.parent or root).children.append(node)
    tops = [node for node in root.children if any(inner.kind != "plumbing" for inner in descend(node))]
    for node in tops:
        # A lone top span often has a parent in the service that called it, and then nothing is lacking.
        if node.parent_id and (len(tops) > 1 or node.kind in ("model", "tool")):
            node.warnings.append("A span's parent is not in the file: the export is partial, or the run was cut off.")
    return _apart(root) if trace is None else [root]


def _apart(root: Node) -> list[Node]:
    """With no trace ids to go by, each whole tree is a run, but loose spans belong together."""
    if any(node.parent_id or not node.children for node in root.children):
        return [root]
    for node in root.children:
        node.parent = Node("trace", children=[node])
    return [node.parent for node in root.children if node.parent]
