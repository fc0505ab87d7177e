"""Spans in one common shape, linked into a tree for each trace, with duplicate records of a call left out."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NamedTuple

from attribution.core import one_line
from attribution.readers.builder.run import StepBuilder
from attribution.readers.fields import Record, as_text, as_time, time_warning
from attribution.readers.text import decoded
from attribution.readers.traces.payloads import canonical, read_arguments, read_prompt, read_reply, read_tool_output

# Errors, as tracers record them.


FAILED = "failed, and the trace gives no reason"
UNFINISHED = "unfinished: it started, and the trace records no end"

_CONTROL_FLOW = re.compile(r"(?:\w+\.)*(?:GraphInterrupt|ParentCommand)\b")
_TRACEBACK = "Traceback (most recent call last)"


def is_control_flow(error: str) -> bool:
    """LangGraph raises exceptions to pause a graph and to hand work on."""
    return bool(_CONTROL_FLOW.match(error))


def same_error(error: str, inner: str | None) -> bool:
    """Each span that an exception passes through records it again, in slightly other words."""
    if inner is None:
        return False
    one, other = (re.findall(r"\w+", text.partition("\n")[0][:300]) for text in (error, inner))
    return error == FAILED or 2 * len(set(one) & set(other)) > min(len(set(one)), len(set(other)))


def show_error(row: StepBuilder) -> None:
    """The error is one line. A step with nothing else to show has all of it, the traceback folded."""
    message, found, frames = (row.error or "").partition(_TRACEBACK)
    row.error = one_line(message.strip() or frames.strip().rpartition("\n")[2], 300)
    if not row.text and not row.tool_calls:
        row.write(message.strip() or row.error)
        if found:
            start = len(row.text)
            row.write(found + frames)
            row.fold(start, len(row.text), "traceback")


# A span, in the one shape that the engine reads.


NodeKind = Literal["model", "tool", "agent", "chain", "plumbing"]
"""A chain is a piece of the program that its framework traced. Plumbing is the rest, such as HTTP requests."""

WORK = ("model", "tool", "agent")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"\d{1,22}(\.\d+)?(e\+?\d\d?)?", re.IGNORECASE)


@dataclass(eq=False)
class Node:
    name: str
    id: str | None = None
    parent_id: str | None = None
    trace: str | None = None
    kind: NodeKind = "plumbing"
    agent: str | None = None
    """The agent that the span itself names."""
    description: str | None = None
    start: int | None = None
    """In nanoseconds since 1970, as is `end`."""
    end: int | None = None
    input: Any = None
    output: Any = None
    system_prompt: str | None = None
    """Where it is recorded apart from the input."""
    metadata: Any = None
    """LangChain's, which tells the node of a graph."""
    call_id: str | None = None
    recipient: str | None = None
    """On a tool that is a handoff, the agent that takes over."""
    error: str | None = None
    unfinished: bool = False
    scores: list[tuple[str | None, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    parent: "Node | None" = field(default=None, repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)
    known: dict[str, list[StepBuilder]] | None = field(default=None, repr=False)
    """The messages that have been read so far, shared by the spans of a file."""
    thinks: bool = False
    """Whether a model call or an agent lies below it."""
    round: int | None = None
    """A graph runs the nodes of one round side by side, however quick they are."""
    parallel: bool = False
    """Whether it works at the same time as a sibling."""

    @cached_property
    def given(self) -> list[StepBuilder]:
        """The messages that a model was sent."""
        rows = read_prompt(self.input, self.known)
        if self.system_prompt and not any(row.kind == "system" for row in rows):
            rows.insert(0, StepBuilder("system", "system", self.system_prompt))
        return rows

    @cached_property
    def said(self) -> list[StepBuilder]:
        return read_reply(self.output)

    @cached_property
    def arguments(self) -> str:
        return read_arguments(self.input)

    @cached_property
    def result(self) -> StepBuilder:
        return read_tool_output(self.output)

    @cached_property
    def returned(self) -> set[str]:
        """Its output in canonical form, with and without the tracer's wrapper."""
        output = decoded(self.output)
        return {canonical(value) for value in (output, Record(output).get("outputs", "output")) if value}

    def set_kind(self, word: str | None, kinds: dict[str, NodeKind]) -> None:
        """By the platform's word for it. The spans inside one of an unknown type are still read."""
        self.kind = kinds.get((word or "").casefold(), "chain")
        if word and word.casefold() not in kinds:
            self.warnings.append(f"A span of the unknown type {one_line(word, 40)!r} has no step of its own.")

    def hand_off(self, recipient: str) -> None:
        """Become the tool that a model calls to pass the work on."""
        self.kind, self.recipient, self.input, self.output = "tool", recipient, None, None
        self.name = "transfer_to_" + re.sub(r"\W", "_", recipient).lower()

    def set_times(self, start: Any, end: Any) -> None:
        try:
            self.start, self.end = nanoseconds(start), nanoseconds(end)
        except ValueError as error:
            self.warnings.append(time_warning(error))


def nanoseconds(value: Any) -> int | None:
    """Read a time in any unit without passing through a float, which would make close spans simultaneous."""
    if isinstance(value, list) and len(value) == 2 and all(isinstance(part, int) for part in value):
        value = value[0] * 10**9 + value[1]  # JavaScript's [seconds, nanoseconds]
    text = value.isoformat() if isinstance(value, datetime) else as_text(value).strip()
    if _NUMBER.fullmatch(text):
        number = Decimal(text)
        while 1e8 < number < 1e17:
            number *= 1000
        return int(number) if 0 < number < 1e20 else None
    time = as_time(text)
    if time is None:
        return None
    since = (time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH
    return since // timedelta(microseconds=1) * 1000 if 0 < since.days < 10**6 else None


def timestamp(time: int | None) -> datetime | None:
    """A small number counts from the start of the run, not from 1970: it orders steps, but is no date."""
    return _EPOCH + timedelta(microseconds=time // 1000) if time and 1e17 <= time < 1e20 else None


# Spans to trees: split by trace, linked, and put in the order in which things happened.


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


# One call is often recorded more than once: by a framework, by its model's client, and by a second tracer.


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
