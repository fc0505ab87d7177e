"""The form on the Runs page that opens logs: by upload, path, paste or pull, with outcomes and reading options."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from io import StringIO
from itertools import count as numbers_from
from pathlib import Path, PurePosixPath

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from attribution import readers
from attribution.core import MisstepError, Run, clean, count, digest, one_line
from attribution.integrations.platforms import PLATFORMS, Pull, parse_time
from attribution.pipeline import FolderWatcher, Runner, import_logs
from attribution.readers.input_files import full_path
from attribution.workspace import RunQuery, Workspace
from dashboard import components, session
from dashboard.session import Opening
from dashboard.views import widgets

OUTCOMES_CONTROL = "Outcomes and experiment"
OUTCOMES_ADVICE = f"To say which runs passed, open the logs on Runs with a table under “{OUTCOMES_CONTROL}”."
_ABOUT_OUTCOMES = (
    "An outcomes file says which runs passed. It is JUnit XML, or a CSV, Excel, JSON Lines or Parquet table "
    "with the columns **run** (a file's name or an id) and **passed** or **score**."
)
_MAPPING_CONTROL = "Map the columns"
_CONTROLS = {
    r"--column \w+=NAME( --column \w+=NAME)*": f"“{_MAPPING_CONTROL}”",
    "--outcomes": f"“{OUTCOMES_CONTROL}”",
    "--experiment": f"“{OUTCOMES_CONTROL}”",
    "--input-format": "“Format” under “Reading options”",
    "--labels": "“Labels” under “Reading options”",
    "--system": "“Agent system” under “Reading options”",
}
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
_PERIODS = {
    "Any time": None,
    "The last hour": "1h",
    "The last day": "1d",
    "The last week": "1w",
    "The last 30 days": "30d",
}


def open_form() -> None:
    batch = st.session_state.setdefault("uploads", 0)  # a new key empties the upload and paste boxes
    with st.container(key="open-boxes"):
        for_files, for_folder, for_path = st.columns([1, 1, 2.2], gap="small")
    files = for_files.file_uploader("Upload files", accept_multiple_files=True, key=f"files-{batch}")
    folder = for_folder.file_uploader("Upload a folder", accept_multiple_files="directory", key=f"folder-{batch}")
    with for_path, st.form("path-form", border=False):
        row = st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall")
        path = row.text_input(
            "Open a path on this machine", placeholder="A file, a folder, or hf://OWNER/NAME for Hugging Face"
        )
        by_path = row.form_submit_button("Open", type="primary")
        samples = row.form_submit_button("Open the samples")
    state = session.state()
    with st.container(horizontal=True, vertical_alignment="center"):
        pasted = _paste_box(batch)
        pull = _pull_form(batch)
        apply_outcomes = _outcomes_options(state.opened)
        _reading_options()
        if state.imported.runs or state.imported.skipped or state.imported.problems:
            st.caption(state.imported.summary, text_alignment="right")
    if files or folder:
        _import(_opening(readers.in_memory(_by_unique_name(files or folder), named=bool(files))))
    elif pasted:
        _import(_opening(readers.in_memory({f"pasted text {digest(pasted)[:6]}": pasted.encode("utf-8", "replace")})))
    elif pull:
        _pull_traces(pull)
    elif samples:
        _import(_opening([readers.samples_folder()]), remember=False)
    elif by_path and (typed := _typed_path(path)):
        _import(_opening([typed]))
    elif apply_outcomes:
        chosen, before = _opening(()).options, state.opened.options
        outcomes, experiment = chosen.outcomes or before.outcomes, chosen.experiment or before.experiment
        _import(replace(state.opened, options=replace(before, outcomes=outcomes, experiment=experiment)))
    _import_notices(state)


@st.dialog("Add outcomes")
def outcomes_dialog(query: RunQuery) -> None:
    """For the logs that were opened last. It offers the query's runs as a table to fill in."""
    opened = session.state().opened
    st.write(_ABOUT_OUTCOMES)
    st.write("If you have none, download this table, and write true or false under **passed** where you know.")
    table = partial(_blank_outcomes, session.workspace(), query)
    st.download_button("A table of these runs", table, "outcomes.csv", on_click="ignore", icon=":material/download:")
    if not opened.paths:
        st.info(OUTCOMES_ADVICE)
    elif file := _uploaded(st.file_uploader("Upload an outcomes file")):
        _import(replace(opened, options=replace(opened.options, outcomes=file)))


