"""The Runs page: opening logs, listing the runs, and removing them."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import streamlit as st

from attribution import readers
from attribution.core import MisstepError, Run, clean, count, one_line
from attribution.pipeline import FolderWatcher, Runner, import_logs
from attribution.workspace import RunQuery, RunSummary
from dashboard import components, session
from dashboard.views import widgets

_RUNS_PER_PAGE = 25
_REFRESH = 2
"""Seconds between checks for new runs."""
_MOST_SKIPPED = 20
_FIELDS_PER_ROW, _PREVIEW_ROWS = 7, 6
_FIELD_TITLES = {
    "agent": "Speaker",
    "text": "Message",
    "run": "Run id",
    "step": "Step number",
    "tool": "Tool call",
    "arguments": "Tool arguments",
    "result": "Tool result",
    "input": "Model input",
    "steps": "List of steps",
}


def runs_page() -> None:
    state, workspace = session.state(), session.workspace()
    with st.container(gap="xsmall"):
        _open_logs_form()
        _rerun_on_new_runs(workspace.stamp(), _list_version())
    if removed := st.session_state.pop("removed", None):
        st.toast(removed)
    if not workspace.collections():
        st.info("No runs yet. Upload a log, give a path, or open the samples.")
        return
    with widgets.toolbar():
        query = widgets.filters(by_review=True)
        state.query = query = replace(query, sort=state.sort.sort, descending=state.sort.descending)
        widgets.blind_toggle()
        total = workspace.count_runs(query)
        hint = "Remove the runs that match these filters"
        if st.button("Remove…", icon=":material/delete:", type="tertiary", help=hint, disabled=not total):
            _remove_dialog(query, workspace.ids(query))
    if not total:
        st.info("No run matches these filters.")
        return
    columns = [
        {"title": "Run", "sort": "opened"},
        {"title": "Task", "sort": "task", "wide": True},
        {"title": "Steps", "sort": "steps", "number": True},
        {"title": "Ended", "sort": "ending"},
    ]
    if not (blind := session.is_blind()):
        columns += [
            {"title": "Blamed", "sort": "blamed_agent"},
            {"title": "Confidence", "sort": "confidence", "number": True},
            {"title": "Label", "sort": "label_step"},
        ]
    columns.append({"title": "Correction", "sort": "review"})
    with widgets.paged(total, _RUNS_PER_PAGE, count(total, "run"), query) as offset:
        listed = {run.id: run for run in workspace.list_runs(query, offset, _RUNS_PER_PAGE)}
        rows = [_row(run, blind) for run in listed.values()]
        data = {"columns": columns, "rows": rows, "sort": query.sort, "descending": query.descending}
        callbacks = {"on_open_change": lambda: None, "on_remove_change": lambda: None, "on_sort_change": _sort}
        clicked = components.mount("run_list", data, "run-list", **callbacks)
    if run_id := clicked.get("open"):
        widgets.open_clicked_run({"run": run_id} | _word_to_find(query, listed.get(run_id)), query)
    if run_id := clicked.get("remove"):
        one = RunQuery(ids=(run_id,))
        _remove_dialog(one, workspace.ids(one))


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
    comparison = "agrees" if run.label_step == run.blamed_step else "differs"
    cells += [
        {"text": run.blamed_agent or "", "under": "" if run.blamed_step is None else f"step {run.blamed_step}{split}"},
        {"text": "" if run.confidence is None else f"{run.confidence:.0%}"},
        {"text": label, "under": comparison if label and run.blamed_step is not None else "", "tone": "label"},
        {"text": run.review or "", "tone": "correction"},
    ]
    return {"id": run.id, "cells": cells}


@st.dialog("Remove from the workspace")
def _remove_dialog(query: RunQuery, ids: Sequence[str]) -> None:
    """`ids` are the runs that matched when the dialog opened, so a run that is imported meanwhile is kept."""
    workspace = session.workspace()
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
            state.narrowed_to = None
            st.rerun()


def _open_logs_form() -> None:
    batch = st.session_state.setdefault("uploads", 0)  # a new key empties the upload and paste boxes
    for_files, for_folder, for_path = st.columns([1, 1, 2.2], gap="small")
    files = for_files.file_uploader("Upload files", accept_multiple_files=True, key=f"files-{batch}")
    folder = for_folder.file_uploader("Upload a folder", accept_multiple_files="directory", key=f"folder-{batch}")
    with for_path, st.form("path-form", border=False):
        row = st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall")
        path = row.text_input("Open a path on this machine", placeholder="A file, a folder or hf://OWNER/NAME")
        by_path = row.form_submit_button("Open", type="primary")
        samples = row.form_submit_button("Open the samples")
    result = session.state().imported
    with st.container(horizontal=True, vertical_alignment="center"):
        pasted = _paste_box(batch)
        _reading_options()
        if result.runs or result.skipped or result.problems:
            st.caption(result.summary, text_alignment="right")
    path = path.strip("\"' ")
    if files or folder:
        _import(readers.in_memory({file.name: file.getvalue() for file in files or folder}, named=bool(files)))
    elif pasted:
        _import(readers.in_memory({"pasted text": pasted.encode("utf-8", "replace")}))
    elif samples or (by_path and path):
        _import([readers.samples_folder() if samples else Path(path).absolute() if path == "-" else path])
    _import_notices(result)


def _paste_box(batch: int) -> str | None:
    popover = st.popover("Paste a log", type="tertiary", icon=":material/content_paste:", key=f"paste-{batch}")
    with popover, st.form(f"paste-form-{batch}", border=False, width=560):
        text = st.text_area("Log text", placeholder="JSON, CSV, or what the console printed", height=240)
        return text if st.form_submit_button("Read it", type="primary") and text.strip() else None


def _reading_options() -> None:
    chosen = sum(bool(st.session_state.get(key)) for key in ("input-format", "system", "labels", "succeeded"))
    label = f"Reading options ({chosen} set)" if chosen else "Reading options"
    with st.popover(label, type="tertiary", icon=":material/tune:", key="reading-options"):
        st.caption("These apply to what you open next.")
        st.selectbox("Format", readers.FORMAT_NAMES, index=None, placeholder="Detect it", key="input-format")
        st.text_input("Agent system", placeholder="By format and team shape", key="system")
        st.file_uploader("Labels: CSV or JSON with run, agent and step", key="labels")
        st.checkbox("Also attribute runs that succeeded", key="succeeded")


def _import_notices(result: readers.ImportResult) -> None:
    skipped = [f"Skipped {name}" for name in result.not_logs[:_MOST_SKIPPED]]
    lines = result.problems + session.watcher_problems() + result.notes + skipped
    components.notice(list(dict.fromkeys(lines)), key="unreadable")
    paths, columns = st.session_state.get("opened", ((), {}))
    if result.table and len(paths) == 1:
        key = f"columns-{st.session_state['uploads']}"
        if chosen := _column_mapping(result.table, columns, key, expanded=not result.runs):
            _import(paths, chosen)


def _import(paths: Sequence[str | Path | readers.File], columns: Mapping[str, str] | None = None) -> None:
    values, state = st.session_state, session.state()
    labels = readers.in_memory({file.name: file.getvalue()})[0] if (file := values["labels"]) else None
    options = readers.ReadOptions(values["input-format"], labels, values["system"].strip() or None, columns or {})
    bar, shown = st.progress(0), 0

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if (percent := 100 * done // total) != shown:
            bar.progress(shown := percent, "Reading…")

    logs = readers.Logs(paths, options, values["succeeded"], progress)
    result = logs.result
    watcher = session.WATCHER or FolderWatcher(session.workspace())
    stamps = watcher.stamps(paths)
    try:
        deque(import_logs(Runner(session.workspace()), logs, unchanged="list"), 0)
        if columns:  # another mapping may give fewer runs
            session.workspace().remove(list(set(state.imported.ids) - set(result.ids)) if result.runs else [])
        watcher.add(stamps, options, logs.include_succeeded)
    except MisstepError as error:
        result.problems.append(str(error))
    state.imported = result
    if result.runs:
        state.cursor = None
    values["opened"] = (paths if result.table else (), options.columns)
    values["uploads"] += 1
    st.rerun()


def _column_mapping(table: readers.Table, given: Mapping[str, str], key: str, expanded: bool) -> dict[str, str] | None:
    """Ask which column holds what, with a preview. Returns the mapping when the user opens the table with it."""
    guessed, headings = readers.guess_columns(table, given), table.columns
    with st.expander("Map the columns", expanded=expanded, icon=":material/view_column:", key=key):
        chosen = {}
        for position, name in enumerate(readers.FIELDS):
            if position % _FIELDS_PER_ROW == 0:
                boxes = st.columns(_FIELDS_PER_ROW, gap="xsmall")
            chosen[name] = boxes[position % _FIELDS_PER_ROW].selectbox(
                _FIELD_TITLES.get(name, name.capitalize()),
                ["", *headings],
                index=headings.index(guessed[name]) + 1 if name in guessed else 0,
                format_func=lambda heading: clean(heading) or "–",
                key=f"{key}-{name}",
            )
        if runs := _preview_runs(table, chosen):
            _show_steps(runs)
        else:
            st.caption("Pick the speaker and the message, or the column that holds each run's list of steps.")
            rows = [{clean(name): _cell_text(row.get(name)) for name in headings} for row in table.rows[:_PREVIEW_ROWS]]
            st.dataframe(rows, hide_index=True)
        return chosen if st.button("Open with these columns", type="primary", disabled=not runs) else None


def _preview_runs(table: readers.Table, columns: dict[str, str]) -> list[Run]:
    if not (columns["steps"] or (columns["text"] and (columns["agent"] or columns["role"]))):
        return []
    try:
        return list(readers.load_runs(table.rows, columns=columns))
    except MisstepError:
        return []


def _show_steps(runs: list[Run]) -> None:
    first = runs[0]
    steps = count(len(first.steps), "step")
    st.caption(f"Preview: the first rows make {count(len(runs), 'run')}. The first has {steps}.")
    if first.task:
        st.text(f"Task: {one_line(first.task, 160)}")
    rows = [{"Step": s.index, "Agent": s.agent, "Text": _cell_text(s.content)} for s in first.steps[:_PREVIEW_ROWS]]
    widths = {"Step": 60, "Agent": 160, "Text": 760}
    st.dataframe(rows, hide_index=True, column_config={name: {"width": width} for name, width in widths.items()})


def _cell_text(value: object) -> str:
    return "" if value is None else clean(one_line(str(value), 200))
