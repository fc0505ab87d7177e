"""The engine for traces: a tree of spans becomes a run. A model call is a step, and so is a tool's result."""

import re

from attribution.core import Saw, ToolCall, count, one_line
from attribution.readers.draft import Draft, Row
from attribution.readers.fields import Record, as_text
from attribution.readers.noise import replace_blobs
from attribution.readers.spans.agents import UNNAMED, name_agents, plain
from attribution.readers.spans.history import Hearing
from attribution.readers.spans.node import Node, timestamp
from attribution.readers.spans.payloads import decoded, read_answer, read_task
from attribution.readers.spans.transcript import Branch, Call, Transcript, canonical, text_key
from attribution.readers.spans.tree import descend, events, grow_trees

_WORK = ("model", "tool", "agent")
_HANDOFF = re.compile(r"(?:transfer|hand_?off|delegate)_(?:back_)?to_(.+)", re.IGNORECASE)
_ANSWERING_TOOLS = ("final_answer", "final_result")
_CONTROL_FLOW = re.compile(r"(?:\w+\.)*(?:GraphInterrupt|ParentCommand)\b")
_HEADING = re.compile(r"\A[\w ]{1,20}:\n")
_UNFINISHED = "unfinished: it started, and the trace records no end"
_UNRECORDED = "[reply not recorded]"


def read_traces(nodes: list[Node]) -> dict[str | None, list[Draft]]:
    """The runs by trace id, in the file's order. Traces of mere plumbing are left out, and counted in the others."""
    roots = grow_trees(nodes)
    for root in roots:
        name_agents(root)
    working = [root for root in roots if any(node.kind in _WORK for node in descend(root))]
    runs: dict[str | None, list[Draft]] = {}
    for root in working or roots:
        draft = _Walk(root).draft()
        if idle := len(roots) - len(working or roots):
            draft.warn(f"Left out: {count(idle, 'other trace')} in this file, with no call to a model or a tool.")
        if draft.rows:
            runs.setdefault(root.trace, []).append(draft)
    return runs


