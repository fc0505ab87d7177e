"""Full-text search. Text is split into terms here, so that the indexes of both databases find the same runs.

Indexing takes a good share of an import's time, and most commands never search. So it waits until it is needed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from sqlalchemy import Boolean, ColumnElement, Connection, bindparam, false, func, insert, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from attribution.workspace.database import DamagedRecordError, Database, Row, batches, update_runs
from attribution.workspace.occurrences import transcript_of
from attribution.workspace.tables import documents, parts, runs, words

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese put no space between words
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_CAMEL_CASE_PART = re.compile(r"[A-Z](?<=[a-z].)[a-z]+")
_MAX_WORD_LENGTH = 32
_MIN_PREFIX_LENGTH = 3
_MAX_QUERY_TERMS = 24
_RUNS_AT_A_TIME = 50
_TERMS_PER_ROW = 3000  # a tsvector of PostgreSQL takes 1 MB at most
_LAST_INDEXED_PART = select(func.coalesce(func.max(words.c.part), -1)).where(words.c.run_id == runs.c.id)
_WAITING = (
    select(documents.c.run_id, documents.c.digest, _LAST_INDEXED_PART.scalar_subquery())
    .join_from(documents, runs)
    .where(runs.c.id.in_(bindparam("keys")), runs.c.unindexed.is_not(None))
)


def update_index(database: Database) -> None:
    """Index the runs that were stored or changed since. Of a long run that grew, only the new parts are read."""
    for keys in batches(database.column(select(runs.c.id).where(runs.c.unindexed.is_not(None))), _RUNS_AT_A_TIME):
        with database.read() as connection:
            waiting = connection.execute(_WAITING.add_columns(documents.c.run), {"keys": keys}).all()
            try:
                found = {
                    (key, digest, last): _new_rows(connection, key, text, last) for key, digest, last, text in waiting
                }
            except KeyError:
                raise DamagedRecordError from None
        with database.write() as connection:
            # Meanwhile, another process may have indexed or changed some of them.
            unchanged = [one for one in map(tuple, connection.execute(_WAITING, {"keys": keys})) if one in found]
            if rows := [row for one in unchanged for row in found[one]]:
                connection.execute(insert(words), rows)
            update_runs(connection, {key: {"unindexed": None} for key, _, _ in unchanged})


def _new_rows(connection: Connection, key: str, document: str, last_indexed: int) -> list[Row]:
    """The rows of `words` that a run lacks."""
    run = json.loads(document)
    trajectory, rows, known = run["trajectory"], list[Row](), set[str]()
    names = [transcript_of(key), run["source"], trajectory["task"], trajectory["final_answer"] or ""]

    def add(part: int | None, terms: set[str]) -> None:
        new = sorted(terms - known)
        known.update(new)
        for start in range(0, len(new) or 1, _TERMS_PER_ROW):  # even an empty row tells that the part is indexed
            rows.append({"run_id": key, "part": part, "terms": " ".join(new[start : start + _TERMS_PER_ROW])})

    unindexed = select(parts.c.number, parts.c.steps).where(parts.c.run_id == key, parts.c.number > last_indexed)
    for number, steps in connection.execute(unindexed.order_by(parts.c.number)) if "steps" not in trajectory else ():
        add(number, _terms(_texts(json.loads(steps))))
    add(None, _terms([*names, *_texts(trajectory.get("steps", ()))]))
    return rows


def _texts(steps: Iterable[Row]) -> Iterator[str]:
    for step in steps:
        yield from (step["agent"], step["text"], step["error"] or "")
        yield from (f"{call['name']}({call['arguments']})" for call in step["tool_calls"])


def _terms(texts: Iterable[str]) -> set[str]:
    """The words, and each pair of them that only punctuation separates."""
    text = " ".join({piece for text in texts for piece in text.split()})
    terms = set()
    for piece in " ".join([text, *_CAMEL_CASE_PART.findall(text)]).casefold().split():
        if piece.isascii() and piece.isalnum():
            terms.add(piece[:_MAX_WORD_LENGTH])
        else:
            found = _words(piece)
            terms.update(found, map("_".join, pairwise(found)))
    return terms


def search_conditions(text: str) -> list[ColumnElement[bool]]:
    """Conditions on `runs`: each word of `text` has to begin a word of the run."""
    terms = list(dict.fromkeys(_query_terms(text)))[:_MAX_QUERY_TERMS]
    if text.strip() and not terms:
        return [false()]
    tests = (_HasTerm(f'"{term}"{"*" * prefix}', f"'{term}'{':*' * prefix}") for term, prefix in terms)
    return [runs.c.id.in_(select(words.c.run_id).where(has_term)) for has_term in tests]


def _query_terms(text: str) -> Iterator[tuple[str, bool]]:
    """Each term, and whether it matches as a prefix. `run_7.json` gives `run_7` and `7_json`, to keep its order."""
    for piece in text.casefold().split():
        found = _words(piece)
        terms = list(map("_".join, pairwise(found))) or found
        for number, term in enumerate(terms, 1):
            yield term, number == len(terms) and len(term) >= _MIN_PREFIX_LENGTH and not term[-1].isdecimal()


def _words(piece: str) -> list[str]:
    return [part[:_MAX_WORD_LENGTH] for part in _WORD.findall(piece)]


class _HasTerm(FunctionElement[bool]):
    """Whether a row of `words` has a term, given as an FTS5 query and as a `tsquery`."""

    type = Boolean()
    inherit_cache = True


@compiles(_HasTerm, "sqlite")
def _compile_for_sqlite(has_term: _HasTerm, compiler: SQLCompiler, **options: Any) -> str:
    query = compiler.process(has_term.clauses.clauses[0], **options)
    return f"(words.id IN (SELECT rowid FROM words_index WHERE words_index MATCH {query}))"


@compiles(_HasTerm, "postgresql")
def _compile_for_postgresql(has_term: _HasTerm, compiler: SQLCompiler, **options: Any) -> str:
    return f"(words.terms @@ CAST({compiler.process(has_term.clauses.clauses[1], **options)} AS tsquery))"
