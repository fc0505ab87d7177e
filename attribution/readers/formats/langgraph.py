"""LangGraph's `get_state_history()`, or its stream of updates: a step for what each node changed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from attribution.core import Saw
from attribution.readers.drafting.blocks import gist
from attribution.readers.drafting.console import from_repr
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.envelope import TASK, read_envelope
from attribution.readers.drafting.messages import read_message, read_time, unwrap
from attribution.readers.drafting.threads import ASSISTANT, fan_out, follow_handoffs, join_results
from attribution.readers.fields import NOTHING, Record, as_int, as_text

_SNAPSHOT = ("values", "next", "config", "metadata", "created_at", "parent_config", "tasks", "interrupts")
_TASK = ("id", "name", "path", "error", "interrupts", "state", "result")
_START = "__start__"


def read(document: Document) -> list[Draft]:
    envelope = document.record
    value = envelope.get("history", "state_history", "snapshots", "states", "updates") or document.value
    if not isinstance(value, list) or not value:
        return []
    graph = _Graph(read_envelope(envelope))
    if _is_snapshot(value[0]):
        snapshots = _in_order([_record(item, _SNAPSHOT) for item in value], graph.draft)
        for before, after in zip(snapshots, [*snapshots[1:], NOTHING], strict=True):
            graph.add_superstep(before, after)
    elif (updates := _updates(value)) and any(map(_updates_messages, updates[:9])):
        for node, update in (change for item in updates for change in item.items()):
            graph.draft.rows += graph.rows_of(node, update, {})
    else:
        return []
    join_results(graph.draft.rows)
    follow_handoffs(graph.draft.rows)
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


def _in_order(snapshots: list[Record], draft: Draft) -> list[Record]:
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
    draft: Draft
    steps_of: dict[str, list[int]] = field(default_factory=dict)
    """The steps that hold each message, by its id, and that last wrote each other value, by its key."""

    def add_superstep(self, before: Record, after: Record) -> None:
        rows, state = self.draft.rows, before.at("values").raw
        if not rows and state:  # a history that starts after its input
            rows += self.rows_of(_START, state, {})
        start, seen = len(rows), self._seen(state)
        time = read_time(after.get("created_at") or before.get("created_at"), self.draft)
        for node, update, error in _changes(before, after):
            own = self.rows_of(node, update, state)
            if error:
                own.append(Row(node, text=error, error=gist(error)))
                own[-1].mark_output(0, "exception")
            elif not own and after.raw and node != _START:
                own.append(Row(node, text="(no change to the state)", purpose="routing"))
            for row in own:
                row.timestamp = time
                row.saw = Saw(steps=seen) if row.kind == "agent" else None
            rows += own
        fan_out(rows, start - 1, rows[start:])
        if not after.raw:
            for interrupt in before.records("interrupts"):
                self.draft.stop(f"The graph is waiting for input: {interrupt.text('value') or ''}")

    def rows_of(self, node: str, update: Any, state: dict[str, Any]) -> list[Row]:
        """The caller adds them to the draft."""
        rows: list[Row] = []
        changed = {}
        for key, value in (update if isinstance(update, dict) else {"state": update} if update else {}).items():
            old = state.get(key)
            if isinstance(old, list) and isinstance(value, list) and old and value[: len(old)] == old:
                value = value[len(old) :]  # the node returned the whole list, not only what it added
            for message in (messages := _messages(value)):
                rows += self._new_rows(message, node, len(self.draft.rows) + len(rows))
            if not messages and value != old and (value != [] or old is None):
                changed[key] = value
        if node == _START:
            changed = {key: value for key, value in changed.items() if value not in ("", [], {}, None)}
        if changed:
            if not rows or rows[-1].kind == "tool":
                rows.append(Row("user", "user") if node == _START else Row(node))
            if node == _START and not self.draft.task:
                self.draft.task = rows[0].text.strip() or Record(changed).text(*TASK, "input", "topic")
            said = rows[-1].text.strip()
            rows[-1].write("\n".join(f"{key} = {as_text(value)}" for key, value in changed.items() if value != said))
            self.steps_of |= {key: [len(self.draft.rows) + len(rows) - 1] for key in changed}
        return rows

    def _new_rows(self, message: Record, node: str, index: int) -> list[Row]:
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
