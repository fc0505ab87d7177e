"""Storing and loading a run's text.

A short run is one JSON document. The steps of a long one are stored apart, a row for each of its `parts`, so that a log
that grew writes only its last rows.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from sqlalchemy import Connection, bindparam, case, delete, insert, select, update

from attribution.core import STEPS, Run, Step, Trajectory, gc_paused
from attribution.workspace.database import DamagedRecordError
from attribution.workspace.occurrences import transcript_of
from attribution.workspace.tables import documents, parts, runs, words

_UNKNOWN_STEPS = case((parts.c.digest.not_in(bindparam("known")), parts.c.steps))
_STORED = (
    select(documents.c.run, runs.c.steps, parts.c.digest, _UNKNOWN_STEPS)
    .join_from(documents, runs)
    .outerjoin(parts, parts.c.run_id == documents.c.run_id)
    .where(documents.c.run_id == bindparam("key"))
    .order_by(parts.c.number)
)


def is_long(run: Run) -> bool:
    return len(run.trajectory.parts) > 1


def document_of(run: Run) -> str:
    return run.model_dump_json(exclude={"trajectory": {"steps"}} if is_long(run) else None)


def run_from(document: str, steps: Iterable[Sequence[Step]]) -> Run:
    """From its document, and the steps of each stored part."""
    if not (joined := tuple(chain.from_iterable(steps))):
        return Run.model_validate_json(document)
    fields = json.loads(document)
    return Run.model_validate(fields | {"trajectory": fields["trajectory"] | {"steps": joined}})


@gc_paused()
def load_run(connection: Connection, key: str, like: Trajectory | None = None) -> Run | None:
    """The parts that it has in common with `like` are taken from there. One statement, so no write can come between."""
    known = {part.digest: part.steps for part in like.parts} if like else {}
    document, length, steps = None, 0, []
    for row in connection.execute(_STORED, {"key": key, "known": list(known)}):
        document, length, digest, text = row
        steps += [known.get(digest) or STEPS.validate_json(text)] if digest else []
    if not document:
        return None
    run = run_from(document, steps)
    if len(run.steps) != length:
        raise DamagedRecordError
    vars(run.trajectory)["id"] = transcript_of(key)  # which saves hashing it again
    return run


def hand_over_parts(connection: Connection, old: str, new: str) -> None:
    """Give a run that is not stored yet the parts of the one that it replaces, as most of them will stay."""
    for table in (parts, words):
        connection.execute(update(table).where(table.c.run_id == old).values(run_id=new))


def write_parts(connection: Connection, key: str, trajectory: Trajectory) -> None:
    """Store a long run's parts, from the first that is not stored as it is."""
    stored = connection.scalars(select(parts.c.digest).where(parts.c.run_id == key).order_by(parts.c.number)).all()
    pairs = zip(stored, trajectory.parts, strict=False)
    kept = next((n for n, (digest, part) in enumerate(pairs) if digest != part.digest), len(stored))
    kept = min(kept, len(trajectory.parts))
    connection.execute(delete(parts).where(parts.c.run_id == key, parts.c.number >= kept))
    connection.execute(delete(words).where(words.c.run_id == key, words.c.part.is_(None) | (words.c.part >= kept)))
    for number, part in enumerate(trajectory.parts[kept:], kept):
        text = STEPS.dump_json(part.steps).decode()
        connection.execute(insert(parts), {"run_id": key, "number": number, "digest": part.digest, "steps": text})


def delete_parts(connection: Connection, keys: Collection[str]) -> None:
    """With all the search terms of these runs."""
    for table in (parts, words) if keys else ():
        connection.execute(delete(table).where(table.c.run_id.in_(keys)))
