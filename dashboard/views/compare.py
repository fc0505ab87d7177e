"""The Compare page: which method can I trust?"""

import json
from collections.abc import Callable
from typing import Any

import streamlit as st

from attribution.core import count
from attribution.evaluation import Against, Scoreboard, tables
from attribution.workspace import RunQuery
from dashboard import components
from dashboard.components.sheets import score_sheet, sheets
from dashboard.overview import Overview, overview
from dashboard.views import pairs
from dashboard.views.downloads import report_menu
from dashboard.views.filters import bar, filters, may_show_verdicts
from dashboard.views.grid import grid, runs_behind
from dashboard.views.launcher import launcher

_AGAINST: dict[Against, str] = {
    "both": "Against corrections, else labels",
    "labels": "Against labels only",
    "corrections": "Against corrections only",
}
_MEASURES = {"agent": "exact agent", "step": "exact step", "mode": "failure mode", "status": "verdicts"}


def compare_page() -> None:
    if not may_show_verdicts() or pairs.linked_pair():
        return
    with bar():
        seen = overview(filters())
        against = st.selectbox(
            "Score against",
            _AGAINST,
            format_func=_AGAINST.__getitem__,
            key="against",
            label_visibility="collapsed",
            width=245,
            persist_state="session",
        )
        launcher(seen.ids, "launcher")
        report_menu(seen.query, disabled=not seen.ids)
    if not seen.ids:
        st.info("No run matches these filters.")
        return
    seen = _on_equal_terms(seen)
    with st.spinner("Scoring…"):
        board = seen.evaluation(against).board
    _scoreboard(seen, against, board)
    views: dict[str, Callable[[Overview, Against], None]] = {"Runs by methods": _grid}
    views |= {"Charts": _charts} if board.scores and board.scores[0].runs > 1 else {}
    views |= {"Agreement": _agreement} | ({"Splits": _splits, "All measures": _details} if board.scores else {})
    views |= {"Side by side": lambda seen, _: pairs.choose_pair(seen)}
    for tab, view in zip(st.tabs(list(views), key="compare-tab", on_change="rerun"), views.values(), strict=True):
        if tab.open:
            with tab:
                view(seen, against)


def _on_equal_terms(seen: Overview) -> Overview:
    """A method that was tried on some of the runs has the others counted as wrong, unless they are left out."""
    common = seen.in_common
    if len(seen.variants) < 2 or len(common) in (0, len(seen.ids)):
        return seen
    label = f"Only the {count(len(common), 'run')} that every method has been run on"
    return overview(RunQuery(ids=common)) if st.toggle(label, key="in-common", persist_state="session") else seen


def _scoreboard(seen: Overview, against: Against, board: Scoreboard) -> None:
    if not seen.variants:
        st.info("No method has run on these runs yet. Choose Run methods.")
    elif not board.scores:
        st.info(
            f"{board.basis.summary} Correct some runs on Review, and the scores appear here. Agreement needs no labels."
        )
    else:
        components.mount("headline", {"text": board.conclusion})
        sheet = score_sheet(tables.overall(board), "wide")
        sheet |= {"title": "", "note": f"{board.basis.summary} {sheet['note']} Click any figure for its runs."}
        _open(seen, against, sheets([sheet], "scoreboard"))


def _grid(seen: Overview, against: Against) -> None:
    grid(seen.query, len(seen.ids), seen.variants, against, "grid")


def _charts(seen: Overview, against: Against) -> None:
    figure = seen.charts(against)
    key = f"charts-{st.session_state.setdefault('chart-clicks', 0)}"

    def clicked() -> None:
        st.session_state["chart-clicks"] += 1  # a new chart has no selection, so the same point can be clicked again
        for point in st.session_state[key].selection.points[:1]:
            found = point["customdata"]
            st.session_state["chart-pick"] = json.loads(found if isinstance(found, str) else found[0])

    st.plotly_chart(
        figure,
        key=key,
        on_select=clicked,
        selection_mode="points",
        config={"displayModeBar": False, "doubleClick": False},
        height=figure.layout.height,
        alt="Each method's accuracy against tolerance, run length, cost and its own confidence",
    )
    st.caption("Click a point for its runs. A method whose confidence can be taken at its word follows the diagonal.")
    _open(seen, against, st.session_state.pop("chart-pick", None))


def _agreement(seen: Overview, against: Against) -> None:
    names = seen.variants
    if len(names) < 2:
        st.info("Agreement takes two methods on the same runs. Choose Run methods.")
        return

    def cell(one: str, other: str) -> dict[str, Any]:
        if (both := seen.agreement.get((one, other))) is None:
            return {"text": "" if one == other else "–"}
        under = f"agent {both.agents / both.runs:.0%} · {count(both.runs, 'run')}"
        share = both.steps / both.runs
        return {"text": f"{share:.0%}", "under": under, "heat": share, "pick": [one, other]}

    rows = [{"cells": [{"text": one}, *(cell(one, other) for other in names)]} for one in names]
    note = "Over the runs that both answered. Methods that agree may share a blind spot."
    matrix = {"title": "How often two methods blame the same step", "headings": ["", *names], "rows": rows}
    if pair := sheets([matrix | {"note": note, "look": "scores wide"}], "agreement"):
        runs_behind(" and ".join(pair), seen.survey.runs_behind(*pair), pair, against)
    board = seen.evaluation(against).board
    if board.scores:
        _open(seen, against, sheets([score_sheet(tables.differences(board), "wide")], "differences"))


def _splits(seen: Overview, against: Against) -> None:
    board = seen.evaluation(against).board
    splits = {
        "source": tables.by_source(board),
        "run length": tables.by_length(board),
        "reference": tables.by_reference(board),
    }
    for name, split in splits.items():
        if split:
            st.caption(f"By {name}")
            _open(seen, against, sheets([score_sheet(table) for table in split], f"by-{name}"))


def _details(seen: Overview, against: Against) -> None:
    found = tables.details(seen.evaluation(against).board)
    _open(seen, against, sheets([score_sheet(table, "roomy") for table in found], "details"))


def _open(seen: Overview, against: Against, behind: dict[str, Any] | None) -> None:
    if not behind:
        return
    names = [behind["name"], *filter(None, [behind.get("rival")])]
    parts = [_MEASURES.get(behind["measure"], behind["measure"]), behind.get("source"), behind.get("length")]
    parts += [f"{behind['reference']} the expected answer"] if "reference" in behind else []
    parts += [f"{20 * behind['band']} to {20 * behind['band'] + 20}% sure"] if "band" in behind else []
    variants = [name for name in names if name in seen.variants]
    runs_behind(
        f"{' against '.join(names)}: {', '.join(filter(None, parts))}",
        seen.evaluation(against).runs_behind(**behind),
        variants + [name for name in seen.variants if name not in variants],
        against,
    )
