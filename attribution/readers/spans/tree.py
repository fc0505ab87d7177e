"""Spans to trees: split by trace, linked, cleared of doubles, and put in the order in which things happened."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from attribution.readers.spans.node import Node
from attribution.readers.spans.payloads import decoded


class Event(NamedTuple):
    time: int
    node: Node
    begins: bool


def grow_trees(nodes: list[Node]) -> list[Node]:
    """A tree for each trace, under a root that stands for the trace as a whole."""
    traces: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        traces[node.trace].append(node)
    roots = [root for trace, members in traces.items() for root in _link(trace, members)]
    for root in roots:
        _merge_wrappers(root)
    _drop_echoes(roots)
    for root in roots:
        _adopt_subagents(root)
        _mark_work(root)
    return roots


def descend(root: Node) -> list[Node]:
    """Every node, each before its children. Reversed, each comes after them."""
    found, stack = [], [root]
    while stack:
        found.append(stack.pop())
        stack += reversed(found[-1].children)
    return found


def events(root: Node) -> list[Event]:
    """The start and end of each span. Where times are missing or equal, the tree and then the file give the order."""
    found: list[Event] = []
    stack = [(root, True, 0)]
    latest: dict[Node, int] = defaultdict(int)
    while stack:
        node, begins, earliest = stack.pop()
        previous = found[-1].time if found else 0
        if begins:
            time = max(node.start or previous, earliest)  # clocks differ, but no child precedes its parent
            stack.append((node, False, time))
            stack += [(child, True, time) for child in reversed(_by_start(node.children))]
        else:
            time = max(node.end or 0, earliest, latest.pop(node, 0))
            if node.parent:
                latest[node.parent] = max(latest[node.parent], time)
        found.append(Event(time, node, begins))
    return sorted(found, key=lambda event: event.time)


def _by_start(nodes: list[Node]) -> list[Node]:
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
    for node in root.children:
        # A lone top span often has a parent in the service that called it, and then nothing is lacking.
        if node.parent_id and (len(root.children) > 1 or node.kind in ("model", "tool")):
            node.warnings.append("A span's parent is not in the file: the export is partial, or the run was cut off.")
    return _apart(root) if trace is None else [root]


def _apart(root: Node) -> list[Node]:
    """With no trace ids to go by, each whole tree is a run, but loose spans belong together."""
    if any(node.parent_id or not node.children for node in root.children):
        return [root]
    for node in root.children:
        node.parent = Node("trace", children=[node])
    return [node.parent for node in root.children if node.parent]


def _merge_wrappers(root: Node) -> None:
    """A call that several layers each put a span around is one call."""
    below: dict[Node, list[Node]] = {}
    for node in reversed(descend(root)):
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


def _drop_echoes(roots: list[Node]) -> None:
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


def _adopt_subagents(root: Node) -> None:
    """Some tracers put an agent that runs as a tool beside its caller. Its time and its question give it away."""
    running: dict[str, Node] = {}
    asked: dict[Node, str] = {}
    in_a_tool: set[Node] = set()
    nodes = descend(root)
    for node in nodes:
        if node.parent and (node.parent.kind == "tool" or node.parent in in_a_tool):
            in_a_tool.add(node)
    for node in reversed(nodes):  # so that the first call's question is the one kept
        if node.kind == "model" and node.given:
            asked[node] = node.given[-1].text.strip()
        if node.parent and node in asked:
            asked[node.parent] = asked[node]
    moved = False
    for _, node, begins in events(root):
        if begins and node.kind == "tool" and node not in asked:
            running |= dict.fromkeys(texts_in(node.arguments), node)
        elif begins and node.kind == "agent" and node not in in_a_tool:
            tool = running.get(asked.get(node, ""))
            if (
                tool
                and tool.start
                and node.start
                and node.end
                and tool.start < node.start < node.end <= (tool.end or 0)
            ):
                node.parent, moved = tool, True
    if moved:
        for node in nodes:
            node.children = []
        for node in nodes[1:]:
            (node.parent or root).children.append(node)


def texts_in(arguments: str) -> Iterator[str]:
    """The ways in which a call's arguments are passed on to an agent: whole, or one text among them."""
    value = decoded(arguments)
    parts = [arguments, json.dumps(value), *value.values()] if isinstance(value, dict) else [value]
    return (part.strip() for part in parts if isinstance(part, str) and part.strip())


def _mark_work(root: Node) -> None:
    """Find the siblings that work at the same time. Only calls count: a span may stay open long after its work."""
    working: dict[Node, tuple[int, int]] = {}
    nodes = descend(root)
    for node in nodes:
        _end_calls_at_their_tools(node.children)
    for node in reversed(nodes):
        thinkers = [child for child in node.children if child.thinks or child.kind in ("model", "agent")]
        node.thinks = bool(thinkers)
        busy: Node | None = None
        for child in sorted((child for child in thinkers if child in working), key=working.__getitem__):
            if busy and working[child][0] < working[busy][1]:
                busy.parallel = child.parallel = True
            if not busy or working[child][1] > working[busy][1]:
                busy = child
        times = [working[child] for child in node.children if child in working]
        if (node.kind in ("model", "tool") or (node.kind == "agent" and not node.thinks)) and node.start and node.end:
            times.append((node.start, node.end))
        if times:
            working[node] = min(start for start, _ in times), max(end for _, end in times)


def _end_calls_at_their_tools(siblings: list[Node]) -> None:
    callers: dict[str, Node] = {}
    for node in _by_start(siblings):
        if node.kind == "model" and node.said:
            callers |= {call.name: node for call in node.said[0].tool_calls}
        elif node.kind == "tool" and node.start and (caller := callers.get(node.name)) and caller.end:
            caller.end = min(caller.end, node.start)
