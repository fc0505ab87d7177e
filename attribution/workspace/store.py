"""The workspace: runs, verdicts, cached answers and corrections that outlive the process."""

import os
import re
import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection, delete, func, insert, or_, select, update

from attribution.core import Correction, Run, UsageError, Verdict, clean, count, digest, load_settings
from attribution.evidence import Evidence
from attribution.readers import FileRecord
from attribution.workspace import code_version, queries, writes
from attribution.workspace.corrections import (
    HistoryEntry,
    append_correction,
    corrections_of,
    count_entries,
    link_grown,
    list_entries,
    standing_number,
)
from attribution.workspace.database import Database, put, slices, update_runs
from attribution.workspace.queries import ListPosition, RunQuery, RunSummary
from attribution.workspace.statistics import RunStatistics
from attribution.workspace.summaries import Summaries, standing
from attribution.workspace.tables import (
    answers,
    blames,
    changes,
    corrections,
    documents,
    files,
    runs,
    scorecards,
    turns,
    verdicts,
    words,
)
from attribution.workspace.writes import RunLocation, RunToSave, StoredResults

_URL = re.compile(r"\s*[\w+.:-]{2,}://")  # a scheme of one letter is a Windows drive


class Answers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, keys: Collection[str]) -> dict[str, str]:
        with self._database.read() as connection:
            rows = connection.execute(select(answers).where(answers.c.key.in_(list(keys))))
            return {row.key: row.answer for row in rows}

    def put(self, new: Mapping[str, str], /) -> None:
        rows = [{"key": key, "answer": answer, "made_at": time.time()} for key, answer in new.items()]
        with self._database.write() as connection:
            connection.execute(delete(answers).where(answers.c.key.in_(list(new))))
            connection.execute(insert(answers), rows)


# Taking runs out of the workspace. Their logs are never touched.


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


# The workspace: runs, verdicts and corrections that outlive the process.


