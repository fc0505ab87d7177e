"""Spans in one common shape, linked into a tree for each trace, in which each call and its usage count once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from attribution.core import StepUsage, one_line
from attribution.readers.builder import StepBuilder
from attribution.readers.builder.usage import combine_usage, make_usage, read_usage
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_int, as_text, as_time, time_warning, utc
from attribution.readers.traces import payloads
from attribution.readers.traces.scores import Score

NodeKind = Literal["model", "tool", "agent", "chain", "other"]
"""A chain is a piece of the program that its framework traced. `other` is the rest, such as HTTP requests."""
Kinds = dict[str, NodeKind]
"""The kind of node for each of a platform's types of span."""

WORK_KINDS = ("model", "tool", "agent")
UNKNOWN_ERROR = "failed, and the trace gives no reason"
WHOLE_TRACE = "the trace"
"""The id of a node that stands for a trace's own input and output, and is no span."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CONTROL_FLOW = re.compile(
    r"[(\[]?(?:\w+\.){0,9}"
    r"(?:Interrupt\(|(?:GraphInterrupt|NodeInterrupt|ParentCommand|InterruptException|ApprovalRequired|CallDeferred)\b)"
)
_NUMBER = re.compile(r"\d{1,22}(\.\d+)?(e\+?\d\d?)?", re.IGNORECASE)


@dataclass(slots=True)
class RunFacts:
    """What a span tells about the run that it is part of."""

    task_id: str | None = None
    trial: int | None = None
    experiment: str | None = None
    version: str | None = None
    """The program's release, which stands for the experiment if none is named."""
    reference: str | None = None

    def read_metadata(self, metadata: Any) -> None:
        """Fill in what is missing from the metadata that the user gave a trace."""
        if not (given := Record(decoded(metadata))).raw:
            return
        self.task_id = self.task_id or given.text("dataset_item_id", "dataset_example_id", "example_id", "task_id")
        self.trial = as_int(given.get("trial", "repetition", "repetition_number")) if self.trial is None else self.trial
        self.experiment = self.experiment or given.name("experiment_run_name", "experiment_name", "experiment")
        self.version = self.version or given.name("release", "app_version", "version", "revision_id")
        self.reference = self.reference or payloads.read_reference(given.get("expected_output", "expected_answer"))


