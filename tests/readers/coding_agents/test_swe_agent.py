import pytest

from attribution import load_runs
from tests.readers.views import column, folded_texts, said

PROMPT = "We are solving this.\nISSUE:\nIt crashes.\n\nINSTRUCTIONS:\nOne command at a time."
HISTORY = [
    {"role": "system", "content": "You are a programmer.", "agent": "primary"},
    {"role": "user", "content": "ISSUE:\nA demonstration.", "is_demo": True},
    {"role": "user", "content": PROMPT},
    {"role": "assistant", "content": "Look first.\n```\nls\n```", "action": "ls"},
    {"role": "user", "content": "a.py"},
]
TRAJECTORY = [{"thought": "Look first.", "action": "ls\n", "observation": "a.py"}]


@pytest.mark.parametrize("trajectory", [TRAJECTORY, []])
def test_swe_agent_steps_are_read_once_and_its_demonstration_is_not_the_task(read, trajectory):
    run = read({"history": HISTORY, "trajectory": trajectory, "info": {"exit_status": "exit_cost"}}, "run.traj")
    assert (run.format, run.task, run.outcome) == ("swe_agent", "It crashes.", "failed")
    assert said(run)[3:5] == [("assistant", "Look first.\nbash(ls)"), ("bash", "a.py")]
    assert folded_texts(run.steps[1]) == ["A demonstration."]
    assert "exit_cost" in run.steps[5].text


def test_swe_agent_needs_no_history(read):
    run = read({"trajectory": TRAJECTORY, "info": {"exit_status": "submitted"}})
    assert (column(run, "kind"), run.outcome) == (["agent", "tool"], "unknown")


def test_mini_swe_agent_has_its_commands_in_the_text_and_its_results_from_the_user(read):
    run = read(
        [
            {"role": "user", "content": "Please solve this issue: It crashes.\n\nYou can execute bash commands."},
            {"role": "assistant", "content": "THOUGHT: look\n\n```bash\ncat b.py\n```"},
            {"role": "user", "content": "<returncode>1</returncode>\n<output>no b.py</output>"},
        ]
    )
    assert (run.task, run.steps[1].content) == ("It crashes.", "THOUGHT: look\nbash(cat b.py)")
    assert (run.steps[2].kind, run.steps[2].error) == ("tool", "exit code 1")


def test_newer_mini_swe_agent_calls_tools_and_its_extra_fields_are_left_out(read):
    call = {"id": "1", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    messages = [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": None, "tool_calls": [call], "extra": {"response": "BULK"}},
        {"role": "tool", "tool_call_id": "1", "content": '{\n  "returncode": 2,\n  "output": ""\n}'},
        {"role": "exit", "content": "LimitsExceeded", "extra": {"exit_status": "LimitsExceeded"}},
    ]
    run = read({"trajectory_format": "mini-swe-agent-1.1", "messages": messages})
    assert (column(run, "kind"), run.outcome) == (["user", "agent", "tool", "system"], "failed")
    assert run.steps[2].error == "exit code 2"
    assert "BULK" not in run.model_dump_json()


def test_swe_agent_gives_the_patch_the_totals_and_the_instance_in_the_files_name(read):
    stats = {"instance_cost": 0.5, "total_cost": 9, "tokens_sent": 80, "tokens_received": 8}
    log = {
        "trajectory": [{"action": "submit", "observation": "Done."}],
        "info": {"exit_status": "submitted (exit_cost)", "submission": "\ndiff --git a/x b/x\n", "model_stats": stats},
        "replay_config": '{"agent": {"model": {"name": "small"}}}',
    }
    run = read(log, "shop__cart-12.traj")
    assert (run.task_id, run.trajectory.final_answer) == ("shop__cart-12", "diff --git a/x b/x\n")
    assert (run.usage.tokens, run.usage.cost, run.steps[0].model) == (88, 0.5, "small")
    assert (run.outcome, bool(run.steps[-1].error)) == ("unknown", True)
    assert run.trajectory.task_id is None
    assert read(log, "last.traj").task_id is None


def test_mini_swe_agent_gives_each_calls_usage_and_takes_no_error_for_a_patch(read):
    extra = {"cost": 0.1, "response": {"id": "r", "model": "small", "usage": {"prompt_tokens": 7}}}
    messages = [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": "```bash\ngrep a b\n```", "extra": extra},
        {"role": "user", "content": "<returncode>1</returncode>\n<output>\n</output>"},
    ]
    run = read({"messages": messages, "info": {"exit_status": "RetryError", "submission": "Too many requests"}})
    assert (run.steps[1].source_id, run.steps[1].usage.cost, run.usage.input_tokens) == ("r", 0.1, 7)
    assert (run.steps[2].error, run.trajectory.final_answer) == (None, None)


def test_a_batchs_predictions_and_logs_are_not_runs(save):
    save({"trajectory": [{"action": "submit", "observation": "Done."}]}, "a__b-1/a__b-1.traj")
    save("user: Fix it.\nassistant: Done.\nuser: Thanks.\nassistant: Bye.\n", "a__b-1/a__b-1.info.log")
    folder = save({"a__b-1": {"model_patch": "diff"}}, "preds.json").parent
    assert [run.task_id for run in load_runs(folder)] == ["a__b-1"]
