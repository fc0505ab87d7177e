"""The Compare page: which method can I trust?"""

import json
from collections.abc import Callable
from typing import Any

import streamlit as st

from attribution.core import count
from attribution.evaluation import Against, Scoreboard, length_in_words, tables
from dashboard import components
from dashboard.components.tables import score_sheet, sheets
from dashboard.session import Overview, overview
from dashboard.views import side_by_side
from dashboard.views.launcher import launcher
from dashboard.views.widgets import bar, filters, grid, may_show_verdicts, pager, report_menu, runs_behind

_AGAINST: dict[Against, str] = {
    "both": "Against corrections, else labels",
    "labels": "Against labels only",
    "corrections": "Against corrections only",
}
_SPLITS = 9
_MEASURES = {"agent": "exact agent", "step": "exact step", "mode": "failure mode", "status": "verdicts"}


def compare_page() -> None:
    if not may_show_verdicts() or side_by_side.linked_pair():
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
        launcher(seen.ids, disabled=not seen.survey.total)
        report_menu(seen.query, disabled=not seen.survey.total)
    if not seen.survey.total:
        st.info("No run matches these filters.")
        return
    seen = _on_equal_terms(seen)
    with st.spinner("Scoring…"):
        board = seen.evaluation(against).brief
    _scoreboard(seen, against, board)
    views: dict[str, Callable[[Overview, Against], None]] = {"Runs by methods": _grid}
    views |= {"Charts": _charts} if board.scores and board.scores[0].runs > 1 else {}
    views |= {"Agreement": _agreement} | ({"Splits": _splits, "All measures": _details} if board.scores else {})
    views |= {"Side by side": lambda seen, _: side_by_side.choose_pair(seen)}
    for tab, view in zip(st.tabs(list(views), key="compare-tab", on_change="rerun"), views.values(), strict=True):
        if tab.open:
            with tab:
                view(seen, against)


def _on_equal_terms(seen: Overview) -> Overview:
    """A method that was tried on some of the runs has the others counted as wrong, unless they are left out."""
    complete = seen.survey.complete
    if len(seen.survey.variants) < 2 or complete in (0, seen.survey.total):
        return seen
    label = f"Only the {count(complete, 'run')} that every method has been run on"
    return overview(seen.survey.complete_query) if st.toggle(label, key="in-common", persist_state="session") else seen


def _scoreboard(seen: Overview, against: Against, board: Scoreboard) -> None:
    if not seen.survey.variants:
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
    grid(seen.query, seen.survey.total, seen.survey.variants, against, "grid")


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
    names = seen.survey.variants
    if len(names) < 2:
        st.info("Agreement takes two methods on the same runs. Choose Run methods.")
        return

    def cell(one: str, other: str) -> dict[str, Any]:
        if (both := seen.agreement().get((one, other))) is None:
            return {"text": "" if one == other else "–"}
        under = f"agent {both.agents / both.runs:.0%} · {count(both.runs, 'run')}"
        share = both.steps / both.runs
        return {"text": f"{share:.0%}", "under": under, "heat": share, "pick": [one, other]}

    rows = [{"cells": [{"text": one}, *(cell(one, other) for other in names)]} for one in names]
    note = "Over the runs that both answered. Methods that agree may share a blind spot."
    matrix = {"title": "How often two methods blame the same step", "headings": ["", *names], "rows": rows}
    if pair := sheets([matrix | {"note": note, "look": "scores wide"}], "agreement"):
        runs_behind(" and ".join(pair), seen.survey.runs_behind(*pair), pair, against)
    board = seen.evaluation(against).brief
    if board.scores:
        _open(seen, against, sheets([score_sheet(tables.differences(board), "wide")], "differences"))


def _splits(seen: Overview, against: Against) -> None:
    board = seen.evaluation(against).split
    splits = {
        "source": tables.by_source(board),
        "run length": tables.by_length(board),
        "reference": tables.by_reference(board),
    }
    for name, split in splits.items():
        if split:
            drawing = st.container()
            first = pager(len(split), _SPLITS, "", name) if len(split) > _SPLITS else 0
            with drawing:
                st.caption(f"By {name}")
                pick = sheets([score_sheet(table) for table in split[first : first + _SPLITS]], f"by-{name}")
            _open(seen, against, pick)


def _details(seen: Overview, against: Against) -> None:
    found = tables.details(seen.evaluation(against).board)
    _open(seen, against, sheets([score_sheet(table, "roomy") for table in found], "details"))


def _open(seen: Overview, against: Against, behind: dict[str, Any] | None) -> None:
    if not behind:
        return
    names = [behind["name"], *filter(None, [behind.get("rival")])]
    parts = [_MEASURES.get(behind["measure"], behind["measure"]), behind.get("source")]
    parts += [length_in_words(behind["length"])] if "length" in behind else []
    parts += [f"{behind['reference']} the expected answer"] if "reference" in behind else []
    parts += [f"{20 * behind['band']} to {20 * behind['band'] + 20}% sure"] if "band" in behind else []
    variants = [name for name in names if name in seen.survey.variants]
    runs_behind(
        f"{' against '.join(names)}: {', '.join(filter(None, parts))}",
        seen.evaluation(against).runs_behind(**behind),
        variants + [name for name in seen.survey.variants if name not in variants],
        against,
    )
