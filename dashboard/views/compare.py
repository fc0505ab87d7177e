"""The Compare page: two versions of a system paired by task, the methods' scores, or the two runs that a link names."""

import json
from functools import partial
from typing import Any

import streamlit as st

from attribution import reports
from attribution.core import UsageError, clean, count, printable
from attribution.evaluation import Against, tables
from attribution.evaluation.results import Scoreboard, length_in_words
from attribution.evaluation.tables import Table
from attribution.evaluation.versions import SIDES, VersionDiff
from attribution.figures import version_tables
from attribution.figures.run_facts import experiment_names
from attribution.pipeline import Version, compare_versions
from attribution.workspace import RunQuery, Trials, Workspace
from dashboard import components, session
from dashboard.components.tables import TableData, score_table, show_tables
from dashboard.session import Overview, overview_of
from dashboard.views import widgets
from dashboard.views.launcher import launcher
from dashboard.views.open_form import OUTCOMES_ADVICE, OUTCOMES_CONTROL
from dashboard.views.side_by_side import linked_pair, open_pair, pair_picker
from dashboard.views.sidebar import current_settings

_ROWS_PER_PAGE = 10
_CAUSE_TONES = {"new": "verdict", "grown": "verdict", "shrunk": "correction", "gone": "correction", "same": "dim"}
_AGAINST: dict[Against, str] = {
    "both": "Against corrections, else labels",
    "labels": "Against labels only",
    "corrections": "Against corrections only",
}
_MEASURES = {"agent": "exact agent", "step": "exact step", "mode": "failure mode", "status": "verdicts"}
_SPLITS_PER_PAGE = 9


def compare_page() -> None:
    if not widgets.may_show_verdicts():
        return
    if "run" in st.query_params and "beside" in st.query_params:  # a link such as `compare?run=ID&beside=ID`
        linked_pair(clean(st.query_params["run"]), clean(st.query_params["beside"]))
        return
    default = "Versions" if latest_versions() else "Methods"
    widgets.lazy_tabs({"Versions": _versions_tab, "Methods": _methods_tab}, "tab", default=default, in_address=True)


# Versions


def latest_versions() -> tuple[str, str] | None:
    """The newest two experiments that have a graded task in common, the older first."""
    return _latest_versions(session.workspace(), session.workspace().stamp())


@st.cache_resource(max_entries=2, show_spinner=False)
def _latest_versions(_workspace: Workspace, stamp: str) -> tuple[str, str] | None:
    return Trials(_workspace.database).latest_versions()


@st.cache_resource(max_entries=4, show_spinner="Comparing…")
def _compared(_workspace: Workspace, stamp: str, *versions: tuple[str, str]) -> VersionDiff:
    before, after = (Version(name, RunQuery(experiment=experiment)) for name, experiment in versions)
    return compare_versions(_workspace, before, after, OUTCOMES_ADVICE)


def _versions_tab() -> None:
    workspace, overview = session.workspace(), session.overview_of(RunQuery())
    names = {experiment: printable(name) for experiment, name in experiment_names(overview.experiments()).items()}
    if len(names) < 2:
        st.info(
            "Comparing versions takes two experiments with the same tasks. On Runs, open each version's file or folder "
            f"by itself, or give each a name under “{OUTCOMES_CONTROL}”."
        )
        return
    defaults = latest_versions() or list(names)[1::-1]
    with (bar := widgets.toolbar(wrap=True, key="versions-bar")):
        before, after = (_choose(side, names, default) for side, default in zip(SIDES, defaults, strict=True))
        st.button("Swap", icon=":material/swap_horiz:", on_click=_swap)
    try:
        diff = _compared(workspace, workspace.stamp(), (names[before], before), (names[after], after))
    except UsageError as error:
        components.notice([str(error)], "not-comparable")
        return
    report = partial(reports.version_markdown, diff, current_settings())
    hint = "Markdown, for a pull request"
    bar.download_button("Report", report, "misstep-diff.md", help=hint, on_click="ignore", icon=":material/download:")
    headline = {"text": f"{version_tables.headline(diff)}.", "aside": version_tables.interval_summary(diff)}
    components.mount("headline", headline, "versions-headline")
    components.notice(diff.notes, "versions-notes")
    behind = [_tasks(diff), _causes(diff), _show(version_tables.run_table(diff), "version-runs")]
    for runs in filter(None, behind):
        widgets.runs_behind(runs["what"], runs["groups"], overview.statistics.variants)


