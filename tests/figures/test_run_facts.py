import pytest

from attribution.core import Check, ExpectedCall, RunUsage
from attribution.figures import run_facts
from attribution.workspace import RunTotals


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.004, "under 0.01 s"), (0.42, "0.42 s"), (9.97, "10 s"), (59.7, "1 min 0 s"), (7499, "2 h 5 min")],
)
def test_a_duration_is_worded_in_the_units_that_suit_it(seconds, words):
    assert run_facts.duration(seconds) == words


def test_usage_leaves_out_what_is_unknown_but_not_a_zero():
    assert run_facts.usage_summary(None) == ""
    assert run_facts.usage_summary(RunUsage(output_tokens=999_999, cost=0)) == "1.0M tokens, $0.00"
    assert run_facts.usage_summary(RunUsage(input_tokens=45_000, output_tokens=310, seconds=38)) == "45.3k tokens, 38 s"


def test_an_experiment_that_is_a_path_gets_the_shortest_tail_that_no_other_has():
    paths = ["/home/a/v1/logs", "/home/a/v2/logs", "/home/a/night.json", "/srv/base", "/logs"]
    names = run_facts.experiment_names([*paths, "base", "team/big", None])
    assert list(names.values()) == ["v1/logs", "v2/logs", "night.json", "srv/base", "logs", "base", "team/big"]


def test_a_check_gives_its_message_and_the_call_that_was_expected():
    call = ExpectedCall(name="restart", arguments="{}", by_user=True)
    check = Check(name="action", passed=False, message="Never made.", call=call, decisive=False)
    expected = "action (does not decide the outcome): Never made. Expected the user to call restart({})"
    assert run_facts.check_summary(check) == expected


@pytest.mark.parametrize(("passed", "failed", "rate"), [(999, 1, "99%"), (1, 999, "1%"), (3, 0, "100%"), (0, 3, "0%")])
def test_a_pass_rate_is_all_or_nothing_only_if_the_runs_are(passed, failed, rate):
    assert run_facts.pass_rate(RunTotals(passed, failed, 5, None, None, None)) == rate


def test_a_run_whose_file_is_named_by_an_id_is_called_by_its_task():
    trace, session = f"traces/received/{'0a' * 16}.json", "logs/rollout-2f1c7d3e-1b2a-4c5d-8e9f-0a1b2c3d4e5f.jsonl"
    assert {run_facts.run_name(source, "Count\nthe crates.") for source in (trace, session)} == {"Count the crates."}
    assert run_facts.run_name(trace, "") == f"received/{'0a' * 16}.json"
    assert run_facts.run_name("/old/logs/trip.json", "Count the crates.") == "logs/trip.json"
