"""Each decision of `triage`, `falat`, `trajdebug` and `errorprobe`."""

import pytest

from attribution import LLMAttributor, attribute
from tests.judges.runs import lines, planted, run_of
from tests.judges.server import FAULT, prompt_of

YES, NO = ({"label": label, "percent": 90, "reason": "So.", "quote": FAULT} for label in ("yes", "no"))


def top(*steps):
    return {"top": [{"step": step, "percent": 50 - 15 * place} for place, step in enumerate(steps)]}


def label(name):
    return {"label": name, "percent": 90}


def dropped(verdict, title):
    [stage] = [stage for stage in verdict.working if stage.title.startswith(title)]
    return {lead.step: lead.dropped for lead in stage.leads}


@pytest.mark.parametrize("kind", ["chat", "decision"])
@pytest.mark.parametrize("method", ["triage", "falat", "errorprobe"])
def test_dependency_questions_are_shared_with_blade(model_server, method, kind):
    attributor, run = LLMAttributor(context_tokens=8192, **getattr(model_server, kind)), planted(12, 4, padding=60)
    attributor.attribute(run, "blade")
    model_server.requests.clear()
    assert attributor.attribute(run, method).step == 4
    assert model_server.requests
    assert not model_server.asked("chiefly use")


def test_triage_prefers_the_suspect_that_more_steps_build_on(model_server):
    model_server.answer("Is step 2 wrong", {"label": "yes", "percent": 95})
    model_server.answer("step 3 chiefly use", {"top": [{"step": 1, "percent": 99}]})  # so step 2 leads nowhere
    verdict = attribute(planted(), "triage", **model_server.chat)
    assert [ranked.step for ranked in verdict.ranking[:2]] == [4, 2]
    assert verdict.ranking[1].probability / verdict.confidence == pytest.approx(0.95 * 0.5 / 0.9, abs=1e-4)


def test_triage_takes_the_earlier_step_on_a_tie_and_says_when_none_is_wrong(model_server):
    verdict = attribute(planted(5, None), "triage", **model_server.chat)
    assert (verdict.step, verdict.confidence) == (0, 0.1)
    assert "no step was judged wrong" in verdict.notes[0]


def test_falat_forms_its_expectation_without_the_log_and_screens_with_it(model_server):
    model_server.answer("Before seeing", {"solution": "Sum all nine invoices."})
    assert attribute(planted(), "falat", **model_server.chat).usage.calls == 4
    expecting, screening = map(prompt_of, model_server.requests[:2])
    assert "<step" not in expecting
    assert "Sum all nine invoices." in screening


@pytest.mark.parametrize(
    ("question", "answer"),
    [("Step 5 is suspect", course) for course in ("dead end", "redundancy", "corrected")]
    + [("does step 5 play", role) for role in ("propagation", "symptom")],
)
def test_falat_drops_a_candidate_by_its_type(model_server, question, answer):
    model_server.answer("depart from", top(5, 4))
    model_server.answer(question, label(answer))
    verdict = attribute(planted(), "falat", **model_server.chat)
    assert verdict.step == 4
    assert [step for step, why in dropped(verdict, "Candidates").items() if why] == [5]


def test_falat_keeps_the_best_if_all_are_dropped(model_server):
    model_server.answer("is suspect", label("dead end"))
    verdict = attribute(planted(), "falat", **model_server.chat)
    assert (verdict.step, verdict.notes[0]) == (4, "every candidate was dropped, so the best was kept")


def test_falat_searches_the_sources_once_when_verification_fails(model_server):
    model_server.answer("depart from", top(6))
    model_server.answer("step 6 chiefly use", top(2, 4))
    verdict = attribute(planted(), "falat", **model_server.chat)
    assert (verdict.step, verdict.usage.calls) == (4, 6)
    assert dropped(verdict, "Verification") == {6: "its repair would not be enough", 4: None}


def test_falat_says_so_when_nothing_is_verified(model_server):
    model_server.answer("were put right", NO)
    verdict = attribute(planted(), "falat", **model_server.chat)
    assert verdict.step == 4
    assert verdict.confidence <= 0.1
    assert verdict.notes[0].startswith("not verified")


def trigger(server, step, quote, violated="Report the total in euros"):
    server.answer(f"Does step {step} commit", {"triggers": [{"quote": quote, "violated": violated, "area": "reason"}]})


def fate(server, seen_at, **fields):
    usual = {"why": "It lasts.", "origin": seen_at, "kind": "commitment", "state": "active", "link": "semantic"}
    server.answer(f"violate one thing:\n- step {seen_at},", usual | fields)


