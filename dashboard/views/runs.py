"""The Runs page: which failure next?"""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import streamlit as st

from attribution.core import MisstepError, count
from attribution.workspace import RunQuery, RunSummary
from dashboard import components, session
from dashboard.views.open_logs import opening
from dashboard.views.widgets import bar, blind_toggle, filters, follow, pager

# Taking runs out of the workspace.


@st.dialog("Remove from the workspace")
def _dialog(query: RunQuery) -> None:
    """The runs are those that matched when the dialog opened, whatever arrives while it is open."""
    workspace = session.workspace()
    ids = st.session_state["to-remove"]
    sources = [run.source for run in workspace.list_runs(query, limit=1)]
    more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
    components.mount("headline", {"text": "".join(sources) + more}, key="remove-what")
    st.write("Verdicts go too. Logs are not touched, and opening one again brings its runs back.")
    corrected = workspace.count_runs(RunQuery(ids=tuple(ids), reviewed=True))
    with_corrections = bool(corrected) and st.checkbox(
        f"Also delete the corrections of {count(corrected, 'run')}, for good",
        help="Otherwise they are kept, and are still exported and trained on.",
    )
    with st.container(horizontal=True, horizontal_alignment="right"):
        if st.button("Cancel"):
            st.rerun()
        if st.button(f"Remove {count(len(ids), 'run')}", type="primary"):
            state = session.state()
            st.session_state["removed"] = workspace.remove(ids, with_corrections).summary
            state.cursor = None if state.cursor and state.cursor.run in ids else state.cursor
            state.chosen = None
            st.rerun()


def ask_to_remove(query: RunQuery) -> None:
    st.session_state["to-remove"] = session.workspace().ids(query)
    _dialog(query)


def tell_of_removal() -> None:
    if said := st.session_state.pop("removed", None):
        st.toast(said)


# The Runs page: which failure next?


PAGE = 25
_REFRESH = 2
"""Seconds between looks for runs that have arrived."""


def runs_page() -> None:
    state, workspace = session.state(), session.workspace()
    with st.container(gap="xsmall"):
        opening()
        _notice_arrivals(workspace.stamp(), _arrivals())
    tell_of_removal()
    if not workspace.collections():
        st.info("No runs yet. Upload a log, give a path, or open the samples.")
        return
    with bar():
        state.query = query = replace(filters(by_review=True), sort=state.sort.sort, descending=state.sort.descending)
        blind_toggle()
        total = workspace.count_runs(query)
        hint = "Remove the runs that match these filters"
        if st.button("Remove…", icon=":material/delete:", type="tertiary", help=hint, disabled=not total):
            ask_to_remove(query)
    if not total:
        st.info("No run matches these filters.")
        return
    table = st.container()
    offset = pager(total, PAGE, count(total, "run"), query)
    columns = [
        {"title": "Run", "sort": "opened"},
        {"title": "Task", "sort": "task", "wide": True},
        {"title": "Steps", "sort": "steps", "number": True},
        {"title": "Ended", "sort": "ending"},
    ]
    if not state.blind:
        columns += [
            {"title": "Blamed", "sort": "blamed_agent"},
            {"title": "Confidence", "sort": "confidence", "number": True},
            {"title": "Label", "sort": "label_step"},
        ]
    columns.append({"title": "Correction", "sort": "review"})
    listed = {run.id: run for run in workspace.list_runs(query, offset, PAGE)}
    rows = [_row(run, state.blind) for run in listed.values()]
    with table:
        data = {"columns": columns, "rows": rows, "sort": query.sort, "descending": query.descending}
        clicked = components.mount(
            "table", data, on_open_change=lambda: None, on_remove_change=lambda: None, on_sort_change=_sort
        )
    if run_id := clicked.get("open"):
        follow({"run": run_id} | _sought(query, listed.get(run_id)), query)
    if run_id := clicked.get("remove"):
        ask_to_remove(RunQuery(ids=(run_id,)))


def _sought(query: RunQuery, run: RunSummary | None) -> dict[str, str]:
    """A word that was found in the steps is marked there when the run opens."""
    shown = f"{run.id} {run.source} {run.task}".casefold() if run else ""
    return next(({"find": word} for word in query.words.split() if word.casefold() not in shown), {})


def _arrivals() -> tuple[object, ...]:
    """Changes when a run comes or goes, but not with each verdict, which would close the menus in use."""
    workspace, everything = session.workspace(), RunQuery()
    latest = [run.id for run in workspace.list_runs(everything, limit=1)]
    return workspace.count_runs(everything), latest, session.unread()


@st.fragment(run_every=_REFRESH)
def _notice_arrivals(stamp: str, drawn: tuple[object, ...]) -> None:
    """An error is left to the page, which tells of it."""
    try:
        news = session.workspace().stamp() != stamp and _arrivals() != drawn
    except MisstepError:
        news = True
    if news:
        st.rerun()


def _sort() -> None:
    state, sort = session.state(), st.session_state["table"]["sort"]
    state.sort = RunQuery(sort=sort, descending=sort == state.sort.sort and not state.sort.descending)


def _row(run: RunSummary, blind: bool) -> dict[str, Any]:
    path = PurePath(run.source)
    cells: list[dict[str, Any]] = [
        {"text": path.name, "under": path.parent.name, "title": run.source},
        {"text": run.task or "(no task)", "title": run.task},
        {"text": f"{run.steps:,}"},
        {"text": run.ending, "tone": "dim" if run.ending == "finished" else "signal"},
    ]
    if blind:
        return {"id": run.id, "cells": [*cells, {"text": "reviewed" if run.review else "", "tone": "correction"}]}
    split = f" · {run.verdicts} methods, {count(run.picks, 'pick')}" if run.verdicts > 1 else ""
    label = "" if run.label_step is None else f"step {run.label_step}"
    agrees = (
        "" if not label or run.blamed_step is None else "agrees" if run.label_step == run.blamed_step else "differs"
    )
    cells += [
        {"text": run.blamed_agent or "", "under": "" if run.blamed_step is None else f"step {run.blamed_step}{split}"},
        {"text": "" if run.confidence is None else f"{run.confidence:.0%}"},
        {"text": label, "under": agrees, "tone": "label"},
        {"text": run.review or "", "tone": "correction"},
    ]
    return {"id": run.id, "cells": cells}