def _blank_outcomes(workspace: Workspace, query: RunQuery) -> str:
    """A task comes after a word of ours, so that no spreadsheet takes it for a formula."""
    runs = workspace.list_runs(query, limit=workspace.count_runs(query))
    rows = [(run.source, "", f"Asked: {one_line(run.task, 120)}") for run in runs]
    csv.writer(text := StringIO()).writerows([("run", "passed", "about"), *rows])
    return text.getvalue()


def with_reading_controls(text: str, on_another_page: bool = False) -> str:
    """A message in which each flag that has a control in this form is called by that control's name."""
    for flag, control in _CONTROLS.items():
        if on_another_page and _MAPPING_CONTROL in control:  # it is there only just after a table is opened
            continue
        text = re.sub(rf"(?<=[ (]){flag}(?![\w-])", control + " on the Runs page" * on_another_page, text)
    return text


def _by_unique_name(files: Iterable[UploadedFile]) -> dict[str, bytes]:
    """A second `run.json` becomes `run (2).json`."""
    contents: dict[str, bytes] = {}
    for file in files:
        path, name = PurePosixPath(file.name), file.name
        stem, dot, suffixes = path.name.partition(".")
        copies = (str(path.with_name(f"{stem} ({number}){dot}{suffixes}")) for number in numbers_from(2))
        while name in contents:
            name = next(copies)
        contents[name] = file.getvalue()
    return contents


def _typed_path(text: str) -> str:
    """Absolute if it is on disk, so that it can be watched after a restart from another folder."""
    path = text.strip("\"' ")
    return str(Path(path).absolute()) if path == "-" else path and full_path(path)


def _paste_box(batch: int) -> str | None:
    popover = st.popover("Paste a log", type="tertiary", icon=":material/content_paste:", key=f"paste-{batch}")
    with popover, st.form(f"paste-form-{batch}", border=False, width=560):
        text = st.text_area("Log text", placeholder="JSON, CSV, or what the console printed", height=240)
        return text if st.form_submit_button("Read it", type="primary") and text.strip() else None


def _outcomes_options(opened: Opening) -> bool:
    """Returns whether the user asks to apply them to the logs that were opened last."""
    chosen = bool(st.session_state.get("outcomes") or st.session_state.get("outcomes-path"))
    label = _with_count(OUTCOMES_CONTROL, chosen + bool(st.session_state.get("experiment")))
    with st.popover(label, type="tertiary", icon=":material/rule:", key="outcomes-options"), st.container(width=440):
        st.caption(_ABOUT_OUTCOMES)
        uploaded = st.file_uploader("Upload an outcomes file", key="outcomes")
        st.text_input("Or its path on this machine", key="outcomes-path", disabled=bool(uploaded))
        hint = "The version of your system that made these runs."
        st.text_input("Experiment's name", placeholder="From the logs, or their folder", key="experiment", help=hint)
        st.caption("These apply to what you open next.")
        return st.button("Apply to the logs opened last", type="primary", disabled=not opened.paths)


def _with_count(label: str, chosen: int) -> str:
    return f"{label} ({chosen} set)" if chosen else label


def _reading_options() -> None:
    chosen = sum(bool(st.session_state.get(key)) for key in ("input-format", "system", "labels", "succeeded"))
    with st.popover(
        _with_count("Reading options", chosen), type="tertiary", icon=":material/tune:", key="reading-options"
    ):
        st.caption("These apply to what you open next.")
        st.selectbox("Format", readers.FORMAT_NAMES, index=None, placeholder="Detect it", key="input-format")
        hint = "A name for the system that made these runs. Runs of one system share a trained model, and examples."
        st.text_input("Agent system", placeholder="Worked out from the logs", key="system", help=hint)
        st.file_uploader("Labels, if you know who is to blame: CSV or JSON with run, agent and step", key="labels")
        st.checkbox("Also judge runs that passed", key="succeeded")


def _opening(paths: Sequence[str | Path | readers.File]) -> Opening:
    """These paths, with the options that the form holds."""
    values = st.session_state
    options = readers.ReadOptions(
        input_format=values["input-format"],
        labels=_uploaded(values["labels"]),
        system=values["system"].strip() or None,
        outcomes=_uploaded(values["outcomes"]) or _typed_path(values["outcomes-path"]) or None,
        experiment=values["experiment"].strip() or None,
    )
    return Opening(paths, options, values["succeeded"])


