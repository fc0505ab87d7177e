"""Lists of runs, searched, filtered, sorted and paged in SQL."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Boolean, ColumnElement, Connection, and_, bindparam, exists, false, func, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from attribution.core import Run, clean
from attribution.workspace.tables import blames, runs, words

# Finding runs by their words. The words are cut here, so that both databases' full-text indexes find the same runs.


_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese put no space between words
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z])[A-Z][a-z]+")
_LONGEST = 32
_SHORTEST_PREFIX = 3
_MOST_TERMS = 24
_ROW = 3000
"""Terms in a row of the index, as PostgreSQL takes 1 MB at most."""


def index_rows(run: Run) -> list[str]:
    """The terms of a run's task, source, speakers and steps."""
    texts = [run.id, run.source, run.task, run.trajectory.final_answer or "", *run.trajectory.speakers]
    text = " ".join([*texts, *(f"{step.content} {step.error or ''}" for step in run.steps)])
    terms = set()
    for piece in {*text.casefold().split(), *map(str.casefold, _HUMP.findall(text))}:
        if piece.isascii() and piece.isalnum():
            terms.add(piece[:_LONGEST])
        else:
            parts = _parts(piece)
            terms.update(parts, map("_".join, pairwise(parts)))
    ordered = sorted(terms)
    return [" ".join(ordered[start : start + _ROW]) for start in range(0, len(ordered), _ROW)]


def matching(typed: str) -> list[ColumnElement[bool]]:
    """Conditions on `runs`: each typed word has to begin a word of the run."""
    terms = list(dict.fromkeys(_terms(typed)))[:_MOST_TERMS]
    if typed.strip() and not terms:
        return [false()]
    found = (_Holds(f'"{term}"{"*" if begun else ""}', f"'{term}'{':*' if begun else ''}") for term, begun in terms)
    return [runs.c.id.in_(select(words.c.run_id).where(holds)) for holds in found]


def _terms(typed: str) -> Iterator[tuple[str, bool]]:
    """Each term, and whether it may go on. `run_7.json` is sought as `run_7` and `7_json`, to keep its order."""
    for piece in typed.casefold().split():
        parts = _parts(piece)
        terms = list(map("_".join, pairwise(parts))) or parts
        for number, term in enumerate(terms, 1):
            yield term, number == len(terms) and len(term) >= _SHORTEST_PREFIX and not term[-1].isdecimal()


def _parts(piece: str) -> list[str]:
    return [part[:_LONGEST] for part in _WORD.findall(piece)]


class _Holds(FunctionElement[bool]):
    """Whether a row of `words` has a term, given as an FTS5 query and as a `tsquery`."""

    type = Boolean()
    inherit_cache = True


@compiles(_Holds, "sqlite")
def _in_sqlite(holds: _Holds, compiler: SQLCompiler, **options: Any) -> str:
    query = compiler.process(holds.clauses.clauses[0], **options)
    return f"(words.id IN (SELECT rowid FROM words_index WHERE words_index MATCH {query}))"


@compiles(_Holds, "postgresql")
def _in_postgresql(holds: _Holds, compiler: SQLCompiler, **options: Any) -> str:
    return f"(words.terms @@ CAST({compiler.process(holds.clauses.clauses[1], **options)} AS tsquery))"


# Lists of runs, filtered, sorted and paged in SQL.


Sort = Literal[
    "opened", "task", "steps", "ending", "blamed_agent", "confidence", "label_step", "review", "disagreement", "doubt"
]
Only = Literal["judged", "corrected", "waiting", "disputed", "suspect"]

_ONLY: dict[Only, ColumnElement[bool]] = {
    "judged": runs.c.labelled | runs.c.review.is_not(None),
    "corrected": runs.c.review.is_not(None)
    & exists()
    .where(blames.c.run_id == runs.c.id, blames.c.kind == "correction", blames.c.status == "ok")
    .correlate(runs),
    "waiting": runs.c.review.is_(None) & ~runs.c.succeeded,
    "disputed": runs.c.disputed.is_(True),
    "suspect": runs.c.review.is_(None)
    & (runs.c.label_flawed | ((runs.c.verdicts > 1) & (runs.c.picks == 1) & (runs.c.blamed_step != runs.c.label_step))),
}


