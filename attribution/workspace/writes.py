"""Saving and removing runs, verdicts and corrections, within a transaction that the caller holds."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from attribution.core import Correction, Label, Run, Trajectory, Verdict, clean, count, digest, one_line
from attribution.evidence import Evidence
from attribution.workspace import code_version
from attribution.workspace.database import Row, batches, update_runs, upsert
from attribution.workspace.queries import search_terms
from attribution.workspace.summary_tables import Outline, Summaries
from attribution.workspace.tables import blames, corrections, documents, runs, scorecards, turns, verdicts, words

_STORED = (
    select(*runs.c["id", "format", "review", "removed"], *documents.c["digest", "label", "reference", "symptom"])
    .join(documents)
    .where(runs.c.id.in_(bindparam("ids")))
)


@dataclass(frozen=True)
class RunRows:
    """A run's rows in four tables, as far as they come from its log. Making them is slow, so workers do it."""

    run: Row
    document: Row
    turns: list[Row]
    words: list[Row]

    @classmethod
    def of(cls, run: Run, evidence: Evidence) -> "RunRows":
        text, step_counts = run.model_dump_json(), Counter(step.agent for step in run.steps)
        summary = {
            "id": run.id,
            "source": run.source,
            "format": run.format,
            "fingerprint": run.fingerprint,
            "task": one_line(run.task, 300),
            "task_key": digest(run.trajectory.task_key),
            "agents": json.dumps(run.trajectory.agents),
            "steps": len(run.steps),
            "ending": evidence.ending.kind,
            "warnings": len(run.warnings),
        }
        document = {
            "run_id": run.id,
            "digest": digest_of(text),
            "code_version": code_version.of_evidence(),
            "outline": Outline.of(evidence).model_dump_json(),
            "signals": evidence.signals_json(),
            "run": text,
        }
        turn_rows = [{"run_id": run.id, "agent": agent, "steps": steps} for agent, steps in step_counts.items()]
        return cls(summary, document, turn_rows, [{"run_id": run.id, "terms": terms} for terms in search_terms(run)])


@dataclass(frozen=True)
class RunLocation:
    """Where a run came from, and where it goes in the list of runs."""

    collection: str
    opened_at: float
    position: int
    path: str | None = None
    """Its source as an absolute path, if that is on disk."""

    @property
    def list_columns(self) -> Row:
        return {"collection": clean(self.collection), "opened_at": self.opened_at, "position": self.position}

    @property
    def columns(self) -> Row:
        """Those of `runs`. A run that was removed or replaced is listed again."""
        return self.list_columns | {"path": self.path, "replaced_by": None, "removed": False}


