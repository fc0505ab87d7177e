"""The widgets that several pages share: blind mode, filters, the grid of runs, and downloads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Any, get_args

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attribution import reports
from attribution.core import Settings, count
from attribution.evaluation import STATUS_WORDS, Against, Blame, Case, is_right
from attribution.evidence import EndingKind
from attribution.workspace import RunQuery, Workspace
from dashboard import components, session
from dashboard.components.tables import sheets, short_name, step_cell, summary_cell
from dashboard.session import is_blind, snapshot
from dashboard.views.sidebar import current_settings

# The switch for blind mode, which holds across pages and, through the address, across a reload.


def blind_toggle() -> None:
    components.mount("blind", is_blind(), key="blind-address")
    st.toggle(
        "Blind",
        value=is_blind(),
        key="blind",
        on_change=_switch,
        args=(session.state(),),
        help="Hide each run's label and verdicts until you have saved your own call.",
    )


def _switch(state: session.State) -> None:
    state.blind = snapshot()["blind"]
    state.revealed.clear()
    if state.blind and state.cursor:  # the selection would give the verdict away
        state.cursor.step, state.cursor.quote = 0, None


# The filters that choose which runs a page is about. They hold across pages.


_REVIEW = {"Not reviewed": False, "Reviewed": True}


def has_runs() -> bool:
    """If there are none, say where to get some."""
    if session.workspace().collections():
        return True
    st.info("No runs yet. This page fills in once some logs are open.")
    st.page_link(session.state().pages["runs"], label="Open a log or the samples", icon=":material/folder_open:")
    return False


def may_show_verdicts() -> bool:
    if is_blind():
        st.info("This page shows verdicts and labels, which blind mode hides.")
        blind_toggle()
        return False
    return has_runs()


def bar() -> DeltaGenerator:
    return st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False)


def filters(by_review: bool = False) -> RunQuery:
    chosen = session.state().chosen
    if chosen:
        label = count(len(chosen), "run")
        st.button(label, key="unchoose", icon=":material/close:", type="primary", help="Show all runs", on_click=_widen)
    words = st.text_input(
        "Search",
        placeholder="Search tasks, files and messages",
        icon=":material/search:",
        key="words",
        label_visibility="collapsed",
        persist_state="session",
    )
    collection = _choice("Any folder", session.workspace().collections(), 210)
    ending = _choice("Any ending", list(get_args(EndingKind)), 140)
    review = _choice("Reviewed or not", list(_REVIEW), 170) if by_review else None
    return RunQuery(words=words, collection=collection, ending=ending, reviewed=_REVIEW.get(review or ""), ids=chosen)


def pager(total: int, size: int, noun: str, key: object) -> int:
    """Returns the offset of the page that is chosen."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(noun)
        pages = -(-total // size)
        return (
            size * (st.pagination(pages, key=f"page-{hash(key)}-{pages}", max_visible_pages=5) - 1) if pages > 1 else 0
        )


def _widen() -> None:
    session.state().chosen = None


def _choice(anything: str, options: list[str], width: int) -> str | None:
    return st.selectbox(
        anything,
        options,
        index=None,
        format_func=short_name,
        placeholder=anything,
        key=anything,
        label_visibility="collapsed",
        width=width,
        persist_state="session",
    )


# Runs by methods: the grid on Compare, and the dialog that shows the runs behind any figure.


_SET_ASIDE = {"unsure": "unsure", "not_agent": "not an agent"}


def grid(query: RunQuery, total: int, variants: Sequence[str], against: Against, key: str, size: int = 25) -> None:
    """A page of runs, those on which the methods disagree most first."""
    workspace, query = session.workspace(), replace(query, sort="disagreement", descending=True)
    table = st.container()
    offset = pager(total, size, f"{count(total, 'run')}, disagreements first", (key, query))
    runs = workspace.list_runs(query, offset, size)
    cases = {case.id: case for case in workspace.survey(RunQuery(ids=tuple(run.id for run in runs))).cases()}
    truths = [kind for kind in ("label", "correction") if any(getattr(case, kind) for case in cases.values())]
    rows = []
    for run in (run for run in runs if run.id in cases):
        case = cases[run.id]
        agreement = (
            {"text": f"split {run.picks} ways", "tone": "signal"} if run.picks > 1 else {"text": "agree", "tone": "dim"}
        )
        cells = [summary_cell(run), *[agreement if run.verdicts > 1 else {"text": ""}] * (len(variants) > 1)]
        cells += [_truth_cell(case, getattr(case, kind), kind) for kind in truths]
        cells += [_verdict_cell(case, case.verdicts.get(variant), against) for variant in variants]
        rows.append({"cells": cells, "pick": {"run": run.id}})
    headings = ["Run", *["Methods"] * (len(variants) > 1), *map(str.capitalize, truths), *variants]
    with table:
        follow(sheets([{"headings": headings, "rows": rows, "look": "wide runs"}], key), query)


def follow(pick: Mapping[str, Any] | None, query: RunQuery) -> None:
    """Open a run that was clicked. On Inspect, the next run is then the next of this list."""
    if pick and "run" in pick:
        state = session.state()
        state.query, state.address = query, {}
        st.switch_page(state.pages["inspect"], query_params={key: str(value) for key, value in pick.items()})


@st.dialog("The runs behind this figure", width="large")
def runs_behind(
    what: str, groups: Mapping[str, Sequence[str]], variants: Sequence[str], against: Against = "both"
) -> None:
    """`groups` holds ids under a word of ours, such as right or wrong."""
    components.mount("headline", {"text": what}, key="behind-what")
    filled = {word: ids for word, ids in groups.items() if ids}
    if not filled:
        st.info("No run counts here.")
        return
    word = next(iter(filled))
    if word:
        labels = {word: f"{word.capitalize()} ({len(ids):,})" for word, ids in filled.items()}
        chosen = st.segmented_control(
            "Which runs",
            labels,
            format_func=labels.__getitem__,
            default=word,
            required=True,
            label_visibility="collapsed",
        )
        word = chosen or word
    grid(RunQuery(ids=tuple(filled[word])), len(filled[word]), variants, against, "behind", size=10)
    if st.button(
        "Narrow the pages to these runs", help="Then you can run methods on them, review them or report them."
    ):
        session.state().chosen = tuple(filled[word])
        st.rerun()


def _truth_cell(case: Case, truth: Blame | None, tone: str) -> dict[str, Any]:
    if truth is None or truth.status != "ok":
        return {"text": _SET_ASIDE[truth.status] if truth else "", "tone": tone}
    agents = truth.agent or ", ".join(dict.fromkeys(agent for agent, _ in truth.faults))
    return step_cell(case.id, agents, truth.step, tone)


def _verdict_cell(case: Case, said: Blame | None, against: Against) -> dict[str, Any]:
    if said is None or said.status != "ok":
        return {"text": STATUS_WORDS[said.status if said else "missing"], "tone": "dim"}
    truth = case.truth(against)
    tone, sign = ("", "") if truth is None else ("", "✓") if is_right(truth, said) else ("verdict", "✗")
    sure = {} if said.confidence is None else {"title": f"{said.confidence:.0%} sure"}
    return step_cell(case.id, said.agent, said.step, tone, sign) | sure


# Reports and exports as downloads. A file is made only when its button is pressed.


_REPORTS: dict[reports.ReportFormat, str] = {
    "html": "HTML, with transcripts; opens offline",
    "markdown": "Markdown, for an issue",
    "junit": "JUnit XML, for CI",
}
_EXPORTS: dict[reports.ExportFormat, str] = {
    "jsonl": "JSON Lines",
    "csv": "CSV",
    "parquet": "Parquet",
    "who-and-when": "Who&When JSON",
}


def report_menu(query: RunQuery, disabled: bool = False) -> None:
    settings = current_settings()
    with st.popover("Report", key="report", disabled=disabled):
        for format, label in _REPORTS.items():
            make = partial(_report, session.workspace(), query, settings, format)
            _button(label, make, f"misstep-report{reports.REPORT_SUFFIXES[format]}", f"report-{format}")


def export_menu(query: RunQuery, disabled: bool) -> None:
    with st.popover("Export corrections", key="export", disabled=disabled):
        for format, label in _EXPORTS.items():
            make = partial(_export, session.workspace(), query, format)
            _button(label, make, f"misstep-corrections{reports.EXPORT_FORMATS[format]}", f"export-{format}")
        st.caption("An export holds the runs' whole text, credentials included.")


def _button(label: str, make: "partial[bytes]", name: str, key: str) -> None:
    st.download_button(label, make, name, key=key, on_click="ignore", type="tertiary", icon=":material/download:")


def _report(workspace: Workspace, query: RunQuery, settings: Settings, format: reports.ReportFormat) -> bytes:
    file = BytesIO()
    reports.write_report(reports.Report(workspace, query, settings=settings), format, file)
    return file.getvalue()


def _export(workspace: Workspace, query: RunQuery, format: reports.ExportFormat) -> bytes:
    file = BytesIO()
    reports.write_export(reports.labelled_runs(workspace, query), format, file)
    return file.getvalue()
