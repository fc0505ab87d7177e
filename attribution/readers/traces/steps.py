"""Trees of spans to runs: each one's task, steps and outcome.

The task is the outermost span's input, or else the user's last message to the first model call. A model call is one
step, however many tracers recorded it, and so is a tool's result. Text that the program put before a model is a step by
`prompt`. An exception is the error of the step where it arose. Evaluators, HTTP requests, parsers and embeddings make
no step. Steps are in order of time, and then of the tree and the file.

A change to a graph's state by a node that calls a model shows only when a later prompt uses it. `saw` is too short
where a tracer logs only the newest message.
"""

import re
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import groupby

from attribution.core import Saw, ToolCall, count, one_line
from attribution.readers.builder.links import ASSISTANT, follow_handoffs, mark_final_answer
from attribution.readers.builder.messages import AT_TOKEN_LIMIT, cut_short
from attribution.readers.builder.run import RunBuilder, StepBuilder, replace_blobs
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import as_text
from attribution.readers.traces import evaluators, payloads, tree
from attribution.readers.traces.agents import find_branches, name_agents, read_names
from attribution.readers.traces.prompt_history import Branch, Call, PromptMatcher, Transcript, text_key
from attribution.readers.traces.scores import mark_ratings
from attribution.readers.traces.tree import (
    EPOCH,
    UNKNOWN_ERROR,
    WORK_KINDS,
    Node,
    drop_duplicate_calls,
    has_work,
    is_control_flow,
    merge_nested_calls,
    total_seconds,
    total_usage,
)

_HEADING = re.compile(r"\A[\w ]{1,20}:\n")
_UNFINISHED = "unfinished: it started, and the trace records no end"
_PAUSED = "The run paused to wait for a person or an outside result. What followed may be in another trace."
_NO_MODEL_CALLS = "The trace has no model calls, so steps may be missing. See docs/inputs.md on recording them."
_TRACEBACK = "Traceback (most recent call last)"


def read_exports(exports: list[list[Node]]) -> list[RunBuilder]:
    """For a file that holds traces one by one. One without steps gives an empty run, which becomes an error."""
    mark_ratings([score for nodes in exports for node in nodes for score in node.scores])
    of_agents = [nodes for nodes in exports if not nodes or not all(node.is_evaluator for node in nodes)]
    runs = [run for nodes in of_agents or exports for run in read_traces(nodes) or [RunBuilder()]]
    _warn_of_evaluators(runs, len(exports) - len(of_agents or exports))
    return runs


def read_traces(nodes: list[Node]) -> list[RunBuilder]:
    """A run for each trace, in the file's order. Traces with no model, tool or agent are left out, with a warning."""
    message_cache: dict[str, list[StepBuilder]] = {}
    for node in nodes:
        node.message_cache = message_cache
        if node.error and is_control_flow(node.error):
            node.warnings += [] if "ParentCommand" in node.error[:80] else [_PAUSED]
            node.error = None
        if node.kind == "model":
            node.read_response()
    found = tree.build_trees(nodes)
    evaluators.set_evaluators_aside(found)
    roots = [root for root in found if not evaluators.is_evaluators_trace(root)]
    for root in roots:
        read_names(root)
        merge_nested_calls(root)
    if not any(map(has_work, roots)):  # only the top spans were exported, so their outputs are all there is
        for top in (node for root in roots for node in root.children if node.kind == "chain"):
            top.kind, top.agent = "agent", top.agent or ASSISTANT
    left_out = sum(not has_work(root) for root in roots)
    drop_duplicate_calls(roots)
    runs: list[RunBuilder] = []
    earlier_replies: set[str] = set()
    for root in filter(has_work, roots):
        find_branches(root)
        name_agents(root)
        run = _TraceConverter(root).convert()
        first_prompt = next((step.saw.steps for step in run.steps if step.saw), ())
        if any(run.steps[index].text in earlier_replies for index in first_prompt):
            run.warn("This trace goes on from an earlier one. To read them as one run, put a span around both.")
        earlier_replies |= {step.text for step in run.steps if step.saw and len(step.text) > 15}
        if run.steps:
            runs.append(run)
        else:
            left_out += 1
    if left_out:
        for run in runs:
            run.warn(f"Left out: {count(left_out, 'other trace')} in this file, with no call to a model or a tool.")
    _warn_of_evaluators(runs, len(found) - len(roots))
    return runs


