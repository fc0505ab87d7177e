"""The dependency graph as far as the log itself shows it."""

from collections import defaultdict
from collections.abc import Iterator

from attribution.core import Edge, Graph, Relation, listing
from attribution.evidence.reading import TASK, Passage, Reading
from attribution.evidence.signals import Signal, SignalKind
from attribution.evidence.values import as_written, find_names

_RELATIONS: dict[SignalKind, Relation] = {
    "repeat": "repeats",
    "contradiction": "contradicts",
    "changed": "contradicts",
    "false_success": "contradicts",
}
_MOST_SOURCES = 3


def observed_graph(reading: Reading, asked: dict[int, int], signals: list[Signal], repaired: dict[int, int]) -> Graph:
    """An edge stands for a request answered, a value taken over, a signal or a repair. Mere order counts for half."""
    edges: dict[tuple[int, int], Edge] = {}

    def add(step: int, source: int, relation: Relation, why: str, probability: float = 1) -> None:
        if source < step and (step, source) not in edges:
            edges[step, source] = Edge(step=step, source=source, relation=relation, why=why, probability=probability)

    for signal in signals:
        if signal.kind in _RELATIONS and signal.other is not None:
            add(signal.step, signal.other, _RELATIONS[signal.kind], signal.detail)
    for error, repair in repaired.items():
        add(repair, error, "repairs", "gets the tool to work that failed there")
    for passage in reading.passages:
        step = passage.step
        if step.purpose == "routing":
            continue
        for source, values in _borrowed(reading, passage):
            add(step.index, source, "depends_on", f"takes {listing(values, 3)} from it")
        if step.index in asked:
            add(step.index, asked[step.index], "depends_on", "is its result" if step.kind == "tool" else "answers it")
        previous = next((p.step for p in reading.before(step.index, 12) if p.step.parent == step.parent), None)
        if previous and step.kind == "agent" and previous.kind == "tool":
            add(step.index, previous.index, "depends_on", "reads its result")
        elif previous and step.kind == "agent" and previous.kind != "system" and step.index not in asked:
            add(step.index, previous.index, "depends_on", "follows it", 0.5)
        elif not previous and step.parent is not None:
            add(step.index, step.parent, "depends_on", "was started by it")
    return Graph(edges=tuple(sorted(edges.values(), key=lambda edge: (edge.step, edge.source))))


def _borrowed(reading: Reading, passage: Passage) -> Iterator[tuple[int, list[str]]]:
    """The earlier steps in which this step's values and names first appeared, those with most first."""
    origins: dict[int, dict[str, None]] = defaultdict(dict)
    values = passage.own_values or (passage.given_values[:20] if passage.step.kind == "tool" else [])
    for value in values:
        if value.is_telling and value.kind != "day":
            origins[reading.where[value.key][0]][as_written(passage.content, value)[:60]] = None
    for _, text in passage.own_parts:
        for name in find_names(text):
            if name.replace(" ", "_") not in reading.trajectory.descriptions:
                origins[reading.first_named[name]][name] = None
    earlier = [source for source in origins if TASK < source < passage.index]
    for source in sorted(earlier, key=lambda source: (-len(origins[source]), -source))[:_MOST_SOURCES]:
        yield source, list(origins[source])
