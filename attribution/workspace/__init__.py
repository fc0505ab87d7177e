"""The database that keeps runs, verdicts and corrections."""

from attribution.workspace.corrections import HistoryEntry
from attribution.workspace.queries import ListPosition, RunQuery, RunSummary
from attribution.workspace.statistics import FACET_TITLES, Facet, Patterns, RunStatistics, Share, Whose
from attribution.workspace.store import Workspace
from attribution.workspace.writes import RunLocation, RunRows, RunToSave, StoredResults, digest_of
