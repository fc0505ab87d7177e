import json
import shutil
from collections import Counter

import pytest

from attribution import MisstepError, load_runs
from tests.readers.views import column

TRAJECTORY = {
    "schema_version": "ATIF-v1.6",
    "agent": {"name": "coder", "model_name": "small"},
    "steps": [{"source": "user", "message": "Sort the list."}, {"source": "agent", "message": "Sorted."}],
}
TRACE = "def test_order():\n>       assert first == 1\nE       assert 3 == 1\n\n/tests/test_sort.py:4: AssertionError"
PYTEST = f"""==== test session starts ====
==== FAILURES ====
____ TestSort.test_order ____
{TRACE}
==== short test summary info ====
PASSED ../tests/test_sort.py::test_file
FAILED ../tests/test_sort.py::TestSort::test_order - assert 3...
==== 1 failed, 1 passed in 0.1s ====
"""
NOT_IMPORTED = """==== ERRORS ====
____ ERROR collecting test_sort.py ____
E   ModuleNotFoundError: No module named 'sorter'
==== short test summary info ====
ERROR ../tests/test_sort.py
==== 1 error in 0.1s ====
"""
OUTPUT = "verifier/test-stdout.txt"


def raised(kind, message="It went wrong."):
    return {"exception_info": {"exception_type": kind, "exception_message": message}}


@pytest.fixture
def trial(save):
    def write(files=None, rewards=0.0, name="sort__aB3dE5f", log=TRAJECTORY, **more):
        rewards = {"reward": rewards} if isinstance(rewards, float) else rewards
        result = {"task_name": "sort", "trial_name": name, "verifier_result": rewards and {"rewards": rewards}}
        result |= {"config": {"trials_dir": "jobs/nightly"}} | more
        files = {"config.json": {"task": {}}, **({"agent/trajectory.json": log} if log else {}), **(files or {})}
        for path, content in files.items():
            save(content, f"job/{name}/{path}")
        return save(result, f"job/{name}/result.json").parent

    return write


@pytest.mark.parametrize("packed", [False, True])
def test_a_job_gives_one_run_a_trial_and_nothing_else(trial, save, tmp_path, packed):
    spent = {"n_input_tokens": 90, "n_output_tokens": 9, "cost_usd": 0.5}
    timing = {"started_at": "2026-01-01T10:00:00Z", "finished_at": "2026-01-01T10:01:00Z"}
    trial({"artifacts/chat.json": TRAJECTORY}, 1.0, agent_result=spent, agent_execution=timing)
    job = trial(name="sort__zzzzzzz").parent
    save({"job_name": "nightly"}, "job/config.json")
    summary = save({"n_total_trials": 2, "stats": {}}, "job/result.json")
    good, bad = load_runs(shutil.make_archive(tmp_path / "job", "zip", job) if packed else job)
    assert (good.outcome, good.score, bad.outcome) == ("succeeded", 1, "failed")
    assert (good.task_id, good.experiment, good.source_id, good.warnings) == ("sort", "nightly", "sort__aB3dE5f", ())
    assert good.source.endswith("sort__aB3dE5f/result.json")
    assert good.usage.model_dump() == {"input_tokens": 90, "output_tokens": 9, "cost": 0.5, "seconds": 60}
    assert [good.id] == [run.id for run in load_runs(job / "sort__aB3dE5f/agent/trajectory.json")]
    with pytest.raises(MisstepError, match="Open the job's folder"):
        list(load_runs(summary))


def test_a_folder_that_only_has_a_result_file_keeps_its_other_logs(save):
    save({"accuracy": 1}, "result.json")
    save({"model": "small"}, "config.json")
    assert [run.format for run in load_runs(save(TRAJECTORY, "agent/one.json").parent.parent)] == ["atif"]


@pytest.mark.parametrize(
    "files",
    [
        {OUTPUT: PYTEST},
        {
            "verifier/ctrf.json": {
                "results": {
                    "tests": [
                        {"name": "test_sort.py::test_file", "status": "passed"},
                        {"name": "test_sort.py::TestSort::test_order", "status": "failed", "trace": TRACE},
                    ]
                }
            }
        },
    ],
)
def test_tests_are_checks_with_their_assertions_and_stay_out_of_the_steps(trial, files):
    [run] = load_runs(trial(files))
    assert [(check.name, check.passed, check.message, check.kind) for check in run.checks] == [
        ("test_sort.py::test_file", True, None, "test"),
        ("test_sort.py::TestSort::test_order", False, "assert 3 == 1\nin: assert first == 1", "test"),
    ]
    assert column(run, "text") == ["Sort the list.", "Sorted."]


