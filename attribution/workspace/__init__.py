"""The database that keeps runs, verdicts and corrections, and the runner that fills it."""

from attribution.workspace.history import Entry
from attribution.workspace.jobs import Job
from attribution.workspace.listing import Place, RunQuery, RunSummary
from attribution.workspace.opening import open_logs
from attribution.workspace.patterns import FACET_TITLES, Facet, Patterns, Share, Whose
from attribution.workspace.runner import Runner
from attribution.workspace.store import Workspace
from attribution.workspace.survey import Survey
from attribution.workspace.watch import Watch
from attribution.workspace.workers import Workers, WorkersError

__all__ = [
    "FACET_TITLES",
    "Entry",
    "Facet",
    "Job",
    "Patterns",
    "Place",
    "RunQuery",
    "RunSummary",
    "Runner",
    "Share",
    "Survey",
    "Watch",
    "Whose",
    "Workers",
    "WorkersError",
    "Workspace",
    "open_logs",
]
