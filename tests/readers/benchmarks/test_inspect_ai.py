import json

import pytest

from tests.readers.views import LOGS, column, said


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


def span(name, parent=None):
    return {"event": "span_begin", "id": name, "type": name, "parent_id": parent}


@pytest.mark.parametrize(
    ("values", "outcome", "score", "passed"),
    [
        (["P"], "failed", 0.5, [False]),
        (["N"], "failed", 0, [False]),
        ([True, "yes", 1], "succeeded", 1, [True] * 3),
        ([False], "failed", 0, [False]),
        ([0.6], "unknown", 0.6, [None]),
        (["C", 250], "succeeded", 1, [True, None]),
        ([["C", "I"]], "failed", 0, [True, False]),
        ([{"style": "C", "facts": "I", "sources": None}], "failed", 0, [True, False]),
        ([{"score": 1.0, "refusal": 0.0}], "succeeded", 1, [True, None]),
        ([float("nan")], "unknown", None, [None]),
        (["C", None], "unknown", None, [True, None]),
        (["I", None], "failed", 0, [False]),
    ],
)
def test_inspect_makes_a_check_of_each_value_of_each_score(read, values, outcome, score, passed):
    run = read(sample(scores={f"scorer{n}": {"value": value} for n, value in enumerate(values)}))
    assert (run.outcome, run.score, [check.passed for check in run.checks]) == (outcome, score, passed)


def test_a_scorers_explanation_is_in_its_check_and_in_no_step(read):
    run = read(sample(scores={"judge": {"value": "I", "explanation": "It should be four."}}))
    assert [(check.name, check.message) for check in run.checks] == [("judge", "It should be four.")]
    assert "four" not in run.trajectory.model_dump_json()


@pytest.mark.parametrize(
    "fields",
    [
        {"scores": {"judge": {"value": "I", "reason": "grader_failed"}}},
        {"scores": {"judge": {"value": "I", "explanation": "Grade not found in model output: hm"}}},
        {"error": {"message": "Boom"}, "events": [span("solvers"), span("scorers"), {"event": "error"}]},
        {"error": {"message": "Boom"}, "events": [{"event": "step", "action": "begin", "type": "scorer"}]},
    ],
)
def test_a_scorer_that_broke_is_no_failed_agent(read, fields):
    run = read(sample(**fields))
    assert (run.outcome, len(run.steps)) == ("unknown", 2)
    assert "grader broke" in run.warnings[0]


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"events": [span("solvers"), span("scorer", "solvers"), {"event": "error"}]}, "failed"),
        ({"events": [{"event": "error"}, span("scorers")], "scores": {"match": {"value": "C"}}}, "succeeded"),
        ({"error": {"message": "CancelledError()"}}, "unknown"),
        ({"error": None, "limit": {"type": "token"}, "scores": {"match": {"value": "I"}}}, "failed"),
    ],
)
def test_a_solvers_error_or_limit_is_the_last_step_and_a_score_still_decides(read, fields, outcome):
    run = read(sample(**{"error": {"message": "Boom"}} | fields))
    assert (run.outcome, run.steps[-1].kind, bool(run.steps[-1].error)) == (outcome, "system", True)


@pytest.mark.parametrize("uncached", [100, 40])
def test_inspect_counts_cached_tokens_once_whether_or_not_the_input_includes_them(read, uncached):
    usage = {"input_tokens": uncached, "input_tokens_cache_read": 60, "output_tokens": 5, "total_tokens": 105}
    call = {"event": "model", "model": "big", "output": {"usage": usage, "choices": [{"message": {"content": "5"}}]}}
    scoring = [{"event": "step", "action": "begin", "type": "scorer"}, call | {"model": "judge"}]
    run = read(sample(events=[call, *scoring], model_usage={"big": usage | {"total_cost": 0.5}}, total_time=3.5))
    assert (run.steps[1].model, run.steps[1].usage.input_tokens, run.steps[1].usage.output_tokens) == ("big", 100, 5)
    assert (run.usage.tokens, run.usage.cost, run.usage.seconds) == (105, 0.5, 3.5)


def test_inspect_gives_the_ids_and_usage_of_a_recorded_log(read):
    log = json.loads((LOGS / "inspect/run.json").read_text("utf-8"))
    run = read(log)
    assert (run.source_id, run.trial) == (log["samples"][0]["uuid"], 1)
    assert run.experiment.endswith("log.json")
    assert sum(step.usage.tokens for step in run.steps if step.usage) == run.usage.tokens == 240
    assert all(step.source_id and step.end and step.model for step in run.steps if step.kind == "agent")
