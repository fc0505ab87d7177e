"""Providers whose API format is not OpenAI's, each against a stub of its API."""

import json

from attribution import attribute
from tests.judges.runs import planted
from tests.judges.server import FAULT, Reply

ANSWER = {"q1": {"reason": "It is made up.", "quote": FAULT, "mode": "other", "top": [{"step": 4, "percent": 80}]}}


def ask(server, model, response):
    server.always(Reply(body=response))
    address = server.url.removesuffix("/v1")
    verdict = attribute(
        planted(), "all-at-once", model=model, api_base=address, api_key="a-test-key", context_tokens=20_000
    )
    assert (verdict.status, verdict.reason) == ("ok", "It is made up.")
    assert (verdict.step, verdict.usage.tokens) == (4, 1100)
    return verdict, server.requests[-1]


def test_anthropic_gets_the_schema_and_its_reply_is_priced(model_server):
    response = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [{"type": "text", "text": json.dumps(ANSWER)}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 1000, "output_tokens": 100},
    }
    verdict, body = ask(model_server, "claude-sonnet-4-5", response)
    assert verdict.usage.cost > 0
    assert "percent" in json.dumps({key: value for key, value in body.items() if key != "messages"})  # the schema


def test_gemini_gets_the_schema_and_its_reply_is_priced(model_server):
    response = {
        "candidates": [{"content": {"role": "model", "parts": [{"text": json.dumps(ANSWER)}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100},
    }
    verdict, body = ask(model_server, "gemini/gemini-2.5-flash", response)
    assert verdict.usage.cost > 0
    assert "percent" in json.dumps(body["generationConfig"])


def test_ollama_is_told_the_context_and_the_schema(model_server):
    response = {
        "model": "qwen3",
        "message": {"role": "assistant", "content": json.dumps(ANSWER)},
        "done": True,
        "prompt_eval_count": 1000,
        "eval_count": 100,
    }
    ask(model_server, "ollama_chat/qwen3", response)
    [body] = [body for body in model_server.requests if "messages" in body]
    assert body["options"]["num_ctx"] == 20_000
    assert body["format"]["required"] == ["q1"]


def test_vllm_gets_the_bare_model_name_and_has_no_price(model_server):
    verdict = attribute(planted(), "all-at-once", model="hosted_vllm/Qwen/Qwen3-8B", api_base=model_server.url)
    assert (verdict.step, verdict.usage.cost, model_server.requests[0]["model"]) == (4, None, "Qwen/Qwen3-8B")


def test_an_unlisted_model_can_be_declared_a_decision_model(model_server):
    settings = model_server.decision | {"model": "hosted_vllm/kev", "model_kind": "decision"}
    assert attribute(planted(), "all-at-once", **settings).step == 4
    assert "questions" in model_server.requests[0]
