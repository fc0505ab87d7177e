"""The tables as they stand after the newest migration."""

from sqlalchemy import Column, Float, ForeignKey, Integer, MetaData, String, Table, Text

REVISION = "0001"

metadata = MetaData()

# One light row a run, so that lists filter, sort and page without touching a transcript.
runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("source", Text, nullable=False),
    Column("fingerprint", String, nullable=False, index=True),
    Column("replaced_by", String),
    Column("collection", Text, nullable=False, index=True),
    Column("opened_at", Float, nullable=False),
    Column("position", Integer, nullable=False),
    Column("task", Text, nullable=False),
    Column("searchable", Text, nullable=False),
    Column("steps", Integer, nullable=False),
    Column("ending", String, nullable=False),
    Column("warnings", Integer, nullable=False),
    Column("label_step", Integer),
    Column("blamed_agent", Text),
    Column("blamed_step", Integer),
    Column("confidence", Float),
    Column("verdicts", Integer, nullable=False, default=0),
    Column("picks", Integer, nullable=False, default=0),
    Column("review", Text),
)

documents = Table(
    "documents",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("digest", String, nullable=False),
    Column("run", Text, nullable=False),
    Column("symptom", Text),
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
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("correction", Text, nullable=False),
)

answers = Table(
    "answers",
    metadata,
    Column("key", String, primary_key=True),
    Column("answer", Text, nullable=False),
    Column("made_at", Float, nullable=False),
)
