"""Each model's batch is in the form and within the size that its API takes, and a cut-off reply gets more room."""

import json
import re

import pytest

from attribution.core import UsageError, load_settings
from attribution.judges import batch_and_paste
from attribution.judges.batch_and_paste import Deferred
from attribution.judges.models import find_model
from tests.judges.runs import planted_file
from tests.judges.server import prompt_of
from tests.judges.stand_ins import CLAUDE, after_reasoning, answer_to, anthropic_error
from tests.judges.test_deferred import requests_in
from tests.support import SAMPLES, misstep, records

RESPONSES_ONLY = "gpt-5.2-pro"


@pytest.fixture
def batch(tmp_path):
    """Runs a round with these result lines, and returns the verdict and the requests that are still open."""
    log, out, replies = planted_file(tmp_path / "run.json"), tmp_path / "requests.jsonl", tmp_path / "replies.jsonl"

    def one_round(model, *results, flags=()):
        replies.write_text("".join(json.dumps(result) + "\n" for result in results))
        arguments = ["--model", model, "--batch-out", out, *(["--batch-in", replies] if results else []), *flags]
        verdicts = records(misstep("attribute", log, "-m", "all-at-once", "--json", *arguments))
        return verdicts[0], requests_in(out)

    return one_round


def openai_result(line, body):
    return {"custom_id": line["custom_id"], "response": {"status_code": 200, "body": body}, "error": None}


def anthropic_result(line, text, stop_reason="end_turn", tokens=50):
    content = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": text}]
    message = {"content": content, "stop_reason": stop_reason, "usage": {"input_tokens": 900, "output_tokens": tokens}}
    return {"custom_id": line["custom_id"], "result": {"type": "succeeded", "message": message}}


def test_claude_gets_a_message_batch(batch, model_server):
    _, [line] = batch(CLAUDE, flags=["-o", "reasoning_effort=low"])
    params = line["params"]
    assert line.keys() == {"custom_id", "params"}
    assert re.fullmatch(r"[\w-]{1,64}", line["custom_id"])
    assert params.keys() == {"model", "system", "messages", "max_tokens", "thinking", "output_config"}
    assert (params["model"], params["output_config"]["effort"]) == (CLAUDE, "low")
    assert '"maximum"' not in json.dumps(params["output_config"]["format"])  # Anthropic rejects bounds
    result = anthropic_result(line, answer_to(model_server, prompt_of(params)))
    verdict, still_open = batch(CLAUDE, result, flags=["-o", "reasoning_effort=low"])
    assert (verdict["step"], verdict["usage"]["tokens"], still_open) == (4, 950, [])


@pytest.mark.parametrize("result", [{"type": "expired"}, {"type": "errored", "error": anthropic_error("Overloaded")}])
def test_a_failed_message_goes_out_again(batch, result):
    _, [line] = batch(CLAUDE)
    verdict, still_open = batch(CLAUDE, {"custom_id": line["custom_id"], "result": result})
    assert (verdict["status"], still_open) == ("error", [line])
    assert re.search("expired|Overloaded", verdict["reason"])


def test_a_model_with_no_chat_endpoint_gets_the_responses_endpoint(batch, model_server):
    _, [line] = batch(RESPONSES_ONLY)
    body = line["body"]
    assert (line["url"], body["text"]["format"]["name"]) == ("/v1/responses", "answers")
    usage = {"input_tokens": 900, "output_tokens": body["max_output_tokens"]}
    cut_off = {"output": [{"type": "reasoning"}], "incomplete_details": {"reason": "max_output_tokens"}, "usage": usage}
    _, [longer] = batch(RESPONSES_ONLY, openai_result(line, cut_off))
    assert longer["body"]["max_output_tokens"] > 2 * body["max_output_tokens"]
    text = {"type": "output_text", "text": answer_to(model_server, body["input"][-1]["content"])}
    whole = {"output": [{"type": "message", "content": [text]}], "error": None, "usage": usage}
    assert batch(RESPONSES_ONLY, openai_result(line, whole))[0]["step"] == 4


def test_a_chat_completion_is_taken_for_any_model(batch, model_server):
    _, [line] = batch(CLAUDE)
    assert batch(CLAUDE, openai_result(line, model_server.completion(line["params"])))[0]["step"] == 4


def test_a_reply_that_was_cut_off_goes_out_with_more_room_until_it_is_whole(batch, model_server, monkeypatch, tmp_path):
    (verdict, lines), results, limits = batch("openai/thinker"), [], []
    while lines:
        assert (verdict["status"], len(results) < 3) == ("pending", True)
        limits.append(lines[0]["body"]["max_tokens"])
        results.append(openai_result(lines[0], after_reasoning(model_server, lines[0]["body"], 6000)))
        verdict, lines = batch("openai/thinker", results[-1])
    assert (verdict["step"], limits) == (4, sorted(set(limits)))
    monkeypatch.setenv("MISSTEP_HOME", str(tmp_path / "elsewhere"))
    assert batch("openai/thinker", *reversed(results))[0]["step"] == 4


def test_a_longer_request_counts_against_the_budget_and_one_that_cannot_grow_is_not_sent_again(batch):
    _, [line] = batch(CLAUDE)
    tokens = line["params"]["max_tokens"]
    cut_off = anthropic_result(line, "", "max_tokens", tokens)
    verdict, still_open = batch(CLAUDE, cut_off, flags=["--max-calls", "0"])
    assert ("budget" in verdict["reason"], still_open) == (True, [])
    verdict, still_open = batch(CLAUDE, cut_off, flags=["-o", f"reply_tokens={tokens}"])
    assert ("reply_tokens" in verdict["reason"], still_open) == (True, [])


def waiting(number, text=""):
    deferred = Deferred("")
    deferred.model = find_model("openai/any", load_settings())
    deferred.waiting = {f"misstep-{n}": {"messages": [{"role": "user", "content": text}]} for n in range(number)}
    return deferred


def test_a_batch_is_split_at_50_000_requests_and_a_later_round_leaves_no_old_part(tmp_path):
    out = tmp_path / "requests.jsonl"
    files = waiting(50_001).write_batch(out)
    assert [(file.name, file.read_bytes().count(b"\n")) for file in files] == [
        ("requests.jsonl", 50_000),
        ("requests.part2.jsonl", 1),
    ]
    assert waiting(0).write_batch(out) == list(tmp_path.glob("requests*")) == [out]


def test_a_batch_is_split_by_size_and_never_over_another_file(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_and_paste, "_MAX_BYTES", 2500)
    files = waiting(5, "x" * 1000).write_batch(tmp_path / "requests.jsonl")
    assert [len(requests_in(file)) for file in files] == [2, 2, 1]
    files[1].write_text("Notes")
    with pytest.raises(UsageError, match="in the way"):
        waiting(5, "x" * 1000).write_batch(files[0])
    assert files[1].read_text() == "Notes"


def test_the_command_names_every_file_of_a_split_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_and_paste, "_MAX_REQUESTS", 1)
    flags = ["--model", CLAUDE, "-m", "all-at-once", "--batch-out", "out.jsonl"]
    logs = sorted(SAMPLES.glob("*.json"))[:2]
    result = misstep("attribute", *logs, *flags, cwd=tmp_path)
    assert "2 requests written to out.jsonl and out.part2.jsonl. Send each" in result.stderr
