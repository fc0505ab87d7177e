"""Codex's rollout files, with those of its subagents, and the events that `codex exec --json` prints.

A rollout that is opened alone finds only the subagents in its own day's folder. The approval reviewer's rollouts are
left out beside their parent's. A fork keeps the steps that it copied, but not their tokens. Codex records no cost, and
`exec --json` has no prompt, model, times or subagents' steps.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from itertools import dropwhile
from pathlib import PurePath

from attribution.core import ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, links
from attribution.readers.coding_agents import harness, sessions, tool_folders
from attribution.readers.coding_agents.codex_thread import Line, Thread, make_line
from attribution.readers.fields import Record, as_int, as_record
from attribution.readers.input_files import File

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context")
_THREAD_STARTS = ("thread.started", "session.created")
_ITEM_EVENTS = ("item.started", "item.updated", "item.completed")
_OLD_EVENTS = ("task_started", "session_configured", "agent_message", "agent_reasoning", "exec_command_begin")
_Children = dict[str | None, list[Thread]]

_SESSION_FOLDERS = ("sessions", "archived_sessions")
_SIGNS = ("auth.json", "config.toml", "history.jsonl", "session_index.jsonl", "installation_id")
_OWN_FILES = (
    *("auth.json", "config.json", "history.json*", "session_index.jsonl", "version.json", "models_cache.json"),
    *("internal_storage.json", "installation_id", "hooks.json", "log", "shell_snapshots", "cache", "plugins"),
    *("skills", "vendor_imports", "memories", "rules", "sqlite", "tmp"),
)
_ID = re.compile(rb'"id":\s*"([^"]+)"')
_PARENT = re.compile(rb'"parent_thread_id":\s*"([^"]+)"')
_APPROVER = re.compile(rb'"subagent":\s*\{\s*"other":\s*"guardian"')


def read(document: Document) -> list[RunBuilder]:
    if document.record.at("session").has("instructions") and document.record.has("items"):
        records = [document.record.at("session"), *document.record.records("items")]  # the first version's JSON
    else:
        records = document.find_events(_is_own_record)
    if not records:
        return []
    runs = sessions.not_empty((_with_subagents(Thread(lines), document) for lines in _threads(records)), document)
    if records[-1].get("type") == "turn.failed":
        harness.end_in_failure(runs[-1], "The turn failed.")
    return runs


def _is_own_record(record: Record) -> bool:
    kind = record.get("type")
    if kind in _ENVELOPES:
        return bool(record.at("payload").raw)
    if kind in _ITEM_EVENTS:
        return record.at("item").has("id") and record.at("item").has("type", "item_type")
    is_old_event = record.has("id") and record.at("msg").get("type") in _OLD_EVENTS
    is_start = kind == "thread.started" and record.has("thread_id")
    return is_start or is_old_event or _is_old_header(record) or record.raw == {"record_type": "state"}


def _is_old_header(record: Record) -> bool:
    return {"id", "timestamp", "instructions"} <= record.raw.keys() <= {"id", "timestamp", "instructions", "git", "cwd"}


def _threads(records: list[Record]) -> list[list[Line]]:
    """A rollout is one thread. The output of `codex exec` may have been saved for several in one file."""
    threads: dict[str | None, list[Line]] = defaultdict(list)
    thread = None
    for record in records:
        if record.get("type") in _THREAD_STARTS:
            thread = record.text("thread_id", "session_id")
            threads[thread].append(make_line("session_meta", Record({"id": thread})))
        else:
            threads[thread].append(_line(record))
    return list(threads.values())


def _line(record: Record) -> Line:
    """A record of any version, as a line of a current rollout."""
    kind, time = record.text("type") or "", record.get("timestamp")
    if record.has("payload"):
        payload, ordinal = record.at("payload"), as_int(record.get("ordinal"))
        if payload.get("type") == "item_completed":
            return make_line("item", payload.at("item"), time, ordinal)
        return make_line(kind, payload, time, ordinal)
    if kind in _ITEM_EVENTS:
        item = record.at("item")
        is_read = kind == "item.completed" or (kind == "item.started" and item.get("status") == "in_progress")
        return make_line("item" if is_read else "state", item if is_read else record, time)
    if record.has("msg") or kind == "error" or kind.startswith("turn."):
        return make_line("event_msg", record.at("msg") if record.has("msg") else record, time)
    if record.raw.keys() == {"prompt"}:
        return make_line("event_msg", Record({"type": "user_message", "message": record.get("prompt")}))
    if kind or record.has("role"):
        return make_line("response_item", record, time)
    return make_line("state" if record.has("record_type") else "session_meta", record)


def _with_subagents(thread: Thread, document: Document) -> RunBuilder:
    run, children = thread.run, _find_children(thread, document)
    run.steps = _join(thread, children, run, 0)
    run.task = run.task or run.first_request()
    harness.finish(run, thread.undone)
    harness.add_spent(run, thread.spent)
    return run


def _find_children(thread: Thread, document: Document) -> _Children:
    """Among the files that were opened with this one, or else among those beside it."""
    found = document.parts()
    if not found and (spawns := _spawns(thread.run.steps + thread.undone)):
        ids = {*thread.spawned, *(as_record(output).text("agent_id") for _, _, output in spawns)} - {None}
        found = [file for id in ids for file in document.side_documents(f"rollout-*{glob.escape(id or '')}.jsonl*")]
        if len(found) < len(spawns) or any("spawn_agent" in str(file.value) for file in found):
            found = document.side_documents("rollout-*")
    children: _Children = defaultdict(list)
    for file in found:
        lines = [_line(Record(record)) for record in file.value] if isinstance(file.value, list) else []
        spawn = lines[0].payload.at("source").at("subagent").at("thread_spawn") if lines else None
        if spawn and spawn.raw:
            child = Thread(lines)
            if all(child.id != other.id for other in children[spawn.text("parent_thread_id")]):
                children[spawn.text("parent_thread_id")].append(child)
    return children


def _spawns(steps: list[StepBuilder]) -> list[tuple[int, ToolCall, str]]:
    """Each call that started a subagent, with its step and its output."""
    outputs = {step.call_id: step.text for step in steps if step.kind == "tool"}
    calls = ((index, call) for index, step in enumerate(steps) for call in step.tool_calls)
    return [(index, call, outputs.get(call.id, "")) for index, call in calls if call.name.endswith("spawn_agent")]


def _join(thread: Thread, children: _Children, run: RunBuilder, depth: int) -> list[StepBuilder]:
    """A thread's steps with its subagents'. What those undid or spent outside their steps is added to `thread`."""
    steps, branches, without_caller = thread.run.steps, [], []
    spawns, undone_spawns = _spawns(steps), _spawns(thread.undone)
    for child in children.pop(thread.id, []) if depth < links.MAX_SUBAGENT_DEPTH else []:
        _prepare_subagent(child, thread)
        own = _join(child, children, run, depth + 1)
        run.warnings.update(child.run.warnings)
        thread.spent += child.spent
        if spawn := next((one for one in spawns if _started(child, thread, one)), None):
            spawns.remove(spawn)
            branches.append(sessions.subagent_branch(steps, spawn[0], spawn[1], own))
        elif any(_started(child, thread, one) for one in undone_spawns):
            thread.undone += own
        elif steps:
            without_caller.append(links.Branch(_step_before(steps, own), None, own))
            links.credit_prompt(steps[without_caller[-1].caller], own)
        thread.undone += child.undone
    if thread.meta.has("cwd") and any(as_record(output).raw for _, _, output in spawns):
        sessions.warn_missing(run, None, "Open the folder that holds its rollout file as well as this one.")
    return links.insert_branches(steps, branches + without_caller)


def _started(child: Thread, parent: Thread, spawn: tuple[int, ToolCall, str]) -> bool:
    _, call, output = spawn
    if child.id in parent.spawned:
        return parent.spawned[child.id] == call.id
    names = filter(None, [child.id, child.spawn.text("agent_path")])
    return any(f'"{name}"' in output or f'"{name}"' in call.arguments for name in names)


def _step_before(steps: list[StepBuilder], branch: list[StepBuilder]) -> int:
    """The agent's last step before a branch that a script or a batch job started."""
    start = next((step.timestamp.timestamp() for step in branch if step.timestamp), float("inf"))
    replies = [index for index, step in enumerate(steps) if step.kind == "agent"]
    earlier = [index for index in replies if (time := steps[index].timestamp) and time.timestamp() <= start]
    return (earlier or replies or [len(steps) - 1])[-1]


