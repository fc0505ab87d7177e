"""The selected run and step: one cursor, kept in step with the address bar and the page's script."""

from dataclasses import replace
from typing import Any

import streamlit as st

from attribution.core import clean, one_line
from attribution.figures import picks_of
from attribution.workspace import RunQuery
from dashboard import session
from dashboard.scene import PreparedRun, Scene, prepare
from dashboard.session import Cursor
from dashboard.views.blind import is_blind

_ADDRESS = ("run", "step", "find")


def current_scene() -> tuple[Scene | None, list[str]]:
    """Settle which run and step to show. Also returns what was wrong with the link, if anything."""
    state, workspace = session.state(), session.workspace()
    given = {key: clean(st.query_params[key]) for key in _ADDRESS if key in st.query_params}
    # The address is news only if a link or Back changed it. With a message from the script, it may just lag behind.
    known = (state.address, st.session_state.get("address-before-amending"))
    arrived = not st.session_state.pop("messaged", False) and given not in known
    asked = given if arrived else {}
    run_id = asked.get("run") or _last_open()
    prepared = prepare(run_id) if run_id else None
    if prepared is None:
        missing = f"This workspace has no run with the id {one_line(run_id or '', 40)}. Open its log on the Runs page."
        return None, [missing] if run_id else []

    run = prepared.run
    blind = is_blind() and run.id not in state.revealed
    verdicts = {} if blind else workspace.verdicts(run.id)
    correction = None if blind else workspace.correction(run.id)
    picks = () if blind else picks_of(run, verdicts, correction)
    if state.cursor is None or state.cursor.run != run.id or state.cursor.step >= len(run.steps):
        view = state.cursor or Cursor(run.id, 0)
        state.cursor = Cursor(run.id, picks[0].step if picks else 0, view=view.view, scope=view.scope)
        state.until = None
    problems = _follow(asked, prepared, state.cursor) if asked else []
    cursor = state.cursor
    state.until = max(state.until or 0, cursor.step) if st.session_state.get("replay") else None
    _write_address(cursor, given, arrived)
    return Scene(prepared, replace(cursor), state.until, blind, verdicts, correction, picks), problems


def _last_open() -> str | None:
    """The run that this tab was on, or else the first that was opened, unless it has been removed since."""
    state, workspace = session.state(), session.workspace()
    run_id = state.cursor.run if state.cursor else state.intake.first
    if run_id and workspace.current(run_id):
        return run_id
    return next((run.id for run in workspace.list_runs(RunQuery(), limit=1)), None)


def _write_address(cursor: Cursor, given: dict[str, str], arrived: bool) -> None:
    """A move to another step goes into the browser's history. Any other change is made in place, by the script."""
    state = session.state()
    moved = not arrived and (state.address.get("run"), state.address.get("step")) != (cursor.run, str(cursor.step))
    state.address = {"run": cursor.run, "step": str(cursor.step)} | ({"find": cursor.find} if cursor.find else {})
    st.session_state["address-before-amending"] = None if moved else given
    if moved:
        st.query_params.from_dict(state.address | ({"blind": "1"} if state.blind else {}))


def _follow(asked: dict[str, str], prepared: PreparedRun, cursor: Cursor) -> list[str]:
    cursor.find, cursor.quote = asked.get("find"), None
    step, length = asked.get("step"), len(prepared.run.steps)
    if step is None:
        return []
    if step.isdecimal() and len(step) < 10 and int(step) < length:
        cursor.step = int(step)
        return []
    return [f"The link asks for step {one_line(step, 20)}, but this run's steps are 0 to {length - 1}."]


def open_run(run_id: str | None) -> None:
    if run_id:
        st.query_params.from_dict({"run": run_id})


def hear(state: session.State, message: dict[str, Any]) -> None:
    """Take a click or key press from the page's script."""
    state.heard = message["number"]
    if state.cursor and message["run"] == state.cursor.run:
        changes: dict[str, Any] = {
            key: clean(value) if isinstance(value, str) else value for key, value in message["changes"].items()
        }
        state.cursor = replace(state.cursor, **changes)
    st.session_state["messaged"] = True
