"""What the user does in the Inspect and Review components: saves, undos, and moves to another step or run.

Streamlit can drop a message, so the browser sends each action until it is answered. Each is carried out once.
"""

from datetime import UTC, datetime
from functools import partial
from pathlib import PurePath
from typing import Any

from attribution.core import MisstepError, WorkspaceError, clean, make_correction, one_line
from attribution.workspace import RunQuery, StoredRun, Workspace
from dashboard import components, session
from dashboard.session import State

Action = dict[str, Any]
"""Has a `type`, and an `id`, which is its time in milliseconds. It may name a run to `inspect` or `review` next."""

_ANSWERS_KEPT = 50
_FAILURES = {"save": "Not saved.", "undo": "Not undone.", "symptom": "What went wrong was not saved."}


def outbox() -> None:
    """It is on every page, so that a save also arrives if the user leaves the page at once."""
    state = session.state()
    components.mount("outbox", state.answers, on_actions_change=partial(_receive, state, session.workspace()))


def _receive(state: State, workspace: Workspace) -> None:
    message = session.snapshot()["outbox"]["actions"]
    state.ignores_address = message["ignoreAddress"]
    for action in message["actions"]:
        if str(action["id"]) not in state.answers:
            state.answers[str(action["id"])] = _answer(state, workspace, action)
    state.answers = dict(list(state.answers.items())[-_ANSWERS_KEPT:])


def _answer(state: State, workspace: Workspace, action: Action) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    try:
        match action["type"]:
            case "save":
                answer = _save(state, workspace, action)
            case "undo":
                workspace.undo(action["run"], action["number"])
            case "symptom":
                workspace.set_symptom(action["run"], action["text"])
            case "move":
                _move(state, action)
            case "press":
                state.pressed = action["name"]
    except MisstepError as error:
        return {"error": f"{_FAILURES[action['type']]} {error}"}
    state.to_inspect = action.get("inspect") or state.to_inspect
    state.under_review = action.get("review") or state.under_review
    return answer


def _save(state: State, workspace: Workspace, action: Action) -> dict[str, Any]:
    """The correction takes its time from the action. That tells a repeat even after a reload or a restart."""
    run = state.shown.get(action["run"]) or workspace.run(action["run"])  # its log may have grown since it was shown
    if run is None:
        raise WorkspaceError("That run has been removed from the workspace.")
    correction = make_correction(
        run.trajectory,
        action["call"],
        step=action["step"],
        agent=action["agent"],
        other_steps=action["others"],
        mode=action["mode"],
        modes=workspace.causes.modes(),
        reason=action["reason"],
        blind=action["blind"] and not state.has_seen(run) and not session.has_judged(workspace, run.key),
    ).model_copy(update={"time": datetime.fromtimestamp(action["id"] / 1000, UTC)})
    number = _number_of(workspace, run, correction.time) or workspace.add_correction(run.key, correction)
    message = f"Saved for {PurePath(run.source).name}: {one_line(correction.summary, 60)}."
    return {"number": number, "time": action["id"], "message": message}


def _number_of(workspace: Workspace, run: StoredRun, time: datetime) -> int | None:
    key, _ = workspace.resolve_id(run.key) or (run.key, "")
    history = workspace.history(RunQuery(ids=(key,), with_removed=True))
    return next((entry.number for entry in history if entry.correction.time == time), None)


def _move(state: State, action: Action) -> None:
    state.last_move = action["id"]
    if state.cursor and action["run"] == state.cursor.opened_as:
        for name, value in action["changes"].items():
            setattr(state.cursor, name, clean(value) if isinstance(value, str) else value)
