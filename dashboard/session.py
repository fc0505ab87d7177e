"""What one browser tab remembers, and what all tabs share."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attribution.core import current_author, in_background, load_settings
from attribution.figures.score_charts import score_charts
from attribution.pipeline import FolderWatcher, evaluate
from attribution.readers import File, ImportResult, ReadOptions
from attribution.workspace import RunQuery, StoredRun, Workspace
from attribution.workspace.occurrences import transcript_of


@dataclass(frozen=True)
class Opening:
    """Some logs and how they are read, kept so that they can be read again with outcomes or other columns."""

    paths: Sequence[str | Path | File] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    include_succeeded: bool = False


INITIAL_OPENING, INITIAL_IMPORT = Opening(), ImportResult()
"""What the command line opened, and what came of it."""
WATCHER: FolderWatcher | None = None
"""Imports the files that appear under the paths that were opened."""
_MOST_TASKS = 200
_RUNS_REMEMBERED = 3
_SORTS_BY_BLAME = ("blamed_agent", "confidence", "label_step", "review", "disagreement", "doubt", "cause")

_Result = TypeVar("_Result")


@dataclass
class Cursor:
    """Where the user is in a run. Its fields are what the page's script may set."""

    run: str
    step: int
    opened_as: str
    """The run's key when it was opened. Unlike `run`, it stays the same while the log grows."""
    find: str | None = None
    """None until the user searches; the box then holds a value from the final answer."""
    quote: str | None = None
    """The passage of this step that the user jumped to."""
    condition: int | None = None
    chosen: str = ""
    """The name of the verdict whose story the user chose."""
    until: int | None = None
    """In a replay, the last step shown."""
    windows: Sequence[int] = ()
    """The windows of the transcript that the browser is waiting for."""
    view: str = "text"
    overview: str = "story"
    scope: str = "run"
    by_time: bool = False

    @classmethod
    def on(cls, run: str, step: int, like: "Cursor | None") -> "Cursor":
        """At a step of another run, with the views that the user had chosen."""
        if like is None:
            return cls(run, step, run)
        views = {name: getattr(like, name) for name in ("view", "overview", "scope", "by_time")}
        return cls(run, step, run, until=None if like.until is None else step, **views)


@dataclass
class State:
    opened: Opening = field(default_factory=lambda: INITIAL_OPENING)
    imported: ImportResult = field(default_factory=lambda: INITIAL_IMPORT)
    """The result of opening the latest files."""
    query: RunQuery = field(default_factory=RunQuery)
    """The list that the open run came from, which Inspect's previous and next follow."""
    sort: RunQuery = field(default_factory=RunQuery)
    """Only its sort order is used, by the Runs page."""
    narrowed_to: tuple[str, ...] | None = None
    """The ids of the runs behind a figure, to which the user has narrowed the pages."""
    timers: DeltaGenerator = field(init=False)
    """Where a page puts a fragment that runs on a timer. One can still fire just after its page was left, and the
    browser then fails unless the new page has the same container in the same place."""
    cursor: Cursor | None = None
    address: dict[str, str] = field(default_factory=dict)
    """The query string as last written, to notice when a link or the Back button changes it."""
    address_before_amending: dict[str, str] | None = None
    """Streamlit does not notice when the script amends the address, and goes on reporting this one."""
    answers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """To the script's latest actions, by their ids."""
    last_move: int = 0
    """The id of the last move that the cursor has made."""
    ignores_address: bool = False
    """Whether the address that came with the last actions may be out of date."""
    to_inspect: str | None = None
    under_review: str | None = None
    pressed: str | None = None
    """The name of a link or button of the Inspect component, which the page has yet to act on."""
    blind: bool | None = None
    seen: set[str] = field(default_factory=set)
    """The transcripts whose verdicts this tab has shown. A correction of one of them is not blind."""
    shown: dict[str, StoredRun] = field(default_factory=dict)
    """The last few runs as they were shown, which is how a correction numbers their steps."""
    pages: dict[str, Any] = field(default_factory=dict)

    def note_shown(self, run: StoredRun, with_verdicts: bool) -> None:
        self.shown.pop(run.key, None)
        self.shown = dict([*self.shown.items(), (run.key, run)][-_RUNS_REMEMBERED:])
        if with_verdicts:
            self.seen.add(transcript_of(run.key))  # `run.id` would hash the whole run

    def has_seen(self, run: StoredRun) -> bool:
        return transcript_of(run.key) in self.seen

    def set_blind(self, blind: bool) -> None:
        """The selected step, and the choice and order of the listed runs, would each give a verdict away."""
        self.blind = blind
        if blind:
            self.query = without_blame(self.query)
            self.narrowed_to = self.under_review = None
            self.cursor = self.cursor and Cursor.on(self.cursor.run, 0, like=self.cursor)


