import pytest

from attribution import load_runs
from tests.readers.views import column, said


def events(*kinds_and_data):
    return [
        {"type": kind, "id": f"e{number}", "parentId": None, "data": data}
        for number, (kind, data) in enumerate(kinds_and_data)
    ]


def reply(content, *calls, **more):
    requests = [{"toolCallId": id, "name": name, "arguments": arguments} for id, name, arguments in calls]
    return "assistant.message", {"content": content, "toolRequests": requests} | more


def result(id, content):
    return "tool.execution_complete", {"toolCallId": id, "success": True, "result": {"content": content}}


def shutdown(given, written):
    metrics = {"usage": {"inputTokens": given, "outputTokens": written, "cacheReadTokens": 7}, "requests": {"cost": 3}}
    return "session.shutdown", {"modelMetrics": {"m": metrics}}


START = ("session.start", {"sessionId": "s", "copilotVersion": "1"}), ("user.message", {"content": "Check it."})


def test_a_failed_command_is_an_error_and_a_search_with_no_match_is_not(read):
    calls = ("1", "bash", {"command": "make"}), ("2", "bash", {"command": "grep a b"})
    results = result("1", "No rule\n<exited with exit code 2>"), result("2", "<shellId: 0 completed with exit code 1>")
    run = read(events(*START, reply("", *calls), *results, ("session.error", {"message": "No quota"})), "e.jsonl")
    assert (run.format, run.source_id) == ("copilot_cli", "s")
    assert column(run, "error") == [None, None, "Exit code 2\nNo rule", None, "No quota"]
    assert run.steps[-1].purpose == "stop"


def test_a_subagents_steps_follow_its_call(read):
    started = "subagent.started", {"toolCallId": "1", "agentDisplayName": "Explorer"}
    lines = events(*START, reply("", ("1", "task", {})), started, START[1], reply("Found."), result("1", "Found."))
    for line in lines[3:6]:
        line["agentId"] = "x"
    run = read(lines, "e.jsonl")
    assert column(run, "agent") == ["user", "Copilot", "Explorer", "task"]
    assert column(run, "parent") == [None, None, 1, None]


@pytest.mark.parametrize("second", [shutdown(200, 20), shutdown(300, 30)])
def test_a_resumed_sessions_tokens_count_once(read, second):
    lines = events(*START, reply("A", outputTokens=10), shutdown(100, 10), reply("B", outputTokens=20), second)
    usage = read(lines, "e.jsonl").usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (300, 30, None)


def test_a_stream_leaves_out_a_rewind_and_ends_with_its_exit_code(read):
    rewind = "session.snapshot_rewind", {"upToEventId": "e2"}
    lines = events(START[1], reply("Yes."), ("user.message", {"content": "Delete it."}), reply("Gone."), rewind)
    run = read([*lines, {"type": "result", "sessionId": "s", "exitCode": 1}], "e.jsonl")
    assert column(run, "text") == ["Check it.", "Yes.", "Copilot CLI ended with exit code 1."]
    assert (run.outcome, len(run.warnings)) == ("failed", 1)


def test_the_first_versions_file_is_read(read):
    messages = [
        {"role": "user", "content": "Go.\n<reminder>Be brief.</reminder>"},
        {"role": "assistant", "content": "Yes."},
    ]
    assert said(read({"sessionId": "s", "chatMessages": messages, "timeline": []})) == [
        ("user", "Go."),
        ("Copilot", "Yes."),
    ]


def test_copilots_own_folder_gives_one_run_a_session(save):
    for name in ("command-history-state.json", "session-state/a/files/chat.json"):
        save([{"role": "user", "content": "Not a run."}], name)
    save(events(START[0]), "session-state/b/events.jsonl")
    path = save(events(*START), "session-state/a/events.jsonl")
    assert [run.task for run in load_runs(path.parents[2])] == ["Check it."]


def test_a_result_that_was_not_saved_is_not_an_empty_one(read):
    done = "tool.execution_complete", {"toolCallId": "c", "success": True}
    run = read(events(*START, reply("", ("c", "view", {})), done), "events.jsonl")
    assert "not in the log" in run.steps[2].text
    assert "does not have its result" in run.warnings[0]
