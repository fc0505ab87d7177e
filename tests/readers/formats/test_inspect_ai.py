import json

import pytest

from tests.readers.formats.views import LOGS, column, said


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
