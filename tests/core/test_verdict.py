import pickle

from attribution import Verdict, attribute, load_agent_log
from attribution.core import load_settings
from tests.support import SAMPLES


def test_a_verdict_has_its_fields_as_keys_and_nothing_else():
    verdict = Verdict(step=3, reason="It guessed.")
    assert ("step" in verdict, verdict["step"]) == (True, 3)
    assert "runners_up" not in verdict
    assert (verdict.get("step"), verdict.get("runners_up", "none")) == (3, "none")


def test_runs_verdicts_and_settings_can_go_to_another_process(monkeypatch):
    monkeypatch.setenv("MISSTEP_DATABASE_URL", "postgresql://db")
    run = load_agent_log(SAMPLES / "1-trip-budget.json")
    for value in (run, attribute(run), load_settings(replay_fixes={1: "Fixed."})):
        assert pickle.loads(pickle.dumps(value)) == value