class RunSummary(BaseModel, frozen=True):
    id: str
    source: str
    task: str
    steps: int
    ending: str
    warnings: int
    label_agent: str | None
    label_step: int | None
    label_flawed: bool
    """The label points outside the run, or at another agent's step."""
    blamed_agent: str | None
    blamed_step: int | None
    confidence: float | None
    verdicts: int
    picks: int
    """How many different steps the verdicts blame."""
    why: str
    """Why it needs a look."""
    review: str | None
    """The standing correction in a few words."""


@dataclass(frozen=True)
class RunQuery:
    words: str = ""
    """Each has to begin a word of the task, the source, a speaker's name or a step."""
    collection: str | None = None
    ending: str | None = None
    reviewed: bool | None = None
    only: Only | None = None
    """`judged` has a label or a correction, `corrected` a correction that blames a step, and `waiting` is a failure
    that nobody has reviewed. A `disputed` label has a person against it, and a `suspect` one the log or all methods."""
    task_key: str | None = None
    lineups: tuple[str, ...] | None = None
    """The sets of variants that may have been run, as the column holds them."""
    ids: tuple[str, ...] | None = None
    with_removed: bool = False
    """Also the runs that were removed, and are kept for their corrections."""
    sort: Sort = "opened"
    descending: bool = False

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = [runs.c.replaced_by.is_(None)]
        conditions += matching(clean(self.words))
        if not self.with_removed:
            conditions.append(~runs.c.removed)
        if self.collection is not None:
            conditions.append(runs.c.collection == self.collection)
        if self.ending is not None:
            conditions.append(runs.c.ending == self.ending)
        if self.reviewed is not None:
            conditions.append(runs.c.review.is_not(None) if self.reviewed else runs.c.review.is_(None))
        if self.only is not None:
            conditions.append(_ONLY[self.only])
        if self.task_key is not None:
            conditions.append(runs.c.task_key == self.task_key)
        if self.lineups is not None:
            conditions.append(runs.c.lineup.in_(self.lineups))
        if self.ids is not None:  # written into the statement, as there may be more than a database takes parameters
            conditions.append(runs.c.id.in_(bindparam(None, list(self.ids), runs.c.id.type, literal_execute=True)))
        return conditions

    def order(self) -> list[ColumnElement[Any]]:
        """What was opened last comes first, in the order of its files."""
        opened: list[ColumnElement[Any]] = [runs.c.opened_at.desc(), runs.c.position, runs.c.id]
        if self.sort == "opened":
            return opened
        columns = [runs.c.disagreement, runs.c.doubt] if self.sort == "disagreement" else [runs.c[self.sort]]
        return [*((column.desc() if self.descending else column.asc()).nulls_last() for column in columns), *opened]


@dataclass(frozen=True)
class ListPosition:
    """Where a run stands in a list."""

    number: int
    total: int
    previous: str | None
    next: str | None
    next_unreviewed: str | None


def count_runs(connection: Connection, query: RunQuery) -> int:
    return connection.execute(select(func.count()).select_from(runs).where(*query.conditions())).scalar_one()


def list_runs(connection: Connection, query: RunQuery, offset: int, limit: int) -> list[RunSummary]:
    columns = select(*(runs.c[name] for name in RunSummary.model_fields))
    page = columns.where(*query.conditions()).order_by(*query.order()).offset(offset).limit(limit)
    return [RunSummary.model_validate(dict(row)) for row in connection.execute(page).mappings()]


def find_place(connection: Connection, query: RunQuery, run_id: str) -> ListPosition:
    """The run counts as listed even if the filter leaves it out, as when it has just been reviewed."""
    listed = (runs.c.id == run_id) | and_(*query.conditions())
    number = func.row_number().over(order_by=query.order()).label("number")
    ranked = select(runs.c.id, runs.c.review, number).where(listed).cte("ranked")
    here = select(ranked.c.number).where(ranked.c.id == run_id).scalar_subquery()
    waiting = select(ranked.c.id).where(ranked.c.review.is_(None), ranked.c.id != run_id)
    row = connection.execute(
        select(
            here,
            select(func.count()).select_from(ranked).scalar_subquery(),
            select(ranked.c.id).where(ranked.c.number == here - 1).scalar_subquery(),
            select(ranked.c.id).where(ranked.c.number == here + 1).scalar_subquery(),
            waiting.order_by(ranked.c.number < here, ranked.c.number).limit(1).scalar_subquery(),
        )
    ).one()
    return ListPosition(*row)