@pytest.mark.parametrize(
    ("output", "outcome"),
    [
        ("/tests/test.sh: line 4: pytest: command not found", "unknown"),
        ("E: Unable to locate package jq", "unknown"),
        ("curl: (7) Failed to connect to files.example port 443", "unknown"),
        ("/usr/bin/python3: No module named pytest\nTests failed", "unknown"),
        ("ERROR: No matching distribution found for sorter\n" + NOT_IMPORTED, "unknown"),
        (NOT_IMPORTED, "failed"),
        ("W: Temporary failure resolving 'files.example'\n" + PYTEST, "failed"),
        ("W: Temporary failure resolving 'files.example'\nExpected 1 and got 3", "failed"),
        ("curl: (7) Failed to connect to localhost port 8080", "failed"),
        ("/tests/test.sh: line 4: /app/sort.sh: No such file or directory", "failed"),
        ("FAIL: test_a (m.T)\n" + "-" * 70 + "\nTraceback:\n  File x\nAssertionError: 3 != 1\n\nRan 1 test", "failed"),
    ],
)
def test_a_script_that_broke_before_testing_is_told_from_the_agents_failure(trial, output, outcome):
    [run] = load_runs(trial({OUTPUT: output}))
    [check] = [check for check in run.checks if not check.passed]
    assert (run.outcome, check.name == "grader", bool(check.message)) == (outcome, outcome == "unknown", True)


@pytest.mark.parametrize(
    ("rewards", "error", "outcome", "last"),
    [
        (1.0, "AgentTimeoutError", "succeeded", "system"),
        (0.0, "AgentTimeoutError", "failed", "system"),
        (None, "VerifierTimeoutError", "unknown", "agent"),
        (None, "RewardFileNotFoundError", "unknown", "agent"),
        (0.0, "AgentSetupTimeoutError", "unknown", "system"),
    ],
)
def test_the_reward_decides_after_an_exception_unless_the_grader_broke(trial, rewards, error, outcome, last):
    [run] = load_runs(trial({"verifier/reward.txt": "0"}, rewards, **raised(error)))
    assert (run.outcome, run.steps[-1].kind) == (outcome, last)


@pytest.mark.parametrize(
    ("rewards", "files", "outcome", "score", "decisive"),
    [
        ({"reward": 1, "style": 0.5}, {}, "succeeded", 1, [False]),
        ({"builds": 1, "style": 0.5}, {}, "failed", None, [True, True]),
        ({"accuracy": 0.5}, {}, "failed", 0.5, []),
        (None, {"verifier/reward.txt": "1\n"}, "succeeded", 1, []),
        (None, {"verifier/reward.json": {"reward": 0}}, "failed", 0, []),
    ],
)
def test_several_rewards_and_reward_files(trial, rewards, files, outcome, score, decisive):
    [run] = load_runs(trial(files, rewards))
    assert (run.outcome, run.score, [check.decisive for check in run.checks]) == (outcome, score, decisive)


def test_a_trial_whose_environment_never_started_still_counts(trial):
    [run] = load_runs(trial(rewards=None, log=None, **raised("RuntimeError", "The image was not built.")))
    assert (run.outcome, run.task, column(run, "error")) == (
        "unknown",
        "sort",
        ["RuntimeError: The image was not built."],
    )


def test_with_no_trajectory_the_stream_is_read_and_the_prompt_is_taken_from_the_command(trial):
    call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "list.txt"}
    lines = [
        {"type": "system", "subtype": "init", "session_id": "s", "tools": ["Bash"]},
        {"type": "assistant", "message": {"role": "assistant", "content": [call]}, "session_id": "s"},
        {"type": "user", "message": {"role": "user", "content": [result]}, "session_id": "s"},
    ]
    files = {
        "agent/claude-code.txt": "\n".join(["Warning: no terminal", *map(json.dumps, lines)]),
        "agent/command-0/command.txt": "mkdir -p '/logs/a b'",
        "agent/command-1/command.txt": "claude --print -- 'Sort the list.' 2>&1 | tee /logs/agent/claude-code.txt",
    }
    [run] = load_runs(trial(files, log=None, agent_info={"name": "claude-code"}, **raised("AgentTimeoutError")))
    assert run.trajectory.agents == ("claude-code",)
    assert (run.task, column(run, "kind")[-3:]) == ("Sort the list.", ["agent", "tool", "system"])


