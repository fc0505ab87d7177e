"""Which stored occurrence a run that was just read is, and which ones may be earlier readings of it.

A run's id names its transcript. A key names one occurrence: the id itself for the first, then `ID-2`, `ID-3` and so on.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain, count
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, bindparam, or_, select

from attribution.core import Check, Label, Outcome, Run, clean, one_line
from attribution.readers import SAMPLES
from attribution.workspace.database import Row
from attribution.workspace.summary_tables import int32
from attribution.workspace.tables import documents, runs

NamedBy = Literal["user", "log", "path"]

TASK_LENGTH = 300
_STRENGTH: dict[NamedBy, int] = {"path": 0, "log": 1, "user": 2}
_MOST_COMPARED = 2
"""A file that is overwritten every night has many earlier runs, and only the latest can have grown."""
RUN_NUMBER = re.compile(r"#\d+$")
"""The end of the source of a run that shares its file with others."""


class StoredRun(Run, frozen=True):
    """A run with what the workspace adds to its log: the symptom, and a label, grade or name given earlier."""

    key: str = Field(exclude=True)

    @classmethod
    def of(cls, run: Run, key: str, **changes: Any) -> "StoredRun":
        return cls.model_construct(**{name: getattr(run, name) for name in Run.model_fields} | changes, key=key)


class Grade(BaseModel, frozen=True):
    """What an outcomes table said of a run, kept for when its log is opened without the table."""

    outcome: Outcome
    score: float | None
    checks: tuple[Check, ...]
    task_id: str | None
    trial: int | None

    def apply_to(self, run: Run) -> Run:
        """As when the table is joined, its task id also pairs the trials if the log has none."""
        if self.task_id and not run.task_id and not run.trajectory.task_id:
            run = run.model_copy(update={"trajectory": run.trajectory.model_copy(update={"task_id": self.task_id})})
        return run.model_copy(update=dict(self))


@dataclass(frozen=True)
class RunLocation:
    """Where a run came from, how it was opened, and where it goes in the list of runs."""

    collection: str
    opened_at: float
    position: int
    path: str | None = None
    """Its source as an absolute path, if that is on disk."""
    named_by: NamedBy = "path"
    """What named its experiment."""
    is_graded_outside: bool = False
    """Whether an outcomes table gave its grade."""

    @property
    def file(self) -> str | None:
        return self.path and RUN_NUMBER.sub("", self.path)

    @property
    def list_columns(self) -> Row:
        return {"collection": clean(self.collection), "opened_at": self.opened_at, "position": self.position}


@dataclass
class Occurrence:
    """The stored columns by which an occurrence is recognised, and those that a later reading of it keeps."""

    id: str
    transcript: str
    source: str
    format: str
    fingerprint: str
    collection: str
    opened_at: float
    path: str | None
    file: str | None
    task: str
    source_id: str | None
    task_id: str | None
    trial: int | None
    outcome: str
    experiment: str | None
    named_by: NamedBy | None
    """None for a run that was stored in format 1, and has not been read since."""
    removed: bool = False
    replaced_by: str | None = None
    review: str | None = None
    grade: str | None = None
    digest: str | None = None
    label: str | None = None
    reference: str | None = None
    symptom: str | None = None

    @classmethod
    def of(cls, run: Run, location: RunLocation) -> Self:
        """A run that was just read. It has no key yet."""
        grade = run.model_dump_json(include=set(Grade.model_fields)) if location.is_graded_outside else None
        return cls(
            id="",
            transcript=run.id,
            source=run.source,
            format=run.format,
            fingerprint=run.fingerprint,
            collection=clean(location.collection),
            opened_at=location.opened_at,
            path=location.path,
            file=location.file,
            task=one_line(run.task, TASK_LENGTH),
            source_id=run.source_id,
            task_id=run.task_id,
            trial=int32(run.trial),
            outcome=run.outcome,
            experiment=run.experiment,
            named_by=location.named_by,
            grade=grade,
            label=run.label.model_dump_json() if run.label else None,
            reference=run.reference,
        )

    @classmethod
    def find(cls, connection: Connection, condition: ColumnElement[bool]) -> list[Self]:
        return [cls(*row) for row in connection.execute(_OCCURRENCES.where(condition))]

    @classmethod
    def with_key(cls, connection: Connection, key: str | None) -> list[Self]:
        return [cls(*row) for row in connection.execute(_WITH_KEY, {"key": key})]

    def apply_to(self, run: Run) -> StoredRun:
        return StoredRun.of(
            Grade.model_validate_json(self.grade).apply_to(run) if self.grade else run,
            self.id,
            fingerprint=self.fingerprint,
            experiment=self.experiment,
            label=Label.model_validate_json(self.label) if self.label else None,
            reference=self.reference,
            symptom=run.symptom if self.symptom is None else self.symptom or None,
        )

    def keep_from(self, old: "Occurrence") -> None:
        """Take over the experiment's name and the grade of an earlier reading, unless this one tells as much."""
        if old.removed or not old.named_by or not self.named_by:
            return
        opened_alone = self.named_by == "path" and self.experiment == self.file
        is_weaker = _STRENGTH[self.named_by] < _STRENGTH[old.named_by]
        if is_weaker or opened_alone:
            self.experiment, self.named_by = old.experiment, old.named_by
        if self.has_bytes_of(old) or (self.transcript == old.transcript and self.outcome == "unknown"):
            self.grade = self.grade or old.grade

    def has_bytes_of(self, old: "Occurrence") -> bool:
        return self.fingerprint.partition("#")[0] == old.fingerprint.partition("#")[0]

    def is_from_file_of(self, old: "Occurrence") -> bool:
        """The same bytes count as the same file if that has moved, or if format 1 kept only one of their paths."""
        if self.file and self.file == old.file:
            return True
        if self.fingerprint != old.fingerprint:
            return False
        if not old.file and self.source == old.source:
            return True
        are_samples = self.collection == old.collection == SAMPLES
        return bool(self.fingerprint and (not old.named_by or are_samples or (old.file and _is_gone(old.file))))

    def agrees_with(self, old: "Occurrence") -> bool:
        """Whether nothing says that they are of different trials or experiments."""
        if self.named_by == old.named_by == "user" and self.experiment != old.experiment:
            return False
        pairs = [(self.source_id, old.source_id), (self.task_id, old.task_id), (self.trial, old.trial)]
        pairs += [(self.experiment, old.experiment)] if self.named_by == old.named_by == "log" else []
        is_reread = bool(self.fingerprint) and self.has_bytes_of(old)
        return is_reread or all(None in pair or pair[0] == pair[1] for pair in pairs)

    def is_again(self, old: "Occurrence") -> bool:
        """Whether this is a stored occurrence of its transcript, read once more."""
        if old.removed:
            return True
        if not self.is_from_file_of(old) or not self.agrees_with(old):
            return False
        if self.has_bytes_of(old):  # with another number, it is another run of the same file
            return self.fingerprint == old.fingerprint or not old.named_by
        if self.named_by == "user":
            return old.named_by == "user"
        return old.named_by != "user" or self.outcome in ("unknown", old.outcome)

    def may_replace(self, old: "Occurrence") -> bool:
        """Whether a stored run has the place of this one in the same bytes, or in a file that may have grown since."""
        if old.replaced_by or old.transcript == self.transcript or not self.agrees_with(old):
            return False
        if self.has_bytes_of(old):
            return bool(self.fingerprint) and self.fingerprint == old.fingerprint and self.is_from_file_of(old)
        same_log = old.task in ("", self.task) or not old.named_by or (old.source_id or "") == self.source_id
        return old.path in self.places and same_log

    @property
    def places(self) -> list[str]:
        """A file's only run becomes its first when the file gets another."""
        if not self.file or not self.path:
            return []
        first = [self.file, f"{self.file}#1"]
        return first if self.path in first else [self.path]


