"""What is worked out over many runs, kept until the workspace changes so that a click costs the same for any number."""

from functools import cache, cached_property

import plotly.graph_objects as go
import streamlit as st

from attribution.evaluation import Against, Case, Evaluation
from attribution.figures.scores import score_charts
from attribution.workspace import Patterns, RunQuery, Whose, Workspace
from attribution.workspace.survey import Agreement, Task
from dashboard import session

_MOST_TASKS = 200


class Overview:
    """Each part is worked out when first asked for."""

    def __init__(self, workspace: Workspace, query: RunQuery) -> None:
        self.workspace, self.query, self.survey = workspace, query, workspace.survey(query)
        self.evaluation = cache(self._evaluation)
        self.charts = cache(self._charts)
        self.patterns = cache(self._patterns)
        self.count = cache(workspace.count_runs)

    @cached_property
    def ids(self) -> list[str]:
        return self.workspace.ids(self.query)

    @cached_property
    def variants(self) -> list[str]:
        return self.survey.variants()

    @cached_property
    def agreement(self) -> dict[tuple[str, str], Agreement]:
        return self.survey.agreement()

    @cached_property
    def tasks(self) -> list[Task]:
        return self.survey.repeated_tasks(_MOST_TASKS)

    @cached_property
    def in_common(self) -> tuple[str, ...]:
        """The ids of the runs that every variant has been run on."""
        return tuple(case.id for case in self._cases if len(case.verdicts) == len(self.variants))

    @cached_property
    def _cases(self) -> list[Case]:
        return list(self.survey.cases())

    def _evaluation(self, against: Against) -> Evaluation:
        return Evaluation(self._cases, against, self.variants)

    def _charts(self, against: Against) -> go.Figure:
        return score_charts(self.evaluation(against).board)

    def _patterns(self, whose: Whose, variant: str | None) -> Patterns:
        return self.survey.patterns(whose, None if variant is None else [variant])


def overview(query: RunQuery) -> Overview:
    workspace = session.workspace()
    return _overview(workspace, workspace.stamp(), query)


@st.cache_resource(max_entries=4, show_spinner=False, hash_funcs={RunQuery: hash})
def _overview(_workspace: Workspace, stamp: str, query: RunQuery) -> Overview:
    return Overview(_workspace, query)
