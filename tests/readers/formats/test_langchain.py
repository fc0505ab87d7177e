import json

import pytest

from attribution import load_agent_log
from tests.readers.views import LOGS, column, said

HUMAN = {"type": "human", "content": "Add 2 and 2.", "id": "1"}
AI = {"type": "ai", "content": "It is 5.", "id": "2"}


def test_a_constructor_is_known_by_its_class_and_a_call_is_read_once(read):
    def constructor(kind, **fields):
        return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", kind], "kwargs": fields}

    call = {"name": "add", "args": {"a": 2}, "id": "c"}
    twice = {"additional_kwargs": {"tool_calls": [{"id": "c", "function": {"name": "add", "arguments": "{}"}}]}}
    blocks = [{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 2}}]
    run = read(
        [
            constructor("HumanMessage", content="Add.", name="None"),
            constructor("AIMessage", content=blocks, tool_calls=[call], **twice),
            constructor("ToolMessage", content="Too big", tool_call_id="c", status="error"),
        ]
    )
    assert (run.format, said(run)) == (
        "langchain",
        [("user", "Add."), ("assistant", 'add({"a": 2})'), ("add", "Too big")],
    )
    assert run.steps[2].error == "Too big"


def test_output_that_a_graph_put_back_as_a_human_message_is_an_agents(read):
    run = read({"messages": [HUMAN, HUMAN | {"name": "coder"}, HUMAN | {"content": '{"answer": 5}'}, HUMAN]})
    assert column(run, "kind") == ["user", "agent", "agent", "user"]


def snapshot(step, values, next=(), **more):
    return {"values": values, "next": list(next), "metadata": {"step": step} | more.pop("metadata", {})} | more


def test_each_node_shows_what_it_changed():
    assert load_agent_log(LOGS / "langgraph/run.json").steps[6].text.endswith("450 EUR.\n\ntotal_eur = 450")


def test_parallel_nodes_are_branches_and_an_exception_belongs_to_its_node():
    run = load_agent_log(LOGS / "langgraph/parallel-crash.json")
    assert column(run, "parent") == [None, None, 1, 1, None]
    assert run.steps[1].recipient == "researcher, accountant"
    assert (run.steps[4].agent, run.steps[4].error) == ("writer", "TimeoutError('the rate service timed out')")


def test_a_state_without_messages_is_compared_with_the_one_before(read):
    states = [
        snapshot(-1, {}, ["__start__"]),
        snapshot(0, {"question": "Why?", "notes": []}, ["search"]),
        snapshot(1, {"question": "Why?", "notes": ["a"]}, ["search"]),
        snapshot(2, {"question": "Why?", "notes": ["a", "b"]}, ["check"]),
        snapshot(3, {"question": "Why?", "notes": ["a", "b"]}, ["write"]),
        snapshot(4, {"question": "Why?", "notes": ["a", "b"], "answer": "Because."}),
    ]
    run = read(states[::-1])
    assert (run.format, run.task) == ("langgraph", "Why?")
    assert said(run)[1:] == [
        *[("search", 'notes = ["a"]'), ("search", 'notes = ["b"]')],
        *[("check", "(no change to the state)"), ("write", "answer = Because.")],
    ]


def test_older_histories_name_their_writes_and_a_returned_history_is_not_repeated(read):
    after = snapshot(1, {"messages": [HUMAN, AI]}, metadata={"writes": {"solver": {"messages": [HUMAN, AI]}}})
    assert said(read([after, snapshot(0, {"messages": [HUMAN]}, ["x"])])) == [
        ("user", "Add 2 and 2."),
        ("solver", "It is 5."),
    ]


def test_messages_that_were_saved_with_str_are_read(read):
    human = "content='Add a=1 b=2.' additional_kwargs={} response_metadata={} id='1'"
    ai = "content='' additional_kwargs={} id='2' tool_calls=[{'name': 'add', 'args': {'a': 1}, 'id': 'c'}]"
    tool = "content='3' name='add' id='3' tool_call_id='c'"
    states = [
        snapshot(n, {"messages": [human, ai, tool][: n + 1]}, [node]) for n, node in enumerate(["solver", "tools", "x"])
    ]
    assert said(read(states)) == [("user", "Add a=1 b=2."), ("solver", 'add({"a": 1})'), ("add", "3")]


def test_only_the_newest_fork_of_a_thread_is_read(read):
    history = json.loads((LOGS / "langgraph/run.json").read_text("utf-8"))
    abandoned = history[0] | {"config": {"configurable": {"checkpoint_id": "0"}}}
    run = read([*history, abandoned])
    assert run.id == load_agent_log(LOGS / "langgraph/run.json").id
    assert "earlier fork" in run.warnings[0]


def test_a_stream_of_updates_names_its_nodes(read):
    run = read([{"solver": {"messages": [AI]}}, {"router": {"next": "end"}}], "updates.jsonl")
    assert said(run) == [("solver", "It is 5."), ("router", "next = end")]


@pytest.mark.parametrize("prefix", [lambda chunk: [["team:1"], chunk], lambda chunk: ["updates", chunk]])
def test_a_stream_may_put_a_namespace_or_mode_before_each_update(read, prefix):
    updates = [{node: {"messages": [{"type": "ai", "content": f"By {node}."}]}} for node in ("finder", "booker")]
    stream = [*map(prefix, updates), ["values", {"messages": [], "room": "Birch"}]]
    assert said(read(stream, "stream.jsonl")) == [("finder", "By finder."), ("booker", "By booker.")]


def test_pretty_printed_messages_keep_their_names_calls_and_the_crash_after_them(read):
    printed = [
        ("Human", "\nBook a room."),
        (
            "Ai",
            "Name: booker\n\nLooking.\nTool Calls:\n  find (c1)\n Call ID: c1\n  Args:\n    seats: 8\n    note: a\nb",
        ),
        ("Tool", "Name: find\n\nError: no rooms"),
        ("Ai", "Name: booker\n\nIt is booked.\nTraceback (most recent call last):\n  File x\nKeyError: 'room'"),
    ]
    run = read("".join(f"{f' {kind} Message '.center(80, '=')}\n{body}\n" for kind, body in printed), "run.txt")
    assert said(run)[:4] == [
        ("user", "Book a room."),
        ("booker", 'Looking.\nfind({"seats": "8", "note": "a\\nb"})'),
        ("find", "Error: no rooms"),
        ("booker", "It is booked."),
    ]
    assert [step.error for step in run.steps[2:]] == ["Error: no rooms", None, "KeyError: 'room'"]
    assert (run.format, run.task, run.steps[2].call_id) == ("langchain_console", "Book a room.", "c1")
