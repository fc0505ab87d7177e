"""The Inspect page: who broke the run, where and why."""

from functools import partial

import streamlit as st

from attribution.core import MisstepError, count, digest
from attribution.figures.timeline import window_around
from attribution.pipeline import Job, Runner
from attribution.workspace import ListPosition, RunQuery
from dashboard import components, inspect_state, session
from dashboard.components.cursor import cursor, marks
from dashboard.components.graph import graph
from dashboard.components.header import header
from dashboard.components.step import step_pane
from dashboard.components.tables import short_name
from dashboard.components.verdicts import verdict_cards
from dashboard.inspect_state import InspectState
from dashboard.session import interruptibly, overview, snapshot
from dashboard.views.correction_form import correction_form
from dashboard.views.launcher import begin_paste, going_to, is_busy, launcher, start_job
from dashboard.views.sidebar import current_runner, current_settings
from dashboard.views.widgets import blind_toggle, report_menu

# Under a verdict that is in doubt: the next check, with its price.


def offer(scene: InspectState) -> None:
    settings, run_id = current_settings(), scene.run.id
    leading = next(iter(scene.verdicts.values()), None)
    if leading is None or (leading.confidence or 0) >= settings.cascade_threshold or is_busy(run_id):
        return
    tried = {verdict.method for verdict in scene.verdicts.values() if verdict.status in ("ok", "abstained")}
    if not settings.model:
        if not tried & {"all-at-once", "fused"} and _offered(
            "In doubt. Any chat can check it, with no key.", "Copy prompt"
        ):
            begin_paste(run_id, ["fused"])
            st.rerun()
        return
    runner = current_runner()
    try:
        if name := interruptibly(lambda: _next_check(runner, tried)):
            job = Job(runner, [name], [run_id])
            price = _price(job, digest(scene.prepared.stamp, name, settings.model_dump_json(), sorted(tried)))
            if _offered(f"In doubt. {price}", f"Run {name}"):
                start_job(job)
                st.rerun()
    except MisstepError:  # the launcher tells what is wrong with the settings
        return


def _next_check(runner: Runner, tried: set[str]) -> str | None:
    """The same ladder as `cascade` climbs."""
    ladder = ["fused"] * ("all-at-once" not in tried)
    if not runner.service.model.decides:
        ladder.append("replay" if runner.settings.replay else "counterfactual")
    return next((name for name in ladder if name not in tried), None)


@st.cache_data(max_entries=64, show_spinner=False)
def _price(_job: Job, stamp: str) -> str:
    [usage] = interruptibly(_job.estimate).values()
    return f"The next check takes at most {usage.summary}. {going_to(_job)}"


def _offered(text: str, label: str) -> bool:
    with st.container(key="offer", horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
        components.mount("line", {"text": text}, key="offer-text")
        return st.button(label, key="take-offer")


# The Inspect page: who broke the run, where and why.


def inspect_page() -> None:
    state = session.state()
    scene, problems = inspect_state.current_scene()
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
        cursor(scene, state.heard, partial(inspect_state.hear, state))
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


def _bar(scene: InspectState, place: ListPosition) -> None:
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
                on_click=inspect_state.open_run,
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


def _symptom(scene: InspectState) -> None:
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
