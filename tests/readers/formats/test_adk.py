from tests.readers.views import column


def event(author, text=None, **more):
    content = {"content": {"role": "model", "parts": [{"text": text, "newField": 1}]}} if text else {}
    return {"author": author, "invocationId": "i"} | content | more


def test_adk_leaves_out_state_changes_and_chunks_and_keeps_errors_and_branches(read):
    events = [
        event("model", actions={"stateDelta": {"time": 1}}),
        event("user", "Plan a trip."),
        event("hotels", "Inn", branch="both.hotels", partial=True),
        event("hotels", "Inn is free.", branch="both.hotels"),
        event("flights", branch="both.flights", errorCode="SAFETY", errorMessage="Blocked"),
        event("writer", "All booked."),
    ]
    run = read({"events": events})
    assert (run.format, column(run, "agent")) == ("adk", ["user", "hotels", "flights", "writer"])
    assert (column(run, "parent"), run.steps[2].error) == ([None, 0, 0, None], "SAFETY: Blocked")
    assert run.task == "Plan a trip."


def test_adk_hands_over_to_the_first_member_of_a_workflow(read):
    events = [event("lead", "Yours.", actions={"transferToAgent": "pipeline"}), event("first", "On it.")]
    assert read(events).steps[0].recipient == "first"
