"""A long run's steps are stored in parts, and runs are indexed for search later. Stored runs stay as they are."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "parts",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("steps", sa.Text, nullable=False),
    )
    op.add_column("words", sa.Column("part", sa.Integer))
    op.add_column("runs", sa.Column("unindexed", sa.Boolean))
    is_set = sa.text("unindexed IS NOT NULL")
    op.create_index("ix_runs_unindexed", "runs", ["unindexed"], sqlite_where=is_set, postgresql_where=is_set)
    op.execute("ALTER TABLE blames DROP COLUMN wording")
