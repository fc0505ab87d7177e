"""Saving and removing runs and verdicts, within a transaction that the caller holds."""

import json
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, insert, select, update

from attribution.core import Run, RunUsage, Verdict, count, digest, one_line
from attribution.evidence import Evidence
from attribution.workspace import code_version
from attribution.workspace.cause_assignment import sighting_rows
from attribution.workspace.correction_history import (
    corrected_among,
    current_correction,
    merge_corrections,
    show_correction,
)
from attribution.workspace.database import Row, batches, update_runs, upsert
from attribution.workspace.documents import delete_parts, document_of, hand_over_parts, is_long, write_parts
from attribution.workspace.occurrences import Match, Occurrence, RunLocation, StoredRun, match_runs, transcript_of
from attribution.workspace.replacement import Replacement, delete_contents
from attribution.workspace.summary_tables import Outline, Summaries, int32
from attribution.workspace.tables import (
    blames,
    corrections,
    documents,
    removals,
    runs,
    sightings,
    turns,
    verdicts,
)

_OF_OCCURRENCE = "transcript source format fingerprint path file task source_id experiment named_by grade"


@dataclass(frozen=True)
class RunRows:
    """A run's rows in four tables, as far as they come from its steps. Making them is slow, so workers do it."""

    run: Row
    document: Row
    turns: list[Row]
    sightings: list[Row]

    @classmethod
    def of(cls, run: Run, evidence: Evidence) -> "RunRows":
        step_counts = Counter(step.agent for step in run.steps)
        summary = {
            "agents": json.dumps(run.trajectory.agents),
            "steps": len(run.steps),
            "ending": evidence.ending.kind,
            "warnings": len(run.warnings),
            "unindexed": True,
        }
        document = {
            "digest": digest_of(run),
            "code_version": code_version.of_evidence(),
            "outline": Outline.of(evidence).model_dump_json(),
            "signals": evidence.signals_json(),
            "run": document_of(run),
        }
        turn_rows = [{"agent": agent, "steps": steps} for agent, steps in step_counts.items()]
        return cls(summary, document, turn_rows, sighting_rows(run, evidence))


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


def digest_of(run: Run) -> str:
    """A hash of all of a run. It also changes with the code, so that a newer release makes the run's rows again.

    The fingerprint is left out, as it changes for all the runs of a file when that gets one more.
    """
    return digest(
        code_version.of_everything(), run.model_dump_json(exclude={"trajectory", "fingerprint"}), run.trajectory.digest
    )


def save_runs(connection: Connection, new: Sequence[RunToSave]) -> list[StoredRun]:
    """Store or refresh runs, each in place of the earlier readings of its log."""
    matches = match_runs(connection, [(item.run, item.location) for item in new])
    saved = {match.new.id: (item, match) for item, match in zip(new, matches, strict=True) if match.is_saved}
    replacements = [pair for item, match in saved.values() for pair in _retire_earlier(connection, item.run, match)]
    stored = [match.new.apply_to(item.run) for item, match in zip(new, matches, strict=True)]
    by_key = {run.key: run for run in stored}
    before = {match.new.id: match.stored for match in reversed(matches)}
    changed = {key: item for key, (item, match) in saved.items() if _has_changed(item, match.new, before[key])}
    rows = {key: item.rows or RunRows.of(item.run, Evidence(item.run.trajectory)) for key, item in changed.items()}
    columns = {key: _columns(by_key[key], match.new, item.location) for key, (item, match) in saved.items()}
    upsert(connection, runs, [{"id": key} | rows[key].run | columns[key] for key in changed])
    update_runs(connection, {key: columns[key] for key in saved if key not in changed})
    _write_parts(connection, {key: item.run for key, item in changed.items()}, replacements)
    _write_contents(connection, rows, {key: saved[key][1].new for key in changed})
    connection.execute(
        delete(removals).where(removals.c.collection.in_({digest(one["collection"]) for one in columns.values()}))
    )

    judged = [(match.new.id, item) for item, match in zip(new, matches, strict=True) if not match.new.replaced_by]
    summaries = Summaries(connection, {key for key, _ in judged})
    corrected = corrected_among(connection, {transcript_of(key) for key in changed})
    for key in changed:
        if label := by_key[key].label:
            summaries.set_label(key, label)
        if transcript_of(key) in corrected:
            summaries.set_correction(key, current_correction(connection, transcript_of(key)))
    made = [(key, *pair) for key, item in judged for pair in item.verdicts.items()]
    save_verdicts(connection, summaries, _paid_verdicts(connection, [key for key in saved if not before[key]]) + made)
    for occurrence, replacement in replacements:
        merge_corrections(connection, occurrence.transcript, replacement.history)
    return stored


