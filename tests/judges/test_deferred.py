"""Batch files: out as OpenAI's input, back as its output, for as many rounds as a method needs."""

import json

import pytest

from attribution.cli.options import InputOptions, ModelOptions, WorkOptions
from attribution.cli.read_and_run import CommandLogs, run_with_progress
from attribution.core import UsageError
from attribution.pipeline import Job
from attribution.workspace import Workspace
from tests.judges.runs import planted, planted_file
from tests.support import misstep, records


def requests_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def answer_batch(server, requests, replies):
    """What the Batch API does. Its output comes in any order."""
    lines = [
        {
            "id": "r",
            "custom_id": line["custom_id"],
            "response": {"status_code": 200, "body": server.completion(line["body"])},
            "error": None,
        }
        for line in reversed(requests_in(requests))
    ]
    replies.write_text("".join(json.dumps(line) + "\n" for line in lines))


def one_round(methods, **options):
    models = ModelOptions(model="gpt-4o", **options)
    job = Job(models.runner(Workspace(), WorkOptions()), methods)
    [(_, verdicts)] = run_with_progress(job, CommandLogs([planted()], InputOptions()), models)
    return verdicts


def test_the_command_writes_a_batch_and_takes_its_output_in_another_workspace(model_server, tmp_path):
    logs = [planted_file(tmp_path / f"{name}.json") for name in "ab"]
    out, replies = tmp_path / "requests.jsonl", tmp_path / "replies.jsonl"
    command = ["attribute", *logs, "-m", "all-at-once", "--json", *model_server.flags(model_server.priced)]
    first = misstep(*command, "--batch-out", out)
    assert (first.returncode, [verdict["status"] for verdict in records(first)]) == (1, ["pending"] * 2)
    lines = requests_in(out)
    assert {(line["method"], line["url"], line["body"]["model"]) for line in lines} == {
        ("POST", "/v1/chat/completions", "gpt-4o")
    }
    assert len({line["custom_id"] for line in lines}) == 2
    answer_batch(model_server, out, replies)
    second = misstep(*command, "--batch-in", replies, env={"MISSTEP_HOME": str(tmp_path / "elsewhere")})
    assert (second.returncode, [verdict["step"] for verdict in records(second)]) == (0, [4, 4])
    assert records(second)[0]["usage"]["cost"] > 0
    assert model_server.requests == []


def test_methods_with_several_rounds_go_on_from_the_replies(model_server, tmp_path):
    out, replies = tmp_path / "requests.jsonl", tmp_path / "replies.jsonl"
    methods = ["blade", "binary-search", "step-by-step", "hybrid", "triage", "errorprobe", "trajdebug", "falat"]
    verdicts, rounds = one_round(methods, batch_out=out), 0
    while requests_in(out):
        answer_batch(model_server, out, replies)
        verdicts, rounds = one_round(methods, batch_out=out, batch_in=[replies]), rounds + 1
        assert rounds < 7
    assert [verdict.step for verdict in verdicts] == [4] * len(methods)
    assert rounds >= 4


@pytest.mark.parametrize(
    "result",
    [
        {"response": None, "error": {"code": "batch_expired", "message": "It expired."}},
        {"response": {"status_code": 500, "body": {"error": {"message": "It broke."}}}},
        {"response": {"status_code": 200, "body": {"choices": [{"message": {"content": "No idea."}}]}}},
    ],
)
def test_a_failed_request_is_an_error_and_goes_out_again(tmp_path, result):
    out, replies = tmp_path / "requests.jsonl", tmp_path / "replies.jsonl"
    one_round(["all-at-once"], batch_out=out)
    [line] = requests_in(out)
    replies.write_text(json.dumps({"custom_id": line["custom_id"]} | result) + '\n{"cut off')
    [verdict] = one_round(["all-at-once"], batch_out=out, batch_in=[replies])
    assert (verdict.status, verdict.step, requests_in(out)) == ("error", None, [line])


def test_a_batch_file_keeps_to_the_budget(tmp_path):
    out = tmp_path / "requests.jsonl"
    one_round(["step-by-step"], batch_out=out, max_calls=3)
    assert len(requests_in(out)) == 3


def test_wrong_files_are_refused_and_left_alone(tmp_path):
    log, out = planted_file(tmp_path / "run.json"), tmp_path / "requests.jsonl"
    before = log.read_bytes()
    one_round(["all-at-once"], batch_out=out)
    for options, cause in [
        ({"batch_out": log}, "cannot take the requests"),
        ({"batch_out": tmp_path / "no" / "folder.jsonl"}, "cannot take the requests"),
        ({"batch_in": [out]}, "not its input"),
        ({"batch_in": [tmp_path / "missing.jsonl"]}, "cannot be read"),
    ]:
        with pytest.raises(UsageError, match=cause):
            one_round(["all-at-once"], **options)
    assert log.read_bytes() == before


@pytest.mark.parametrize("tokens", ["many", [1], -5, float("inf")])
def test_a_result_whose_tokens_are_no_count_is_refused(model_server, tmp_path, tokens):
    out, replies = tmp_path / "requests.jsonl", tmp_path / "replies.jsonl"
    one_round(["all-at-once"], batch_out=out)
    answer_batch(model_server, out, replies)
    result = json.loads(replies.read_text())
    result["response"]["body"]["usage"]["prompt_tokens"] = tokens
    replies.write_text(json.dumps(result))
    with pytest.raises(UsageError, match="holds no batch results"):
        one_round(["all-at-once"], batch_in=[replies])
