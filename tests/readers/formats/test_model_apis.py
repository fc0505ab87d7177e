import json

import pytest

from tests.readers.views import column, said

USER = {"role": "user", "content": "Add 2 and 2."}


def calling(name, arguments="{}", id="c1"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(text, id="c1"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def request(messages, answer):
    return {"request": {"model": "m", "messages": messages}, "response": {"choices": [{"message": answer}]}}


def test_a_result_is_named_after_the_tool_that_was_called(read):
    run = read([USER, calling("add", '{"a": 2}'), result("4"), reply("4.")])
    assert run.format == "openai_chat"
    assert said(run)[1:] == [("assistant", 'add({"a": 2})'), ("add", "4"), ("assistant", "4.")]


def test_the_older_function_calls_are_read(read):
    call = {"role": "assistant", "function_call": {"name": "add", "arguments": "{}"}}
    run = read([USER, call, {"role": "function", "name": "add", "content": "4"}])
    assert (said(run)[1:], run.steps[2].kind) == ([("assistant", "add({})"), ("add", "4")], "tool")


@pytest.mark.parametrize(
    "log",
    [
        request([USER], reply("5.")),
        request([USER, reply("5.")], reply("5.")),
        {"messages": [USER], "response": "5."},
        {"messages": [USER], "response": json.dumps({"choices": [{"message": reply("5.")}]})},
    ],
)
def test_a_logged_request_ends_with_its_response(read, log):
    assert said(read(log))[1:] == [("assistant", "5.")]


def test_requests_that_send_their_history_again_are_one_run(read_all):
    history = [{"role": "system", "content": "Be brief."}, USER, calling("add"), result("4"), reply("4."), USER]
    other = request([{"role": "user", "content": "Something else."}], reply("No."))
    log = [request(history[:2], history[2]), other, request(history[:4], history[4]), request(history, reply("4."))]
    run, second = read_all(log, "log.jsonl")
    assert column(run, "text") == ["Be brief.", "Add 2 and 2.", "", "4", "4.", "Add 2 and 2.", "4."]
    assert (run.steps[4].saw.steps, run.steps[4].saw.system_prompt) == ((0, 1, 2, 3), "Be brief.")
    assert second.task == "Something else."


def test_a_request_that_failed_ends_its_run_with_the_error(read):
    failed = {"request": {"messages": [USER, calling("add"), result("4")]}, "error": "RateLimitError"}
    assert column(read([request([USER], calling("add")), failed]), "error") == [None, None, None, "RateLimitError"]


def test_a_handoff_names_the_agent_that_speaks_next(read):
    run = read([USER, calling("transfer_to_math"), result('{"assistant": "Math Agent"}'), reply("5.")])
    assert column(run, "agent") == ["user", "assistant", "transfer_to_math", "Math Agent"]
    assert run.steps[1].recipient == "Math Agent"


def test_a_transfer_of_money_is_no_handoff(read):
    run = read([USER, calling("transfer_to_savings", '{"amount": 5}'), result("Done."), reply("Moved.")])
    assert run.trajectory.agents == ("assistant",)
    assert not any(column(run, "recipient") + column(run, "purpose"))


def test_reasoning_is_kept_and_marked(read):
    assert (
        read([USER, reply("4.") | {"reasoning_content": "Easy."}]).steps[1].text == "[thinking] Easy. [/thinking]\n4."
    )


def item(kind, **fields):
    return {"type": kind} | fields


def test_the_items_of_one_response_are_one_step_and_results_join_on_the_call_id(read):
    run = read(
        [
            USER,
            item("reasoning", id="r", summary=[item("summary_text", text="Two sums.")]),
            item("function_call", id="x", call_id="1", name="add", arguments="{}"),
            item("function_call", id="y", call_id="2", name="check", arguments="{}"),
            item("function_call_output", call_id="2", output="fine"),
            item("function_call_output", call_id="1", output=[item("input_text", text="4")]),
            item("hologram"),
            item("hologram"),
        ]
    )
    assert run.format == "openai_responses"
    assert said(run)[1:] == [
        ("assistant", "[thinking] Two sums. [/thinking]\nadd({})\ncheck({})"),
        ("check", "fine"),
        ("add", "4"),
    ]
    assert run.warnings == ("A record of the unknown type 'hologram' was left out. (2 times)",)


def test_a_response_gives_its_input_its_hosted_tools_and_why_it_stopped(read):
    search = item("web_search_call", id="w", status="completed", action={"query": "sum"})
    response = {"object": "response", "output": [search], "incomplete_details": {"reason": "max_output_tokens"}}
    run = read({"request": {"input": "Add 2 and 2."}, "response": response})
    assert said(run)[:2] == [("user", "Add 2 and 2."), ("assistant", 'web_search({"query": "sum"})')]
    assert "max_output_tokens" in run.steps[2].error


def test_each_logged_reply_has_its_model_id_time_and_usage(read):
    def logged(id, messages, answer):
        response = {"id": id, "model": "m-1", "created": 1772359200, "choices": [{"message": answer}]}
        usage = {"prompt_tokens": 10, "completion_tokens": 2}
        return {"request": {"model": "m", "messages": messages}, "response": response | {"usage": usage}}

    run = read([logged("a", [USER], calling("add")), logged("b", [USER, calling("add"), result("4")], reply("4."))])
    assert (column(run, "source_id"), column(run, "model")) == ([None, "a", None, "b"], [None, "m-1", None, "m-1"])
    assert (run.usage.tokens, run.steps[3].usage.tokens, run.steps[3].timestamp.year) == (24, 12, 2026)


def test_only_the_first_choice_is_read_and_it_is_an_error_if_it_was_cut_off(read):
    choices = [{"index": 1, "message": reply("5.")}, {"index": 0, "message": reply("It"), "finish_reason": "length"}]
    run = read({"request": {"messages": [USER]}, "response": {"choices": choices}})
    assert (said(run)[1:], run.steps[1].error) == ([("assistant", "It")], "The reply was cut off at the token limit.")
    assert "first choice" in run.warnings[0]


def test_a_response_counts_once_and_has_the_results_of_the_tools_that_the_provider_ran(read):
    code = item("code_interpreter_call", id="c", status="completed", code="2+2", outputs=[item("logs", logs="4")])
    search = item("web_search_call", id="w", status="failed", action={"query": "sum"})
    output = [code, search, item("message", role="assistant", content=[item("output_text", text="4.")])]
    usage = {"input_tokens": 10, "output_tokens": 2}
    run = read([{"object": "response", "id": id, "model": "m", "output": output, "usage": usage} for id in "ab"])
    assert (said(run)[1], run.steps[3].error) == (("code_interpreter", "4"), "The tool failed.")
    assert (run.steps[4].source_id, run.steps[4].model, run.usage.tokens) == ("a", "m", 24)


def test_tau_bench_keeps_two_domains_tasks_of_one_number_apart(read_all):
    traj = [USER, calling("transfer_to_human_agents"), result("Transfer successful")]
    log = [
        {"task_id": 0, "reward": n, "info": {"task": {"instruction": f"Hidden {n}"}}, "traj": traj} for n in (0, 1.0)
    ]
    failed, passed = read_all(log)
    assert (failed.format, failed.outcome, passed.outcome) == ("tau_bench", "failed", "succeeded")
    assert failed.trajectory.task_key != passed.trajectory.task_key
    assert "Hidden" not in failed.trajectory.model_dump_json()


def test_a_command_that_codex_ran_has_its_exit_code_among_bare_items_too(read):
    output = item("function_call_output", call_id="1", output="Exit code: 2\nOutput:\nNo rule")
    run = read([item("function_call", call_id="1", name="shell", arguments='{"command": "make"}'), output])
    assert (run.format, run.steps[1].error) == ("openai_responses", "Exit code 2\nNo rule")


def test_a_first_line_with_only_the_sessions_id_and_times_is_no_step(read):
    header = {"id": "s", "createdAt": "2026-03-01T10:00:00Z", "updatedAt": "2026-03-01T10:05:00Z"}
    run = read([header, {"role": "user", "content": "Count."}, {"role": "assistant", "content": "12."}], "s.jsonl")
    assert (run.source_id, len(run.steps)) == ("s", 2)
