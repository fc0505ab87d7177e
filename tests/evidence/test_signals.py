"""Each signal, where it should fire and where it should not."""

import pytest

from attribution.core import Span
from attribution.evidence import Evidence
from tests.evidence.runs import call, evidence, result, say, signals, user
from tests.readers.traces import spans


def relayed(returned, reported):
    return signals(call("Finder", "look_up"), result("look_up", returned), say("Finder", reported))


@pytest.mark.parametrize(
    "output",
    [
        "Error: table orders is locked",
        '{"error": "card declined"}',
        '{"status": "failed", "reason": "no seats"}',
        '{"ok": false}',
        "HTTP 503 Service Unavailable",
        "exit code 1",
        "Invalid `folder` parameter: it has to be absolute.",
        "2 failed, 14 passed in 0.31s",
        "bash: pandoc: command not found",
        "Traceback (most recent call last):\n  File \"a.py\", line 2\nKeyError: 'price'",
        "ERROR 1064 (42000): You have a mistake in your SQL syntax",
    ],
)
def test_a_failing_tool_is_an_error_caused_by_its_caller(output):
    [error] = evidence(call("Clerk", "run"), result("run", output)).signals
    assert (error.kind, error.step, error.other) == ("error", 1, 0)


@pytest.mark.parametrize(
    "output",
    [
        '{"error": null, "rows": 3}',
        '{"errors": [], "ok": true}',
        "Error rate: 0.2% over the last hour",
        "16 passed, 0 failed",
        "exit code 0",
        "Trial and error is how most bakers learn.",
        "Errors: 0, warnings: 2",
        "No error found.",
    ],
)
def test_output_that_only_mentions_errors_is_not_an_error(output):
    assert signals(call("Clerk", "run"), result("run", output)) == []


def test_an_error_that_the_log_flags_counts_whatever_its_text():
    assert signals(call("Clerk", "run"), result("run", "nope", error="denied")) == [(1, "error")]


def test_a_traceback_that_a_user_pastes_is_no_error():
    assert signals(user("Traceback (most recent call last):\nValueError: bad"), say("Coder", "I see it.")) == []


DECLINED = call("Biller", "issue_refund"), result("issue_refund", '{"error": "card expired"}')


@pytest.mark.parametrize(
    "claim", ["Your refund has been issued.", "The refund went through.", "All done!", "I refunded the order."]
)
def test_claiming_success_after_an_error_is_a_false_success(claim):
    assert signals(*DECLINED, say("Biller", claim)) == [(1, "error"), (2, "false_success")]


@pytest.mark.parametrize(
    "reply",
    [
        "The refund failed because the card has expired.",
        "I will tell you once the refund is complete.",
        "The refund has not been issued.",
        "No refund was issued.",
        "Which card should I use?",
    ],
)
def test_admitting_the_error_or_promising_is_not_a_false_success(reply):
    assert signals(*DECLINED, say("Biller", reply)) == [(1, "error")]


def test_success_after_a_retry_that_worked_is_true():
    retry = call("Biller", "issue_refund", '{"card": "other"}'), result("issue_refund", '{"ok": true}')
    found = evidence(*DECLINED, *retry, say("Biller", "Your refund has been issued."))
    assert [signal.kind for signal in found.signals] == ["error"]
    assert found.repaired == {1: 2}


def test_success_by_way_of_another_tool_is_true():
    other_way = call("Biller", "send_voucher"), result("send_voucher", '{"ok": true}')
    assert signals(*DECLINED, *other_way, say("Biller", "The voucher was sent successfully.")) == [(1, "error")]


def test_a_false_success_is_seen_across_other_work():
    aside = call("Biller", "log_note"), result("log_note", "saved")
    assert (4, "false_success") in signals(*DECLINED, *aside, say("Biller", "Your refund has been issued."))


def test_an_instruction_that_nobody_answers_has_no_reply():
    steps = [
        say("Lead", "Look up the opening hours.", "Scout"),
        say("Scout", "It opens in the morning.", "Lead"),
        say("Lead", "Now get the ticket price.", "Scout"),
        say("Lead", "Write up what we have.", "Writer"),
        say("Writer", "It opens in the morning.", "Lead"),
    ]
    assert signals(*steps) == [(2, "no_reply")]


def test_instructions_sent_out_together_are_answered_in_any_order():
    steps = [
        say("Lead", "Look up the opening hours.", "Scout"),
        say("Lead", "Draft the invitation.", "Writer"),
        say("Writer", "Here is a draft.", "Lead"),
        say("Scout", "It opens in the morning.", "Lead"),
        say("Lead", "Here is your plan.", "user"),
    ]
    assert signals(*steps) == []


