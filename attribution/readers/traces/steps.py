"""A tree of spans to a run: its task, its steps and its outcome."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from attribution.core import Saw, ToolCall, count
from attribution.readers.builder.links import ASSISTANT, close_with_answer, follow_handoffs
from attribution.readers.builder.run import RunBuilder, StepBuilder, replace_blobs
from attribution.readers.fields import as_flag, as_text
from attribution.readers.text import decoded
from attribution.readers.traces.agents import find_branches, name_agents, name_key, read_names
from attribution.readers.traces.messages import Branch, Call, PromptMatcher, Transcript, text_key
from attribution.readers.traces.payloads import canonical, read_answer, read_requests, read_state_messages, read_task
from attribution.readers.traces.tree import (
    UNFINISHED,
    WORK,
    Node,
    descend,
    drop_echoes,
    grow_trees,
    is_control_flow,
    merge_wrappers,
    moments,
    same_error,
    show_error,
    timestamp,
)

# The outcome of a run, from the scores that its platform keeps. A trace that ends without an error may be wrong.


_CORRECTNESS = {"correct", "correctness", "iscorrect", "success", "tasksuccess", "passed", "pass", "exactmatch"}
_WORDS = {"pass": True, "correct": True, "fail": False, "incorrect": False}


def apply_scores(draft: RunBuilder, scores: Iterable[tuple[str | None, Any]]) -> None:
    """Only a plain yes or no on correctness counts. Scores never reach the steps."""
    values = [value for name, value in scores if name and name_key(name) in _CORRECTNESS]
    grades = [_WORDS.get(as_text(value).casefold(), as_flag(value)) for value in values]
    if False in grades:
        draft.outcome = "failed"
    elif grades and all(grades) and draft.outcome == "unknown":
        draft.outcome = "succeeded"


# What a traced run was asked to do.


_HEADING = re.compile(r"\A[\w ]{1,20}:\n")


def find_task(first: Node, models: list[Node]) -> str:
    """The input of the outermost span around the `first` call that has one, or else what a model was asked."""
    inputs = [decoded(node.input) for node in _ancestors(first)]
    task = next(filter(None, map(read_task, inputs)), "") or _asked_of_the_model(models)
    return task or as_text(next(filter(None, inputs), None))


def _ancestors(node: Node) -> list[Node]:
    """The outermost first, and the node itself unless it is a call."""
    line = [node]
    while line[-1].parent:
        line.append(line[-1].parent)
    return [other for other in reversed(line) if other is not node or node.kind not in ("model", "tool")]


def _asked_of_the_model(models: list[Node]) -> str:
    """The user's last message to the first call. If that is a template, the next call may have the bare task."""
    requests = [read_requests(node.given) for node in models[:2]]
    first = next((texts[-1] for texts in requests if texts), "")
    bare = (_HEADING.sub("", text) for texts in requests[1:] for text in texts[:3] if text not in requests[0])
    return next((text for text in bare if len(text) > 15 and f"\n{text}\n" in first), first)


# A tree of spans to steps. A model call is a step, and so is a tool's result.