_OCCURRENCES = select(
    *(runs.c[one.name] if one.name in runs.c else documents.c[one.name] for one in fields(Occurrence))
).outerjoin_from(runs, documents)
_WITH_KEY = _OCCURRENCES.where(runs.c.id == bindparam("key"))


class Match(NamedTuple):
    new: Occurrence
    """With its key, and with what it keeps of the stored ones."""
    stored: Occurrence | None
    """What the workspace has under that key."""
    earlier: Sequence[Occurrence] = ()
    """Those that it `may_replace`."""
    is_saved: bool = True
    """If false, the stored occurrence stands for the run, and stays as it is."""


def match_runs(connection: Connection, read: Sequence[tuple[Run, RunLocation]]) -> list[Match]:
    """Each run is matched as if those before it were stored."""
    incoming = [Occurrence.of(run, location) for run, location in read]
    related = or_(
        runs.c.transcript.in_([new.transcript for new in incoming]),
        runs.c.fingerprint.in_([new.fingerprint for new in incoming if new.fingerprint]),
        runs.c.path.in_([place for new in incoming for place in new.places]),
    )
    by_transcript: dict[str, dict[str, Occurrence]] = defaultdict(dict)
    nearby: dict[str, list[Occurrence]] = defaultdict(list)
    for old in Occurrence.find(connection, related):
        by_transcript[old.transcript][old.id] = old
        for name in filter(None, [old.fingerprint, old.path]):
            nearby[name].append(old)
    matches = []
    for new in incoming:
        others = {old.id: old for name in (new.fingerprint, *new.places) for old in nearby[name]}
        current = [old for old in others.values() if by_transcript[old.transcript][old.id] is old]
        matches.append(match := _match(new, by_transcript[new.transcript], current))
        by_transcript[new.transcript][match.new.id] = match.new
    return matches