@dataclass(frozen=True)
class RunToSave:
    """A run that was just read, with its new verdicts by key."""

    run: Run
    location: RunLocation
    digest: str = ""
    rows: RunRows | None = None
    """Not needed if the run is stored under this digest. If they are needed and missing, saving makes them."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)


@dataclass(frozen=True)
class Removal:
    runs: int
    corrected: int
    """How many of them have corrections."""
    with_corrections: bool

    @property
    def summary(self) -> str:
        removed = f"Removed {count(self.runs, 'run')}"
        if not self.corrected:
            return f"{removed}."
        return f"{removed}, and {'deleted' if self.with_corrections else 'kept'} the corrections of {self.corrected:,}."


def digest_of(text: str) -> str:
    """A hash of a run's JSON. It also changes with the code, so that a newer release makes the run's rows again."""
    return hashlib.sha256((code_version.of_everything() + text).encode()).hexdigest()[:16]


def with_stored_fields(run: Run, stored: Row) -> Run:
    """The run with its stored symptom, and with the stored label and expected answer if its log has none."""
    label = run.label or (stored["label"] and Label.model_validate_json(stored["label"]))
    symptom = run.symptom if stored["symptom"] is None else stored["symptom"] or None
    reference = run.reference or stored["reference"]
    return run.model_copy(update={"label": label, "reference": reference, "symptom": symptom})


def save_runs(connection: Connection, new: Sequence[RunToSave]) -> list[Run]:
    """Store or refresh runs, and return each `with_stored_fields`."""
    found = connection.execute(_STORED, {"ids": [item.run.id for item in new]})
    stored_by_id = {row["id"]: dict(row) for row in found.mappings()}
    changed: dict[str, RunRows] = {}
    saved: dict[str, RunToSave] = {}
    merged = []
    for item in new:
        run = item.run
        stored = stored_by_id.setdefault(run.id, dict.fromkeys(_STORED.selected_columns.keys()))
        merged.append(with_stored_fields(run, stored))
        from_a_log = stored["format"] not in (None, "misstep") and not stored["removed"]
        if run.format == "misstep" and from_a_log and (stored["label"] or stored["review"]):
            continue  # an export never overwrites a run that was labelled or corrected here
        saved[run.id] = replace(item, run=merged[-1])
        if stored["digest"] != item.digest:
            rows = changed[run.id] = item.rows or RunRows.of(run, Evidence(run.trajectory))
            label = run.label.model_dump_json() if run.label else stored["label"]
            stored |= {"digest": rows.document["digest"], "label": label, "reference": merged[-1].reference}
    if changed:
        _write_rows(connection, changed, saved, stored_by_id)
    update_runs(connection, {run_id: item.location.columns for run_id, item in saved.items()})
    summaries = Summaries(connection, stored_by_id)
    for run_id in changed:
        if saved_label := saved[run_id].run.label:
            summaries.set_label(run_id, saved_label)
    save_verdicts(connection, summaries, [(item.run.id, *pair) for item in new for pair in item.verdicts.items()])
    _replace_reread_runs(connection, [item.run for item in saved.values()])
    return merged


def _write_rows(
    connection: Connection, changed: dict[str, RunRows], saved: dict[str, RunToSave], stored: dict[str, Row]
) -> None:
    run_rows, document_rows = [], []
    for run_id, rows in changed.items():
        item, label = saved[run_id], stored[run_id]["label"]
        run_rows.append(rows.run | item.location.columns | {"succeeded": item.run.outcome == "succeeded" and not label})
        document_rows.append(rows.document | {"label": label, "reference": stored[run_id]["reference"]})
    upsert(connection, runs, run_rows)
    upsert(connection, documents, document_rows)
    for table in (turns, words):
        connection.execute(delete(table).where(table.c.run_id.in_(list(changed))))
    connection.execute(insert(turns), [row for rows in changed.values() for row in rows.turns])
    connection.execute(insert(words), [row for rows in changed.values() for row in rows.words])


def remove_runs(connection: Connection, run_ids: Sequence[str], with_corrections: bool) -> Removal:
    """A run whose corrections are kept loses its verdicts and leaves the lists, but keeps the steps they point to."""
    total = total_corrected = 0
    for batch in batches(list(dict.fromkeys(run_ids))):
        existing = select(runs.c.id).where(runs.c.id.in_(batch))
        found = set(connection.scalars(existing if with_corrections else existing.where(~runs.c.removed)))
        corrected = set(connection.scalars(select(corrections.c.run_id).where(corrections.c.run_id.in_(found))))
        kept = set() if with_corrections else corrected
        replaced = connection.scalars(select(runs.c.id).where(runs.c.replaced_by.in_(found - kept)))
        deleted = {*(found - kept), *replaced}
        for table in (verdicts, blames, scorecards, turns, words, corrections, documents):
            connection.execute(delete(table).where(table.c.run_id.in_(deleted)))
        connection.execute(delete(runs).where(runs.c.id.in_(deleted)))
        connection.execute(delete(verdicts).where(verdicts.c.run_id.in_(kept)))
        connection.execute(delete(blames).where(blames.c.run_id.in_(kept), blames.c.kind == "verdict"))
        connection.execute(update(runs).where(runs.c.id.in_(kept)).values(removed=True))
        Summaries(connection, kept).write()
        total, total_corrected = total + len(found), total_corrected + len(corrected)
    return Removal(total, total_corrected, with_corrections)


def save_verdicts(connection: Connection, summaries: Summaries, new: Sequence[tuple[str, str, Verdict]]) -> None:
    """Each is a run's id, a key and a verdict. A failure does not replace an answer that is stored under its key."""
    rows = []
    for run_id, key, verdict in new:
        earlier = find_verdict(connection, run_id, key) if verdict.status in ("error", "pending") else None
        verdict = earlier if earlier and earlier.status == "ok" else verdict
        row = {"run_id": run_id, "key": key, "variant": verdict.variant, "made_at": time.time()}
        rows.append(row | {"verdict": verdict.model_dump_json()})
        summaries.set_verdict(run_id, verdict)
    upsert(connection, verdicts, rows)
    summaries.write()