class Walk:
    """Goes through one trace in the order of time."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.moments = moments(root)
        self.transcript = Transcript()
        self.rows = self.transcript.rows
        self.warn = self.transcript.draft.warn
        self.main = Branch()
        self.branches: dict[Node | None, Branch] = {None: self.main}
        self.calls: dict[Node, Call] = {}
        self.replies: dict[int, Node] = {}
        self.recipients: dict[int, dict[str, None]] = defaultdict(dict)
        self.busy: set[Node | None] = set()
        """Spans that are or hold a step."""
        self.hidden: set[Node | None] = set()
        """Spans inside a call, which speaks for them."""
        self.reported: dict[Node | None, str] = {}
        """The last error that came up from within each span."""

    def draft(self) -> RunBuilder:
        self._open()
        for moment in self.moments:
            (self._begin if moment.begins else self._end)(moment.node)
        self._close()
        return self.transcript.draft

    def _open(self) -> None:
        """The task comes first, after any earlier turns of the conversation."""
        begun = [moment.node for moment in self.moments if moment.begins]
        models = [node for node in begun if node.kind == "model"]
        first = next((node for node in begun if node.kind in ("model", "tool")), begun[-1])
        task = find_task(first, models)
        time = timestamp(next((node.start for node in begun if node.start), None))
        given = models[0].given if models else []
        if not models:
            self.warn("The trace has no model calls, so steps may be missing. See docs/traces.md on recording them.")
        places = [place for place, row in enumerate(given) if row.kind == "user" and row.text.strip() == task]
        if places and places[-1]:
            matcher = PromptMatcher(self.transcript, models[0].agent or ASSISTANT, self.main, time)
            matcher.match(given[: places[-1]], before_the_task=True)
        if task:
            self.transcript.add(StepBuilder("user", "user", task, timestamp=time), self.main)
            self.transcript.draft.task = self.rows[-1].text

    def _begin(self, node: Node) -> None:
        self.transcript.draft.warnings.update(node.warnings)
        if node.error and is_control_flow(node.error):
            node.error = None
        parent = node.parent
        branch = self.branches[parent]
        if parent and (parent in self.hidden or parent.kind in ("model", "tool")) and node.kind not in WORK:
            self.hidden.add(node)
        takes_over = parent and node.agent != parent.agent and parent.agent in branch.replies and node.kind != "tool"
        if node.kind != "tool" and (node.parallel or (takes_over and node.kind == "agent")):
            branch = Branch(branch.parent, branch.host) if branch.last is None else Branch(branch.last, branch)
        self.branches[node] = branch
        if node.agent and node.description:
            self.transcript.draft.descriptions.setdefault(node.agent, node.description)
        if node.kind == "model":
            self._model(node, branch)
        elif node.kind == "tool" and not (parent and parent.kind == "tool" and not parent.thinks):
            self._call(node, branch)

    def _model(self, node: Node, branch: Branch) -> None:
        agent, time = node.agent or ASSISTANT, timestamp(node.start)
        reply, *results = node.said or [StepBuilder(agent)]
        row = StepBuilder(agent, text=reply.text, timestamp=time, error=self._error(node) or reply.error)
        if node.given:
            system = "\n\n".join(message.text for message in node.given if message.kind == "system") or None
            row.saw = Saw(
                steps=PromptMatcher(self.transcript, agent, branch, time).match(node.given), system_prompt=system
            )
            if system:
                self.transcript.draft.descriptions.setdefault(agent, system)
        self._introduce(agent, branch)
        step = branch.replies[agent] = self.transcript.add(row, branch, reply.tool_calls)
        self.replies[step] = node
        PromptMatcher(self.transcript, agent, branch, time).match(results)

    def _introduce(self, agent: str, branch: Branch) -> None:
        """The step that starts a branch is addressed to the agent that takes it up."""
        if branch.parent is not None and not branch.replies and agent != self.rows[branch.parent].agent:
            self.recipients[branch.parent][agent] = None

    def _call(self, node: Node, branch: Branch) -> None:
        ran = ToolCall(name=node.name, arguments=replace_blobs(node.arguments), id=node.call_id or node.result.call_id)
        call = self.transcript.claim(ran, branch) or self._unannounced(node, ran, branch)
        self.calls[node] = call
        if node.recipient:
            self.recipients[call.step][node.recipient] = None
        if node.thinks:
            self.branches[node] = Branch(call.step, call.branch)
            self.transcript.pass_on(call, self.branches[node])

    def _unannounced(self, node: Node, ran: ToolCall, branch: Branch) -> Call:
        """No reply has this call: the model asked for it in words or code, the program did, or the reply is lost."""
        speaker = self.rows[branch.last] if branch.last is not None else None
        agent = node.agent or (speaker.agent if speaker and speaker.kind == "agent" else ASSISTANT)
        step = branch.replies.get(agent)
        if step is None or self.rows[step].error or (self.replies[step].said and ran.name not in self.rows[step].text):
            step = self.transcript.add(StepBuilder(agent, timestamp=timestamp(node.start)), branch)
        (call,) = self.transcript.add_calls(step, [ran], branch)
        call.claimed = True
        return call

    def _end(self, node: Node) -> None:
        if node.kind == "tool":
            self._result(node)
        elif node.kind != "model" and node not in self.hidden:
            self._wrap_up(node)
        if node.kind in WORK or node in self.busy:
            self.busy.add(node.parent)
        if error := node.error or self.reported.get(node):
            self.reported[node.parent] = error

    def _result(self, node: Node) -> None:
        text = node.result.text or (f"Handed off to {node.recipient}." if node.recipient else "")
        row = StepBuilder(
            node.name, "tool", text, timestamp=timestamp(node.end), error=self._error(node) or node.result.error
        )
        row.purpose = "routing" if node.recipient and not row.error else None
        call = self.calls.get(node)
        if call is None:  # one tool used another
            outer = self.calls.get(node.parent) if node.parent else None
            row.tool_calls = [ToolCall(name=node.name, arguments=replace_blobs(node.arguments))]
            self.transcript.add(row, Branch(outer.step) if outer else self.branches[node])
        elif call.result is None:
            self.transcript.answer(call, row)
        else:  # by the clocks, a model was given the result before the tool had ended
            self.rows[call.result].error = self.rows[call.result].error or row.error

    def _wrap_up(self, node: Node) -> None:
        """An agent whose inside was not traced has its output for a step. An error is a step where it first shows."""
        branch, time = self.branches[node], timestamp(node.end)
        error = self._error(node) if node.kind != "plumbing" or node in self.busy else None
        if node.unfinished or (error and same_error(error, self.reported.get(node))):
            error = UNFINISHED if node.unfinished and node not in self.busy and node.kind == "agent" else None
        if node.kind == "agent" and not node.thinks and node.agent:
            self._output(node, node.agent, error)
        elif error and node.agent:
            self.transcript.add(StepBuilder("runtime", "tool", timestamp=time, error=error), branch)
        elif error:
            self.transcript.add(StepBuilder("system", "system", timestamp=time, error=error, purpose="stop"), branch)

    def _output(self, node: Node, agent: str, error: str | None) -> None:
        branch, time = self.branches[node], timestamp(node.end)
        returned = read_state_messages(node.output)
        if len(returned) > 1 or (returned and returned[0].kind == "tool"):  # a conversation, or tools' results
            PromptMatcher(self.transcript, agent, branch, time).match(returned)
            text = ""
        else:
            text = read_answer(node.output) or as_text(decoded(node.output) or None)
        if error or (text and not (node in self.busy and text_key(text) == text_key(self.rows[-1].text))):
            self._introduce(agent, branch)
            self.transcript.add(StepBuilder(agent, text=text, timestamp=time, error=error), branch)

    def _error(self, node: Node) -> str | None:
        if node.unfinished and not node.error:
            self.warn("A span is unfinished: the run was cut off, or was still going when it was exported.")
            return UNFINISHED
        return node.error

    def _close(self) -> None:
        for step, node in self.replies.items():
            self._settle_reply(step, node)
        for node, call in self.calls.items():
            if node.output is None and call.result is not None:
                _mark_unrecorded(self.rows[call.result], "result")
        for row in self.rows:
            if row.error:
                show_error(row)
        if not any(node.recipient for node in self.calls):  # no span tells which handoffs took place
            follow_handoffs(self.rows)
        for row in self.rows:
            unnamed = any(call.name == "transfer_to_agent" and not call.arguments for call in row.tool_calls)
            if unnamed and row.recipient == "agent":
                row.recipient = None  # the receiver's name is in arguments that were not recorded
        for step, agents in self.recipients.items():
            self.rows[step].recipient = ", ".join(agents)
        close_with_answer(self.transcript.draft)
        tops = [node for node in self.root.children if node.kind != "plumbing" or node in self.busy]
        if tops and self.rows:
            self._conclude(max(reversed(tops), key=lambda node: node.end or 0))

    def _settle_reply(self, step: int, node: Node) -> None:
        row, calls = self.rows[step], self.transcript.calls_of[step]
        if len(calls) == 1 and calls[0].result is None and _is_an_answer(calls[0].made, node):
            row.write(row.tool_calls.pop().arguments)
        if not node.said and not row.text and not row.error:
            self.warn("A model's reply is not in the trace. See docs/traces.md on how to record what is said.")
            _mark_unrecorded(row, "reply")

    def _conclude(self, top: Node) -> None:
        """A trace can show that a run failed. That it ended without an error does not show that it succeeded."""
        draft, last = self.transcript.draft, self.rows[-1]
        if top.error or (last.error and last.error != UNFINISHED and not last.call_id):
            draft.outcome = "failed"
        apply_scores(draft, top.scores)
        answer = read_answer(top.output) if top.kind not in ("model", "tool") else ""
        if text_key(answer) not in text_key(last.text):
            draft.final_answer = answer


def _is_an_answer(call: ToolCall, node: Node) -> bool:
    """A structured reply is often asked for as a call to a tool that never runs."""
    return call.name == "final_result" or bool(node.parent and canonical(call.arguments) in node.parent.returned)


def _mark_unrecorded(row: StepBuilder, what: str) -> None:
    """A step that the tracer left empty is not an empty turn."""
    if not row.text and not row.tool_calls and not row.error:
        row.text = f"[{what} not recorded]"
        row.fold(0, len(row.text), "not recorded")


# The engine for traces, from end to end: the spans of a file become its runs.


def read_traces(nodes: list[Node]) -> list[RunBuilder]:
    """A run for each trace, in the file's order. Traces of mere plumbing are left out, and counted in the others."""
    known: dict[str, list[StepBuilder]] = {}
    for node in nodes:
        node.known = known
    roots = grow_trees(nodes)
    for root in roots:
        read_names(root)
        merge_wrappers(root)
    if not any(map(_has_work, roots)):  # only the tops were exported, so their outputs are all there is
        for top in (node for root in roots for node in root.children if node.kind == "chain"):
            top.kind, top.agent = "agent", top.agent or ASSISTANT
    idle = sum(not _has_work(root) for root in roots)
    drop_echoes(roots)
    drafts: list[RunBuilder] = []
    said: set[str] = set()
    for root in filter(_has_work, roots):
        find_branches(root)
        name_agents(root)
        draft = Walk(root).draft()
        if _continues(draft, said):
            draft.warn("This trace goes on from an earlier one. To read them as one run, put a span around both.")
        said |= {row.text for row in draft.steps if row.saw and len(row.text) > 15}
        if draft.steps:
            drafts.append(draft)
        else:
            idle += 1
    if idle:
        for draft in drafts:
            draft.warn(f"Left out: {count(idle, 'other trace')} in this file, with no call to a model or a tool.")
    return drafts


def _has_work(root: Node) -> bool:
    return any(node.kind in WORK for node in descend(root))


def _continues(draft: RunBuilder, said: set[str]) -> bool:
    """Whether the first model call was given words that a model spoke in another trace."""
    first = next((row.saw for row in draft.steps if row.saw), Saw())
    return any(draft.steps[step].text in said for step in first.steps)
