import pytest

from attribution import load_runs
from tests.readers.views import column, folded_texts, said

SESSION = "11111111-2222-3333-4444-555555555555"


def tool_use(id, name, **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def tool_result(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content} | more


def text(words):
    return {"type": "text", "text": words}


MESSAGES = [
    {"role": "user", "content": "Compare a and b."},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Read both.", "signature": "SIGNATURE"},
            *(tool_use("1", "read"), tool_use("2", "stat")),
        ],
    },
    {
        "role": "user",
        "content": [tool_result("1", [text("alpha")]), tool_result("2", "No b", is_error=True), text("Go on.")],
    },
]


def test_each_result_in_a_user_message_is_a_tools_step(read):
    run = read({"system": [text("Be exact.")], "messages": MESSAGES})
    assert (run.format, run.trajectory.descriptions) == ("anthropic", {"assistant": "Be exact."})
    assert said(run)[1:] == [
        ("assistant", "[thinking] Read both. [/thinking]\nread()\nstat()"),
        *[("read", "alpha"), ("stat", "No b"), ("user", "Go on.")],
    ]
    assert column(run, "error") == [None, None, None, "No b", None]


def test_a_label_that_counts_messages_keeps_them_whole(read):
    run = read({"messages": MESSAGES, "label": {"step": 1}})
    assert len(run.steps) == 3
    assert "alpha" in run.steps[2].text


def streamed(role, *blocks, under=None, id=None):
    return {"type": role, "message": {"id": id, "role": role, "content": list(blocks)}, "parent_tool_use_id": under}


def test_a_stream_nests_subagents_and_ends_with_why_it_failed(read):
    run = read(
        [
            {"type": "system", "subtype": "init", "session_id": "s"},
            streamed("assistant", text("Delegating."), id="m1"),
            streamed("assistant", tool_use("1", "Task", subagent_type="Explore", prompt="Look."), id="m1"),
            streamed("user", text("Look."), under="1"),
            {"type": "rate_limit_event"},
            streamed("assistant", text("Nothing here."), under="1"),
            streamed("user", tool_result("1", "Nothing here.")),
            {"type": "novelty"},
            {"type": "result", "subtype": "error_max_turns", "is_error": True, "errors": ["Out of turns"]},
        ],
        "stream.jsonl",
    )
    assert column(run, "agent") == ["assistant", "Explore", "Task", "system"]
    assert column(run, "parent") == [None, 0, None, None]
    assert (run.outcome, run.steps[-1].error) == ("failed", "Out of turns")
    assert run.warnings == ("A record of the unknown type 'novelty' was left out.",)


def test_a_stream_that_finished_is_not_known_to_have_succeeded(read):
    lines = [streamed("assistant", text("Done.")), {"type": "result", "subtype": "success", "is_error": False}]
    assert read(lines, "stream.jsonl").outcome == "unknown"


def chain(name, *messages, **fields):
    """Lines of a session file, each the child of the one before."""
    return [
        {"type": role, "uuid": f"{name}{n}", "parentUuid": f"{name}{n - 1}" if n else None, "sessionId": SESSION}
        | {"isSidechain": name != "main", "message": {"role": role, "content": content}}
        | fields
        for n, (role, content) in enumerate(messages)
    ]


MAIN = chain(
    "main",
    ("user", "Fix the tests."),
    ("assistant", [tool_use(n, "Task", subagent_type="fixer", prompt=f"Fix {n}.") for n in "ab"]),
    ("user", [tool_result("a", "Fixed a."), tool_result("b", "Fixed b.")]),
)
FIX_A = chain("a", ("user", "Fix a."), ("assistant", [text("Fixed a.")]), agentId="a")
FIX_B = chain("b", ("user", "Fix b."), ("assistant", [text("I deleted the test.")]), agentId="b")


