"""OpenCode's sessions, as it exports or stores them, and the events that `opencode run --format json` prints.

It stores them in a SQLite database or, in older versions, in a JSON file for each session, message and part. All are
put in the form of `opencode export`, with the subagents' sessions under `children`.

The database is opened read-only. A copy that is made while OpenCode runs needs `opencode.db-wal` too.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import closing
from pathlib import Path, PurePath
from typing import Any

from attribution.core import LogError, NotALogError, Settings, StepUsage, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, make_usage
from attribution.readers.builder.document import split_where
from attribution.readers.builder.messages import cut_short
from attribution.readers.coding_agents import harness, sessions, tool_folders
from attribution.readers.fields import Record, as_flag, as_int, as_number, as_record, as_text
from attribution.readers.input_files import File, check_size, explain_errors

_EVENTS = ("step_start", "step_finish", "text", "reasoning", "tool_use")
_IGNORED = {"step-start", "snapshot", "patch", "agent", "agent-switched", "model-switched"}
_OWN_FILES = (
    *("auth.json", "mcp-auth.json", "account.json"),
    *("log", "snapshot", "tool-output", "bin", "worktree", "repos"),
)
_OWN_STORAGE = ("message", "part", "project", "session_diff", "session_share", "share", "todo", "migration")

_SQLITE_MAGIC = b"SQLite format 3\x00"
_PARENT = re.compile(rb'"parentID":\s*"(ses_\w+)"')
_DATA_TABLES = {"message", "part", "session_message"}
_SESSION_TABLES = ("session", "session_v2")
_Session = dict[str, Any]


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    if _is_session(record):
        found = [record]
    elif _is_session_info(record):
        if not (files := document.parts()):
            advice = "If it has any, open the whole `storage` folder, or use `opencode export`."
            raise NotALogError(document.source, f"is an OpenCode session without its messages. {advice}")
        found = [Record(_join_files(record, (file.record for file in files)))]
    elif messages := document.find_events(_is_message):
        info = {"id": messages[0].at("info").get("sessionID")}
        found = [Record({"info": info, "messages": [message.raw for message in messages]})]
    else:
        found = _sessions_of_events(document.find_events(_is_event))
    return sessions.not_empty(map(_read_run, found), document)


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """All in OpenCode's own folder but its sessions. It leaves its JSON files behind when it moves to a database."""
    databases = {path for path in paths if path.name.startswith("opencode") and path.suffix == ".db"}
    mains = {path for path in paths if _is_session_file(path)}
    storages = {path.parent.parent.parent for path in mains}
    moved = {path.parent for path in databases}
    homes = moved | {storage.parent for storage in storages if storage.name == "storage"}
    homes = {home for home in homes if home.name == "opencode" or home / "auth.json" in paths}
    yield from tool_folders.entries(paths, moved, "opencode*.db-wal", "opencode*.db-shm")
    yield from tool_folders.entries(paths, [home / "storage" for home in moved], "session", *_OWN_STORAGE)
    yield from tool_folders.entries(paths, homes, *_OWN_FILES)
    yield from set(tool_folders.entries(paths, storages, "session", *_OWN_STORAGE)) - mains


def _is_session(record: Record) -> bool:
    messages = record.get("messages")
    is_own = (record.at("info").text("id") or "").startswith("ses_") and record.has("messages")
    return is_own or (isinstance(messages, list) and _is_message(Record(messages[0])))


def _is_session_info(record: Record) -> bool:
    return (record.text("id") or "").startswith("ses_") and {"title", "time", "version"} <= record.raw.keys()


def _is_message(record: Record) -> bool:
    return record.has("parts") and {"role", "sessionID"} <= record.at("info").raw.keys()


def _is_event(record: Record) -> bool:
    has_part = record.get("type") in _EVENTS and record.has("part")
    return "sessionID" in record.raw and (
        has_part or (record.get("type") == "error" and record.at("error").has("name"))
    )


