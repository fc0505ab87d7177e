"""What one browser tab remembers, and what all tabs share."""

from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import plotly.graph_objects as go
import streamlit as st

from attribution.core import in_background, load_settings
from attribution.evaluation import Against, ReasonGroup
from attribution.evaluation.scoring import Evaluation
from attribution.figures.score_charts import score_charts
from attribution.pipeline import FolderWatcher, evaluate
from attribution.readers import ImportResult
from attribution.workspace import Patterns, RunQuery, Whose, Workspace

# Streamlit ends a pass for a newer click whenever the session state is touched. These choose when that may happen.


_Result = TypeVar("_Result")


def snapshot() -> dict[str, Any]:
    """The session state, read without being interrupted. A callback stores what the user gave before it reads more."""
    return st.session_state.to_dict()


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """Wait for `work`, which may not call Streamlit. A click ends the wait, and the result is then dropped."""
    outcome = in_background(work)
    while not wait([outcome], timeout=0.05).done:
        st.session_state.get("state")
    return outcome.result()


# What one browser tab remembers, and what all tabs share.


LAUNCH = ImportResult()
"""What the command line opened."""
WATCH: FolderWatcher | None = None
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
    intake: ImportResult = field(default_factory=lambda: LAUNCH)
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


# What is worked out over many runs, kept until the workspace changes.


MOST_WORDINGS = 1000
_MOST_TASKS = 200


class Overview:
    """Each part is worked out when first asked for."""

    def __init__(self, workspace: Workspace, query: RunQuery) -> None:
        self.workspace, self.query, self.survey = workspace, query, workspace.survey(query)
        self.count = cache(workspace.count_runs)
        self.agreement = cache(self.survey.agreement)
        self.evaluation = cache(self._evaluation)
        self.charts = cache(self._charts)
        self.patterns = cache(self._patterns)
        self.themes = cache(self._themes)
        self.tasks = cache(lambda: self.survey.repeated_tasks(_MOST_TASKS))
        self.place = lru_cache(16)(partial(workspace.place, query))
        self.ids = cache(lambda: workspace.ids(query))

    def _evaluation(self, against: Against) -> Evaluation:
        return evaluate(self.survey, against, self.survey.variants)

    def _charts(self, against: Against) -> go.Figure:
        return score_charts(self.evaluation(against).brief)

    def _patterns(self, whose: Whose, variant: str | None) -> Patterns:
        return self.survey.patterns(whose, None if variant is None else [variant])

    def _themes(self, whose: Whose, variant: str | None) -> tuple[list[ReasonGroup], bool]:
        return self.patterns(whose, variant).themes_among(MOST_WORDINGS)


def overview(query: RunQuery) -> Overview:
    return _overview(workspace(), workspace().stamp(), query)


@st.cache_resource(max_entries=6, show_spinner=False, hash_funcs={RunQuery: hash})
def _overview(_workspace: Workspace, stamp: str, query: RunQuery) -> Overview:
    return Overview(_workspace, query)


def is_blind() -> bool:
    """A tab that opens on an address with `blind` in it starts blind. After that, the switch decides."""
    if not st.session_state.get("blind-settled"):
        st.session_state["blind-settled"] = True
        state().blind = "blind" in st.query_params
    return state().blind
