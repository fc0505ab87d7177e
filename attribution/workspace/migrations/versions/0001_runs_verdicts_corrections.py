"""Runs, verdicts and corrections."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "0001"
down_revision = None

_WORDS_INDEX = {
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


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("format", sa.String, nullable=False),
        sa.Column("fingerprint", sa.String, nullable=False, index=True),
        sa.Column("replaced_by", sa.String),
        sa.Column("removed", sa.Boolean, nullable=False),
        sa.Column("collection", sa.Text, nullable=False, index=True),
        sa.Column("opened_at", sa.Float, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("task_key", sa.String, nullable=False, index=True),
        sa.Column("steps", sa.Integer, nullable=False),
        sa.Column("ending", sa.String, nullable=False),
        sa.Column("succeeded", sa.Boolean, nullable=False),
        sa.Column("warnings", sa.Integer, nullable=False),
        sa.Column("labelled", sa.Boolean, nullable=False),
        sa.Column("label_agent", sa.Text),
        sa.Column("label_step", sa.Integer),
        sa.Column("label_flawed", sa.Boolean, nullable=False),
        sa.Column("blamed_agent", sa.Text),
        sa.Column("blamed_step", sa.Integer),
        sa.Column("confidence", sa.Float),
        sa.Column("verdicts", sa.Integer, nullable=False),
        sa.Column("picks", sa.Integer, nullable=False),
        sa.Column("disagreement", sa.Float, nullable=False),
        sa.Column("doubt", sa.Float, nullable=False),
        sa.Column("why", sa.Text, nullable=False),
        sa.Column("review", sa.Text),
        sa.Column("disputed", sa.Boolean, nullable=False),
        sa.Column("leading", sa.Text),
        sa.Column("lineup", sa.Text, nullable=False),
        sa.Column("accord", sa.Text, nullable=False),
        sa.Column("agents", sa.Text, nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("path", sa.Text),
    )
    op.create_table(
        "documents",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("symptom", sa.Text),
        sa.Column("label", sa.Text),
        sa.Column("reference", sa.Text),
        sa.Column("outline", sa.Text, nullable=False),
        sa.Column("edition", sa.String, nullable=False),
        sa.Column("signals", sa.Text, nullable=False),
        sa.Column("run", sa.Text, nullable=False),
    )
    op.create_table(
        "verdicts",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("variant", sa.Text, nullable=False),
        sa.Column("made_at", sa.Float, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
    )
    op.create_table(
        "corrections",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), nullable=False, index=True),
        sa.Column("correction", sa.Text, nullable=False),
    )
    op.create_table(
        "answers",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("answer", sa.Text, nullable=False),
        sa.Column("made_at", sa.Float, nullable=False),
    )
    op.create_table(
        "blames",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("kind", sa.String, primary_key=True),
        sa.Column("variant", sa.Text, primary_key=True),
        sa.Column("standing", sa.Float, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("step", sa.Integer),
        sa.Column("agent", sa.Text),
        sa.Column("handoff", sa.Text),
        sa.Column("mode", sa.Text),
        sa.Column("signal", sa.Text),
        sa.Column("position", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("wording", sa.Text),
        sa.Column("blame", sa.Text, nullable=False),
    )
    op.create_table(
        "scorecards",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("corrected", sa.Boolean, primary_key=True),
        sa.Column("injected", sa.Boolean, nullable=False),
        sa.Column("step", sa.Integer),
        sa.Column("agent_chance", sa.Float),
        sa.Column("culprits", sa.Text, nullable=False),
        sa.Column("variants", sa.Text, nullable=False),
        sa.Column("marks", sa.LargeBinary, nullable=False),
        sa.Column("classes", sa.Text, nullable=False),
    )
    op.create_table(
        "turns",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), nullable=False, index=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("steps", sa.Integer, nullable=False),
    )
    op.create_table(
        "words",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), nullable=False, index=True),
        sa.Column("terms", sa.Text().with_variant(TSVECTOR, "postgresql"), nullable=False),
    )
    for statement in _WORDS_INDEX[op.get_bind().dialect.name]:
        op.execute(statement)
    op.create_table(
        "files",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("edition", sa.String, nullable=False),
        sa.Column("receipt", sa.Text, nullable=False),
    )
    op.create_table(
        "changes",
        sa.Column("stamp", sa.String, nullable=False),
    )
    op.execute("INSERT INTO changes (stamp) VALUES ('')")
