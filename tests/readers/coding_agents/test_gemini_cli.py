import pytest

from tests.readers.logs import opened
from tests.readers.views import column, said

HEADER = {"sessionId": "abcd1234-0", "projectHash": "h", "kind": "main"}
TOKENS = {"input": 100, "output": 5, "cached": 60, "thoughts": 2, "tool": 1}


def user(id, *parts):
    return {"id": id, "type": "user", "content": [{"text": part} if isinstance(part, str) else part for part in parts]}


def gemini(id, text="", *calls):
    return {"id": id, "type": "gemini", "content": text, "tokens": TOKENS, "model": "m", "toolCalls": list(calls)}


def response(output, name="run_shell_command", id="c"):
    return {"functionResponse": {"id": id, "name": name, "response": {"output": output}}}


def call(command, output, id="c"):
    fields = {"id": id, "name": "run_shell_command", "args": {"command": command}, "status": "success"}
    return fields | {"result": [response(output, id=id)]}


def test_a_message_that_is_written_again_and_its_repeated_result_count_once(read):
    context = {"$set": {"messages": [user("0", "<session_context>\nLinux\n</session_context>")]}}
    again = gemini("2", "", call("ls", "Output: menu"))
    run = read(
        [HEADER, context, user("1", "List."), gemini("2"), again, user("3", response("Output: menu"))], "s.jsonl"
    )
    assert (run.format, run.task, column(run, "kind")) == ("gemini_cli", "List.", ["user", "agent", "tool"])
    assert (run.usage.input_tokens, run.usage.output_tokens, run.steps[1].model) == (101, 7, "m")


def test_a_rewind_drops_what_follows_it_but_not_its_tokens(read):
    log = [HEADER, user("1", "Count."), gemini("2", "12."), user("3", "Delete."), gemini("4", "Gone.")]
    run = read([*log, {"$rewindTo": "3"}], "s.jsonl")
    assert (column(run, "text"), run.usage.output_tokens) == (["Count.", "12."], 14)
    assert "2 steps" in run.warnings[0]


def test_compaction_keeps_the_steps_that_it_replaces(read):
    kept = [
        user("a", "<state_snapshot>Counted.</state_snapshot>"),
        gemini("b", "Got it. Thanks for the additional context!"),
    ]
    compacted = {"$set": {"messages": [*kept, gemini("c", "12.")]}}
    run = read([HEADER, user("1", "Count."), gemini("2", "12."), compacted, user("3", "Sort.")], "s.jsonl")
    assert column(run, "kind") == ["user", "agent", "system", "user"]


@pytest.mark.parametrize(
    ("command", "output", "error"),
    [
        ("make", "<untrusted_context>\nOutput: No rule\nExit Code: 2\n</untrusted_context>", "Exit code 2\nNo rule"),
        ("make", "Command: make\nOutput: No rule\nError: (none)\nExit Code: 2\nSignal: 0", "Exit code 2\nNo rule"),
        ("make", "Command: make\nOutput: Done\nError: (none)\nExit Code: 0\nSignal: 0", None),
        ("grep x menu", "Output: (empty)\nExit Code: 1", None),
    ],
)
def test_a_commands_exit_code_decides_its_error(read, command, output, error):
    assert read(HEADER | {"messages": [gemini("1", "", call(command, output))]}).steps[1].error == error


def test_the_older_json_ends_with_the_providers_error(read):
    messages = [user("1", "Count."), {"id": "2", "type": "error", "content": "Quota exceeded"}]
    last = read(HEADER | {"messages": messages}).steps[-1]
    assert (last.kind, last.purpose, last.error) == ("system", "stop", "Quota exceeded")


def test_a_subagents_file_joins_its_session_and_is_a_run_only_when_alone(save, read):
    started = {
        "id": "c",
        "name": "invoke_agent",
        "args": {"agent_name": "counter"},
        "agentId": "k",
        "status": "success",
    }
    lines = [HEADER | {"sessionId": "k", "kind": "subagent"}, user("1", "Count soups."), gemini("2", "4.")]
    assert read(lines, "abcd1234-0/k.jsonl").task == "Count soups."
    session = [HEADER, user("1", "Count."), gemini("2", "", started | {"result": [response("4.", "invoke_agent")]})]
    [run], _ = opened(save(session, "session-2026-03-01T10-00-abcd1234.jsonl").parent)
    assert column(run, "agent") == ["user", "Gemini", "counter", "invoke_agent"]
    assert run.usage.output_tokens == 14


