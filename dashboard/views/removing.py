"""Taking runs out of the workspace."""

import streamlit as st

from attribution.core import count
from attribution.workspace import RunQuery
from dashboard import components, session


@st.dialog("Remove from the workspace")
def _dialog(query: RunQuery) -> None:
    """The runs are those that matched when the dialog opened, whatever arrives while it is open."""
    workspace = session.workspace()
    ids = st.session_state["to-remove"]
    sources = [run.source for run in workspace.list_runs(query, limit=1)]
    more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
    components.mount("headline", {"text": "".join(sources) + more}, key="remove-what")
    st.write("Verdicts go too. Logs are not touched, and opening one again brings its runs back.")
    corrected = workspace.count_runs(RunQuery(ids=tuple(ids), reviewed=True))
    with_corrections = bool(corrected) and st.checkbox(
        f"Also delete the corrections of {count(corrected, 'run')}, for good",
        help="Otherwise they are kept, and are still exported and trained on.",
    )
    with st.container(horizontal=True, horizontal_alignment="right"):
        if st.button("Cancel"):
            st.rerun()
        if st.button(f"Remove {count(len(ids), 'run')}", type="primary"):
            state = session.state()
            st.session_state["removed"] = workspace.remove(ids, with_corrections).summary
            state.cursor = None if state.cursor and state.cursor.run in ids else state.cursor
            state.chosen = None
            st.rerun()


def ask_to_remove(query: RunQuery) -> None:
    st.session_state["to-remove"] = session.workspace().ids(query)
    _dialog(query)


def tell_of_removal() -> None:
    if said := st.session_state.pop("removed", None):
        st.toast(said)
