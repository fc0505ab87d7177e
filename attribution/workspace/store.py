"""The workspace: runs, verdicts and corrections that outlive the process."""

import hashlib
import time
from pathlib import Path

from sqlalchemy import Connection, Table, func, insert, select, update

from attribution.core import Correction, Run, Trajectory, Verdict, clean, load_settings, one_line
from attribution.evidence import Evidence
from attribution.workspace import listing
from attribution.workspace.database import Database
from attribution.workspace.listing import Place, RunQuery, RunSummary
from attribution.workspace.tables import corrections, documents, runs, verdicts


class Workspace:
    """Safe to share between threads, and to open from several processes at once."""

    def __init__(self, home: str | Path | None = None) -> None:
        self.database = Database(Path(home) if home else load_settings().home)

    def add_run(self, run: Run, evidence: Evidence, collection: str, opened_at: float, position: int) -> Run:
        """Store a run or refresh it, and return it with the symptom and label that the workspace already had."""
        with self.database.write() as connection:
            stored = connection.execute(select(documents).where(documents.c.run_id == run.id)).first()
            document = run.model_dump_json()
            digest = hashlib.sha256(document.encode()).hexdigest()[:16]
            if stored and stored.digest != digest and not (run.label and run.reference):
                # A copy of the log without the label must not erase it.
                old = Run.model_validate_json(stored.run)
                run = run.model_copy(
                    update={"label": run.label or old.label, "reference": run.reference or old.reference}
                )
                document = run.model_dump_json()
            place = {"collection": clean(collection), "opened_at": opened_at, "position": position, "replaced_by": None}
            _put(connection, runs, {"id": run.id}, _summary(run, evidence) | place)
            if stored is None or stored.digest != digest:
                _put(connection, documents, {"run_id": run.id}, {"digest": digest, "run": document})
            _link_earlier_readings(connection, run)
        return _with_symptom(run, stored.symptom if stored else None)

    def run(self, run_id: str) -> Run | None:
        with self.database.read() as connection:
            return _run(connection, run_id)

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
        with self.database.write() as connection:
            connection.execute(update(documents).where(documents.c.run_id == run_id).values(symptom=clean(symptom)))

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

    def add_verdict(self, run_id: str, verdict: Verdict, key: str, variant: str) -> None:
        """`key` stands for all that shaped the verdict. Of those with one `variant`, the newest is shown."""
        with self.database.write() as connection:
            if verdict.status in ("error", "pending"):
                earlier = select(verdicts.c.verdict).where(verdicts.c.run_id == run_id, verdicts.c.key == key)
                stored = connection.execute(earlier).scalar()
                if stored and (kept := Verdict.model_validate_json(stored)).status == "ok":
                    verdict = kept
            values = {"variant": variant, "made_at": time.time(), "verdict": verdict.model_dump_json()}
            _put(connection, verdicts, {"run_id": run_id, "key": key}, values)
            answered = [verdict for verdict in _verdicts(connection, run_id).values() if verdict.status == "ok"]
            first = answered[0] if answered else None
            summary = {
                "blamed_agent": first and first.agent,
                "blamed_step": first and first.step,
                "confidence": first and first.confidence,
                "verdicts": len(answered),
                "picks": len({verdict.step for verdict in answered}),
            }
            connection.execute(update(runs).where(runs.c.id == run_id).values(summary))

    def verdicts(self, run_id: str) -> dict[str, Verdict]:
        """The newest verdict of each variant, the leading one first."""
        with self.database.read() as connection:
            return _verdicts(connection, run_id)

    def add_correction(self, run_id: str, correction: Correction) -> None:
        with self.database.write() as connection:
            _append(connection, run_id, correction)

    def corrections(self, run_id: str) -> list[Correction]:
        """Oldest first."""
        with self.database.read() as connection:
            return _corrections(connection, run_id)

    def correction(self, run_id: str) -> Correction | None:
        """The one that counts: the latest."""
        return next(reversed(self.corrections(run_id)), None)


def _put(connection: Connection, table: Table, key: dict[str, str], values: dict[str, object]) -> None:
    matching = [table.c[name] == value for name, value in key.items()]
    if not connection.execute(update(table).where(*matching).values(values)).rowcount:
        connection.execute(insert(table).values(key | values))


def _summary(run: Run, evidence: Evidence) -> dict[str, object]:
    in_range = run.label and run.label.step is not None and abs(run.label.step) < 2**31
    return {
        "source": run.source,
        "fingerprint": run.fingerprint,
        "task": one_line(run.task, 300),
        "searchable": " ".join([run.task[:5000], run.source, run.id, *run.trajectory.agents[:100]]).casefold(),
        "steps": len(run.steps),
        "ending": evidence.ending.kind,
        "warnings": len(run.warnings),
        "label_step": run.label.step if run.label and in_range else None,
    }


def _run(connection: Connection, run_id: str) -> Run | None:
    row = connection.execute(select(documents).where(documents.c.run_id == run_id)).first()
    return _with_symptom(Run.model_validate_json(row.run), row.symptom) if row else None


def _with_symptom(run: Run, symptom: str | None) -> Run:
    return run if symptom is None else run.model_copy(update={"symptom": symptom or None})


def _verdicts(connection: Connection, run_id: str) -> dict[str, Verdict]:
    rows = connection.execute(select(verdicts).where(verdicts.c.run_id == run_id).order_by(verdicts.c.made_at))
    newest = {row.variant: row.verdict for row in rows}
    found = {variant: Verdict.model_validate_json(text) for variant, text in newest.items()}
    return dict(sorted(found.items(), key=lambda item: _standing(item[1])))


def _standing(verdict: Verdict) -> tuple[bool, int, float]:
    """Sorts the most trustworthy first: a replay, then the ensembles, then a model's, then the free ones."""
    trust = {"replay": 0, "fused": 1, "cascade": 2}.get(verdict.ran, 3 if verdict.usage.calls else 4)
    return verdict.status != "ok", trust, -(verdict.confidence or 0)


def _corrections(connection: Connection, run_id: str) -> list[Correction]:
    texts = select(corrections.c.correction).where(corrections.c.run_id == run_id).order_by(corrections.c.id)
    return [Correction.model_validate_json(text) for text in connection.execute(texts).scalars()]


def _append(connection: Connection, run_id: str, correction: Correction) -> None:
    connection.execute(insert(corrections).values(run_id=run_id, correction=correction.model_dump_json()))
    connection.execute(update(runs).where(runs.c.id == run_id).values(review=correction.summary))


def _link_earlier_readings(connection: Connection, run: Run) -> None:
    """When the same bytes now read as a run with another id, old links and corrections move to it.

    If a corrected step cannot be found again, the old reading stays in the list with its corrections.
    """
    earlier = select(runs.c.id).where(runs.c.fingerprint == run.fingerprint, runs.c.id != run.id)
    for old_id in connection.execute(earlier.where(runs.c.replaced_by.is_(None))).scalars().all():
        old = _run(connection, old_id) if run.fingerprint else None
        moved = [_moved(made, old.trajectory, run.trajectory) for made in _corrections(connection, old_id) if old]
        if old is None or None in moved:
            continue
        had = _corrections(connection, run.id)
        for correction in filter(None, moved):
            if all(correction.time > made.time for made in had):
                _append(connection, run.id, correction)
        renamed = (runs.c.id == old_id) | (runs.c.replaced_by == old_id)
        connection.execute(update(runs).where(renamed).values(replaced_by=run.id))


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
