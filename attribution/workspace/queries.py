"""`RunQuery`, which searches, filters and sorts runs in SQL, and the entries of the lists that it selects."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, bindparam, case, exists, func, select

from attribution.core import Basis, Correction, Outcome, clean
from attribution.workspace.database import Database
from attribution.workspace.search import search_conditions, update_index
from attribution.workspace.tables import blames, runs, sightings

Sort = Literal[
    "opened", "task", "steps", "ending", "blamed_agent", "confidence", "label_step", "review", "disagreement", "doubt",
    "outcome", "task_id", "trial", "experiment", "score", "failed_checks", "tokens", "cost", "seconds", "cause",
]  # fmt: skip
Only = Literal["judged", "corrected", "waiting", "disputed", "suspect"]

NO_CAUSE = "none"
"""As a query's `cause`, it selects the runs for which none was found."""

NEWEST_FIRST = (func.min(runs.c.stored_at).desc(), func.min(runs.c.position).desc(), runs.c.experiment.desc())
"""For runs that are grouped by experiment. An experiment is as old as its first import."""
REVIEWED = runs.c.review.is_not(None)
_CORRECTED = exists().where(blames.c.run_id == runs.c.id, blames.c.kind == "correction", blames.c.status == "ok")
_ALL_AGAINST_LABEL = (runs.c.verdicts > 1) & (runs.c.picks == 1) & (runs.c.blamed_step != runs.c.label_step)
_ONLY: dict[Only, ColumnElement[bool]] = {
    "judged": runs.c.labelled | REVIEWED,
    "corrected": REVIEWED & _CORRECTED.correlate(runs),
    "waiting": ~REVIEWED & ~runs.c.succeeded,
    "disputed": runs.c.disputed.is_(True),
    "suspect": ~REVIEWED & (runs.c.label_flawed | _ALL_AGAINST_LABEL),
}

_IS_NUMBER = func.ltrim(runs.c.task_id, "0123456789") == ""
_SORT_COLUMNS: dict[Sort, list[ColumnElement[Any]]] = {
    "disagreement": [runs.c.disagreement, runs.c.doubt],
    "task_id": [case((_IS_NUMBER, func.length(runs.c.task_id))), runs.c.task_id, runs.c.trial],  # 2 before 10
}