def test_a_log_in_another_format_gives_its_own_task(trial):
    chat = [{"role": "user", "content": "Sort the list."}, {"role": "assistant", "content": "Sorted."}]
    [run] = load_runs(trial({"agent/chat.json": chat}, log=None))
    assert (run.task, run.warnings) == ("Sort the list.", ())


def test_a_task_of_several_steps_is_one_run(trial):
    second = TRAJECTORY | {"steps": [{"source": "user", "message": "Reverse it."}]}
    files = {"steps/a/agent/trajectory.json": TRAJECTORY, "steps/b/agent/trajectory.json": second}
    steps = [{"step_name": name, "agent_result": {"cost_usd": 1}} for name in "ab"]
    [run] = load_runs(trial(files | {f"steps/b/{OUTPUT}": PYTEST}, log=None, step_results=steps))
    assert (len(run.steps), run.usage.cost, run.checks[0].name) == (3, 2, "b: test_sort.py::test_file")


def test_the_published_trials(shared):
    folder = shared / "data/harbor"
    assert Counter(run.outcome for run in load_runs(folder)) == {"succeeded": 2, "failed": 7, "unknown": 2}


@pytest.fixture
def old_trial(save):
    def write(files, **more):
        name = "sort.2-of-3.nightly"
        for path, content in files.items():
            save(content, f"sort/{name}/{path}")
        result = {"trial_name": name, "task_id": "sort", "instruction": "Sort the list.", "is_resolved": False}
        result |= {"failure_mode": "unset", "total_input_tokens": 7} | more
        save(result, f"sort/{name}/results.json")
        return save({"results": [result], "n_resolved": 0, "accuracy": 0}, "results.json").parent

    return write


def test_terminal_bench_reads_episodes_tests_and_the_attempts_number(old_trial):
    files = {
        "agent-logs/episode-0/prompt.txt": "Rules.\nTask Description:\nSort the list.",
        "agent-logs/episode-0/response.txt": 'Here: {"analysis": "Easy.", "commands": [{"keystrokes": "sort a"}]}',
        "agent-logs/episode-2/prompt.txt": "3 1 2",
        "agent-logs/episode-2/response.txt": '<plan>Again.</plan><keystrokes duration="1">sort -n a</keystrokes>',
        "agent-logs/episode-10/prompt.txt": "3 1",
        "panes/post-test.txt": PYTEST,
    }
    tests = {"TestSort::test_order": "failed"}
    [run] = load_runs(old_trial(files, parser_results=tests, failure_mode="agent_timeout"))
    assert (run.format, run.outcome, run.trial, run.experiment) == ("terminal_bench", "failed", 2, "nightly")
    assert column(run, "kind") == ["user", "agent", "tool", "agent", "tool", "system"]
    assert [call.arguments for step in run.steps for call in step.tool_calls] == ["sort a", "sort -n a"]
    assert (run.checks[0].message.splitlines()[0], run.usage.input_tokens) == ("assert 3 == 1", 7)


@pytest.mark.parametrize(
    ("mode", "output", "outcome"),
    [("test_timeout", "", "unknown"), ("parse_error", "Killed", "unknown"), ("parse_error", NOT_IMPORTED, "failed")],
)
def test_terminal_bench_with_only_a_terminal_and_no_result(old_trial, mode, output, outcome):
    typed = "['sort a', 'Enter']\n['bash ', '/tests/run-tests.sh', 'Enter']\n"
    files = {"commands.txt": typed, "panes/post-agent.txt": "$ sort a\n3 1", "panes/post-test.txt": output}
    [run] = load_runs(old_trial(files, is_resolved=None, failure_mode=mode))
    assert (run.outcome, [call.arguments for call in run.steps[0].tool_calls]) == (outcome, ["sort a"])
