import json
import random

import pytest
import zstandard

from tests.readers.logs import opened
from tests.readers.views import column, said


def line(kind, **payload):
    return {"timestamp": "2026-03-01T10:00:00Z", "type": kind, "payload": payload}


def meta(id="p", **more):
    return line("session_meta", id=id, cwd="/w", **more)


def child_meta(id, parent, name, **more):
    return meta(id, source={"subagent": {"thread_spawn": {"parent_thread_id": parent, "agent_nickname": name}}}, **more)


def event(kind, **fields):
    return line("event_msg", type=kind, **fields)


def finished(kind, **fields):
    return event("item_completed", item={"type": kind} | fields)


def says(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return line("response_item", type="message", role=role, content=[{"type": kind, "text": text} for text in texts])


def call(name, output, id="c", **arguments):
    return [
        line("response_item", type="function_call", call_id=id, name=name, arguments=json.dumps(arguments)),
        line("response_item", type="function_call_output", call_id=id, output=output),
    ]


def spawn(child):
    return call("spawn_agent", json.dumps({"agent_id": child}), id=f"start {child}", message="Add.")


def tokens(total, last):
    total, last = ({"input_tokens": count, "output_tokens": count // 10} for count in (total, last))
    return event("token_count", info={"total_token_usage": total, "last_token_usage": last})


def test_a_message_is_read_once_and_without_injected_context(read):
    context = [says("user", "<new_kind>x</new_kind>"), says("user", "<skill>\nx\n</skill>", "<task>Fix it.</task>")]
    typed = event("user_message", message="<task>Fix it.</task>")
    reply = [event("agent_message", message="Done."), says("assistant", "Done.")]
    run = read([meta(), line("turn_context", model="m"), *context, typed, *reply], "r.jsonl")
    assert (run.format, run.source_id, run.task, run.warnings) == ("codex", "p", "<task>Fix it.</task>", ())
    assert (column(run, "kind"), run.steps[3].model) == (["system", "system", "user", "agent"], "m")
    assert all(column(run, "timestamp"))


def test_an_editors_context_is_not_the_task(read):
    prompt = "# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\nFix it.\n"
    assert read([meta(), says("user", prompt)], "r.jsonl").task == "Fix it."


def test_each_turn_is_read_from_the_records_that_it_has(read):
    first = [event("task_started"), says("user", "Count."), says("assistant", "12.")]
    command = finished("CommandExecution", id="c", command=["make"], aggregated_output="No rule", exit_code=2)
    second = [event("task_started"), finished("UserMessage", content=[{"type": "text", "text": "Build."}]), command]
    run = read([meta(), *first, *second], "r.jsonl")
    assert said(run)[2:] == [("user", "Build."), ("assistant", 'shell({"command": ["make"]})'), ("shell", "No rule")]
    assert run.steps[-1].error == "Exit code 2\nNo rule"


@pytest.mark.parametrize("as_json", [False, True])
def test_the_oldest_rollouts_have_no_envelopes(read, as_json):
    header, items = {"id": "p", "timestamp": "2025-06-01T10:00:00Z", "instructions": None}, [says("user", "Count.")]
    items = [one["payload"] for one in items + call("shell", '{"output": "No", "metadata": {"exit_code": 2}}')]
    run = read({"session": header, "items": items}) if as_json else read([header, {"record_type": "state"}, *items])
    assert (run.format, run.source_id, run.warnings) == ("codex", "p", ())
    assert column(run, "error") == [None, None, "Exit code 2\nNo"]


@pytest.mark.parametrize(
    ("command", "output", "is_error"),
    [
        ("make", "Exit code: 2\nWall time: 1 seconds\nOutput:\nNo rule", True),
        ("make", "Chunk ID: a\nWall time: 1 seconds\nProcess exited with code 2\nOutput:\n", True),
        ("cat log", "Chunk ID: a\nProcess exited with code 0\nOutput:\nProcess exited with code 2", False),
        ("rg soup", "Chunk ID: a\nWall time: 1 seconds\nProcess exited with code 1\nOutput:\n", False),
        ("", "apply_patch verification failed: no such lines", True),
    ],
)
def test_an_output_tells_whether_its_tool_failed(read, command, output, is_error):
    assert bool(read([meta(), *call("exec_command", output, cmd=command)], "r.jsonl").steps[1].error) == is_error


def test_a_command_that_fails_inside_a_script_is_the_scripts_error(read):
    script = line("response_item", type="custom_tool_call", call_id="c", name="exec", input="await build()")
    inner = finished("CommandExecution", id="inner", command=["make"], aggregated_output="No rule", exit_code=2)
    output = line("response_item", type="custom_tool_call_output", call_id="c", output="Script completed")
    run = read([meta(), script, inner, output], "r.jsonl")
    assert (column(run, "agent"), run.steps[1].error) == (["assistant", "exec"], "Exit code 2\nNo rule")


def test_totals_count_once_through_repeats_a_rollback_and_a_restart(read):
    first = [says("user", "Count."), says("assistant", "12."), tokens(100, 100), tokens(100, 100)]
    undone = [says("user", "Delete."), says("assistant", "Gone."), tokens(300, 200)]
    resumed = [says("user", "Sort."), says("assistant", "Sorted."), tokens(400, 400)]
    run = read([meta(), *first, *undone, event("thread_rolled_back", num_turns=1), *resumed], "r.jsonl")
    assert column(run, "text") == ["Count.", "12.", "Sort.", "Sorted."]
    assert [usage and usage.input_tokens for usage in column(run, "usage")] == [None, 100, None, 400]
    assert (run.usage.input_tokens, run.usage.output_tokens) == (700, 70)


def test_compaction_an_interruption_and_an_error_are_notices(read):
    compacted = [line("compacted", message="Counted.", replacement_history=[says("user", "Count.")["payload"]])]
    aborted = [says("user", "<turn_aborted>\nStopped.\n</turn_aborted>"), event("turn_aborted", reason="interrupted")]
    failed = [event("error", message="Usage limit"), event("task_complete", error={"message": "Usage limit"})]
    run = read([meta(), says("user", "Count."), *compacted, event("context_compacted"), *aborted, *failed], "r.jsonl")
    assert column(run, "kind") == ["user", "system", "system", "system"]
    assert (column(run, "error"), run.steps[-1].purpose) == ([None, None, None, "Usage limit"], "stop")


def test_a_fork_keeps_the_steps_that_it_copied_but_not_their_tokens(read):
    earlier, fork, later = (f"019e000{number}-0000-7000-8000-000000000000" for number in range(3))
    copied = [
        event("task_started", turn_id=earlier),
        says("user", "Count."),
        says("assistant", "12."),
        tokens(100, 100),
    ]
    own = [event("task_started", turn_id=later), says("user", "Sort."), says("assistant", "Done."), tokens(300, 200)]
    run = read([meta(fork, forked_from_id="p"), meta(), *copied, *own], "r.jsonl")
    assert (len(run.steps), run.source_id, run.usage.input_tokens) == (4, fork, 200)


def test_subagents_join_their_parent_from_any_days_folder(save, read):
    parent = [meta(), says("user", "Price."), *spawn("k"), tokens(100, 100), says("assistant", "40.")]
    copied = [meta(), says("user", "Price."), *spawn("k"), tokens(100, 100)]
    child = [child_meta("k", "p", "Tally", forked_from_id="p"), *copied, says("user", "Add."), *spawn("g")]
    grandchild = [child_meta("g", "k", "Abacus"), says("user", "Add."), says("assistant", "40."), tokens(50, 50)]
    assert "subagent are missing" in read(parent, "01/rollout-p.jsonl").warnings[0]
    assert read(grandchild, "02/rollout-g.jsonl").task == "Add."
    [run], _ = opened(save([*child, tokens(300, 200)], "02/rollout-k.jsonl").parent.parent)
    assert column(run, "agent") == ["user", "assistant", "Tally", "Abacus", "spawn_agent", "spawn_agent", "assistant"]
    assert (run.usage.input_tokens, run.warnings) == (350, ())


def test_a_subagent_is_undone_with_the_turn_that_started_it(save, read):
    save([child_meta("k", "p", "Tally"), says("user", "Add."), says("assistant", "40.")], "rollout-k.jsonl")
    undone = [says("user", "Price."), *spawn("k"), event("thread_rolled_back", num_turns=1)]
    assert said(read([meta(), *undone, says("user", "Sort.")], "rollout-p.jsonl")) == [("user", "Sort.")]


def test_exec_gives_its_tools_an_unfinished_command_and_why_it_failed(read):
    def item(stage, id, kind, **fields):
        return {"type": f"item.{stage}", "item": {"id": id, "type": kind} | fields}

    events = [
        {"type": "thread.started", "thread_id": "t"},
        item("completed", "0", "reasoning", text="Build first."),
        item("started", "1", "command_execution", command="make", status="in_progress"),
        item("completed", "1", "command_execution", command="make", aggregated_output="ok", exit_code=0),
        item("completed", "2", "mcp_tool_call", server="s", tool="t", status="failed", error={"message": "Down"}),
        {"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 5}},
        {"type": "turn.completed", "usage": {"input_tokens": 250, "cached_input_tokens": 90, "output_tokens": 9}},
        item("started", "3", "command_execution", command="sleep 9", status="in_progress"),
        {"type": "error", "message": "Stream closed"},
        {"type": "turn.failed", "error": {"message": "Stream closed"}},
    ]
    run = read(events, "out.jsonl")
    assert column(run, "agent") == ["assistant", "shell", "assistant", "s.t", "assistant", "system"]
    assert column(run, "error") == [None, None, None, "Down", None, "Stream closed"]
    assert (run.source_id, run.usage.tokens, run.outcome, run.warnings) == ("t", 259, "failed", ())


def test_the_older_output_of_exec_is_read(read):
    messages = [
        {"type": "task_started"},
        {"type": "exec_command_begin", "call_id": "c", "command": ["rg", "soup"]},
        {"type": "exec_command_end", "call_id": "c", "stdout": "", "exit_code": 1},
        {"type": "agent_message", "message": "None."},
    ]
    run = read([{"model": "m"}, {"prompt": "Find."}, *({"id": "0", "msg": one} for one in messages)], "out.jsonl")
    assert (column(run, "agent"), run.task) == (["user", "assistant", "shell", "assistant"], "Find.")
    assert not any(column(run, "error"))


def test_a_compressed_subagents_rollout_is_not_a_run_of_its_own(save):
    folder = save([meta(), says("user", "Price."), *spawn("k")], "rollout-p.jsonl").parent
    noise = line("turn_context", instructions=random.Random(0).randbytes(300_000).hex())  # several zstd blocks
    child = [child_meta("k", "p", "Tally"), noise, says("user", "Add."), says("assistant", "40.")]
    (folder / "rollout-k.jsonl.zst").write_bytes(zstandard.compress("\n".join(map(json.dumps, child)).encode()))
    [run], _ = opened(folder)
    assert column(run, "agent") == ["user", "assistant", "Tally", "spawn_agent"]
