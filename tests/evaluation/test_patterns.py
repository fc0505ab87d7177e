from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from attribution.evaluation import Outline, Pair, align, doubt, recurring_reasons, wording_of
from attribution.evidence import Evidence
from tests.evaluation.made import blame
from tests.support import trajectory


def test_a_handoff_passes_over_tools_and_an_agents_own_steps():
    run = trajectory(
        ("Boss", "Go"), ("Coder", "Run"), ("shell", "ok", {"kind": "tool"}), ("Coder", "Done"), ("Boss", ".")
    )
    outline = Outline.of(Evidence(run))
    facets = outline.facets(blame("coder", 3, faults=(("Boss", "FM-3.2"), ("Coder", "FM-2.6"))))
    assert facets == {
        "agent": "Coder",
        "handoff": "Boss → Coder",
        "mode": "FM-2.6",
        "signal": "no signal",
        "position": "fourth fifth",
    }
    assert outline.facets(blame("Boss", 0))["handoff"] == "(start) → Boss"
    assert outline.facets(blame("Boss", 99))["position"] is None


def test_reasons_that_differ_in_particulars_or_wording_are_grouped():
    reasons = [
        ("1", "Hotel", "Hotel writes $168 where step 9 has $186."),
        ("2", "Train", "Train writes “12:40” where step 3 has “12:04”."),
        ("3", "Analyst", "Analyst invented sample data because the CSV file was missing."),
        ("4", "Coder", "The file was missing, so Coder invented the data."),
        ("5", "Coder", "With the CSV missing, Coder invents sample data."),
        ("6", "Planner", "The new plan drops the weight limit."),
        ("7", "Planner", "42"),
    ]
    runs = defaultdict(list)
    for run, agent, reason in reasons:
        runs[wording_of(reason, agent)].append(run)
    themes = recurring_reasons((wording, "", ids) for wording, ids in runs.items())
    assert [sorted(theme.runs) for theme in themes] == [["3", "4", "5"], ["1", "2"]]


def test_disagreement_needs_a_look_before_low_confidence_and_that_before_a_sure_verdict():
    def worth(*answers, label=None):
        return doubt([blame("A", step, confidence=sure) for step, sure in answers], label, False)[0]

    assert worth((1, 0.9), (2, 0.9)) > worth((1, 0.2), (1, 0.2)) > worth((1, 0.9), (1, 0.9))
    assert worth((1, 0.9)) > worth((1, 0.9), label=blame("A", 1))


def test_two_runs_are_aligned_around_an_extra_step():
    left = trajectory(("U", "Book a room"), ("A", "Room 4 is free at noon"), ("B", "Booked room 4"), ("U", "Thanks"))
    right = trajectory(
        ("U", "Book  a room"), ("C", "Hm"), ("A", "Room 5 is free at noon"), ("B", "Booked room 5"), ("U", "Thanks")
    )
    assert align(left, right) == [Pair(0, 0, True), Pair(None, 1), Pair(1, 2), Pair(2, 3), Pair(3, 4, True)]


STEPS = st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from(["x", "x y", "z", ""])), min_size=1, max_size=9)


@given(STEPS, STEPS)
def test_an_alignment_has_every_step_once_and_in_order(left, right):
    pairs = align(trajectory(*left), trajectory(*right))
    assert [pair.left for pair in pairs if pair.left is not None] == list(range(len(left)))
    assert [pair.right for pair in pairs if pair.right is not None] == list(range(len(right)))
    assert all(pair.same for pair in pairs) == (left == right)
