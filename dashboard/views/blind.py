"""The switch for blind mode, which holds across pages and, through the address, across a reload."""

import streamlit as st

from dashboard import components, session
from dashboard.waiting import snapshot


def is_blind() -> bool:
    """A tab that opens on an address with `blind` in it starts blind. After that, the switch decides."""
    state = session.state()
    if not st.session_state.get("blind-settled"):
        st.session_state["blind-settled"] = True
        state.blind = "blind" in st.query_params
    return state.blind


def blind_toggle() -> None:
    components.mount("blind", is_blind(), key="blind-address")
    st.toggle(
        "Blind",
        value=is_blind(),
        key="blind",
        on_change=_switch,
        args=(session.state(),),
        help="Hide each run's label and verdicts until you have saved your own call.",
    )


def _switch(state: session.State) -> None:
    state.blind = snapshot()["blind"]
    state.revealed.clear()
    if state.blind and state.cursor:  # the selection would give the verdict away
        state.cursor.step, state.cursor.quote = 0, None
