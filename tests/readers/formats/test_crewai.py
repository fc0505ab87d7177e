from attribution import load_agent_log
from tests.readers.views import LOGS, column, said


def entry(agent, task, status, time="10:00:00", **more):
    return {"timestamp": f"2026-01-01 {time}", "task_name": None, "task": task, "agent": agent, "status": status} | more


def test_values_may_span_lines_and_contain_quotes():
    run = load_agent_log(LOGS / "crewai/log.txt")
    assert (run.format, run.trajectory.agents) == ("crewai", ("researcher", "accountant", "writer"))
    assert (run.steps[2].text, run.steps[2].recipient) == (
        'Convert the "total" to euros.\nShow the rate.',
        "accountant",
    )


def test_an_output_may_look_like_more_fields(read):
    start = '2026-01-01 10:00:00: task_name="None", task="Go", agent="Senior Writer\n", status='
    run = read(f'{start}"started"\n{start}"completed", output="a", agent="b", status="c""\n', "logs.txt")
    assert said(run)[1] == ("Senior Writer", 'a", agent="b", status="c"')


def test_a_task_that_never_completed_makes_the_run_failed(read_all):
    log = [
        entry("A", "Study cats", "started"),
        *(
            entry("A", "Study dogs", "started", "11:00:00"),
            entry("A", "Study dogs", "completed", "11:05:00", output="x"),
        ),
        *(
            entry("A", "Write it up", "started", "11:05:00"),
            entry("A", "Write it up", "completed", "11:09:00", output="y"),
        ),
    ]
    crashed, whole = read_all(log)
    assert (crashed.outcome, crashed.steps[-1].agent, bool(crashed.steps[-1].error)) == ("failed", "A", True)
    assert (whole.outcome, column(whole, "text")) == ("unknown", ["Study dogs", "x", "Write it up", "y"])


def test_arrays_that_were_appended_to_one_file_are_read(read_all):
    assert len(read_all((LOGS / "crewai/log.json").read_text("utf-8") * 2)) == 2


def test_a_coworkers_steps_are_children_of_the_call_that_delegated_to_it(read):
    call = {"id": "1", "function": {"name": "delegate_work_to_coworker", "arguments": '{"coworker": "Clerk"}'}}
    events = [
        {"type": "task_started", "task_name": "Count the stock.", "agent_role": None},
        {"type": "llm_call_completed", "agent_role": "Boss", "response": [call]},
        {"type": "llm_call_completed", "agent_role": "Clerk", "response": "Action: count"},
        {
            "type": "tool_usage_finished",
            "agent_role": "Clerk",
            "tool_name": "count",
            "tool_args": {"n": 1},
            "output": 7,
        },
        {"type": "tool_usage_finished", "agent_role": "Boss", "tool_name": call["function"]["name"], "output": "7"},
        {"type": "task_failed", "agent_role": None, "error": "Out of budget"},
        {"type": "crew_kickoff_failed", "agent_role": None, "error": "Out of budget"},
    ]
    timed = [event | {"timestamp": f"2026-01-01 10:00:0{n}"} for n, event in enumerate(events)]
    run = read(timed[::-1], "run.jsonl")
    assert column(run, "parent") == [None, None, 1, 1, None, None]
    assert (run.steps[1].recipient, str(run.steps[2].tool_calls[0])) == ("Clerk", 'count({"n": 1})')
    assert (run.outcome, run.steps[-1].error) == ("failed", "Out of budget")
