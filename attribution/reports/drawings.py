"""Where things go in the HTML report's pictures. Its template draws them as SVG, so no script is needed."""

import math
from collections.abc import Sequence
from typing import Any

from attribution.core import Graph, one_line
from attribution.evidence import Evidence, preview
from attribution.figures import Pick, blame_graph
from attribution.figures.lanes import lanes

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
