"""Parallel branches, whose steps are next to one another in the log but never saw each other, and rounds."""

from random import Random

import pytest

from attribution.core import ToolCall
from tests.evidence.runs import call, edges, evidence, result, say, signals, user

ONE_BY_ONE = [say("Lead", "Take the north.", "North"), say("Lead", "Take the south.", "South")], 0, 1
AT_ONCE = [say("Lead", "Ready."), say("Lead", "", tool_calls=[ToolCall(name="north"), ToolCall(name="south")])], 1, 1


@pytest.fixture(params=[ONE_BY_ONE, AT_ONCE], ids=["started one by one", "started at once"])
def in_parallel(request):
    """Puts the steps of North and of South, and the results that follow them, in branches of their own."""
    opening, north, south = request.param

    def arrange(*steps):
        placed, parent = [], None
        for agent, text, more in steps:
            parent = {"North": north, "South": south, "Lead": None}.get(agent, parent)
            placed.append((agent, text, more | {"parent": parent}))
        return [*opening, *placed]

    return arrange


def test_a_similar_value_in_another_branch_is_not_flagged_as_changed(in_parallel):
    steps = call("North", "rates"), result("rates", "Rooms: $186 per night"), say("South", "Rooms: $168 per night")
    assert (2, "changed") in signals(*steps)
    assert (4, "changed") not in signals(*in_parallel(*steps))


def test_another_branch_is_not_contradicted(in_parallel):
    steps = say("North", "The ferry terminal is closed."), say("South", "The ferry terminal is open.")
    assert signals(*steps) == [(1, "contradiction")]
    assert signals(*in_parallel(*steps)) == []


def test_success_in_one_branch_is_not_false_for_an_error_in_another(in_parallel):
    steps = call("North", "book"), result("book", "Error: no seats"), say("South", "All done.")
    assert (2, "false_success") in signals(*steps)
    assert signals(*in_parallel(*steps)) == [(3, "error")]


def test_an_error_is_not_repaired_in_another_branch(in_parallel):
    steps = call("North", "book"), result("book", "Error: no seats"), call("South", "book"), result("book", "Booked")
    assert evidence(*in_parallel(*steps)).repaired == {}


def test_a_false_success_is_seen_however_much_another_branch_says_between(in_parallel):
    between = [say("South", place) for place in ("bay", "hill", "town", "farm", "lake", "road")]
    steps = in_parallel(call("North", "book"), result("book", "Error: no seats"), *between, say("North", "All done."))
    assert signals(*steps) == [(3, "error"), (10, "false_success")]


def test_no_edge_joins_two_branches_but_both_lead_back(in_parallel):
    found = edges(
        *in_parallel(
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


def test_the_lead_agent_is_checked_against_what_its_branches_found(in_parallel):
    steps = in_parallel(call("North", "rates"), result("rates", "$186 per night"), say("Lead", "It is $168 per night."))
    assert (4, "changed") in signals(*steps)


def test_before_and_after_return_exactly_the_visible_steps():
    random = Random(0)
    steps = [say("Lead", "Go.", "A, B, C")]
    for index in range(1, 120):
        agent, text, more = say(random.choice("ABC"), "Working.", random.choice([None, None, "A, B"]))
        steps.append((agent, text, more | {"parent": random.choice([None, 0, 0, random.randrange(index)])}))
    run = evidence(*steps).run_index
    is_visible = run.branches.is_visible
    for step in range(120):
        before, after = ([found.index for found in look(step, 8)] for look in (run.before, run.after))
        assert before == [other for other in reversed(range(step)) if is_visible(other, step)][:8]
        assert after == [other for other in range(step + 1, 120) if is_visible(step, other)][:8]


def rounds(*steps):
    return [(found.first, found.last) for found in evidence(*steps).rounds]


def test_a_round_is_an_instruction_and_all_that_answers_it():
    steps = [
        user("Plan a day out."),
        say("Lead", "Find a museum.", "Scout"),
        call("Scout", "search"),
        result("search", "Clock museum"),
        say("Scout", "The clock museum.", "Lead"),
        say("Lead", "next: Writer", purpose="routing"),
        say("Lead", "Write it up.", "Writer"),
        say("Writer", "Visit the clocks.", "Lead"),
    ]
    assert rounds(*steps) == [(0, 4), (5, 7)]


def test_in_a_group_a_round_lasts_until_someone_speaks_again():
    assert rounds(*[say(agent, "Hm.") for agent in "ABCABCA"]) == [(0, 2), (3, 5), (6, 6)]


def test_an_agent_alone_has_a_round_for_each_call_and_its_report_joins_the_last():
    work = call("Scout", "search"), result("search", "Hits")
    assert rounds(*work, *work, say("Scout", "Found it.")) == [(0, 1), (2, 4)]


def test_each_message_from_the_user_starts_a_round():
    assert rounds(user("Hi."), say("Bot", "Hello."), user("Help."), say("Bot", "Yes.")) == [(0, 1), (2, 3)]
