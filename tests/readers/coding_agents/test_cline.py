import json

from attribution import load_runs
from tests.readers.views import column, said

HISTORY = "tasks/17/api_conversation_history.json"


def user(*parts):
    parts = [*parts, "<environment_details>\nNo tabs\n</environment_details>"]
    return {"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


def assistant(content, **more):
    return {"role": "assistant", "content": content} | more


def shown(time, kind, text, type="say"):
    return {
        "ts": 1_800_000_000_000 + time,
        "type": type,
        type: kind,
        "text": text if isinstance(text, str) else json.dumps(text),
    }


def test_calls_written_as_xml_are_calls_and_the_users_words_are_the_users(read):
    run = read(
        [
            user("<task>\nBuild it.\n</task>"),
            assistant("<thinking>Try.</thinking>\n<execute_command>\n<command>make</command>\n</execute_command>"),
            user("[execute_command for 'make'] Result:", "Command failed with exit code 2.\nOutput:\nNo rule"),
            assistant("Hm."),
            user("[ERROR] You did not use a tool."),
            assistant("<attempt_completion>\n<result>\nBuilt.\n</result>\n</attempt_completion>"),
            user("[attempt_completion] Result:", "The user has feedback.\n<feedback>\nIt is not.\n</feedback>"),
        ]
    )
    assert (run.format, run.task) == ("cline", "Build it.")
    assert column(run, "agent") == ["user", "Cline", "execute_command", "Cline", "system", "Cline", "user"]
    assert run.steps[1].content == '[thinking] Try. [/thinking]\nexecute_command({"command": "make"})'
    assert (run.steps[2].call_id, run.steps[2].error) == (run.steps[1].tool_calls[0].id, "Exit code 2\nNo rule")
    assert column(run, "text")[-2:] == ["Built.", "It is not."]


def test_a_forks_search_with_no_match_is_no_error(read):
    call = {"type": "tool_use", "id": "1", "name": "execute_command", "input": {"command": "grep a b"}}
    output = "Command executed in terminal. Command execution was not successful.\nExit code: 1\nOutput:\n"
    result = {"type": "tool_result", "tool_use_id": "1", "content": output}
    for command, error in (("grep a b", None), ("false", "Exit code 1")):
        turns = [assistant([call | {"input": {"command": command}}]), user(result)]
        assert column(read([user("<user_message>Look.</user_message>"), *turns]), "error") == [None, None, error]


def test_a_tasks_folder_is_one_run_with_the_cost_and_error_that_were_shown(save):
    request = {"tokensIn": 5, "tokensOut": 2, "cacheReads": 10, "cost": 0.25}
    messages = [shown(0, "api_req_started", request), shown(1, "api_req_failed", "No credit", type="ask")]
    save(messages, "tasks/17/ui_messages.json")
    save([{"role": "user", "content": "Not a run."}], "state/taskHistory.json")
    [run] = load_runs(save([user("<task>Go.</task>"), assistant("Going.")], HISTORY).parents[2])
    assert (run.source_id, run.usage.input_tokens, run.steps[1].usage.cost) == ("17", 15, 0.25)
    assert run.steps[-1].error == "No credit"


def test_the_shown_messages_can_be_opened_by_themselves(read):
    messages = [
        shown(0, "task", "List."),
        shown(1, "command", "l"),
        shown(1, "command", "ls"),
        shown(2, "command_output", "a"),
    ]
    assert said(read(messages, "out.jsonl")) == [
        *[("user", "List."), ("Cline", 'execute_command({"command": "ls"})'), ("execute_command", "a")]
    ]


FAILED = [{"query": "make", "result": "No rule", "error": "Command exited with code 2", "success": False}]


def test_a_session_of_the_cli_has_its_subagents_and_costs(save):
    def session(*messages):
        return {"version": 1, "updated_at": "", "agent": "lead", "sessionId": "s", "messages": messages}

    def calls(name, **arguments):
        call = {"type": "tool_use", "id": name, "name": name, "input": arguments}
        return assistant([call], metrics={"inputTokens": 9, "cacheReadTokens": 4, "cost": 0.5}, modelInfo={"id": "m"})

    result = {"type": "tool_result", "tool_use_id": "run_commands", "content": FAILED}
    save(session(user("Make it."), calls("run_commands"), user(result)), "s/a.messages.json")
    main = session(user('<user_input mode="act">Build.</user_input>'), calls("spawn_agent", task="Make it."))
    [run] = load_runs(save(main, "s/s.messages.json").parent)
    assert (run.task, column(run, "agent")) == ("Build.", ["user", "Cline", "subagent", "run_commands"])
    assert (run.steps[3].error, run.usage.input_tokens, run.usage.cost) == ("Command exited with code 2", 18, 1)


def test_the_clis_events_are_read(read):
    tool = {"contentType": "tool", "toolName": "run_commands", "toolCallId": "1"}
    events = [
        {"type": "content_start", "contentType": "text", "text": "Buil"},
        {"type": "content_end", "contentType": "text", "text": "Building."},
        {"type": "content_start", "input": {"commands": ["make"]}} | tool,
        {"type": "content_end", "output": FAILED} | tool,
    ]
    end = {"type": "run_result", "finishReason": "max_iterations", "usage": {"totalCost": 0.5}}
    run = read([*({"type": "agent_event", "event": event} for event in events), end], "out.jsonl")
    assert (run.steps[0].text, run.outcome, run.usage.cost) == ("Building.", "failed", 0.5)
    assert column(run, "error") == [None, "Command exited with code 2", "The run ended: max_iterations"]


def test_attached_files_are_not_the_users_words(read):
    attached = 'Files attached by the user:\n\n<file_content path="birds.txt">\nstork\n</file_content>'
    assert column(read([user("<task>Count.</task>", attached), assistant("1.")], HISTORY), "kind")[1] == "system"


def test_the_clis_messages_are_known_without_the_sessions_other_fields(read):
    run = read({"messages": [{"role": "user", "content": '<user_input mode="act">Count.</user_input>', "ts": 0}]})
    assert (run.format, run.task) == ("cline", "Count.")


def test_the_clis_stream_gives_its_id_its_model_and_a_repeated_error_once(read):
    events = [
        {"type": "hook_event", "taskId": "t"},
        {"type": "agent_event", "event": {"type": "content_end", "contentType": "text", "text": "Counting."}},
        {"type": "agent_event", "event": {"type": "error", "error": {"message": "No credit"}}},
        {"type": "error", "message": "No credit"},
        {"type": "run_result", "finishReason": "error", "model": {"id": "m"}},
    ]
    run = read(events, "out.jsonl")
    assert said(run) == [("Cline", "Counting."), ("system", "No credit")]
    assert (run.source_id, column(run, "model")) == ("t", ["m", None])
