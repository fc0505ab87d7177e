import pytest

from attribution import load_runs
from tests.readers.views import column, folded_texts, said


def atif(name, *steps, **more):
    return {"schema_version": "ATIF-v1.6", "agent": {"name": name}, "steps": list(steps)} | more


def delegating(path):
    result = {"source_call_id": "1", "content": "Done.", "subagent_trajectory_ref": [{"trajectory_path": path}]}
    call = {"tool_call_id": "1", "function_name": "delegate", "arguments": {}}
    return {"source": "agent", "message": "Help me.", "tool_calls": [call], "observation": {"results": [result]}}


ASKED = {"source": "user", "message": "Many rules.\nTask Description:\nMake a file.\n\nCurrent terminal state:\n$"}
HELPER = atif("helper", ASKED | {"is_copied_context": True}, {"source": "agent", "message": "I made two."})


def test_atif_reads_a_subagents_file_once_under_the_step_that_started_it(save):
    save(HELPER, "trajectory.helper.json")
    [run] = load_runs(save(atif("lead", ASKED, delegating("trajectory.helper.json")), "trajectory.json").parent)
    assert (run.format, run.task, run.warnings) == ("atif", "Make a file.", ())
    assert column(run, "agent") == ["user", "lead", "helper", "delegate"]
    assert column(run, "parent") == [None, None, 1, None]


@pytest.mark.parametrize("path", ["gone.json", "../outside.json", "."])
def test_atif_names_a_file_that_is_missing_and_reads_none_above_its_folder(read, save, path):
    save(HELPER, "outside.json")
    run = read(atif("lead", ASKED, delegating(path)), "run/log.json")
    assert (run.trajectory.agents, run.warnings) == (
        ("lead",),
        (f"Steps are missing. Keep {path} beside this file.",),
    )


def test_atif_continues_in_the_next_file_and_stops_at_a_cycle(read, save):
    save(HELPER | {"continued_trajectory_ref": "log.json"}, "more.json")
    assert said(read(atif("lead", ASKED, continued_trajectory_ref="more.json")))[1:] == [("lead", "I made two.")]


def test_atif_reads_metrics_models_ids_and_the_errors_that_harbor_notes(read):
    def ran(command, content):
        call = {"tool_call_id": command, "function_name": "Bash", "arguments": {"command": command}}
        result = {"source_call_id": command, "content": content, "extra": {"tool_result_is_error": True}}
        step = {"source": "agent", "step_id": 2, "model_name": "small", "metrics": {"prompt_tokens": 5}}
        return step | {"tool_calls": [call], "observation": {"results": [result]}}

    steps = ran("grep a b", "Exit code 1\n\n[error] tool reported failure"), ran("make", "Exit code 2\nNo rule")
    run = read(atif("lead", ASKED, *steps, session_id="s", final_metrics={"total_cost_usd": 0.25}))
    assert (run.source_id, run.usage.input_tokens, run.usage.cost) == ("s", 10, 0.25)
    assert (run.steps[1].model, run.steps[1].source_id) == ("small", "2")
    assert column(run, "error") == [None, None, None, None, "Exit code 2\nNo rule"]


def test_harbors_filler_is_folded_and_stays_in_the_text(read):
    def thinks(thought, message=""):
        return {"source": "agent", "reasoning_content": thought, "message": message}

    run = read(atif("a", thinks("None"), thinks("None I will look.", "Executed ls c1")))
    assert list(map(folded_texts, run.steps)) == [["[thinking] None [/thinking]"], ["None ", "Executed ls c1"]]
    assert run.steps[1].text == "[thinking] None I will look. [/thinking]\nExecuted ls c1"
    assert folded_texts(read(atif("a", thinks("None of them pass."))).steps[0]) == []


def test_a_reply_that_harbor_split_is_one_step_and_a_call_with_no_result_is_where_it_was_made(read):
    def says(second, message, thought):
        step = {"source": "agent", "timestamp": f"2026-01-01T10:00:0{second}Z", "reasoning_content": thought}
        return step | {"message": message, "metrics": {"prompt_tokens": second}}

    def calls(second, name, thought, **more):
        call = {"tool_call_id": name, "function_name": name, "arguments": {}}
        return says(second, f"Executed {name} {name}", thought) | {"metrics": None, "tool_calls": [call]} | more

    def result(name):
        return {"results": [{"source_call_id": name, "content": "Fine."}]}

    entries = [
        says(1, "", "Start."),
        says(3, "I will look.", "Two checks."),
        calls(3, "ls", "Two checks.", observation=result("ls")),
        calls(4, "pwd", "Two checks.", observation=result("pwd")),
        says(5, "Done.", "It works."),
        calls(2, "mkdir", "Start."),
    ]
    run = read(atif("a", *entries))
    replies = [step for step in run.steps if step.kind == "agent"]
    assert [[call.name for call in step.tool_calls] for step in replies] == [["mkdir"], ["ls"], ["pwd"], []]
    assert ["Two checks." in step.text for step in replies] == [False, True, False, False]
    assert [step.usage and step.usage.input_tokens for step in replies] == [1, 3, None, 5]
