import pytest

from attribution import load_runs
from tests.readers.formats.views import column, folded, said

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
def test_swe_agent_tells_its_run_once_and_its_demonstration_is_not_the_task(read, trajectory):
    run = read({"history": HISTORY, "trajectory": trajectory, "info": {"exit_status": "exit_cost"}}, "run.traj")
    assert (run.format, run.task, run.outcome) == ("swe_agent", "It crashes.", "failed")
    assert said(run)[3:5] == [("assistant", "Look first.\nbash(ls)"), ("bash", "a.py")]
    assert folded(run.steps[1]) == ["A demonstration."]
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


def test_newer_mini_swe_agent_calls_tools_and_its_extras_stay_out(read):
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


def test_openhands_v0_links_results_by_cause_and_nests_a_delegate(read):
    def action(name, source="agent", **arguments):
        return {"source": source, "action": name, "args": arguments, "message": "A caption"}

    def observation(name, cause, content="", **extras):
        return {"source": "agent", "observation": name, "cause": cause, "content": content, "extras": extras}

    events = [
        action("message", "user", content="Serve it."),
        observation("null", 0),
        action("run", command="serve", thought="Start it."),
        observation("run", 2, "Serving", metadata={"exit_code": -1}),
        action("delegate", agent="BrowsingAgent"),
        action("run", command="curl"),
        observation("run", 5, "refused", metadata={"exit_code": 7}),
        observation("delegate", 4, "It is down."),
        action("finish", final_thought="It is up."),
    ]
    run = read({"history": [event | {"id": n} for n, event in enumerate(events)], "report": {"resolved": False}})
    assert (run.format, run.task, run.outcome) == ("openhands", "Serve it.", "failed")
    assert column(run, "agent") == [
        "user",
        "assistant",
        "run",
        "assistant",
        "BrowsingAgent",
        "run",
        "delegate",
        "assistant",
    ]
    assert column(run, "parent") == [None, None, None, None, 3, 3, None, None]
    assert [(step.index, step.error) for step in run.steps if step.error] == [(5, "exit code 7")]
    assert run.steps[-1].content == "It is up."


def test_openhands_v1_events_are_typed(read):
    tool = {"tool_name": "terminal", "tool_call_id": "1"}
    events = [
        {"kind": "ConversationStateUpdateEvent", "key": "stats"},
        {"kind": "MessageEvent", "source": "user", "llm_message": {"content": [{"type": "text", "text": "Go."}]}},
        {"kind": "ActionEvent", "thought": [{"type": "text", "text": "Look."}], "action": {"command": "ls"}} | tool,
        {"kind": "ObservationEvent", "observation": {"content": "Denied", "is_error": True}} | tool,
        {"kind": "DreamEvent"},
        {"kind": "ConversationErrorEvent", "code": "MaxIterationsReached", "detail": "Too long"},
    ]
    run = read([{"source": "agent"} | event for event in events], "events.jsonl")
    assert said(run)[:3] == [
        ("user", "Go."),
        ("assistant", 'Look.\nterminal({"command": "ls"})'),
        ("terminal", "Denied"),
    ]
    assert column(run, "error")[2:] == ["Denied", "MaxIterationsReached: Too long"]
    assert run.warnings == ("A record of the unknown type 'DreamEvent' was left out.",)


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


@pytest.mark.parametrize("path", ["gone.json", "../outside.json"])
def test_atif_names_a_file_that_is_missing_and_reads_none_above_its_folder(read, save, path):
    save(HELPER, "outside.json")
    run = read(atif("lead", ASKED, delegating(path)), "run/log.json")
    assert (run.trajectory.agents, run.warnings) == (
        ("lead",),
        (f"Steps are missing. Keep {path} beside this file.",),
    )


def test_atif_goes_on_in_the_next_file_and_stops_at_a_circle(read, save):
    save(HELPER | {"continued_trajectory_ref": "log.json"}, "more.json")
    assert said(read(atif("lead", ASKED, continued_trajectory_ref="more.json")))[1:] == [("lead", "I made two.")]