class _Walk:
    """Goes through one trace in the order of time."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.events = events(root)
        self.transcript = Transcript()
        self.rows = self.transcript.rows
        self.warn = self.transcript.draft.warn
        self.main = Branch()
        self.branches: dict[Node | None, Branch] = {None: self.main}
        self.calls: dict[Node, Call] = {}
        self.replies: dict[int, Node] = {}
        self.busy: set[Node | None] = set()
        """Spans that are or hold a step."""
        self.hidden: set[Node | None] = set()
        """Spans inside a call, which speaks for them."""
        self.reported: dict[Node | None, str] = {}
        """The last error that came up from within each span."""

    def draft(self) -> Draft:
        self._open()
        for event in self.events:
            (self._begin if event.begins else self._end)(event.node)
        self._close()
        return self.transcript.draft

    def _open(self) -> None:
        """The task comes first, after any earlier turns of the conversation."""
        begun = [event.node for event in self.events if event.begins]
        models = [node for node in begun if node.kind == "model"]
        first = next((node for node in begun if node.kind in ("model", "tool")), begun[-1])
        task = _asked_of_the_run(first) or _asked_of_the_model(models) or as_text(decoded(_outermost_input(first)))
        time = timestamp(next((node.start for node in begun if node.start), None))
        given = models[0].given if models else []
        places = [place for place, row in enumerate(given) if row.kind == "user" and row.text.strip() == task]
        if places and places[-1]:
            Hearing(self.transcript, models[0].agent or UNNAMED, self.main, time).hear(given[: places[-1]])
        if task:
            self.transcript.add(Row("user", "user", task, timestamp=time), self.main)
            self.transcript.draft.task = self.rows[-1].text

    def _begin(self, node: Node) -> None:
        self.transcript.draft.warnings.update(node.warnings)
        if node.error and _CONTROL_FLOW.match(node.error):
            node.error = None
        parent = node.parent
        branch = self.branches[parent]
        if parent and (parent in self.hidden or parent.kind in ("model", "tool")) and node.kind not in _WORK:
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
        agent, time = node.agent or UNNAMED, timestamp(node.start)
        reply, *results = node.said or [Row(agent)]
        row = Row(agent, text=reply.text, timestamp=time, error=self._error(node) or reply.error)
        if node.given:
            system = "\n\n".join(message.text for message in node.given if message.kind == "system") or None
            row.saw = Saw(steps=Hearing(self.transcript, agent, branch, time).hear(node.given), system_prompt=system)
            if system:
                self.transcript.draft.descriptions.setdefault(agent, system)
        self._introduce(agent, branch)
        step = branch.replies[agent] = self.transcript.add(row, branch, reply.tool_calls)
        self.replies[step] = node
        Hearing(self.transcript, agent, branch, time).hear(results)

    def _introduce(self, agent: str, branch: Branch) -> None:
        """The step that starts a subagent is addressed to it."""
        if branch.parent is not None and not branch.replies and self.rows[branch.parent].tool_calls:
            _address(self.rows[branch.parent], agent)

    def _call(self, node: Node, branch: Branch) -> None:
        ran = ToolCall(name=node.name, arguments=replace_blobs(node.arguments), id=node.call_id or node.result.call_id)
        call = self.transcript.claim(ran, branch) or self._unannounced(node, ran, branch)
        self.calls[node] = call
        if node.recipient:
            _address(self.rows[call.step], node.recipient)
        if node.thinks:
            self.branches[node] = Branch(call.step, call.branch)
            self.transcript.pass_on(call, self.branches[node])

    def _unannounced(self, node: Node, ran: ToolCall, branch: Branch) -> Call:
        """No reply on record asks for this tool: code called it, or the reply was not recorded."""
        speaker = self.rows[branch.last] if branch.last is not None else None
        agent = node.agent or (speaker.agent if speaker and speaker.kind == "agent" else UNNAMED)
        step = branch.replies.get(agent)
        if step is None or self.replies[step].said or self.rows[step].error:
            step = self.transcript.add(Row(agent, timestamp=timestamp(node.start)), branch)
        (call,) = self.transcript.add_calls(step, [ran], branch)
        call.claimed = True
        return call

    def _end(self, node: Node) -> None:
        if node.kind == "tool":
            self._result(node)
        elif node.kind != "model" and node not in self.hidden:
            self._wrap_up(node)
        if node.kind in _WORK or node in self.busy:
            self.busy.add(node.parent)
        if error := node.error or self.reported.get(node):
            self.reported[node.parent] = error

    def _result(self, node: Node) -> None:
        text = node.result.text or (f"Handed off to {node.recipient}." if node.recipient else "")
        row = Row(node.name, "tool", text, timestamp=timestamp(node.end), error=self._error(node) or node.result.error)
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
        if node.unfinished or (error and _same_error(error, self.reported.get(node))):
            error = _UNFINISHED if node.unfinished and node not in self.busy and node.kind == "agent" else None
        if node.kind == "agent" and not node.thinks and node.agent:
            text = read_answer(node.output) or as_text(decoded(node.output) or None)
            if error or (text and not (node in self.busy and text_key(text) == text_key(self.rows[-1].text))):
                self._introduce(node.agent, branch)
                self.transcript.add(Row(node.agent, text=text, timestamp=time, error=error), branch)
        elif error:
            self.transcript.add(Row("runtime", "tool", error, timestamp=time, error=error), branch)

    def _error(self, node: Node) -> str | None:
        if node.unfinished and not node.error:
            self.warn("A span is unfinished: the run was cut off, or was still going when it was exported.")
            return _UNFINISHED
        return node.error

    def _close(self) -> None:
        draft = self.transcript.draft
        for step, node in self.replies.items():
            self._settle_reply(step, node)
        agents = {plain(row.agent): row.agent for row in self.rows if row.kind == "agent"}
        for call in self.transcript.calls:
            if recipient := _handed_to(call.made):
                _address(self.rows[call.step], agents.get(plain(recipient), recipient))
                if call.result is not None and not self.rows[call.result].error:
                    self.rows[call.result].purpose = "routing"
        for row in self.rows:
            if row.error:
                row.text, row.error = row.text or ("" if row.tool_calls else row.error), one_line(row.error, 300)
        tops = [node for node in self.root.children if node.kind != "plumbing" or node in self.busy]
        if tops and (last := max(reversed(tops), key=lambda node: node.end or 0)):
            draft.outcome = "failed" if last.error else "unknown"
            answer = read_answer(last.output) if last.kind not in ("model", "tool") else ""
            if answer and self.rows and text_key(answer) not in text_key(self.rows[-1].text):
                draft.final_answer = answer

    def _settle_reply(self, step: int, node: Node) -> None:
        row = self.rows[step]
        calls = self.transcript.calls_of[step]
        if len(calls) == 1 and calls[0].result is None and _is_an_answer(calls[0].made, node):
            row.write(read_answer(calls[0].made.arguments) or calls[0].made.arguments)
            row.tool_calls = []
        if not node.said and not row.text and not row.error:
            self.warn("A model's reply is not in the trace. See docs/traces.md on how to record what is said.")
            if not row.tool_calls:
                row.text = _UNRECORDED
                row.fold(0, len(row.text), "not recorded")


def _ancestors(node: Node) -> list[Node]:
    """The outermost first, and the node itself unless it is a call."""
    line = [node]
    while line[-1].parent:
        line.append(line[-1].parent)
    return [other for other in reversed(line) if other is not node or node.kind not in ("model", "tool")]


def _asked_of_the_run(first: Node) -> str:
    return next(filter(None, (read_task(node.input) for node in _ancestors(first))), "")


def _outermost_input(first: Node) -> object:
    return next((node.input for node in _ancestors(first) if decoded(node.input)), None)


def _asked_of_the_model(models: list[Node]) -> str:
    """The user's last message to the first call. If that is a template, the next call may have the bare task."""
    requests = [[row.text.strip() for row in node.given if row.kind == "user"] for node in models[:2]]
    first = next((texts[-1] for texts in requests if texts), "")
    bare = (_HEADING.sub("", text) for texts in requests[1:] for text in texts if text not in requests[0])
    return next((text for text in bare if len(text) > 15 and f"\n{text}\n" in first), first)


def _address(row: Row, agent: str) -> None:
    names = row.recipient.split(", ") if row.recipient else []
    if plain(agent) not in map(plain, [row.agent, *names]):
        row.recipient = ", ".join([*names, agent])


def _handed_to(call: ToolCall) -> str | None:
    found = _HANDOFF.fullmatch(call.name)
    if found and found[1] == "agent":
        return Record(decoded(call.arguments)).name("agent_name", "agent")
    return found[1] if found else None


def _is_an_answer(call: ToolCall, node: Node) -> bool:
    """A structured reply is often asked for as a call to a tool that never runs."""
    returned = decoded(node.parent.output) if node.parent else None
    candidates = filter(None, (returned, Record(returned).get("outputs", "output")))
    return call.name in _ANSWERING_TOOLS or canonical(call.arguments) in map(canonical, candidates)


def _same_error(error: str, inner: str | None) -> bool:
    """Each span that an exception passes through records it again, in slightly other words."""
    if inner is None:
        return False
    one, other = (re.findall(r"\w+", text.partition("\n")[0][:300]) for text in (error, inner))
    return error == "error" or 2 * len(set(one) & set(other)) > min(len(set(one)), len(set(other)))
