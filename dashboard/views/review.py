"""The Review page: which runs need a person's eye, and what people have decided."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import streamlit as st

from attribution.core import MODES, MisstepError, Verdict, count, load_settings, make_correction, one_line
from attribution.evidence import preview
from attribution.learning import KINDS
from attribution.workspace import HistoryEntry, RunQuery, RunSummary, Workspace
from dashboard import components, session
from dashboard.components.tables import run_cell, sheets, short_name, step_cell, summary_cell
from dashboard.inspect_state import PreparedRun, prepare
from dashboard.session import Overview, overview, snapshot
from dashboard.views.correction_form import suggested_mode
from dashboard.views.widgets import bar, blind_toggle, export_menu, filters, follow, has_runs, pager

if TYPE_CHECKING:
    from attribution.learning.training import TrainingReport

# One run of the review queue, with every step that someone blames, to be decided from the keyboard.


_MOST_CHOICES = 9
_WITH_RUNNERS_UP = 4


def desk(summary: RunSummary, queue: RunQuery) -> None:
    if (prepared := prepare(summary.id)) is None:
        st.rerun()  # it was removed just now
    run, evidence = prepared.run, prepared.evidence
    last = st.session_state.get("last-call")
    facts = {
        "Task": run.task,
        "Gave": evidence.answer.text if evidence.answer else "",
        "Expected": run.reference,
        "Symptom": run.symptom,
    }
    data = {
        "run": run.id,
        "name": short_name(run.source),
        "about": f"{count(len(run.steps), 'step')} · {evidence.ending.summary}",
        "facts": [[name, one_line(text, 600)] for name, text in facts.items() if text],
        "choices": _choices(prepared, session.workspace().verdicts(run.id)),
        "length": len(run.steps),
        "modes": list(MODES.items()),
        "last": last and last["told"],
    }
    act = partial(_act, session.workspace(), queue)
    sent = components.mount("desk", data, on_act_change=act, on_open_change=lambda: None)
    follow(sent.get("open"), queue)


def undo(workspace: Workspace, run_id: str, number: int) -> None:
    try:
        workspace.undo(run_id, number)
    except MisstepError as error:
        st.session_state["unsaved"] = [f"Not undone. {error}"]
    else:
        st.session_state["on-desk"] = run_id
    st.session_state.pop("last-call", None)


def _act(workspace: Workspace, queue: RunQuery) -> None:
    form = snapshot()
    act = form["desk"]["act"]
    if act["do"] == "undo":
        if last := form.get("last-call"):
            undo(workspace, last["run"], last["number"])
        return
    try:
        if act["do"] == "save":
            _save(workspace, act)
    except MisstepError as error:
        st.session_state["unsaved"] = [f"Not saved. {error}"]
    else:
        st.session_state["on-desk"] = workspace.place(queue, act["run"]).next_unreviewed


def _save(workspace: Workspace, act: dict[str, Any]) -> None:
    if (run := workspace.run(act["run"])) is None:
        raise MisstepError("That run has been removed from the workspace.")
    made = make_correction(
        run.trajectory, act["call"], step=act["step"], mode=act["mode"] or None, reason=act["reason"]
    )
    number = workspace.add_correction(run.id, made)
    told = f"Saved for {PurePath(run.source).name}: {one_line(made.summary, 60)}."
    st.session_state["last-call"] = {"run": run.id, "number": number, "told": told}


def _choices(prepared: PreparedRun, verdicts: dict[str, Verdict]) -> list[dict[str, Any]]:
    """The steps that are blamed, with who says so and why, and then the leading verdict's runners-up."""
    run = prepared.run
    answers = {name: verdict for name, verdict in verdicts.items() if verdict.status == "ok"}
    says: dict[int, list[dict[str, Any]]] = {}
    for name, verdict in answers.items():
        if verdict.step is not None:
            sure = "" if verdict.confidence is None else f"{verdict.confidence:.0%} sure"
            says.setdefault(verdict.step, []).append(_saying("verdict", name, sure, verdict.reason))
    if run.label and run.label.step is not None and 0 <= run.label.step < len(run.steps):
        says.setdefault(run.label.step, []).append(_saying("label", "label", run.label.agent, run.label.reason))
    for name, verdict in list(answers.items())[:1]:
        for other in verdict.runners_up:
            if other.step not in says and len(says) < _WITH_RUNNERS_UP:
                says[other.step] = [_saying("", f"runner-up of {name}", f"{other.probability:.0%}", "")]
    return [
        {
            "step": step,
            "agent": one_line(run.steps[step].agent, 60),
            "text": preview(run.steps[step], 1500),
            "signals": [signal.name for signal in prepared.evidence.signals_by_step.get(step, ())],
            "says": sayings,
            "mode": suggested_mode(answers, step),
        }
        for step, sayings in list(says.items())[:_MOST_CHOICES]
    ]


def _saying(kind: str, name: str, aside: str | None, reason: str | None) -> dict[str, Any]:
    return {"kind": kind, "name": name, "aside": aside, "reason": one_line(reason or "", 500)}


# Training on the workspace's labels and corrections.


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

    reports: list[TrainingReport] = []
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


def _show(report: "TrainingReport", key: str) -> None:
    """A system's name may come from a log, so it is shown as plain text only."""
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center", gap="small"):
            st.badge(report.heading, color="green" if report.outcome == "saved" else "orange")
            st.text(report.title)
        if cells := report.table():
            rows = [{"cells": [{"text": text} for text in row]} for row in cells[1:]]
            sheets([{"headings": cells[0], "rows": rows, "look": "scores"}], key)
        st.caption(" ".join([report.conclusion, *report.caveats]))


# The Review page: which runs need a person's eye, and what people have decided.


_PAGE = 25