def test_trajdebug_shows_far_steps_as_summaries(model_server):
    model_server.answer(
        r"Summarise step (\d+)", lambda found: {"line": f"LINE{found[1]}.", "brief": f"BRIEF{found[1]}."}
    )
    attribute(planted(12, 11, padding=20), "trajdebug", **model_server.chat)
    [prompt] = map(prompt_of, model_server.asked("Does step 11 commit"))
    assert [text in prompt for text in ("LINE2.", "BRIEF3.", "BRIEF8.", "BRIEF9.")] == [True, True, True, False]


def test_trajdebug_drops_a_trigger_unless_both_quotes_are_in_the_log(model_server):
    trigger(model_server, 1, "words that nobody wrote")
    trigger(model_server, 2, "I went through", violated=FAULT)  # which comes only later
    trigger(model_server, 4, FAULT)
    trigger(model_server, 5, "I went through", violated=FAULT)
    verdict = attribute(planted(), "trajdebug", **model_server.chat)
    assert [step for step, why in dropped(verdict, "Triggers").items() if not why] == [4, 5]


def test_trajdebug_groups_triggers_and_moves_the_origin(model_server):
    for step in (2, 5, 6):
        trigger(model_server, step, "I went through")
    model_server.answer("Does step 4 commit", {"triggers": []})
    model_server.answer("same thing as T2", label("new"))
    model_server.answer("same thing as T3", label("T2"))
    fate(model_server, 5, origin=4)
    fate(model_server, 2, state="fixed", link="none")
    verdict = attribute(planted(), "trajdebug", **model_server.chat)
    assert verdict.step == 4
    assert dropped(verdict, "Groups") == {2: "it has no link to the ending", 4: None}
    assert "seen at 5 and 6" in verdict.working[1].leads[1].text


@pytest.mark.parametrize("fields", [{"kind": "exploration"}, {"link": "none"}, {"origin": 0}])
def test_trajdebug_falls_back_on_all_at_once_when_no_group_is_left(model_server, fields):
    fate(model_server, 3, **fields)
    verdict = attribute(run_of(("user", "Go.", {"kind": "user"}), *lines(4, 2)), "trajdebug", **model_server.chat)
    assert (verdict.step, verdict.ran) == (3, "trajdebug")
    assert "the verdict is all-at-once's" in verdict.notes[0]
    assert all(dropped(verdict, "Groups").values())


def hypotheses(server, *steps):
    server.answer("Propose up to three", {"hypotheses": [{"step": step, "claim": f"Claim {step}."} for step in steps]})


def test_errorprobe_tags_steps_and_hides_what_the_ending_does_not_reach(model_server):
    model_server.answer("shows in step [24]", label("FM-1.3"))
    model_server.answer("step 3 chiefly use", {"top": [{"step": 1, "percent": 99}]})
    verdict = attribute(planted(), "errorprobe", **model_server.chat)
    [prompt] = map(prompt_of, model_server.asked("Propose up to three"))
    assert ("<step n=2 " in prompt, "Step 2: step repetition" in prompt, "Step 4: step repetition" in prompt) == (
        False,
        False,
        True,
    )
    assert dropped(verdict, "Tags") == {2: "the ending does not depend on it", 4: None}


def test_errorprobe_hides_nothing_when_the_graph_is_empty(model_server):
    model_server.answer("chiefly use", {"top": [{"step": None, "percent": 99}]})
    verdict = attribute(planted(), "errorprobe", **model_server.chat)
    assert (verdict.step, verdict.notes[0]) == (4, "the ending depends on no earlier step, so none was hidden")


def test_errorprobe_discards_hypotheses_that_lack_evidence(model_server):
    hypotheses(model_server, 1, 2, 4)
    model_server.answer("hypothesis on step 2", YES | {"quote": "words that nobody wrote"})
    verdict = attribute(planted(), "errorprobe", **model_server.chat)
    assert verdict.step == 4
    assert dropped(verdict, "Hypotheses") == {
        1: "the log does not bear it out",
        2: "its evidence is not in the log",
        4: None,
    }


def test_errorprobe_picks_among_the_supported_hypotheses(model_server):
    hypotheses(model_server, 2, 4)
    model_server.answer("hypothesis on step 2", YES)
    assert [ranked.step for ranked in attribute(planted(), "errorprobe", **model_server.chat).ranking] == [4, 2]


def test_errorprobe_gives_a_marked_guess_when_no_hypothesis_is_supported(model_server):
    model_server.answer("A hypothesis", NO)
    verdict = attribute(planted(), "errorprobe", **model_server.chat)
    assert (verdict.step, verdict.confidence) == (4, 0.15)
    assert verdict.notes[0].startswith("low confidence")