def find_verdict(connection: Connection, run_id: str, key: str) -> Verdict | None:
    text = connection.scalar(select(verdicts.c.verdict).where(verdicts.c.run_id == run_id, verdicts.c.key == key))
    return Verdict.model_validate_json(text) if text else None


def append_correction(connection: Connection, run_id: str, correction: Correction) -> int:
    """Returns its number. Corrections are only ever appended, and an undo is one too."""
    summaries = Summaries(connection, [run_id])
    added = insert(corrections).values(run_id=run_id, correction=correction.model_dump_json())
    number: int = connection.execute(added.returning(corrections.c.id)).scalar_one()
    is_undo = correction.call == "undo"
    current = Correction.current([*corrections_of(connection, run_id).values()]) if is_undo else correction
    summaries.set_correction(run_id, current)
    summaries.write()
    return number


def corrections_of(connection: Connection, run_id: str) -> dict[int, Correction]:
    """By number, oldest first."""
    rows = select(corrections.c.id, corrections.c.correction).where(corrections.c.run_id == run_id)
    return {n: Correction.model_validate_json(text) for n, text in connection.execute(rows.order_by(corrections.c.id))}


# When a log's run gets a new id, the new run replaces the old one, and links and corrections follow.


def replace_grown_runs(connection: Connection, old_ids: Sequence[str], new_ids: Sequence[str]) -> None:
    """For a log that was read while being written. The ids are of its runs, in order, before and after it changed."""
    remaining = set(new_ids)
    for old_id, new_id in zip(old_ids, new_ids, strict=False):
        if old_id not in remaining:
            old, new = _trajectory(connection, old_id), _trajectory(connection, new_id)
            if old and new and _is_prefix(old, new):
                _replace_run(connection, old, new)


def _replace_reread_runs(connection: Connection, read: Sequence[Run]) -> None:
    """For a log whose bytes are unchanged, but which a changed reader turns into a run with another id."""
    by_fingerprint = {run.fingerprint: run for run in read if run.fingerprint}
    same_bytes = select(runs.c.id, runs.c.fingerprint).where(runs.c.fingerprint.in_(list(by_fingerprint)))
    for old_id, fingerprint in connection.execute(same_bytes.where(runs.c.replaced_by.is_(None))).all():
        new = by_fingerprint[fingerprint].trajectory
        if old_id != new.id and (old := _trajectory(connection, old_id)):
            _replace_run(connection, old, new)


def _trajectory(connection: Connection, run_id: str) -> Trajectory | None:
    text = connection.scalar(select(documents.c.run).where(documents.c.run_id == run_id))
    return Run.model_validate_json(text).trajectory if text else None


def _is_prefix(old: Trajectory, new: Trajectory) -> bool:
    """The last step of `old` may have been cut off."""
    if old.task != new.task or len(old.steps) > len(new.steps):
        return False
    *done, (last, grown) = zip(old.steps, new.steps, strict=False)
    return grown.content.startswith(last.content) and all((a.agent, a.content) == (b.agent, b.content) for a, b in done)


def _replace_run(connection: Connection, old: Trajectory, new: Trajectory) -> None:
    """If a corrected step cannot be found in the new run, nothing moves and the old run stays in the list."""
    moved = [_move_correction(correction, old, new) for correction in corrections_of(connection, old.id).values()]
    if None in moved:
        return
    existing = corrections_of(connection, new.id).values()
    for correction in filter(None, moved):
        if all(correction.time > other.time for other in existing):
            append_correction(connection, new.id, correction)
    replaced = (runs.c.id == old.id) | (runs.c.replaced_by == old.id)
    connection.execute(update(runs).where(replaced).values(replaced_by=new.id))


def _move_correction(correction: Correction, old: Trajectory, new: Trajectory) -> Correction | None:
    """Each step becomes the nearest one in `new` that contains its text. None if the blamed step has no such match."""

    def find(index: int) -> int | None:
        text = old.steps[index].content.strip()
        matches = [step.index for step in new.steps if text and text in step.content]
        return min(matches, key=lambda other: abs(other - index), default=None)

    if correction.step is None:
        return correction
    if (step := find(correction.step)) is None:
        return None
    others = tuple(index for index in map(find, correction.other_steps) if index is not None)
    agent = correction.agent if correction.agent in new.speakers else new.steps[step].agent
    return correction.model_copy(update={"step": step, "agent": agent, "other_steps": others})
