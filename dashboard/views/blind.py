"""The switch for blind mode, which holds across pages."""

import streamlit as st

from dashboard import session


def blind_toggle() -> None:
    st.toggle(
        "Blind",
        value=session.state().blind,
        key="blind",
        on_change=_switch,
        help="Hide each run's label and verdicts until you have saved your own call.",
    )


def _switch() -> None:
    state = session.state()
    state.blind = st.session_state["blind"]
    state.revealed.clear()
    if state.blind and state.cursor:  # the selection would give the verdict away
        state.cursor.step, state.cursor.quote = 0, None
