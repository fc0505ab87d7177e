"""The timeline: steps from left to right in agent lanes, with every pick on the same axis."""

import textwrap
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from attribution.core import Step, one_line
from attribution.evidence import SIGNAL_NAMES, Evidence, SignalKind, preview
from attribution.figures.layout import Pick, lanes, plain

WINDOW = 150
"""The most steps that can be told apart and clicked. A longer run gets a strip for the whole beneath."""

# Mid-tones, legible on light and dark alike. Shape carries the meaning as well.
_GREY, _AMBER, _FAINT = "#7f879b", "#d0861a", "rgba(128,135,155,0.09)"
_COLOURS = {"verdict": "#e0414f", "label": "#9a68d6", "correction": "#2ea373"}
_PICK_SYMBOLS = {"verdict": "triangle-up", "label": "diamond", "correction": "star"}
_SIGNAL_SYMBOLS: dict[SignalKind, str] = {
    "changed": "hourglass",
    "miscalculated": "cross",
    "false_success": "hexagram",
    "contradiction": "bowtie",
    "unsourced": "diamond-open-dot",
    "error": "x",
    "no_reply": "circle-open-dot",
    "repeat": "square-open",
    "replan": "triangle-right",
}


def window_around(step: int, length: int) -> range:
    """The steps to draw. It moves in strides, so that stepping seldom redraws the figure."""
    stride = WINDOW - 30
    first = max(0, min(step // stride * stride - 15, length - WINDOW))
    return range(first, min(length, first + WINDOW))


def timeline(evidence: Evidence, picks: Sequence[Pick], window: range, until: int | None = None) -> go.Figure:
    """Every point carries its step as `customdata`. Steps after `until` are left out."""
    trajectory = evidence.trajectory
    length = len(trajectory.steps)
    last = length - 1 if until is None else until
    steps = [trajectory.steps[index] for index in window if index <= last]
    names, lane_of = lanes(trajectory)
    rows = [plain(_shortened(name, 28)) for name in names]
    rows += [f'<span style="color:{_COLOURS[pick.kind]}">{plain(_shortened(pick.name, 44))}</span>' for pick in picks]
    size = 10 if len(window) <= 80 else 7
    traces = _step_traces(evidence, steps, lane_of, size)
    for row, pick in enumerate(picks, len(names)):
        traces += _pick_traces(pick, row, range(window.start, min(window.stop, last + 1)))
    if any(pick.odds for pick in picks):  # the legend's entry for all the heat strips
        shade = {"symbol": "square", "size": 11, "color": _COLOURS["verdict"], "opacity": 0.3}
        traces.append({"x": [None], "y": [None], "mode": "markers", "marker": shade, "name": "probability"})
    if picks and picks[0].kind == "verdict" and picks[0].step in window and picks[0].step <= last:
        ring = {"symbol": "circle-open", "size": size + 8, "color": _COLOURS["verdict"], "line": {"width": 2}}
        traces.append(_points([picks[0].step], [lane_of[picks[0].step]], ring, name="blamed") | {"hoverinfo": "skip"})
    shapes = [
        _band(max(r.first, window.start), min(r.last, window.stop - 1, last), -0.5, len(names) - 0.5)
        for r in evidence.rounds[1::2]
        if r.last >= window.start and r.first < min(window.stop, last + 1)
    ]
    layout: dict[str, Any] = {}
    if picks:
        rule = {"x0": 0, "x1": 1, "y0": len(names) - 0.5, "y1": len(names) - 0.5}
        shapes.append({"type": "line", "xref": "paper", "line": {"color": _GREY, "width": 0.5}} | rule)
    if len(window) < length:
        traces += _overview(evidence, picks, len(rows), last)
        shapes.append(
            _band(window.start, window.stop - 1, len(rows) - 0.45, len(rows) + 0.45, "x2", "rgba(100,115,232,0.3)")
        )
        layout["xaxis2"] = {"overlaying": "x", "range": [-0.5, length - 0.5], "visible": False, "fixedrange": True}
        rows.append(f"<i>all {length:,} steps</i>")
    layout |= {
        "template": "none",
        "height": 50 + (19 if len(rows) <= 10 else 15) * len(rows),
        "margin": {"l": 8, "r": 8, "t": 22, "b": 28},
        "xaxis": {
            "range": [window.start - 0.6, window.stop - 0.4],
            "side": "top",
            "dtick": next(gap for gap in (1, 2, 5, 10) if len(window) / gap <= 30),
            "tickformat": "d",
            "showgrid": False,
            "zeroline": False,
            "fixedrange": True,
        },
        "yaxis": {
            "range": [len(rows) - 0.45, -0.55],
            "tickvals": list(range(len(rows))),
            "ticktext": rows,
            "tickfont": {"size": 12 if len(rows) <= 10 else 11},
            "gridcolor": "rgba(128,135,155,0.18)",
            "automargin": True,
            "zeroline": False,
            "fixedrange": True,
        },
        "shapes": shapes,
        "showlegend": True,
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 0, "yanchor": "top", "font": {"size": 11}}
        | {"itemclick": False, "itemdoubleclick": False, "title": {"text": ""}, "bgcolor": "rgba(0,0,0,0)"},
        "barmode": "overlay",
        "hovermode": "closest",
        "hoverdistance": 8 if len(window) <= 50 else 2,
        "hoverlabel": {"align": "left"},
        "dragmode": False,
    }
    return go.Figure({"data": traces, "layout": layout})


def _step_traces(evidence: Evidence, steps: list[Step], lane_of: list[int], size: int) -> list[dict[str, Any]]:
    groups: dict[str, list[Step]] = {}
    for step in steps:
        signals = evidence.signals_by_step.get(step.index)
        groups.setdefault(signals[0].kind if signals else "folded" if step.purpose == "routing" else "step", []).append(
            step
        )
    markers = {"step": {"size": size, "color": _GREY}, "folded": {"size": 4, "color": _GREY, "opacity": 0.6}}
    names = {"step": "step", "folded": "bookkeeping"}
    for kind, symbol in _SIGNAL_SYMBOLS.items():
        markers[kind] = {"symbol": symbol, "size": size + 1, "color": _AMBER, "line": {"width": 1.5, "color": _AMBER}}
        names[kind] = SIGNAL_NAMES[kind]
    thread = [step for step in steps if step.purpose != "routing"]
    line = {
        "x": [step.index for step in thread],
        "y": [lane_of[step.index] for step in thread],
        "mode": "lines",
        "line": {"color": "rgba(128,135,155,0.35)", "width": 1},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    return [line] + [
        _points(
            [step.index for step in groups[kind]],
            [lane_of[step.index] for step in groups[kind]],
            marker,
            [_hover(evidence, step) for step in groups[kind]],
            names[kind],
        )
        for kind, marker in markers.items()
        if kind in groups
    ]


def _pick_traces(pick: Pick, row: int, shown: range) -> list[dict[str, Any]]:
    symbol, colour = _PICK_SYMBOLS[pick.kind], _COLOURS[pick.kind]
    second = "runner-up" if pick.kind == "verdict" else "also acceptable"
    odds = {step: probability for step, probability in pick.odds if step in shown}

    def hover(step: int, word: str) -> str:
        return f"{plain(pick.name)}{word}: step {step}" + (f", {odds[step]:.0%}" if step in odds else "")

    traces = [_heat(odds, row, [hover(step, "") for step in odds])] if odds else []
    for steps, marker, word in (
        (pick.others, {"symbol": f"{symbol}-open", "size": 7, "color": colour}, f", {second}"),
        ((pick.step,), {"symbol": symbol, "size": 12, "color": colour}, " blames"),
    ):
        if visible := [step for step in steps if step in shown]:
            traces.append(_points(visible, [row] * len(visible), marker, [hover(step, word) for step in visible]))
    return traces


def _heat(odds: dict[int, float], row: int, hovers: list[str]) -> dict[str, Any]:
    """A cell a step, on one scale for all methods. The square root keeps the small odds of a long run in sight."""
    shade = {"color": _COLOURS["verdict"], "opacity": [round(0.55 * p**0.5, 3) for p in odds.values()]}
    cells = _points(list(odds), [0.8] * len(odds), shade | {"line": {"width": 0}}, hovers)
    del cells["mode"]
    return cells | {"type": "bar", "base": row - 0.4, "width": 0.94}


def _overview(evidence: Evidence, picks: Sequence[Pick], row: int, last: int) -> list[dict[str, Any]]:
    """One tick for each stretch of the run, amber where it has a signal, and the picks on top."""
    stride = -(-len(evidence.trajectory.steps) // 100)
    flagged = {signal.step // stride: signal.step for signal in reversed(evidence.signals) if signal.step <= last}
    quiet = [start for start in range(0, last + 1, stride) if start // stride not in flagged]
    groups = [(quiet, {"symbol": "line-ns-open", "size": 6, "color": _GREY})]
    groups += [(list(flagged.values()), {"symbol": "line-ns-open", "size": 9, "color": _AMBER})]
    for pick in (pick for pick in picks if pick.step <= last):
        groups.append(([pick.step], {"symbol": _PICK_SYMBOLS[pick.kind], "size": 10, "color": _COLOURS[pick.kind]}))
    return [
        _points(steps, [row] * len(steps), marker, [f"go to step {step}" for step in steps]) | {"xaxis": "x2"}
        for steps, marker in groups
    ]


def _points(
    steps: list[int], rows: Sequence[float], marker: dict[str, Any], hovers: list[str] | None = None, name: str = ""
) -> dict[str, Any]:
    return {
        "x": steps,
        "y": rows,
        "customdata": steps,
        "mode": "markers",
        "marker": marker,
        "hovertext": hovers,
        "hoverinfo": "text",
        "name": name,
        "showlegend": bool(name),
        "cliponaxis": False,
    }


def _band(first: int, last: int, top: float, bottom: float, axis: str = "x", colour: str = _FAINT) -> dict[str, Any]:
    corners = {"x0": first - 0.5, "x1": last + 0.5, "y0": top, "y1": bottom}
    return {"type": "rect", "xref": axis, "fillcolor": colour, "line": {"width": 0}, "layer": "below"} | corners


def _hover(evidence: Evidence, step: Step) -> str:
    flags = ", ".join(signal.name for signal in evidence.signals_by_step.get(step.index, ()))
    head = f"<b>{step.index} · {plain(one_line(step.agent, 40))}</b>" + (f" ({flags})" if flags else "")
    return "<br>".join([head, *map(plain, textwrap.wrap(preview(step, 120), 62))])


def _shortened(name: str, width: int) -> str:
    """Cut from the middle, since like names tend to differ at the end."""
    name = " ".join(name.split())
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"
