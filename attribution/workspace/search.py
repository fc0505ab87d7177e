"""Full-text search. Text is split into terms here, so that the indexes of both databases find the same runs."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from sqlalchemy import Boolean, ColumnElement, false, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from attribution.workspace.tables import runs, words

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese put no space between words
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_CAMEL_CASE_PART = re.compile(r"[A-Z](?<=[a-z].)[a-z]+")
_MAX_WORD_LENGTH = 32
_MIN_PREFIX_LENGTH = 3
_MAX_QUERY_TERMS = 24
_TERMS_PER_ROW = 3000  # a tsvector of PostgreSQL takes 1 MB at most


class SearchTerms:
    """The terms of one run: its words, and each pair of words that only punctuation separates."""

    def __init__(self) -> None:
        self._pieces: set[str] = set()
        self._terms: set[str] = set()

    def add(self, texts: Iterable[str]) -> list[str]:
        """The terms that no earlier text had, as one text for each row of `words`."""
        text = " ".join(texts)
        pieces = {*text.casefold().split(), *map(str.casefold, _CAMEL_CASE_PART.findall(text))} - self._pieces
        terms = set()
        for piece in pieces:
            if piece.isascii() and piece.isalnum():
                terms.add(piece[:_MAX_WORD_LENGTH])
            else:
                parts = _words(piece)
                terms.update(parts, map("_".join, pairwise(parts)))
        new = sorted(terms - self._terms)
        self._pieces |= pieces
        self._terms |= terms
        return [" ".join(new[start : start + _TERMS_PER_ROW]) for start in range(0, len(new), _TERMS_PER_ROW)]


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
        parts = _words(piece)
        terms = list(map("_".join, pairwise(parts))) or parts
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