def _warn_of_evaluators(runs: list[RunBuilder], traces: int) -> None:
    for run in runs if traces else ():
        run.warn(f"Left out: {count(traces, 'trace')} in this file with only an evaluator's work.")


class _TraceConverter:
    """Goes through one trace in time order. Each model call becomes a step, and so does each tool's result."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.transcript = Transcript()
        self.run, self.steps = self.transcript.run, self.transcript.steps
        self.main = Branch()
        self.branches: dict[Node | None, Branch] = {None: self.main}
        self.calls: dict[Node, Call] = {}
        self.replies: dict[int, Node] = {}
        self.recipients: dict[int, dict[str, None]] = defaultdict(dict)
        self.with_steps: set[Node | None] = set()
        """The spans that have a step somewhere below them."""
        self.inside_calls: set[Node | None] = set()
        """The spans inside a model or tool call, which get no step of their own."""
        self.inner_errors: dict[Node | None, str] = {}
        """The last error that was recorded below each span."""
        self.steps_at_pause = 0
        """How many steps there were when a span last paused for a person."""

    def convert(self) -> RunBuilder:
        events = tree.timeline(self.root)
        self._add_task([node for node, is_start in events if is_start])
        for node, is_start in events:
            (self._start_span if is_start else self._end_span)(node)
        self._finish()
        _describe(self.run, self.root)
        evaluators.apply_scores(self.run, self.root)
        return self.run

    def _add_task(self, started: list[Node]) -> None:
        """The task comes first, after any earlier turns of the conversation."""
        models = [node for node in started if node.kind == "model"]
        first = next((node for node in started if node.kind in ("model", "tool")), started[-1])
        task = _find_task(first, models)
        time = _datetime(next((node.start for node in started if node.start), None))
        prompt = models[0].prompt if models else []
        if not models:
            self.run.warn(_NO_MODEL_CALLS)
        positions = [i for i, message in enumerate(prompt) if message.kind == "user" and message.text.strip() == task]
        if positions and positions[-1]:
            matcher = PromptMatcher(self.transcript, models[0].agent or ASSISTANT, self.main, time)
            matcher.match(prompt[: positions[-1]], before_task=True)
        if task:
            self.transcript.add(StepBuilder("user", "user", task, timestamp=time), self.main)
            self.run.task = self.steps[-1].text

    def _start_span(self, node: Node) -> None:
        self.run.warnings.update(text for text in node.warnings if text != _PAUSED or text not in self.run.warnings)
        parent = node.parent
        branch = self.branches[parent]
        if parent and (parent in self.inside_calls or parent.kind in ("model", "tool")) and node.kind not in WORK_KINDS:
            self.inside_calls.add(node)
        takes_over = parent and node.agent != parent.agent and parent.agent in branch.replies and node.kind != "tool"
        if node.kind != "tool" and (node.parallel or (takes_over and node.kind == "agent")):
            branch = Branch(branch.parent, branch.parent_branch) if branch.last is None else Branch(branch.last, branch)
        self.branches[node] = branch
        if node.agent and node.description:
            self.run.descriptions.setdefault(node.agent, node.description)
        if node.kind == "model":
            self._add_model_call(node, branch)
        elif node.kind == "tool" and not (parent and parent.kind == "tool" and not parent.calls_model):
            self._start_tool(node, branch)

    def _add_model_call(self, node: Node, branch: Branch) -> None:
        agent, time = node.agent or ASSISTANT, _datetime(node.start)
        saw = None
        if node.prompt:
            system = "\n\n".join(message.text for message in node.prompt if message.kind == "system") or None
            seen = PromptMatcher(self.transcript, agent, branch, time).match(node.prompt)
            saw = Saw(steps=seen, system_prompt=system)
            if system:
                self.run.descriptions.setdefault(agent, system)
        self._address_branch(agent, branch)
        first = len(self.steps)
        for are_results, messages in groupby(node.reply or [StepBuilder(agent)], lambda each: each.kind == "tool"):
            if are_results:
                PromptMatcher(self.transcript, agent, branch, time).match(list(messages))
                continue
            reply = next(messages)
            step = StepBuilder(agent, text=reply.text, timestamp=time, error=reply.error, saw=saw, model=node.model)
            if saw and len(self.steps) > first:
                step.saw = saw.model_copy(update={"steps": (*saw.steps, *range(first, len(self.steps)))})
            branch.replies[agent] = self.transcript.add(step, branch, reply.tool_calls)
            self.replies[branch.replies[agent]] = node
        for step in self.steps[first:]:
            _from_span(node, step)
        last = self.steps[branch.replies[agent]]
        last.usage, last.error = node.usage, self._error(node) or cut_short(node.finish_reason) or last.error

    def _address_branch(self, agent: str, branch: Branch) -> None:
        """The step that starts a branch is addressed to the first agent that works in it."""
        if branch.parent is not None and not branch.replies and agent != self.steps[branch.parent].agent:
            self.recipients[branch.parent][agent] = None

    def _start_tool(self, node: Node, branch: Branch) -> None:
        call_id = node.call_id or node.result.call_id
        tool_call = ToolCall(name=node.name, arguments=replace_blobs(node.arguments), id=call_id)
        call = self.transcript.match_call(tool_call, branch) or self._add_missing_call(node, tool_call, branch)
        self.calls[node] = call
        if node.recipient:
            self.recipients[call.step][node.recipient] = None
        if node.calls_model:
            self.branches[node] = Branch(call.step, call.branch)
            # A subagent is sent the arguments of the call that started it, which need no step of their own.
            for text in payloads.argument_texts(call.tool_call.arguments):
                self.transcript.index_text(call.step, text, self.branches[node])

    def _add_missing_call(self, node: Node, tool_call: ToolCall, branch: Branch) -> Call:
        """Add a call that is in no reply: the model asked in words or code, the program did, or the reply is lost."""
        speaker = self.steps[branch.last] if branch.last is not None else None
        agent = node.agent or (speaker.agent if speaker and speaker.kind == "agent" else ASSISTANT)
        index = branch.replies.get(agent)
        fits_reply = index is not None and (not self.replies[index].reply or tool_call.name in self.steps[index].text)
        if index is None or self.steps[index].error or not fits_reply:
            made = StepBuilder(agent, timestamp=_datetime(node.start), source_id=node.source_id)
            index = self.transcript.add(made, branch)
        (call,) = self.transcript.add_calls(index, [tool_call], branch)
        call.has_span = True
        return call

    def _end_span(self, node: Node) -> None:
        if node.kind == "tool":
            self._add_result(node)
        elif node.kind != "model" and node not in self.inside_calls:
            self._end_agent_or_chain(node)
        if node.kind in WORK_KINDS or node in self.with_steps:
            self.with_steps.add(node.parent)
        if error := node.error or self.inner_errors.get(node):
            self.inner_errors[node.parent] = error
        if _PAUSED in node.warnings:
            self.steps_at_pause = len(self.steps)

    def _add_result(self, node: Node) -> None:
        text = node.result.text or (f"Handed off to {node.recipient}." if node.recipient else "")
        error = self._error(node) or node.result.error
        step = _from_span(node, StepBuilder(node.name, "tool", text, timestamp=_datetime(node.end), error=error))
        step.purpose = "routing" if node.recipient and not step.error else None
        call = self.calls.get(node)
        if call is None:  # one tool used another
            outer = self.calls.get(node.parent) if node.parent else None
            step.tool_calls = [ToolCall(name=node.name, arguments=replace_blobs(node.arguments))]
            self.transcript.add(step, Branch(outer.step) if outer else self.branches[node])
        elif call.result is None:
            self.transcript.add_result(call, step)
        else:  # by the clocks, a model was given the result before the tool had ended
            result = _from_span(node, self.steps[call.result])
            result.error = result.error or step.error

    def _end_agent_or_chain(self, node: Node) -> None:
        """Add the output of an agent whose calls were not traced, and an error at the innermost span that has it."""
        branch, time = self.branches[node], _datetime(node.end)
        error = self._error(node) if node.kind != "other" or node in self.with_steps else None
        inner_error = self.inner_errors.get(node)
        if node.unfinished or (error and inner_error and _is_same_error(error, inner_error)):
            error = _UNFINISHED if node.unfinished and node not in self.with_steps and node.kind == "agent" else None
        if node.kind == "agent" and node.agent and node.system_prompt and node in self.with_steps:
            self.run.descriptions.setdefault(node.agent, node.system_prompt)
        if node.kind == "agent" and not node.calls_model and node.agent:
            self._add_output(node, node.agent, error)
        elif error and node.agent:
            self.transcript.add(_from_span(node, StepBuilder("runtime", "tool", timestamp=time, error=error)), branch)
        elif error:
            stop = StepBuilder("system", "system", timestamp=time, error=error, purpose="stop")
            self.transcript.add(_from_span(node, stop), branch)

    def _add_output(self, node: Node, agent: str, error: str | None) -> None:
        branch, time = self.branches[node], _datetime(node.end)
        returned = payloads.read_state_messages(node.output)
        if len(returned) > 1 or (returned and returned[0].kind == "tool"):  # a conversation, or tools' results
            PromptMatcher(self.transcript, agent, branch, time).match(returned)
            text = ""
        else:
            text = payloads.read_answer(node.output) or as_text(decoded(node.output) or None)
        if error or (text and not (node in self.with_steps and text_key(text) == text_key(self.steps[-1].text))):
            self._address_branch(agent, branch)
            step = StepBuilder(agent, text=text, timestamp=time, error=error, model=node.model, usage=node.usage)
            self.transcript.add(_from_span(node, step), branch)

    def _error(self, node: Node) -> str | None:
        if node.unfinished and not node.error:
            self.run.warn("A span is unfinished: the run was cut off, or was still going when it was exported.")
            return _UNFINISHED
        return node.error

    def _finish(self) -> None:
        for index, node in self.replies.items():
            self._finish_reply(index, node)
        for node, call in self.calls.items():
            if node.output is None and call.result is not None:
                _mark_unrecorded(self.steps[call.result], "result")
        for step in self.steps:
            if step.error:
                _format_error(step)
        if not any(node.recipient for node in self.calls):  # no span tells which handoffs took place
            follow_handoffs(self.steps)
        for step in self.steps:
            unnamed = any(call.name == "transfer_to_agent" and not call.arguments for call in step.tool_calls)
            if unnamed and step.recipient == "agent":
                step.recipient = None  # the receiver's name is in arguments that were not recorded
        for index, agents in self.recipients.items():
            self.steps[index].recipient = ", ".join(agents)
        mark_final_answer(self.run)
        tops = [node for node in self.root.children if node.kind != "other" or node in self.with_steps]
        if tops and self.steps:
            self._set_outcome(max(reversed(tops), key=lambda node: node.end or 0))
        if self.steps and self.steps_at_pause == len(self.steps) and self.run.outcome != "failed":
            self.run.add_stop("The run is waiting for a person or an outside result.")

    def _finish_reply(self, index: int, node: Node) -> None:
        step, calls = self.steps[index], self.transcript.calls_of[index]
        if len(calls) == 1 and calls[0].result is None:  # a structured reply is often a call to a tool that never runs
            call, parent = calls[0].tool_call, node.parent
            if call.name == "final_result" or (parent and payloads.canonical(call.arguments) in parent.outputs):
                step.write(step.tool_calls.pop().arguments)
        if not node.reply and not step.text and not step.error:
            self.run.warn("A model's reply is not in the trace. See docs/inputs.md on how to record what is said.")
            _mark_unrecorded(step, "reply")

    def _set_outcome(self, top: Node) -> None:
        """A trace can show that a run failed. That it ended without an error does not show that it succeeded."""
        run, last = self.run, self.steps[-1]
        if top.error or top.failed or (last.error not in (None, _UNFINISHED, AT_TOKEN_LIMIT) and not last.call_id):
            run.outcome = "failed"
        answer = payloads.read_answer(top.output) if top.kind not in ("model", "tool") else ""
        if text_key(answer) not in text_key(last.text):
            run.final_answer = answer


def _mark_unrecorded(step: StepBuilder, what: str) -> None:
    """Mark a step that the tracer left empty, so that it is not taken for an agent's empty turn."""
    if not step.text and not step.tool_calls and not step.error:
        step.text = f"[{what} not recorded]"
        step.fold(0, len(step.text), "not recorded")


