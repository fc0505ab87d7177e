from tests.readers.formats.views import column, said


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