class Overview:
    """Statistics and scores of a query's runs. Each is computed when first asked for, and then cached."""

    def __init__(self, workspace: Workspace, query: RunQuery) -> None:
        statistics = workspace.statistics(query)
        self.workspace, self.query, self.statistics = workspace, query, statistics
        self.count = cache(workspace.count_runs)
        self.totals = cache(partial(workspace.totals, query))
        self.experiments = cache(partial(workspace.experiments, query))
        self.greatest = cache(lambda sort: workspace.list_runs(replace(query, sort=sort, descending=True), limit=1))
        self.ids = cache(partial(workspace.ids, query))
        self.position = lru_cache(16)(partial(workspace.position, query))
        self.agreement = cache(statistics.agreement)
        self.repeated_tasks = cache(partial(statistics.repeated_tasks, _MOST_TASKS))
        self.evaluation = cache(lambda against: evaluate(statistics, against, statistics.variants))
        self.charts = cache(lambda against: score_charts(self.evaluation(against).overall))
        self.patterns = cache(lambda whose, variant: statistics.patterns(whose, None if variant is None else [variant]))
        self.cause_titles = cache(lambda: workspace.causes.titles(statistics.cause_ids()))


def state() -> State:
    return cast(State, st.session_state.setdefault("state", State()))


def is_blind() -> bool:
    """A tab starts blind if its address says so, or if another tab is blind. After that, the toggle decides."""
    tab = state()
    if tab.blind is None:
        beside_blind_tab = st.context.cookies.get("misstep-blind", "") == st.context.headers.get("Host")
        tab.blind = "blind" in st.query_params or beside_blind_tab
    return tab.blind


def has_judged(workspace: Workspace, key: str) -> bool:
    """Whether this user has ever corrected the run, after which blind mode no longer hides its verdicts."""
    history = workspace.corrections(key)
    return bool(history) and current_author() in {correction.author for correction in history}


def without_blame(query: RunQuery) -> RunQuery:
    """The query without any filter or order that rests on verdicts, labels or corrections."""
    filters = ("words", "collection", "experiment", "outcome", "ending", "reviewed")
    plain = RunQuery(
        **{name: getattr(query, name) for name in filters}, only="waiting" if query.only == "waiting" else None
    )
    return plain if query.sort in _SORTS_BY_BLAME else replace(plain, sort=query.sort, descending=query.descending)


def watcher_problems() -> list[str]:
    """What is wrong with the files that have appeared in the opened folders."""
    return WATCHER.problems if WATCHER else []


def workspace() -> Workspace:
    """Kept for the tab, as reading the settings takes longer than most queries."""
    if "workspace" not in st.session_state:
        st.session_state["workspace"] = _workspace(load_settings().home)
    return cast(Workspace, st.session_state["workspace"])


@st.cache_resource(show_spinner=False)
def _workspace(home: Path) -> Workspace:
    return Workspace()  # `home` only keys the cache: naming it would rule out a database URL


def overview_of(query: RunQuery) -> Overview:
    """Shared by all tabs until the workspace changes."""
    return _overview(workspace(), workspace().stamp(), query)


@st.cache_resource(max_entries=10, show_spinner=False, hash_funcs={RunQuery: hash})
def _overview(_workspace: Workspace, stamp: str, query: RunQuery) -> Overview:
    return Overview(_workspace, query)


def snapshot() -> dict[str, Any]:
    """A copy of the session state. Any other access lets a newer click end the script run, and lose a save."""
    return st.session_state.to_dict()


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """Wait for `work`, which must not call Streamlit. A click ends the wait, and the result is then dropped."""
    future = in_background(work)
    while not wait([future], timeout=0.05).done:
        st.session_state.get("state")  # Streamlit checks for a newer click on each access
    return future.result()