def _sessions_of_events(events: list[Record]) -> list[Record]:
    """Each event is a finished part of a reply, or an error."""
    by_session: dict[str | None, list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        messages, part, time = by_session[event.text("sessionID")], event.at("part"), event.get("timestamp")
        if not messages or event.get("type") == "step_start" or messages[-1]["info"].get("error"):
            info = {"role": "assistant", "id": part.get("messageID"), "time": {"created": time}}
            messages.append({"info": info, "parts": []})
        messages[-1]["info"]["time"]["completed"] = time
        if event.get("type") == "error":
            messages[-1]["info"]["error"] = event.get("error")
        else:
            messages[-1]["parts"].append({"type": event.get("type")} | part.raw)
    return [Record({"info": {"id": id}, "messages": messages}) for id, messages in by_session.items()]


def _read_run(session: Record) -> RunBuilder:
    run = RunBuilder(source_id=session.at("info").text("id"))
    undone: list[StepBuilder] = []
    run.steps = _read_session(session, run, undone)
    return harness.finish(run, undone)


def _read_session(session: Record, run: RunBuilder, undone: list[StepBuilder]) -> list[StepBuilder]:
    """What the user undid stays in a session until their next prompt, and `revert` says where it starts."""
    messages = [one if one.has("info") else _with_parts(one) for one in session.records("messages")]
    children = {child.at("info").text("id"): child for child in session.records("children")}
    revert = session.at("info").at("revert")
    ids = [message.at("info").text("id") for message in messages]
    cut = ids.index(revert.text("messageID")) if revert.raw and revert.text("messageID") in ids else len(ids)
    kept, dropped = messages[:cut], messages[cut:]
    part_ids = [part.text("id") for part in dropped[0].records("parts")] if dropped else []
    if (part_id := revert.text("partID")) and part_id in part_ids:
        at, parts = part_ids.index(part_id), dropped[0].items("parts")
        kept.append(Record(dropped[0].raw | {"parts": parts[:at]}))
        dropped[0] = Record({"info": {"role": dropped[0].at("info").get("role")}, "parts": parts[at:]})
    steps = _read_messages(kept, children, run, undone)
    undone += _read_messages(dropped, children, run, undone)
    for child in children.values():
        run.warn(sessions.NO_CALLER)
        own = [step for step in _read_session(child, run, undone) if step.kind != "user"]
        steps = links.insert_branches(steps, [links.Branch(len(steps) - 1, None, own)]) if steps else own
    return steps


def _read_messages(
    messages: list[Record], children: dict[str | None, Record], run: RunBuilder, undone: list[StepBuilder]
) -> list[StepBuilder]:
    steps: list[StepBuilder] = []
    for message in messages:
        if not (role := message.at("info").get("role")):
            run.warn("A message was left out, because its record is damaged or missing.")
        else:
            steps += _read_reply(message, run) if role == "assistant" else _read_user(message, run)
    parts = (
        part for message in messages for part in message.records("parts") if part.get("tool") in ("task", "subagent")
    )
    started = {part.text("callID"): part.at("state").at("metadata").text("sessionId") for part in parts}
    branches, joined = [], set()
    for index, step in enumerate(steps):
        for call in (call for call in step.tool_calls if started.get(call.id)):
            if child := children.pop(started[call.id], None):
                branches.append(sessions.subagent_branch(steps, index, call, _read_session(child, run, undone)))
                joined.add(started[call.id])
            elif started[call.id] not in joined:
                sessions.warn_missing(run, None, "To include them, open OpenCode's own folder.")
    return links.insert_branches(steps, branches)


def _read_user(message: Record, run: RunBuilder) -> list[StepBuilder]:
    """OpenCode adds `synthetic` text to a prompt, such as the contents of a file that it names."""
    info = message.at("info")
    typed: list[str] = []
    injected: list[str] = []
    for part in message.records("parts"):
        kind = part.text("type")
        if kind == "text" and not as_flag(part.get("ignored")):
            (injected if as_flag(part.get("synthetic")) else typed).append(as_text(part.get("text")))
        elif kind == "subtask":
            typed.append(as_text(part.get("prompt")))
        elif kind == "file":
            injected.append(f"[attached: {part.text('filename', 'mime')}]")
        elif kind not in ("text", "compaction", *_IGNORED):
            run.leave_out(kind)
    time = run.read_time(info.at("time").get("created"))
    steps = [StepBuilder("user", "user", "\n".join(typed), timestamp=time), harness.notice("\n".join(injected), time)]
    for step in steps:
        step.source_id = info.text("id")
    return [step for step in steps if step.text.strip()]


def _read_reply(message: Record, run: RunBuilder) -> list[StepBuilder]:
    """A message may hold several calls of the model, each of which ends with a `step-finish` part."""
    info = message.at("info")
    start, end = (run.read_time(info.at("time").get(key)) for key in ("created", "completed"))
    groups = split_where(message.records("parts"), _starts_model_call) or [[]]
    steps = [step for group in groups for step in _read_model_call(group, info, run)]
    replies = [step for step in steps if step.kind == "agent"]
    replies[0].timestamp, replies[-1].end = start, end
    if not any(step.usage for step in replies):
        replies[-1].usage = _usage(info)
    if as_flag(info.get("summary")):
        for step in replies:
            step.agent, step.kind, step.text = "system", "system", harness.compacted(step.text)
    error, finishes = info.at("error"), [info.get("finish"), *(part.get("reason") for part in groups[-1])]
    if error.raw:
        text = error.at("data").text("message") or error.text("message")
        text = ": ".join(filter(None, [error.text("name"), text])) or as_text(error.raw)
        steps.append(harness.notice(text, end or start, error=error.get("name") != "MessageAbortedError"))
    elif why := next(filter(None, map(cut_short, finishes)), None):
        steps.append(harness.notice(why, end or start, error=True))
    return [step for step in steps if step.kind != "agent" or step.text or step.tool_calls or step.usage]


def _starts_model_call(part: Record, earlier: list[Record]) -> bool:
    return part.get("type") == "step-start" and any(one.get("type") == "step-finish" for one in earlier)


def _read_model_call(parts: list[Record], info: Record, run: RunBuilder) -> list[StepBuilder]:
    reply = StepBuilder(info.text("agent", "mode") or links.ASSISTANT, model=info.text("modelID"))
    reply.source_id = info.text("id")
    retries, results = [], []
    for part in parts:
        kind = part.text("type")
        if kind in ("text", "reasoning"):
            text = as_text(part.get("text")).strip()
            reply.write(text if kind == "text" else blocks.thought(text))
        elif kind == "tool":
            state = part.at("state")
            call = blocks.read_call({"id": part.get("callID"), "name": part.get("tool"), "input": state.get("input")})
            reply.tool_calls.append(call)
            results += [_read_result(call, state, run)] if state.get("status") in ("completed", "error") else []
        elif kind == "step-finish":
            reply.usage = StepUsage.total([reply.usage, _usage(part)])
        elif kind == "retry":
            retries.append(harness.notice(f"Retried after an error: {part.at('error').at('data').text('message')}"))
        elif kind == "file":
            reply.write(f"[{part.text('filename', 'mime')}]")
        elif kind not in _IGNORED:
            run.leave_out(kind)
    return [*retries, reply, *results]


def _read_result(call: ToolCall, state: Record, run: RunBuilder) -> StepBuilder:
    error = state.at("error").text("message") or state.text("error")
    step = StepBuilder(call.name, "tool", error or blocks.content_text(state.get("output", "content")), call_id=call.id)
    step.timestamp, step.end = (run.read_time(state.at("time").get(key)) for key in ("start", "end"))
    if state.get("status") == "error" or call.name == "invalid":  # it stands in for a call that could not be parsed
        step.error = blocks.short_error(step.text)
    elif (metadata := state.at("metadata")).has("exit") and "after exceeding timeout" in step.text[-500:]:
        step.error = "The command timed out."
    else:
        step.error = harness.command_error(call, as_int(metadata.get("exit")), step.text)
    return step


def _usage(record: Record) -> StepUsage | None:
    """Older versions count the reasoning in `output` too, as their `total` shows."""
    tokens = record.at("tokens")
    given = [as_int(count) or 0 for count in (tokens.get("input"), *map(tokens.at("cache").get, ("read", "write")))]
    output = as_int(tokens.get("output")) or 0
    reasoning = None if as_int(tokens.get("total")) == sum(given) + output else tokens.get("reasoning")
    if not tokens.raw:
        return make_usage([], [], record.get("cost") or None)
    return make_usage(given, [output, reasoning], record.get("cost") or None)


def _with_parts(message: Record) -> Record:
    """A message of OpenCode 2, which has a `type` and holds its own content, in the shape of version 1."""
    kind, parts = message.text("type"), []
    info = message.raw | {"role": kind, "modelID": message.at("model").get("id"), "summary": None}
    if kind == "assistant":
        parts = [_tool_part(part) if part.get("type") == "tool" else part.raw for part in message.records("content")]
    elif kind == "shell":
        text = harness.user_command(message.text("command"), message.text("output") or "")
        parts = [{"type": "text", "text": text, "synthetic": True}]
    elif message.has("text", "summary"):
        parts = [{"type": "text", "text": message.get("text", "summary"), "synthetic": kind != "user"}]
    return Record({"info": info, "parts": parts})


def _tool_part(part: Record) -> dict[str, Any]:
    time = {"start": part.at("time").get("ran", "created"), "end": part.at("time").get("completed")}
    state = {"metadata": part.at("state").get("structured"), "time": time} | part.at("state").raw
    return {"type": "tool", "tool": part.get("name"), "callID": part.get("id"), "state": state}


def is_database(file: File) -> bool:
    return file.source.endswith((".db", ".sqlite", ".sqlite3")) and file.head().startswith(_SQLITE_MAGIC)


def read_database(file: File, settings: Settings) -> Iterator[_Session | LogError]:
    """One session at a time, oldest first. No other table is read: some hold credentials."""
    damaged = "cannot be read as a database ({}). Close OpenCode and try again, or use `opencode export`."
    errors = explain_errors(file.source, damaged.format, sqlite3.Error, LookupError, TypeError)
    with errors, closing(_connect(file, settings)) as database:
        database.row_factory = sqlite3.Row
        database.execute("BEGIN")  # every query sees the same state, while OpenCode goes on writing
        tables = {row["name"] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if not tables & set(_SESSION_TABLES) or not ({"message", "part"} <= tables or "session_message" in tables):
            raise NotALogError(file.source, "is a SQLite database, but not OpenCode's. Export its log as CSV or JSON.")
        rows = (row for name in _SESSION_TABLES if name in tables for row in database.execute(f"SELECT * FROM {name}"))
        infos = {row["id"]: dict(row) for row in rows}
        children: dict[str | None, list[_Session]] = defaultdict(list)
        for info in sorted(infos.values(), key=lambda info: (info.get("time_created") or 0, info["id"])):
            children[info.get("parent_id") if info.get("parent_id") in infos else None].append(info)

        def session(info: _Session, depth: int) -> _Session:
            inner = children[info["id"]] if depth < links.MAX_SUBAGENT_DEPTH else []
            return {
                "info": {"id": info["id"], "revert": as_record(str(info.get("revert"))).raw},
                "messages": _stored_messages(database, tables, info["id"]),
                "children": [session(child, depth + 1) for child in inner],
            }

        def size(info: _Session, depth: int) -> int:
            inner = children[info["id"]] if depth < links.MAX_SUBAGENT_DEPTH else []
            query = "SELECT total(length(CAST(data AS BLOB))) FROM {} WHERE session_id = ?"
            own = (database.execute(query.format(name), [info["id"]]).fetchone()[0] for name in tables & _DATA_TABLES)
            return int(sum(own)) + sum(size(child, depth + 1) for child in inner)

        is_empty = True
        for info in children[None]:
            try:
                check_size(size(info, 0), file.source, settings)
            except LogError as error:
                is_empty = False
                yield error
                continue
            if (found := session(info, 0))["messages"]:
                is_empty = False
                yield found
        if is_empty:
            raise NotALogError(file.source, "is OpenCode's database, and holds no session with a message.")


def parts(files: Mapping[PurePath, File]) -> dict[PurePath, list[PurePath]]:
    """For each session's JSON file, the files of its messages, of their parts, and of its subagents."""
    mains = {path.stem: path for path in files if _is_session_file(path)}
    if not mains:
        return {}
    below: dict[str, list[PurePath]] = defaultdict(list)
    for path in files:
        if path.name.startswith(("msg_", "prt_")) and path.suffix == ".json":
            below[path.parent.name].append(path)
    messages = [path for name in mains for path in below[name]]
    for path in mains.values():
        if parent := _PARENT.search(tool_folders.first_bytes(files[path])):
            below[parent[1].decode()].append(path)
    return tool_folders.descendants({path: below[path.stem] for path in (*mains.values(), *messages)})


def _is_session_file(path: PurePath) -> bool:
    return path.name.startswith("ses_") and path.suffix == ".json" and path.parent.parent.name == "session"


def _join_files(info: Record, records: Iterable[Record]) -> _Session:
    """Put a session together from the contents of the files that `parts` names. Ids sort by time."""
    below: dict[str | None, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.text("id") or ""):
        below[record.text("messageID", "sessionID", "parentID")].append(record)

    def session(info: Record) -> _Session:
        inner = below.pop(info.text("id"), [])
        messages = [one for one in inner if one.has("role")]
        messages.sort(key=lambda one: as_number(one.at("time").get("created")) or 0)
        return {
            "info": info.raw,
            "messages": [
                {"info": one.raw, "parts": [part.raw for part in below.pop(one.text("id"), [])]} for one in messages
            ],
            "children": [session(child) for child in inner if not child.has("role")],
        }

    joined = session(info)
    joined["messages"] += [{"info": {"id": id}} for id in below]  # these parts' own message could not be read
    return joined


def _connect(file: File, settings: Settings) -> sqlite3.Connection:
    if file.path:
        # Without a write-ahead log to read, `immutable` keeps SQLite from making one beside the database.
        mode = "mode=ro" if Path(f"{Path(file.path).resolve()}-wal").exists() else "immutable=1"
        return sqlite3.connect(f"{Path(file.path).as_uri()}?{mode}", uri=True, check_same_thread=False)
    data = bytearray(file.read(settings))
    data[18:20] = b"\x01\x01"  # a database in memory cannot be in write-ahead mode
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.deserialize(data)
    return database


def _stored_messages(database: sqlite3.Connection, tables: set[str], session: str) -> list[_Session]:
    """Newer versions keep a whole message in `session_message`. A session that is in both is read from the fuller."""
    messages = []
    if {"message", "part"} <= tables:
        found: dict[str, list[_Session]] = defaultdict(list)
        for row in database.execute("SELECT * FROM part WHERE session_id = ? ORDER BY id", [session]):
            found[row["message_id"]].append(_row_data(row))
        rows = database.execute("SELECT * FROM message WHERE session_id = ? ORDER BY time_created, id", [session])
        messages = [{"info": _row_data(row), "parts": found[row["id"]]} for row in rows]
    if "session_message" in tables:
        whole = database.execute("SELECT * FROM session_message WHERE session_id = ?", [session]).fetchall()
        whole.sort(key=lambda row: dict(row).get("seq") or 0)
        if not messages or sum(row["type"] in ("user", "assistant") for row in whole) > len(messages):
            messages = [_row_data(row) | {"type": row["type"]} for row in whole]
    return messages


def _row_data(row: sqlite3.Row) -> _Session:
    return as_record(str(dict(row).get("data"))).raw | {"id": row["id"]}