@dataclass(eq=False)
class Node:
    """A span, in the one shape that every platform's and convention's spans are converted to."""

    name: str
    id: str | None = None
    parent_id: str | None = None
    trace: str | None = None
    kind: NodeKind = "other"
    agent: str | None = None
    """The agent that the span itself names."""
    description: str | None = None
    start: int | None = None
    """In nanoseconds since 1970, as is `end`."""
    end: int | None = None
    input: Any = None
    output: Any = None
    response: Any = None
    """A model's raw response, if it is recorded apart from the output."""
    system_prompt: str | None = None
    """Set if it is recorded apart from the input."""
    metadata: Any = None
    """LangChain's metadata, which names the node of a graph."""
    call_id: str | None = None
    recipient: str | None = None
    """On a tool that is a handoff, the agent that takes over."""
    error: str | None = None
    failed: bool = False
    """On a top span: the platform says that the trace ended in an error, though no span may have one."""
    unfinished: bool = False
    model: str | None = None
    usage: StepUsage | None = None
    finish_reason: str | None = None
    facts: RunFacts = field(default_factory=RunFacts)
    scores: list[Score] = field(default_factory=list)
    is_evaluator: bool = False
    warnings: list[str] = field(default_factory=list)

    parent: "Node | None" = field(default=None, repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)
    evaluators: list["Node"] = field(default_factory=list, repr=False)
    """The children that judge the run, and are no part of it."""
    message_cache: dict[str, list[StepBuilder]] | None = field(default=None, repr=False)
    """The messages that have been parsed so far, shared by the spans of a file."""
    calls_model: bool = False
    """Whether a model call or an agent lies below it."""
    round: int | None = None
    """LangGraph's step number. The nodes of one round run in parallel, even if their times do not overlap."""
    parallel: bool = False
    """Whether it works at the same time as a sibling."""

    @cached_property
    def prompt(self) -> list[StepBuilder]:
        """The messages that a model was sent."""
        messages = payloads.read_prompt(self.input, self.message_cache)
        if self.system_prompt and not any(message.kind == "system" for message in messages):
            messages.insert(0, StepBuilder("system", "system", self.system_prompt))
        return messages

    @cached_property
    def reply(self) -> list[StepBuilder]:
        return payloads.read_reply(self.output)

    @cached_property
    def arguments(self) -> str:
        return payloads.read_arguments(self.input)

    @cached_property
    def result(self) -> StepBuilder:
        return payloads.read_tool_output(self.output)

    @cached_property
    def outputs(self) -> set[str]:
        """Its output in canonical form, with and without the tracer's wrapper."""
        output = decoded(self.output)
        return {payloads.canonical(value) for value in (output, Record(output).get("outputs", "output")) if value}

    @property
    def source_id(self) -> str | None:
        """A call that is known only from log records has the id of the span that they point at."""
        return None if self.id == WHOLE_TRACE else self.id or self.parent_id

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def add_usage(self, usage: StepUsage | None) -> None:
        """Fill in the counts that are still unknown."""
        self.usage = combine_usage(self.usage, usage)

    def read_response(self) -> None:
        """Fill in from a model's response what the span itself does not tell."""
        for part in payloads.response_parts(self.response or self.output):
            self.model = self.model or part.name("model_name", "model", "model_version")
            incomplete = part.at("incomplete_details").name("reason")
            reason = part.name("finish_reason", "stop_reason", "done_reason") or incomplete
            self.finish_reason = self.finish_reason or reason
            if (usage := part.at("usage_metadata", "usage", "token_usage")).raw:
                self.add_usage(read_usage(usage))

    def absorb(self, other: "Node") -> None:
        """Take over what a second record of the same call adds, so that it counts once."""
        self.add_usage(other.usage)
        self.model, self.finish_reason = self.model or other.model, self.finish_reason or other.finish_reason
        self.scores += other.scores
        other.kind, other.usage, other.scores = "other", None, []

    def set_kind(self, type_name: str | None, kinds: Kinds) -> None:
        """Set the kind from the platform's name for it. The spans inside one of an unknown type are still read."""
        self.kind = kinds.get((type_name or "").casefold(), "chain")
        if type_name and type_name.casefold() not in kinds:
            self.warnings.append(f"A span of the unknown type {one_line(type_name, 40)!r} has no step of its own.")

    def hand_off(self, recipient: str) -> None:
        """Make this span the tool call by which a model passes the work to another agent."""
        self.kind, self.recipient, self.input, self.output = "tool", recipient, None, None
        self.name = "transfer_to_" + re.sub(r"\W", "_", recipient).lower()

    def set_times(self, start: Any, end: Any) -> None:
        try:
            self.start, self.end = _nanoseconds(start), _nanoseconds(end)
        except ValueError as error:
            self.warnings.append(time_warning(error))


def is_control_flow(error: str | None) -> bool:
    """Whether it is an exception that a framework raises to wait for a person or hand work on, and so no error."""
    return bool(error and _CONTROL_FLOW.match(error))


def build_trees(nodes: list[Node]) -> list[Node]:
    """A tree for each trace, under a root that stands for the trace as a whole."""
    traces: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        traces[node.trace].append(node)
    return [root for trace, members in traces.items() for root in _link(trace, members)]


def preorder(root: Node) -> list[Node]:
    """Every node, each before its children. Reversed, each comes after them."""
    found, stack = [], [root]
    while stack:
        found.append(stack.pop())
        stack += reversed(found[-1].children)
    return found


def has_work(root: Node) -> bool:
    return any(node.kind in WORK_KINDS for node in preorder(root))


