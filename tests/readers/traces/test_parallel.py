"""Parallel work, from the trace to the signals and the graph."""

import pytest

from attribution.evidence import Evidence
from tests.readers.traces.spans import TASK, agent, calls, function, model, read, result, tool

NAMES = [("north", "south"), ("worker", "worker")]


def worker(name, brief, start, output, report, error=None):
    """Two workers a moment apart take turns in the order of time."""
    search_call = calls((f"c{start}", "stock", {"item": "bolts"}))
    return agent(
        name,
        model([brief], search_call, at=(start, start + 1)),
        tool("stock", {"item": "bolts"}, output, at=(start + 1.1, start + 2), error=error),
        model([brief, search_call, result(f"c{start}", output)], report, at=(start + 2.1, start + 3)),
    )


def pair(names, briefs=("Ask the first depot.", "Ask the second depot."), error=None):
    """They make the same call, get figures that differ by two swapped digits, and say opposite things."""
    return (
        worker(names[0], briefs[0], 10, error or "price: 1,250 USD", "The bolts are not available today.", error),
        worker(names[1], briefs[1], 10.5, "price: 1,520 USD", "All done: the bolts are available today at 1,520 USD."),
    )


def as_subagents(names, **options):
    briefs = [{"brief": "Ask the first depot."}, {"brief": "Ask the second depot."}]
    ask = calls(("d0", "delegate", briefs[0]), ("d1", "delegate", briefs[1]))
    workers = pair(names, **options)
    asked = [tool("delegate", briefs[n], f"Reported {n}.", workers[n], at=(9 + n / 2, 14 + n / 2)) for n in (0, 1)]
    prompt = [TASK, ask, result("d0", "Reported 0."), result("d1", "Reported 1.")]
    return read(agent("boss", model([TASK], ask, at=(1, 2)), *asked, model(prompt, "Take the second.", at=(20, 21))))


def as_siblings(names, **options):
    boss, last = (
        agent("boss", model([TASK], "Ask both.", at=(1, 2))),
        agent("boss", model([], "The second.", at=(20, 21))),
    )
    return read(function("team", boss, *pair(names, **options), last))


def on_one_brief(names, **options):
    return as_siblings(names, briefs=(TASK, TASK), **options)


def sides(run):
    """Which worker each step belongs to, by the half second at which it ran."""
    inside = [step for step in run.steps if step.parent is not None]
    return {step.index: 400_000 <= step.timestamp.microsecond < 900_000 for step in inside}


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize("team", [as_subagents, as_siblings, on_one_brief])
class TestTwoWorkers:
    def test_have_the_step_that_started_them_as_their_parent(self, team, names):
        run = team(names)
        assert {step.parent for step in run.steps if step.agent in (*names, "stock")} == {1}
        assert run.steps[1].recipient == ", ".join(dict.fromkeys(names))
        assert run.steps[-1].parent is None

    def test_raise_no_signal(self, team, names):
        assert Evidence(team(names).trajectory).signals == []

    def test_have_no_edge_between_them(self, team, names):
        run = team(names)
        side, edges = sides(run), Evidence(run.trajectory).graph.edges
        inner = [edge for edge in edges if edge.step in side and edge.source in side]
        assert len(inner) >= 4
        assert [edge for edge in inner if side[edge.step] != side[edge.source]] == []

    def test_neither_repair_nor_hide_the_others_error(self, team, names):
        evidence = Evidence(team(names, error="Error: timed out").trajectory)
        assert ([signal.kind for signal in evidence.signals], evidence.repaired) == (["error"], {})


def test_parallel_calls_to_one_tool_get_their_own_results_in_any_order():
    both = calls(("a", "price", {"of": "Acme"}), ("b", "price", {"of": "Bolt"}))
    run = read(
        agent(
            "buyer",
            model([TASK], both, at=(1, 2)),
            tool("price", {"of": "Bolt"}, "Bolt: 1,520 USD", at=(3, 4)),
            tool("price", {"of": "Acme"}, "Acme: 1,250 USD", at=(3.1, 5)),
            model([TASK, both, result("a", "Acme: 1,250 USD"), result("b", "Bolt: 1,520 USD")], "Acme.", at=(6, 7)),
        )
    )
    assert [(step.call_id, step.text[:4], step.parent) for step in run.steps[2:4]] == [
        ("b", "Bolt", None),
        ("a", "Acme", None),
    ]
    evidence = Evidence(run.trajectory)
    assert evidence.signals == []
    assert {(edge.step, edge.source) for edge in evidence.graph.edges if edge.step > 1} == {
        (2, 1),
        (3, 1),
        (4, 2),
        (4, 3),
    }


def test_a_span_that_closes_late_does_not_make_the_next_agent_parallel():
    first = agent("a", model([TASK], "One.", at=(1, 2)), at=(0, 9))
    run = read(function("team", first, agent("b", model([TASK], "Two.", at=(3, 4)))))
    assert [step.parent for step in run.steps] == [None, None, None]


def test_a_miscopied_number_within_a_branch_is_still_found():
    mistyped = worker("south", "Ask the second depot.", 10.5, "price: 1,520 USD", "The price is 1,502 USD.")
    run = read(function("team", pair(NAMES[0])[0], mistyped, input=TASK))
    assert [(signal.kind, run.steps[signal.step].agent) for signal in Evidence(run.trajectory).signals] == [
        ("changed", "south")
    ]
