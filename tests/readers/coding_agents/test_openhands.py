from attribution import load_runs
from tests.readers.views import column, said


def test_openhands_v0_links_results_by_cause_and_nests_a_delegate(read):
    def action(name, source="agent", **arguments):
        return {"source": source, "action": name, "args": arguments, "message": "A caption"}

    def observation(name, cause, content="", **extras):
        return {"source": "agent", "observation": name, "cause": cause, "content": content, "extras": extras}

    events = [
        action("message", "user", content="Serve it."),
        observation("null", 0),
        action("run", command="serve", thought="Start it."),
        observation("run", 2, "Serving", metadata={"exit_code": -1}),
        action("delegate", agent="BrowsingAgent"),
        action("run", command="curl"),
        observation("run", 5, "refused", metadata={"exit_code": 7}),
        observation("delegate", 4, "It is down."),
        action("finish", final_thought="It is up."),
    ]
    run = read({"history": [event | {"id": n} for n, event in enumerate(events)], "report": {"resolved": False}})
    assert (run.format, run.task, run.outcome) == ("openhands", "Serve it.", "failed")
    assert column(run, "agent") == [
        "user",
        "assistant",
        "run",
        "assistant",
        "BrowsingAgent",
        "run",
        "delegate",
        "assistant",
    ]
    assert column(run, "parent") == [None, None, None, None, 3, 3, None, None]
    assert [(step.index, step.error) for step in run.steps if step.error] == [(5, "exit code 7")]
    assert run.steps[-1].content == "It is up."


def test_openhands_v1_events_are_typed(read):
    tool = {"tool_name": "terminal", "tool_call_id": "1"}
    events = [
        {"kind": "ConversationStateUpdateEvent", "key": "stats"},
        {"kind": "MessageEvent", "source": "user", "llm_message": {"content": [{"type": "text", "text": "Go."}]}},
        {"kind": "ActionEvent", "thought": [{"type": "text", "text": "Look."}], "action": {"command": "ls"}} | tool,
        {"kind": "ObservationEvent", "observation": {"content": "Denied", "is_error": True}} | tool,
        {"kind": "DreamEvent"},
        {"kind": "ConversationErrorEvent", "code": "MaxIterationsReached", "detail": "Too long"},
    ]
    run = read([{"source": "agent"} | event for event in events], "events.jsonl")
    assert said(run)[:3] == [
        ("user", "Go."),
        ("assistant", 'Look.\nterminal({"command": "ls"})'),
        ("terminal", "Denied"),
    ]
    assert column(run, "error")[2:] == ["Denied", "MaxIterationsReached: Too long"]
    assert run.warnings == ("A record of the unknown type 'DreamEvent' was left out.",)


def test_an_evaluation_gives_patches_reports_and_usage_and_keeps_a_run_that_never_started(read_all):
    response = {"model_response": {"id": "r", "model": "small", "usage": {"prompt_tokens": 7}}}
    action = {"source": "agent", "action": "run", "args": {"command": "ls"}, "tool_call_metadata": response}
    row = {"instruction": "Fix it.", "history": [action | {"id": 1}, action | {"id": 2}]}
    patched = {"git_patch": "diff", "report": {"resolved": False, "failed_apply_patch": True}}
    rows = [
        row | {"instance_id": "a", "test_result": patched, "metrics": {"accumulated_cost": 0.5}},
        row | {"instance_id": "b", "test_result": {}, "report": {"resolved": False, "error_eval": True}},
        row | {"instance_id": "c", "test_result": {}, "history": None, "error": "The runtime did not start."},
    ]
    failed, ungraded, unstarted = read_all(rows, "output.jsonl")
    assert (failed.outcome, failed.trajectory.final_answer, failed.checks[0].name) == ("failed", "diff", "patch")
    assert (failed.usage.input_tokens, failed.usage.cost, failed.steps[1].model) == (7, 0.5, "small")
    assert (ungraded.outcome, unstarted.task_id, unstarted.steps[-1].error) == ("unknown", "c", rows[2]["error"])


def test_a_conversations_folder_is_one_run(save):
    for number, source in enumerate(["user", "agent"]):
        event = {"kind": "MessageEvent", "source": source, "llm_message": {"content": source}, "llm_response_id": "r"}
        save(event, f"events/event-0000{number}-x.json")
    metrics = {"accumulated_cost": 0.5, "token_usages": [{"response_id": "r", "prompt_tokens": 7}]}
    [run] = load_runs(
        save({"id": "c", "agent": {}, "stats": {"usage_to_metrics": {"agent": metrics}}}, "base_state.json").parent
    )
    assert (run.source_id, run.steps[1].usage.input_tokens, run.usage.cost) == ("c", 7, 0.5)
