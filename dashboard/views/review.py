"""The Review page: the queue of runs to review, the history of corrections, disputed labels, and training."""

from dataclasses import replace
from typing import Any

import streamlit as st

from attribution.core import MisstepError, Verdict, count, load_settings, one_line
from attribution.evidence import preview
from attribution.figures.blame_markers import statements_of
from attribution.figures.lanes_and_style import signal_names
from attribution.figures.run_facts import failed_check_lines, run_name
from attribution.learning import KINDS
from attribution.pipeline.evaluate import job_after_training
from attribution.workspace import HistoryEntry, RunQuery, RunSummary, Workspace
from dashboard import components, session
from dashboard.components.tables import run_cell, show_tables, step_cell
from dashboard.components.verdicts import form_data
from dashboard.inspect_state import PreparedRun, prepare
from dashboard.session import Overview, overview_of
from dashboard.views import widgets
from dashboard.views.launcher import start_job
from dashboard.views.open_form import with_reading_controls

_PAGE = 25
_MOST_CHOICES = 9
_FILL_WITH_RUNNERS_UP_TO = 4
_TRAINING_RUNS = RunQuery(only="judged", with_removed=True, distinct=True)
_ABOUT_METHODS = {
    "ranker": "Trains in seconds, and is the one that `auto` uses. Five labels start it, and about a hundred help.",
    "stepfinder": "A small neural network. It needs PyTorch, takes minutes, and wants hundreds of labels.",
    "ascon": "A neural network that also learns kinds of failure. It needs PyTorch, minutes, and hundreds of labels.",
}


def review_page() -> None:
    if not widgets.has_runs():
        return
    with widgets.toolbar(wrap=True):
        overview = overview_of(widgets.filters())
        widgets.blind_toggle()
        corrected = replace(overview.query, only="corrected", with_removed=True)
        widgets.export_menu(corrected, disabled=session.is_blind() or not overview.count(corrected))
    views = {"Queue": _queue_tab, "History": _history_tab, "Disputed labels": _disputes_tab, "Train": _train_tab}
    widgets.lazy_tabs(views, "review-tab", overview)


def _queue_tab(overview: Overview) -> None:
    """The page of the queue that holds the run under review, and that run. In blind mode, runs open on Inspect."""
    state, workspace, blind = session.state(), overview.workspace, session.is_blind()
    queue = replace(overview.query, only="waiting", sort="doubt", descending=True)
    queue = session.without_blame(queue) if blind else queue
    waiting, reviewed = overview.count(queue), overview.count(replace(overview.query, reviewed=True))
    with st.container(key="queue-note"):
        if not waiting:
            all_done = "Every failed run here has been reviewed. See the History tab."
            st.info(all_done if reviewed else "No failed run matches these filters.")
        elif blind:
            st.info("In blind mode a run opens on Inspect, where “Save, next” leads through the queue.")
    current = _under_review(workspace, queue)
    position = workspace.position(queue, current)
    offset = ((position.number or 1) - 1) // _PAGE * _PAGE
    before = min(offset, 1)
    runs = workspace.list_runs(queue, offset - before, before + _PAGE + 1)  # with a run of each page beside this one
    data: dict[str, Any] = {
        "queue": {
            "rows": [_queue_row(run, blind) for run in runs[before : before + _PAGE]],
            "caption": f"{waiting:,} to review, {reviewed:,} done",
            "earlier": runs[0].id if before and runs else None,
            "later": runs[-1].id if len(runs) > before + _PAGE else None,
            "current": None if blind else current,
            "blind": blind,
        }
    }
    if not blind and current and (prepared := prepare(current)):
        verdicts = workspace.verdicts(current)
        state.under_review = current
        state.note_shown(prepared.run, with_verdicts=True)
        form = form_data(prepared.run, verdicts) | {"next": position.next_unreviewed}
        data |= {"card": _card(prepared, verdicts), "form": form}
    widgets.open_clicked_run(components.mount("review", data, on_open_change=lambda: None).get("open"), queue)


def _under_review(workspace: Workspace, queue: RunQuery) -> str:
    """The run that the user chose, while it is in the queue, or else the first. It is empty if the queue is."""
    chosen = session.state().under_review
    may_be_listed = chosen and (queue.ids is None or chosen in queue.ids)
    listed = workspace.ids(replace(queue, ids=(chosen,))) if chosen and may_be_listed else []
    return next(iter(listed or [run.id for run in workspace.list_runs(queue, limit=1)]), "")


