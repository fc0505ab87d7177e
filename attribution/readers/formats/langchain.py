"""LangChain's messages and console output, and LangGraph's state history."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from attribution.core import Saw
from attribution.readers.builder.blocks import gist
from attribution.readers.builder.conversation import TASK, Conversation, read_conversation, read_metadata
from attribution.readers.builder.document import (
    Document,
    Turn,
    console_text,
    cut,
    find_headers,
    from_repr,
    note_preamble,
    split_crash,
)
from attribution.readers.builder.links import ASSISTANT, fan_out, follow_handoffs, join_results
from attribution.readers.builder.messages import read_message, read_time, unwrap
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import NOTHING, Record, as_int, as_text

# LangChain's messages, flat, as constructors or as `{type, data}`, alone or in a graph's final state.


_TYPES = {"human", "ai", "humanmessage", "aimessage", "aimessagechunk"}


def read_langchain(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if not conversation or not (any(map(_is_own, conversation.messages[:30])) or document.forced):
        return []
    return [read_messages(conversation)]


def read_messages(conversation: Conversation) -> RunBuilder:
    draft = read_conversation(conversation)
    if (prompt := conversation.envelope.get("system_prompt")) and isinstance(prompt, str):
        draft.descriptions.setdefault(ASSISTANT, prompt)
    _credit_agents(draft.steps)
    follow_handoffs(draft.steps)
    return draft


def _is_own(message: Record) -> bool:
    return (message.text("type") or "").casefold() in _TYPES or message.has("additional_kwargs")


def _credit_agents(rows: list[StepBuilder]) -> None:
    """Graphs put an agent's output back as a human message: under the agent's name, or as the JSON that it wrote."""
    people = [row for row in rows if row.kind == "user"]
    for row in people[1:]:
        if row.agent not in ("user", people[0].agent):
            row.kind = "agent"
        elif row.text.startswith(("{", "[{")) and not people[0].text.startswith(("{", "[{")):
            row.agent, row.kind = ASSISTANT, "agent"


# What LangChain's `pretty_print` writes for each message, under a rule such as `===== Ai Message =====`.


_HEADER = re.compile(r"^={10,40} (Human|Ai|Tool|System) Message ={10,40}[ \t]*$", re.MULTILINE | re.IGNORECASE)
_NAME = re.compile(r"\nName: (.+)")
_CALLS = re.compile(r"^Tool Calls:\n(?=  \S+ \(.*\)\n Call ID: )", re.MULTILINE)
_CALL = re.compile(r"^  (\S+) \((.*)\)\n Call ID: .*\n  Args:", re.MULTILINE)
_ARGUMENT = re.compile(r"\n    (\w+): ")


def read_langchain_console(document: Document) -> list[RunBuilder]:
    text = console_text(document)
    headers = find_headers(text, _HEADER, document)
    if not headers:
        return []
    *turns, last = cut(text, headers, document)
    body, crash = (last.body, "") if last.header[1] == "Tool" else split_crash(last.body)
    draft = read_messages(Conversation(NOTHING, [_printed_message(turn) for turn in [*turns, Turn(last.header, body)]]))
    note_preamble(draft, text[: headers[0].start()])
    if crash:
        draft.stop(crash, error=True)
    return [draft]


def _printed_message(turn: Turn) -> Record:
    kind, named = turn.header[1].casefold(), _NAME.match(turn.body)
    body = turn.body[named.end() :] if named else turn.body
    text, *calls = _CALLS.split(body, maxsplit=1) if kind == "ai" else [body]
    fields = {"type": kind, "name": named and named[1], "content": text.strip(), "tool_calls": _calls("".join(calls))}
    return unwrap(fields | ({"status": "error"} if kind == "tool" and text.strip().startswith("Error: ") else {}))


def _calls(text: str) -> list[dict[str, object]]:
    """Values are printed without quotes, so each is kept as text."""
    parts = _CALL.split(text)[1:]
    calls: list[dict[str, object]] = []
    for name, call_id, printed in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        fields = _ARGUMENT.split(printed.rstrip())[1:]
        calls.append({"name": name, "id": call_id, "args": dict(zip(fields[::2], fields[1::2], strict=True))})
    return calls


# LangGraph's `get_state_history()`, or its stream of updates: a step for what each node changed.


_SNAPSHOT = ("values", "next", "config", "metadata", "created_at", "parent_config", "tasks", "interrupts")
_TASK = ("id", "name", "path", "error", "interrupts", "state", "result")
_START = "__start__"


def read_langgraph(document: Document) -> list[RunBuilder]:
    envelope = document.record
    value = envelope.get("history", "state_history", "snapshots", "states", "updates") or document.value
    if not isinstance(value, list) or not value:
        return []
    graph = _Graph(read_metadata(envelope))
    if _is_snapshot(value[0]):
        snapshots = _in_order([_record(item, _SNAPSHOT) for item in value], graph.draft)
        for before, after in zip(snapshots, [*snapshots[1:], NOTHING], strict=True):
            graph.add_superstep(before, after)
    elif (updates := _updates(value)) and any(map(_updates_messages, updates[:9])):
        for node, update in (change for item in updates for change in item.items()):
            graph.draft.steps += graph.rows_of(node, update, {})
    else:
        return []
    join_results(graph.draft.steps)
    follow_handoffs(graph.draft.steps)
    return [graph.draft]


def _record(value: Any, fields: tuple[str, ...]) -> Record:
    """Snapshots and tasks are named tuples, which JSON saves as lists and `str` as their repr."""
    if isinstance(value, str) and value.startswith(("StateSnapshot(", "PregelTask(")):
        value = from_repr(value)
    return Record(dict(zip(fields, value, strict=False)) if isinstance(value, list) else value)


def _is_snapshot(value: Any) -> bool:
    snapshot = _record(value, _SNAPSHOT)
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
    messages = [_message(value) for update in item.values() for value in Record(update).items("messages")]
    return bool(messages) and all(message and message.has("type") for message in messages)


def _in_order(snapshots: list[Record], draft: RunBuilder) -> list[Record]:
    """The history comes newest first. Where the thread was forked, only the newest line is a run."""
    steps = [as_int(snapshot.at("metadata").get("step")) for snapshot in snapshots]
    if None not in steps and len(set(steps)) == len(steps):
        return sorted(snapshots, key=lambda snapshot: as_int(snapshot.at("metadata").get("step")) or 0)
    by_id = {_checkpoint(snapshot, "config"): snapshot for snapshot in snapshots}
    if "" in by_id or not any(snapshot.get("parent_config") for snapshot in snapshots):
        return snapshots if _START in snapshots[0].items("next") else snapshots[::-1]
    line = [by_id.pop(max(by_id))]
    while parent := by_id.pop(_checkpoint(line[-1], "parent_config"), None):
        line.append(parent)
    for _ in by_id:
        draft.warn("A snapshot from an earlier fork of the thread was left out.")
    return line[::-1]


def _checkpoint(snapshot: Record, key: str) -> str:
    return snapshot.at(key).at("configurable").text("checkpoint_id") or ""


def _message(value: Any) -> Record | None:
    if isinstance(value, str) and value.startswith("content=") and (fields := Record(from_repr(value)).raw):
        by_model = "tool_calls" in fields or fields.get("response_metadata")  # `str` leaves the class out
        value = fields | {"type": "tool" if "tool_call_id" in fields else "ai" if by_model else "human"}
    message = unwrap(value)
    return message if message.has("role") and message.has("content") else None


def _messages(value: Any) -> list[Record]:
    """The messages that a value of the state is made of, if it is made of nothing else."""
    items = value if isinstance(value, list) and not _message(value) else [value]
    messages = [_message(item) for item in items] if items and _message(items[0]) else []
    return list(filter(None, messages)) if all(messages) else []


@dataclass
class _Graph:
    draft: RunBuilder
    steps_of: dict[str, list[int]] = field(default_factory=dict)
    """The steps that hold each message, by its id, and that last wrote each other value, by its key."""

    def add_superstep(self, before: Record, after: Record) -> None:
        rows, state = self.draft.steps, before.at("values").raw
        if not rows and state:  # a history that starts after its input
            rows += self.rows_of(_START, state, {})
        start, seen = len(rows), self._seen(state)
        time = read_time(after.get("created_at") or before.get("created_at"), self.draft)
        for node, update, error in _changes(before, after):
            own = self.rows_of(node, update, state)
            if error:
                own.append(StepBuilder(node, text=error, error=gist(error)))
                own[-1].mark_output(0, "exception")
            elif not own and after.raw and node != _START:
                own.append(StepBuilder(node, text="(no change to the state)", purpose="routing"))
            for row in own:
                row.timestamp = time
                row.saw = Saw(steps=seen) if row.kind == "agent" else None
            rows += own
        fan_out(rows, start - 1, rows[start:])
        if not after.raw:
            for interrupt in before.records("interrupts"):
                self.draft.stop(f"The graph is waiting for input: {interrupt.text('value') or ''}")

    def rows_of(self, node: str, update: Any, state: dict[str, Any]) -> list[StepBuilder]:
        """The caller adds them to the draft."""
        rows: list[StepBuilder] = []
        changed = {}
        for key, value in (update if isinstance(update, dict) else {"state": update} if update else {}).items():
            old = state.get(key)
            if isinstance(old, list) and isinstance(value, list) and old and value[: len(old)] == old:
                value = value[len(old) :]  # the node returned the whole list, not only what it added
            for message in (messages := _messages(value)):
                rows += self._new_rows(message, node, len(self.draft.steps) + len(rows))
            if not messages and value != old and (value != [] or old is None):
                changed[key] = value
        if node == _START:
            changed = {key: value for key, value in changed.items() if value not in ("", [], {}, None)}
        if changed:
            if not rows or rows[-1].kind == "tool":
                rows.append(StepBuilder("user", "user") if node == _START else StepBuilder(node))
            if node == _START and not self.draft.task:
                self.draft.task = rows[0].text.strip() or Record(changed).text(*TASK, "input", "topic")
            said = rows[-1].text.strip()
            rows[-1].write("\n".join(f"{key} = {as_text(value)}" for key, value in changed.items() if value != said))
            self.steps_of |= {key: [len(self.draft.steps) + len(rows) - 1] for key in changed}
        return rows

    def _new_rows(self, message: Record, node: str, index: int) -> list[StepBuilder]:
        key = _key(message)
        if message.get("id") and key in self.steps_of:
            return []
        rows = read_message(message, self.draft)
        for row in rows:
            if node != _START and row.kind in ("user", "agent") and "human" not in node.casefold():
                row.agent, row.kind = node if row.agent in (ASSISTANT, "user") else row.agent, "agent"
        self.steps_of[key] = self.steps_of[_text_key(message)] = list(range(index, index + len(rows)))
        return rows

    def _seen(self, state: dict[str, Any]) -> tuple[int, ...]:
        steps: set[int] = set()
        for key, value in state.items():
            steps.update(self.steps_of.get(key, ()))
            for message in _messages(value):
                steps.update(self.steps_of.get(_key(message)) or self.steps_of.get(_text_key(message), []))
        return tuple(sorted(steps))


def _key(message: Record) -> str:
    return f"message {message.text('id')}" if message.get("id") else _text_key(message)


def _text_key(message: Record) -> str:
    """A node may return a message without the id that the state then gives it."""
    return f"message {message.text('content')}"


def _changes(before: Record, after: Record) -> Iterator[tuple[str, Any, str | None]]:
    """Each node that ran between two snapshots, with its update and its error."""
    tasks = [_record(task, _TASK) for task in before.items("tasks")]
    writes = after.at("metadata").at("writes").raw
    if any(task.get("result", "error") for task in tasks):
        yield from ((task.name("name") or "node", task.get("result"), task.text("error")) for task in tasks)
    elif writes and after.at("metadata").get("source") != "input":
        yield from ((node, update, None) for node, update in writes.items())
    elif after.raw:
        nodes = [as_text(node) for node in before.items("next")]
        yield " + ".join(nodes) or _START, after.get("values"), None