def _from_span(node: Node, step: StepBuilder) -> StepBuilder:
    step.end, step.source_id = _datetime(node.end), node.source_id
    return step


def _describe(run: RunBuilder, root: Node) -> None:
    """Give the run its ids and totals. Of several spans that tell the same thing, the outermost counts."""
    for top in root.children:
        top.facts.read_metadata(top.metadata)
    facts = [node.facts for node in tree.preorder(root)]
    for name in ("task_id", "trial", "experiment", "reference"):
        setattr(run, name, next((value for each in facts if (value := getattr(each, name)) is not None), None))
    run.experiment = run.experiment or next((each.version for each in facts if each.version), None)
    run.source_id = None if root.trace == tree.WHOLE_TRACE else root.trace
    run.usage, run.seconds = total_usage(root), total_seconds(root)


def _find_task(first: Node, models: list[Node]) -> str:
    """The input of the outermost span around the `first` call that has one, or else what a model was asked."""
    spans = [first, *first.ancestors()]
    inputs = [decoded(node.input) for node in reversed(spans[1:] if first.kind in ("model", "tool") else spans)]
    task = next(filter(None, map(payloads.read_task, inputs)), "") or _first_request(models)
    return task or as_text(next(filter(None, inputs), None))


def _first_request(models: list[Node]) -> str:
    """The user's last message to the first call. If that is a template, the next call may have the bare task."""
    requests = [payloads.read_requests(node.prompt) for node in models[:2]]
    first = next((texts[-1] for texts in requests if texts), "")
    bare = (_HEADING.sub("", text) for texts in requests[1:] for text in texts[:3] if text not in requests[0])
    return next((text for text in bare if len(text) > 15 and f"\n{text}\n" in first), first)


def _datetime(time: int | None) -> datetime | None:
    """From nanoseconds. A small number counts from the start of the run, not from 1970, so it is no date."""
    return EPOCH + timedelta(microseconds=time // 1000) if time and 1e17 <= time < 1e20 else None


def _is_same_error(error: str, inner: str) -> bool:
    """Each span that an exception passes through records it again, in slightly different words."""
    one, other = (set(re.findall(r"\w+", text.partition("\n")[0][:300])) for text in (error, inner))
    return error == UNKNOWN_ERROR or 2 * len(one & other) > min(len(one), len(other))


def _format_error(step: StepBuilder) -> None:
    """Shorten the error to one line. A step without text gets the whole error as its text, the traceback folded."""
    message, found, frames = (step.error or "").partition(_TRACEBACK)
    step.error = one_line(message.strip() or frames.strip().rpartition("\n")[2], 300)
    if not step.text and not step.tool_calls:
        step.write(message.strip() or step.error)
        if found:
            start = len(step.text)
            step.write(found + frames)
            step.fold(start, len(step.text), "traceback")
