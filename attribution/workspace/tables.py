"""The tables after the newest migration. Where a column has a `key`, the code uses that in place of its name."""

from sqlalchemy import (
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import TSVECTOR

REVISION = "0005"

metadata = MetaData()

_HAS_CAUSE, _IS_PENDING = text("cause IS NOT NULL"), text("cause_pending IS NOT NULL")
_IS_UNINDEXED = text("unindexed IS NOT NULL")
# Nearly every query asks for the runs that are not replaced, and SQLite would take a full index to be of use for that.
_IS_REPLACED = text("replaced_by IS NOT NULL")

# A summary row for each occurrence of a transcript, so that lists are filtered, sorted and paged without reading one.
# Its `id`, like the `run_id` of the other tables, is the occurrence's key. See `occurrences.py`.
runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("source", Text, nullable=False),
    Column("format", String, nullable=False),
    Column("fingerprint", String, nullable=False, index=True),
    Column("replaced_by", String),
    Column("removed", Boolean, nullable=False),  # kept only for its corrections
    Column("collection", Text, nullable=False, index=True),
    Column("opened_at", Float, nullable=False),
    Column("position", Integer, nullable=False),
    Column("task_key", String, nullable=False, index=True),
    Column("steps", Integer, nullable=False),
    Column("ending", String, nullable=False),
    Column("succeeded", Boolean, nullable=False),
    Column("warnings", Integer, nullable=False),
    Column("labelled", Boolean, nullable=False, default=False),
    Column("label_agent", Text),
    Column("label_step", Integer),
    Column("label_flawed", Boolean, nullable=False, default=False),
    Column("blamed_agent", Text),
    Column("blamed_step", Integer),
    Column("confidence", Float),
    Column("verdicts", Integer, nullable=False, default=0),  # how many variants found a cause
    Column("picks", Integer, nullable=False, default=0),  # how many different steps they blame
    Column("disagreement", Float, nullable=False, default=0),
    Column("doubt", Float, nullable=False, default=0),  # its `review_priority`
    Column("why", Text, nullable=False, default=""),  # the reasons for that priority
    Column("review", Text),  # the current correction in a few words
    Column("disputed", Boolean, nullable=False, default=False),
    Column("leading", Text),  # the variant of the most trusted verdict
    Column("lineup", Text, nullable=False, default="{}", key="variant_ranks"),  # each variant's `verdict_rank`, as JSON
    Column("accord", Text, nullable=False, default="{}", key="agreement_key"),  # which variants agree
    Column("agents", Text, nullable=False),
    Column("task", Text, nullable=False),
    Column("path", Text, index=True),
    Column("transcript", String, nullable=False, index=True),  # the run's id
    Column("file", Text, index=True),  # the path without `#N`
    Column("source_id", Text),
    Column("task_id", Text),
    Column("trial", Integer),
    Column("experiment", Text),
    Column("named_by", String),
    Column("outcome", String, nullable=False),
    Column("score", Float),
    Column("failed_checks", Integer, nullable=False),
    Column("first_failed_check", Text),
    Column("tokens", Float),  # a log can give any number, and a sum of integers can overflow
    Column("cost", Float),
    Column("seconds", Float),
    Column("grade", Text),  # a `Grade`, as JSON
    Column("step_map", Text),  # for a replaced run whose steps moved, a `StepMap` as JSON
    Column("basis", String),  # of the leading verdict
    Column("stored_at", Float),  # when it was first imported
    Column("cause", String),  # see `cause_assignment.py`
    Column("found_cause", String),
    Column("cause_basis", String),
    Column("cause_agent", Text),
    Column("cause_step", Integer),
    Column("cause_variant", Text),  # of the row of `blames` that explains the run
    Column("cause_reason", String),  # a hash of that row's reason, if it is grouped by meaning
    Column("cause_pending", String),
    Column("unindexed", Boolean),  # true until `words` has its terms, and then null
    Index("ix_runs_unindexed", "unindexed", sqlite_where=_IS_UNINDEXED, postgresql_where=_IS_UNINDEXED),
    Index("ix_runs_cause", "cause", sqlite_where=_HAS_CAUSE, postgresql_where=_HAS_CAUSE),
    Index("ix_runs_cause_pending", "cause_pending", sqlite_where=_IS_PENDING, postgresql_where=_IS_PENDING),
    Index("ix_runs_replaced_by", "replaced_by", sqlite_where=_IS_REPLACED, postgresql_where=_IS_REPLACED),
)

# Each run as JSON. That column comes last, as SQLite reads a row up to the column that is asked for.
documents = Table(
    "documents",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("digest", String, nullable=False),
    Column("symptom", Text),
    Column("label", Text),
    Column("reference", Text),
    Column("outline", Text, nullable=False),
    Column("edition", String, nullable=False, key="code_version"),  # of the code that found the signals
    Column("signals", Text, nullable=False),
    Column("run", Text, nullable=False),
)

