"""A run made ready for the Inspect page. All that does not depend on the selected step is worked out once."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import plotly.graph_objects as go
import streamlit as st

from attribution import figures
from attribution.core import Correction, Edge, Run, Verdict
from attribution.evidence import Evidence, Hit, trace
from attribution.figures import Pick
from dashboard import session
from dashboard.components.transcript import transcript_rows


class PreparedRun:
    def __init__(self, run: Run, stamp: str, evidence: Evidence) -> None:
        self.run = run
        self.stamp = run.id + stamp
        self.evidence = evidence
        self.hits = lru_cache(8)(self._hits)
        self.timeline = lru_cache(8)(self._timeline)

    @cached_property
    def transcript(self) -> bytes:
        """As JSON, which Streamlit would otherwise write out twice on every click."""
        return json.dumps({"run": self.stamp} | transcript_rows(self.evidence)).encode()

    @cached_property
    def edges_at(self) -> dict[int, list[Edge]]:
        """Each step's edges, in and out."""
        edges: dict[int, list[Edge]] = defaultdict(list)
        for edge in self.evidence.graph.edges:
            edges[edge.step].append(edge)
            edges[edge.source].append(edge)
        return edges

    def _hits(self, query: str) -> list[Hit]:
        return trace(self.run.trajectory, query)

    def _timeline(self, picks: tuple[Pick, ...], window: range, until: int | None) -> go.Figure:
        return figures.timeline(self.evidence, picks, window, until)


@dataclass(frozen=True)
class Scene:
    """All that the panes draw on one pass. In blind mode it holds no verdict, label or correction."""

    prepared: PreparedRun
    cursor: session.Cursor
    until: int | None
    blind: bool
    verdicts: dict[str, Verdict]
    correction: Correction | None
    picks: tuple[Pick, ...]

    @property
    def run(self) -> Run:
        return self.prepared.run

    @property
    def evidence(self) -> Evidence:
        return self.prepared.evidence

    @property
    def last(self) -> int:
        """The last step that may be shown."""
        return len(self.run.steps) - 1 if self.until is None else self.until

    @property
    def query(self) -> str:
        answer = self.evidence.answer
        if self.cursor.find is None:
            return answer.terms[0] if answer and answer.terms and self.until is None else ""
        return self.cursor.find


def prepare(run_id: str) -> PreparedRun | None:
    current = session.workspace().current(run_id)
    return _prepared(*current) if current else None


@st.cache_resource(max_entries=12, show_spinner=False)
def _prepared(run_id: str, stamp: str) -> PreparedRun | None:
    run = session.workspace().run(run_id)
    return PreparedRun(run, stamp, session.workspace().evidence(run)) if run else None