def _retire_earlier(connection: Connection, run: Run, match: Match) -> list[tuple[Occurrence, Replacement]]:
    new, retired = match.new, []
    for old in match.earlier:
        if new.agrees_with(old) and (replacement := Replacement.find(connection, old, new, run)):
            replacement.retire(connection, new)
            new.keep_from(old)
            new.label, new.reference = new.label or replacement.label, new.reference or old.reference
            new.symptom = old.symptom if new.symptom is None else new.symptom
            retired.append((new, replacement))
    return retired


def _has_changed(item: RunToSave, new: Occurrence, old: Occurrence | None) -> bool:
    kept = (item.digest, new.label, new.reference, new.symptom)
    return not old or kept != (old.digest, old.label, old.reference, old.symptom)


def _columns(run: StoredRun, occurrence: Occurrence, location: RunLocation) -> Row:
    """Those of `runs` that can change while the steps do not. A run that was removed or replaced is listed again."""
    failed, usage = run.failed_checks, run.usage or RunUsage()
    first = ": ".join(filter(None, [failed[0].name, failed[0].message])) if failed else None
    return {
        **{name: getattr(occurrence, name) for name in _OF_OCCURRENCE.split()},
        **location.list_columns,
        "replaced_by": None,
        "step_map": None,
        "removed": False,
        "task_key": digest(run.trajectory.task_key),
        "task_id": run.task_id,
        "trial": int32(run.trial),
        "outcome": run.outcome,
        "succeeded": run.outcome == "succeeded" and not run.label,
        "score": run.score,
        "failed_checks": len(failed),
        "first_failed_check": first and one_line(first, 300),
        "tokens": usage.tokens and min(usage.tokens, sys.maxsize),
        "cost": usage.cost,
        "seconds": usage.seconds,
    }


def _write_parts(
    connection: Connection, changed: dict[str, Run], replacements: Sequence[tuple[Occurrence, Replacement]]
) -> None:
    """This also deletes what the changed and the replaced runs had in `parts` and `words`, and no longer need."""
    long = {key: run for key, run in changed.items() if is_long(run)}
    for key, old in {new.id: replacement.old.id for new, replacement in replacements if new.id in long}.items():
        delete_parts(connection, [key])
        hand_over_parts(connection, old, key)
    delete_parts(connection, [*changed.keys() - long, *(replacement.old.id for _, replacement in replacements)])
    for key, run in long.items():
        write_parts(connection, key, run.trajectory)


def _write_contents(connection: Connection, rows: dict[str, RunRows], occurrences: dict[str, Occurrence]) -> None:
    if not rows:
        return
    for table in (turns, sightings, documents):  # deleted first, so that the new text takes the room of the old
        connection.execute(delete(table).where(table.c.run_id.in_(list(rows))))
    kept = {
        key: {"label": one.label, "reference": one.reference, "symptom": one.symptom}
        for key, one in occurrences.items()
    }
    connection.execute(insert(documents), [{"run_id": key} | one.document | kept[key] for key, one in rows.items()])
    connection.execute(insert(turns), [{"run_id": key} | row for key, one in rows.items() for row in one.turns])
    if sighted := [{"run_id": key} | row for key, one in rows.items() for row in one.sightings]:
        connection.execute(insert(sightings), sighted)


