"""Putting runs and verdicts into the tables, many in one transaction."""

import hashlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection, bindparam, delete, insert, select

from attribution.core import Label, Run, Verdict, clean
from attribution.evaluation import Outline
from attribution.evidence import Evidence
from attribution.workspace import code_version, queries
from attribution.workspace.corrections import link_earlier_readings
from attribution.workspace.database import Row, put, update_runs
from attribution.workspace.summaries import Summaries, describe
from attribution.workspace.tables import documents, runs, turns, verdicts, words

_HELD = (
    select(*runs.c["id", "format", "review", "removed"], *documents.c["digest", "label", "reference", "symptom"])
    .join(documents)
    .where(runs.c.id.in_(bindparam("ids")))
)


@dataclass(frozen=True)
class RunRows:
    """The rows that a run's log makes. Working them out is most of an import, so workers do it."""

    run: Row
    document: Row
    turns: list[Row]
    words: list[Row]

    @classmethod
    def of(cls, run: Run, evidence: Evidence) -> "RunRows":
        outline, text = Outline.of(evidence), run.model_dump_json()
        document = {
            "run_id": run.id,
            "digest": digest_of(text),
            "edition": code_version.of_evidence(),
            "outline": outline.model_dump_json(),
            "signals": evidence.keep(),
            "run": text,
        }
        taken = [{"run_id": run.id, "agent": agent, "steps": steps} for agent, steps in outline.turns.items()]
        terms = [{"run_id": run.id, "terms": terms} for terms in queries.index_rows(run)]
        return cls(describe(run, evidence), document, taken, terms)


@dataclass(frozen=True)
class RunLocation:
    """Where a run came from, which is also where it is listed."""

    collection: str
    opened_at: float
    position: int
    path: str | None = None
    """Its source as an absolute path, if that is on disk."""

    @property
    def place(self) -> Row:
        return {"collection": clean(self.collection), "opened_at": self.opened_at, "position": self.position}

    @property
    def row(self) -> Row:
        return self.place | {"path": self.path, "replaced_by": None, "removed": False}


@dataclass(frozen=True)
class RunToSave:
    """A run that was just read, with the verdicts made on it by key."""

    run: Run
    spot: RunLocation
    digest: str = ""
    sheet: RunRows | None = None
    """Not needed if the workspace has the run under this digest. If it turns out to be, it is made then."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)


def digest_of(text: str) -> str:
    """Of a run's JSON. It also changes with the code, so that a newer release works the run's rows out again."""
    return hashlib.sha256((code_version.of_everything() + text).encode()).hexdigest()[:16]


def as_held(run: Run, label: str | None, reference: str | None, symptom: str | None) -> Run:
    """A run with the symptom that the workspace has for it, and any label or expected answer that its log lacks."""
    held = {"label": run.label or (label and Label.model_validate_json(label)), "reference": run.reference or reference}
    return run.model_copy(update=held if symptom is None else held | {"symptom": symptom or None})


def save_runs(connection: Connection, arrivals: Sequence[RunToSave]) -> list[Run]:
    """Store or refresh runs, and return each with what the workspace adds to it."""
    ids = {"ids": [arrival.run.id for arrival in arrivals]}
    held = {row["id"]: dict(row) for row in connection.execute(_HELD, ids).mappings()}
    sheets: dict[str, RunRows] = {}
    placed: dict[str, RunToSave] = {}
    filed = []
    for arrival in arrivals:
        run = arrival.run
        kept = held.setdefault(run.id, dict.fromkeys(_HELD.selected_columns.keys()))
        filed.append(as_held(run, kept["label"], kept["reference"], kept["symptom"]))
        if _is_own_export(run, kept):
            continue
        placed[run.id] = replace(arrival, run=filed[-1])
        if kept["digest"] != arrival.digest:
            sheets[run.id] = arrival.sheet or RunRows.of(run, Evidence(run.trajectory))
            label = run.label.model_dump_json() if run.label else kept["label"]
            kept |= {"digest": sheets[run.id].document["digest"], "label": label, "reference": filed[-1].reference}
    _write_sheets(connection, sheets, placed, held)
    update_runs(connection, {run_id: arrival.spot.row for run_id, arrival in placed.items()})
    summaries = Summaries(connection, held)
    for run_id in sheets:
        if placed_label := placed[run_id].run.label:
            summaries.set_label(run_id, placed_label)
    made = [(arrival.run.id, key, verdict) for arrival in arrivals for key, verdict in arrival.verdicts.items()]
    save_verdicts(connection, summaries, made)
    link_earlier_readings(connection, [arrival.run for arrival in placed.values()])
    return filed


def save_verdicts(connection: Connection, summaries: Summaries, made: Sequence[tuple[str, str, Verdict]]) -> None:
    """Each is a run's id, a key and a verdict. A failure does not replace an answer that is stored under its key."""
    rows = []
    for run_id, key, verdict in made:
        earlier = find_verdict(connection, run_id, key) if verdict.status in ("error", "pending") else None
        verdict = earlier if earlier and earlier.status == "ok" else verdict
        row = {"run_id": run_id, "key": key, "variant": verdict.variant, "made_at": time.time()}
        rows.append(row | {"verdict": verdict.model_dump_json()})
        summaries.set_verdict(run_id, verdict)
    put(connection, verdicts, rows)
    summaries.settle()