def _queue_row(run: RunSummary, blind: bool) -> dict[str, str]:
    under = one_line(run.task, 80) if blind else run.why
    return {"run": run.id, "name": run_name(run.source, run.task), "source": run.source, "under": under}


def _card(prepared: PreparedRun, verdicts: dict[str, Verdict]) -> dict[str, Any]:
    run, evidence, answer = prepared.run, prepared.evidence, prepared.evidence.shown_answer
    facts = {
        "Task": run.task,
        "Gave" if answer and answer.stated else "Said": answer.text if answer else "",
        "Expected": run.reference,
        "Failed check": "".join(failed_check_lines(run, 1)[:1]),
        "Symptom": run.symptom,
    }
    return {
        "name": run_name(run.source, run.task),
        "about": f"{count(len(run.steps), 'step')} · {evidence.ending.summary}",
        "facts": [[name, one_line(text, 600)] for name, text in facts.items() if text],
        "choices": _choices(prepared, verdicts),
        "length": len(run.steps),
    }


def _choices(prepared: PreparedRun, verdicts: dict[str, Verdict]) -> list[dict[str, Any]]:
    """The steps that are blamed, with who blames them and why, and then the leading verdict's runners-up."""
    run = prepared.run
    answers = {name: verdict for name, verdict in verdicts.items() if verdict.status == "ok"}
    by_step: dict[int, list[dict[str, Any]]] = {}
    for statement in statements_of(run, answers, None):
        if statement.step is not None:
            aside = run.label.agent if run.label and statement.kind == "label" else statement.aside
            texts = {"name": statement.name, "aside": aside, "reason": one_line(statement.reason, 500)}
            tag = {"kind": "guess", "aside": "No cause found"} if statement.is_guess else {"kind": statement.kind}
            by_step.setdefault(statement.step, []).append(texts | tag)
    for name, verdict in list(answers.items())[:1]:
        for other in verdict.runners_up:
            if len(by_step) < _FILL_WITH_RUNNERS_UP_TO:
                runner_up = {"kind": "", "name": f"runner-up of {name}", "aside": f"{other.probability:.0%}"}
                by_step.setdefault(other.step, [runner_up])
    return [
        {
            "step": step,
            "agent": one_line(run.steps[step].agent, 60),
            "text": preview(run.steps[step], 1500),
            "signals": signal_names(prepared.evidence, step),
            "statements": statements,
        }
        for step, statements in list(by_step.items())[:_MOST_CHOICES]
    ]


def _history_tab(overview: Overview) -> None:
    query = replace(overview.query, with_removed=True)
    total = overview.workspace.count_history(query)
    if not total:
        st.info("No correction yet. Each one is listed here with its author and time, and can be undone.")
        return
    above = st.container(key="history-note")
    caption = f"{total:,} in the history. An undo is a new entry: nothing is ever erased."
    with widgets.paged(total, _PAGE, caption, ("history", query)) as offset:
        entries, modes = overview.workspace.history(query, offset, _PAGE), overview.workspace.causes.modes()
        rows = [{"cells": _entry_cells(overview.workspace, entry, modes)} for entry in entries]
        headings = ["Run", "Call", "By", "", "Reason"]
        click = show_tables([{"headings": headings, "rows": rows, "classes": "wide runs prose"}], "history")
    if click and "undo" in click:
        try:
            overview.workspace.undo(*click["undo"])
        except MisstepError as error:
            with above:
                components.notice([f"Not undone. {error}"], key="not-undone")
        else:
            session.state().under_review = click["undo"][0]
            st.rerun()
    widgets.open_clicked_run(click, replace(overview.query, reviewed=True))


def _entry_cells(workspace: Workspace, entry: HistoryEntry, modes: dict[str, str]) -> list[dict[str, Any]]:
    correction = entry.correction
    call = {"text": one_line(correction.summary, 60), "tone": "correction" if entry.is_current else "struck"}
    if correction.call == "undo":
        call = {"text": "Undo", "under": f"of {one_line(entry.undone.summary, 60)}" if entry.undone else ""}
    elif correction.other_steps:
        call["under"] = f"also {', '.join(map(str, correction.other_steps))}"
    time = f"{correction.time.astimezone():%d %b %Y %H:%M}"
    author = {"text": correction.author, "aside": "blind" * correction.blind, "under": time}
    if session.is_blind() and not session.has_judged(workspace, entry.run_id):
        hidden = {"text": "Hidden until you save your call", "tone": "dim"}
        return [run_cell(entry.run_id, entry.source), hidden, author, {"text": ""}, {"text": ""}]
    undo = {"text": "Undo", "tone": "action", "click": {"undo": [entry.run_id, entry.number]}}
    reason = {"text": one_line(correction.reason, 400), "under": modes.get(correction.mode or "", "")}
    return [run_cell(entry.run_id, entry.source), call, author, undo if entry.is_current else {"text": ""}, reason]