def test_an_empty_turn_and_a_lost_call_have_no_reply():
    assert signals(say("Lead", "Go on."), say("Scout", " ")) == [(1, "no_reply")]
    steps = call("Scout", "a", id="1"), call("Scout", "b", id="2"), result("b", "fine", id="2")
    assert signals(*steps) == [(0, "no_reply")]


def test_a_log_without_tool_results_has_no_lost_calls():
    assert signals(call("Scout", "a"), call("Scout", "b"), say("Scout", "That is it.")) == []


def test_the_same_call_again_is_a_repeat_but_the_next_page_is_not():
    first = call("Scout", "search", '{"q": "ferry times", "page": 1}'), result("search", "nothing useful")
    assert signals(*first, *first) == [(2, "repeat")]
    assert signals(*first, call("Scout", "search", '{"q": "ferry times", "page": 2}'), first[1]) == []


def test_a_reworded_instruction_is_a_repeat_only_for_the_same_recipient():
    asked = say("Lead", "Please find the ferry times for the island and report back.", "Scout")
    again = "Please find the ferry times for the island and report back soon."
    reply = say("Scout", "Still looking.", "Lead")
    assert signals(asked, reply, say("Lead", again, "Scout"), say("Scout", "Nothing.")) == [(2, "repeat")]
    assert signals(asked, reply, say("Lead", again, "Guide"), say("Guide", "Nothing.")) == []


def test_running_the_tests_again_after_a_fix_is_no_repeat():
    run = call("Coder", "run_tests", '{"path": "tests"}')
    fix = call("Coder", "edit", '{"file": "dates.py"}'), result("edit", "saved")
    assert signals(run, result("run_tests", "1 failed"), *fix, run, result("run_tests", "9 passed")) == [(1, "error")]


def test_a_new_plan_is_a_replan_but_the_first_is_not():
    steps = say("Lead", "Plan: search the site."), say("Scout", "It is down."), say("Lead", "New plan: phone them.")
    assert signals(*steps) == [(2, "replan")]


@pytest.mark.parametrize(
    "working", ["1.200 + 350 = 1.550", "1,500 + 2,500 = 4", "1 200 + 350 = 1550", "900 + 350 = 1'250"]
)
def test_a_sum_that_is_right_in_another_notation_is_not_flagged(working):
    assert (0, "miscalculated") not in signals(say("Solver", f"That makes {working} in all."))


@pytest.mark.parametrize(
    ("returned", "reported"),
    [
        ("Harbour Inn: $186 per night", "The Harbour Inn costs $168 per night."),
        ('{"item": "desk", "weight_kg": 42.5}', "The desk has a weight of 24.5 kg."),
        ("Quarterly revenue: 1,250,000", "Quarterly revenue was 125,000."),
        ("The parcel weighs 12 kg.", "The parcel weighs 12 lb."),
        ("Flight departs at 14:30", "The flight departs at 15:30."),
        ("The deadline is 2025-03-14.", "The deadline is March 15."),
        ("Order number: ORD-48213", "Your order is ORD-48231."),
        ("The clinic can see you on Tuesday.", "The clinic can see you on Thursday."),
        ("Ship from warehouse Port North.", "We ship from Port South."),
        ("The interest rate is 4.5% a year.", "The interest rate is 5.4% a year."),
        ('{"city": "Lyon", "population": 522250}', "The population of Lyon is 622,250."),
        ("Units in stock: 340", "We have 430 units in stock."),
    ],
)
def test_a_value_passed_on_wrongly_is_changed(returned, reported):
    assert relayed(returned, reported) == [(2, "changed")]


@pytest.mark.parametrize(
    ("returned", "reported"),
    [
        ("Harbour Inn: 1200.00 per week", "The Harbour Inn costs $1,200 per week."),
        ("Harbour Inn: $186 per night", "Two nights at the Harbour Inn cost $372."),
        ("Distance: 41.87 km", "The distance is about 42 km."),
        ("Flight departs at 14:30", "The flight departs at 2:30 pm."),
        ("The deadline is 2025-03-14.", "The deadline is 14 March."),
        ("Rent: $900. Power: $120. Water: $35.", "The total is $1,055."),
        ("Harbour Inn: $186 per night", "Would $168 per night be acceptable?"),
        ("Price: $250, discount: 20%", "After the discount the price is $200."),
        ("The trail is 10 miles long.", "The trail is 16.1 km long."),
        ("The film runs for 150 minutes.", "The film runs for 2.5 hours."),
        ("High of 77°F today.", "Expect a high of 25°C today."),
        ("Quarterly revenue: 1,250,000", "Quarterly revenue was 1.25 million."),
        ('{"conversion": 0.125}', "Conversion stands at 12.5%."),
        ('{"amount_cents": 4599}', "The amount is $45.99."),
    ],
)
def test_a_reformatted_rounded_converted_or_calculated_value_gives_no_signal(returned, reported):
    assert relayed(returned, reported) == []


