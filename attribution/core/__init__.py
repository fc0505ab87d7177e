"""The types, errors, settings and small helpers that every other package shares. Only `atomic_files` does I/O."""

from attribution.core.atomic_files import atomic_path, atomic_write
from attribution.core.cause import CauseEdit, CauseStatus, EditAction, Reason, ReasonGroup, Signature
from attribution.core.concurrency_and_gc import TaskMapper, chunks, gc_paused, in_background
from attribution.core.correction import Correction, CorrectionKind, current_author, make_correction
from attribution.core.errors import LogError, MisstepError, NotALogError, UsageError, WorkspaceError
from attribution.core.run import (
    GRADER,
    MODES,
    STEPS,
    Check,
    CheckKind,
    ExpectedCall,
    Fault,
    IdHash,
    Kind,
    Label,
    Outcome,
    Purpose,
    Run,
    RunUsage,
    Saw,
    Span,
    Step,
    StepUsage,
    ToolCall,
    Trajectory,
    parts_of,
)
from attribution.core.settings import Options, Settings, load_settings
from attribution.core.text import agent_key, clean, count, digest, dollars, listing, one_line, printable, same_agent
from attribution.core.verdict import (
    BASES,
    BASIS_WORDS,
    FINDINGS,
    GUESS,
    SHORTENED,
    UNFAMILIAR,
    Basis,
    Edge,
    Finding,
    Graph,
    Lead,
    Quote,
    Ranked,
    Relation,
    Stage,
    Usage,
    Verdict,
    best_step,
    ranking_of,
    softmax,
)
