"""The dependency graph as far as the log itself shows it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from attribution.core import Edge, Graph, Relation, Step, listing
from attribution.evidence.index import MAIN, Branch, RunIndex
from attribution.evidence.signals import Signal, SignalKind
from attribution.evidence.step_text import TASK, StepText
from attribution.evidence.values import Value, as_written
from attribution.evidence.words import find_names

_RELATIONS: dict[SignalKind, Relation] = {
    "repeat": "repeats",
    "contradiction": "contradicts",
    "changed": "contradicts",
    "false_success": "contradicts",
}
_MAX_SOURCES = 3


def observed_graph(run: RunIndex, signals: list[Signal], repaired: dict[int, int]) -> Graph:
    """An edge is a reply, a reused value, a signal or a repair. One from order alone has a probability of 0.5."""
    edges: dict[tuple[int, int], Edge] = {}
    asked, branch = run.replies_to, run.branches.of
    latest: dict[Branch, Step] = {}
    ended: dict[Branch, dict[Branch, int]] = defaultdict(dict)
    """For each branch, the last step of each child branch whose work it has not yet read."""
    unread: dict[Branch, list[int]] = defaultdict(list)

    def add(step: int, source: int, relation: Relation, why: str, probability: float = 1) -> None:
        if source < step and (step, source) not in edges:
            edges[step, source] = Edge(step=step, source=source, relation=relation, why=why, probability=probability)

    run.occurrences.index(value.key for text in run.texts if not text.keys.own for value in _taken_values(text))
    for signal in signals:
        if signal.kind in _RELATIONS and signal.other is not None:
            add(signal.step, signal.other, _RELATIONS[signal.kind], signal.detail)
    for error, repair in repaired.items():
        add(repair, error, "repairs", "gets the tool to work that failed there")
    for text in run.texts:
        step = text.step
        if step.purpose == "routing":
            continue
        for source, values in _value_sources(run, text):
            add(step.index, source, "depends_on", f"takes {listing(values, 3)} from it")
        if step.index in asked:
            add(step.index, asked[step.index], "depends_on", "is its result" if step.kind == "tool" else "answers it")
        here = branch[step.index]
        previous, latest[here] = latest.get(here), step
        for last in ended.pop(here, {}).values():
            add(step.index, last, "depends_on", "takes up its branch's work")
        if here != MAIN:
            ended[branch[here[0]]][here] = step.index
        results = unread.pop(here, []) if step.kind == "agent" else []
        if step.kind == "tool":
            unread[here].append(step.index)
        if results:  # several, if calls ran in parallel
            for result in results:
                add(step.index, result, "depends_on", "reads its result")
        elif previous and step.saw and step.saw.steps and previous.index not in step.saw.steps:
            add(step.index, max(step.saw.steps), "depends_on", "was given it last")
        elif previous and step.kind == "agent" and previous.kind != "system" and step.index not in asked:
            add(step.index, previous.index, "depends_on", "follows it", 0.5)
        elif not previous and step.parent is not None:
            add(step.index, step.parent, "depends_on", "was started by it")
    return Graph(edges=tuple(sorted(edges.values(), key=lambda edge: (edge.step, edge.source))))


def _taken_values(text: StepText) -> Iterable[Value]:
    """The values that a step may have taken from earlier ones."""
    return islice(text.values, 20) if text.step.kind == "tool" else text.values_in(text.own_ranges)


def _value_sources(run: RunIndex, text: StepText) -> Iterator[tuple[int, list[str]]]:
    """The earlier steps in which this step's values and names first appeared, those with the most values first."""

    def visible(source: int) -> bool:
        return source == TASK or run.branches.is_visible(source, text.index)

    origins: dict[int, dict[str, None]] = defaultdict(dict)
    for value in _taken_values(text):
        if value.is_distinctive and value.kind != "day":
            origin = next(filter(visible, run.occurrences[value.key][:50]), TASK)
            origins[origin][as_written(text.content, value)[:60]] = None
    for _, part in text.own_parts:
        for name in find_names(part):
            if name.replace(" ", "_") not in run.trajectory.descriptions:
                origins[run.first_mention[name]][name] = None
    earlier = [source for source in origins if TASK < source < text.index and visible(source)]
    for source in sorted(earlier, key=lambda source: (-len(origins[source]), -source))[:_MAX_SOURCES]:
        yield source, list(origins[source])