def _paid_verdicts(connection: Connection, keys: Sequence[str]) -> list[tuple[str, str, Verdict]]:
    """For new occurrences, a model's verdicts on the others of their transcript, unless it saw a reference."""
    later = [key for key in keys if key != transcript_of(key)]
    if not later:
        return []
    stored = select(runs.c.transcript, verdicts.c.key, verdicts.c.verdict).join(verdicts).order_by(verdicts.c.made_at)
    found = connection.execute(stored.where(runs.c.transcript.in_(set(map(transcript_of, later)))))
    parsed = {(transcript, key): Verdict.model_validate_json(text) for transcript, key, text in found}
    paid = [(*names, one) for names, one in parsed.items() if one.usage.calls and not one.with_reference]
    return [(new, key, verdict) for transcript, key, verdict in paid for new in later if new.startswith(transcript)]


def remove_runs(connection: Connection, keys: Sequence[str], with_corrections: bool) -> Removal:
    """Where corrections are kept, their transcript's last occurrence leaves the lists but keeps the steps they name."""
    total = total_corrected = 0
    for batch in batches(list(dict.fromkeys(keys))):
        existing = select(runs.c.id, runs.c.collection).where(runs.c.id.in_(batch), runs.c.replaced_by.is_(None))
        found = dict(connection.execute(existing if with_corrections else existing.where(~runs.c.removed)).all())
        corrected = corrected_among(connection, set(map(transcript_of, found)))
        others = select(runs.c.transcript).where(runs.c.transcript.in_(corrected), runs.c.id.not_in(found))
        staying = set(connection.scalars(others.where(runs.c.replaced_by.is_(None))))
        last = {transcript_of(key): key for key in sorted(found, reverse=True)}
        kept = set() if with_corrections else {last[transcript] for transcript in corrected - staying}
        _delete_runs(connection, found.keys() - kept)
        connection.execute(delete(verdicts).where(verdicts.c.run_id.in_(kept)))
        connection.execute(delete(blames).where(blames.c.run_id.in_(kept), blames.c.kind == "verdict"))
        connection.execute(update(runs).where(runs.c.id.in_(kept)).values(removed=True))
        Summaries(connection, kept).write()
        for transcript in staying if with_corrections else ():
            connection.execute(delete(corrections).where(corrections.c.transcript == transcript))
            show_correction(connection, transcript, None)
        upsert(
            connection, removals, [{"collection": digest(name), "removed_at": time.time()} for name in found.values()]
        )
        total += len(found)
        total_corrected += sum(transcript_of(key) in corrected for key in found)
    return Removal(total, total_corrected, with_corrections)


def _delete_runs(connection: Connection, keys: set[str]) -> None:
    """With the runs that they replaced, and the corrections of the transcripts that have no occurrence left."""
    replaced = connection.scalars(select(runs.c.id).where(runs.c.replaced_by.in_(keys)))
    for batch in batches([*keys, *replaced]):
        delete_contents(connection, batch)
        delete_parts(connection, batch)
        connection.execute(delete(runs).where(runs.c.id.in_(batch)))
        unused = ~select(runs.c.id).where(runs.c.transcript == corrections.c.transcript).exists()
        transcripts = set(map(transcript_of, batch))
        connection.execute(delete(corrections).where(corrections.c.transcript.in_(transcripts), unused))


def save_verdicts(connection: Connection, summaries: Summaries, new: Sequence[tuple[str, str, Verdict]]) -> None:
    """Each is a run's key, a verdict's key and the verdict. A failure never hides an answer of its variant."""
    rows = []
    for run_id, key, verdict in new:
        if verdict.status in ("error", "pending") and _has_answer(connection, run_id, verdict.variant):
            continue
        row = {"run_id": run_id, "key": key, "variant": verdict.variant, "made_at": time.time()}
        rows.append(row | {"verdict": verdict.model_dump_json()})
        summaries.set_verdict(run_id, verdict)
    upsert(connection, verdicts, rows)
    summaries.write()


def _has_answer(connection: Connection, run_id: str, variant: str) -> bool:
    shown = select(blames.c.status).filter_by(run_id=run_id, kind="verdict", variant=variant)
    return connection.scalar(shown) in ("ok", "abstained")
