import pytest

from attribution import load_runs
from tests.readers.formats.views import column, folded_texts, said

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