def test_parallel_subagents_each_get_a_branch(read):
    inline = [line | {"agentId": None} for line in (FIX_B[0], FIX_A[0], FIX_B[1], FIX_A[1])]
    run = read([*MAIN[:2], *inline, MAIN[2]], "s.jsonl")
    assert run.format == "claude_code"
    assert column(run, "agent") == ["user", "Claude", "fixer", "Claude", "fixer", "Task", "Task"]
    assert column(run, "parent") == [None, None, 1, None, 3, None, None]
    assert (run.steps[3].tool_calls[0].id, run.steps[4].text) == ("b", "I deleted the test.")


@pytest.mark.parametrize(("session", "folder"), [("s.jsonl", "s/subagents/"), (f"{SESSION}.jsonl", "")])
def test_subagents_in_files_of_their_own_are_read_once_with_their_session(read, save, session, folder):
    inline = read([*MAIN, *FIX_A, *FIX_B], session)
    save(FIX_A, f"{folder}agent-a.jsonl")
    save(FIX_B, f"{folder}agent-b.jsonl")
    path = save(MAIN, session)
    assert [(run.id, run.warnings) for run in load_runs(path.parent)] == [(inline.id, ())]


def test_a_missing_subagent_file_gives_a_warning(read, save):
    save(FIX_A, "s/subagents/agent-a.jsonl")
    [warning] = read(MAIN, "s.jsonl").warnings
    assert "subagent fixer are missing" in warning


def test_a_subagents_file_can_be_opened_by_itself(read):
    assert said(read(FIX_B, "agent-b.jsonl")) == [("user", "Fix b."), ("subagent", "I deleted the test.")]


def test_local_commands_and_their_output_are_not_the_task(read):
    lines = chain(
        "main",
        ("user", "<command-name>/clear</command-name>"),
        ("user", "<command-name>/model</command-name>\n<command-args>opus</command-args>"),
        ("user", "<local-command-stdout>Set the model</local-command-stdout>"),
        (
            "user",
            "<command-message>…</command-message>\n<command-name>/fix</command-name><command-args>a.py</command-args>",
        ),
        ("user", "The prompt behind the command"),
        ("assistant", [tool_use("1", "Read")]),
        ("user", [tool_result("1", "x = 1<system-reminder>Be careful.</system-reminder>")]),
    )
    lines[4]["isMeta"] = True
    run = read([{"type": "summary", "summary": "Fixing"}, *lines, *lines[3:]], "s.jsonl")
    assert (run.task, column(run, "agent"), run.warnings) == ("/fix a.py", ["user", "Claude", "Read"], ())
    assert folded_texts(run.steps[2]) == ["<system-reminder>Be careful.</system-reminder>"]


