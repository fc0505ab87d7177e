"""What one browser tab remembers, and what all tabs share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import streamlit as st

from attribution.core import load_settings
from attribution.readers import Intake
from attribution.workspace import RunQuery, Watch, Workspace

LAUNCH = Intake()
"""What the command line opened."""
WATCH: Watch | None = None
"""The server's watch over the paths that were opened."""


@dataclass
class Cursor:
    """Where the user is in a run. Its fields are what the page's script may set."""

    run: str
    step: int
    find: str | None = None
    """None until the user searches; the box then holds a value from the final answer."""
    quote: str | None = None
    """The passage of this step that the user jumped to."""
    condition: int | None = None
    view: str = "text"
    scope: str = "path"


@dataclass
class State:
    intake: Intake = field(default_factory=lambda: LAUNCH)
    """What came of the files opened last."""
    query: RunQuery = field(default_factory=RunQuery)
    """The list that the open run came from, which Inspect's previous and next follow."""
    sort: RunQuery = field(default_factory=RunQuery)
    """Its order is that of the Runs page."""
    chosen: tuple[str, ...] | None = None
    """The ids of the runs behind a figure, to which the user has narrowed the pages."""
    cursor: Cursor | None = None
    address: dict[str, str] = field(default_factory=dict)
    """The query string as last written, by which a followed link or the Back button is noticed."""
    heard: int = 0
    """The number of the script's last message."""
    until: int | None = None
    """In a replay, the last step shown."""
    blind: bool = False
    revealed: set[str] = field(default_factory=set)
    pages: dict[str, Any] = field(default_factory=dict)


def state() -> State:
    if "state" not in st.session_state:
        st.session_state["state"] = State()
    found: State = st.session_state["state"]
    return found


def unread() -> list[str]:
    """What is wrong with the files that have appeared in the opened folders."""
    return WATCH.problems if WATCH else []


def workspace() -> Workspace:
    """Kept for the tab, as reading the settings takes longer than most queries."""
    if "workspace" not in st.session_state:
        st.session_state["workspace"] = _workspace(load_settings().home)
    found: Workspace = st.session_state["workspace"]
    return found


@st.cache_resource(show_spinner=False)
def _workspace(home: Path) -> Workspace:
    return Workspace()  # `home` only keys the cache: naming it would rule out a database URL
