"""The Review page: which runs need a person's eye, and what people have decided."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import streamlit as st

from attribution.core import MODES, count, one_line
from attribution.workspace import Entry, RunQuery, RunSummary
from dashboard import components, session
from dashboard.components.sheets import run_cell, sheets, step_cell, summary_cell
from dashboard.overview import Overview, overview
from dashboard.views.blind import blind_toggle
from dashboard.views.desk import desk, undo
from dashboard.views.downloads import export_menu
from dashboard.views.filters import bar, filters, has_runs, pager
from dashboard.views.grid import follow
from dashboard.views.training import training_panel

_PAGE = 25


def review_page() -> None:
    if not has_runs():
        return
    with bar():
        seen = overview(filters())
        blind_toggle()
        corrected = replace(seen.query, only="corrected", with_removed=True)
        export_menu(corrected, disabled=not seen.count(corrected))
    components.notice(st.session_state.pop("unsaved", []), key="unsaved-notice")
    views: dict[str, Callable[[Overview], None]] = {
        "Queue": _queue,
        "History": _history,
        "Disputed labels": _disputes,
        "Train": lambda _: training_panel(),
    }
    for tab, view in zip(st.tabs(list(views), key="review-tab", on_change="rerun"), views.values(), strict=True):
        if tab.open:
            with tab:
                view(seen)


def _queue(seen: Overview) -> None:
    queue = replace(seen.query, only="waiting", sort="doubt", descending=True)
    waiting, reviewed = seen.count(queue), seen.count(replace(seen.query, reviewed=True))
    if not waiting:
        st.info(
            "Every failed run here has been reviewed. See the History tab."
            if reviewed
            else "No failed run matches these filters."
        )
        return
    blind = session.state().blind
    left, right = st.columns([1, 2.7], gap="small")
    with left:
        table = st.container()
        offset = pager(waiting, _PAGE, f"{waiting:,} to review, {reviewed:,} done", queue)
    runs = seen.workspace.list_runs(queue, offset, _PAGE)
    chosen = replace(queue, ids=(st.session_state.get("on-desk") or "",))
    current = next(iter(seen.workspace.list_runs(chosen) or runs), None)
    rows = [
        {"cells": [_queue_cell(run, blind)], "current": not blind and run == current, "pick": {"run": run.id}}
        for run in runs
    ]
    with table:
        pick = sheets([{"rows": rows, "look": "wide queue"}], "queue")
    if blind:
        right.info("In blind mode a run opens on Inspect, where Ctrl+Enter saves your call and opens the next.")
        follow(pick, queue)
    elif pick:
        st.session_state["on-desk"] = pick["run"]
        st.rerun()
    elif current:
        with right:
            desk(current, queue)


def _queue_cell(run: RunSummary, blind: bool) -> dict[str, Any]:
    return run_cell(run.id, run.source, one_line(run.task, 80) if blind else run.why) | {"link": False}


def _history(seen: Overview) -> None:
    query = replace(seen.query, with_removed=True)
    total = seen.workspace.count_history(query)
    if not total:
        st.info("No correction yet. Each one is listed here with its author and time, and can be undone.")
        return
    table = st.container()
    offset = pager(
        total,
        _PAGE,
        f"{total:,} in the history. An undo is a new entry: nothing is ever erased.",
        ("history", query),
    )
    rows = [{"cells": _entry_cells(entry)} for entry in seen.workspace.history(query, offset, _PAGE)]
    with table:
        headings = ["Run", "Call", "By", "", "Reason"]
        pick = sheets([{"headings": headings, "rows": rows, "look": "wide runs prose"}], "history")
    if pick and "undo" in pick:
        undo(seen.workspace, *pick["undo"])
        st.rerun()
    follow(pick, replace(seen.query, reviewed=True))


def _entry_cells(entry: Entry) -> list[dict[str, Any]]:
    made = entry.correction
    call = {"text": one_line(made.summary, 60), "tone": "correction" if entry.stands else "struck"}
    if made.call == "undo":
        call = {"text": "Undo", "under": f"of {one_line(entry.undone.summary, 60)}" if entry.undone else ""}
    elif made.other_steps:
        call["under"] = f"also {', '.join(map(str, made.other_steps))}"
    return [
        run_cell(entry.run_id, entry.source),
        call,
        {"text": made.author, "aside": "blind" * made.blind, "under": f"{made.time.astimezone():%d %b %Y %H:%M}"},
        {"text": "Undo", "tone": "action", "pick": {"undo": [entry.run_id, entry.number]}}
        if entry.stands
        else {"text": ""},
        {"text": one_line(made.reason, 400), "under": MODES.get(made.mode or "", "")},
    ]


def _disputes(seen: Overview) -> None:
    if session.state().blind:
        st.info("This tab shows labels, which blind mode hides.")
        return
    disputed, suspect = replace(seen.query, only="disputed"), replace(seen.query, only="suspect")
    if not seen.count(disputed):
        st.info(
            "No label is disputed. A correction that goes against a data set's label is listed here. The label is kept."
        )
    _labels(seen, disputed, "Labels that a person disputes", "Correction")
    _labels(seen, suspect, "Labels worth a second look", "Leading verdict")


def _labels(seen: Overview, query: RunQuery, title: str, heading: str) -> None:
    if not (total := seen.count(query)):
        return
    table = st.container()
    rows = []
    for run in seen.workspace.list_runs(query, pager(total, _PAGE, count(total, "run"), query), _PAGE):
        cells = [summary_cell(run), step_cell(run.id, run.label_agent, run.label_step, "label")]
        if made := seen.workspace.correction(run.id) if run.review else None:
            call = step_cell(run.id, made.agent, made.step, "correction") | (
                {} if made.label else {"text": made.summary}
            )
            cells += [
                call,
                {"text": one_line(made.reason, 400), "under": f"{made.author}, {made.time.astimezone():%d %b %Y}"},
            ]
        else:
            why = (
                "The label contradicts the log."
                if run.label_flawed
                else f"All {run.verdicts} methods blame another step."
            )
            cells += [step_cell(run.id, run.blamed_agent, run.blamed_step), {"text": why}]
        rows.append({"cells": cells, "pick": {"run": run.id}})
    sheet = {"title": title, "headings": ["Run", "Label", heading, "Why"], "rows": rows, "look": "wide runs prose"}
    with table:
        follow(sheets([sheet], f"labels-{query.only}"), query)
