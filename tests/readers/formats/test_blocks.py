"""One exchange, as each SDK spells its messages."""

import json

import pytest

from tests.readers.logs import one_run
from tests.readers.views import said

SEATS = {"seats": 8}
ASKED, BOOKED = {"role": "user", "content": "Book a room."}, {"role": "assistant", "content": "It is booked."}
CALL = {"id": "c1", "function": {"name": "find", "arguments": json.dumps(SEATS)}}
VERCEL = {"toolCallId": "c1", "toolName": "find"}
ANSWER = {"type": "text", "text": "It is booked."}


def turn(call, result, key="content"):
    return [{"role": "assistant", key: [call]}, {"role": "tool", key: [result]}, BOOKED]


REPLIES = {
    "Vercel's model messages": turn(
        VERCEL | {"type": "tool-call", "input": SEATS},
        VERCEL | {"type": "tool-result", "output": {"type": "text", "value": "Birch"}},
    ),
    "Vercel's UI messages": [
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                {
                    "type": "tool-find",
                    "toolCallId": "c1",
                    "state": "output-available",
                    "input": SEATS,
                    "output": "Birch",
                },
                {"type": "step-start"},
                ANSWER,
            ],
        }
    ],
    "Vercel's older UI messages": [
        BOOKED
        | {
            "parts": [
                {"type": "tool-invocation", "toolInvocation": VERCEL | {"args": SEATS, "result": "Birch"}},
                ANSWER,
            ]
        }
    ],
    "Haystack": turn(
        {"tool_call": {"tool_name": "find", "arguments": SEATS, "id": "c1"}},
        {"tool_call_result": {"result": "Birch", "origin": {"tool_name": "find", "id": "c1"}, "error": False}},
    ),
    "Semantic Kernel": turn(
        {"content_type": "function_call", "id": "c1", "name": "find", "arguments": SEATS},
        {"content_type": "function_result", "id": "c1", "name": "find", "result": "Birch"},
        key="items",
    ),
    "Microsoft Agent Framework": [
        message | {"role": {"type": "role", "value": message["role"]}, "author_name": "assistant"}
        for message in turn(
            {"type": "function_call", "call_id": "c1", "name": "find", "arguments": SEATS},
            {"type": "function_result", "call_id": "c1", "result": "Birch"},
            key="contents",
        )
    ],
    "LlamaIndex": [
        {"role": "MessageRole.ASSISTANT", "blocks": [], "additional_kwargs": {"tool_calls": [CALL]}},
        {"role": "MessageRole.TOOL", "blocks": [{"block_type": "text", "text": "Birch"}]},
        {"role": "MessageRole.ASSISTANT", "blocks": [{"block_type": "text", "text": "It is booked."}]},
    ],
    "Ollama": [
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "find", "arguments": SEATS}}]},
        {"role": "tool", "tool_name": "find", "content": "Birch"},
        BOOKED,
    ],
    "calls in a string, and a thread's text": [
        {"role": "assistant", "tool_calls": json.dumps([CALL])},
        {"role": "tool", "tool_call_id": "c1", "content": "Birch"},
        {"role": "assistant", "content": [{"type": "text", "text": {"value": "It is booked.", "annotations": []}}]},
    ],
}


@pytest.mark.parametrize("sdk", REPLIES)
def test_each_sdks_messages_give_the_call_its_result_and_the_answer_in_order(sdk):
    run = one_run(json.dumps([ASKED, *REPLIES[sdk]]))
    assert said(run)[1:] == [("assistant", 'find({"seats": 8})'), ("find", "Birch"), ("assistant", "It is booked.")]
    assert ([step.kind for step in run.steps], run.warnings) == (["user", "agent", "tool", "agent"], ())


def test_a_tool_that_failed_in_vercels_sdk_has_its_error():
    part = {"type": "tool-find", "toolCallId": "c1", "state": "output-error", "input": SEATS, "errorText": "Timed out"}
    result = VERCEL | {"type": "tool-result", "output": {"type": "error-text", "value": "Timed out"}}
    for message in ({"role": "assistant", "parts": [part]}, {"role": "tool", "content": [result]}):
        assert one_run(json.dumps([ASKED, message])).steps[-1].error == "Timed out"


def test_bedrocks_reasoning_is_a_thought_without_its_signature():
    block = {"reasoningContent": {"reasoningText": {"text": "Look first.", "signature": "c2ln"}}}
    run = one_run(json.dumps([ASKED, {"role": "assistant", "content": [block]}]))
    assert run.steps[1].text == "[thinking] Look first. [/thinking]"
