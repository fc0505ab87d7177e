"""The four methods of Who&When: `all-at-once`, `step-by-step`, `binary-search` and `hybrid`."""

import pytest

from attribution import attribute
from tests.judges.runs import lines, planted, run_of
from tests.judges.server import FAULT


def test_all_at_once_ranks_every_step_and_suggests_a_mode(model_server):
    top = [{"step": 4, "percent": 60}, {"step": 2, "percent": 30}]
    model_server.answer("decisive", {"reason": "Invented.", "quote": FAULT, "mode": "fm-2.6", "top": top})
    verdict = attribute(planted(), "all-at-once", **model_server.chat)
    assert [(r.step, r.probability) for r in verdict.ranking[:3]] == [(4, 0.6), (2, 0.3), (0, 0.02)]
    assert (verdict.confidence, verdict.faults[0].agent, verdict.faults[0].mode) == (0.6, "Clerk", "FM-2.6")


@pytest.mark.slow
def test_all_at_once_can_take_ascons_scores_as_hints(model_server):
    verdict = attribute(planted(), "all-at-once", ascon_hints=True, **model_server.chat)
    best = attribute(planted(), "ascon").ranking[0]
    assert model_server.asked(rf"hints to check against the log:\\nstep {best.step}: {best.probability:.2f}")
    assert verdict.variant == "all-at-once · openai/scripted · ascon_hints"


def test_a_decision_models_reason_is_composed_from_the_evidence(model_server):
    verdict = attribute(planted(), "all-at-once", **model_server.decision)
    assert "999" in verdict.reason
    assert "reason composed from the log, not by the model" in verdict.notes


@pytest.mark.parametrize(("concurrency", "calls"), [(1, 10), (4, 12)])
def test_step_by_step_stops_within_one_group_of_calls_and_never_shows_later_steps(model_server, concurrency, calls):
    assert attribute(planted(30, 9), "step-by-step", concurrency=concurrency, **model_server.chat).step == 9
    assert len(model_server.requests) == calls
    assert len(model_server.asked(FAULT)) == calls - 9


def test_step_by_step_abstains_when_no_step_is_wrong(model_server):
    verdict = attribute(planted(5, None), "step-by-step", **model_server.chat)
    assert (verdict.status, verdict.step, verdict.usage.calls) == ("abstained", None, 5)


def test_step_by_step_skips_tool_steps_unless_all_steps_is_set(model_server):
    run = run_of(*lines(2, None), ("calculator", FAULT, {"kind": "tool"}))
    assert attribute(run, "step-by-step", **model_server.chat).status == "abstained"
    assert attribute(run, "step-by-step", all_steps=True, **model_server.chat).step == 2


@pytest.mark.parametrize("fault", range(5))
def test_binary_search_reaches_any_step_and_shows_only_the_remaining_range(model_server, fault):
    verdict = attribute(planted(5, fault), "binary-search", **model_server.decision)
    assert verdict.step == fault
    shown = [body["state"].count("<step n=") for body in model_server.requests]
    assert shown == ([5, 3, 2] if fault < 2 else [5, 3] if fault == 2 else [5, 2])
    assert verdict.confidence == pytest.approx(0.9 ** len(shown))


def test_hybrid_judges_only_the_blamed_agents_steps(model_server):
    model_server.answer("decisive", {"top": [{"step": 7, "percent": 90}]})
    assert attribute(planted(9, 4), "hybrid", **model_server.chat).step == 4
    assert [bool(model_server.asked(f"Judge step {n} ")) for n in range(6)] == [False, True, False, False, True, False]


def test_hybrid_falls_back_on_all_at_onces_step(model_server):
    model_server.answer("decisive", {"top": [{"step": 5, "percent": 90}]})
    verdict = attribute(planted(9, 4), "hybrid", **model_server.chat)
    assert (verdict.step, verdict.ran) == (5, "hybrid")
    assert "all-at-once's" in verdict.notes[0]
