from attribution.core import Edge, Finding, Graph
from attribution.evidence import Evidence
from attribution.figures import blame_path, overlay
from tests.judges.runs import planted

EVIDENCE = Evidence(planted().trajectory)


def inferred(*pairs, **fields):
    return [Edge(step=step, source=source, observed=False, **fields) for source, step in pairs]


def test_the_path_to_the_failure_follows_the_inherited_fault_and_no_repair():
    edges = inferred((2, 3), (3, 6), (2, 4), (4, 6)) + inferred((2, 6), relation="repairs")
    carried = Finding(step=3, source=2, kind="inherited", label="PROPAGATION")
    assert blame_path(EVIDENCE, Graph(edges=edges, findings=[carried]), 2) == [2, 3, 6]


def test_the_path_stops_where_the_graph_does():
    assert blame_path(EVIDENCE, Graph(edges=inferred((2, 3), (5, 6))), 2) == [2, 3]


def test_an_edge_that_was_both_seen_and_inferred_counts_as_observed_and_mere_order_gives_way():
    seen = Graph(edges=[Edge(step=1, source=0), Edge(step=2, source=1, probability=0.5)])
    both = overlay(seen, Graph(edges=inferred((0, 1), (0, 2))))
    assert [(edge.source, edge.step, edge.observed) for edge in both.edges] == [(0, 1, True), (0, 2, False)]
