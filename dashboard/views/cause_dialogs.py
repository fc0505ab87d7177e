"""The dialogs of the Causes page: the runs behind a count, the edits of a cause, and asking a model."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import streamlit as st

from attribution.core import MisstepError, count, one_line, printable
from attribution.figures.run_facts import OUTCOME_WORDS, short_path
from attribution.pipeline import CauseNaming
from attribution.workspace import Cause, RunQuery, RunSummary
from dashboard import components, session
from dashboard.components.tables import run_cell, show_tables
from dashboard.views import widgets
from dashboard.views.launcher import sending_notice
from dashboard.views.sidebar import current_runner, current_settings, model_offers, with_controls

Titles = Mapping[str, str]
"""The causes that may be chosen, by their ids."""

_RUNS_PER_PAGE = 8
_BACK = ""
_WAITING = "Waiting for the model. It goes on if you close this."


def runs_dialog(what: str, query: RunQuery, titles: Titles) -> None:
    """It starts on its first page, however it was last left."""
    st.session_state.pop("moving-run", None)
    _runs_dialog(what, query, titles, time.monotonic())


@st.dialog("The runs behind this figure", width="large")
def _runs_dialog(what: str, query: RunQuery, titles: Titles, opened_at: float) -> None:
    workspace = session.workspace()
    if moving := st.session_state.get("moving-run"):
        _move_form(moving, titles)
        return
    total = workspace.count_runs(query)
    components.mount("headline", {"text": what}, key="behind-what")
    if not total:
        st.info("No run counts here.")
        return
    with widgets.paged(total, _RUNS_PER_PAGE, count(total, "run"), opened_at) as offset:
        runs = workspace.list_runs(query, offset, _RUNS_PER_PAGE)
        has_ids = any(run.task_id for run in runs)
        rows = [{"cells": _run_cells(run, has_ids), "click": {"run": run.id}} for run in runs]
        headings = ["Run", *["Task id"] * has_ids, "Outcome", ""]
        click = show_tables([{"headings": headings, "rows": rows, "classes": "wide runs cause-runs"}], "behind")
    widgets.open_clicked_run(click, query)
    if click:
        st.session_state["moving-run"] = click["move"]
        st.rerun(scope="fragment")
    widgets.narrow_button(partial(workspace.ids, query))


def _run_cells(run: RunSummary, has_ids: bool) -> list[dict[str, Any]]:
    task = {"text": one_line(run.task_id or "", 30), "under": "" if run.trial is None else f"trial {run.trial}"}
    outcome = {"text": OUTCOME_WORDS[run.outcome], "under": "" if run.ending == "finished" else run.ending}
    move = {"text": "Move…", "tone": "action", "title": "Move it to another cause", "click": {"move": run.id}}
    last = {"text": ""} if run.outcome == "succeeded" else move
    return [run_cell(run.id, run.source, run.task), *[task] * has_ids, outcome, last]


@st.dialog("Move a run")
def move_dialog(key: str, titles: Titles) -> None:
    _move_form(key, titles)


def _move_form(key: str, titles: Titles) -> None:
    workspace = session.workspace()
    for run in workspace.list_runs(RunQuery(ids=(key,)), limit=1):
        components.mount("headline", {"text": short_path(run.source), "aside": one_line(run.task, 160)}, "moving")
        titles = {cause_id: title for cause_id, title in titles.items() if cause_id != run.cause}
    with st.form("move", border=False):
        target = _choose_cause("Move it to", {**titles, _BACK: "Back to where Misstep put it"})
        title = st.text_input("Or to a new cause", placeholder="Who does what wrong").strip()
        moved = st.form_submit_button("Move", type="primary")
    if moved and target is None and not title:
        st.warning("Choose a cause, or give a new one a title.")
    elif moved:
        _save(lambda: workspace.causes.move(key, workspace.causes.add(title) if title else target or None))


@st.dialog("Rename the cause")
def rename_dialog(cause: Cause) -> None:
    with st.form("rename", border=False):
        title = st.text_input("Title", cause.title)
        st.caption("Say who does what wrong. An empty title restores the one that Misstep gave it.")
        if st.form_submit_button("Rename", type="primary"):
            _save(partial(session.workspace().causes.rename, cause.id, title))


@st.dialog("Merge the cause")
def merge_dialog(cause: Cause, titles: Titles) -> None:
    components.mount("headline", {"text": cause.title}, "merging")
    with st.form("merge", border=False):
        into = _choose_cause("Merge it into", {other: title for other, title in titles.items() if other != cause.id})
        st.caption("Its runs, and later ones, are then counted with that cause. You can split it off again there.")
        merged = st.form_submit_button("Merge", type="primary")
    if merged and into:
        st.query_params["cause"] = cause.id  # which then leads to the other
        _save(partial(session.workspace().causes.merge, cause.id, into))
    elif merged:
        st.warning("Choose the cause to merge it into.")


def _choose_cause(label: str, titles: Titles) -> str | None:
    """Each has a number, as two causes can have one title."""
    shown = {key: f"{n}. {printable(title)}" if key else title for n, (key, title) in enumerate(titles.items(), 1)}
    return st.selectbox(label, list(shown), None, format_func=shown.__getitem__, placeholder="Choose a cause")


def _save(edit: Callable[[], object]) -> None:
    """It closes the dialog, or says why the edit was refused."""
    try:
        edit()
    except MisstepError as error:
        components.notice([f"Not saved. {error}"], "not-saved")
    else:
        st.rerun()


@st.dialog("Export as cases")
def cases_dialog(query: RunQuery) -> None:
    st.write(
        "Each run becomes a regression case: the conversation before the step at fault, what the agent did there, and "
        "what the grader expected. A test can replay it against your changed agent."
    )
    widgets.cases_button(query)


@st.dialog("Your failure modes", on_dismiss="rerun")
def categories_dialog() -> None:
    store = session.workspace().causes
    st.write("A correction can name one of these as its failure mode. Its runs then make a cause of their own.")
    listed = st.container()
    with st.form("category", clear_on_submit=True, border=False):
        name = st.text_input("Name", placeholder="Such as: Ignores the refund policy")
        description = st.text_input("What it means (optional)")
        added = st.form_submit_button("Add", type="primary")
    try:
        if added:
            store.add_category(name, description)
        remove = {"text": "Remove", "tone": "action", "title": "Corrections that have it keep it"}
        rows = [
            {"cells": [{"text": known, "under": meaning}, remove | {"click": {"remove": known}}]}
            for known, meaning in store.categories().items()
        ]
        with listed:
            click = show_tables([{"rows": rows, "classes": "wide categories"}], "categories")
        if click:
            store.remove_category(click["remove"])
            st.rerun(scope="fragment")
    except MisstepError as error:
        components.notice([str(error)], "not-saved")


@st.dialog("Ask a model what to change", on_dismiss="rerun")
def naming_dialog(query: RunQuery) -> None:
    st.write(
        "The model names the groups of reasons, and merges those that mean the same. For each of the largest causes, "
        "it reads one run and writes an edit to a prompt or to a tool's description. Your own edits are kept."
    )
    if not current_settings().model:
        st.write("This needs a model. Name one in the sidebar (», at the top left), or choose one here.")
        model_offers("naming")
        return
    try:
        _estimate_and_name(query)
    except MisstepError as error:
        components.notice([with_controls(str(error))], "cannot-name")


def _estimate_and_name(query: RunQuery) -> None:
    runner = current_runner()
    with st.spinner("Estimating…"):
        naming = session.interruptibly(partial(CauseNaming, runner, query))
        usage = session.interruptibly(naming.estimate)
    if not usage.calls:
        st.info("A model has done this already for these causes.")
        return
    sent = sending_notice(runner, "Reasons, and one run of each cause, go")
    lines = [f"It takes at most about {usage.summary}.", sent]
    if not runner.service.budget.covers(usage.calls, usage.cost):
        lines.append("That may be more than the sidebar's limit. It stops there, and can go on later.")
    components.mount("status_line", {"text": " ".join(lines)}, "naming-estimate")
    if st.button("Ask the model", type="primary"):
        with st.spinner(_WAITING):
            problems = session.interruptibly(naming.run)
        spent = f"Spent: {runner.service.budget.spent.usage.summary}."
        st.session_state["naming-outcome"] = spent, list(map(with_controls, problems))
        st.rerun()