def review_page() -> None:
    if not has_runs():
        return
    with bar():
        seen = overview(filters())
        blind_toggle()
        corrected = replace(seen.query, only="corrected", with_removed=True)
        export_menu(corrected, disabled=not seen.count(corrected))
    components.notice(st.session_state.pop("unsaved", []), key="unsaved-notice")
    views: dict[str, Callable[[Overview], None]] = {
        "Queue": _queue,
        "History": _history,
        "Disputed labels": _disputes,
        "Train": lambda _: training_panel(),
    }
    for tab, view in zip(st.tabs(list(views), key="review-tab", on_change="rerun"), views.values(), strict=True):
        if tab.open:
            with tab:
                view(seen)


def _queue(seen: Overview) -> None:
    queue = replace(seen.query, only="waiting", sort="doubt", descending=True)
    waiting, reviewed = seen.count(queue), seen.count(replace(seen.query, reviewed=True))
    if not waiting:
        st.info(
            "Every failed run here has been reviewed. See the History tab."
            if reviewed
            else "No failed run matches these filters."
        )
        return
    blind = session.state().blind
    left, right = st.columns([1, 2.7], gap="small")
    with left:
        table = st.container()
        offset = pager(waiting, _PAGE, f"{waiting:,} to review, {reviewed:,} done", queue)
    runs = seen.workspace.list_runs(queue, offset, _PAGE)
    chosen = replace(queue, ids=(st.session_state.get("on-desk") or "",))
    current = next(iter(seen.workspace.list_runs(chosen) or runs), None)
    rows = [
        {"cells": [_queue_cell(run, blind)], "current": not blind and run == current, "pick": {"run": run.id}}
        for run in runs
    ]
    with table:
        pick = sheets([{"rows": rows, "look": "wide queue"}], "queue")
    if blind:
        right.info("In blind mode a run opens on Inspect, where Ctrl+Enter saves your call and opens the next.")
        follow(pick, queue)
    elif pick:
        st.session_state["on-desk"] = pick["run"]
        st.rerun()
    elif current:
        with right:
            desk(current, queue)


def _queue_cell(run: RunSummary, blind: bool) -> dict[str, Any]:
    return run_cell(run.id, run.source, one_line(run.task, 80) if blind else run.why) | {"link": False}


def _history(seen: Overview) -> None:
    query = replace(seen.query, with_removed=True)
    total = seen.workspace.count_history(query)
    if not total:
        st.info("No correction yet. Each one is listed here with its author and time, and can be undone.")
        return
    table = st.container()
    offset = pager(
        total,
        _PAGE,
        f"{total:,} in the history. An undo is a new entry: nothing is ever erased.",
        ("history", query),
    )
    rows = [{"cells": _entry_cells(entry)} for entry in seen.workspace.history(query, offset, _PAGE)]
    with table:
        headings = ["Run", "Call", "By", "", "Reason"]
        pick = sheets([{"headings": headings, "rows": rows, "look": "wide runs prose"}], "history")
    if pick and "undo" in pick:
        undo(seen.workspace, *pick["undo"])
        st.rerun()
    follow(pick, replace(seen.query, reviewed=True))


def _entry_cells(entry: HistoryEntry) -> list[dict[str, Any]]:
    made = entry.correction
    call = {"text": one_line(made.summary, 60), "tone": "correction" if entry.stands else "struck"}
    if made.call == "undo":
        call = {"text": "Undo", "under": f"of {one_line(entry.undone.summary, 60)}" if entry.undone else ""}
    elif made.other_steps:
        call["under"] = f"also {', '.join(map(str, made.other_steps))}"
    return [
        run_cell(entry.run_id, entry.source),
        call,
        {"text": made.author, "aside": "blind" * made.blind, "under": f"{made.time.astimezone():%d %b %Y %H:%M}"},
        {"text": "Undo", "tone": "action", "pick": {"undo": [entry.run_id, entry.number]}}
        if entry.stands
        else {"text": ""},
        {"text": one_line(made.reason, 400), "under": MODES.get(made.mode or "", "")},
    ]


def _disputes(seen: Overview) -> None:
    if session.state().blind:
        st.info("This tab shows labels, which blind mode hides.")
        return
    disputed, suspect = replace(seen.query, only="disputed"), replace(seen.query, only="suspect")
    if not seen.count(disputed):
        st.info(
            "No label is disputed. A correction that goes against a data set's label is listed here. The label is kept."
        )
    _labels(seen, disputed, "Labels that a person disputes", "Correction")
    _labels(seen, suspect, "Labels worth a second look", "Leading verdict")


def _labels(seen: Overview, query: RunQuery, title: str, heading: str) -> None:
    if not (total := seen.count(query)):
        return
    table = st.container()
    rows = []
    for run in seen.workspace.list_runs(query, pager(total, _PAGE, count(total, "run"), query), _PAGE):
        cells = [summary_cell(run), step_cell(run.id, run.label_agent, run.label_step, "label")]
        if made := seen.workspace.correction(run.id) if run.review else None:
            call = step_cell(run.id, made.agent, made.step, "correction") | (
                {} if made.label else {"text": made.summary}
            )
            cells += [
                call,
                {"text": one_line(made.reason, 400), "under": f"{made.author}, {made.time.astimezone():%d %b %Y}"},
            ]
        else:
            why = (
                "The label contradicts the log."
                if run.label_flawed
                else f"All {run.verdicts} methods blame another step."
            )
            cells += [step_cell(run.id, run.blamed_agent, run.blamed_step), {"text": why}]
        rows.append({"cells": cells, "pick": {"run": run.id}})
    sheet = {"title": title, "headings": ["Run", "Label", heading, "Why"], "rows": rows, "look": "wide runs prose"}
    with table:
        follow(sheets([sheet], f"labels-{query.only}"), query)
