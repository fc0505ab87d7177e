"""One run of the review queue, with every step that someone blames, to be decided from the keyboard."""

from functools import partial
from pathlib import PurePath
from typing import Any

import streamlit as st

from attribution.core import MODES, MisstepError, Verdict, count, make_correction, one_line
from attribution.evidence import preview
from attribution.workspace import RunQuery, RunSummary, Workspace
from dashboard import components, session
from dashboard.components.sheets import short_name
from dashboard.scene import PreparedRun, prepare
from dashboard.views.correction import suggested_mode
from dashboard.views.grid import follow
from dashboard.waiting import snapshot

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
