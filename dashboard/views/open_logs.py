"""Opening logs by upload, by path or by pasting, and mapping a table's columns."""

from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import streamlit as st

from attribution.core import MisstepError, Run, clean, count, one_line
from attribution.pipeline import FolderWatcher, Runner, import_logs
from attribution.readers import (
    FIELDS,
    FORMAT_NAMES,
    File,
    ImportResult,
    Logs,
    ReadOptions,
    Table,
    guess_columns,
    in_memory,
    load_runs,
    samples_folder,
)
from dashboard import components, session

# Saying which column of a table holds what, with a preview of the steps that result.


_TITLES = {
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
_ACROSS = 7
_SHOWN = 6


def column_mapping(table: Table, given: Mapping[str, str], key: str, expanded: bool) -> dict[str, str] | None:
    """Returns the mapping when the user asks to open the table with it."""
    guessed, headings = guess_columns(table, given), table.columns
    with st.expander("Map the columns", expanded=expanded, icon=":material/view_column:", key=key):
        chosen = {}
        for position, name in enumerate(FIELDS):
            if position % _ACROSS == 0:
                places = st.columns(_ACROSS, gap="xsmall")
            chosen[name] = places[position % _ACROSS].selectbox(
                _TITLES.get(name, name.capitalize()),
                ["", *headings],
                index=headings.index(guessed[name]) + 1 if name in guessed else 0,
                format_func=lambda heading: clean(heading) or "–",
                key=f"{key}-{name}",
            )
        runs = _preview(table, chosen)
        if runs:
            _show_steps(runs)
        else:
            st.caption("Pick the speaker and the message, or the column that holds each run's list of steps.")
            rows = [{clean(name): _cell(row.get(name)) for name in headings} for row in table.rows[:_SHOWN]]
            st.dataframe(rows, hide_index=True)
        return chosen if st.button("Open with these columns", type="primary", disabled=not runs) else None


def _preview(table: Table, columns: dict[str, str]) -> list[Run]:
    if not (columns["steps"] or (columns["text"] and (columns["agent"] or columns["role"]))):
        return []
    try:
        return list(load_runs(table.rows, columns=columns))
    except MisstepError:
        return []


def _show_steps(runs: list[Run]) -> None:
    first = runs[0]
    st.caption(
        f"Preview: the first rows make {count(len(runs), 'run')}. The first has {count(len(first.steps), 'step')}."
    )
    if first.task:
        st.text(f"Task: {one_line(first.task, 160)}")
    rows = [{"Step": s.index, "Agent": s.agent, "Text": _cell(s.content)} for s in first.steps[:_SHOWN]]
    widths = {"Step": 60, "Agent": 160, "Text": 760}
    st.dataframe(rows, hide_index=True, column_config={name: {"width": width} for name, width in widths.items()})


def _cell(value: object) -> str:
    return "" if value is None else clean(one_line(str(value), 200))


# Opening logs: by upload, by path, by pasting, or the samples.


_MOST_STRAYS = 20


def opening() -> None:
    batch = st.session_state.setdefault("uploads", 0)  # a new key empties the upload and paste boxes
    single, whole, typed = st.columns([1, 1, 2.2], gap="small")
    files = single.file_uploader("Upload files", accept_multiple_files=True, key=f"files-{batch}")
    folder = whole.file_uploader("Upload a folder", accept_multiple_files="directory", key=f"folder-{batch}")
    with (
        typed,
        st.form("path-form", border=False),
        st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"),
    ):
        path = st.text_input("Open a path on this machine", placeholder="A file, a folder or hf://OWNER/NAME")
        by_path = st.form_submit_button("Open", type="primary")
        samples = st.form_submit_button("Open the samples")
    intake = session.state().intake
    with st.container(horizontal=True, vertical_alignment="center"):
        pasted = _paste_box(batch)
        _options()
        if intake.runs or intake.skipped or intake.problems:
            st.caption(intake.summary, text_alignment="right")
    path = path.strip("\"' ")
    if files or folder:
        _open(in_memory({file.name: file.getvalue() for file in files or folder}, named=bool(files)))
    elif pasted:
        _open(in_memory({"pasted text": pasted.encode("utf-8", "replace")}))
    elif samples or (by_path and path):
        _open([samples_folder() if samples else Path(path).absolute() if path == "-" else path])
    _outcome(intake)


def _paste_box(batch: int) -> str | None:
    with (
        st.popover("Paste a log", type="tertiary", icon=":material/content_paste:", key=f"paste-{batch}"),
        st.form(f"paste-form-{batch}", border=False, width=560),
    ):
        text = st.text_area("Log text", placeholder="JSON, CSV, or what the console printed", height=240)
        return text if st.form_submit_button("Read it", type="primary") and text.strip() else None


def _options() -> None:
    chosen = sum(bool(st.session_state.get(key)) for key in ("input-format", "system", "labels", "succeeded"))
    label = f"Reading options ({chosen} set)" if chosen else "Reading options"
    with st.popover(label, type="tertiary", icon=":material/tune:", key="reading-options"):
        st.caption("These apply to what you open next.")
        st.selectbox("Format", FORMAT_NAMES, index=None, placeholder="Detect it", key="input-format")
        st.text_input("Agent system", placeholder="By format and team shape", key="system")
        st.file_uploader("Labels: CSV or JSON with run, agent and step", key="labels")
        st.checkbox("Also attribute runs that succeeded", key="succeeded")


def _outcome(intake: ImportResult) -> None:
    strays = [f"Skipped {stray}" for stray in intake.strays[:_MOST_STRAYS]]
    components.notice(list(dict.fromkeys(intake.problems + session.unread() + intake.notes + strays)), key="unreadable")
    paths, columns = st.session_state.get("opened", ((), {}))
    if intake.table and len(paths) == 1:
        key = f"columns-{st.session_state['uploads']}"
        if chosen := column_mapping(intake.table, columns, key, expanded=not intake.runs):
            _open(paths, chosen)


def _open(paths: Sequence[str | Path | File], columns: Mapping[str, str] | None = None) -> None:
    values, state = st.session_state, session.state()
    labels = in_memory({values["labels"].name: values["labels"].getvalue()})[0] if values["labels"] else None
    options = ReadOptions(values["input-format"], labels, values["system"].strip() or None, columns or {})
    bar, shown = st.progress(0), 0

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if (percent := 100 * done // total) != shown:
            bar.progress(shown := percent, "Reading…")

    logs = Logs(paths, options, values["succeeded"], progress)
    intake = logs.result
    watch = session.WATCH or FolderWatcher(session.workspace())
    stamps = watch.stamps(paths)
    try:
        deque(import_logs(Runner(session.workspace()), logs, unchanged="list"), 0)
        if columns:  # another mapping may give fewer runs
            session.workspace().remove(list(set(state.intake.ids) - set(intake.ids)) if intake.runs else [])
        watch.add(stamps, options, logs.include_succeeded)
    except MisstepError as error:
        intake.problems.append(str(error))
    state.intake = intake
    if intake.runs:
        state.cursor = None
    values["opened"] = (paths if intake.table else (), options.columns)
    values["uploads"] += 1
    st.rerun()
