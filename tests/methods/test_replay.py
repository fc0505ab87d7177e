import json
import os
import subprocess
import sys

import pytest

from attribution import MisstepError, attribute
from attribution.methods.replay import Experiment, Tally, Trial
from attribution.workspace import Workspace
from tests.judges.runs import planted, planted_file
from tests.support import ROOT, misstep_process, records

pytestmark = pytest.mark.slow  # each trial is a process

FUNCTIONS = "tests.methods.replayed:"


def replay(function, fixes, **settings):
    return attribute(planted(), "replay", replay=function, replay_fixes=fixes, **({"replay_trials": 1} | settings))


def test_the_langgraph_example_confirms_the_planted_step_and_refutes_the_decoy(tmp_path):
    log = tmp_path / "refund.json"
    subprocess.run([sys.executable, ROOT / "examples/refund_team.py", log], check=True)
    fixes = json.dumps({1: "Please look up order 7, with its shipping.", 2: "Order 7: price 80, shipping 5."})
    options = ["--replay", "examples.refund_team:replay", "-o", f"replay_fixes={fixes}", "-o", "replay_trials=2"]
    result = misstep_process("attribute", log, "-m", "replay", *options, "--json", cwd=ROOT)
    [verdict] = records(result)
    assert (verdict["step"], verdict["agent"], verdict["notes"]) == (2, "clerk", ["confirmed"])
    assert verdict["reason"] == "Confirmed: with step 2 repaired, 2 of 2 succeeded; unchanged, 0 of 2 succeeded."
    decoy, planted_step = verdict["working"][0]["leads"]
    assert (decoy["step"], decoy["dropped"]) == (1, "refuted")
    replayed = Workspace().run(planted_step["run"])
    assert (replayed.outcome, replayed.steps[-1].text) == ("succeeded", "Dear customer, we have refunded 85 euros.")


def test_the_model_repairs_the_top_suspects_and_the_functions_prints_stay_out_of_the_json(model_server, tmp_path):
    options = ["--replay", FUNCTIONS + "honest", "-o", "replay_trials=1", "-o", "replay_suspects=2"]
    result = misstep_process(
        "attribute", planted_file(tmp_path / "run.json"), "-m", "replay", *options, "--json", *model_server.flags()
    )
    [verdict] = records(result)
    assert (verdict["step"], verdict["fix"]) == (4, "The model's words on the whole corrected message.")
    assert [(lead["step"], lead["dropped"]) for lead in verdict["working"][0]["leads"]] == [(0, "refuted"), (4, None)]
    assert "chatter" in result.stderr


def test_the_repair_of_a_long_step_has_no_length_limit(model_server):
    settings = {"replay": FUNCTIONS + "honest", "replay_trials": 1, "replay_suspects": 1}
    assert attribute(planted(padding=40), "replay", **settings, **model_server.chat).step == 4
    [body] = model_server.asked("corrected message")
    assert "maxLength" not in json.dumps(body["response_format"])
    assert body["max_tokens"] >= 2000


def test_a_closure_runs_in_a_child_and_the_earliest_repair_is_blamed():
    parent = os.getpid()
    verdict = replay(
        lambda trajectory, step, message: message == "Fixed." and os.getpid() != parent, {5: "Fixed.", 2: "Fixed."}
    )
    assert verdict.step == 2
    assert verdict.working[0].leads[1].dropped == "an earlier repair does it too"


def test_a_repair_that_changes_nothing_is_refuted():
    verdict = replay(FUNCTIONS + "honest", {1: "Fixed."})
    assert (verdict.status, verdict.step, verdict.notes) == ("abstained", None, ("refuted",))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("raises", "raised RuntimeError: no database"),
        ("hangs", "ran past the limit of 2 seconds"),
        ("crashes", "ended its process (status 3)"),
        ("babbles", "returned 'probably'"),
        ("always_succeeds", "unchanged, 1 of 1 succeeded"),
    ],
)
def test_a_trial_that_goes_wrong_is_inconclusive(function, cause):
    verdict = replay(FUNCTIONS + function, {4: "Fixed."}, replay_timeout=2 if function == "hangs" else 300)
    assert (verdict.status, verdict.notes) == ("abstained", ("inconclusive",))
    assert cause in verdict.reason


@pytest.mark.parametrize(
    ("repaired", "control", "result"),
    [
        ("yyy", "nnn", "confirmed"),
        ("yy?", "nn?", "confirmed"),
        ("yyn", "nnn", "confirmed"),
        ("yyn", "ynn", "inconclusive"),
        ("ynn", "nnn", "inconclusive"),
        ("y??", "nnn", "inconclusive"),
        ("nnn", "yyn", "inconclusive"),
        ("nn?", "nnn", "refuted"),
    ],
)
def test_the_result_follows_from_the_counts_of_successes(repaired, control, result):
    tallies = [Tally([Trial(succeeded={"y": True, "n": False}.get(c)) for c in text]) for text in (repaired, control)]
    assert Experiment(4, "Fixed.", *tallies).result == result


@pytest.mark.parametrize(
    ("function", "cause"), [(None, "--replay MODULE:FUNCTION"), ("nowhere:f", "No module named 'nowhere'")]
)
def test_a_missing_function_is_refused_before_any_call(model_server, function, cause):
    with pytest.raises(MisstepError, match=cause):
        attribute(planted(), "replay", replay=function, **model_server.chat)
    assert model_server.requests == []