def test_a_checkpoint_is_read_without_its_opening_context(read):
    history = [
        {"role": "user", "parts": [{"text": "This is the Gemini CLI. We are setting up the context for our chat."}]},
        {"role": "model", "parts": [{"text": "Got it. Thanks for the context!"}]},
        {"role": "user", "parts": [{"text": "List."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {"path": "."}}}]},
        {"role": "user", "parts": [response("menu", "ls")]},
    ]
    assert said(read({"history": history})) == [("user", "List."), ("Gemini", 'ls({"path": "."})'), ("ls", "menu")]


def test_the_stream_joins_its_deltas_and_ends_with_its_error_and_totals(read):
    stats = {"total_tokens": 110, "input_tokens": 100, "output_tokens": 6, "duration_ms": 1500}
    events = [
        {"type": "init", "timestamp": "2026-03-01T10:00:00Z", "session_id": "s", "model": "m"},
        {"type": "message", "role": "user", "content": "Read."},
        *({"type": "message", "role": "assistant", "content": text, "delta": True} for text in ("On", " it.")),
        {"type": "tool_use", "tool_name": "read_file", "tool_id": "c", "parameters": {"path": "a"}},
        {"type": "tool_result", "tool_id": "c", "status": "error", "error": {"type": "x", "message": "No file"}},
        {"type": "result", "status": "error", "error": {"message": "Too many turns"}, "stats": stats},
    ]
    run = read(events, "out.jsonl")
    assert said(run)[1:3] == [("Gemini", 'On it.\nread_file({"path": "a"})'), ("read_file", "No file")]
    assert column(run, "error") == [None, None, "No file", "Too many turns"]
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.seconds) == (100, 10, 1.5)


def test_the_json_output_gives_the_last_reply_and_the_tokens(read):
    stats = {"models": {"m": {"tokens": {"prompt": 100, "candidates": 5, "thoughts": 2}}}, "tools": {}}
    run = read({"response": "12.", "stats": stats})
    assert (said(run), run.usage.tokens) == ([("Gemini", "12.")], 107)


def test_an_error_is_why_the_run_stopped_although_a_hint_follows_it(read):
    failure = {"id": "2", "type": "error", "content": "[API Error: bad request]"}
    run = read(
        [HEADER, user("1", "Count."), failure, {"id": "3", "type": "info", "content": "See the log."}], "s.jsonl"
    )
    assert column(run, "purpose") == [None, "stop", None]


def test_a_command_that_the_user_ran_is_not_the_task(read):
    ran = user("1", "I ran the following shell command:\n```sh\nls\n```\n\nThis produced the following result:\na.txt")
    run = read([HEADER, ran, user("2", "Count.")], "s.jsonl")
    assert (run.task, column(run, "kind")) == ("Count.", ["system", "user"])


def test_each_session_in_a_file_is_a_run(read_all):
    lines = [HEADER, user("1", "Count."), HEADER, gemini("2", "12."), HEADER | {"sessionId": "b"}, user("1", "Sort.")]
    assert [(run.source_id, len(run.steps)) for run in read_all(lines, "s.jsonl")] == [("abcd1234-0", 2), ("b", 1)]


def test_qwen_codes_session_has_its_results_and_not_its_undone_turn(read):
    def line(id, parent, kind, *parts):
        message = {"role": "model" if kind == "assistant" else "user", "parts": list(parts)} if parts else None
        return {"uuid": id, "parentUuid": parent, "sessionId": "q", "type": kind, "message": message}

    asks = {"functionCall": {"id": "c", "name": "ls", "args": {}}}
    lines = [
        line("1", None, "user", {"text": "Count."}),
        line("2", "1", "system"),
        line("3", "2", "assistant", asks) | {"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 2}},
        line("4", "3", "tool_result", response("a.txt", "ls")),
        line("5", "4", "user", {"text": "Delete it."}),
        line("6", "4", "user", {"text": "Keep it."}),
    ]
    run = read(lines, "q.jsonl")
    assert said(run) == [("user", "Count."), ("Qwen", "ls()"), ("ls", "a.txt"), ("user", "Keep it.")]
    assert (run.usage.input_tokens, run.source_id, len(run.warnings)) == (9, "q", 1)


@pytest.mark.parametrize(
    ("content", "cause"), [("", "is empty"), ("\x00\x01" * 50, "is a binary file"), ('{"a": 1}\n{"b": ', "cut off")]
)
def test_a_side_file_that_cannot_be_read_whole_is_named_in_a_warning(save, read, content, cause):
    save(content, "abcd1234-0/helper.jsonl")
    run = read([HEADER, user("1", "Count.")], "s.jsonl")
    [warning] = run.warnings
    assert "helper.jsonl" in warning
    assert cause in warning
    assert not run.trajectory.cut_off
