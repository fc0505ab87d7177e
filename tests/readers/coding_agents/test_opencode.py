import json
import sqlite3
from contextlib import closing

import pytest

from tests.readers.logs import one_run, opened, refusal
from tests.readers.views import column, said

TOKENS = {"input": 10, "output": 5, "reasoning": 2, "cache": {"read": 100, "write": 1}}
FINISH = {"type": "step-finish", "tokens": TOKENS, "cost": 0.5}


def text(words, **more):
    return {"type": "text", "text": words} | more


def tool(name, output, arguments=None, **metadata):
    state = {"status": "completed", "input": arguments or {}, "output": output, "metadata": metadata}
    return {"type": "tool", "tool": name, "callID": "c", "state": state}


def message(id, role, *parts, **more):
    spent = {"agent": "build", "modelID": "m", "tokens": TOKENS, "cost": 0.5} if role == "assistant" else {}
    info = {"id": f"msg_{id}", "role": role, "sessionID": "ses_1", "time": {"created": 1783841000000 + id}}
    return {"info": info | spent | more, "parts": list(parts)}


def session(*messages, **info):
    return {"info": {"id": "ses_1", "title": "t", "version": "1", "time": {}} | info, "messages": list(messages)}


PARENT = session(message(1, "user", text("Price.")), message(2, "assistant", tool("task", "40.", sessionId="ses_2")))
CHILD = session(
    message(3, "user", text("Add."), sessionID="ses_2"),
    message(4, "assistant", text("40."), agent="explore", sessionID="ses_2"),
    id="ses_2",
    parentID="ses_1",
)
JOINED = [("user", "Price."), ("build", "task()"), ("explore", "40."), ("task", "40.")]


def fill(database, *sessions):
    database.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE session (id, parent_id, revert, time_created);
        CREATE TABLE message (id, session_id, time_created, data);
        CREATE TABLE part (id, message_id, session_id, data);
    """)
    for one in sessions:
        id = one["info"]["id"]
        database.execute("INSERT INTO session VALUES (?, ?, NULL, 0)", [id, one["info"].get("parentID")])
        for info, parts in map(dict.values, one["messages"]):
            database.execute("INSERT INTO message VALUES (?, ?, 0, ?)", [info["id"], id, json.dumps(info)])
            rows = [(number, info["id"], id, json.dumps(part)) for number, part in enumerate(parts)]
            database.executemany("INSERT INTO part VALUES (?, ?, ?, ?)", rows)
    database.commit()


def test_each_call_of_the_model_is_a_step_whose_usage_counts_once(read):
    prompt = message(1, "user", text("Contents of menu", synthetic=True), text("Build."))
    failed = tool("bash", "No rule", {"command": "make"}, exit=2)
    run = read(session(prompt, message(2, "assistant", failed, FINISH, {"type": "step-start"}, text("No."), FINISH)))
    assert (run.format, run.task, run.source_id) == ("opencode", "Build.", "ses_1")
    assert column(run, "agent") == ["user", "system", "build", "bash", "build"]
    assert column(run, "error") == [None, None, None, "Exit code 2\nNo rule", None]
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.cost) == (222, 14, 1.0)


def test_reasoning_that_the_output_already_counts_is_not_added(read):
    assert read(session(message(1, "assistant", text("12."), tokens=TOKENS | {"total": 116}))).usage.tokens == 116


def test_what_was_reverted_is_not_the_run(read):
    undone = [message(2, "user", text("Delete.")), message(3, "assistant", text("Gone."))]
    run = read(session(message(1, "user", text("Count.")), *undone, revert={"messageID": "msg_2"}))
    assert (said(run), run.usage.cost) == ([("user", "Count.")], 0.5)
    assert "2 steps" in run.warnings[0]


@pytest.mark.parametrize(
    ("ending", "purpose"),
    [
        ({"error": {"name": "APIError", "data": {"message": "Overloaded"}}}, "stop"),
        ({"finish": "length"}, "stop"),
        ({"error": {"name": "MessageAbortedError", "data": {}}}, None),
        ({"summary": True}, None),
    ],
)
def test_errors_interruptions_and_summaries_are_notices(read, ending, purpose):
    last = read(session(message(1, "user", text("Count.")), message(2, "assistant", text("1"), **ending))).steps[-1]
    assert (last.kind, last.purpose, bool(last.error)) == ("system", purpose, bool(purpose))


def test_the_events_of_a_run_are_read(read):
    parts = [("step_start", {"type": "step-start"}), ("tool_use", tool("read", "soup")), ("step_finish", FINISH)]
    events = [{"type": kind, "sessionID": "ses_1", "part": part} for kind, part in parts]
    run = read([*events, {"type": "error", "sessionID": "ses_1", "error": {"name": "APIError"}}], "out.jsonl")
    assert (column(run, "agent"), run.steps[-1].error) == (["assistant", "read", "system"], "APIError")
    assert (run.usage.cost, run.warnings) == (0.5, ())


def test_messages_that_hold_their_own_content_are_read(read):
    state = {"status": "error", "input": {}, "error": {"message": "No file"}}
    content = [text("Looking."), {"type": "tool", "id": "c", "name": "read", "state": state}]
    reply = {"type": "assistant", "agent": "build", "model": {"id": "m"}, "content": content, "tokens": TOKENS}
    run = read(session({"type": "user", "text": "Count."}, reply))
    assert said(run) == [("user", "Count."), ("build", "Looking.\nread()"), ("read", "No file")]
    assert (run.steps[1].model, run.steps[2].error, run.usage.tokens) == ("m", "No file", 118)


def test_the_storage_folder_gives_a_run_for_each_session_with_its_subagents(save):
    for one in (PARENT, CHILD):
        path = save(one["info"], f"storage/session/project/{one['info']['id']}.json")
        for info, [part] in map(dict.values, one["messages"]):
            save(info, f"storage/message/{info['sessionID']}/{info['id']}.json")
            save(part | {"id": "prt_1", "messageID": info["id"]}, f"storage/part/{info['id']}/prt_1.json")
    save({"id": "project", "worktree": "/w"}, "storage/project/project.json")
    [run], result = opened(path.parents[3])
    assert (said(run), run.usage.cost, result.not_logs, result.problems) == (JOINED, 1.0, [], [])
    assert "open the whole `storage` folder" in opened(path)[1].problems[0]
    save("", "storage/message/ses_1/msg_1.json")
    [run], _ = opened(path.parents[3])
    assert said(run) == JOINED[1:]
    assert "damaged or missing" in run.warnings[0]


def test_the_database_is_read_while_it_is_open_and_is_left_as_it_was(tmp_path):
    path = tmp_path / "a #folder" / "opencode.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as database:
        fill(database, PARENT, CHILD, session(id="ses_3"))
        assert [said(run) for run in opened(path.parent)[0]] == [JOINED]
    data = path.read_bytes()
    assert [said(run) for run in opened(path.parent)[0]] == [JOINED]
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], data)
    assert said(one_run(data, "opencode.db")) == JOINED
    assert "cannot be read as a database" in refusal(data[:5000], "opencode.db")


def test_another_programs_database_is_refused():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE recipes (name)")
        assert "not OpenCode's" in refusal(database.serialize(), "recipes.db")
