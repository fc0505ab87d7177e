import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attribution.core import ToolCall
from attribution.figures.align_two_runs import align, describe, first_difference
from tests.support import trajectory

NOTE = "I should first see which of the rooms are free today"


def call(tool, arguments, result="Done."):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [("A", "", {"tool_calls": [ToolCall(name=tool, arguments=text)]}), (tool, result, {"kind": "tool"})]


def compared(left, right):
    pairs = align(trajectory(*left), trajectory(*right))
    place = first_difference(pairs)
    steps = None if place is None else [one and one.step.index for one in (pairs[place].left, pairs[place].right)]
    return steps, describe(pairs)


def test_greetings_spacing_and_notes_are_passed_over_for_the_argument_that_differs():
    left = [("A", "Hello!"), *call("find", '{"a":1,"b":2}'), *call("book", {"room": {"floor": 1, "beds": 2}})]
    right = [("A", "Good day."), ("A", "One moment."), *call("think", {"thought": NOTE}, "")]
    right += [*call("find", '{ "b": 2.0, "a": 1 }'), *call("book", {"room": {"floor": 3, "beds": 2}})]
    assert compared(left, right) == ([3, 6], "After 1 call in common, both call book, and differ in room.floor.")


@pytest.mark.parametrize(
    ("left", "right", "steps", "words"),
    [
        (call("a", {}) + call("b", {}), call("a", {}), [2, None], "only the run on the left calls b"),
        (call("a", {}), call("b", {}), [0, 0], "the run on the left calls a, where the other calls b"),
        (call("a", {"x": {}}), call("a", {"x": {"y": 1}}), [0, 0], "differ in x.y"),
        (call("a", {}) + call("b", {}), call("b", {}) + call("a", {}), [0, None], "on the left calls a earlier"),
        (call("mail", {"body": NOTE}), call("mail", {"body": f"{NOTE} too"}), None, "Only their words"),
        (call("sh", {"c": f"grep -r {NOTE}"}), call("sh", {"c": f"grep -l {NOTE}"}), [0, 0], "differ in c"),
        (call("sh", "ls a"), call("sh", "ls b"), [0, 0], "differ in input"),
        ([("A", "Hi"), *call("a", {})], call("a", {}), None, "Only their words"),
        ([("A", "Hi"), ("B", "It is 1,200.")], [("A", "Yo"), ("B", "1300")], [1, 1], "B gives a number"),
        ([("A", "Go"), ("B", "Done")], [("A", "Start"), ("C", "Hm"), ("B", "Done")], [None, 1], "message from C"),
        (call("a", {}), call("a", {}), None, "the same actions"),
    ],
)
def test_the_first_difference_is_in_what_was_done(left, right, steps, words):
    found, sentence = compared(left, right)
    assert (found, words in sentence) == (steps, True), sentence


def test_calls_in_another_order_give_way_to_a_call_that_differs():
    lookups = [call("get", {"id": number}) for number in (1, 2)]
    left, right = lookups[0] + lookups[1] + call("pay", {"sum": 5}), lookups[1] + lookups[0] + call("pay", {"sum": 6})
    assert compared(left, right)[0] == [4, 4]


def test_calls_made_at_once_match_the_same_calls_made_in_turn():
    together = [("A", "", {"tool_calls": [ToolCall(name="a"), ToolCall(name="b")]})]
    assert compared(together, call("a", {}) + call("b", {}))[0] is None


def test_long_runs_are_aligned_around_the_one_call_that_differs():
    left = [step for number in range(600) for step in call("get", {"id": number})]
    right = [("A", "Hello."), *left[:800], *call("get", {"id": -1}), *left[802:]]
    assert compared(left, right)[0] == [800, 801]


PARTS = [[("A", "x")], [("B", "x 1")], [("A", "")], call("a", {"n": 1}), call("a", {"n": 2}), call("b", {})]
STEPS = st.lists(st.sampled_from(PARTS), min_size=1, max_size=8).map(lambda parts: sum(parts, []))  # noqa: RUF017


@given(STEPS, STEPS)
def test_an_alignment_has_every_step_once_and_in_order(left, right):
    pairs = align(trajectory(*left), trajectory(*right))
    for actions, steps in (([pair.left for pair in pairs], left), ([pair.right for pair in pairs], right)):
        shown = [step for one in filter(None, actions) for step in (one.step, one.call and one.call.result) if step]
        assert [step.index for step in shown] == list(range(len(steps)))
    assert all(pair.relation == "same" for pair in pairs) == (left == right)
    assert describe(pairs)
