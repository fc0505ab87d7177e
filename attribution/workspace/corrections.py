"""Corrections, which are only ever added to, and how they follow a run whose id changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, insert, select, update

from attribution.core import Correction, Run, Trajectory
from attribution.workspace.queries import RunQuery
from attribution.workspace.summaries import Summaries
from attribution.workspace.tables import corrections, documents, runs


@dataclass(frozen=True)
class HistoryEntry:
    """A line of the history."""

    number: int
    run_id: str
    source: str
    correction: Correction
    stands: bool
    """Whether it is the one that counts for its run."""
    undone: Correction | None
    """For an undo, what it took back."""


def corrections_of(connection: Connection, run_id: str) -> dict[int, Correction]:
    """By number, oldest first."""
    rows = select(corrections.c.id, corrections.c.correction).where(corrections.c.run_id == run_id)
    return {n: Correction.model_validate_json(text) for n, text in connection.execute(rows.order_by(corrections.c.id))}


def standing_number(history: dict[int, Correction]) -> int | None:
    counts = Correction.standing(list(history.values()))
    return next((number for number, correction in history.items() if correction is counts), None)


def append_correction(connection: Connection, run_id: str, correction: Correction) -> int:
    summaries = Summaries(connection, [run_id])
    added = insert(corrections).values(run_id=run_id, correction=correction.model_dump_json())
    number: int = connection.execute(added.returning(corrections.c.id)).scalar_one()
    undoes = correction.call == "undo"
    stands = Correction.standing([*corrections_of(connection, run_id).values()]) if undoes else correction
    summaries.set_correction(run_id, stands)
    summaries.settle()
    return number


def count_entries(connection: Connection, query: RunQuery) -> int:
    counted = select(func.count()).select_from(corrections.join(runs)).where(*query.conditions())
    return connection.execute(counted).scalar_one()


def list_entries(connection: Connection, query: RunQuery, offset: int, limit: int) -> list[HistoryEntry]:
    page = select(corrections.c.id, runs.c.id, runs.c.source).join(runs).where(*query.conditions())
    rows = connection.execute(page.order_by(corrections.c.id.desc()).offset(offset).limit(limit)).all()
    histories = {run_id: corrections_of(connection, run_id) for run_id in {run_id for _, run_id, _ in rows}}
    entries = []
    for number, run_id, source in rows:
        history = histories[run_id]
        before = [correction for earlier, correction in history.items() if earlier < number]
        undone = Correction.standing(before) if history[number].call == "undo" else None
        entries.append(
            HistoryEntry(number, run_id, source, history[number], standing_number(history) == number, undone)
        )
    return entries


def link_earlier_readings(connection: Connection, read: Sequence[Run]) -> None:
    """When the same bytes now read as a run with another id, that run takes the old one's place."""
    by_fingerprint = {run.fingerprint: run for run in read if run.fingerprint}
    alike = select(runs.c.id, runs.c.fingerprint).where(runs.c.fingerprint.in_(list(by_fingerprint)))
    for old_id, fingerprint in connection.execute(alike.where(runs.c.replaced_by.is_(None))).all():
        new = by_fingerprint[fingerprint].trajectory
        if old_id != new.id and (old := _trajectory(connection, old_id)):
            _replace(connection, old, new)


def link_grown(connection: Connection, before: Sequence[str], now: Sequence[str]) -> None:
    """A run that was read while its log was being written gives way to the longer run that it has become.

    These are the ids of a file's runs, in order, before and after it changed.
    """
    still = set(now)
    for old_id, new_id in zip(before, now, strict=False):
        if old_id not in still:
            old, new = _trajectory(connection, old_id), _trajectory(connection, new_id)
            if old and new and _begins(old, new):
                _replace(connection, old, new)


def _begins(old: Trajectory, new: Trajectory) -> bool:
    """The last step may have been cut off."""
    if old.task != new.task or len(old.steps) > len(new.steps):
        return False
    *done, (last, grown) = zip(old.steps, new.steps, strict=False)
    return grown.content.startswith(last.content) and all((a.agent, a.content) == (b.agent, b.content) for a, b in done)


def _trajectory(connection: Connection, run_id: str) -> Trajectory | None:
    text = connection.scalar(select(documents.c.run).where(documents.c.run_id == run_id))
    return Run.model_validate_json(text).trajectory if text else None


def _replace(connection: Connection, old: Trajectory, new: Trajectory) -> None:
    """Links and corrections move over. If a corrected step cannot be found again, the old run stays in the list."""
    moved = [_moved(made, old, new) for made in corrections_of(connection, old.id).values()]
    if None in moved:
        return
    had = corrections_of(connection, new.id).values()
    for correction in filter(None, moved):
        if all(correction.time > made.time for made in had):
            append_correction(connection, new.id, correction)
    renamed = (runs.c.id == old.id) | (runs.c.replaced_by == old.id)
    connection.execute(update(runs).where(renamed).values(replaced_by=new.id))


def _moved(correction: Correction, old: Trajectory, new: Trajectory) -> Correction | None:
    def find(index: int) -> int | None:
        text = old.steps[index].content.strip()
        alike = [step.index for step in new.steps if text and text in step.content]
        return min(alike, key=lambda other: abs(other - index), default=None)

    if correction.step is None:
        return correction
    step = find(correction.step)
    if step is None:
        return None
    others = tuple(index for index in map(find, correction.other_steps) if index is not None)
    agent = correction.agent if correction.agent in new.speakers else new.steps[step].agent
    return correction.model_copy(update={"step": step, "agent": agent, "other_steps": others})
