"""`Workspace`, through which everything stored is read and written."""

import os
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, and_, bindparam, case, func, or_, select, update

from attribution.core import Correction, Run, UsageError, Verdict, clean, digest, load_settings
from attribution.evidence import Evidence
from attribution.readers import FileRecord
from attribution.workspace import code_version, correction_history, replacement, writes
from attribution.workspace.cause_assignment import forget_causes
from attribution.workspace.cause_upkeep import CauseUpkeep
from attribution.workspace.causes import CauseStore
from attribution.workspace.correction_history import corrections_of
from attribution.workspace.database import Database, batches, update_runs, upsert
from attribution.workspace.documents import load_run
from attribution.workspace.occurrences import Occurrence, RunLocation, StoredRun, match_runs, transcript_of
from attribution.workspace.queries import REVIEWED, HistoryEntry, ListPosition, RunQuery, RunSummary, RunTotals
from attribution.workspace.search import update_index
from attribution.workspace.statistics import RunStatistics
from attribution.workspace.summary_tables import Outline, Summaries, verdict_rank
from attribution.workspace.tables import answers, changes, corrections, documents, files, removals, runs, verdicts

_URL = re.compile(r"\s*[\w+.:-]{2,}://")  # a scheme of one letter is a Windows drive
_SUCCESSOR = select(func.coalesce(runs.c.replaced_by, runs.c.id)).where(runs.c.id == bindparam("key"))
_SIBLING = select(func.min(runs.c.id)).filter_by(transcript=bindparam("transcript"), replaced_by=None)
_CURRENT = select(func.coalesce(_SUCCESSOR.scalar_subquery(), _SIBLING.scalar_subquery()))
_EVIDENCE = select(*documents.c["digest", "signals", "outline"]).filter_by(
    run_id=bindparam("key"), code_version=bindparam("code")
)
_ANY_CORRECTION = select(corrections.c.id).limit(1)

# A verdict ranks every step of its run, and the dashboard asks for it on each click.
_parse_verdict = lru_cache(maxsize=32)(Verdict.model_validate_json)


@dataclass(frozen=True)
class StoredResults:
    """What is stored of a run and need not be computed again."""

    run: StoredRun
    """The run as it will be stored."""
    digest: str | None = None
    signals: str | None = None
    verdicts: dict[str, str] = field(default_factory=dict)
    """As JSON, by key."""


