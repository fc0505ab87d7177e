"""Accuracy against tolerance, run length, cost and confidence, side by side with one legend."""

import json
from collections.abc import Iterator
from typing import Any

import plotly.graph_objects as go

from attribution.core import count, one_line
from attribution.evaluation.results import Accuracy, Score, Scoreboard
from attribution.figures.lanes_and_style import FIXED_AXIS, FIXED_CHART, GREY, GRID, escape_for_plotly

# Mid-tones, legible on light and dark alike. Each method has a shape of its own as well.
_COLOURS = ("#6473e8", "#d0861a", "#2ea373", "#d6569b", "#2aa5c4", "#9a68d6", "#a0883c", "#e0414f")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star", "triangle-down")

_Point = tuple[Any, float | None, str, dict[str, object]]
"""Its x and y, its hover text, and the arguments that select its runs."""


def score_charts(board: Scoreboard) -> go.Figure:
    """A point's `customdata` is JSON: the arguments with which `Evaluation.runs_behind` gives its runs."""
    measure = board.scores[0].measure
    board = board.model_copy(update={"scores": [score for score in board.scores if score.judged] or board.scores})
    paid = any(score.usage.cost for score in board.scores)
    points = {score.variant: _points(score, measure, paid) for score in board.scores}
    highest_cost = max((point[0] for found in points.values() for point in found["cost"]), default=0) or 1
    axes: dict[str, dict[str, Any]] = {
        "tolerance": {"title": "Steps off, at most", "dtick": 1},
        "length": {"title": "Steps in the run", "type": "category", "categoryarray": list(board.scores[0].by_length)},
        "cost": {
            "title": "US dollars a run, where known" if paid else "Seconds a run",
            "range": [-0.08 * highest_cost, 1.08 * highest_cost],
            "nticks": 4,
        },
        "confidence": {"title": "Stated confidence", "range": [0, 1.03], "tickformat": ".0%", "dtick": 0.25},
    }
    panels = [name for name in axes if any(found[name] for found in points.values())]
    layout: dict[str, Any] = dict(FIXED_CHART)
    traces = []
    for number, panel in enumerate(panels):
        suffix = str(number + 1) if number else ""
        width = 1 / len(panels)
        domain = [number * width + 0.02 * bool(number), (number + 1) * width - 0.02]
        layout[f"xaxis{suffix}"] = FIXED_AXIS | axes[panel] | {"domain": domain, "anchor": "y", "showgrid": False}
        traces += [trace | {"xaxis": f"x{suffix}"} for trace in _traces(board, points, panel, measure)]
        if panel == "confidence":
            diagonal = {"x0": 0, "x1": 1, "y0": 0, "y1": 1, "line": {"color": GREY, "width": 1, "dash": "dot"}}
            layout["shapes"] = [{"type": "line", "xref": f"x{suffix}"} | diagonal]
    y_axis = {"title": f"{measure.title()} accuracy", "range": [-0.03, 1.03], "tickformat": ".0%", "gridcolor": GRID}
    layout |= {
        "height": 350 + 20 * (len(board.scores) // 4),
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "yaxis": FIXED_AXIS | y_axis,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "title": {"text": ""}},
    }
    return go.Figure({"data": traces, "layout": layout})


def _points(score: Score, measure: str, paid: bool) -> dict[str, list[_Point]]:
    usage, accuracy = score.usage, _accuracy(score, measure)
    spent = usage.cost if paid else usage.seconds
    within: list[_Point] = [(0, score.step_accuracy, "exact", {"measure": "step"})]
    within += [(k, hits, f"within {count(k, 'step')}", {"measure": f"within {k}"}) for k, hits in score.within.items()]
    found: dict[str, list[_Point]] = {
        "tolerance": within,
        "length": _by_length(score.by_length, measure),
        "cost": [] if spent is None else [(usage.per_run(spent), accuracy, "of all", {"measure": measure})],
        "confidence": [
            (band.confidence, band.accuracy, f"of {count(band.runs, 'run')}", {"measure": measure, "band": band.number})
            for band in (score.calibration.bands if score.calibration else ())
        ],
    }
    return {panel: [point for point in points if point[1] is not None] for panel, points in found.items()}


def _by_length(lengths: dict[str, Accuracy], measure: str) -> list[_Point]:
    return [
        (name, _accuracy(part, measure), f"of {count(part.runs, 'run')}", {"measure": measure, "length": name})
        for name, part in lengths.items()
        if part.judged
    ]


def _accuracy(accuracy: Accuracy, measure: str) -> float | None:
    return accuracy.step_accuracy if measure == "step" else accuracy.agent_accuracy


def _traces(
    board: Scoreboard, points: dict[str, dict[str, list[_Point]]], panel: str, measure: str
) -> Iterator[dict[str, Any]]:
    """A method keeps its colour when the ranking changes. The legend comes from the length panel, which all have."""
    for score in board.scores:
        position = sorted(points).index(score.variant)
        colour = _COLOURS[position % len(_COLOURS)]
        trace = _trace(score.variant, points[score.variant][panel], in_legend=panel == "length")
        trace["line"] = {"color": colour, "width": 2}
        trace["marker"] = {"size": 9, "symbol": _SYMBOLS[position % len(_SYMBOLS)]}
        interval, share = getattr(score, f"{measure}_interval"), _accuracy(score, measure)
        if panel == "cost" and interval:
            bars = {"array": [interval[1] - share], "arrayminus": [share - interval[0]]}
            trace["error_y"] = bars | {"color": colour, "thickness": 1.2, "width": 3}
        yield trace
    for baseline, dash in zip(board.baselines, ("dot", "dash", "dash"), strict=True):
        if panel == "length" and _accuracy(baseline, measure) is not None:
            style = {"line": {"color": GREY, "width": 1.2, "dash": dash}, "marker": {"size": 5}}
            yield _trace(baseline.method, _by_length(baseline.by_length, measure), in_legend=True) | style


def _trace(name: str, points: list[_Point], in_legend: bool) -> dict[str, Any]:
    shown = escape_for_plotly(one_line(name, 50))
    return {
        "name": shown,
        "legendgroup": shown,
        "showlegend": in_legend,
        "mode": "lines+markers",
        "x": [point[0] for point in points],
        "y": [point[1] for point in points],
        "hovertext": [f"{shown}<br>{share or 0:.1%} {words}" for _, share, words, _ in points],
        "hoverinfo": "text",
        "customdata": [json.dumps({"name": name} | selection) for *_, selection in points],
        "cliponaxis": False,
    }