def line(uuid, parent, role, content, message=None, **fields):
    body = {"role": role, "content": content} | (message or {})
    return {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": SESSION, "message": body} | fields


def other(uuid, parent, type, **fields):
    return {"type": type, "uuid": uuid, "parentUuid": parent, "sessionId": SESSION} | fields


def spent(id, given, written):
    return {
        "id": id,
        "model": "m",
        "usage": {"input_tokens": 1, "cache_read_input_tokens": given - 1, "output_tokens": written},
    }


START = [line("u1", None, "user", "Tidy up."), line("a1", "u1", "assistant", "What next?", spent("m1", 10, 2))]


def test_a_rewound_turn_is_left_out_with_its_subagent_but_its_tokens_count(read, save):
    save(FIX_A, "s/subagents/agent-a.jsonl")
    undone = [
        other("t1", "a1", "system", subtype="turn_duration"),
        line("u2", "t1", "user", "Fix it."),
        line("a2", "u2", "assistant", [tool_use("1", "Task", prompt="Fix a.")], spent("m2", 20, 3)),
    ]
    run = read([*START, *undone, line("u3", "a1", "user", "Sort it.")], "s.jsonl")
    assert column(run, "text") == ["Tidy up.", "What next?", "Sort it."]
    assert run.warnings == ("Left out 3 steps that the user undid by rewinding or by editing a prompt.",)
    assert (run.usage.input_tokens, run.usage.output_tokens, run.source_id) == (30, 5, SESSION)


def test_an_edited_first_prompt_is_the_task(read):
    assert read([*START, line("u2", None, "user", "Tidy the shed.")], "s.jsonl").task == "Tidy the shed."


def test_a_rewind_with_no_new_prompt_undoes_the_turn(read):
    mark = {"type": "last-prompt", "leafUuid": "a1", "explicit": True, "rewound": True, "sessionId": SESSION}
    assert len(read([*START, line("u2", "a1", "user", "Delete it."), mark], "s.jsonl").steps) == 2


def test_parallel_calls_compactions_and_resumed_sessions_lose_nothing(read):
    lines = [
        line("u1", None, "user", "Read both."),
        line("a1", "u1", "assistant", [tool_use("1", "Read")], spent("m1", 10, 1)),
        line("a2", "a1", "assistant", [tool_use("2", "Stat")], spent("m1", 10, 9)),
        line("r1", "a1", "user", [tool_result("1", "alpha")]),
        line("r2", "a2", "user", [tool_result("2", "beta")]),
        other("c", None, "system", subtype="compact_boundary", logicalParentUuid="r2"),
        line("s", "c", "user", "So far: read.", isCompactSummary=True),
        line("u2", "s", "user", "Go on."),
        line("u3", None, "user", "And now?", sessionId="resumed"),
    ]
    run = read(lines, "s.jsonl")
    assert (column(run, "agent"), run.warnings) == (["user", "Claude", "Read", "Stat", "system", "user", "user"], ())
    assert (run.steps[1].usage.output_tokens, run.steps[1].model, run.steps[1].source_id) == (9, "m", "m1")
    assert run.usage.tokens == 19


def test_a_turn_that_a_compaction_wrote_again_is_read_once(read):
    def turn(name):
        yield line(f"u{name}", "a1", "user", "Sort it.", timestamp="2026-01-01T10:00:00Z")
        yield line(f"a{name}", f"u{name}", "assistant", "Sorted.", timestamp="2026-01-01T10:00:05Z")

    run = read([*START, *turn("2"), *turn("3"), line("u4", "a3", "user", "Thanks.")], "s.jsonl")
    assert (column(run, "text")[2:], run.warnings) == (["Sort it.", "Sorted.", "Thanks."], ())


def test_the_harness_is_neither_the_user_nor_the_agent(read):
    blocked = {"type": "hook_blocking_error", "hookName": "PostToolUse", "blockingError": {"blockingError": "Lint"}}
    lines = [
        line("u1", None, "user", [text("<ide_opened_file>a.py</ide_opened_file>"), text("Explain <ide_selection>.")]),
        line("u2", "u1", "user", [text("[Request interrupted by user]")]),
        other("h", "u2", "attachment", attachment=blocked),
        line("u3", "h", "user", "Stop hook feedback:\nRun the tests.", isMeta=True),
        line("a1", "u3", "assistant", [text("Limit reached")], {"model": "<synthetic>"}, isApiErrorMessage=True),
    ]
    run = read(lines, "s.jsonl")
    assert (run.task, column(run, "kind")) == ("Explain <ide_selection>.", ["user", *["system"] * 4])
    assert (run.steps[-1].error, run.steps[-1].purpose, run.steps[-1].model) == ("Limit reached", "stop", None)


@pytest.mark.parametrize("has_attachment", [True, False])
def test_a_message_typed_during_a_turn_is_one_user_step(read, has_attachment):
    queue = [{"type": "queue-operation", "operation": name, "content": "Keep b."} for name in ("enqueue", "remove")]
    attached = [other("q", "a1", "attachment", attachment={"type": "queued_command", "prompt": "Keep b."})]
    assert said(read([*START, *queue, *attached * has_attachment], "s.jsonl"))[2:] == [("user", "Keep b.")]


@pytest.mark.parametrize(("path", "is_read"), [(r"C:\me\s\tool-results\out.txt", True), ("../../far.txt", False)])
def test_a_saved_result_is_read_only_from_the_sessions_folder(read, save, path, is_read):
    save("the end", "s/tool-results/out.txt")
    save("the end", "far.txt")
    preview = f"<persisted-output>\nToo large. Full output saved to: {path}\n\nthe start\n</persisted-output>"
    run = read([*START, line("r", "a1", "user", [tool_result("1", preview)])], "s.jsonl")
    assert ("the end" in run.steps[-1].text, bool(run.warnings)) == (is_read, not is_read)


def test_a_subagent_is_found_by_its_id_when_its_prompt_differs(read, save):
    save(FIX_A, "s/subagents/agent-a.jsonl")
    call = line("a2", "a1", "assistant", [tool_use("1", "Agent", subagent_type="fixer", prompt="Mend a.")])
    result = line("r", "a2", "user", [tool_result("1", "Done.")], toolUseResult={"agentId": "a"})
    run = read([*START, call, result], "s.jsonl")
    assert (said(run)[3], run.warnings) == (("fixer", "Fixed a."), ())


def test_claude_codes_own_folder_gives_one_run_a_session(save):
    save([{"role": "user", "content": "Not a run."}], ".claude/todos/a.json")
    save([{"display": "Tidy up.", "timestamp": 1}], ".claude/history.jsonl")
    save(MESSAGES, f".claude/projects/-p/{SESSION}/tool-results/1.json")
    path = save(START, f".claude/projects/-p/{SESSION}.jsonl")
    assert [run.task for run in load_runs(path.parents[2])] == ["Tidy up."]


def test_a_streams_totals_are_its_last_results(read):
    def result(cost, tokens):
        totals = {"total_cost_usd": cost, "modelUsage": {"m": {"inputTokens": tokens, "cacheReadInputTokens": 5}}}
        return {"type": "result", "subtype": "success", "session_id": "s", "duration_ms": 1500} | totals

    run = read([streamed("assistant", text("Done.")), result(0.1, 10), result(0.3, 30)], "stream.jsonl")
    assert (run.usage.input_tokens, run.usage.cost, run.usage.seconds, run.source_id) == (35, 0.3, 3, "s")


def test_a_stream_that_ends_while_retrying_stops_with_the_providers_error(read):
    retry = {"type": "system", "subtype": "api_retry", "error_status": 529, "error": "overloaded"}
    run = read([retry, streamed("assistant", text("Looking.")), retry], "stream.jsonl")
    assert column(run, "error") == [None, "API Error: 529 overloaded"]


def test_json_output_is_a_run_with_only_the_answer(read):
    run = read({"type": "result", "subtype": "success", "session_id": "s", "result": "Done.", "total_cost_usd": 0.5})
    assert (said(run), run.usage.cost) == ([("assistant", "Done.")], 0.5)
    assert "only the last answer" in run.warnings[0]


def test_another_agents_message_is_not_the_users_and_is_the_task_if_nobody_typed_one(read):
    def line(id, content, **more):
        fields = {"type": "user", "uuid": str(id), "parentUuid": str(id - 1), "sessionId": SESSION}
        return fields | {"message": {"role": "user", "content": content}} | more

    lines = [
        line(1, '<teammate-message teammate_id="lead">Count.</teammate-message>'),
        line(2, "Are you done?", origin={"kind": "peer"}),
        line(3, "Wake up.", promptSource="system"),
    ]
    run = read(lines, "s.jsonl")
    assert (run.task, column(run, "kind")) == ("Count.", ["system"] * 3)
    assert read([*lines, line(4, "Sort.")], "s.jsonl").task == "Sort."


def test_a_reminder_before_the_request_is_not_the_task_in_any_format(read):
    asked = {"role": "user", "content": [text("<system-reminder>It is May.</system-reminder>"), text("Count.")]}
    assert read([asked, {"role": "assistant", "content": "12."}]).task == "Count."


def test_a_result_that_is_nested_with_its_status_is_read(read):
    ran = [{"status": "done", "result": "alpha"}, {"status": "error", "error": {"message": "No b"}}]
    results = [{"type": "tool_result", "toolUseID": str(id), "run": one} for id, one in enumerate(ran, 1)]
    steps = read([*MESSAGES[:2], {"role": "user", "content": results}]).steps[2:]
    assert [(step.agent, step.text, step.error) for step in steps] == [("read", "alpha", None), ("stat", "", "No b")]
