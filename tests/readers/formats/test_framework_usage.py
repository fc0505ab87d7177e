"""What the frameworks' logs say of tokens, models, replies that were cut short, and runs that wait."""

import pytest

from attribution import load_agent_log
from tests.readers.views import LOGS, column, said

CUT = "The reply was cut off at the token limit."


def adk_event(invocation, author, *parts, **more):
    return {"invocationId": invocation, "author": author, "content": {"parts": parts}, **more}


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        *((f"agentchat/{name}", 5) for name in ("run.json", "state.json", "console.txt")),
        *((f"langgraph/{name}", 5) for name in ("run.json", "messages.json", "messages-constructors.json")),
        ("pydantic_ai/team.json", 5),
        ("smolagents/run.json", 6),
    ],
)
def test_each_recorded_call_counts_once(name, calls):
    run = load_agent_log(LOGS / name)
    assert [step.usage.tokens for step in run.steps if step.usage] == [60] * calls
    assert (run.usage.input_tokens, run.usage.output_tokens) == (50 * calls, 10 * calls)


@pytest.mark.parametrize(
    "log",
    [
        [{"type": "ai", "content": "It is", "response_metadata": {"stop_reason": "max_tokens", "model": "m"}}],
        [adk_event("i1", "clerk", {"text": "It is"}, finishReason="MAX_TOKENS", modelVersion="m")],
        [
            {
                "kind": "response",
                "parts": [{"part_kind": "text", "content": "It is"}],
                "finish_reason": "length",
                "model_name": "m",
            }
        ],
        [
            {
                "type": "llm_call_completed",
                "agent_role": "clerk",
                "response": "It is",
                "finish_reason": "length",
                "model": "m",
            }
        ],
        [
            {
                "step_number": 1,
                "model_output": "It is",
                "model_output_message": {"raw": {"model": "m", "choices": [{"finish_reason": "length"}]}},
            }
        ],
        [
            {
                "agent": "clerk",
                "response": {
                    "model": "m",
                    "choices": [
                        {"message": {"content": "It is"}, "finish_reason": "length"},
                        {"message": {"content": "No"}},
                    ],
                },
            }
        ],
    ],
    ids=["langchain", "adk", "pydantic-ai", "crewai", "smolagents", "plain"],
)
def test_a_reply_cut_at_the_token_limit_is_an_error(read, log):
    assert [(step.text, step.error, step.model) for step in read(log).steps] == [("It is", CUT, "m")]


def test_an_ag2_result_has_the_tokens_and_cost_of_all_its_models(read):
    spent = {"cost": 0.25, "prompt_tokens": 50, "completion_tokens": 10}
    cost = {"usage_including_cached_inference": {"total_cost": 0.5, "large": spent, "small": spent}}
    run = read({"chat_history": [{"role": "user", "name": "clerk", "content": "41."}], "cost": cost})
    assert (run.usage.tokens, run.usage.cost) == (120, 0.5)


def test_a_rewound_adk_turn_is_left_out_but_its_tokens_count(read):
    tokens = {"usageMetadata": {"promptTokenCount": 50, "candidatesTokenCount": 6, "thoughtsTokenCount": 4}}
    events = [
        adk_event("i1", "user", {"text": "Count shed A."}),
        adk_event("i1", "clerk", {"text": "9."}, **tokens),
        adk_event("i2", "user", actions={"rewindBeforeInvocationId": "i1"}),
        adk_event("i3", "user", {"text": "Count shed B."}),
        adk_event("i3", "clerk", {"text": "4"}, partial=True, **tokens),
        adk_event("i3", "clerk", {"text": "41."}, **tokens),
    ]
    run = read({"events": events})
    assert (said(run), run.usage.tokens) == ([("user", "Count shed B."), ("clerk", "41.")], 120)
    assert "rewound" in run.warnings[0]


def test_an_adk_nodes_output_is_its_step(read):
    run = read([adk_event("i1", "flow", output={"crates": 14}, nodeInfo={"path": "flow@1/count@1"})])
    assert said(run) == [("count", '{"crates": 14}')]


def test_an_adk_confirmation_waits_without_an_error(read):
    held = {"id": "c1", "name": "pay", "response": {"error": "This tool call requires confirmation, please approve."}}
    events = [
        adk_event("i1", "clerk", {"functionCall": {"id": "c1", "name": "pay"}}),
        adk_event("i1", "clerk", {"functionCall": {"id": "c2", "name": "adk_request_confirmation"}}),
        adk_event("i1", "clerk", {"functionResponse": held}),
    ]
    run = read(events)
    assert column(run, "error") == [None] * 4
    assert "waiting" in run.steps[-1].text


@pytest.mark.parametrize("as_stream", [True, False])
def test_a_langgraph_interrupt_waits_without_an_error(read, as_stream):
    state, interrupt = {"messages": [{"type": "ai", "content": "I will pay."}]}, {"__interrupt__": [{"value": "Pay?"}]}
    last = read([{"clerk": state}, interrupt] if as_stream else state | interrupt).steps[-1]
    assert (last.agent, last.text, last.error) == ("system", "The graph is waiting for input: Pay?", None)


def test_langchain_chunks_are_one_reply(read):
    parts = [
        {"content": "I will ", "usage_metadata": {"input_tokens": 50, "output_tokens": 1}},
        {"content": "count.", "tool_call_chunks": [{"index": 0, "id": "c1", "name": "count", "args": '{"shed"'}]},
        {"content": "", "tool_call_chunks": [{"index": 0, "args": ': "B"}'}], "usage_metadata": {"output_tokens": 9}},
    ]
    run = read([{"type": "AIMessageChunk", "id": "m1"} | part for part in parts])
    assert (said(run), run.usage.tokens) == ([("assistant", 'I will count.\ncount({"shed": "B"})')], 60)


@pytest.mark.parametrize("name", ["agentchat/console.txt", "ag2/console.txt", "crewai/log.txt"])
def test_console_output_that_stops_mid_sentence_is_cut_off(read, name):
    text = (LOGS / name).read_text("utf-8")
    run = read(text[: text.rindex("converted it") + 9], "log.txt")
    assert run.trajectory.cut_off
    assert "cut off" in run.warnings[0]
