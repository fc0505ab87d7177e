"""What is worked out over many runs, kept until the workspace changes."""

from functools import cache, lru_cache, partial

import plotly.graph_objects as go
import streamlit as st

from attribution import evaluation
from attribution.evaluation import Against, Theme
from attribution.figures.scores import score_charts
from attribution.workspace import Patterns, RunQuery, Whose, Workspace
from dashboard import session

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

    def _evaluation(self, against: Against) -> "evaluation.Evaluation":
        return evaluation.Evaluation(self.survey.scorecards(against), against, self.survey.variants)

    def _charts(self, against: Against) -> go.Figure:
        return score_charts(self.evaluation(against).brief)

    def _patterns(self, whose: Whose, variant: str | None) -> Patterns:
        return self.survey.patterns(whose, None if variant is None else [variant])

    def _themes(self, whose: Whose, variant: str | None) -> tuple[list[Theme], bool]:
        return self.patterns(whose, variant).themes_among(MOST_WORDINGS)


def overview(query: RunQuery) -> Overview:
    workspace = session.workspace()
    return _overview(workspace, workspace.stamp(), query)


@st.cache_resource(max_entries=6, show_spinner=False, hash_funcs={RunQuery: hash})
def _overview(_workspace: Workspace, stamp: str, query: RunQuery) -> Overview:
    return Overview(_workspace, query)