def _choose(side: str, names: dict[str, str], default: str) -> str:
    with widgets.toolbar(width=340):
        st.caption(label := side.capitalize(), width=42)
        index = list(names).index(default)
        return str(widgets.dropdown(label, list(names), index, format_func=names.get, key=side, bind="query-params"))


def _swap() -> None:
    st.session_state["before"], st.session_state["after"] = st.session_state["after"], st.session_state["before"]


def _tasks(diff: VersionDiff) -> dict[str, Any] | None:
    counts = version_tables.task_counts(diff)
    clicked = st.session_state.get("version-tasks-shown", {}).get(tuple(diff.names))
    chosen = next(change for change in (clicked, *diff.tasks) if diff.tasks.get(change))
    tiles = [
        {"change": change, "title": title, "tasks": f"{tasks:,}", "empty": not tasks, "chosen": change == chosen}
        for change, (title, tasks) in zip(diff.tasks, counts.items(), strict=True)
    ]

    def choose() -> None:
        st.session_state["version-tasks-shown"] = {tuple(diff.names): st.session_state["task-counts"]["choose"]}

    components.mount("task_counts", tiles, "task-counts", on_choose_change=choose)
    tasks = diff.tasks[chosen]
    with widgets.paged(len(tasks), _ROWS_PER_PAGE, "", (chosen, *diff.names)) as offset:
        listed = tasks[offset : offset + _ROWS_PER_PAGE]
        table = version_tables.task_table(diff, chosen, listed)
        data: TableData = _table_data(table, "version-tasks") | {"title": "", "headings": [*table.headings, ""]}
        for row, task in zip(data["rows"], listed, strict=True):
            name, click = row["cells"][0], task.telling_runs and {"pair": task.telling_runs}
            name["under"], name["title"], row["click"] = name.pop("aside"), task.name, click
            row["cells"].append({"text": "Side by side" if click else "", "tone": "action", "click": click})
        click = show_tables([data], "version-tasks")
    if click and "pair" in click:
        open_pair(*click["pair"])
    return _behind(table, click)


def _causes(diff: VersionDiff) -> dict[str, Any] | None:
    table = version_tables.cause_table(diff)
    if not table.rows:
        return None
    with widgets.paged(len(table.rows), _ROWS_PER_PAGE, "", ("causes", *diff.names)) as offset:
        page = Table(table.title, table.headings, table.rows[offset : offset + _ROWS_PER_PAGE])
        return _show(page, "version-causes")


def _show(table: Table, key: str) -> dict[str, Any] | None:
    """Returns the runs behind the count that was just clicked."""
    return _behind(table, show_tables([_table_data(table, key)], key))


def _table_data(table: Table, classes: str) -> TableData:
    """A count sends only its place, as it can stand for thousands of runs."""
    rows = []
    for number, row in enumerate(table.rows):
        cells: list[dict[str, Any]] = [
            {"text": cell.text, "aside": cell.aside, "click": cell.behind and {"cell": [number, column]}}
            for column, cell in enumerate(row.cells)
        ]
        cells[1]["tone"] = _CAUSE_TONES.get(cells[1]["text"], "")
        rows.append({"cells": cells, "dim": row.baseline})
    texts = {"title": table.title, "headings": table.headings, "note": table.note}
    return texts | {"rows": rows, "classes": f"wide versions {classes}"}


def _behind(table: Table, click: dict[str, Any] | None) -> dict[str, Any] | None:
    row, column = click["cell"] if click else (len(table.rows), 0)
    return table.rows[row].cells[column].behind if row < len(table.rows) else None


# Methods


def _methods_tab() -> None:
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
