"""The Runs page: the pass rate, the table of runs, and removing them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

import streamlit as st

from attribution.core import BASIS_WORDS, MisstepError, count
from attribution.figures import run_facts
from attribution.workspace import RunQuery, RunSummary, RunTotals
from attribution.workspace.queries import Sort
from attribution.workspace.trace_files import remove_with_traces
from dashboard import components, session
from dashboard.session import Overview
from dashboard.views import widgets
from dashboard.views.open_form import OUTCOMES_CONTROL, open_form

_RUNS_PER_PAGE = 25
_REFRESH = 2
"""Seconds between checks for new runs."""
Cell = dict[str, str]


def runs_page() -> None:
    state, workspace = session.state(), session.workspace()
    top = st.container()
    with st.container(gap="xsmall"):
        open_form()
    with state.timers:
        _rerun_on_new_runs(workspace.stamp(), _list_version())
    if removed := st.session_state.pop("removed", None):
        st.toast(removed)
    if not workspace.collections():
        st.info("No runs yet. Upload a log, give a path, or open the samples.")
        return
    experiments = run_facts.experiment_names(session.overview_of(RunQuery()).experiments())
    with widgets.toolbar(wrap=True, key="run-filters"):
        overview = session.overview_of(widgets.run_filters(experiments))
        order = session.without_blame(state.sort) if session.is_blind() else state.sort
        state.query = query = replace(overview.query, sort=order.sort, descending=order.descending)
        widgets.blind_toggle()
        total = overview.totals().runs
        hint = "Remove the runs that match these filters"
        if st.button("Remove…", icon=":material/delete:", type="tertiary", help=hint, disabled=not total):
            _remove_dialog(query, workspace.ids(query))
    with top:
        _pass_rate(session.overview_of(replace(overview.query, outcome=None, cause=None)).totals())
    if not total:
        st.info("No run matches these filters.")
        return
    with widgets.paged(total, _RUNS_PER_PAGE, count(total, "run"), query) as offset:
        listed = {run.id: run for run in workspace.list_runs(query, offset, _RUNS_PER_PAGE)}
        clicked = _run_table(list(listed.values()), overview, query, experiments)
    if run_id := clicked.get("open"):
        widgets.open_clicked_run({"run": run_id} | _word_to_find(query, listed.get(run_id)), query)
    if run_id := clicked.get("remove"):
        one = RunQuery(ids=(run_id,))
        _remove_dialog(one, workspace.ids(one))


def _pass_rate(totals: RunTotals) -> None:
    """`totals` leave the filters for the outcome and the cause aside, under which the rate would be all or nothing."""
    counts = {"succeeded": totals.succeeded, "failed": totals.failed, "unknown": totals.unknown}
    advice = f"To say which runs passed, give a table or a JUnit file under “{OUTCOMES_CONTROL}”."
    data = {
        "title": f"{run_facts.pass_rate(totals)} passed" if totals.graded else "No pass rate",
        "aside": f"of {count(totals.graded, 'graded run')}" if totals.graded else "",
        "advice": f"No run here has an outcome. {advice}" if totals.runs and not totals.graded else "",
        "outcomes": [
            {"name": name, "runs": runs, "text": f"{runs:,} {run_facts.OUTCOME_WORDS[name]}"}
            for name, runs in counts.items()
            if totals.graded and (runs or name != "unknown")
        ],
        "totals": run_facts.totals_summary(totals),
    }
    components.mount("pass_rate", data)


def _word_to_find(query: RunQuery, run: RunSummary | None) -> dict[str, str]:
    """A word that was found in the steps is marked there when the run opens."""
    shown = f"{run.id} {run.source} {run.task}".casefold() if run else ""
    return next(({"find": word} for word in query.words.split() if word.casefold() not in shown), {})


def _list_version() -> tuple[object, ...]:
    """Changes when a run is added or removed. Verdicts do not count, as each rerun would close the open menus."""
    workspace, everything = session.workspace(), RunQuery()
    latest = [run.id for run in workspace.list_runs(everything, limit=1)]
    return workspace.count_runs(everything), latest, session.watcher_problems()


@st.fragment(run_every=_REFRESH)
def _rerun_on_new_runs(stamp: str, drawn: tuple[object, ...]) -> None:
    """An error also reruns the page, which then shows it."""
    try:
        changed = session.workspace().stamp() != stamp and _list_version() != drawn
    except MisstepError:
        changed = True
    if changed:
        st.rerun()


def _sort() -> None:
    state, sort = session.state(), st.session_state["run-list"]["sort"]
    state.sort = RunQuery(sort=sort, descending=sort == state.sort.sort and not state.sort.descending)


@st.dialog("Remove from the workspace")
def _remove_dialog(query: RunQuery, ids: Sequence[str]) -> None:
    """`ids` are the runs that matched when the dialog opened, so a run that is imported meanwhile is kept."""
    workspace = session.workspace()
    sources = [run.source for run in workspace.list_runs(query, limit=1)]
    more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
    components.mount("headline", {"text": "".join(sources) + more}, key="remove-what")
    st.write(
        "Verdicts go too, and so do traces that were received or pulled. "
        "Your own logs are not touched, and opening one again brings its runs back."
    )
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
            st.session_state["removed"] = remove_with_traces(workspace, ids, with_corrections)
            state.cursor = None if state.cursor and state.cursor.run in ids else state.cursor
            state.narrowed_to = None
            st.rerun()


class _Column(NamedTuple):
    title: str
    classes: str = ""
    """`wide` takes the spare room, `short` is cut early, and `minor` is hidden in a narrow window."""


_COLUMNS: dict[Sort, _Column] = {
    "opened": _Column("Run"),
    "outcome": _Column("Outcome"),
    "task_id": _Column("Task id", "short task-id"),
    "trial": _Column("Trial", "number trial"),
    "task": _Column("Task", "wide"),
    "cause": _Column("Cause", "wide cause"),
    "failed_checks": _Column("Failed checks"),
    "steps": _Column("Steps", "number minor"),
    "ending": _Column("Ended", "minor"),
    "blamed_agent": _Column("Verdict", "short"),
    "confidence": _Column("Confidence", "number minor"),
    "label_step": _Column("Label"),
    "review": _Column("Correction"),
    "tokens": _Column("Tokens", "number"),
    "cost": _Column("Cost", "number"),
    "seconds": _Column("Time", "number"),
}
_HIDDEN_WHEN_BLIND = ("cause", "blamed_agent", "confidence", "label_step")
_OUTCOME_TONES = {"failed": "verdict", "succeeded": "correction", "unknown": "dim"}


def _run_table(
    runs: Sequence[RunSummary], overview: Overview, query: RunQuery, experiments: Mapping[str, str]
) -> Mapping[str, Any]:
    """A page of the overview's runs, in the query's order. Returns the key of a run to `open` or to `remove`."""
    blind, totals = session.is_blind(), overview.totals()
    paths = {PurePath(run.source) for run in runs}
    by_folder = len({path.name for path in paths}) == 1 < len({path.parent.name for path in paths})  # only they differ
    titles = overview.workspace.causes.titles(run.cause for run in runs)
    cells = [_cells(run, experiments, blind, by_folder) | {"cause": _cause_cell(run, titles)} for run in runs]

    def is_filled(name: Sort) -> bool:
        """By any run of the list, so that all its pages have the same columns."""
        if name == "outcome":
            return bool(totals.graded) or query.outcome is not None
        if any(row[name]["text"] for row in cells):
            return True
        greatest = overview.greatest(name) if totals.runs > len(runs) else []
        if name == "cause":
            return any(run.cause for run in greatest)
        return any(_cells(run, experiments, blind)[name]["text"] for run in greatest)

    shown = [name for name in _COLUMNS if not (blind and name in _HIDDEN_WHEN_BLIND) and is_filled(name)]
    data = {
        "columns": [{"sort": name, **_COLUMNS[name]._asdict()} for name in shown],
        "rows": [{"id": run.id, "cells": [row[name] for name in shown]} for run, row in zip(runs, cells, strict=True)],
        "sort": query.sort,
        "descending": query.descending,
    }
    callbacks = {"on_open_change": lambda: None, "on_remove_change": lambda: None, "on_sort_change": _sort}
    return components.mount("run_list", data, "run-list", **callbacks)


def _cells(run: RunSummary, experiments: Mapping[str, str], blind: bool, by_folder: bool = False) -> dict[str, Cell]:
    path, usage = PurePath(run.source), run_facts.short_usage(run)
    experiment = run_facts.experiment_name(run.experiment, experiments)
    name, origin = (path.parent.name, path.name) if by_folder else (path.name, path.parent.name)
    if len(experiments) > 1 and experiment not in path.name:
        origin = experiment
    label = "" if run.label_step is None else f"step {run.label_step}"
    is_blamed = run.blamed_step is not None and run.basis != "guess"
    comparison = "" if not is_blamed else "agrees" if run.label_step == run.blamed_step else "differs"
    check = run.first_failed_check or ""
    return {
        "opened": {"text": name, "under": origin, "title": run.source},
        "outcome": {
            "text": run_facts.OUTCOME_WORDS[run.outcome],
            "under": "" if run.score in (None, 0, 1) else f"score {run.score:.3g}",
            "tone": _OUTCOME_TONES[run.outcome],
        },
        "task_id": {"text": run.task_id or "", "title": run.task_id or ""},
        "trial": {"text": "" if run.trial is None else str(run.trial)},
        "task": {"text": run.task or "(no task)", "title": run.task},
        "failed_checks": {
            "text": run_facts.short_check_name(check),
            "tone": "dim" if run.outcome == "succeeded" else "",
            "under": f"and {run.failed_checks - 1:,} more" if run.failed_checks > 1 else "",
            "title": check,
        },
        "steps": {"text": f"{run.steps:,}"},
        "ending": {"text": run.ending, "tone": "dim" if run.ending == "finished" else "signal"},
        "blamed_agent": _verdict_cell(run),
        "confidence": {"text": "" if run.confidence is None or run.basis == "guess" else f"{run.confidence:.0%}"},
        "label_step": {"text": label, "under": label and comparison, "tone": "label"},
        "review": {"text": "reviewed" if blind and run.review else run.review or "", "tone": "correction"},
        **{name: {"text": usage.get(name, "")} for name in run_facts.USAGE_TITLES},
    }


def _cause_cell(run: RunSummary, titles: Mapping[str, str]) -> Cell:
    title = titles.get(run.cause or "", "")
    return {"text": title, "title": title}


def _verdict_cell(run: RunSummary) -> Cell:
    if run.basis is None:
        return {"text": ""}
    words = BASIS_WORDS[run.basis]
    split = f" · {run.verdicts} methods, {count(run.picks, 'pick')}" if run.verdicts > 1 else ""
    if run.basis == "guess":
        return {"text": words, "under": f"start at step {run.blamed_step}{split}", "tone": "dim"}
    return {"text": run.blamed_agent or "", "under": f"{words}, step {run.blamed_step}{split}"}
