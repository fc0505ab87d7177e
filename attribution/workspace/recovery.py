"""Reading corrections and edits from a damaged SQLite workspace of any format, row by row, without writing to it."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from attribution.core import STEPS, CauseEdit, Correction, Run, WorkspaceError, count, load_settings
from attribution.workspace.cause_upkeep import SavedEdits
from attribution.workspace.documents import run_from
from attribution.workspace.occurrences import Grade, transcript_of

_ERRORS = (sqlite3.DatabaseError, ValueError, TypeError)
_LONGEST_GAP = 5000
"""After this many unreadable row numbers, a table is taken to have ended."""


class Recovered(NamedTuple):
    runs: list[tuple[Run, Correction]]
    """Each corrected transcript once, with its current correction."""
    lost: list[str]
    """A sentence for each thing that could not be read."""


def read_damaged() -> Recovered:
    """From the workspace that the settings name."""
    with _recovery() as recovery:
        return recovery.result()


def read_damaged_edits() -> tuple[SavedEdits, bool]:
    """The edits of causes that can be read, and whether those are all."""
    with _recovery() as recovery:
        return recovery.edits()


@contextmanager
def _recovery() -> Iterator["_Recovery"]:
    settings = load_settings()
    if settings.database_url:
        raise WorkspaceError("The database at MISSTEP_DATABASE_URL is damaged. Restore it from a backup.")
    address = (settings.home.expanduser() / "workspace.db").absolute().as_uri()
    with closing(sqlite3.connect(f"{address}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA writable_schema = ON")  # so that SQLite uses what is left of a damaged schema
        yield _Recovery(connection)


class _Recovery:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._damaged: set[str] = set()
        """The tables of which some rows could not be read."""
        self._lost: list[str] = []

    def result(self) -> Recovered:
        rows = {row["id"]: dict(row) for row in self._rows("runs", "*")}
        listed = {transcript_of(key) for key, row in rows.items() if not row["replaced_by"]}
        replaced = set(map(transcript_of, rows)) - listed
        documents = defaultdict(list)
        for row in self._rows("documents", "run_id"):
            documents[transcript_of(str(row["run_id"]))].append((row["number"], row["run_id"]))
        parts = defaultdict(list)
        has_parts = self._connection.execute("PRAGMA table_info(parts)").fetchone()
        for row in self._rows("parts", "run_id, number AS place") if has_parts else ():
            parts[row["run_id"]].append((row["place"], row["number"]))
        found = []
        for transcript, correction in self._corrections().items():
            if transcript in replaced:
                continue
            stored = (self._run(number, rows.get(key, {}), parts[key]) for number, key in documents[transcript])
            if run := next((run for run in stored if run and run.id == transcript), None):
                found.append((run, correction))
            else:
                name = rows.get(transcript, {}).get("source", transcript)
                words = ": ".join(filter(None, [correction.summary, correction.reason]))
                self._lost.append(f"The run {name} could not be read. Its correction is: {words}")
        return Recovered(found, self._lost)

    def edits(self) -> tuple[SavedEdits, bool]:
        rows, edits = list(self._rows("cause_edits", "edit")), []
        for row in rows:
            with suppress(*_ERRORS):
                edits.append(CauseEdit.model_validate_json(row["edit"]))
        is_whole = len(edits) == len(rows) and not self._damaged
        reasons = {row["reason"]: row["cause"] for row in self._rows("cause_reasons", "reason, cause")}
        return SavedEdits.of(edits, map(dict, self._rows("causes", "*")), reasons), is_whole

    def _corrections(self) -> dict[str, Correction]:
        histories, unreadable = defaultdict(list), 0
        for row in self._rows("corrections", "run_id, correction"):
            try:
                histories[row["run_id"]].append(Correction.model_validate_json(row["correction"]))
            except _ERRORS:
                unreadable += 1
        current = {name: one for name, history in histories.items() if (one := Correction.current(history))}
        if not unreadable and "corrections" not in self._damaged:
            return current
        summarised = self._summarised()
        if "blames" not in self._damaged:  # it knows of the undos that were lost
            current = {name: one for name, one in current.items() if name in summarised}
        rebuilt = {name: one for name, one in summarised.items() if not _is_same_call(one, current.get(name))}
        self._lost.append("A part of the history of corrections could not be read.")
        if rebuilt:
            self._lost.append(
                f"For {count(len(rebuilt), 'run')}, the correction was taken from a summary, which has no author or "
                "time, and only the start of a long reason."
            )
        if "blames" in self._damaged:
            self._lost.append("Corrections may be missing. The command `.recover` of sqlite3 may find more.")
        return current | rebuilt

    def _summarised(self) -> dict[str, Correction]:
        """The current corrections as the table `blames` has them."""
        found = {}
        for row in self._rows("blames", "run_id, kind, status, step, agent, mode, reason, blame"):
            with suppress(*_ERRORS):
                if row["kind"] == "correction":
                    found[transcript_of(row["run_id"])] = Correction(
                        call="blame" if row["status"] == "ok" else row["status"],
                        **{name: row[name] for name in ("agent", "step", "mode")},
                        other_steps=json.loads(row["blame"]).get("others", ()),
                        reason=row["reason"] or "",
                        author="unknown",
                        time=datetime.now(UTC),
                    )
        return found

    def _run(self, number: int, row: dict[str, Any], parts: list[tuple[int, int]]) -> Run | None:
        """`parts` has the place of each part in the run, and the number of its row."""
        with suppress(*_ERRORS):
            stored = self._connection.execute("SELECT * FROM documents WHERE rowid = ?", [number]).fetchone()
            part = "SELECT steps FROM parts WHERE rowid = ?"
            texts = (self._connection.execute(part, [row_number]).fetchone() for _, row_number in sorted(parts))
            run = run_from(stored["run"], (STEPS.validate_json(text["steps"]) for text in texts))
            run = Grade.model_validate_json(row["grade"]).apply_to(run) if row.get("grade") else run
            return run.model_copy(update={name: stored[name] for name in ("symptom", "reference") if stored[name]})
        return None

    def _rows(self, table: str, columns: str) -> Iterator[sqlite3.Row]:
        """Every row that can be read, found by its number, so that no index is needed."""
        following = f"SELECT rowid AS number, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
        last = failures = 0
        while failures < _LONGEST_GAP:
            try:
                row = self._connection.execute(following, [last]).fetchone()
            except _ERRORS:
                self._damaged.add(table)
                last, failures = last + 1, failures + 1
                continue
            if row is None:
                return
            last, failures = max(row["number"], last + 1), 0
            yield row


def _is_same_call(one: Correction, other: Correction | None) -> bool:
    return other is not None and (one.call, one.step, one.mode) == (other.call, other.step, other.mode)
