"""The database that keeps runs, verdicts, a model's answers and corrections."""

from attribution.workspace.cause_upkeep import SavedEdits
from attribution.workspace.causes import Cause, CauseSummary, Example, PassingRuns
from attribution.workspace.database import DamagedWorkspaceError
from attribution.workspace.occurrences import RUN_NUMBER, NamedBy, RunLocation, StoredRun, key_of, real_path
from attribution.workspace.queries import NO_CAUSE, HistoryEntry, ListPosition, RunQuery, RunSummary, RunTotals
from attribution.workspace.recovery import Recovered, read_damaged, read_damaged_edits
from attribution.workspace.replacement import FileReading
from attribution.workspace.run_names import keys_named
from attribution.workspace.statistics import (
    FACET_TITLES,
    BlameSource,
    Facet,
    FacetCount,
    Patterns,
    RunStatistics,
    Trait,
)
from attribution.workspace.store import StoredResults, Workspace
from attribution.workspace.trials import Trials
from attribution.workspace.writes import RunRows, RunToSave, digest_of