def timeline(root: Node) -> list[tuple[Node, bool]]:
    """Each span at its start (True) and end (False). Missing or equal times are ordered by the tree, then the file."""
    found, time = [], 0
    stack = [(root, True, 0)]
    latest: dict[Node, int] = defaultdict(int)
    while stack:
        node, is_start, earliest = stack.pop()
        if is_start:
            time = max(node.start or time, earliest)  # clocks differ, but no child precedes its parent
            stack.append((node, False, time))
            stack += [(child, True, time) for child in reversed(sort_by_start(node.children))]
        else:
            time = max(node.end or 0, earliest, latest.pop(node, 0))
            if node.parent:
                latest[node.parent] = max(latest[node.parent], time)
        found.append((time, node, is_start))
    return [(node, is_start) for _, node, is_start in sorted(found, key=lambda event: event[0])]


def sort_by_start(nodes: list[Node]) -> list[Node]:
    """A span without a start time takes that of the one before it."""
    times, start = {}, 0
    for node in nodes:
        start = node.start or start
        times[node] = (start, node.end or float("inf"))
    return sorted(nodes, key=times.__getitem__)


def _nanoseconds(value: Any) -> int | None:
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
    since = utc(time) - EPOCH
    return since // timedelta(microseconds=1) * 1000 if 0 < since.days < 10**6 else None


def _link(trace: str | None, nodes: list[Node]) -> list[Node]:
    """Set the parents and children. Without a trace id each whole tree is a run, unless there are loose spans."""
    root = Node("trace", trace=trace)
    by_id: dict[str | None, Node] = {}
    # A span that was exported twice counts once, as it was last written.
    distinct: dict[Any, Node] = {}
    for node in nodes:
        key = (node.id, node.name, node.start) if node.id else node
        node.scores[:0] = distinct[key].scores if key in distinct else []
        distinct[key] = node
    nodes = list(distinct.values())
    for node in nodes:
        if node.id and by_id.setdefault(node.id, node) is not node:
            node.warnings.append("Different spans share an id, so some steps may be credited to the wrong agent.")
    for node in nodes:
        node.parent = by_id.get(node.parent_id, root)
    walked: dict[Node, Node] = {}
    for node in nodes:
        ancestor = node
        while ancestor.parent and ancestor not in walked:
            walked[ancestor] = node
            ancestor = ancestor.parent
        if walked.get(ancestor) is node:
            ancestor.parent, ancestor.parent_id = root, None
            ancestor.warnings.append("A span is its own ancestor. The circle was cut there.")
    for node in nodes:
        (node.parent or root).children.append(node)
    tops = [node for node in root.children if any(inner.kind != "other" for inner in preorder(node))]
    tops = [node for node in tops if not node.is_evaluator]
    for node in tops:
        # A lone top span often has a parent in the service that called it, and then nothing is missing.
        if node.parent_id and (len(tops) > 1 or node.kind in ("model", "tool")):
            node.warnings.append("A span's parent is not in the file: the export is partial, or the run was cut off.")
    if trace is not None or any(node.parent_id or not node.children for node in root.children):
        return [root]
    for node in root.children:
        node.parent = Node("trace", children=[node])
    return [node.parent for node in root.children if node.parent]


def merge_nested_calls(root: Node) -> None:
    """Merge the spans that a framework and a model's client each put around the same call."""
    below: dict[Node, list[Node]] = {}
    for node in reversed(preorder(root)):
        if node.kind == "model" and "._prepare_" in node.name:  # LlamaIndex also types preparing a request as a call
            node.kind = "chain"
        inner = _concatenate([below.pop(child) for child in node.children])
        if node.kind == "model" and (models := [other for other in inner if other.kind == "model"]):
            _merge_models(node, models)
            inner = []
        elif node.kind == "tool" and len(inner) == 1 and inner[0].kind == "tool" and inner[0].name == node.name:
            _merge_tools(node, inner[0])
        below[node] = [node] if node.kind in ("model", "tool") else [] if node.kind == "agent" else inner


