import re

import pytest

from attribution import attribute
from attribution.methods.papers.blade import find_requirements
from tests.judges.runs import planted
from tests.judges.server import prompt_of


@pytest.mark.parametrize(
    ("task", "requirements"),
    [
        ("Plan a trip:\n- by train; no flights\n- under $500", ["Plan a trip:", "by train; no flights", "under $500"]),
        ("1. Add.\n2) Round.", ["Add.", "Round."]),
        (
            "Be brief. First add, then round. Next, check. Finally stop.",
            ["Be brief. First add, then round.", "Next, check.", "Finally stop."],
        ),
        ("Add; round; report. Be brief.", ["Add", "round", "report. Be brief."]),
        ("Use 3.5 kg, e.g. Flour. Is it enough?", ["Use 3.5 kg, e.g. Flour.", "Is it enough?"]),
        ("", []),
    ],
)
def test_requirements_are_cut_by_the_first_rule_that_applies_twice(task, requirements):
    assert find_requirements(task) == requirements


def top(*picks):
    return {"top": [{"step": step, "percent": percent} for step, percent in picks]}


def audited(server):
    return {
        (int(a), int(b))
        for body in server.requests
        for a, b in re.findall(r"does step (\d+) use step (\d+)", str(body))
    }


def test_the_graph_has_typed_inferred_edges_and_findings(model_server):
    model_server.answer("does step 5 do over", top((2, 70)))
    model_server.answer("does step 6 contradict", top((1, 40), (None, 35), (3, 25)))
    model_server.answer("does step 6 repair", top((4, 80)))
    model_server.answer("does step 6 use step 5", {"label": "CORRECTION", "percent": 75})
    verdict = attribute(planted(), "blade", **model_server.chat)
    typed = {(e.step, e.relation, e.source, e.probability) for e in verdict.graph.edges if e.relation != "depends_on"}
    assert typed == {(5, "repeats", 2, 0.7), (6, "contradicts", 1, 0.4), (6, "repairs", 4, 0.8)}
    assert not any(edge.observed for edge in verdict.graph.edges)
    assert [(f.step, f.source, f.kind) for f in verdict.graph.findings] == [
        (4, 3, "breach"),
        (5, 4, "inherited"),
        (6, 5, "repair"),
    ]
    assert "audited 6 of 21 possible handoffs (29%)" in verdict.notes
    assert "R2: Report the total in euros." in prompt_of(model_server.requests[-1])


def test_an_evidence_step_gets_no_finding_and_a_breach_does_not_decide_the_verdict(model_server):
    model_server.answer("Is step 5 a decision", {"label": "evidence", "percent": 90})
    model_server.answer("first decisive error", top((1, 80)))
    verdict = attribute(planted(), "blade", **model_server.chat)
    assert (verdict.step, [finding.step for finding in verdict.graph.findings]) == (1, [4])


def test_on_a_decision_model_the_reason_comes_from_the_findings(model_server):
    verdict = attribute(planted(10, 4), "blade", **model_server.decision)
    assert verdict.reason.startswith("Step 4 gets step 3's meaning wrong (90%).")
    assert verdict.usage.calls == 3


@pytest.mark.parametrize(
    ("options", "sources"),
    [
        ({}, {0, 2}),
        ({"blade_sources": 1}, {2}),
        ({"blade_threshold": 0.1, "blade_sources": 3}, {0, 1, 2}),
        ({"blade_threshold": 0.9}, set()),
        ({"blade_audit": "recent"}, {3, 4}),
        ({"blade_audit": "all"}, {0, 1, 2, 3, 4}),
    ],
)
def test_options_choose_the_handoffs_to_audit(model_server, options, sources):
    model_server.answer("step 5 chiefly use", top((2, 50), (0, 35), (1, 15)))
    verdict = attribute(planted(), "blade", **options, **model_server.chat)
    assert {source for step, source in audited(model_server) if step == 5} == sources
    assert all(f"{name}={value}" in verdict.variant for name, value in options.items())


@pytest.mark.parametrize(
    ("graph", "shown", "calls"),
    [
        ("full", (True, True, True), 4),
        ("none", (False, False, False), 1),
        ("edges", (True, False, False), 3),
        ("no-breaches", (True, False, True), 4),
        ("breaches", (False, True, False), 4),
    ],
)
def test_an_ablation_changes_what_the_diagnosis_sees(model_server, graph, shown, calls):
    assert attribute(planted(), "blade", blade_graph=graph, **model_server.chat).usage.calls == calls
    prompt = prompt_of(model_server.requests[-1])
    assert tuple(part in prompt for part in ("depends on 3", "MISINTERPRETATION of 3", "PROPAGATION of 4")) == shown


def test_shuffling_moves_the_findings_in_the_prompt_but_not_in_the_verdict(model_server):
    verdict = attribute(planted(), "blade", blade_graph="shuffled", **model_server.chat)
    assert re.findall(r"MISINTERPRETATION of (\d)", prompt_of(model_server.requests[-1])) in [[n] for n in "01245"]
    assert verdict.graph.findings[0].source == 3


@pytest.mark.slow
def test_ascon_on_blades_graph_is_made_anew_when_blades_options_change(model_server, home):
    settings = {"ascon_graph": "blade", "workspace": home, **model_server.chat}
    with_edges = attribute(planted(), "ascon", **settings)
    without = attribute(planted(), "ascon", blade_graph="none", **settings)
    assert "blade_graph=none" in without.variant
    assert without.usage.calls < with_edges.usage.calls


def test_blades_number_of_sources_does_not_change_what_other_methods_ask(model_server):
    for sources in (2, 6):
        attribute(planted(), "triage", blade_sources=sources, concurrency=1, **model_server.chat)
    half = len(model_server.requests) // 2
    assert model_server.requests[:half] == model_server.requests[half:]