def find_verdict(connection: Connection, run_id: str, key: str) -> Verdict | None:
    text = connection.scalar(select(verdicts.c.verdict).where(verdicts.c.run_id == run_id, verdicts.c.key == key))
    return Verdict.model_validate_json(text) if text else None


@dataclass(frozen=True)
class StoredResults:
    """What the workspace has of a run that saves work on it."""

    digest: str = ""
    signals: str | None = None
    verdicts: dict[str, str] = field(default_factory=dict)
    """As JSON, by key."""


def recall(connection: Connection, run_ids: Collection[str], variants: Collection[str]) -> dict[str, StoredResults]:
    stored = select(documents.c.run_id, documents.c.digest, documents.c.signals).where(documents.c.run_id.in_(run_ids))
    found = {run_id: StoredResults(digest, signals) for run_id, digest, signals in connection.execute(stored)}
    if found and variants:
        made = select(verdicts.c.run_id, verdicts.c.key, verdicts.c.verdict).where(verdicts.c.variant.in_(variants))
        for run_id, key, text in connection.execute(made.where(verdicts.c.run_id.in_(list(found)))):
            found[run_id].verdicts[key] = text
    return found


def _is_own_export(run: Run, kept: Row) -> bool:
    """An export takes neither the place nor the label of a run that was labelled or corrected here."""
    from_a_log = kept["format"] not in (None, "misstep") and not kept["removed"]
    return run.format == "misstep" and from_a_log and bool(kept["label"] or kept["review"])


def _write_sheets(
    connection: Connection, sheets: dict[str, RunRows], placed: dict[str, RunToSave], held: dict[str, Row]
) -> None:
    if not sheets:
        return
    listed, stored = [], []
    for run_id, sheet in sheets.items():
        arrival, label = placed[run_id], held[run_id]["label"]
        listed.append(sheet.run | arrival.spot.row | {"succeeded": arrival.run.outcome == "succeeded" and not label})
        stored.append(sheet.document | {"label": label, "reference": held[run_id]["reference"]})
    put(connection, runs, listed)
    put(connection, documents, stored)
    connection.execute(delete(turns).where(turns.c.run_id.in_(list(sheets))))
    connection.execute(insert(turns), [row for sheet in sheets.values() for row in sheet.turns])
    connection.execute(delete(words).where(words.c.run_id.in_(list(sheets))))
    connection.execute(insert(words), [row for sheet in sheets.values() for row in sheet.words])