def drop_duplicate_calls(roots: list[Node]) -> None:
    """Drop the second record of a model call that two tracers recorded as siblings, or in separate traces."""
    calls = [node for root in roots for node in preorder(root) if node.kind == "model" and node.start and node.end]
    last: dict[tuple[Any, ...], Node] = {}
    for node in sorted(calls, key=lambda node: (node.start, -(node.end or 0))):
        said = counted = None
        if node.reply and node.prompt:
            said = (node.prompt[-1].text, node.reply[0].text, *(call.name for call in node.reply[0].tool_calls))
        if node.usage and node.usage.output_tokens:
            counted = (node.usage.input_tokens, node.usage.output_tokens)
        outer = last.get(said or ())
        if not outer and (same := last.get(counted or ())) and not (same.reply and node.reply):
            outer = same if same.trace == node.trace else None  # one of the tracers records no content
        if outer and outer.name != node.name and (node.end or 0) <= (outer.end or 0):
            outer.reply, outer.prompt, node.error = outer.reply or node.reply, outer.prompt or node.prompt, None
            outer.absorb(node)
        else:
            last |= {key: node for key in (said, counted) if key}


def _concatenate(lists: list[list[Node]]) -> list[Node]:
    """Extend the longest list in place, so that a deep tree is not copied at every level."""
    longest = max(lists, key=len, default=[])
    longest += [node for other in lists if other is not longest for node in other]
    return longest


def _merge_models(outer: Node, inner: list[Node]) -> None:
    if sum(bool(node.reply) for node in inner) > 1:  # a loop of calls that is typed as one
        outer.kind = "chain"
        return
    best = next((node for node in inner if node.reply), inner[0])
    outer.reply = best.reply or outer.reply
    outer.prompt = best.prompt or outer.prompt
    outer.agent = best.agent or outer.agent
    outer.error = outer.error or (None if outer.reply else best.error)
    outer.model, outer.finish_reason = best.model or outer.model, best.finish_reason or outer.finish_reason
    stated, outer.usage = outer.usage, StepUsage.total(node.usage for node in inner)  # each attempt was paid for
    outer.add_usage(stated)
    for node in inner:
        outer.absorb(node)


def _merge_tools(outer: Node, inner: Node) -> None:
    outer.input = inner.input if outer.input is None else outer.input
    outer.output = inner.output if outer.output is None else outer.output
    outer.call_id, outer.error = outer.call_id or inner.call_id, outer.error or inner.error
    outer.absorb(inner)


def span_usage(given: Any, written: Any, total: Any, cached: list[Any], cost: Any) -> StepUsage | None:
    """Cached tokens belong in the input's count. They are added where the counts show that a tracer left them out."""
    prompt, reused = as_int(given) or 0, sum(as_int(count) or 0 for count in cached)
    left_out = reused and (reused > prompt or as_int(total) == prompt + reused + (as_int(written) or 0))
    return make_usage([given, reused if left_out else None], [written], cost)


def total_usage(root: Node) -> StepUsage | None:
    """A span around model calls only sums them, at times with earlier turns. Any other span's own usage counts."""
    nodes = preorder(root)
    totals: dict[str, Any] = {}
    for name in StepUsage.model_fields:
        sums: dict[Node | None, float] = {}
        has_calls: set[Node | None] = set()
        for node in reversed(nodes):
            own, below = getattr(node.usage, name, None), sums.get(node)
            if own is not None and node.kind == "model":
                below = own + (below or 0)
                has_calls.add(node)
            elif own is not None and node not in has_calls:
                below = max(own, below or 0)
            if below is not None:
                sums[node.parent] = sums.get(node.parent, 0) + below
            if node in has_calls:
                has_calls.add(node.parent)
        if None in sums:
            totals[name] = round(sums[None], 12)
    return StepUsage(**totals) if totals else None


def total_seconds(root: Node) -> float | None:
    """From the first start to the last end. A span that stays open for an evaluator does not count."""
    nodes = preorder(root)
    waiting = {above for node in nodes if node.evaluators for above in (node, *node.ancestors()) if _outlasts(node)}
    starts = [node.start for node in nodes if node.start]
    ends = [node.end for node in nodes if node.end and node not in waiting]
    return (max(ends) - min(starts)) / 1e9 if starts and ends and max(ends) > min(starts) else None


def _outlasts(node: Node) -> bool:
    return any((evaluator.start or 0) < (node.end or 0) for evaluator in node.evaluators)
