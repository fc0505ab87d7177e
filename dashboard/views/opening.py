"""Opening logs: by upload, by path, or the samples."""

from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from attribution.core import load_settings
from attribution.readers import File, Intake, in_memory, samples_folder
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
        _open(in_memory({file.name: file.getvalue() for file in files or folder}, named=bool(files)))
        st.session_state["uploads"] += 1
        st.rerun()
    elif samples or (by_path and path):
        _open([samples_folder() if samples else Path(path).absolute() if path == "-" else path])
    intake = state.intake
    if intake.runs or intake.skipped or intake.problems:
        st.caption(intake.summary)
    components.notice(intake.problems + [f"Skipped {stray}" for stray in intake.strays], key="unreadable")


def _open(paths: Sequence[str | Path | File]) -> None:
    intake, bar = Intake(), st.progress(0)
    runner, state = Runner(session.workspace()), session.state()
    for run, collection in intake.read(paths, load_settings(), lambda done, all: bar.progress(done / all, "Reading…")):
        runner.add(run, collection, ["heuristic"] if intake.admit(run) else [])
    bar.empty()
    state.intake = intake
    if intake.runs:
        state.cursor = None