@dataclass(frozen=True)
class RunQuery:
    words: str = ""
    """Each has to begin a word of the task, the source, a speaker's name or a step."""
    collection: str | None = None
    experiment: str | None = None
    outcome: Outcome | None = None
    ending: str | None = None
    reviewed: bool | None = None
    only: Only | None = None
    """`judged` has a label or a correction, `corrected` a correction that blames a step, and `waiting` is a failure
    that nobody has reviewed. A `disputed` label is contradicted by a correction, and a `suspect` one by the log or
    by all methods."""
    task_key: str | None = None
    task_id: str | None = None
    cause: str | None = None
    """A cause's id, or `NO_CAUSE`. It selects only failed runs, unless `outcome` names another."""
    cause_agent: str | None = None
    shows: str | None = None
    """The key of a `Signature` that occurs in the run. Failed runs have none."""
    variant_ranks: tuple[str, ...] | None = None
    """Only runs with one of these values in that column, which lists the variants that have a verdict."""
    ids: tuple[str, ...] | None = None
    """The keys of occurrences."""
    distinct: bool = False
    """Only one occurrence of each transcript, for what must not count a correction or a label twice."""
    with_removed: bool = False
    """Also the runs that were removed, and are kept for their corrections."""
    sort: Sort = "opened"
    descending: bool = False

    def conditions(self) -> list[ColumnElement[bool]]:
        if self.distinct:
            firsts = select(func.min(runs.c.id)).where(*replace(self, distinct=False).conditions())
            return [runs.c.id.in_(firsts.group_by(runs.c.transcript).correlate(None))]
        conditions = [runs.c.replaced_by.is_(None), *search_conditions(clean(self.words))]
        if not self.with_removed:
            conditions.append(~runs.c.removed)
        equal = {
            name: getattr(self, name)
            for name in ("collection", "experiment", "outcome", "ending", "task_key", "task_id")
        }
        conditions += [runs.c[name] == value for name, value in equal.items() if value is not None]
        if self.cause is not None:
            conditions.append(runs.c.cause.is_(None) if self.cause == NO_CAUSE else runs.c.cause == clean(self.cause))
            conditions.append(runs.c.outcome == (self.outcome or "failed"))
        if self.cause_agent is not None:
            conditions.append(runs.c.cause_agent == clean(self.cause_agent))
        if self.shows is not None:
            conditions.append(runs.c.id.in_(select(sightings.c.run_id).where(sightings.c.signature == self.shows)))
        if self.reviewed is not None:
            conditions.append(REVIEWED if self.reviewed else ~REVIEWED)
        if self.only is not None:
            conditions.append(_ONLY[self.only])
        if self.variant_ranks is not None:
            conditions.append(runs.c.variant_ranks.in_(self.variant_ranks))
        if self.ids is not None:  # written into the statement, as there may be more than a database takes parameters
            conditions.append(runs.c.id.in_(bindparam(None, list(self.ids), runs.c.id.type, literal_execute=True)))
        return conditions

    def conditions_in(self, database: Database) -> list[ColumnElement[bool]]:
        """For a query that may have `words`, which need the search index to be up to date."""
        if self.words:
            update_index(database)
        return self.conditions()

    def select_in(self, database: Database, *columns: ColumnElement[Any]) -> "Select[*tuple[Any, ...]]":
        """These columns of its runs, in its order."""
        return select(*columns).where(*self.conditions_in(database)).order_by(*self.order())

    def count_in(self, database: Database) -> int:
        return int(database.value(select(func.count()).select_from(runs).where(*self.conditions_in(database))))

    def order(self) -> list[ColumnElement[Any]]:
        """Ties go to the latest import, and within it to the order of the files."""
        opened: list[ColumnElement[Any]] = [runs.c.opened_at.desc(), runs.c.position, runs.c.id]
        if self.sort == "opened":
            return opened
        columns = _SORT_COLUMNS.get(self.sort) or [runs.c[self.sort]]
        return [*((column.desc() if self.descending else column.asc()).nulls_last() for column in columns), *opened]


class RunSummary(BaseModel, frozen=True):
    id: str
    """The occurrence's key."""
    transcript: str
    """The run's id."""
    source: str
    task: str
    task_id: str | None
    trial: int | None
    experiment: str | None
    outcome: Outcome
    score: float | None
    failed_checks: int
    first_failed_check: str | None
    tokens: int | None
    cost: float | None
    seconds: float | None
    steps: int
    ending: str
    warnings: int
    label_agent: str | None
    label_step: int | None
    label_flawed: bool
    """The label points outside the run, or at another agent's step."""
    blamed_agent: str | None
    blamed_step: int | None
    basis: Basis | None
    cause: str | None
    confidence: float | None
    verdicts: int
    """How many found a cause. A guess does not count."""
    picks: int
    """How many different steps those blame."""
    why: str
    """Why it needs review."""
    review: str | None
    """The current correction in a few words."""


@dataclass(frozen=True)
class RunTotals:
    """How many runs have each outcome, and what they took. A sum is None where no run tells."""

    succeeded: int
    failed: int
    unknown: int
    tokens: int | None
    cost: float | None
    seconds: float | None

    @property
    def graded(self) -> int:
        return self.succeeded + self.failed

    @property
    def runs(self) -> int:
        return self.graded + self.unknown

    @property
    def pass_rate(self) -> float | None:
        """Among the runs whose outcome is known."""
        return self.succeeded / self.graded if self.graded else None


@dataclass(frozen=True)
class ListPosition:
    """A run's position in a list, from 1, and the ids of its neighbours."""

    number: int
    total: int
    previous: str | None
    next: str | None
    next_unreviewed: str | None


@dataclass(frozen=True)
class HistoryEntry:
    """One correction or undo in the history."""

    number: int
    run_id: str
    source: str
    correction: Correction
    is_current: bool
    """Whether it is its run's current correction."""
    undone: Correction | None
    """For an undo, what it took back."""
