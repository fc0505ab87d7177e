"""With `misstep ui --listen`: the line that says where traces are received, and the wait for the first run."""

from contextlib import suppress
from typing import NamedTuple

import streamlit as st

from attribution.core import MisstepError, clean, count
from attribution.workspace import RunQuery
from dashboard import components, session
from dashboard.views import widgets

_REFRESH = 1
"""Seconds between looks at the status."""


class ReceiverStatus(NamedTuple):
    address: str
    runs: int
    """How many have arrived since the start."""
    latest: str | None
    """The key of the last one that arrived or grew."""
    problem: str | None
    """The last since then."""


STATUS: ReceiverStatus | None = None
"""As the command, which runs the receiver, last told it. None if it is not listening."""


def listening(on_inspect: bool) -> bool:
    """Draw the line. If Inspect has nothing to show yet, draw the wait in its place, and return True."""
    state, status = session.state(), STATUS
    if status is None:
        return False
    is_chosen = state.cursor or state.to_inspect or state.imported.first or "run" in st.query_params
    if on_inspect and not is_chosen:
        if not status.latest:
            _waiting()
            return True
        state.to_inspect = status.latest
    st.session_state["listening-drawn"] = None
    _status_line(on_inspect)
    return False


@st.fragment(run_every=_REFRESH / 2)
def _waiting() -> None:
    assert STATUS
    if STATUS.latest:
        st.rerun()
    with st.container(key="waiting-for-traces"):
        st.subheader("Waiting for the first run", anchor=False)
        st.write(f"Listening for OpenTelemetry traces at `{STATUS.address}`. Run your program with this variable:")
        st.code(f"OTEL_EXPORTER_OTLP_ENDPOINT={STATUS.address}", language=None, wrap_lines=True)
        st.caption("Its run opens here as soon as it arrives. The exporter must use OTLP over HTTP, and not gRPC.")
        components.notice([STATUS.problem] if STATUS.problem else [], key="receiver-problem")
        st.page_link(session.state().pages["runs"], label="Open other runs", icon=":material/folder_open:")


@st.fragment(run_every=_REFRESH)
def _status_line(on_inspect: bool) -> None:
    """When a run arrives only this line is redrawn, so nobody loses their place. The open run is, if it grows."""
    assert STATUS
    status, state = STATUS, session.state()
    opened = state.to_inspect or (state.cursor.run if state.cursor else st.query_params.get("run"))
    shown = current_key(clean(opened)) if opened and on_inspect else None
    drawn, st.session_state["listening-drawn"] = st.session_state.get("listening-drawn"), status
    if shown not in (None, opened) and drawn not in (None, status):
        st.rerun()
    with st.container(key="listening-line", horizontal=True, wrap=False, vertical_alignment="center", gap="small"):
        components.mount("listening", status._asdict() | {"received": f"{count(status.runs, 'run')} received"})
        if status.latest and status.latest != shown and st.button("Open the latest", type="tertiary"):
            widgets.open_clicked_run({"run": status.latest}, RunQuery())


def current_key(key: str) -> str:
    with suppress(MisstepError):  # the page reports it
        return (session.workspace().resolve_id(key) or [key])[0]
    return key
