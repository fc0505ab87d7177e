"""The filters that choose which runs a page is about. They hold across pages."""

from typing import get_args

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attribution.core import count
from attribution.evidence import EndingKind
from attribution.workspace import RunQuery
from dashboard import session
from dashboard.components.sheets import short_name
from dashboard.views.blind import blind_toggle, is_blind

_REVIEW = {"Not reviewed": False, "Reviewed": True}


def has_runs() -> bool:
    """If there are none, say where to get some."""
    if session.workspace().collections():
        return True
    st.info("No runs yet. This page fills in once some logs are open.")
    st.page_link(session.state().pages["runs"], label="Open a log or the samples", icon=":material/folder_open:")
    return False


def may_show_verdicts() -> bool:
    if is_blind():
        st.info("This page shows verdicts and labels, which blind mode hides.")
        blind_toggle()
        return False
    return has_runs()


def bar() -> DeltaGenerator:
    return st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False)


def filters(by_review: bool = False) -> RunQuery:
    chosen = session.state().chosen
    if chosen:
        label = count(len(chosen), "run")
        st.button(label, key="unchoose", icon=":material/close:", type="primary", help="Show all runs", on_click=_widen)
    words = st.text_input(
        "Search",
        placeholder="Search tasks, files and messages",
        icon=":material/search:",
        key="words",
        label_visibility="collapsed",
        persist_state="session",
    )
    collection = _choice("Any folder", session.workspace().collections(), 210)
    ending = _choice("Any ending", list(get_args(EndingKind)), 140)
    review = _choice("Reviewed or not", list(_REVIEW), 170) if by_review else None
    return RunQuery(words=words, collection=collection, ending=ending, reviewed=_REVIEW.get(review or ""), ids=chosen)


def pager(total: int, size: int, noun: str, key: object) -> int:
    """Returns the offset of the page that is chosen."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(noun)
        pages = -(-total // size)
        return (
            size * (st.pagination(pages, key=f"page-{hash(key)}-{pages}", max_visible_pages=5) - 1) if pages > 1 else 0
        )


def _widen() -> None:
    session.state().chosen = None


def _choice(anything: str, options: list[str], width: int) -> str | None:
    return st.selectbox(
        anything,
        options,
        index=None,
        format_func=short_name,
        placeholder=anything,
        key=anything,
        label_visibility="collapsed",
        width=width,
        persist_state="session",
    )