def _prepare_subagent(child: Thread, parent: Thread) -> None:
    """Name its steps, and drop what comes before its own work: injected context, and a copy of the parent's steps."""
    copied = parent.copied | {_identity(step) for step in parent.run.steps + parent.undone} if child.is_fork else set()

    def is_not_its_own(step: StepBuilder) -> bool:
        return (step.kind == "system" and not step.error) or _identity(step) in copied

    child.copied = copied
    child.run.steps = list(dropwhile(is_not_its_own, child.run.steps))
    child.undone = [step for step in child.undone if _identity(step) not in copied]
    child.spent = [] if child.is_fork else child.spent
    name = child.spawn.text("agent_nickname", "agent_role") or child.meta.text("agent_nickname") or sessions.SUBAGENT
    for step in child.run.steps:
        step.agent = name if step.kind == "agent" else step.agent


def _identity(step: StepBuilder) -> tuple[str, str | None]:
    return step.kind, step.call_id or (step.tool_calls[0].id if step.tool_calls else step.text)


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """All in Codex's own folder but its sessions."""
    folders = {folder for path in paths if _is_rollout(path) for folder in path.parents[:4]}
    homes = {folder.parent for folder in folders if folder.name in _SESSION_FOLDERS}
    homes = {home for home in homes if home.name == ".codex" or any(home / name in paths for name in _SIGNS)}
    yield from tool_folders.other_files(paths, homes, ".codex", _SESSION_FOLDERS, *_OWN_FILES)


def parts(files: Mapping[PurePath, File]) -> dict[PurePath, list[PurePath]]:
    """For each rollout, those of the subagents below it. Only their first lines say whose they are."""
    heads = {
        path: tool_folders.first_bytes(file).partition(b"\n")[0] for path, file in files.items() if _is_rollout(path)
    }
    ids = {path: found[1] for path, head in heads.items() if (found := _ID.search(head))}
    below: dict[bytes, list[PurePath]] = defaultdict(list)
    for path, head in heads.items():
        parent = _PARENT.search(head)
        if parent and (b'"thread_spawn"' in head or _APPROVER.search(head)):
            below[parent[1]].append(path)
    return tool_folders.descendants({path: below[id] for path, id in ids.items()})


def _is_rollout(path: PurePath) -> bool:
    return path.name.startswith("rollout-") and ".json" in path.name
