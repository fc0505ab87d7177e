"""Finding runs by their words. The words are cut here, so that both databases' full-text indexes find the same runs."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from sqlalchemy import Boolean, ColumnElement, false, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from attribution.core import Run
from attribution.workspace.tables import runs, words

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
