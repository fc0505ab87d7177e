"""The Runs page: which failure next?"""

from dataclasses import replace
from pathlib import PurePath
from typing import Any, get_args

import streamlit as st

from attribution.core import count, printable
from attribution.evidence import EndingKind
from attribution.workspace import RunQuery, RunSummary
from dashboard import components, session
from dashboard.views.blind import blind_toggle
from dashboard.views.opening import opening

PAGE = 25
_REVIEW = {"Not reviewed": False, "Reviewed": True}


def runs_page() -> None:
    state, workspace = session.state(), session.workspace()
    with st.container(gap="xsmall"):
        opening()
    collections = workspace.collections()
    if not collections:
        st.info("No runs yet. Upload a log, give a path, or open the samples.")
        return
    state.query = query = _filters(state.query, collections)
    total = workspace.count_runs(query)
    if not total:
        st.info("No run matches these filters.")
        return
    table = st.container()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(count(total, "run"))
        page = st.pagination(-(-total // PAGE), key=f"page-{query}-{total}") if total > PAGE else 1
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
    rows = [_row(summary, state.blind) for summary in workspace.list_runs(query, (page - 1) * PAGE, PAGE)]
    with table:
        data = {"columns": columns, "rows": rows, "sort": query.sort, "descending": query.descending}
        clicked = components.mount("table", data, on_open_change=lambda: None, on_sort_change=_sort)
    if clicked.get("open"):
        state.address = {}
        st.switch_page(state.pages["inspect"], query_params={"run": clicked["open"]})


def _filters(query: RunQuery, collections: list[str]) -> RunQuery:
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
        words = st.text_input(
            "Filter",
            placeholder="Filter by task, file or agent",
            icon=":material/search:",
            key="words",
            label_visibility="collapsed",
            persist_state="session",
        )
        collection = _choice("Any folder", collections, 230)
        ending = _choice("Any ending", list(get_args(EndingKind)), 160)
        review = _choice("Reviewed or not", list(_REVIEW), 170)
        blind_toggle()
    return replace(query, words=words, collection=collection, ending=ending, reviewed=_REVIEW.get(review or ""))


def _choice(anything: str, options: list[str], width: int) -> str | None:
    return st.selectbox(
        anything,
        options,
        index=None,
        format_func=_short,
        placeholder=anything,
        key=anything,
        label_visibility="collapsed",
        width=width,
        persist_state="session",
    )


def _short(path: str) -> str:
    return printable("/".join(PurePath(path).parts[-2:]))


def _sort() -> None:
    state, sort = session.state(), st.session_state["table"]["sort"]
    state.query = replace(state.query, sort=sort, descending=sort == state.query.sort and not state.query.descending)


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
