from attribution import load_agent_log
from tests.fixtures.teams.scenario import TASK
from tests.readers.views import LOGS, column, said

CALL = {"type": "function_call", "call_id": "c1", "name": "count", "arguments": "{}"}


def message(role, *contents, kind="message"):
    return {"type": kind, "role": role, "author_name": None if role == "user" else "clerk", "contents": contents}


def text(words):
    return {"type": "text", "text": words}


def usage(tokens, **more):
    return {"type": "usage", "usage_details": {"input_token_count": tokens}, **more}


def test_a_recorded_session_and_its_response_have_the_same_steps():
    session, response = (load_agent_log(LOGS / "agent_framework" / f"{name}.json") for name in ("session", "response"))
    assert (session.format, session.task, said(session)[1:]) == ("agent_framework", TASK, said(response))
    assert [step.agent for step in session.steps if step.error] == ["exchange_rate"]
    assert (response.usage.input_tokens, response.usage.output_tokens) == (150, 30)


def test_a_thread_of_an_earlier_release(read):
    turns = {"user": "Count.", "assistant": "41."}
    messages = [message(who, text(words), kind="chat_message") for who, words in turns.items()]
    messages = [one | {"role": {"type": "role", "value": one["role"]}} for one in messages]
    run = read({"type": "agent_thread_state", "chat_message_store_state": {"messages": messages}})
    assert (said(run), column(run, "kind")) == ([("user", "Count."), ("clerk", "41.")], ["user", "agent"])


def test_streamed_updates_are_joined_and_a_running_total_counts_once(read):
    parts = [CALL | {"arguments": '{"shed"'}, {"type": "function_call", "arguments": ': "B"}'}, usage(50)]
    parts += [{"type": "function_result", "call_id": "c1", "result": "14"}]
    parts += [text("There "), text("are 41."), usage(120, merge_mode="replace")]
    run = read([message(None, part, kind="agent_response_update") for part in parts])
    assert said(run) == [("clerk", 'count({"shed": "B"})'), ("count", "14"), ("clerk", "There are 41.")]
    assert run.usage.input_tokens == 120


def test_an_error_is_one_and_a_request_for_approval_is_not(read):
    error = message("assistant", {"type": "error", "message": "Overloaded"})
    request = message("assistant", {"type": "function_approval_request", "id": "a", "function_call": CALL})
    run = read([message("user", text("Count.")), error, request])
    assert column(run, "error") == [None, "Overloaded", None, None]
    assert "waiting for a person" in run.steps[-1].text