def real_path(source: str) -> str:
    """A run's source as an absolute path with no link in it."""
    file = RUN_NUMBER.sub("", source)
    return clean(os.path.realpath(file) + source[len(file) :])


def key_of(run: Run) -> str:
    """For a run that did not come from the workspace, that of its transcript's first occurrence."""
    return run.key if isinstance(run, StoredRun) else run.id


def transcript_of(key: str) -> str:
    return key.partition("-")[0]


def _match(new: Occurrence, by_key: dict[str, Occurrence], nearby: Sequence[Occurrence]) -> Match:
    def likeness(old: Occurrence) -> tuple[object, ...]:
        is_listed = not old.removed and not old.replaced_by
        alike = new.has_bytes_of(old), new.experiment == old.experiment, new.path == old.path
        return not old.removed, *alike, is_listed, old.opened_at

    siblings = [old for old in by_key.values() if not old.replaced_by]
    for old in siblings if new.format == "misstep" else ():
        if old.format != "misstep" and not old.removed and (old.label or old.review):
            return Match(old, old, is_saved=False)  # an export opened where it came from
    stored = max(filter(new.is_again, by_key.values()), key=likeness, default=None)
    if stored and stored.replaced_by and stored.opened_at > new.opened_at:
        return Match(stored, stored, is_saved=False)  # it was read before another process stored its grown log
    keys = chain([new.transcript], (f"{new.transcript}-{number}" for number in count(2)))
    new.id = stored.id if stored else next(key for key in keys if key not in by_key)
    if stored and not stored.replaced_by:
        new.keep_from(stored)
    earlier = sorted(filter(new.may_replace, nearby), key=lambda old: -old.opened_at)[:_MOST_COMPARED]
    for old in filter(new.has_bytes_of, earlier):
        new.keep_from(old)
    for old in [stored] if stored else (one for one in siblings if new.outcome != "succeeded"):
        new.label = new.label or old.label
        new.reference = new.reference or (old.reference if old.task_id in (None, new.task_id) else None)
    for old in siblings:
        new.review, new.symptom = old.review, new.symptom if old.symptom is None else old.symptom
    return Match(new, stored, earlier)


def _is_gone(file: str) -> bool:
    """A member of an archive that is still there raises another error."""
    try:
        os.stat(file)  # noqa: PTH116
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
