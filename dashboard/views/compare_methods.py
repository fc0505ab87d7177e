"""Compare's Methods tab: the methods' scores and their agreement."""

import json
from typing import Any

import streamlit as st

from attribution.core import count
from attribution.evaluation import Against, tables
from attribution.evaluation.results import Scoreboard, length_in_words
from dashboard import components
from dashboard.components.tables import score_table, show_tables
from dashboard.session import Overview, overview_of
from dashboard.views import widgets
from dashboard.views.launcher import launcher
from dashboard.views.side_by_side import pair_picker

_AGAINST: dict[Against, str] = {
    "both": "Against corrections, else labels",
    "labels": "Against labels only",
    "corrections": "Against corrections only",
}
_MEASURES = {"agent": "exact agent", "step": "exact step", "mode": "failure mode", "status": "verdicts"}
_SPLITS_PER_PAGE = 9


def methods_tab() -> None:
    toolbar = widgets.toolbar(wrap=True, key="compare-filters")
    with toolbar:
        overview = overview_of(widgets.filters())
        against = widgets.dropdown("Score against", _AGAINST, format_func=_AGAINST.get, key="against", width=245)
        launcher(overview.ids, disabled=not overview.statistics.total)
    overview = _common_runs(overview)
    with toolbar:
        widgets.report_menu(overview.query, disabled=not overview.statistics.total, against=against)
    if not overview.statistics.total:
        st.info("No run matches these filters.")
        return
    with st.spinner("Scoring…"):
        board = overview.evaluation(against).overall
    _scoreboard(overview, against, board)
    views = {"Runs by methods": _grid_tab}
    views |= {"Charts": _charts_tab} if board.scores and board.scores[0].judged > 1 else {}
    views |= {"Agreement": _agreement_tab}
    views |= {"Splits": _splits_tab, "All measures": _measures_tab} if board.scores else {}
    views |= {"Side by side": lambda overview, against: pair_picker(overview)}
    widgets.lazy_tabs(views, "view", overview, against, in_address=True)


def _common_runs(overview: Overview) -> Overview:
    """Offer to score only the runs that every method has judged, since a missing verdict counts as wrong."""
    complete = overview.statistics.complete
    if complete in (0, overview.statistics.total):
        return overview
    label = f"Only the {count(complete, 'run')} that every method has judged"
    only_common = st.toggle(label, key="in-common", persist_state="session")
    return overview_of(overview.statistics.complete_query) if only_common else overview


def _scoreboard(overview: Overview, against: Against, board: Scoreboard) -> None:
    if not overview.statistics.variants:
        st.info("No method has run on these runs yet. Choose Run methods.")
    elif not board.scores:
        advice = "Correct some runs on Review, and the scores appear here. Agreement needs no labels."
        st.info(f"{board.basis.summary} {advice}")
    else:
        components.mount("headline", {"text": board.conclusion})
        table = score_table(tables.overall(board), "wide")
        table |= {"title": "", "note": f"{board.basis.summary} {table['note']} Click any figure for its runs."}
        _show_runs(overview, against, show_tables([table], "scoreboard"))


def _grid_tab(overview: Overview, against: Against) -> None:
    widgets.grid(overview.query, overview.statistics.total, overview.statistics.variants, against, "grid")


def _charts_tab(overview: Overview, against: Against) -> None:
    figure = overview.charts(against)
    key = f"charts-{st.session_state.setdefault('chart-clicks', 0)}"

    def clicked() -> None:
        st.session_state["chart-clicks"] += 1  # a new chart has no selection, so the same point can be clicked again
        for point in st.session_state[key].selection.points[:1]:
            found = point["customdata"]
            st.session_state["chart-selection"] = json.loads(found if isinstance(found, str) else found[0])

    alt = "Each method's accuracy against tolerance, run length, cost and its own confidence"
    widgets.chart(figure, key=key, on_select=clicked, selection_mode="points", height=figure.layout.height, alt=alt)
    st.caption("Click a point for its runs. On the diagonal, a method is right as often as it says that it is.")
    _show_runs(overview, against, st.session_state.pop("chart-selection", None))


def _agreement_tab(overview: Overview, against: Against) -> None:
    names = overview.statistics.variants
    if len(names) < 2:
        st.info("Agreement takes two methods on the same runs. Choose Run methods.")
        return

    def cell(one: str, other: str) -> dict[str, Any]:
        if (both := overview.agreement().get((one, other))) is None:
            return {"text": ""} if one == other else {"text": "–", "under": "no run in common"}
        under = f"agent {both.agents / both.runs:.0%} · {count(both.runs, 'run')}"
        share = both.steps / both.runs
        return {"text": f"{share:.0%}", "under": under, "heat": share, "click": [one, other]}

    rows = [{"cells": [{"text": one}, *(cell(one, other) for other in names)]} for one in names]
    note = "Over the runs in which both found a cause. Methods that agree can both be wrong."
    matrix = {"title": "How often two methods blame the same step", "headings": ["", *names], "rows": rows}
    if pair := show_tables([matrix | {"note": note, "classes": "scores wide"}], "agreement"):
        widgets.runs_behind(" and ".join(pair), overview.statistics.runs_behind(*pair), pair, against)
    board = overview.evaluation(against).overall
    if board.scores:
        _show_runs(overview, against, show_tables([score_table(tables.differences(board), "wide")], "differences"))


def _splits_tab(overview: Overview, against: Against) -> None:
    board = overview.evaluation(against).with_sources
    splits = [
        ("by-source", "source", tables.by_source(board)),
        ("by-length", "run length", tables.by_length(board)),
        ("by-reference", "what was shown", tables.by_reference(board)),
    ]
    for key, name, split in splits:
        if split:
            with widgets.paged(len(split), _SPLITS_PER_PAGE, "", name) as first:
                st.caption(f"By {name}")
                click = show_tables(list(map(score_table, split[first : first + _SPLITS_PER_PAGE])), key)
            _show_runs(overview, against, click)


def _measures_tab(overview: Overview, against: Against) -> None:
    found = tables.details(overview.evaluation(against).board)
    _show_runs(overview, against, show_tables([score_table(table, "roomy") for table in found], "details"))


def _show_runs(overview: Overview, against: Against, click: dict[str, Any] | None) -> None:
    """Open the dialog with the runs of a figure that was clicked, if one was."""
    if not click:
        return
    names = [click["name"], *filter(None, [click.get("rival")])]
    parts = [_MEASURES.get(click["measure"], click["measure"]), click.get("source")]
    parts += [length_in_words(click["length"])] if "length" in click else []
    parts += [f"{click['reference']} the checks or expected answer"] if "reference" in click else []
    parts += [f"{20 * click['band']} to {20 * click['band'] + 20}% sure"] if "band" in click else []
    title = f"{' against '.join(names)}: {', '.join(filter(None, parts))}"
    known = overview.statistics.variants
    variants = [name for name in names if name in known] + [name for name in known if name not in names]
    widgets.runs_behind(title, overview.evaluation(against).runs_behind(**click), variants, against)
