"""The blame graph: what a model inferred laid over what the log shows, and the way from a fault to the failure."""

from attribution.core import Graph
from attribution.evidence import Evidence


def overlay(observed: Graph, inferred: Graph | None) -> Graph:
    """An edge that both have counts as observed. Mere order is no evidence beside a model's reading."""
    if inferred is None:
        return observed
    seen = [edge for edge in observed.edges if edge.probability > 0.5]
    edges = {(edge.step, edge.source, edge.relation): edge for edge in (*inferred.edges, *seen)}
    return Graph(edges=[edges[key] for key in sorted(edges)], findings=inferred.findings)


def failure_step(evidence: Evidence) -> int:
    """Where the run stated its answer, or else where it ended."""
    answer = evidence.answer
    return answer.step if answer and answer.stated and answer.step is not None else evidence.ending.step


def blame_path(evidence: Evidence, graph: Graph, blamed: int) -> list[int]:
    """The likeliest chain of uses from the blamed step to the failure, or as far towards it as the graph leads."""
    faulty = {(found.step, found.source) for found in graph.findings if found.kind != "repair"}
    failure = failure_step(evidence)
    best: dict[int, tuple[float, int]] = {blamed: (1.0, blamed)}
    for edge in sorted(graph.edges, key=lambda edge: edge.step):
        if edge.source in best and edge.step <= failure and edge.relation != "repairs":
            weight = 1.0 if (edge.step, edge.source) in faulty else 0.9 * edge.probability
            best[edge.step] = max(best.get(edge.step, (0, -1)), (best[edge.source][0] * weight, edge.source))
    path = [max(best)]
    while path[-1] != blamed:
        path.append(best[path[-1]][1])
    return path[::-1]
