"""The types, errors, settings and small helpers that every other package shares. Only `drafts.py` does I/O."""

from attribution.core.cache import AnswerCache, MemoryCache
from attribution.core.correction import Call, Correction, make_correction
from attribution.core.drafts import drafted, drafted_file
from attribution.core.errors import LogError, MisstepError, NotALogError, UsageError, WorkspaceError
from attribution.core.garbage import without_collection
from attribution.core.graph import FINDINGS, Edge, Finding, Graph, Relation
from attribution.core.modes import MODES
from attribution.core.parcels import Spread, parcels
from attribution.core.probabilities import best_step, softmax
from attribution.core.run import Fault, Label, Outcome, Run, same_agent
from attribution.core.settings import Options, Settings, load_settings
from attribution.core.text import clean, count, dollars, listing, one_line, printable
from attribution.core.trajectory import Kind, Purpose, Saw, Span, Step, ToolCall, Trajectory, digest
from attribution.core.verdict import SHORTENED, UNFAMILIAR, Lead, Quote, Ranked, Stage, Usage, Verdict, ranking_of

__all__ = [
    "FINDINGS",
    "MODES",
    "SHORTENED",
    "UNFAMILIAR",
    "AnswerCache",
    "Call",
    "Correction",
    "Edge",
    "Fault",
    "Finding",
    "Graph",
    "Kind",
    "Label",
    "Lead",
    "LogError",
    "MemoryCache",
    "MisstepError",
    "NotALogError",
    "Options",
    "Outcome",
    "Purpose",
    "Quote",
    "Ranked",
    "Relation",
    "Run",
    "Saw",
    "Settings",
    "Span",
    "Spread",
    "Stage",
    "Step",
    "ToolCall",
    "Trajectory",
    "Usage",
    "UsageError",
    "Verdict",
    "WorkspaceError",
    "best_step",
    "clean",
    "count",
    "digest",
    "dollars",
    "drafted",
    "drafted_file",
    "listing",
    "load_settings",
    "make_correction",
    "one_line",
    "parcels",
    "printable",
    "ranking_of",
    "same_agent",
    "softmax",
    "without_collection",
]
