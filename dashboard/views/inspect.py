"""The Inspect page: who broke the run, where and why."""

from functools import partial

import streamlit as st

from attribution.core import count
from attribution.figures import window_around
from attribution.workspace import Place, RunQuery
from dashboard import components, session
from dashboard.components.cursor import cursor, marks
from dashboard.components.graph import graph
from dashboard.components.header import header
from dashboard.components.sheets import short_name
from dashboard.components.step import step_pane
from dashboard.components.verdicts import verdict_cards
from dashboard.overview import overview
from dashboard.scene import Scene
from dashboard.views import selection
from dashboard.views.blind import blind_toggle
from dashboard.views.correction import correction_form
from dashboard.views.downloads import report_menu
from dashboard.views.launcher import launcher
from dashboard.views.offer import offer
from dashboard.waiting import snapshot


def inspect_page() -> None:
    state = session.state()
    scene, problems = selection.current_scene()
    if scene is None:
        components.notice(problems or ["No run is open yet."], key="no-run")
        st.page_link(state.pages["runs"], label="Open a log or the samples", icon=":material/folder_open:")
        return
    run = scene.run
    place = overview(state.query).place(run.id)
    if scene.cursor.run == state.intake.first:
        problems += state.intake.problems[:3]
        problems += ["The Runs page lists the other files that could not be read."] * (len(state.intake.problems) > 3)

    with st.container(key="feeds"):
        cursor(scene, state.heard, partial(selection.hear, state))
        marks(scene)
    with st.container(key="case", gap="xsmall"):
        _bar(scene, place)
        facts, symptom = st.columns([3.4, 1], gap="small")
        with facts:
            header(scene)
        with symptom:
            _symptom(scene)
    with st.container(key="notices", gap="xsmall"):
        components.notice(problems, key="problems")
        components.notice([text for text in run.warnings if not (scene.blind and "label" in text)], key="warnings")
    figure = scene.prepared.timeline(scene.picks, window_around(scene.cursor.step, len(run.steps)), scene.until)
    with st.container(key="timeline"):
        options = {"displayModeBar": False, "doubleClick": False}
        st.plotly_chart(figure, config=options, height=figure.layout.height, alt="The run's steps, in a lane per agent")
    with st.container(key="panes"):
        left, middle, right = st.columns([1, 1.42, 1.05], gap="small")
    with left:
        components.mount("transcript", scene.prepared.transcript)
    with middle, st.container(key="step-pane", gap=None):
        step_pane(scene)
        if scene.cursor.view == "graph":
            graph(scene)
    with right, st.container(key="verdict-pane", gap="xsmall"):
        verdict_cards(scene)
        next_check = st.container(key="offer-place")
        correction_form(scene, place)
    with next_check:  # last, as the first price takes a while
        offer(scene)


def _bar(scene: Scene, place: Place) -> None:
    run = scene.run
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
        for label, icon, target in (
            ("Previous run", "chevron_left", place.previous),
            ("Next run", "chevron_right", place.next),
        ):
            st.button(
                label,
                icon=f":material/{icon}:",
                key=label.lower().replace(" ", "-"),
                disabled=target is None,
                on_click=selection.open_run,
                args=(target,),
            )
        sizes = f"{count(len(run.steps), 'step')}, {count(len(scene.evidence.rounds), 'round')}"
        title = {
            "name": short_name(run.source),
            "source": run.source,
            "facts": f"run {place.number:,} of {place.total:,} · {sizes}",
        }
        components.mount("title", title)
        st.toggle(
            "Replay to here", key="replay", help="Hide all that comes after the selected step. Step on to reveal it."
        )
        blind_toggle()
        report_menu(RunQuery(ids=(run.id,)), disabled=scene.blind)
        launcher(lambda: [run.id])


def _symptom(scene: Scene) -> None:
    run, workspace = scene.run, session.workspace()
    key = f"symptom-{run.id}"
    stored = workspace.symptom(run.id)
    st.text_area(
        "What went wrong, in your words",
        value=(run.symptom or "") if stored is None else stored,
        key=key,
        placeholder="What went wrong, in your words",
        label_visibility="collapsed",
        height=68,
        on_change=lambda: workspace.set_symptom(run.id, snapshot()[key]),
    )
