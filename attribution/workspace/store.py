"""`Workspace`, through which everything stored is read and written."""

import os
import re
import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection, and_, func, or_, select, update

from attribution.core import Correction, Run, UsageError, Verdict, clean, digest, load_settings
from attribution.evidence import Evidence
from attribution.readers import FileRecord
from attribution.workspace import code_version, writes
from attribution.workspace.database import Database, batches, update_runs, upsert
from attribution.workspace.queries import REVIEWED, HistoryEntry, ListPosition, RunQuery, RunSummary
from attribution.workspace.statistics import RunStatistics
from attribution.workspace.summary_tables import Summaries, verdict_rank
from attribution.workspace.tables import answers, changes, corrections, documents, files, runs, verdicts

_URL = re.compile(r"\s*[\w+.:-]{2,}://")  # a scheme of one letter is a Windows drive

# A verdict ranks every step of its run, and the dashboard asks for it on each click.
_parse_verdict = lru_cache(maxsize=32)(Verdict.model_validate_json)


@dataclass(frozen=True)
class StoredResults:
    """What is stored of a run and need not be computed again."""

    digest: str = ""
    signals: str | None = None
    verdicts: dict[str, str] = field(default_factory=dict)
    """As JSON, by key."""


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
        self.answers = _StoredAnswers(self.database)

    def stamp(self) -> str:
        """A value that changes whenever a run, verdict or correction is written, by any process."""
        return str(self.database.value(select(changes.c.stamp)))

    # Runs

    def add_runs(self, new: Sequence[writes.RunToSave]) -> list[Run]:
        """Store or refresh runs, and return each with the symptom and label that the workspace already had."""
        with self._change() as connection:
            return writes.save_runs(connection, new)

    def remove(self, run_ids: Sequence[str], with_corrections: bool = False) -> writes.Removal:
        """Remove all of them or none. Corrections that are kept apply again when their run's log is next imported."""
        with self._change() as connection:
            return writes.remove_runs(connection, run_ids, with_corrections)

    def run(self, run_id: str) -> Run | None:
        with self.database.read() as connection:
            row = connection.execute(select(documents).where(documents.c.run_id == run_id)).mappings().first()
            return writes.with_stored_fields(Run.model_validate_json(row["run"]), dict(row)) if row else None

    def evidence(self, run: Run) -> Evidence:
        """It reuses the run's stored signals, unless the code that finds signals has changed since."""
        signals = select(documents.c.signals).where(documents.c.code_version == code_version.of_evidence())
        return Evidence(run.trajectory, self.database.value(signals.where(documents.c.run_id == run.id)))

    def stored_results(self, run_ids: Collection[str], variants: Collection[str]) -> dict[str, StoredResults]:
        """For those of the runs that are stored, with their verdicts of these variants."""
        stored = select(*documents.c["run_id", "digest", "signals"]).where(documents.c.run_id.in_(run_ids))
        results = {row.run_id: StoredResults(row.digest, row.signals) for row in self.database.rows(stored)}
        if results and variants:
            wanted = select(*verdicts.c["run_id", "key", "verdict"]).where(verdicts.c.variant.in_(variants))
            for run_id, key, text in self.database.rows(wanted.where(verdicts.c.run_id.in_(list(results)))):
                results[run_id].verdicts[key] = text
        return results

    def resolve_id(self, run_id: str) -> tuple[str, str] | None:
        """A run's id, or that of the run that replaced it, and a hash that changes when its log or label does."""
        latest_id = select(func.coalesce(runs.c.replaced_by, runs.c.id)).where(runs.c.id == clean(run_id))
        columns = select(*documents.c["run_id", "digest", "label", "reference"])
        rows = self.database.rows(columns.where(documents.c.run_id == latest_id.scalar_subquery()))
        return (rows[0].run_id, digest(*rows[0])) if rows else None

    def symptom(self, run_id: str) -> str | None:
        symptom: str | None = self.database.value(select(documents.c.symptom).where(documents.c.run_id == run_id))
        return symptom

    def set_symptom(self, run_id: str, symptom: str) -> None:
        with self._change() as connection:
            connection.execute(update(documents).where(documents.c.run_id == run_id).values(symptom=clean(symptom)))

    # Lists of runs

    def ids(self, query: RunQuery) -> list[str]:
        return self.database.column(select(runs.c.id).where(*query.conditions()).order_by(*query.order()))

    def runs(self, query: RunQuery) -> Iterator[tuple[Run, Correction | None]]:
        """Each run with its current correction, loaded one at a time."""
        for run_id in self.ids(query):
            if run := self.run(run_id):
                yield run, self.correction(run_id)

    def list_runs(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[RunSummary]:
        listed = select(*runs.c[tuple(RunSummary.model_fields)]).where(*query.conditions()).order_by(*query.order())
        with self.database.read() as connection:
            return [RunSummary(**row) for row in connection.execute(listed.offset(offset).limit(limit)).mappings()]

    def count_runs(self, query: RunQuery) -> int:
        return int(self.database.value(select(func.count()).select_from(runs).where(*query.conditions())))

    def position(self, query: RunQuery, run_id: str) -> ListPosition:
        """The run counts as listed even if the filter leaves it out, as when it has just been reviewed."""
        listed = (runs.c.id == run_id) | and_(*query.conditions())
        number = func.row_number().over(order_by=query.order()).label("number")
        ranked = select(runs.c.id, runs.c.review, number).where(listed).cte("ranked")
        here = select(ranked.c.number).where(ranked.c.id == run_id).scalar_subquery()
        unreviewed = select(ranked.c.id).where(ranked.c.review.is_(None), ranked.c.id != run_id)
        position = select(
            here,
            select(func.count()).select_from(ranked).scalar_subquery(),
            select(ranked.c.id).where(ranked.c.number == here - 1).scalar_subquery(),
            select(ranked.c.id).where(ranked.c.number == here + 1).scalar_subquery(),
            unreviewed.order_by(ranked.c.number < here, ranked.c.number).limit(1).scalar_subquery(),
        )
        return ListPosition(*self.database.rows(position)[0])

    def collections(self) -> list[str]:
        """The paths that were imported, the latest first."""
        listed = select(runs.c.collection).where(~runs.c.removed).group_by(runs.c.collection)
        return self.database.column(listed.order_by(func.max(runs.c.opened_at).desc()))

    def ids_from(self, path: str | Path) -> list[str]:
        """The runs that were last read from this file or below this folder, which need not exist any more."""
        real = clean(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
        prefixes = (real.rstrip(os.sep) + os.sep, real + "#")
        below = (func.substr(runs.c.path, 1, len(prefix)) == prefix for prefix in prefixes)
        found = select(runs.c.id).where(or_(runs.c.path == real, runs.c.collection == real, *below))
        return self.database.column(found.where(runs.c.replaced_by.is_(None)))

    def labelled_with_verdict(self, variant: str, limit: int) -> list[str]:
        """The ids, in order, of the runs that have a verdict of this variant, and a label or a correction."""
        with_verdict = select(verdicts.c.run_id).where(verdicts.c.variant == variant)
        labelled = select(runs.c.id).where(runs.c.id.in_(with_verdict), runs.c.labelled | REVIEWED)
        return self.database.column(labelled.order_by(runs.c.id).limit(limit))

    def statistics(self, query: RunQuery) -> RunStatistics:
        return RunStatistics(self.database, query)

    # Imported files

    def file_records(self, paths: Sequence[str], only_listed: bool) -> dict[str, FileRecord]:
        """What each file held when this code last read it. `only_listed` skips files with a removed or replaced run."""
        by_key, records = {digest(path): path for path in paths}, {}
        current = select(files.c.key, files.c.record).where(files.c.code_version == code_version.of_everything())
        with self.database.read() as connection:
            for keys in batches(list(by_key)):
                for key, text in connection.execute(current.where(files.c.key.in_(keys))):
                    records[by_key[key]] = FileRecord.model_validate_json(text)
        if not only_listed or not records:
            return records
        listed = set(self.database.column(select(runs.c.id).where(*RunQuery().conditions())))
        return {path: record for path, record in records.items() if listed.issuperset(record.runs)}

    def save_file_records(
        self, records: Mapping[str, FileRecord], earlier: Mapping[str, FileRecord], order: Sequence[tuple[str, str]]
    ) -> None:
        """Store the records of the files that were read, by path. Call it once their runs are stored.

        A run in a file's `earlier` record is replaced by the longer run that it has grown into. The runs in `order`,
        each an id and a collection, move to the top of the list in that order.
        """
        version, now = {"code_version": code_version.of_everything()}, time.time()
        rows = [{"key": digest(path), "record": record.model_dump_json()} | version for path, record in records.items()]
        moved = {run_id: writes.RunLocation(name, now, n).list_columns for n, (run_id, name) in enumerate(order)}
        with self._change() as connection:
            upsert(connection, files, rows)
            for path in records.keys() & earlier.keys():
                writes.replace_grown_runs(connection, earlier[path].runs, records[path].runs)
            update_runs(connection, moved)

    # Verdicts

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None:
        """`key` is a hash of all that shaped the verdict. Of a run's verdicts of one variant, the newest is shown."""
        with self._change() as connection:
            writes.save_verdicts(connection, Summaries(connection, [run_id]), [(run_id, key, verdict)])

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        with self.database.read() as connection:
            return writes.find_verdict(connection, run_id, key)

    def verdicts(self, run_id: str) -> dict[str, Verdict]:
        """The newest verdict of each variant, the most trusted first."""
        stored = select(verdicts.c.variant, verdicts.c.verdict).where(verdicts.c.run_id == run_id)
        with self.database.read() as connection:
            newest = {row.variant: row.verdict for row in connection.execute(stored.order_by(verdicts.c.made_at))}
            parsed = {variant: _parse_verdict(text) for variant, text in newest.items()}
        return dict(sorted(parsed.items(), key=lambda item: (verdict_rank(item[1]), item[0])))

    # Corrections

    def add_correction(self, run_id: str, correction: Correction) -> int:
        """Returns its number in the history."""
        with self._change() as connection:
            return writes.append_correction(connection, run_id, correction)

    def undo(self, run_id: str, number: int) -> None:
        """Take the current correction back by appending an entry, so that the one before it applies again."""
        with self._change() as connection:
            if not _is_current(writes.corrections_of(connection, run_id), number):
                raise UsageError("That correction has since been replaced or undone. See the history.")
            writes.append_correction(connection, run_id, Correction.undo())

    def corrections(self, run_id: str) -> list[Correction]:
        """Oldest first, undos included."""
        with self.database.read() as connection:
            return list(writes.corrections_of(connection, run_id).values())

    def correction(self, run_id: str) -> Correction | None:
        """The current one: the latest that was not undone."""
        return Correction.current(self.corrections(run_id))

    def history(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[HistoryEntry]:
        """The corrections of these runs, newest first."""
        page = select(corrections.c.id, runs.c.id, runs.c.source).join(runs).where(*query.conditions())
        with self.database.read() as connection:
            rows = connection.execute(page.order_by(corrections.c.id.desc()).offset(offset).limit(limit)).all()
            histories = {run_id: writes.corrections_of(connection, run_id) for run_id in {row[1] for row in rows}}
        entries = []
        for number, run_id, source in rows:
            history = histories[run_id]
            before = [correction for earlier, correction in history.items() if earlier < number]
            undone = Correction.current(before) if history[number].call == "undo" else None
            entries.append(HistoryEntry(number, run_id, source, history[number], _is_current(history, number), undone))
        return entries

    def count_history(self, query: RunQuery) -> int:
        return int(self.database.value(select(func.count()).join_from(corrections, runs).where(*query.conditions())))

    @contextmanager
    def _change(self) -> Iterator[Connection]:
        """A transaction that also changes the `stamp`."""
        with self.database.write() as connection:
            connection.execute(update(changes), {"stamp": secrets.token_hex(8)})
            yield connection


class _StoredAnswers:
    """The `AnswerCache` of a workspace: a model's answers, by the key of their question."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, keys: Collection[str]) -> dict[str, str]:
        return dict(self._database.rows(select(answers.c.key, answers.c.answer).where(answers.c.key.in_(list(keys)))))

    def put(self, new: Mapping[str, str], /) -> None:
        rows = [{"key": key, "answer": answer, "made_at": time.time()} for key, answer in new.items()]
        with self._database.write() as connection:
            upsert(connection, answers, rows)


def _is_current(history: Mapping[int, Correction], number: int) -> bool:
    return number in history and history[number] is Correction.current(list(history.values()))
