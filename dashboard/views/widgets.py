"""The widgets that several pages share: layout, navigation, blind mode, filters, the grid of runs, and downloads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from io import BytesIO
from typing import Any, get_args
from urllib.parse import urlencode

import streamlit as st

from attribution import reports
from attribution.core import BASIS_WORDS, count, printable
from attribution.evaluation import STATUS_WORDS, Against, Blame, Case, is_right
from attribution.evidence import EndingKind
from attribution.figures.run_facts import OUTCOME_WORDS, short_path
from attribution.workspace import NO_CAUSE, RunQuery, RunSummary
from dashboard import components, session
from dashboard.components.tables import run_cell, show_tables, step_cell
from dashboard.views.sidebar import current_settings

_REVIEW_FILTERS = {False: "Not reviewed", True: "Reviewed"}
_NO_BLAME_WORDS = {"unsure": "unsure", "not_agent": "not an agent"}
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

_IN_TOOLBAR: dict[str, Any] = {"label_visibility": "collapsed", "persist_state": "session"}
"""A toolbar's fields show no label, and keep their values across pages."""

toolbar = partial(st.container, horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False)
dropdown: Callable[..., Any] = partial(st.selectbox, **_IN_TOOLBAR)
chart = partial(st.plotly_chart, config={"displayModeBar": False, "doubleClick": False})
_download = partial(st.download_button, on_click="ignore", type="tertiary", icon=":material/download:")
_COMPARE_ADDRESS = {"tab", "view", "before", "after", "beside"}


def lazy_tabs(
    views: Mapping[str, Callable[..., None]],
    key: str,
    *arguments: object,
    default: str | None = None,
    in_address: bool = False,
) -> None:
    """Only the open tab's view is called. `in_address` keeps its name there under `key`, for links and Back."""
    tabs = st.tabs(
        list(views), default=default, key=key, on_change="rerun", bind="query-params" if in_address else None
    )
    for tab, view in zip(tabs, views.values(), strict=True):
        if tab.open:
            with tab:
                view(*arguments)


