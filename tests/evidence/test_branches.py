"""Steps of parallel branches stand next to one another in the log, but neither saw the other."""

from random import Random

import pytest

from attribution.core import ToolCall
from tests.evidence.scenes import call, edges, evidence, result, say, signals

ONE_BY_ONE = [say("Lead", "Take the north.", "North"), say("Lead", "Take the south.", "South")], 0, 1
AT_ONCE = [say("Lead", "Ready."), say("Lead", "", tool_calls=[ToolCall(name="north"), ToolCall(name="south")])], 1, 1


@pytest.fixture(params=[ONE_BY_ONE, AT_ONCE], ids=["started one by one", "started at once"])
def side_by_side(request):
    """Puts the steps of North and of South, and the results that follow them, in branches of their own."""
    opening, north, south = request.param

    def arrange(*steps):
        placed, parent = [], None
        for agent, text, more in steps:
            parent = {"North": north, "South": south, "Lead": None}.get(agent, parent)
            placed.append((agent, text, more | {"parent": parent}))
        return [*opening, *placed]

    return arrange


def test_a_like_value_in_another_branch_is_not_changed(side_by_side):
    steps = call("North", "rates"), result("rates", "Rooms: $186 per night"), say("South", "Rooms: $168 per night")
    assert (2, "changed") in signals(*steps)
    assert (4, "changed") not in signals(*side_by_side(*steps))


def test_another_branch_is_not_contradicted(side_by_side):
    steps = say("North", "The ferry terminal is closed."), say("South", "The ferry terminal is open.")
    assert signals(*steps) == [(1, "contradiction")]
    assert signals(*side_by_side(*steps)) == []


def test_success_in_one_branch_is_not_false_for_an_error_in_another(side_by_side):
    steps = call("North", "book"), result("book", "Error: no seats"), say("South", "All done.")
    assert (2, "false_success") in signals(*steps)
    assert signals(*side_by_side(*steps)) == [(3, "error")]


def test_an_error_is_not_repaired_in_another_branch(side_by_side):
    steps = call("North", "book"), result("book", "Error: no seats"), call("South", "book"), result("book", "Booked")
    assert evidence(*side_by_side(*steps)).repaired == {}


def test_a_false_success_is_seen_however_much_another_branch_says_between(side_by_side):
    between = [say("South", place) for place in ("bay", "hill", "town", "farm", "lake", "road")]
    steps = side_by_side(call("North", "book"), result("book", "Error: no seats"), *between, say("North", "All done."))
    assert signals(*steps) == [(3, "error"), (10, "false_success")]


def test_no_edge_joins_two_branches_but_both_lead_back(side_by_side):
    found = edges(
        *side_by_side(
            call("North", "fares"),
            result("fares", "Fare: $245"),
            call("South", "fares"),
            result("fares", "Fare: $245, tax $13.50"),
            say("North", "The fare is $245."),
            say("South", "The fare is $245 and $13.50."),
            say("Lead", "Both are in."),
        )
    )
    north, south = {2, 3, 6}, {4, 5, 7}
    assert not [pair for pair in found if north & set(pair) and south & set(pair)]
    assert {(6, 3), (7, 5), (8, 6), (8, 7)} <= set(found)


def test_a_branch_that_starts_late_has_still_answered():
    work = [say("North", word, parent=0) for word in ("Bay", "Hill", "Town", "Farm", "Lake", "Road", "Wood")]
    assert signals(*ONE_BY_ONE[0], *work, say("South", "Nothing here.", parent=1)) == []


def test_the_lead_is_held_to_what_its_branches_found(side_by_side):
    steps = side_by_side(
        call("North", "rates"), result("rates", "$186 per night"), say("Lead", "It is $168 per night.")
    )
    assert (4, "changed") in signals(*steps)


def test_a_look_back_or_ahead_finds_just_the_steps_that_are_in_reach():
    random = Random(0)
    steps = [say("Lead", "Go.", "A, B, C")]
    for index in range(1, 120):
        agent, text, more = say(random.choice("ABC"), "Working.", random.choice([None, None, "A, B"]))
        steps.append((agent, text, more | {"parent": random.choice([None, 0, 0, random.randrange(index)])}))
    reading = evidence(*steps).reading
    reaches = reading.branches.reaches
    for step in range(120):
        before, after = ([found.index for found in look(step, 8)] for look in (reading.before, reading.after))
        assert before == [other for other in reversed(range(step)) if reaches(other, step)][:8]
        assert after == [other for other in range(step + 1, 120) if reaches(step, other)][:8]