def _disputes_tab(overview: Overview) -> None:
    if session.is_blind():
        st.info("This tab shows labels, which blind mode hides.")
        return
    disputed, suspect = replace(overview.query, only="disputed"), replace(overview.query, only="suspect")
    if not overview.count(disputed):
        explanation = "A correction that goes against a data set's label is listed here. The label is kept."
        st.info(f"No label is disputed. {explanation}")
    _labels_table(overview, disputed, "Labels that a person disputes", "Correction")
    _labels_table(overview, suspect, "Labels worth a second look", "Leading verdict")


def _labels_table(overview: Overview, query: RunQuery, title: str, heading: str) -> None:
    if not (total := overview.count(query)):
        return
    with widgets.paged(total, _PAGE, count(total, "run"), query) as offset:
        runs = overview.workspace.list_runs(query, offset, _PAGE)
        rows = [{"cells": _label_cells(overview.workspace, run), "click": {"run": run.id}} for run in runs]
        headings = ["Run", "Label", heading, "Why"]
        table = {"title": title, "headings": headings, "rows": rows, "classes": "wide runs prose"}
        widgets.open_clicked_run(show_tables([table], f"labels-{query.only}"), query)


def _label_cells(workspace: Workspace, run: RunSummary) -> list[dict[str, Any]]:
    """The run, its label, the correction or verdict that goes against the label, and why."""
    label = step_cell(run.id, run.label_agent, run.label_step, "label")
    if run.review and (correction := workspace.correction(run.id)):
        rival = step_cell(run.id, correction.agent, correction.step, "correction")
        rival |= {} if correction.label else {"text": correction.summary}
        signed = f"{correction.author}, {correction.time.astimezone():%d %b %Y}"
        why = {"text": one_line(correction.reason, 400), "under": signed}
    else:
        rival = step_cell(run.id, run.blamed_agent, run.blamed_step)
        outvoted = f"All {run.verdicts} methods blame another step."
        why = {"text": "The label contradicts the log." if run.label_flawed else outvoted}
    return [run_cell(run.id, run.source, run.task), label, rival, why]


def _train_tab(overview: Overview) -> None:
    labelled = overview.workspace.count_runs(_TRAINING_RUNS)
    with st.container(width=760):
        st.caption(
            f"This learns from the workspace's {count(labelled, 'labelled or corrected run')}, whatever the filters. "
            "Each agent system gets its own model, scored on tasks it never saw "
            "and kept only if no worse than the one before."
        )
        with st.container(horizontal=True, vertical_alignment="bottom", gap="small"):
            method = st.selectbox("Method to train", list(KINDS), key="train-method", width=200)
            pressed = st.button("Train", type="primary", disabled=not labelled, key="train")
        st.caption(_ABOUT_METHODS[method])
        if pressed:
            _train(method)
            st.rerun()
        _training_results()


def _train(method: str) -> None:
    """Leaving the page stops the training. A model is replaced only when its training has finished."""
    from attribution.learning import training

    reports: list[training.TrainingReport] = []
    st.session_state["trained"] = reports, None
    workspace, progress = session.workspace(), widgets.progress_bar()
    progress("Reading the labels", 0)
    try:
        examples = training.examples_of(workspace.runs(_TRAINING_RUNS))
        for report in training.train(method, examples, load_settings().home.expanduser(), progress=progress):
            reports.append(report)
    except MisstepError as error:
        st.session_state["trained"] = reports, with_reading_controls(str(error), on_another_page=True)
    finally:
        if any(report.outcome == "saved" for report in reports):
            start_job(job_after_training(workspace, method))


def _training_results() -> None:
    """A system's name may come from a log, so it is shown as plain text only."""
    reports, problem = st.session_state.get("trained", ([], None))
    for number, report in enumerate(reports):
        with st.container(border=True):
            with st.container(horizontal=True, vertical_alignment="center", gap="small"):
                st.badge(report.heading, color="green" if report.outcome == "saved" else "orange")
                st.text(report.title)
            st.write(report.conclusion)
            if cells := report.table():
                rows = [{"cells": [{"text": text} for text in row]} for row in cells[1:]]
                show_tables([{"headings": cells[0], "rows": rows, "classes": "scores"}], f"trained-{number}")
            st.caption(" ".join(report.caveats))
    if problem:
        with st.container(border=True):
            st.badge("Not trained", color="orange")
            st.text(problem)
