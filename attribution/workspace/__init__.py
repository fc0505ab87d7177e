"""The database that keeps runs, verdicts, a model's answers and corrections."""

from attribution.workspace.queries import HistoryEntry, ListPosition, RunQuery, RunSummary
from attribution.workspace.statistics import FACET_TITLES, BlameSource, Facet, FacetCount, Patterns, RunStatistics
from attribution.workspace.store import StoredResults, Workspace
from attribution.workspace.writes import RunLocation, RunRows, RunToSave, digest_of