class Workspace:
    """Safe to share between threads, and to open from several processes at once."""

    def __init__(self, location: str | Path | None = None) -> None:
        """`location` is a folder, which holds an SQLite file, or a PostgreSQL URL. By default the settings name it."""
        settings = load_settings()
        if isinstance(location, str) and _URL.match(location):
            home, url = settings.home, location
        elif location or not settings.database_url:
            home, url = Path(location or settings.home), None
        else:
            home, url = settings.home, settings.database_url.get_secret_value()
        self.home = home.expanduser()
        """The folder of the trained models."""
        self.database = Database(self.home, url, "the workspace's URL" if location else "MISSTEP_DATABASE_URL")
        self.answers = Answers(self.database)

    def stamp(self) -> str:
        """It changes whenever a run, verdict or correction is written, by any process."""
        with self.database.read() as connection:
            return str(connection.execute(select(changes.c.stamp)).scalar_one())

    def add_runs(self, arrivals: Sequence[RunToSave]) -> list[Run]:
        """Store or refresh runs, and return each with the symptom and label that the workspace already had."""
        with self.change() as connection:
            return writes.save_runs(connection, arrivals)

    def recall(self, run_ids: Collection[str], variants: Collection[str]) -> dict[str, StoredResults]:
        with self.database.read() as connection:
            return writes.recall(connection, run_ids, variants)

    def file_records(self, paths: Sequence[str], only_listed: bool) -> dict[str, FileRecord]:
        """What came of each file when this code last read it. `only_listed` skips a file with a run that is not."""
        by_key = {digest(path): path for path in paths}
        current = select(files.c.key, files.c.receipt).where(files.c.edition == code_version.of_everything())
        with self.database.read() as connection:
            rows = [
                row for keys in slices(list(by_key)) for row in connection.execute(current.where(files.c.key.in_(keys)))
            ]
            records = {by_key[key]: FileRecord.model_validate_json(text) for key, text in rows}
            if not only_listed or not records:
                return records
            listed = set(connection.scalars(select(runs.c.id).where(*RunQuery().conditions())))
        return {path: record for path, record in records.items() if listed.issuperset(record.runs)}

    def save_file_records(
        self, records: Mapping[str, FileRecord], earlier: Mapping[str, FileRecord], order: Sequence[tuple[str, str]]
    ) -> None:
        """Store the records of the files that were read, by path. Call it once their runs are stored.

        A run in a file's `earlier` record is replaced by the longer run that it has grown into. The runs in `order`,
        each an id and a collection, move to the top of the list in that order.
        """
        version, now = code_version.of_everything(), time.time()
        rows = [
            {"key": digest(path), "edition": version, "receipt": r.model_dump_json()} for path, r in records.items()
        ]
        places = {run_id: RunLocation(name, now, position).place for position, (run_id, name) in enumerate(order)}
        with self.change() as connection:
            put(connection, files, rows)
            for path in records.keys() & earlier.keys():
                link_grown(connection, earlier[path].runs, records[path].runs)
            update_runs(connection, places)

    def labelled_with_verdict(self, variant: str, limit: int) -> list[str]:
        """The ids, in order, of the runs that have a verdict of this variant, and a label or a correction."""
        judged = select(verdicts.c.run_id).where(verdicts.c.variant == variant)
        labelled = select(runs.c.id).where(runs.c.id.in_(judged), runs.c.labelled | runs.c.review.is_not(None))
        with self.database.read() as connection:
            return list(connection.scalars(labelled.order_by(runs.c.id).limit(limit)))

    def remove(self, run_ids: Sequence[str], with_corrections: bool = False) -> Removal:
        """All of them or none. Corrections that are kept stand again when their run's log is opened."""
        with self.change() as connection:
            return remove(connection, run_ids, with_corrections)

    def run(self, run_id: str) -> Run | None:
        with self.database.read() as connection:
            row = connection.execute(select(documents).where(documents.c.run_id == run_id)).first()
            if row is None:
                return None
            return writes.as_held(Run.model_validate_json(row.run), row.label, row.reference, row.symptom)

    def evidence(self, run: Run) -> Evidence:
        """With the signals that were kept when the run was stored, if this release would find the same."""
        kept = select(documents.c.signals).where(documents.c.edition == code_version.of_evidence())
        with self.database.read() as connection:
            return Evidence(run.trajectory, connection.scalar(kept.where(documents.c.run_id == run.id)))

    def runs(self, query: RunQuery) -> Iterator[tuple[Run, Correction | None]]:
        """Each run with the correction that stands, loaded one at a time."""
        for run_id in self.ids(query):
            if run := self.run(run_id):
                yield run, self.correction(run_id)

    def current(self, run_id: str) -> tuple[str, str] | None:
        """The id that a run goes by now, and a stamp that changes whenever `run` would return something else."""
        with self.database.read() as connection:
            newer = select(func.coalesce(runs.c.replaced_by, runs.c.id)).where(runs.c.id == clean(run_id))
            columns = select(documents.c.run_id, documents.c.digest, documents.c.label, documents.c.reference)
            row = connection.execute(columns.where(documents.c.run_id == newer.scalar_subquery())).first()
        return (row.run_id, digest(*row)) if row else None

    def symptom(self, run_id: str) -> str | None:
        with self.database.read() as connection:
            return connection.execute(select(documents.c.symptom).where(documents.c.run_id == run_id)).scalar()

    def set_symptom(self, run_id: str, symptom: str) -> None:
        with self.change() as connection:
            connection.execute(update(documents).where(documents.c.run_id == run_id).values(symptom=clean(symptom)))

    def ids(self, query: RunQuery) -> list[str]:
        with self.database.read() as connection:
            return list(connection.scalars(select(runs.c.id).where(*query.conditions()).order_by(*query.order())))

    def list_runs(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[RunSummary]:
        with self.database.read() as connection:
            return queries.list_runs(connection, query, offset, limit)

    def count_runs(self, query: RunQuery) -> int:
        with self.database.read() as connection:
            return queries.count_runs(connection, query)

    def place(self, query: RunQuery, run_id: str) -> ListPosition:
        with self.database.read() as connection:
            return queries.find_place(connection, query, run_id)

    def collections(self) -> list[str]:
        """The paths that were opened, the latest first."""
        listed = select(runs.c.collection).where(~runs.c.removed)
        latest = listed.group_by(runs.c.collection).order_by(func.max(runs.c.opened_at).desc())
        with self.database.read() as connection:
            return list(connection.execute(latest).scalars())

    def ids_from(self, path: str | Path) -> list[str]:
        """The runs that were last read from this file or below this folder, which need not exist any more."""
        real = clean(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
        starts = (real.rstrip(os.sep) + os.sep, real + "#")
        below = (func.substr(runs.c.path, 1, len(start)) == start for start in starts)
        found = select(runs.c.id).where(or_(runs.c.path == real, runs.c.collection == real, *below))
        with self.database.read() as connection:
            return list(connection.scalars(found.where(runs.c.replaced_by.is_(None))))

    def survey(self, query: RunQuery) -> RunStatistics:
        return RunStatistics(self.database, query)

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None:
        """`key` stands for all that shaped the verdict. Of those with one variant, the newest is shown."""
        with self.change() as connection:
            writes.save_verdicts(connection, Summaries(connection, [run_id]), [(run_id, key, verdict)])

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        with self.database.read() as connection:
            return writes.find_verdict(connection, run_id, key)

    def verdicts(self, run_id: str) -> dict[str, Verdict]:
        """The newest verdict of each variant, the leading one first."""
        stored = select(verdicts.c.variant, verdicts.c.verdict).where(verdicts.c.run_id == run_id)
        with self.database.read() as connection:
            newest = {row.variant: row.verdict for row in connection.execute(stored.order_by(verdicts.c.made_at))}
            found = {variant: _parsed(text) for variant, text in newest.items()}
        return dict(sorted(found.items(), key=lambda item: (standing(item[1]), item[0])))

    def add_correction(self, run_id: str, correction: Correction) -> int:
        """Returns its number in the history."""
        with self.change() as connection:
            return append_correction(connection, run_id, correction)

    def undo(self, run_id: str, number: int) -> None:
        """Take a correction back by adding an entry, so that the one before it stands again."""
        with self.change() as connection:
            if standing_number(corrections_of(connection, run_id)) != number:
                raise UsageError("That correction has since been replaced or undone. See the history.")
            append_correction(connection, run_id, Correction.undo())

    def corrections(self, run_id: str) -> list[Correction]:
        """Oldest first, undos included."""
        with self.database.read() as connection:
            return list(corrections_of(connection, run_id).values())

    def correction(self, run_id: str) -> Correction | None:
        """The one that stands."""
        return Correction.standing(self.corrections(run_id))

    def history(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[HistoryEntry]:
        """Newest first."""
        with self.database.read() as connection:
            return list_entries(connection, query, offset, limit)

    def count_history(self, query: RunQuery) -> int:
        with self.database.read() as connection:
            return count_entries(connection, query)

    @contextmanager
    def change(self) -> Iterator[Connection]:
        """A transaction that changes the stamp."""
        with self.database.write() as connection:
            connection.execute(update(changes), {"stamp": secrets.token_hex(8)})
            yield connection


@lru_cache(maxsize=32)
def _parsed(text: str) -> Verdict:
    """A verdict ranks every step of its run, and the dashboard asks for it on each click."""
    return Verdict.model_validate_json(text)
