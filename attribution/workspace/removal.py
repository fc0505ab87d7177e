"""Taking runs out of the workspace. Their logs are never touched."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, select, update

from attribution.core import count
from attribution.workspace.rows import slices
from attribution.workspace.summaries import Summaries
from attribution.workspace.tables import blames, corrections, documents, runs, scorecards, turns, verdicts, words


@dataclass(frozen=True)
class Removal:
    runs: int = 0
    corrected: int = 0
    """How many of them have corrections."""
    with_corrections: bool = False

    @property
    def summary(self) -> str:
        removed = f"Removed {count(self.runs, 'run')}"
        if not self.corrected:
            return f"{removed}."
        fate = "deleted" if self.with_corrections else "kept"
        return f"{removed}, and {fate} the corrections of {self.corrected:,}."


def remove(connection: Connection, run_ids: Sequence[str], with_corrections: bool) -> Removal:
    """A run whose corrections are kept loses its verdicts and leaves the lists, but keeps the steps they point to."""
    counts = [_remove(connection, some, with_corrections) for some in slices(list(dict.fromkeys(run_ids)))]
    return Removal(sum(found for found, _ in counts), sum(corrected for _, corrected in counts), with_corrections)


def _remove(connection: Connection, run_ids: Sequence[str], with_corrections: bool) -> tuple[int, int]:
    there = select(runs.c.id).where(runs.c.id.in_(run_ids))
    found = set(connection.scalars(there if with_corrections else there.where(~runs.c.removed)))
    corrected = set(connection.scalars(select(corrections.c.run_id).where(corrections.c.run_id.in_(found))))
    kept = set() if with_corrections else corrected
    earlier_readings = connection.scalars(select(runs.c.id).where(runs.c.replaced_by.in_(found - kept)))
    gone = {*(found - kept), *earlier_readings}
    for table in (verdicts, blames, scorecards, turns, words, corrections, documents):
        connection.execute(delete(table).where(table.c.run_id.in_(gone)))
    connection.execute(delete(runs).where(runs.c.id.in_(gone)))
    connection.execute(delete(verdicts).where(verdicts.c.run_id.in_(kept)))
    connection.execute(delete(blames).where(blames.c.run_id.in_(kept), blames.c.kind == "verdict"))
    connection.execute(update(runs).where(runs.c.id.in_(kept)).values(removed=True))
    Summaries(connection, kept).settle()
    return len(found), len(corrected)
