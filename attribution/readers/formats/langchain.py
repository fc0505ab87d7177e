"""LangChain's messages and console output, and LangGraph's state history.

Messages are flat, constructors or `{type, data}`. `pretty_print` heads each with `===== Ai Message =====`. LangGraph's
`get_state_history()`, or its stream of updates, gives a step for what each node changed.

Of a subgraph, only the messages that it returns are read. What a fork undid is left out, with a warning.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from attribution.core import Saw, StepUsage
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_message, read_metadata
from attribution.readers.builder.conversation import Conversation
from attribution.readers.builder.document import Turn, ends_mid_line, from_repr, split_crash, warn_cut_off
from attribution.readers.builder.messages import unwrap
from attribution.readers.builder.metadata import TASK
from attribution.readers.builder.usage import find_usage
from attribution.readers.fields import EMPTY, Record, as_int, as_text

_TYPES = {"human", "ai", "humanmessage", "aimessage", "aimessagechunk"}

_HEADER = re.compile(r"^={10,40} (Human|Ai|Tool|System) Message ={10,40}[ \t]*$", re.MULTILINE | re.IGNORECASE)
_NAME = re.compile(r"\nName: (.+)")
_CALLS = re.compile(r"^Tool Calls:\n(?=  \S+ \(.*\)\n Call ID: )", re.MULTILINE)
_CALL = re.compile(r"^  (\S+) \((.*)\)\n Call ID: .*\n  Args:", re.MULTILINE)
_ARGUMENT = re.compile(r"\n    (\w+): ")

_SNAPSHOT_FIELDS = ("values", "next", "config", "metadata", "created_at", "parent_config", "tasks", "interrupts")
_TASK_FIELDS = ("id", "name", "path", "error", "interrupts", "state", "result")
_START = "__start__"
_INTERRUPT = "__interrupt__"


def read_langchain(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    sample = conversation.messages[:30] if conversation else []
    is_langchain = any((m.text("type") or "").casefold() in _TYPES or m.has("additional_kwargs") for m in sample)
    return [_read_messages(conversation)] if conversation and (is_langchain or document.forced) else []


def read_langchain_console(document: Document) -> list[RunBuilder]:
    headers = document.find_headers(_HEADER)
    if not headers:
        return []
    *turns, last = document.split_turns(headers)
    body, crash = (last.body, "") if last.header[1] == "Tool" else split_crash(last.body)
    messages = [_printed_message(turn) for turn in [*turns, Turn(last.header, body)]]
    run = _read_messages(Conversation(EMPTY, messages))
    run.warn_of_preamble(document.console_text[: headers[0].start()])
    if crash:
        run.add_stop(crash, error=True)
    elif ends_mid_line(document.console_text):
        warn_cut_off(run)
    return [run]


def read_langgraph(document: Document) -> list[RunBuilder]:
    metadata = document.record
    value = metadata.get("history", "state_history", "snapshots", "states", "updates") or document.value
    if not isinstance(value, list) or not value:
        return []
    graph = _Graph(read_metadata(metadata))
    if _is_snapshot(value[0]):
        snapshots = _in_order([_named_tuple(item, _SNAPSHOT_FIELDS) for item in value], graph.run)
        for before, after in zip(snapshots, [*snapshots[1:], EMPTY], strict=True):
            graph.add_superstep(before, after)
        graph.run.source_id = graph.run.source_id or snapshots[0].at("config").at("configurable").text("thread_id")
    elif (updates := _updates(value)) and any(map(_updates_messages, updates[:9])):
        for node, update in (change for item in updates for change in item.items()):
            if node != _INTERRUPT:
                graph.run.steps += graph.steps_from(node, update, {})
        _add_waiting(Record(updates[-1]).items(_INTERRUPT), graph.run)
    else:
        return []
    links.join_results(graph.run.steps)
    links.follow_handoffs(graph.run.steps)
    return [graph.run]


def _read_messages(conversation: Conversation) -> RunBuilder:
    run = Conversation(conversation.metadata, _join_chunks(conversation.messages), conversation.warnings).read()
    _add_waiting(conversation.metadata.items(_INTERRUPT), run)
    if (prompt := conversation.metadata.get("system_prompt")) and isinstance(prompt, str):
        run.descriptions.setdefault(links.ASSISTANT, prompt)
    _credit_agents(run.steps)
    links.follow_handoffs(run.steps)
    return run


def _join_chunks(messages: list[Record]) -> list[Record]:
    """The chunks of a streamed reply share its id. Each has a part of its text and calls, and its own tokens."""
    joined: list[Record] = []
    for chunk_id, group in groupby(messages, lambda m: m.get("type") == "AIMessageChunk" and m.get("id")):
        chunks = list(group)
        if not chunk_id or len(chunks) == 1:
            joined += chunks
            continue
        calls: dict[str, dict[str, str]] = defaultdict(lambda: {"name": "", "args": "", "id": ""})
        for part in (part for chunk in chunks for part in chunk.records("tool_call_chunks")):
            call = calls[as_text(part.get("index", "id"))]
            call.update({key: value + as_text(part.get(key)) for key, value in call.items()})
        parts = (part for chunk in chunks for part in chunk.items("content"))
        usage = StepUsage.total(map(find_usage, chunks))
        fields = {
            "content": "".join(part if isinstance(part, str) else as_text(Record(part).get("text")) for part in parts),
            "tool_calls": list(calls.values()),
            "invalid_tool_calls": None,
            "additional_kwargs": None,
            "usage_metadata": usage and usage.model_dump(),
            "response_metadata": {key: item for c in chunks for key, item in c.at("response_metadata").raw.items()},
        }
        joined.append(Record(chunks[0].raw | fields))
    return joined


def _add_waiting(interrupts: list[Any], run: RunBuilder) -> None:
    """An interrupt waits for a person, and is no failure. It may be saved as its repr."""
    for interrupt in interrupts:
        fields = Record(from_repr(interrupt) if isinstance(interrupt, str) else interrupt)
        run.add_stop(f"The graph is waiting for input: {fields.text('value') or ''}")


def _credit_agents(steps: list[StepBuilder]) -> None:
    """Graphs put an agent's output back as a human message: under the agent's name, or as the JSON that it wrote."""
    user_steps = [step for step in steps if step.kind == "user"]
    for step in user_steps[1:]:
        if step.agent not in ("user", user_steps[0].agent):
            step.kind = "agent"
        elif step.text.startswith(("{", "[{")) and not user_steps[0].text.startswith(("{", "[{")):
            step.agent, step.kind = links.ASSISTANT, "agent"


def _printed_message(turn: Turn) -> Record:
    kind, named = turn.header[1].casefold(), _NAME.match(turn.body)
    body = turn.body[named.end() :] if named else turn.body
    text, *printed = _CALLS.split(body, maxsplit=1) if kind == "ai" else [body]
    calls = _printed_calls("".join(printed))
    fields = {"type": kind, "name": named and named[1], "content": text.strip(), "tool_calls": calls}
    return unwrap(fields | ({"status": "error"} if kind == "tool" and text.strip().startswith("Error: ") else {}))


def _printed_calls(text: str) -> list[dict[str, object]]:
    """Values are printed without quotes, so each is kept as text."""
    parts = _CALL.split(text)[1:]
    calls: list[dict[str, object]] = []
    for name, call_id, printed in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        fields = _ARGUMENT.split(printed.rstrip())[1:]
        calls.append({"name": name, "id": call_id, "args": dict(zip(fields[::2], fields[1::2], strict=True))})
    return calls


def _named_tuple(value: Any, fields: tuple[str, ...]) -> Record:
    """Snapshots and tasks are named tuples, which JSON saves as lists and `str` as their repr."""
    if isinstance(value, str) and value.startswith(("StateSnapshot(", "PregelTask(")):
        value = from_repr(value)
    return Record(dict(zip(fields, value, strict=False)) if isinstance(value, list) else value)


def _is_snapshot(value: Any) -> bool:
    snapshot = _named_tuple(value, _SNAPSHOT_FIELDS)
    is_typed = not isinstance(value, list) or snapshot.at("config").has("configurable")
    return is_typed and snapshot.has("values") and snapshot.has("next")


def _updates(stream: list[Any]) -> list[dict[str, Any]]:
    """With subgraphs or several modes, a stream puts a namespace and the mode before each chunk."""
    updates = []
    for item in stream:
        *before, chunk = item if isinstance(item, list) and 2 <= len(item) <= 3 else [item]
        if before and before[-1] in ("values", "messages", "custom", "debug", "tasks", "checkpoints"):
            continue
        if not isinstance(chunk, dict) or len(chunk) != 1:
            return []
        updates.append(chunk)
    return updates


def _updates_messages(item: dict[str, Any]) -> bool:
    messages = [_as_message(value) for update in item.values() for value in Record(update).items("messages")]
    return bool(messages) and all(message and message.has("type") for message in messages)


def _in_order(snapshots: list[Record], run: RunBuilder) -> list[Record]:
    """The history comes newest first. If the thread was forked, only the newest branch is read."""
    numbers = [as_int(snapshot.at("metadata").get("step")) for snapshot in snapshots]
    if None not in numbers and len(set(numbers)) == len(numbers):
        return sorted(snapshots, key=lambda snapshot: as_int(snapshot.at("metadata").get("step")) or 0)
    by_id = {_checkpoint_id(snapshot, "config"): snapshot for snapshot in snapshots}
    if "" in by_id or not any(snapshot.get("parent_config") for snapshot in snapshots):
        return snapshots if _START in snapshots[0].items("next") else snapshots[::-1]
    branch = [by_id.pop(max(by_id))]
    while parent := by_id.pop(_checkpoint_id(branch[-1], "parent_config"), None):
        branch.append(parent)
    for _ in by_id:
        run.warn("A snapshot from an earlier fork of the thread was left out.")
    return branch[::-1]


def _checkpoint_id(snapshot: Record, key: str) -> str:
    return snapshot.at(key).at("configurable").text("checkpoint_id") or ""


def _as_message(value: Any) -> Record | None:
    if isinstance(value, str) and value.startswith("content=") and (fields := Record(from_repr(value)).raw):
        by_model = "tool_calls" in fields or fields.get("response_metadata")  # `str` leaves the class out
        value = fields | {"type": "tool" if "tool_call_id" in fields else "ai" if by_model else "human"}
    message = unwrap(value)
    return message if message.has("role") and message.has("content") else None


def _as_messages(value: Any) -> list[Record]:
    """A state value as messages, or an empty list if any part of it is not a message."""
    items = value if isinstance(value, list) and not _as_message(value) else [value]
    messages = [_as_message(item) for item in items] if items and _as_message(items[0]) else []
    return list(filter(None, messages)) if all(messages) else []


@dataclass
class _Graph:
    run: RunBuilder
    steps_of: dict[str, list[int]] = field(default_factory=dict)
    """Step indexes: those of each message by its id, and the last to write each other value by its key."""

    def add_superstep(self, before: Record, after: Record) -> None:
        steps, state = self.run.steps, before.at("values").raw
        if not steps and state:  # a history that starts after its input
            steps += self.steps_from(_START, state, {})
        start, seen = len(steps), self._seen(state)
        time = self.run.read_time(after.get("created_at") or before.get("created_at"))
        for node, update, error in _node_updates(before, after):
            node_steps = self.steps_from(node, update, state)
            if error:
                node_steps.append(StepBuilder(node, text=error, error=blocks.short_error(error)))
                node_steps[-1].mark_output(0, "exception")
            elif not node_steps and after.raw and node != _START:
                node_steps.append(StepBuilder(node, text="(no change to the state)", purpose="routing"))
            for step in node_steps:
                step.timestamp = time
                step.saw = Saw(steps=seen) if step.kind == "agent" else None
            steps += node_steps
        links.fan_out(steps, start - 1, steps[start:])
        if not after.raw:
            tasks = (_named_tuple(task, _TASK_FIELDS) for task in before.items("tasks"))
            _add_waiting(before.items("interrupts") or [one for t in tasks for one in t.items("interrupts")], self.run)

    def steps_from(self, node: str, update: Any, state: dict[str, Any]) -> list[StepBuilder]:
        """The steps for one node's update. The caller adds them to the run."""
        steps: list[StepBuilder] = []
        changed = {}
        for key, value in (update if isinstance(update, dict) else {"state": update} if update else {}).items():
            old = state.get(key)
            if isinstance(old, list) and isinstance(value, list) and old and value[: len(old)] == old:
                value = value[len(old) :]  # the node returned the whole list, not only what it added
            for message in (messages := _as_messages(value)):
                steps += self._new_steps(message, node, len(self.run.steps) + len(steps))
            if not messages and value != old and (value != [] or old is None):
                changed[key] = value
        if node == _START:
            changed = {key: value for key, value in changed.items() if value not in ("", [], {}, None)}
        if changed:
            if not steps or steps[-1].kind == "tool":
                steps.append(StepBuilder("user", "user") if node == _START else StepBuilder(node))
            if node == _START and not self.run.task:
                self.run.task = steps[0].text.strip() or Record(changed).text(*TASK, "input", "topic")
            text = steps[-1].text.strip()
            steps[-1].write("\n".join(f"{key} = {as_text(value)}" for key, value in changed.items() if value != text))
            self.steps_of |= {key: [len(self.run.steps) + len(steps) - 1] for key in changed}
        return steps

    def _new_steps(self, message: Record, node: str, index: int) -> list[StepBuilder]:
        key = _message_key(message)
        if message.get("id") and key in self.steps_of:
            return []
        steps = read_message(message, self.run)
        for step in steps:
            if node != _START and step.kind in ("user", "agent") and "human" not in node.casefold():
                step.agent, step.kind = node if step.agent in (links.ASSISTANT, "user") else step.agent, "agent"
        self.steps_of[key] = self.steps_of[_text_key(message)] = list(range(index, index + len(steps)))
        return steps

    def _seen(self, state: dict[str, Any]) -> tuple[int, ...]:
        steps: set[int] = set()
        for key, value in state.items():
            steps.update(self.steps_of.get(key, ()))
            for message in _as_messages(value):
                steps.update(self.steps_of.get(_message_key(message)) or self.steps_of.get(_text_key(message), []))
        return tuple(sorted(steps))


def _message_key(message: Record) -> str:
    return f"message {message.text('id')}" if message.get("id") else _text_key(message)


def _text_key(message: Record) -> str:
    """A node may return a message without the id that the state then gives it."""
    return f"message {message.text('content')}"


def _node_updates(before: Record, after: Record) -> Iterator[tuple[str, Any, str | None]]:
    """Each node that ran between two snapshots, with its update and its error."""
    tasks = [_named_tuple(task, _TASK_FIELDS) for task in before.items("tasks")]
    writes = after.at("metadata").at("writes").raw
    if any(task.get("result", "error") for task in tasks):
        for task in tasks:
            error = task.text("error")
            is_waiting = task.get("interrupts") or (error or "").startswith(("GraphInterrupt(", "NodeInterrupt("))
            yield task.name("name") or "node", task.get("result"), None if is_waiting else error
    elif writes and after.at("metadata").get("source") != "input":
        yield from ((node, update, None) for node, update in writes.items())
    elif after.raw:
        nodes = [as_text(node) for node in before.items("next")]
        yield " + ".join(nodes) or _START, after.get("values"), None