def _uploaded(file: UploadedFile | None) -> readers.File | None:
    return readers.in_memory(_by_unique_name([file]))[0] if file else None


def _import_notices(state: session.State) -> None:
    result, opened = state.imported, state.opened
    skipped = [f"Skipped {name}" for name in result.not_logs[:_MOST_SKIPPED]]
    lines = result.problems + session.watcher_problems() + result.notes + skipped
    components.notice(list(dict.fromkeys(map(with_reading_controls, lines))), key="unreadable")
    if result.table and len(opened.paths) == 1:
        key = f"columns-{st.session_state['uploads']}"
        if chosen := _column_mapping(result.table, opened.options.columns, key, expanded=not result.runs):
            opening = _opening(opened.paths)
            _import(replace(opening, options=replace(opening.options, columns=chosen)))


def _import(opening: Opening, remember: bool = True) -> None:
    """A path that is to be remembered is watched after a restart too."""
    state, workspace = session.state(), session.workspace()
    show = widgets.progress_bar()
    logs = readers.Logs(
        opening.paths, opening.options, opening.include_succeeded, lambda done, total: show("Reading…", done / total)
    )
    result = logs.result
    watcher = session.WATCHER or FolderWatcher(workspace)
    stamps = watcher.stamps(opening.paths)
    try:
        deque(import_logs(Runner(workspace), logs, unchanged="list"), 0)
        if opening.options.columns:  # another mapping may give fewer runs
            workspace.remove(list(set(state.imported.ids) - set(result.ids)) if result.runs else [])
        watcher.add(stamps, opening.options, opening.include_succeeded, remember=remember)
    except MisstepError as error:
        result.problems.append(str(error))
    _show_imported(result, opening)


def _show_imported(result: readers.ImportResult, opening: Opening) -> None:
    state = session.state()
    state.imported, state.opened = result, opening
    if result.runs:
        state.cursor = None
    st.session_state["uploads"] = st.session_state.get("uploads", 0) + 1
    st.rerun()


def _column_mapping(table: readers.Table, given: Mapping[str, str], key: str, expanded: bool) -> dict[str, str] | None:
    """Ask which column holds what, with a preview. Returns the mapping when the user opens the table with it."""
    guessed, headings = readers.guess_columns(table, given), table.columns
    with st.expander(_MAPPING_CONTROL, expanded=expanded, icon=":material/view_column:", key=key):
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


def _pull_form(batch: int) -> Pull | None:
    """It has no box for an address or a key, so that no key is typed into a page or sent elsewhere."""
    popover = st.popover("Pull traces", type="tertiary", icon=":material/cloud_download:", key=f"pull-{batch}")
    with popover, st.container(width=440):
        titles = {platform.title: platform for platform in PLATFORMS.values()}
        left, right = st.columns(2, gap="xsmall")
        platform = titles[left.selectbox("Platform", titles, key="pull-platform", persist_state="session")]
        period = _PERIODS[right.selectbox("Traces from", _PERIODS, key="pull-period", persist_state="session")]
        hint = "The one that the keys belong to" if platform.keys_choose_project else "The default one"
        label = "Experiment in MLflow" if platform.name == "mlflow" else "Project"
        project = st.text_input(label, placeholder=hint, key=f"pull-project-{platform.name}", persist_state="session")
        failed = st.checkbox("Only traces with a failing score or an error", key="pull-failed", persist_state="session")
        names = ", ".join(f"`{name}`" for name in (platform.address_variable, *platform.key_variables))
        st.caption(f"The address and key come from the variables that Misstep was started with: {names}.")
        if not st.button("Pull", type="primary"):
            return None
    return Pull(
        session.workspace(), platform.name, project.strip(), parse_time(period) if period else None, None, failed
    )


def _pull_traces(pull: Pull) -> None:
    """What was fetched before an error is listed with it."""
    show = widgets.progress_bar()
    pull.progress = lambda stage, done, total: show(f"{stage}…", done / total if total else 0)
    pull.notify = lambda message: show(message, 0)
    pull.experiment = st.session_state["experiment"].strip() or None
    try:
        pull.run()
        if not pull.result.runs:
            pull.result.notes.append(pull.summary)
    except MisstepError as error:
        pull.result.problems.insert(0, str(error))
    _show_imported(pull.result, Opening())
