"""The run and step that the Inspect page shows, synchronised with the address bar and the page's script."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import streamlit as st

from attribution.core import Correction, Edge, Verdict, clean, one_line
from attribution.evidence import Evidence, trace
from attribution.figures.blame_markers import Pick, picks_of
from attribution.figures.step_details import StepDetails, answer_patch
from attribution.figures.story_layout import story_drawing
from attribution.workspace import RunQuery, StoredRun
from dashboard import session

CORRECTION = "correction"
"""Stands for the correction where a verdict is chosen by its name."""
_ADDRESS_KEYS = ("run", "step", "find")


class PreparedRun:
    """A run with all that does not depend on the selected step, computed once and shared by all tabs."""

    def __init__(self, run: StoredRun, stamp: str, evidence: Evidence) -> None:
        self.run = run
        self.stamp = run.key + stamp
        self.evidence = evidence
        self.hits = lru_cache(8)(partial(trace, run.trajectory))
        self._stories: dict[str, tuple[Verdict | Correction | None, dict[str, Any]]] = {}

    @cached_property
    def blind(self) -> "PreparedRun":
        """The run without its label and signals. Blind mode draws from this alone, so no pane can give them away."""
        warnings = tuple(text for text in self.run.warnings if "label" not in text)
        evidence = Evidence(self.run.trajectory, stored_signals="[]")
        evidence.repaired = {}
        return PreparedRun(
            self.run.model_copy(update={"label": None, "warnings": warnings}), f"{self.stamp}-blind", evidence
        )

    @cached_property
    def details(self) -> StepDetails:
        return StepDetails(self.run)

    @cached_property
    def edges_at(self) -> dict[int, list[Edge]]:
        """Each step's edges, in and out."""
        edges: dict[int, list[Edge]] = defaultdict(list)
        for edge in self.evidence.graph.edges:
            edges[edge.step].append(edge)
            edges[edge.source].append(edge)
        return edges

    def story(self, name: str, subject: Verdict | Correction | None) -> dict[str, Any]:
        known = self._stories.get(name)
        if known is None or (known[0] is not subject and known[0] != subject):
            known = self._stories[name] = subject, story_drawing(self.run, self.evidence, subject, name)
        return known[1]


@dataclass(frozen=True)
class InspectState:
    """All that the panes draw in one script run. In blind mode it has no verdict, label, correction or signal."""

    prepared: PreparedRun
    cursor: session.Cursor
    blind: bool
    verdicts: dict[str, Verdict]
    correction: Correction | None

    @property
    def run(self) -> StoredRun:
        return self.prepared.run

    @property
    def evidence(self) -> Evidence:
        return self.prepared.evidence

    @property
    def last(self) -> int:
        """The last step that may be shown."""
        return len(self.run.steps) - 1 if self.cursor.until is None else self.cursor.until

    @property
    def hides_later_steps(self) -> bool:
        return self.last < len(self.run.steps) - 1

    @cached_property
    def subjects(self) -> dict[str, Verdict | Correction]:
        """Those that name a step, and so have a story to tell."""
        found: dict[str, Verdict | Correction | None] = {**self.verdicts, CORRECTION: self.correction}
        return {name: subject for name, subject in found.items() if subject and subject.step is not None}

    @property
    def chosen(self) -> str:
        """The subject whose story is told. A run that passed has none until the user chooses one."""
        if self.cursor.chosen in self.subjects:
            return self.cursor.chosen
        return "" if self.run.outcome == "succeeded" else next(iter(self.subjects), "")

    @property
    def verdict(self) -> Verdict | None:
        """The chosen verdict."""
        return self.verdicts.get(self.chosen)

    @cached_property
    def picks(self) -> tuple[Pick, ...]:
        """The chosen verdict's comes first."""
        verdicts = self.verdicts if self.chosen else {}
        picks = (pick for pick in picks_of(self.run, verdicts, self.correction) if pick.step <= self.last)
        return tuple(sorted(picks, key=lambda pick: pick.name != self.chosen))

    @cached_property
    def query(self) -> str:
        answer = self.evidence.shown_answer
        if self.cursor.find is None:
            terms = answer.terms if answer and not answer_patch(answer.text) else ()
            return terms[0] if terms and self.cursor.until is None else ""
        return self.cursor.find


def prepare(run_id: str) -> PreparedRun | None:
    current = session.workspace().resolve_id(run_id)
    return _prepared(*current) if current else None