@contextmanager
def paged(total: int, size: int, caption: str, key: object) -> Iterator[int]:
    """Gives the offset of the chosen page. What the block draws goes above the caption and the page numbers."""
    above, pages, page = st.container(), -(-total // size), 1
    if caption or pages > 1:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption(caption)
            if pages > 1:
                page = st.pagination(pages, key=f"page-{hash(key)}-{pages}", max_visible_pages=5)
    with above:
        yield size * (page - 1)


def progress_bar() -> Callable[[str, float], None]:
    """Call the result with a stage and its share. The bar is redrawn only when its words or its percentage change."""
    draw = lru_cache(1)(st.progress(0).progress)

    def show(stage: str, share: float) -> None:
        draw(int(100 * share), stage)

    return show


def blind_toggle() -> None:
    """Blind mode lasts across pages and, through the address, across a reload."""
    components.mount("blind_in_address", session.is_blind(), key="blind-address")
    hint = "Hide each run's label and verdicts until you have saved your own call."
    st.toggle("Blind", session.is_blind(), key="blind", help=hint, on_change=_toggle_blind, args=(session.state(),))


def _toggle_blind(state: session.State) -> None:
    state.set_blind(session.snapshot()["blind"])


def has_runs() -> bool:
    """If there are none, say where to get some."""
    if session.workspace().collections():
        return True
    st.info("No runs yet. This page fills in once some logs are open.")
    st.page_link(session.state().pages["runs"], label="Open a log or the samples", icon=":material/folder_open:")
    return False


def may_show_verdicts() -> bool:
    if session.is_blind():
        st.info("This page shows verdicts and labels, which blind mode hides.")
        blind_toggle()
        return False
    return has_runs()


def filters() -> RunQuery:
    """The filters that choose which runs a page is about. They keep their values across pages."""
    if ids := session.state().narrowed_to:
        label, clear = count(len(ids), "run"), partial(setattr, session.state(), "narrowed_to", None)
        st.button(label, "show-all-runs", help="Show all runs", icon=":material/close:", type="primary", on_click=clear)
    hint = "Search tasks, files and messages"
    words = st.text_input("Search", placeholder=hint, icon=":material/search:", key="words", **_IN_TOOLBAR)
    collection = _filter("Any folder", {path: short_path(path) for path in session.workspace().collections()}, 210)
    ending = _filter("Any ending", {kind: kind for kind in get_args(EndingKind)}, 140)
    return RunQuery(words=words, collection=collection, ending=ending, ids=ids)


def run_filters(experiments: Mapping[str, str]) -> RunQuery:
    """With those that only the Runs page has. `experiments` has the name to show for each."""
    query = filters()
    experiment = _filter("Any experiment", experiments, 200)
    outcome = _filter("Any outcome", {name: word.capitalize() for name, word in OUTCOME_WORDS.items()}, 150)
    reviewed = _filter("Reviewed or not", _REVIEW_FILTERS, 170)
    query = replace(query, experiment=experiment, outcome=outcome, reviewed=reviewed)
    return query if session.is_blind() else _with_cause_filter(query)


def _with_cause_filter(query: RunQuery) -> RunQuery:
    """As on the Causes page, a cause means its failed runs, unless no run has an outcome or another is chosen."""
    outcome = query.outcome or ("failed" if session.overview_of(RunQuery()).totals().graded else "unknown")
    titles = session.overview_of(RunQuery(outcome=outcome)).cause_titles()
    cause = _filter("Any cause", titles | {NO_CAUSE: BASIS_WORDS["guess"]}, 480) if titles else None
    return replace(query, cause=cause, outcome=outcome) if cause else query


def _filter(label: str, names: Mapping[Any, str], width: int) -> Any:
    shown = {value: printable(name) for value, name in names.items()}
    return dropdown(label, list(shown), index=None, format_func=shown.get, placeholder=label, key=label, width=width)


def grid(query: RunQuery, total: int, variants: Sequence[str], against: Against, key: str, size: int = 25) -> None:
    """A page of runs with a column for each method. The runs on which the methods disagree most come first."""
    workspace, query = session.workspace(), replace(query, sort="disagreement", descending=True)
    with paged(total, size, f"{count(total, 'run')}, disagreements first", (key, query)) as offset:
        runs = workspace.list_runs(query, offset, size)
        statistics = workspace.statistics(RunQuery(ids=tuple(run.id for run in runs)))
        cases, guesses = {case.id: case for case in statistics.cases()}, statistics.guesses()
        truths = [kind for kind in ("label", "correction") if any(getattr(case, kind) for case in cases.values())]
        rows = []
        for run in (run for run in runs if run.id in cases):
            case = cases[run.id]
            cells = [run_cell(run.id, run.source, run.task)]
            cells += [_agreement_cell(run)] * (len(variants) > 1)
            cells += [_truth_cell(case, getattr(case, kind), kind) for kind in truths]
            cells += [_verdict_cell(case, name, against, (run.id, name) in guesses) for name in variants]
            rows.append({"cells": cells, "click": {"run": run.id}})
        headings = ["Run", *["Methods"] * (len(variants) > 1), *map(str.capitalize, truths), *variants]
        open_clicked_run(show_tables([{"headings": headings, "rows": rows, "classes": "wide runs"}], key), query)


def open_clicked_run(click: Mapping[str, Any] | None, query: RunQuery) -> None:
    """Open a run that was clicked. On Inspect, the next run is then the next of this list."""
    if click and "run" in click:
        state = session.state()
        state.query, state.address = query, {}
        open_page("inspect", {key: str(value) for key, value in click.items()})


@st.dialog("The runs behind this figure", width="large")
def runs_behind(
    what: str, groups: Mapping[str, Sequence[str]], variants: Sequence[str], against: Against = "both"
) -> None:
    """`groups` maps a name, such as right or wrong, to run ids. The names are shown as Markdown: never use log text."""
    components.mount("headline", {"text": what}, key="behind-what")
    titles = {name: f"{name.capitalize()} ({len(ids):,})" for name, ids in groups.items() if ids}
    if not titles:
        st.info("No run counts here.")
        return
    if name := next(iter(titles)):
        title = titles.__getitem__
        chosen = st.segmented_control(
            "Which runs", titles, format_func=title, default=name, required=True, label_visibility="collapsed"
        )
        name = chosen or name
    ids = tuple(groups[name])
    grid(RunQuery(ids=ids), len(ids), variants, against, "behind", size=10)
    narrow_button(lambda: ids)


def narrow_button(ids: Callable[[], Sequence[str]]) -> None:
    if st.button("Narrow the pages to these runs", help="Then you can run methods on them, review or report them."):
        session.state().narrowed_to = tuple(ids())
        st.rerun()


def _agreement_cell(run: RunSummary) -> dict[str, Any]:
    if run.picks > 1:
        return {"text": f"split {run.picks} ways", "tone": "signal"}
    return {"text": {0: "", 1: "one found a cause"}.get(run.verdicts, "agree"), "tone": "dim"}


def _truth_cell(case: Case, truth: Blame | None, tone: str) -> dict[str, Any]:
    if truth is None or truth.status != "ok":
        return {"text": _NO_BLAME_WORDS[truth.status] if truth else "", "tone": tone}
    agents = truth.agent or ", ".join(dict.fromkeys(agent for agent, _ in truth.faults))
    return step_cell(case.id, agents, truth.step, tone)


def _verdict_cell(case: Case, variant: str, against: Against, is_guess: bool) -> dict[str, Any]:
    verdict = case.verdicts.get(variant)
    if verdict is None or verdict.status != "ok":
        return {"text": STATUS_WORDS[verdict.status if verdict else "missing"], "tone": "dim"}
    truth = case.truth(against)
    tone, sign = ("", "") if truth is None else ("", "✓") if is_right(truth, verdict) else ("verdict", "✗")
    if is_guess:
        words = {"text": BASIS_WORDS["guess"], "under": f"start at step {verdict.step} {sign}".strip()}
        return step_cell(case.id, None, verdict.step, "dim") | words
    tooltip = {} if verdict.confidence is None else {"title": f"{verdict.confidence:.0%} sure"}
    return step_cell(case.id, verdict.agent, verdict.step, tone, sign) | tooltip


def report_menu(query: RunQuery, disabled: bool = False, **selectors: Any) -> None:
    """`selectors` are the page's choices of `variants`, `whose` and `against`, as `Report` takes them."""
    report = partial(reports.Report, session.workspace(), query, settings=current_settings(), **selectors)
    with st.popover("Report", key="report", disabled=disabled):
        for format, label in _REPORTS.items():
            name = f"misstep-report{reports.REPORT_SUFFIXES[format]}"
            _download(label, partial(_contents, report, reports.write_report, format), name, key=f"report-{format}")


def export_menu(query: RunQuery, disabled: bool) -> None:
    records = partial(reports.labelled_runs, session.workspace(), query)
    with st.popover("Export corrections", key="export", disabled=disabled):
        for format, label in _EXPORTS.items():
            name = f"misstep-corrections{reports.EXPORT_FORMATS[format]}"
            _download(label, partial(_contents, records, reports.write_export, format), name, key=f"export-{format}")
        st.caption("An export holds the runs' whole text, credentials included.")


def cases_button(query: RunQuery) -> None:
    contents = partial(_contents, partial(reports.cases, session.workspace(), query), reports.write_export, "cases")
    _download("Download as JSON Lines", contents, "misstep-cases.jsonl", key="export-cases", type="primary")


def _contents(load: Callable[[], object], write: Callable[..., None], format: str) -> bytes:
    """A download's file. Streamlit calls this only when the button is pressed."""
    write(load(), format, file := BytesIO())
    return file.getvalue()


def open_page(name: str, address: dict[str, str]) -> None:
    """`st.switch_page` adds the new query to the history under the old path, so Back would lose the page's own."""
    page = session.state().pages[name]
    if _COMPARE_ADDRESS.isdisjoint(st.query_params):
        st.switch_page(page, query_params=address)
    components.mount("navigate", f"./{page.url_path}?{urlencode(address)}")
