import json

import pytest

from attribution import load_agent_log
from tests.readers.formats.views import LOGS, column, said


def event(author, text=None, **more):
    content = {"content": {"role": "model", "parts": [{"text": text, "newField": 1}]}} if text else {}
    return {"author": author, "invocationId": "i"} | content | more


def test_adk_leaves_out_state_changes_and_chunks_and_keeps_errors_and_branches(read):
    events = [
        event("model", actions={"stateDelta": {"time": 1}}),
        event("user", "Plan a trip."),
        event("hotels", "Inn", branch="both.hotels", partial=True),
        event("hotels", "Inn is free.", branch="both.hotels"),
        event("flights", branch="both.flights", errorCode="SAFETY", errorMessage="Blocked"),
        event("writer", "All booked."),
    ]
    run = read({"events": events})
    assert (run.format, column(run, "agent")) == ("adk", ["user", "hotels", "flights", "writer"])
    assert (column(run, "parent"), run.steps[2].error) == ([None, 0, 0, None], "SAFETY: Blocked")
    assert run.task == "Plan a trip."


def test_adk_hands_over_to_the_first_member_of_a_workflow(read):
    events = [event("lead", "Yours.", actions={"transferToAgent": "pipeline"}), event("first", "On it.")]
    assert read(events).steps[0].recipient == "first"


def test_pydantic_ai_has_a_step_for_each_part_of_a_request(read):
    def part(kind, content, **more):
        return {"part_kind": kind, "content": content} | more

    call = {"part_kind": "tool-call", "tool_name": "add", "args": {"a": "x"}, "tool_call_id": "1"}
    run = read(
        [
            {"kind": "request", "parts": [part("system-prompt", "Be exact."), part("user-prompt", "Add.")]},
            {"kind": "response", "parts": [part("thinking", "Easy."), part("text", "Adding."), call]},
            {"kind": "request", "parts": [part("retry-prompt", [{"msg": "not a number"}], tool_name="add")]},
            {"kind": "request", "parts": [part("tool-return", {"sum": 4}, tool_name="add")]},
        ]
    )
    assert (run.format, run.task, column(run, "kind")) == (
        "pydantic_ai",
        "Add.",
        ["system", "user", "agent", "tool", "tool"],
    )
    assert run.steps[2].content == '[thinking] Easy. [/thinking]\nAdding.\nadd({"a": "x"})'
    assert ("not a number" in run.steps[3].error, run.steps[4].text) == (True, '{"sum": 4}')


def test_smolagents_finds_a_failed_call_in_the_models_own_message():
    run = load_agent_log(LOGS / "smolagents/steps.json")
    assert (run.format, column(run, "agent")) == ("smolagents", ["user", "assistant", "exchange_rate", "assistant"])
    assert run.steps[3].content.startswith("Final answer: I converted")


def test_smolagents_tells_a_new_plan_and_an_error_without_a_call(read):
    broken = {"step_number": 1, "model_output": "No code.", "error": {"type": "AgentParsingError", "message": "Bad"}}
    acts = {"step_number": 2, "model_output": "Sum.", "code_action": "1 + 1", "observations": "2"}
    run = read([{"task": "Add."}, {"plan": "Think."}, broken, {"plan": "Think again."}, acts])
    assert column(run, "purpose")[:4] == [None, "plan", None, "replan"]
    assert (run.steps[2].error, said(run)[-1]) == ("Bad", ("python_interpreter", "2"))


def sample(**fields):
    messages = [
        {"role": "user", "content": "Add.", "source": "input"},
        {"role": "assistant", "content": "attachment://a"},
    ]
    return {
        "id": 1,
        "epoch": 1,
        "input": "Add.",
        "target": "4",
        "messages": messages,
        "attachments": {"a": "5"},
    } | fields


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"scores": {"match": {"value": "C"}}}, "succeeded"),
        ({"scores": {"match": {"value": "C"}, "other": {"value": 0.0}}}, "failed"),
        ({"scores": {"closeness": {"value": 0.6}}}, "unknown"),
        ({"error": {"message": "Boom"}}, "failed"),
        ({}, "unknown"),
    ],
)
def test_inspect_takes_the_outcome_from_the_scores_and_not_the_status(read, fields, outcome):
    run = read({"status": "success", "eval": {"task": "sums"}, "samples": [sample(**fields)]})
    assert (run.format, run.outcome, run.reference) == ("inspect", outcome, "4")
    assert said(run)[:2] == [("user", "Add."), ("assistant", "5")]


def test_inspect_has_a_run_for_each_epoch_of_one_task(read_all):
    runs = read_all({"eval": {"task": "sums"}, "samples": [sample(), sample(epoch=2), sample(id=2)]})
    assert [run.trajectory.task_key for run in runs] == ["sums/1", "sums/1", "sums/2"]


def test_inspect_keeps_a_grading_models_calls_out_of_the_steps(read):
    log = json.loads((LOGS / "inspect/run.json").read_text("utf-8"))
    events = log["samples"][0]["events"]
    scorer = next(event["id"] for event in events if event.get("type") == "scorer")
    grade = {"choices": [{"message": {"id": "g", "role": "assistant", "content": "Wrong: it is 331 EUR."}}]}
    events.append({"event": "model", "span_id": scorer, "input": [{"role": "user", "content": "331"}], "output": grade})
    assert "331" not in " ".join(column(read(log), "text"))
