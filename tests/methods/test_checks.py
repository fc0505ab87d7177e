"""The `checks` method: what it blames, given what a grader and the passing runs show."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from attribution.core import Check, ExpectedCall, Run, Verdict
from attribution.evidence import Evidence
from attribution.methods.checks.grading import Grading, ToolRecord
from attribution.methods.checks.locate import Locator, whole
from attribution.methods.checks.verdict import checks_verdict
from tests.evidence.runs import call, result, say, user
from tests.support import trajectory

STATE = Check(name="Leaves the shop as expected", passed=False, kind="state")
ASK = user("Please return order A1042, and pay me back on my card.")


def uses(tool, output="ok", error=None, **arguments):
    return [call("Clerk", tool, json.dumps(arguments)), result(tool, output, error=error)]


def expects(tool, passed=False, **arguments):
    expected = ExpectedCall(name=tool, arguments=json.dumps(arguments))
    return Check(name=f"Calls {tool}", passed=passed, call=expected, kind="call", decisive=False)


def passing(*steps, checks=()):
    made = trajectory(*steps, task="Return an order.")
    return Run(trajectory=made, source="", format="plain", system="shop", outcome="succeeded", checks=checks)


LOOKS = uses("alpha", '{"cards": ["card_311", "voucher_527"]}', order="A1042")
RETURNS = uses("beta", order="A1042", to="card_311")
RETURN = expects("beta", order="A1042", to="card_311")
# The tools' names tell nothing, so only these runs show that alpha is harmless and beta is not.
RECORD = ToolRecord.of([passing(ASK, *LOOKS, *RETURNS, checks=[RETURN.model_copy(update={"passed": True})])])


def judge(*steps, checks=(), task="Return an order.", outcome="failed", **more):
    run = trajectory(*steps, task=task)
    fallback = Verdict(step=0, basis="guess", reason="A guess.")
    verdict = checks_verdict(
        Evidence(run), Grading(outcome, tuple(checks), **{"tools": RECORD} | more), lambda: fallback
    )
    assert all(quote.text in run.steps[quote.step].content for quote in verdict.quotes)
    assert [ranked.step for ranked in verdict.ranking[:1]] in ([], [verdict.step])
    assert all(other.probability < verdict.confidence for other in verdict.runners_up)
    return verdict


def test_a_wrong_argument_gives_both_values_and_where_each_was_to_be_had():
    verdict = judge(ASK, *LOOKS, *uses("beta", order="A1042", to="voucher_527"), checks=[STATE, RETURN])
    assert (verdict.step, verdict.agent, verdict.basis, verdict.with_reference) == (3, "Clerk", "checks", True)
    assert "beta at step 3 with to = “voucher_527”, where the grader expected “card_311”" in verdict.reason
    assert "taken from the result of alpha at step 2. The right value is in that step too." in verdict.reason


def test_a_value_that_an_agent_worked_out_earlier_is_blamed_where_it_came_in():
    steps = [ASK, say("Pricer", "The refund comes to 187.50."), say("Clerk", "Good."), *uses("beta", amount=187.5)]
    verdict = judge(*steps, checks=[STATE, expects("beta", amount=178.5)])
    assert (verdict.step, verdict.agent) == (1, "Pricer")
    assert "The right value appears nowhere before the call." in verdict.reason


def test_a_place_inside_an_argument_is_named_and_the_order_of_items_does_not_count():
    made = uses("beta", items=[{"sku": "K200", "count": 1, "note": "x"}, {"sku": "K100", "count": 3}])
    wanted = expects("beta", items=[{"sku": "K100", "count": 2}, {"sku": "K200", "count": 1}])
    assert "with items[1].count = 3, where the grader expected 2." in judge(ASK, *made, checks=[STATE, wanted]).reason


@pytest.mark.parametrize(
    ("ending", "step", "said"),
    [
        ([say("Clerk", "Sorry, I cannot return order A1042."), user("Oh."), say("Clerk", "Bye.")], 3, "refuse"),
        (
            [say("Clerk", "I cannot tell you the weather."), *uses("escalate"), say("Clerk", "Hold on.")],
            4,
            "hands over",
        ),
        ([say("Clerk", "If you cannot return it, keep it."), user("Oh."), say("Clerk", "Bye.")], 5, "stops"),
    ],
)
def test_a_missing_call_is_blamed_where_the_agent_refused_or_handed_over_or_stopped(ending, step, said):
    verdict = judge(ASK, *LOOKS, *ending, checks=[STATE, expects("return_order", order="A1042")])
    assert (verdict.step, said in verdict.reason) == (step, True)
    assert verdict.reason.startswith("Clerk never called return_order(order=“A1042”), which the grader expected.")


def test_passing_runs_show_which_further_calls_are_harmless():
    verdict = judge(ASK, *LOOKS, *uses("alpha", order="B7"), *RETURNS, checks=[STATE])
    assert (verdict.step, "alpha" in verdict.reason) == (5, False)
    assert "called beta(order=“A1042”, to=“card_311”), which the grader did not expect" in verdict.reason


def test_a_tool_that_is_named_like_a_look_up_is_blamed_if_passing_runs_call_it_only_as_expected():
    tools = ToolRecord.of([passing(*uses("get_refund"), *LOOKS, checks=[expects("get_refund", passed=True)])])
    assert judge(ASK, *uses("get_refund", order="B7"), *uses("gamma"), checks=[STATE], tools=tools).step == 1


def test_a_call_that_was_rejected_changed_nothing():
    rejected = uses("beta", "Error: no such order", "no such order", order="B7", to="card_311")
    verdict = judge(ASK, *rejected, *RETURNS, *uses("beta", order="C9", to="card_311"), checks=[STATE, RETURN])
    assert (verdict.step, "B7" in verdict.reason) == (5, False)
    verdict = judge(ASK, *rejected, say("Clerk", "All done."), checks=[STATE, RETURN])
    assert (verdict.step, "was rejected (“no such order”), and never made to work" in verdict.reason) == (1, True)
    assert "At step 3 the agent claims success" in verdict.reason


def test_the_check_that_decided_the_outcome_comes_first_and_the_others_are_named():
    told = Check(name='Tells the user "412"', passed=False, kind="answer")
    steps = [ASK, *uses("beta", order="B7"), say("Clerk", "You get 389 back."), say("Clerk", "Goodbye.")]
    verdict = judge(*steps, checks=[STATE.model_copy(update={"passed": True}), RETURN, told])
    assert (verdict.step, "“389” first comes in at step 3. “412” appears nowhere" in verdict.reason) == (3, True)
    verdict = judge(*steps, checks=[STATE, RETURN, told])
    assert (verdict.step, 'Also: the check “Tells the user "412"” failed.' in verdict.reason) == (1, True)


def test_a_call_that_the_user_should_have_made_is_the_agents_to_ask_for():
    wanted = Check(name="Restarts", passed=False, call=ExpectedCall(name="restart", by_user=True))
    steps = [ASK, say("Clerk", "Look at the screen."), call("user", "peek", kind="user"), say("Clerk", "No idea.")]
    verdict = judge(*steps, checks=[wanted])
    assert (verdict.agent, "never had the user call restart()" in verdict.reason) == ("Clerk", True)


CODING = [
    user("Write tax.py, and save the totals in /app/totals.csv."),
    *uses("write_file", path="/app/tax.py", content="def net_price(x):\n    return x * 0.815"),
    *uses("shell", command="echo notes > /app/notes.txt"),
    say("Clerk", "All tests pass."),
]


@pytest.mark.parametrize(
    ("message", "step", "said"),
    [
        ("assert 0.815 == 0.81", 1, "Step 1 is the last to write “0.815”"),
        ("ImportError: cannot import name 'net_price'", 1, "the last to write “net_price”"),
        ("/app/notes.txt has 1 line, not 2", 3, "the last to write /app/notes.txt"),
        ("AssertionError: /app/totals.csv does not exist", 5, "No step writes /app/totals.csv"),
        ("assert False", 1, "the last to write /app/tax.py, which the task names"),
    ],
)
def test_a_failed_test_leads_to_the_step_that_wrote_what_it_names(message, step, said):
    check = Check(name="test_it", passed=False, message=message, kind="test")
    verdict = judge(*CODING, checks=[check], task=CODING[0][1])
    assert (verdict.step, said in verdict.reason, message in verdict.reason) == (step, True, True)
    assert "At step 5 the agent claims success, which the checks refute." in verdict.reason


def test_a_check_that_points_to_no_step_says_so():
    verdict = judge(ASK, say("Clerk", "No."), checks=[Check(name="Is polite", passed=False, message="Too curt.")])
    assert verdict.reason.startswith("The check “Is polite” failed: Too curt. Nothing in the message points to a step")
    assert verdict.confidence < 0.2


def stop(text):
    return "system", text, {"kind": "system", "purpose": "stop", "error": text}


@pytest.mark.parametrize(
    ("steps", "step", "said"),
    [
        ([call("Clerk", "shell", "make all"), stop("Timed out after 900 s")], 1, "still waiting for shell(make all)"),
        ([*RETURNS, *LOOKS * 4, stop("The step limit was reached.")], 5, "called 4 times from step 3 on"),
        ([*LOOKS, stop("RateLimitError: slow down")], 1, "The model's provider failed"),
    ],
)
def test_a_run_that_was_cut_short_is_said_to_be_that_with_what_the_agent_was_doing(steps, step, said):
    verdict = judge(ASK, *steps, checks=[Check(name="test_it", passed=False, kind="test")])
    assert (verdict.step, said in verdict.reason, "Also: the check “test_it”" in verdict.reason) == (step, True, True)


def test_a_limit_that_only_the_grader_tells_of_is_a_limit_too():
    check = Check(name="Finishes", passed=False, message="The step limit was reached.")
    reason = judge(ASK, *LOOKS, say("Clerk", "Wait."), checks=[check]).reason
    assert reason == "The run was stopped at a limit: The step limit was reached. Clerk last wrote at step 3: “Wait.”"


def test_calls_that_all_get_one_result_are_pointed_out():
    steps = [step for number in range(6) for step in uses("shell", "(no output)", command=f": git {number}")]
    check = Check(name="test_page", passed=False, message="/site/about.md differs", kind="test")
    verdict = judge(ASK, *steps, checks=[check])
    assert "No step writes about.md or names it" in verdict.reason
    assert "From step 1 to the end, all its 6 calls got the same result, “(no output)”." in verdict.reason
    assert (verdict.step, verdict.reason.count("the same result")) == (1, 1)
    recovered = judge(ASK, *steps, *LOOKS, checks=[check])
    assert "Of its 7 different calls, 6 got the same result, “(no output)”." in recovered.reason
    assert recovered.step == 13


def failing(numbers):
    return [step for number in numbers for step in uses("beta", "Error: unknown", "unknown", order=number)]


@pytest.mark.parametrize(
    ("steps", "step", "said"),
    [
        ([*failing([0]), *LOOKS, *failing(range(1, 7))], 5, "From step 5 to the end, all its 6 calls failed."),
        ([*failing(range(7)), *LOOKS, *failing(range(7, 10))], 1, "From step 1 to the end, 10 of its 11 calls failed."),
        ([*LOOKS, *failing(range(4))], 9, "made its last call"),
        ([*failing(range(12)), *LOOKS], 25, "made its last call"),
        ([*failing(range(6)), call("Clerk", "shell", "make all")], 13, "still waiting"),
    ],
)
def test_a_closing_streak_of_failing_calls_is_blamed_where_it_starts(steps, step, said):
    verdict = judge(ASK, *steps, stop("Too many errors."), checks=[STATE])
    assert (verdict.step, said in verdict.reason) == (step, True)


def test_nobody_is_blamed_if_the_grader_broke_or_the_run_passed_or_nothing_graded_it():
    broke = judge(ASK, *LOOKS, checks=[Check(name="grader", message="No network.")], outcome="unknown")
    assert broke.reason.startswith(
        "The grader broke, so it is not known whether the agent failed: No network. At step 1"
    )
    others = [judge(ASK, *LOOKS, checks=[RETURN], outcome="succeeded"), judge(ASK, *LOOKS)]
    assert {(verdict.status, verdict.step, verdict.basis) for verdict in [broke, *others]} == {
        ("abstained", None, None)
    }


TRIALS = [passing(ASK, *LOOKS, *RETURNS), passing(ASK, *uses("alpha", order="B7"), *LOOKS, *RETURNS)]


def against_trials(*steps, trials=TRIALS):
    return judge(*steps, passing_trials=tuple(trial.trajectory for trial in trials), tools=ToolRecord.of(trials))


def test_the_first_action_that_no_passing_trial_took_is_blamed():
    verdict = against_trials(ASK, *uses("alpha", order="C9"), *LOOKS, *uses("gamma", order="A1042"), *RETURNS)
    assert (verdict.step, verdict.basis) == (5, "checks")
    assert "gamma(order=“A1042”), which no passing trial did" in verdict.reason


def test_the_action_that_every_passing_trial_took_is_missed():
    verdict = against_trials(ASK, *LOOKS, say("Clerk", "Goodbye."))
    assert (verdict.step, "never called beta(order=“A1042”, to=“card_311”)" in verdict.reason) == (3, True)


def test_an_answer_or_a_team_that_differs_from_the_passing_trials_is_traced():
    trial = passing(say("Adder", "It is 412."), say("Checker", "Right."), say("Writer", "Final answer: 412"))
    verdict = against_trials(say("Adder", "It is 389."), say("Writer", "Final answer: 389"), trials=[trial])
    assert (verdict.step, "Also: Checker never took part." in verdict.reason) == (0, True)


def test_commands_that_are_only_worded_differently_are_no_finding():
    def session(*commands):
        return [ASK, *(step for command in commands for step in uses("shell", command=command))]

    trial = passing(*session("ls -la", "cat a.py", "pytest -q"))
    verdict = against_trials(*session("ls -l", "head a.py", "pytest -x", "git diff"), trials=[trial])
    assert (verdict.basis, verdict.reason.startswith("The grader gives no cause, and the run takes")) == ("guess", True)


@pytest.mark.parametrize("basis", ["rule", "guess"])
def test_a_bare_score_leaves_the_verdict_to_the_rules_and_a_message_borrows_a_suspects_step(basis):
    evidence = Evidence(trajectory(ASK, say("Clerk", "One moment."), say("Clerk", "Goodbye."), task="Return an order."))
    free = Verdict(step=1, basis=basis, reason="Clerk stalls.")

    def verdict(**check):
        return checks_verdict(evidence, Grading("failed", (Check(passed=False, **check),)), lambda: free)

    bare, told = verdict(name="correctness"), verdict(name="correctness", message="The customer was left waiting.")
    assert (bare.basis, bare.step) == (basis, 1)
    assert bare.reason == "The check “correctness” failed. It does not say why. Clerk stalls."
    assert (told.basis, told.step) == ("checks", 1 if basis == "rule" else 2)


def test_the_one_wrong_call_among_hundreds_is_paired_with_its_own_in_a_trial_of_another_order():
    def books(numbers, wrong=None):
        amounts = {number: 7777 if number == wrong else 1000 + number for number in numbers}
        return [step for n, amount in amounts.items() for step in uses("beta", order=f"A{n}", amount=amount)]

    trial = passing(ASK, *books(reversed(range(300)))).trajectory
    verdict = judge(ASK, *books(range(300), wrong=40), passing_trials=(trial,))
    assert verdict.step == 81
    assert "amount = 7777, where the passing trial has 1040. No earlier step has 7777." in verdict.reason
    assert "Also" not in verdict.reason


_PIECES = st.lists(st.sampled_from(["1", "200", "0", ",", ",", ".", " ", "$", "Ab", "ab", "-", "é"]), max_size=7)


@given(st.lists(_PIECES.map("".join), min_size=1, max_size=4), _PIECES.map("".join).filter(str.strip))
@example(["none", "$1,200.50"], "1200.5")
@example(["[1200,1]"], "1,200")
@example(["ab1,200"], "Ab1")
def test_the_index_of_words_finds_the_same_first_step_as_a_search_of_every_step(texts, value):
    texts = [*texts, value]
    found = Locator(Evidence(trajectory(*map(user, texts)))).first_with(value, len(texts))
    first = next((number for number, text in enumerate(texts) if whole(value).search(text)), None)
    assert (found and found[0].index) == first