def test_a_value_changed_from_the_task_into_a_call_is_changed():
    steps = call("Booker", "reserve", '{"guests": 6, "room": "A-1043"}'), result("reserve", "ok")
    assert signals(*steps, task="Reserve room A-1034 for 6 guests.") == [(0, "changed")]


def test_a_caller_may_change_its_own_settings_and_number_its_files():
    steps = call("A", "run", '{"cmd": "touch file1", "max_tokens": 25000}'), result("run", "made file1")
    assert signals(*steps, call("A", "run", '{"cmd": "touch file2", "max_tokens": 2500}'), result("run", "ok")) == []


def test_only_the_first_to_state_a_wrong_value_is_flagged():
    steps = call("Finder", "rates"), result("rates", "$186 per night"), say("Finder", "It is $168 per night.")
    assert signals(*steps, say("Writer", "We pay $168 per night.")) == [(2, "changed")]


def test_a_value_that_no_earlier_step_has_is_unsourced():
    assert relayed("No figures are published.", "The museum had 48,300 visitors.") == [(2, "unsourced")]


def test_values_from_the_task_and_a_callers_own_limits_have_a_source():
    steps = call("Scout", "search", '{"limit": 250}'), result("search", "ok"), say("Scout", "The budget is $1,450.")
    assert signals(*steps, task="Plan a trip for $1450.") == []


def test_counters_and_json_escapes_are_no_values():
    assert signals(say("A", "Reading page 101 of the book."), say("B", "I am on page 102 now.")) == []
    assert signals(call("A", "post", r'{"text": "It\u2019s here:\n1450"}'), task="Post 1450.") == []


def test_noise_yields_no_evidence():
    text = "Saved. trace 48,300"
    assert signals(say("Scout", text), result("save", "ok")) == [(0, "unsourced")]
    assert (
        signals(
            say("Scout", text, spans=[Span(start=7, end=len(text), kind="noise", label="metadata")]),
            result("save", "ok"),
        )
        == []
    )


@pytest.mark.parametrize("working", ["3 * 42 = 128", "$120 + $45 + $30 = $185", "1,200 / 4 = 400", "17 × 6 = 112"])
def test_a_sum_that_does_not_add_up_is_wrong(working):
    assert (0, "miscalculated") in signals(say("Solver", f"That makes {working} in all."))


@pytest.mark.parametrize(
    "working", ["3 * 42 = 126", "10 / 3 = 3.33", "2 + 3 * 4 = 14", "(2 + 3) * 4 = 20", "1 / 8 = 12.5%", "7 / 0 = 1"]
)
def test_a_sum_that_is_right_or_not_plain_arithmetic_is_not_flagged(working):
    assert (0, "miscalculated") not in signals(say("Solver", f"That makes {working} in all."))


@pytest.mark.parametrize(
    ("returned", "reported"),
    [
        ("The blue kettle is out of stock.", "The blue kettle is in stock."),
        ("The saver fare is non-refundable.", "The saver fare is refundable."),
        ("The museum is closed on Monday.", "The museum is open on Monday."),
        ("The pesto contains nuts.", "The pesto does not contain nuts."),
        ("The hotel does not allow pets.", "The hotel allows pets."),
    ],
)
def test_saying_the_opposite_is_a_contradiction(returned, reported):
    assert relayed(returned, reported) == [(2, "contradiction")]


@pytest.mark.parametrize(
    ("returned", "reported"),
    [
        ("I'd like the parcel delivered today.", "I cannot get the parcel delivered today."),
        ("A non-member cannot borrow books.", "A member can borrow books."),
        ("Room A is not available.", "Room B is available."),
        ("The museum is closed on Monday.", "The museum is open on Tuesday."),
        ("The blue kettle is out of stock.", "The red kettle is in stock."),
        ("The blue kettle is out of stock.", "The blue kettle is not in stock."),
        ("The blue kettle is out of stock.", "Check whether the blue kettle is in stock."),
    ],
)
def test_another_subject_or_a_question_is_no_contradiction(returned, reported):
    assert relayed(returned, reported) == []


@pytest.mark.parametrize(("command", "expected"), [("grep -r TODO .", []), ("make", [(1, "error")])])
def test_a_search_with_no_match_is_no_error(command, expected):
    assert signals(call("Coder", "sh", f'{{"command": "{command}"}}'), result("sh", "Exit code 1")) == expected


@pytest.mark.parametrize(("returned", "repeats"), [(None, 0), ("14 crates", 2)])
def test_calls_whose_content_was_not_recorded_are_no_repeats(returned, repeats):
    run = spans.read(spans.agent("clerk", *(spans.tool("count", {}, returned) for _ in range(3))))
    assert [signal.kind for signal in Evidence(run.trajectory).matches].count("repeat") == repeats
