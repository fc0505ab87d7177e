"""Opening logs: by upload, by path, or the samples."""

from collections.abc import Callable, Iterable
from pathlib import Path

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from attribution.core import LogError, Run, Settings, load_settings
from attribution.readers import Intake, Skipped, read_bytes, read_found, samples_folder
from attribution.workspace import Runner
from dashboard import components, session


def opening() -> None:
    state = session.state()
    batch = st.session_state.setdefault("uploads", 0)  # a new key empties the upload box
    single, whole, typed = st.columns([1, 1, 2.2], gap="small")
    files = single.file_uploader("Upload files", accept_multiple_files=True, key=f"files-{batch}")
    folder = whole.file_uploader("Upload a folder", accept_multiple_files="directory", key=f"folder-{batch}")
    with (
        typed,
        st.form("path-form", border=False),
        st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"),
    ):
        path = st.text_input("Open a path on this machine", placeholder="A file or folder").strip("\"' ")
        by_path = st.form_submit_button("Open", type="primary")
        samples = st.form_submit_button("Open the samples")
    if files or folder:
        _open_uploads(files or folder, read_bytes if files else read_found)
        st.session_state["uploads"] += 1
        st.rerun()
    elif samples or (by_path and path):
        _open_path(samples_folder() if samples else Path(path).absolute() if path == "-" else path)
    intake = state.intake
    if intake.runs or intake.skipped or intake.problems:
        st.caption(intake.summary)
    components.notice(intake.problems + [f"Skipped {stray}" for stray in intake.strays], key="unreadable")


def _open_path(path: str | Path) -> None:
    intake, bar = Intake(), st.progress(0)
    _add(intake, intake.read([path], load_settings(), lambda done, total: bar.progress(done / total, "Reading…")))
    bar.empty()


def _open_uploads(
    files: list[UploadedFile], read: Callable[[bytes, str, Settings], Iterable[Run | LogError | Skipped]]
) -> None:
    intake, settings = Intake(), load_settings()
    with st.spinner("Reading…"):
        items = (item for file in files for item in read(file.getvalue(), file.name, settings))
        _add(intake, ((run, "Uploads") for run in intake.sift(items)))


def _add(intake: Intake, runs: Iterable[tuple[Run, str]]) -> None:
    runner, state = Runner(session.workspace()), session.state()
    for run, collection in runs:
        runner.add(run, collection, ["heuristic"])
    state.intake = intake
    if intake.runs:
        state.cursor = None