class Workspace:
    """Safe to share between threads, and to open from several processes at once.

    Runs are named by the keys of their occurrences. A run's id is the key of its first.
    """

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
        self.causes = CauseStore(self.database, self._change)
        self.cause_upkeep = CauseUpkeep(self.database, self._change)

    def stamp(self) -> str:
        """A value that changes whenever a run, verdict, correction or edit is written, by any process."""
        return str(self.database.value(select(changes.c.stamp)))

    # Runs

    def add_runs(self, new: Sequence[writes.RunToSave]) -> list[StoredRun]:
        """Store or refresh runs, and return each with its key and what the workspace already had for it."""
        with self._change() as connection:
            return writes.save_runs(connection, new)

    def remove(self, keys: Sequence[str], with_corrections: bool = False) -> writes.Removal:
        """Remove all of them or none. Kept corrections and moves apply again when their run's log is next imported."""
        with self._change() as connection:
            removal = writes.remove_runs(connection, keys, with_corrections)
            forget_causes(connection, set(map(transcript_of, keys)) if with_corrections else ())
            return removal

    def had_removal(self, collection: str) -> bool:
        """Whether a run of this collection was removed, and none has been imported into it since."""
        return bool(self.database.rows(select(removals).filter_by(collection=digest(clean(collection)))))

    def run(self, key: str) -> StoredRun | None:
        """The run, or the one that replaced it."""
        with self.database.read() as connection:
            for _ in range(2):  # it can be replaced between the two reads
                for found in Occurrence.with_key(connection, _current_key(connection, key)):
                    if run := load_run(connection, found.id):
                        return found.apply_to(run)
            return None

    def evidence(self, run: Run) -> Evidence:
        """It reuses the stored signals and ending, unless the run or the code that finds them has changed since."""
        is_stored = isinstance(run, StoredRun)
        which = {"key": run.key if isinstance(run, StoredRun) else run.id, "code": code_version.of_evidence()}
        with self.database.read() as connection:
            stored = connection.execute(_EVIDENCE, which).first()
        if stored and (is_stored or stored.digest == writes.digest_of(run)):
            _, signals, outline = stored
            evidence = Evidence(run.trajectory, signals)
            evidence.ending = Outline.model_validate_json(outline).ending or evidence.ending
            return evidence
        return Evidence(run.trajectory)

    def stored_results(self, read: Sequence[tuple[Run, RunLocation]], variants: Collection[str]) -> list[StoredResults]:
        """For each run that was just read, with its verdicts of these variants."""
        with self.database.read() as connection:
            matches = match_runs(connection, read)
            keys = [match.new.id for match in matches if match.stored]
            stored = select(*documents.c["run_id", "digest", "signals"]).where(documents.c.run_id.in_(keys))
            found = {key: (text_hash, signals) for key, text_hash, signals in connection.execute(stored)}
            by_run: dict[str, dict[str, str]] = defaultdict(dict)
            wanted = select(*verdicts.c["run_id", "key", "verdict"]).where(verdicts.c.variant.in_(variants))
            for run_key, key, text in connection.execute(wanted.where(verdicts.c.run_id.in_(keys))):
                by_run[run_key][key] = text
        merged = [match.new.apply_to(run) for (run, _), match in zip(read, matches, strict=True)]
        return [StoredResults(run, *found.get(run.key, (None, None)), by_run[run.key]) for run in merged]

    def renamed_systems(
        self, read: Sequence[tuple[Run, RunLocation]], read_for: Mapping[str, str]
    ) -> set[tuple[str, str]]:
        """The old and new name of each system that format 1 named otherwise in these runs' files."""
        with self.database.read() as connection:
            earlier = replacement.format_1_readings(connection, read, read_for)
        return {(old.system, run.system) for key, run in earlier if (old := self.run(key)) and old.system != run.system}

    def resolve_id(self, key: str) -> tuple[str, str] | None:
        """A run's key, or that of the run that replaced it, and a hash that changes when the run does."""
        columns = select(*documents.c["run_id", "digest", "label", "reference"], runs.c.experiment, runs.c.grade)
        rows = self.database.rows(columns.join(runs).where(runs.c.id == self._current(key)))
        return (rows[0].run_id, digest(*rows[0])) if rows else None

    def keys_of(self, name: str) -> list[str]:
        """Every occurrence of a run's id, or else the one that a key or an old link leads to."""
        occurrences = select(runs.c.id).filter_by(transcript=clean(name), replaced_by=None)
        found = self.database.column(occurrences.order_by(func.length(runs.c.id), runs.c.id))
        return found or list(filter(None, [self._current(name)]))

    def symptom(self, key: str) -> str | None:
        stored = select(documents.c.symptom).where(documents.c.run_id == self._current(key))
        symptom: str | None = self.database.value(stored)
        return symptom

    def set_symptom(self, key: str, symptom: str) -> None:
        """It is the transcript's, so every occurrence gets it."""
        with self._change() as connection:
            transcript = transcript_of(_current_key(connection, key) or "")
            of_transcript = documents.c.run_id.in_(select(runs.c.id).filter_by(transcript=transcript))
            connection.execute(update(documents).where(of_transcript).values(symptom=clean(symptom)))

    # Lists of runs

    def ids(self, query: RunQuery) -> list[str]:
        return self.database.column(query.select_in(self.database, runs.c.id))

    def runs(self, query: RunQuery) -> Iterator[tuple[StoredRun, Correction | None]]:
        """Each run with its current correction, loaded one at a time."""
        for run_id in self.ids(query):
            if run := self.run(run_id):
                yield run, self.correction(run.key)

    def list_runs(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[RunSummary]:
        listed = query.select_in(self.database, *runs.c[tuple(RunSummary.model_fields)])
        with self.database.read() as connection:
            return [RunSummary(**row) for row in connection.execute(listed.offset(offset).limit(limit)).mappings()]

    def count_runs(self, query: RunQuery) -> int:
        return query.count_in(self.database)

    def totals(self, query: RunQuery) -> RunTotals:
        counts = [func.count(case((runs.c.outcome == name, 1))) for name in ("succeeded", "failed", "unknown")]
        sums = map(func.sum, runs.c["tokens", "cost", "seconds"])
        [(succeeded, failed, unknown, tokens, cost, seconds)] = self.database.rows(
            select(*counts, *sums).where(*query.conditions_in(self.database))
        )
        return RunTotals(succeeded, failed, unknown, None if tokens is None else int(tokens), cost, seconds)

    def other_trials(self, key: str, same_experiment: bool = True, limit: int = 50) -> list[RunSummary]:
        """The other runs of a run's task."""
        for task_key, experiment in self.database.rows(select(runs.c.task_key, runs.c.experiment).filter_by(id=key)):
            query = RunQuery(task_key=task_key, experiment=experiment if same_experiment else None, sort="trial")
            return [other for other in self.list_runs(query, limit=limit + 1) if other.id != key][:limit]
        return []

    def position(self, query: RunQuery, run_id: str) -> ListPosition:
        """The run counts as listed even if the filter leaves it out, as when it has just been reviewed."""
        listed = (runs.c.id == run_id) | and_(*query.conditions_in(self.database))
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
        return self._latest_first(runs.c.collection, RunQuery())

    def experiments(self, query: RunQuery | None = None) -> list[str]:
        """Those of a query's runs, or of all, the latest first."""
        return self._latest_first(runs.c.experiment, query or RunQuery())

    def _latest_first(self, column: ColumnElement[str], query: RunQuery) -> list[str]:
        listed = select(column).where(*query.conditions_in(self.database), column.is_not(None)).group_by(column)
        return self.database.column(listed.order_by(func.max(runs.c.opened_at).desc(), column))

    def ids_from(self, path: str | Path) -> list[str]:
        """The runs that were last read from this file or below this folder, which need not exist any more."""
        real = clean(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
        prefixes = (real.rstrip(os.sep) + os.sep, real + "#")
        below = (func.substr(runs.c.path, 1, len(prefix)) == prefix for prefix in prefixes)
        found = select(runs.c.id).where(or_(runs.c.path == real, runs.c.collection == real, *below))
        return self.database.column(found.where(runs.c.replaced_by.is_(None)))

    def labelled_with_verdict(self, variant: str, limit: int) -> list[str]:
        """The keys, one for each transcript, of the runs with a verdict of this variant and a label or correction."""
        with_verdict = select(verdicts.c.run_id).where(verdicts.c.variant == variant)
        labelled = select(func.min(runs.c.id)).where(runs.c.id.in_(with_verdict), runs.c.labelled | REVIEWED)
        return self.database.column(labelled.group_by(runs.c.transcript).order_by(runs.c.transcript).limit(limit))

    def update_search_index(self) -> None:
        """A search does this first, and is quick if it was done before."""
        update_index(self.database)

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

    def finish_import(
        self,
        read: Mapping[str, replacement.FileReading],
        side_files: Collection[str],
        read_for: Mapping[str, str],
        records: Mapping[str, FileRecord],
        order: Sequence[tuple[str, str]],
    ) -> None:
        """Once the runs are stored, replace those that the files no longer give, and store the files' records.

        The runs in `order`, each a key and a collection, move to the top of the list in that order.
        """
        version, now = {"code_version": code_version.of_everything()}, time.time()
        rows = [{"key": digest(path), "record": record.model_dump_json()} | version for path, record in records.items()]
        moved = {key: RunLocation(name, now, n).list_columns for n, (key, name) in enumerate(order)}
        self.database.checkpoint()
        with self._change() as connection:
            replacement.replace_leftovers(connection, read, side_files, read_for)
            upsert(connection, files, rows)
            update_runs(connection, moved)

    # Verdicts

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None:
        """`key` is a hash of all that shaped the verdict. Of a run's verdicts of one variant, the newest is shown.

        A verdict on a run that has been replaced meanwhile is dropped.
        """
        with self._change() as connection:
            if not connection.scalar(select(runs.c.replaced_by).where(runs.c.id == run_id)):
                writes.save_verdicts(connection, Summaries(connection, [run_id]), [(run_id, key, verdict)])

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        with self.database.read() as connection:
            text = connection.scalar(select(verdicts.c.verdict).filter_by(run_id=run_id, key=key))
            return Verdict.model_validate_json(text) if text else None

    def verdicts(self, run_id: str) -> dict[str, Verdict]:
        """The newest verdict of each variant, the most trusted first."""
        stored = select(verdicts.c.variant, verdicts.c.verdict).where(verdicts.c.run_id == run_id)
        with self.database.read() as connection:
            newest = {row.variant: row.verdict for row in connection.execute(stored.order_by(verdicts.c.made_at))}
            parsed = {variant: _parse_verdict(text) for variant, text in newest.items()}
        return dict(sorted(parsed.items(), key=lambda item: (verdict_rank(item[1]), item[0])))

    # Corrections

    def add_correction(self, key: str, correction: Correction) -> int:
        """Returns its number in the history. If the run has been replaced, it goes to that step of the new one."""
        with self._change() as connection:
            return replacement.append_following(connection, key, correction)

    def undo(self, key: str, number: int) -> None:
        """Take the current correction back by appending an entry, so that the one before it applies again."""
        with self._change() as connection:
            latest = _current_key(connection, key) or key
            text = connection.scalar(select(corrections.c.correction).where(corrections.c.id == number))
            current = correction_history.current_correction(connection, transcript_of(latest))
            if not text or not correction_history.is_copy(Correction.model_validate_json(text), current):
                raise UsageError("That correction has since been replaced or undone. See the history.")
            replacement.append_following(connection, key, Correction.undo())

    def corrections(self, key: str) -> list[Correction]:
        """Those of the run's transcript, oldest first, undos included."""
        with self.database.read() as connection:
            return list(corrections_of(connection, transcript_of(key)).values())

    def correction(self, key: str) -> Correction | None:
        """The current one: the latest that was not undone."""
        return Correction.current(self.corrections(key))

    def correction_of(self, run: Run) -> Correction | None:
        """For a run that was read but not stored: its own, or that of the stored run that it would replace."""
        if not self.database.value(_ANY_CORRECTION):
            return None
        if history := self.corrections(run.id):
            return Correction.current(history)
        with self.database.read() as connection:
            return replacement.inherited_correction(connection, run)

    def history(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[HistoryEntry]:
        """The corrections of these runs, newest first, each with one occurrence of its transcript."""
        page = select(corrections.c.id, runs.c.id, runs.c.source).where(*self._in_history(query))
        with self.database.read() as connection:
            rows = connection.execute(page.order_by(corrections.c.id.desc()).offset(offset).limit(limit)).all()
            histories = {key: corrections_of(connection, transcript_of(key)) for key in {row[1] for row in rows}}
        entries = []
        for number, key, source in rows:
            history = histories[key]
            before = [correction for earlier, correction in history.items() if earlier < number]
            undone = Correction.current(before) if history[number].call == "undo" else None
            is_current = history[number] is Correction.current(list(history.values()))
            entries.append(HistoryEntry(number, key, source, history[number], is_current, undone))
        return entries

    def count_history(self, query: RunQuery) -> int:
        return int(self.database.value(select(func.count(corrections.c.id)).where(*self._in_history(query))))

    def _in_history(self, query: RunQuery) -> list[ColumnElement[bool]]:
        """Conditions that pair each correction with the first occurrence of its transcript in a query."""
        corrected = runs.c.transcript.in_(select(corrections.c.transcript).correlate(None))
        firsts = select(func.min(runs.c.id)).where(corrected, *query.conditions_in(self.database))
        is_first = runs.c.id.in_(firsts.group_by(runs.c.transcript).correlate(None))
        return [corrections.c.transcript == runs.c.transcript, is_first]

    def _current(self, key: str) -> str | None:
        with self.database.read() as connection:
            return _current_key(connection, key)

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


def _current_key(connection: Connection, key: str) -> str | None:
    """The key itself, or that of the run that replaced it, or else another occurrence of its transcript."""
    current: str | None = connection.scalar(_CURRENT, {"key": clean(key), "transcript": transcript_of(clean(key))})
    return current
