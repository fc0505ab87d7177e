"""One HTML file that opens offline. It has no script, and its policy lets it load nothing."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from attribution.core import Graph, Step, count, one_line, printable
from attribution.evidence import Evidence, preview
from attribution.figures import Pick, blame_graph, overlay, picks_of
from attribution.figures.layout import lanes
from attribution.reports.report import Report, RunSection
from attribution.workspace import FACET_TITLES

# Where things go in the HTML report's pictures. Its template draws them as SVG, so no script is needed.


_NAMES, _WIDTH, _LANE, _TOP = 170, 880, 20, 30
_NARROWEST_STEP = 7
_RADIUS = 13


def timeline_drawing(evidence: Evidence, picks: Sequence[Pick]) -> dict[str, Any]:
    """Steps from left to right in agent lanes, and beneath them a lane for each pick."""
    steps = evidence.trajectory.steps
    names, lane_of = lanes(evidence.trajectory)
    gap = min(max(_WIDTH / len(steps), _NARROWEST_STEP), 60)
    rows = [(name, "") for name in names] + [(pick.name, pick.kind) for pick in picks]

    def x(step: int) -> float:
        return round(_NAMES + gap * (step + 0.5), 1)

    def y(row: int) -> int:
        return _TOP + _LANE * row

    dots = []
    for step in steps:
        flags = [signal.name for signal in evidence.signals_by_step.get(step.index, ())]
        title = f"{step.index} · {', '.join([one_line(step.agent, 40), *flags])}\n{preview(step, 100)}"
        tone = "signal" if flags else "routing" if step.purpose == "routing" else "plain"
        dots.append({"step": step.index, "x": x(step.index), "y": y(lane_of[step.index]), "tone": tone, "title": title})
    every = next(stride for stride in (1, 2, 5, 10) if stride * gap >= 32)
    return {
        "left": _NAMES,
        "width": x(len(steps)),
        "height": y(len(rows)) - _LANE // 3,
        "radius": min(4.5, gap / 2.2),
        "lanes": [{"name": one_line(name, 26), "tone": tone, "y": y(row)} for row, (name, tone) in enumerate(rows)],
        "ticks": [{"step": step, "x": x(step)} for step in range(0, len(steps), every)],
        "dots": dots,
        "picks": [{"pick": pick, "x": x(pick.step), "y": y(row)} for row, pick in enumerate(picks, len(names))],
    }


def graph_drawing(evidence: Evidence, graph: Graph, step: int) -> dict[str, Any] | None:
    """The way from a blamed step to the failure, and the steps that it used. None if it has no edge."""
    network = blame_graph(evidence, graph, [Pick("", "verdict", step)], len(evidence.trajectory.steps) - 1)
    if not network.edges:
        return None
    left, top = (min(node[axis] for node in network.nodes) for axis in "xy")
    nodes = {
        node["id"]: node | {"x": _NAMES + 30 + 1.6 * (node["x"] - left), "y": 36 + 0.8 * (node["y"] - top)}
        for node in network.nodes
    }
    return {
        "left": _NAMES,
        "width": max(node["x"] for node in nodes.values()) + 40,
        "height": max(node["y"] for node in nodes.values()) + 32,
        "radius": _RADIUS,
        "lanes": [{"name": name, "y": y} for y, name in {node["y"]: node["lane"] for node in nodes.values()}.items()],
        "nodes": list(nodes.values()),
        "edges": [edge | _arrow(nodes[edge["from"]], nodes[edge["to"]], edge.get("bend", 0)) for edge in network.edges],
    }


def _arrow(start: dict[str, Any], end: dict[str, Any], bend: float) -> dict[str, Any]:
    """A curve from the rim of one node to the rim of the other."""
    x, y = (start["x"] + end["x"]) / 2, (start["y"] + end["y"]) / 2 - 50 * bool(bend)

    def rim(node: dict[str, Any]) -> str:
        share = (_RADIUS + 2) / math.hypot(x - node["x"], y - node["y"])
        return f"{node['x'] + share * (x - node['x']):.1f} {node['y'] + share * (y - node['y']):.1f}"

    return {"path": f"M{rim(start)} Q{x:.1f} {y:.1f} {rim(end)}", "x": round(x), "y": round(y + 25 * bool(bend) - 5)}


# One HTML file that opens offline. It has no script, and its policy lets it load nothing.


if TYPE_CHECKING:
    from jinja2 import Template

_MOST_CHAPTERS = 500
_LONGEST_STEP = 100_000


def html(report: Report) -> Iterator[str]:
    rows = {chapter.id: _row(chapter, number) for number, chapter in enumerate(report.chapters())}
    yield from _template().generate(
        report=report,
        rows=rows,
        chapters=map(_spread, islice(report.chapters(), _MOST_CHAPTERS)),
        most_chapters=_MOST_CHAPTERS,
        titles=FACET_TITLES,
        now=datetime.now(UTC),
    )


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    environment = Environment(
        loader=PackageLoader("attribution.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    environment.filters |= {"one_line": one_line, "counted": count}
    return environment.get_template("report.html")


def _row(chapter: RunSection, number: int) -> dict[str, Any]:
    return {
        "id": chapter.id,
        "linked": number < _MOST_CHAPTERS,
        "name": chapter.name,
        "task": one_line(chapter.run.task, 140),
        "outcome": chapter.outcome,
        "tone": chapter.blame.kind if chapter.blame else "",
        "by": chapter.byline,
    }


def _spread(chapter: RunSection) -> dict[str, Any]:
    """All that is drawn for one run."""
    run, evidence = chapter.run, Evidence(chapter.run.trajectory)
    picks = picks_of(run, chapter.verdicts, chapter.correction)
    blamed = chapter.blame.step if chapter.blame else None
    inferred = next((verdict.graph for verdict in chapter.verdicts.values() if verdict.graph), None)
    quotes = [quote for verdict in chapter.verdicts.values() for quote in verdict.quotes]
    return {
        "chapter": chapter,
        "evidence": evidence,
        "picks": picks,
        "blamed": blamed,
        "timeline": timeline_drawing(evidence, picks),
        "graph": None if blamed is None else graph_drawing(evidence, overlay(evidence.graph, inferred), blamed),
        "passages": [list(_passages(step, [q.text for q in quotes if q.step == step.index])) for step in run.steps],
    }


def _passages(step: Step, quotes: list[str]) -> Iterator[dict[str, Any]]:
    """A step's text in stretches. Each is cut into parts, of which every second one is a quote."""
    stretches: list[tuple[str, str, str]] = [
        (text, span.kind if span else "", span.label if span else "") for _, text, span in step.pieces()
    ]
    if step.purpose == "routing" and len(step.text) > 200 and not quotes:
        stretches = [(step.text, "noise", "bookkeeping")]
    stretches += [(str(call), "call", "") for call in step.tool_calls]
    stretches += [(step.error, "error", "")] if step.error and step.error not in step.text else []
    for text, kind, label in stretches:
        if len(text) > _LONGEST_STEP:
            text = f"{text[:_LONGEST_STEP]}\n[{len(text) - _LONGEST_STEP:,} more characters are in the log]"
        parts, position = [], 0
        for start, end in sorted((at, at + len(quote)) for quote in quotes if (at := text.find(quote)) >= 0):
            if end > position:
                parts += [text[position:start], text[max(start, position) : end]]
                position = end
        if text.strip():
            yield {"kind": kind, "label": label, "parts": [*parts, text[position:]]}
