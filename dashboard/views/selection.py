"""The selected run and step: one cursor, kept in step with the address bar and the page's script."""

from dataclasses import replace
from typing import Any

import streamlit as st

from attribution.core import clean, one_line
from attribution.figures import picks_of
from attribution.workspace import RunQuery
from dashboard import session
from dashboard.case import Case, Scene, open_case
from dashboard.session import Cursor

_ADDRESS = ("run", "step", "find")


def current_scene() -> tuple[Scene | None, list[str]]:
    """Settle which run and step to show. Also returns what was wrong with the link, if anything."""
    state, workspace = session.state(), session.workspace()
    asked = {key: clean(st.query_params[key]) for key in _ADDRESS if key in st.query_params}
    asked = asked if asked != state.address else {}
    latest = (summary.id for summary in workspace.list_runs(RunQuery(), limit=1)) if not state.cursor else iter(())
    run_id = asked.get("run") or (state.cursor.run if state.cursor else state.intake.first or next(latest, None))
    case = open_case(run_id) if run_id else None
    if case is None:
        missing = f"This workspace has no run with the id {one_line(run_id or '', 40)}. Open its log on the Runs page."
        return None, [missing] if run_id else []

    run = case.run
    blind = state.blind and run.id not in state.revealed
    verdicts = {} if blind else workspace.verdicts(run.id)
    correction = None if blind else workspace.correction(run.id)
    picks = () if blind else picks_of(run, verdicts, correction)
    if state.cursor is None or state.cursor.run != run.id or state.cursor.step >= len(run.steps):
        view = state.cursor or Cursor(run.id, 0)
        state.cursor = Cursor(run.id, picks[0].step if picks else 0, view=view.view, scope=view.scope)
        state.until = None
    problems = _follow(asked, case, state.cursor) if asked else []
    cursor = state.cursor
    state.until = max(state.until or 0, cursor.step) if st.session_state.get("replay") else None
    state.address = {"run": run.id, "step": str(cursor.step)} | ({"find": cursor.find} if cursor.find else {})
    if st.query_params.to_dict() != state.address:
        st.query_params.from_dict(state.address)
    return Scene(case, replace(cursor), state.until, blind, verdicts, correction, picks), problems


def _follow(asked: dict[str, str], case: Case, cursor: Cursor) -> list[str]:
    cursor.find, cursor.quote = asked.get("find"), None
    step, length = asked.get("step"), len(case.run.steps)
    if step is None:
        return []
    if step.isdecimal() and len(step) < 10 and int(step) < length:
        cursor.step = int(step)
        return []
    return [f"The link asks for step {one_line(step, 20)}, but this run's steps are 0 to {length - 1}."]


def open_run(run_id: str | None) -> None:
    if run_id:
        st.query_params.from_dict({"run": run_id})


def hear(message: dict[str, Any]) -> None:
    """Take a click or key press from the page's script."""
    state = session.state()
    state.heard = message["number"]
    if state.cursor and message["run"] == state.cursor.run:
        changes: dict[str, Any] = {
            key: clean(value) if isinstance(value, str) else value for key, value in message["changes"].items()
        }
        state.cursor = replace(state.cursor, **changes)
