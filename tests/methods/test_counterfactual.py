import pytest

from attribution import attribute
from tests.judges.runs import planted


def verdict_with_repairs(server, percents):
    trials = [
        {"step": step, "cause": f"Cause {step}.", "fix": f"Fix {step}.", "outcome": "It ends.", "percent": percent}
        for step, percent in percents.items()
    ]
    server.answer("thought experiment", {"trials": trials})
    return attribute(planted(), "counterfactual", **server.chat)


def test_counterfactual_blames_the_earliest_repair_that_works_and_gives_its_fix(model_server):
    verdict = verdict_with_repairs(model_server, {5: 90, 4: 80, 1: 10})
    assert (verdict.step, verdict.fix, verdict.confidence) == (4, "Fix 4.", 0.72)
    assert [bool(lead.dropped) for lead in verdict.working[0].leads] == [True, False, True]


@pytest.mark.parametrize(("percents", "status"), [({4: 0}, "abstained"), ({40: 90}, "error")])
def test_counterfactual_blames_nobody_without_a_real_repair(model_server, percents, status):
    assert verdict_with_repairs(model_server, percents).status == status
