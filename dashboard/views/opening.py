"""Opening logs: by upload, by path, by pasting, or the samples."""

from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import streamlit as st

from attribution.core import MisstepError
from attribution.readers import FORMAT_NAMES, File, Intake, ReadOptions, in_memory, samples_folder
from attribution.workspace import Runner, Watch, open_logs
from dashboard import components, session
from dashboard.views.mapping import column_mapping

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


def _outcome(intake: Intake) -> None:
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
    intake, runner, bar = Intake(include_succeeded=values["succeeded"]), Runner(session.workspace()), st.progress(0)
    shown = 0

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if (percent := 100 * done // total) != shown:
            bar.progress(shown := percent, "Reading…")

    watch = session.WATCH or Watch(session.workspace())
    stamps = watch.stamps(paths)
    try:
        deque(open_logs(runner, paths, options, intake, progress), 0)
        if columns:  # another mapping may give fewer runs
            session.workspace().remove(list(set(state.intake.ids) - set(intake.ids)) if intake.runs else [])
        watch.add(stamps, options, intake.include_succeeded)
    except MisstepError as error:
        intake.problems.append(str(error))
    state.intake = intake
    if intake.runs:
        state.cursor = None
    values["opened"] = (paths if intake.table else (), options.columns)
    values["uploads"] += 1
    st.rerun()