def forget(run_id: str, stamp: str) -> None:
    """Drop a prepared run from the cache, which would otherwise fill with copies of a log that keeps growing."""
    _prepared.clear(run_id, stamp)


def current_state() -> tuple[InspectState | None, list[str]]:
    """Decide which run and step to show. Also returns what was wrong with the link, if anything."""
    state, workspace = session.state(), session.workspace()
    address = {key: clean(st.query_params[key]) for key in _ADDRESS_KEYS if key in st.query_params}
    blind_address = "blind" in st.query_params
    # Obey the address only if a link or Back changed it. After a move in the page, it may just be out of date.
    moved = bool(state.address) and (state.ignores_address or state.to_inspect is not None)
    navigated = not moved and address not in (state.address, state.address_before_amending)
    requested = dict(address) if navigated else {}
    run_id = requested.get("run") or state.to_inspect or _last_open()
    prepared = prepare(run_id) if run_id else None
    if prepared is None:
        state.ignores_address, state.to_inspect = False, None
        return None, [no_such_run(run_id)] if run_id else []

    run = prepared.run
    blind = session.is_blind() and not session.has_judged(workspace, run.key)
    if blind and not blind_address:
        requested.pop("step", None)  # chosen with the verdicts in view, and so most likely the blamed one
    verdicts = {} if blind else workspace.verdicts(run.key)
    correction = None if blind else workspace.correction(run.key)
    shown = partial(
        InspectState, prepared.blind if blind else prepared, blind=blind, verdicts=verdicts, correction=correction
    )
    _follow_growth(state, run)
    if state.cursor is None or state.cursor.run != run.key or state.cursor.step >= len(run.steps):
        picks = shown(session.Cursor(run.key, 0, run.key)).picks
        state.cursor = session.Cursor.on(run.key, picks[0].step if picks else 0, like=state.cursor)
    cursor = state.cursor
    problems = _apply_address(requested, prepared, cursor) if requested else []
    if cursor.until is not None:
        cursor.until = min(max(cursor.until, cursor.step), len(run.steps) - 1)
    state.note_shown(run, with_verdicts=not blind)
    state.ignores_address, state.to_inspect = False, None
    _write_address(state, cursor, address, navigated)
    return shown(replace(cursor)), problems


def no_such_run(run_id: str) -> str:
    return f"This workspace has no run with the id {one_line(run_id, 40)}. Open its log on the Runs page."


@st.cache_resource(max_entries=12, show_spinner=False)
def _prepared(run_id: str, stamp: str) -> PreparedRun | None:
    run = session.workspace().run(run_id)
    return PreparedRun(run, stamp, session.workspace().evidence(run)) if run else None


def _follow_growth(state: session.State, run: StoredRun) -> None:
    """If the open run has grown into this one, the selected step and what was typed about it stay."""
    cursor = state.cursor
    if cursor and cursor.run != run.key and (now := session.workspace().resolve_id(cursor.run)) and now[0] == run.key:
        cursor.run, cursor.condition = run.key, None


def _last_open() -> str | None:
    """The run that this tab was on, or else the first that was opened, unless it has been removed since."""
    state, workspace = session.state(), session.workspace()
    run_id = state.cursor.run if state.cursor else state.imported.first
    if run_id and workspace.resolve_id(run_id):
        return run_id
    return next((run.id for run in workspace.list_runs(RunQuery(), limit=1)), None)


def _write_address(state: session.State, cursor: session.Cursor, address: dict[str, str], navigated: bool) -> None:
    """A move to another step goes into the browser's history. Any other change is made in place, by the script."""
    moved = not navigated and (state.address.get("run"), state.address.get("step")) != (cursor.run, str(cursor.step))
    state.address = {"run": cursor.run, "step": str(cursor.step)} | ({"find": cursor.find} if cursor.find else {})
    state.address_before_amending = None if moved else address
    if moved:
        st.query_params.from_dict(state.address | ({"blind": "1"} if state.blind else {}))


def _apply_address(requested: dict[str, str], prepared: PreparedRun, cursor: session.Cursor) -> list[str]:
    cursor.find, cursor.quote = requested.get("find"), None
    step, length = requested.get("step"), len(prepared.run.steps)
    if step is None:
        return []
    if step.isdecimal() and len(step) < 10 and int(step) < length:
        cursor.step = int(step)
        return []
    return [f"The link asks for step {one_line(step, 20)}, but this run's steps are 0 to {length - 1}."]