# The steps of a long run, as JSON.
parts = Table(
    "parts",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("digest", String, nullable=False),
    Column("steps", Text, nullable=False),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("key", String, primary_key=True),
    Column("variant", Text, nullable=False),
    Column("made_at", Float, nullable=False),
    Column("verdict", Text, nullable=False),
)

corrections = Table(
    "corrections",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", String, nullable=False, key="transcript"),
    Column("correction", Text, nullable=False),
    Index("ix_corrections_run_id", "transcript"),
)

answers = Table(
    "answers",
    metadata,
    Column("key", String, primary_key=True),
    Column("answer", Text, nullable=False),
    Column("made_at", Float, nullable=False),
)

# Each run's label, its current correction and each variant's newest verdict, reduced to what is counted.
blames = Table(
    "blames",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("kind", String, primary_key=True),
    Column("variant", Text, primary_key=True),
    Column("standing", Float, nullable=False, key="rank"),  # see `verdict_rank`
    Column("status", String, nullable=False),
    Column("step", Integer),
    Column("agent", Text),
    Column("handoff", Text),
    Column("mode", Text),
    Column("signal", Text),
    Column("position", Text),
    Column("reason", Text),
    Column("blame", Text, nullable=False),
    Column("basis", String),
    Column("signature", Text),  # as JSON
)

# A cause has a signature, from which its title and fix follow, or else it is a group of reasons with a centre.
causes = Table(
    "causes",
    metadata,
    Column("id", String, primary_key=True),
    Column("agent", Text),
    Column("signature", Text),
    Column("title", Text),
    Column("named_by", Text),  # the model that wrote the title
    Column("fix", Text),
    Column("fix_by", Text),
    Column("centre", LargeBinary),
    Column("size", Integer),
)

# The group of each reason, by its hash. It never changes, so new runs move no old ones.
cause_reasons = Table(
    "cause_reasons",
    metadata,
    Column("reason", String, primary_key=True),
    Column("cause", String, nullable=False),
)

# Each `CauseEdit`, as JSON. Like corrections, they are only ever appended.
cause_edits = Table(
    "cause_edits",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("subject", Text, nullable=False, index=True),
    Column("edit", Text, nullable=False),
)

# The keys of the signatures that occur in each run that did not fail.
sightings = Table(
    "sightings",
    metadata,
    Column("signature", String, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), primary_key=True, index=True),
)

# A run's verdicts scored against its label, and against its correction. See `evaluation.Scorecard`.
scorecards = Table(
    "scorecards",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("corrected", Boolean, primary_key=True),
    Column("injected", Boolean, nullable=False),
    Column("step", Integer),
    Column("agent_chance", Float),
    Column("culprits", Text, nullable=False),
    Column("variants", Text, nullable=False),
    Column("marks", LargeBinary, nullable=False),
    Column("classes", Text, nullable=False),
)

# How many steps each speaker took.
turns = Table(
    "turns",
    metadata,
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("agent", Text, nullable=False),
    Column("steps", Integer, nullable=False),
)

# The terms by which runs are searched.
words = Table(
    "words",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("terms", Text().with_variant(TSVECTOR, "postgresql"), nullable=False),
    Column("part", Integer),  # the first of a long run's parts that has these terms
)

WORDS_INDEX = {
    "postgresql": ["CREATE INDEX words_index ON words USING gin (terms)"],
    "sqlite": [
        """CREATE VIRTUAL TABLE words_index USING fts5(
            terms, content=words, content_rowid=id, detail=none, columnsize=0, tokenize="ascii tokenchars '_'")""",
        """CREATE TRIGGER words_added AFTER INSERT ON words BEGIN
            INSERT INTO words_index (rowid, terms) VALUES (new.id, new.terms); END""",
        """CREATE TRIGGER words_deleted AFTER DELETE ON words BEGIN
            INSERT INTO words_index (words_index, rowid, terms) VALUES ('delete', old.id, old.terms); END""",
    ],
}

# A `FileRecord` for each imported file, so that it is not read again until it changes.
files = Table(
    "files",
    metadata,
    Column("key", String, primary_key=True),  # a hash of its path
    Column("edition", String, nullable=False, key="code_version"),  # of the code that read it
    Column("receipt", Text, nullable=False, key="record"),
)

# The collections from which a run was removed, and into which none has been imported since.
removals = Table(
    "removals",
    metadata,
    Column("collection", Text, primary_key=True),  # a hash of its name
    Column("removed_at", Float, nullable=False),
)

# One row, which gets a new value whenever a run, verdict or correction is written.
changes = Table("changes", metadata, Column("stamp", String, nullable=False))

# Alembic's own table, with one row.
revisions = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))
