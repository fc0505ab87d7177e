import pytest

from attribution import MisstepError
from tests.readers.views import column, said

HEADER = {"type": "session", "version": 3, "id": "s", "timestamp": "2026-03-01T10:00:00Z", "cwd": "/w"}
USAGE = {"input": 10, "output": 5, "cacheRead": 100, "cacheWrite": 1, "cost": {"total": 0.5}}


def user(text):
    return {"role": "user", "content": text}


def reply(text=None, command=None, **more):
    content = [{"type": "text", "text": text}] if text else []
    content += [{"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": command}}] if command else []
    fields = {"api": "a", "provider": "p", "model": "m", "usage": USAGE, "stopReason": "stop"}
    return {"role": "assistant", "content": content} | fields | more


def failed(text):
    content = [{"type": "text", "text": text}]
    return {"role": "toolResult", "toolCallId": "c", "toolName": "bash", "content": content, "isError": True}


def entry(id, parent, message, **more):
    return {"type": "message", "id": id, "parentId": parent, "message": message} | more


def linear(*messages):
    return [HEADER, *({"type": "message", "message": message} for message in messages)]


def test_a_branch_that_was_left_is_not_the_run_but_its_cost_counts(read):
    summary = {"type": "branch_summary", "id": "5", "parentId": "2", "summary": "Tried deleting."}
    tree = [entry("1", None, user("Count.")), entry("2", "1", reply("12.")), entry("3", "2", user("Delete."))]
    run = read([HEADER, *tree, entry("4", "3", reply("Gone.")), summary, entry("6", "5", user("Sort."))], "s.jsonl")
    assert (run.format, run.source_id, column(run, "source_id")) == ("pi", "s", ["1", "2", "5", "6"])
    assert column(run, "kind") == ["user", "agent", "system", "user"]
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.cost) == (222, 10, 1.0)
    assert "2 steps" in run.warnings[0]


def test_a_missing_line_does_not_undo_what_came_before_it(read):
    run = read([HEADER, entry("1", None, user("Count.")), entry("3", "2", reply("12."))], "s.jsonl")
    assert (column(run, "text"), run.warnings) == (["Count.", "12."], ())


def test_a_failed_command_is_an_error_and_a_search_with_no_match_is_not(read):
    code = "\n\nCommand exited with code 1"
    log = linear(reply(command="make"), failed(f"No rule{code}"), reply(command="rg x"), failed(f"(no output){code}"))
    assert column(read(log, "s.jsonl"), "error") == [None, "Exit code 1\nNo rule", None, None]


@pytest.mark.parametrize(("reason", "purpose"), [("error", "stop"), ("length", "stop"), ("aborted", None)])
def test_a_reply_that_did_not_finish_ends_with_a_notice(read, reason, purpose):
    last = read(linear(user("Count."), reply(stopReason=reason)), "s.jsonl").steps[-1]
    assert (last.kind, last.purpose, bool(last.error), last.usage.cost) == ("system", purpose, bool(purpose), 0.5)


def test_skills_compaction_and_the_users_own_commands_are_not_the_task(read):
    shell = {"role": "bashExecution", "command": "ls", "output": "menu", "exitCode": 0}
    skill = user('<skill name="n" location="l">\nBe exact.\n</skill>\n\nCount.')
    run = read([*linear(shell, skill, reply("12.")), {"type": "compaction", "summary": "Counted."}], "s.jsonl")
    assert (run.task, column(run, "kind")) == ("Count.", ["system", "system", "user", "agent", "system"])


def test_json_mode_gives_each_message_once(read):
    message = reply("12.")
    events = [{"type": kind, "message": message} for kind in ("message_start", "message_end", "turn_end")]
    run = read([HEADER, {"type": "message_end", "message": user("Count.")}, *events], "out.jsonl")
    assert (said(run), run.usage.cost, run.warnings) == ([("user", "Count."), ("pi", "12.")], 0.5, ())


def test_a_fork_does_not_count_the_cost_of_what_it_copied(read):
    copied = entry("1", None, reply("12."), timestamp="2026-03-01T09:00:00Z")
    own = entry("2", "1", reply("13."), timestamp="2026-03-01T11:00:00Z")
    assert read([HEADER | {"parentSession": "/old.jsonl"}, copied, own], "s.jsonl").usage.cost == 0.5


def test_a_session_with_no_message_is_refused(read):
    with pytest.raises(MisstepError, match="nothing was asked"):
        read([HEADER, {"type": "model_change", "id": "1", "parentId": None}], "s.jsonl")
