"""Where a trace branches: agents that run as tools, and work that goes on at the same time."""

from collections import Counter

from attribution.readers.spans.node import Node
from attribution.readers.spans.payloads import texts_in
from attribution.readers.spans.tree import by_start, descend, moments

Interval = tuple[int, int]


def find_branches(root: Node) -> None:
    _adopt_subagents(root)
    nodes = descend(root)
    for node in nodes:
        _end_calls_at_their_tools(node.children)
    working: dict[Node, Interval] = {}  # only calls count: a span may stay open long after its work
    for node in reversed(nodes):
        thinkers = [child for child in node.children if child.thinks or child.kind in ("model", "agent")]
        node.thinks = bool(thinkers)
        _mark_parallel(thinkers, working)
        times = [working[child] for child in node.children if child in working]
        works = node.kind in ("model", "tool") or (node.kind == "agent" and node.output and not node.thinks)
        if works and node.start and node.end:
            times.append((node.start, node.end))
        if times:
            working[node] = min(start for start, _ in times), max(end for _, end in times)


def _adopt_subagents(root: Node) -> None:
    """Some tracers put an agent that runs as a tool beside its caller. Its time and its question give it away."""
    order = [moment.node for moment in moments(root) if moment.begins]
    asked: dict[Node, str] = {}
    for call in (node for node in order if node.kind == "model" and node.given):
        above: Node | None = call
        while above and above not in asked:
            asked[above], above = call.given[-1].text.strip(), above.parent
    running: dict[str, Node] = {}
    in_a_tool: set[Node] = set()
    for node in order:
        if node.parent and (node.parent.kind == "tool" or node.parent in in_a_tool):
            in_a_tool.add(node)
        if node.kind == "tool" and node not in asked:
            running |= dict.fromkeys(texts_in(node.arguments), node)
        elif node.kind == "agent" and node not in in_a_tool:
            tool = running.get(asked.get(node, ""))
            node.parent = tool if tool and node.end and tool.end and node.end <= tool.end else node.parent
    for node in order:
        node.children = []
    for node in order[1:]:
        (node.parent or root).children.append(node)


def _end_calls_at_their_tools(siblings: list[Node]) -> None:
    """A streamed call's span may last until the next reply, but the call is over once its tool runs."""
    callers: dict[str, Node] = {}
    for node in by_start(siblings):
        if node.kind == "model" and node.said:
            callers |= {call.name: node for call in node.said[0].tool_calls}
        elif node.kind == "tool" and node.start and (caller := callers.get(node.name)) and caller.end:
            caller.end = min(caller.end, node.start)


def _mark_parallel(siblings: list[Node], working: dict[Node, Interval]) -> None:
    rounds = Counter(node.round for node in siblings)
    for node in siblings:
        node.parallel = node.round is not None and rounds[node.round] > 1
    busy: Node | None = None
    for node in sorted((node for node in siblings if node in working), key=working.__getitem__):
        if busy and working[node][0] < working[busy][1]:
            busy.parallel = node.parallel = True
        if not busy or working[node][1] > working[busy][1]:
            busy = node
