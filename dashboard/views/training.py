"""Training on the workspace's labels and corrections."""

import streamlit as st

from attribution.core import MisstepError, count, load_settings
from attribution.learning import KINDS, Report
from attribution.workspace import RunQuery
from dashboard import session
from dashboard.components.sheets import sheets

_JUDGED = RunQuery(only="judged", with_removed=True)
_ABOUT = {
    "ranker": "Trains in seconds, and is the one that `auto` uses. Five labels start it, and about a hundred help.",
    "stepfinder": "A network over step embeddings. It needs PyTorch, takes minutes, and wants hundreds of labels.",
    "ascon": "A graph network that also learns failure modes. It needs PyTorch, minutes, and hundreds of labels.",
}


def training_panel() -> None:
    with st.container(width=760):
        _panel()


def _panel() -> None:
    judged = session.workspace().count_runs(_JUDGED)
    st.caption(
        f"This learns from the workspace's {count(judged, 'labelled or corrected run')}, whatever the filters. Each "
        "agent system gets its own model, scored on tasks it never saw and kept only if no worse than the one before."
    )
    with st.container(horizontal=True, vertical_alignment="bottom", gap="small"):
        method = st.selectbox("Method to train", list(KINDS), key="train-method", width=200)
        pressed = st.button("Train", type="primary", disabled=not judged, key="train")
    st.caption(_ABOUT[method])
    if pressed:
        _train(method)
    reports, problem = st.session_state.get("trained", ([], None))
    for number, report in enumerate(reports):
        _show(report, f"trained-{number}")
    if problem:
        with st.container(border=True):
            st.badge("Not trained", color="orange")
            st.text(problem)


def _train(method: str) -> None:
    """Leaving the page stops the work, and what was not finished changes no model."""
    from attribution.learning import training

    reports: list[Report] = []
    st.session_state["trained"] = reports, None
    bar = st.progress(0, "Reading the labels")
    shown: dict[str, int] = {}

    def progress(stage: str, share: float) -> None:
        if shown.get(stage) != (percent := round(100 * share)):
            shown[stage] = percent
            bar.progress(percent, stage)

    try:
        examples = training.examples_of(session.workspace().runs(_JUDGED))
        for report in training.train(method, examples, load_settings().home.expanduser(), progress=progress):
            reports.append(report)
    except MisstepError as error:
        st.session_state["trained"] = reports, str(error)
    bar.empty()


def _show(report: Report, key: str) -> None:
    """A system's name may come from a log, so it is shown as plain text only."""
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center", gap="small"):
            st.badge(report.heading, color="green" if report.outcome == "saved" else "orange")
            st.text(report.title)
        if cells := report.table():
            rows = [{"cells": [{"text": text} for text in row]} for row in cells[1:]]
            sheets([{"headings": cells[0], "rows": rows, "look": "scores"}], key)
        st.caption(" ".join([report.conclusion, *report.caveats]))
