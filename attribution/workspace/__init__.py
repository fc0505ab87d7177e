"""The database that keeps runs, verdicts and corrections, and the runner that fills it."""

from attribution.workspace.jobs import Job
from attribution.workspace.listing import Place, RunQuery, RunSummary
from attribution.workspace.runner import Runner
from attribution.workspace.store import Workspace

__all__ = ["Job", "Place", "RunQuery", "RunSummary", "Runner", "Workspace"]
