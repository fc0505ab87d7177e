"""The workspace: runs, verdicts and corrections that outlive the process."""

import hashlib
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, func, select, update

from attribution.core import Correction, Label, Run, UsageError, Verdict, clean, load_settings
from attribution.evaluation import Outline
from attribution.evidence import Evidence
from attribution.workspace import history, listing
from attribution.workspace.database import Database
from attribution.workspace.history import Entry
from attribution.workspace.listing import Place, RunQuery, RunSummary
from attribution.workspace.summaries import Summary, describe, put, standing
from attribution.workspace.survey import Survey
from attribution.workspace.tables import changes, documents, runs, verdicts


class Workspace:
    """Safe to share between threads, and to open from several processes at once."""

    def __init__(self, home: str | Path | None = None) -> None:
        """The one in this folder, or else the one that the settings name."""
        settings = load_settings()
        self.home = Path(home or settings.home).expanduser()
        url = None if home or not settings.database_url else settings.database_url.get_secret_value()
        self.database = Database(self.home, url)

    def stamp(self) -> str:
        """It changes whenever a run, verdict or correction is written, by any process."""
        with self.database.read() as connection:
            return str(connection.execute(select(changes.c.stamp)).scalar_one())

    def add_run(self, run: Run, evidence: Evidence, collection: str, opened_at: float, position: int) -> Run:
        """Store a run or refresh it, and return it with the symptom and label that the workspace already had."""
        known = select(documents.c.digest, documents.c.symptom, documents.c.label, documents.c.reference)
        with self.database.read() as connection:
            stored = connection.execute(known.where(documents.c.run_id == run.id)).first()
        if stored:  # a copy of the log without the label must not erase it
            label = run.label or (Label.model_validate_json(stored.label) if stored.label else None)
            run = run.model_copy(update={"label": label, "reference": run.reference or stored.reference})
        text = run.model_dump_json()
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        outline = None if stored and stored.digest == digest else Outline.of(evidence)
        row = {"collection": clean(collection), "opened_at": opened_at, "position": position, "replaced_by": None}
        row |= describe(run, evidence, outline) if outline else {}
        with self._change() as connection:
            put(connection, runs, {"id": run.id}, row)
            if outline:
                _store(connection, run, outline, {"digest": digest, "signals": evidence.keep(), "run": text})
            history.link_earlier_readings(connection, run)
        return _with_symptom(run, stored.symptom if stored else None)

    def run(self, run_id: str) -> Run | None:
        with self.database.read() as connection:
            row = connection.execute(select(documents).where(documents.c.run_id == run_id)).first()
        return _with_symptom(Run.model_validate_json(row.run), row.symptom) if row else None

    def evidence(self, run: Run) -> Evidence:
        """With the signals that were kept when the run was stored."""
        with self.database.read() as connection:
            kept = connection.scalar(select(documents.c.signals).where(documents.c.run_id == run.id))
        return Evidence(run.trajectory, kept)

    def runs(self, query: RunQuery) -> Iterator[tuple[Run, Correction | None]]:
        """Each run with the correction that stands, loaded one at a time."""
        for run_id in self.ids(query):
            if run := self.run(run_id):
                yield run, self.correction(run_id)

    def current(self, run_id: str) -> tuple[str, str] | None:
        """The id that a run goes by now, and a stamp that changes whenever `run` would return something else."""
        with self.database.read() as connection:
            newer = select(func.coalesce(runs.c.replaced_by, runs.c.id)).where(runs.c.id == clean(run_id))
            columns = select(documents.c.run_id, documents.c.digest)
            row = connection.execute(columns.where(documents.c.run_id == newer.scalar_subquery())).first()
        return (row.run_id, row.digest) if row else None

    def symptom(self, run_id: str) -> str | None:
        with self.database.read() as connection:
            return connection.execute(select(documents.c.symptom).where(documents.c.run_id == run_id)).scalar()

    def set_symptom(self, run_id: str, symptom: str) -> None:
        with self._change() as connection:
            connection.execute(update(documents).where(documents.c.run_id == run_id).values(symptom=clean(symptom)))

    def ids(self, query: RunQuery) -> list[str]:
        with self.database.read() as connection:
            return list(connection.scalars(select(runs.c.id).where(*query.conditions()).order_by(*query.order())))

    def list_runs(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[RunSummary]:
        with self.database.read() as connection:
            return listing.list_runs(connection, query, offset, limit)

    def count_runs(self, query: RunQuery) -> int:
        with self.database.read() as connection:
            return listing.count_runs(connection, query)

    def place(self, query: RunQuery, run_id: str) -> Place:
        with self.database.read() as connection:
            return listing.find_place(connection, query, run_id)

    def collections(self) -> list[str]:
        """The paths that were opened, the latest first."""
        latest = select(runs.c.collection).group_by(runs.c.collection).order_by(func.max(runs.c.opened_at).desc())
        with self.database.read() as connection:
            return list(connection.execute(latest).scalars())

    def sources(self, name: str) -> list[str]:
        """Where those runs were read from whose path has `name` in it."""
        with self.database.read() as connection:
            return list(connection.scalars(select(runs.c.source).where(runs.c.source.contains(name, autoescape=True))))

    def survey(self, query: RunQuery) -> Survey:
        return Survey(self.database, query)

    def add_verdict(self, run_id: str, verdict: Verdict, key: str, variant: str) -> None:
        """`key` stands for all that shaped the verdict. Of those with one `variant`, the newest is shown.

        A failure does not replace an answer that is stored under the same key.
        """
        with self._change() as connection:
            earlier = _verdict(connection, run_id, key) if verdict.status in ("error", "pending") else None
            verdict = earlier if earlier and earlier.status == "ok" else verdict
            values = {"variant": variant, "made_at": time.time(), "verdict": verdict.model_dump_json()}
            put(connection, verdicts, {"run_id": run_id, "key": key}, values)
            summary = Summary(connection, run_id)
            summary.set_verdict(variant, verdict)
            summary.settle()

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        with self.database.read() as connection:
            return _verdict(connection, run_id, key)

    def verdicts(self, run_id: str) -> dict[str, Verdict]:
        """The newest verdict of each variant, the leading one first."""
        stored = select(verdicts.c.variant, verdicts.c.verdict).where(verdicts.c.run_id == run_id)
        with self.database.read() as connection:
            newest = {row.variant: row.verdict for row in connection.execute(stored.order_by(verdicts.c.made_at))}
        found = {variant: Verdict.model_validate_json(text) for variant, text in newest.items()}
        return dict(sorted(found.items(), key=lambda item: (standing(item[1]), item[0])))

    def add_correction(self, run_id: str, correction: Correction) -> int:
        """Returns its number in the history."""
        with self._change() as connection:
            return history.append(connection, run_id, correction)

    def undo(self, run_id: str, number: int) -> None:
        """Take a correction back by adding an entry, so that the one before it stands again."""
        with self._change() as connection:
            if history.standing_number(history.corrections_of(connection, run_id)) != number:
                raise UsageError("That correction has since been replaced or undone. See the history.")
            history.append(connection, run_id, Correction.undo())

    def corrections(self, run_id: str) -> list[Correction]:
        """Oldest first, undos included."""
        with self.database.read() as connection:
            return list(history.corrections_of(connection, run_id).values())

    def correction(self, run_id: str) -> Correction | None:
        """The one that stands."""
        return Correction.standing(self.corrections(run_id))

    def history(self, query: RunQuery, offset: int = 0, limit: int = 50) -> list[Entry]:
        """Newest first."""
        with self.database.read() as connection:
            return history.list_entries(connection, query, offset, limit)

    def count_history(self, query: RunQuery) -> int:
        with self.database.read() as connection:
            return history.count_entries(connection, query)

    @contextmanager
    def _change(self) -> Iterator[Connection]:
        with self.database.write() as connection:
            connection.execute(update(changes), {"stamp": secrets.token_hex(8)})
            yield connection


def _store(connection: Connection, run: Run, outline: Outline, document: dict[str, object]) -> None:
    label = run.label and run.label.model_dump_json()
    parts = {"label": label, "reference": run.reference, "outline": outline.model_dump_json()}
    put(connection, documents, {"run_id": run.id}, document | parts)
    summary = Summary(connection, run.id, outline)
    summary.set_run(run)
    summary.settle()


def _with_symptom(run: Run, symptom: str | None) -> Run:
    return run if symptom is None else run.model_copy(update={"symptom": symptom or None})


def _verdict(connection: Connection, run_id: str, key: str) -> Verdict | None:
    text = connection.scalar(select(verdicts.c.verdict).where(verdicts.c.run_id == run_id, verdicts.c.key == key))
    return Verdict.model_validate_json(text) if text else None
