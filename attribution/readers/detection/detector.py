"""Finding the runs in a document or a table, by whichever format claims them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from attribution.core import LogError, NotALogError, UsageError, listing, one_line
from attribution.readers import formats, labelled, spans
from attribution.readers.decoding.parse import parse, parse_lines
from attribution.readers.decoding.tables import PROBE_ROWS, Table, read_csv
from attribution.readers.decoding.text import unix_lines
from attribution.readers.detection import columns, embedded
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.drafting.envelope import read_envelope
from attribution.readers.drafting.finish import NO_STEPS
from attribution.readers.drafting.messages import LISTS
from attribution.readers.fields import Record, as_text
from attribution.readers.labelled import agentrx
from attribution.readers.limits import check_length, too_deep
from attribution.readers.options import ReadOptions

FORMATS: dict[str, Callable[[Document], list[Draft]]] = {
    "misstep": formats.FORMATS["misstep"],
    **labelled.FORMATS,
    **spans.FORMATS,
    **formats.FORMATS,
}
"""Tried in order, the most particular first."""

FORMAT_NAMES = sorted([*FORMATS, "csv"])

_GENERIC = ("magentic_json", "ag2_history", "openai_chat", "plain")
"""Formats that take any list of records with a speaker and a message."""
_OWN_NAMES = ("id", "run_id", "trajectory_id", "trace_id", "session_id", "instance_id", "question_id", "task_id")
_SAMPLE = 20
"""How many items of a list or object are tried before it is taken to hold no runs."""
_PLAIN = "See the plain format in docs/formats.md."


class ReaderError(LogError):
    """A format's reader met something that it was not written for."""


@dataclass
class Found:
    format: str
    draft: Draft
    names: tuple[str, ...] = ()
    """What the log itself calls the run."""
    table: str | None = None
    """The kind of table that had its steps as rows."""


Findings = list[Found | LogError]


class Detector:
    def __init__(self, options: ReadOptions, named: bool = True) -> None:
        """Tables that the user did not name must look more like a log to count as one."""
        if options.input_format and options.input_format not in FORMAT_NAMES:
            raise UsageError(f"No format is called {options.input_format!r}. Pick from: {', '.join(FORMAT_NAMES)}.")
        columns.check_fields(options.columns)
        self.given, self.wanted, self.named = options.columns, options.input_format, named
        self.forced = self.wanted in FORMATS
        self.formats = [self.wanted] if self.wanted in FORMATS else list(FORMATS)
        self._particular = [name for name in self.formats if name not in _GENERIC]
        self.mappable: Table | None = None
        """The start of the last table that had a row for each step, or could not be read."""

    def in_text(self, document: Document) -> Findings:
        """Text that is not JSON from its start: a table, console output, or JSON Lines among other lines."""
        text = document.text or ""
        as_table = partial(read_csv, text, lambda cells: columns.known_headings(cells, self.given))
        start = as_table(most_rows=PROBE_ROWS)
        found = self.in_long_table(start, as_table, document) if start else []
        if any(not isinstance(item, NotALogError) for item in found):
            return found
        lines = replace(document, text=unix_lines(text))
        if self.wanted != "csv" and (claimed := self._json_lines(lines) or self._claim(lines, self.formats)):
            self.mappable = None
            return claimed
        return found or [self._unrecognised(document)]

    def in_value(self, document: Document) -> Findings:
        found = [] if self.wanted == "csv" else self._search(document)
        if not found and _are_records(document.value):
            self.mappable = Table(document.value[:PROBE_ROWS])
        return found or [self._unrecognised(document)]

    def in_long_table(self, start: Table, whole: Callable[[], Table | None], document: Document) -> Findings:
        """Most large tables are not logs, so the rest is read only if the start looks like one."""
        found = self.in_table(start, document)
        if start.whole or all(isinstance(item, NotALogError) for item in found):
            return found
        return self.in_table(whole() or start, document)

    def in_table(self, table: Table, document: Document) -> Findings:
        document = replace(document, text=None)
        if not table.rows:
            return [NotALogError(document.source, NO_STEPS)]
        if missing := self._missing_columns(table):
            cause = f"has no column called {missing[0]!r}. Its columns are {_quoted(table.columns, 20)}."
            if self.named:
                return [NotALogError(document.source, cause)]
            return Detector(ReadOptions(self.wanted), named=False).in_table(table, document)
        found = _warned(self._table(table, document), table.warnings)
        if not found:
            self.mappable = replace(table, rows=table.rows[:PROBE_ROWS])
        cause = (
            f"is a table with the columns {_quoted(table.columns)}, and it is not clear which hold the speaker and the "
            "message. If it is a log, map them, as with --column agent=NAME --column text=NAME."
        )
        return found or [NotALogError(document.source, self._not_as_forced() or cause)]

    def _missing_columns(self, table: Table) -> list[str]:
        return [name for name in self.given.values() if name and not columns.find_column(name, table.columns)]

    def _table(self, table: Table, document: Document) -> Findings:
        mapping = columns.guess_columns(table, self.given)
        if "steps" in mapping:
            return self._items(columns.run_rows(table, mapping), document, depth=1)
        told = "agent" in self.given or "text" in self.given
        if not told and columns.holds_runs(table.rows):
            runs = columns.run_rows(table, {name: column for name, column in mapping.items() if name in self.given})
            return self._claim(replace(document, value=runs), self._particular) or self._items(runs, document, depth=1)
        start = replace(document, value=[] if told else [columns.with_nested(row) for row in table.rows[:PROBE_ROWS]])
        mapped = told and "text" in mapping and ("agent" in mapping or "role" in mapping)
        if not self._claim(start, self._particular) and (mapped or columns.holds_steps(table, mapping, self.named)):
            return self._steps(table, mapping, document)
        rows = replace(document, value=[] if told else [columns.with_nested(row) for row in table.rows])
        return self._claim(rows, self._particular) or self._items(
            rows.value, document, depth=1, formats=self._particular
        )

    def _steps(self, table: Table, mapping: Mapping[str, str], document: Document) -> Findings:
        self.mappable = replace(table, rows=table.rows[:PROBE_ROWS])
        found: Findings = []
        for name, rows in columns.split_runs(table, mapping):
            try:
                check_length(len(rows), document.source, document.settings)
            except LogError as error:
                found.append(error)
            else:
                run = replace(document, value=columns.plain_run(name, rows, mapping))
                found += self._claim(run, self.formats if self.forced else _GENERIC)
        return [replace(item, table=table.kind) if isinstance(item, Found) else item for item in found]

    def _search(self, document: Document, depth: int = 3, formats: Iterable[str] | None = None) -> Findings:
        """Try the value as it is, and then the places where logs get wrapped."""
        value = document.value
        if embedded.is_notebook(value):
            return self._notebook(document)
        if isinstance(value, list) and (found := self._records(value, document)):
            return found
        if isinstance(value, list) and columns.holds_runs(value):
            document = replace(document, value=[columns.with_nested(item) for item in value])
        found = self._claim(document, formats or self.formats)
        if found and not self._only_looks_plain(found, value):
            return found
        if not depth:
            return []
        if isinstance(value, list):
            return self._items(document.value, document, depth - 1) or self._guessed(value, document)
        return self._object(document, depth - 1) if isinstance(value, dict) else []

    def _only_looks_plain(self, found: Findings, value: Any) -> bool:
        """The plain format takes any record with a name and a value, and much data that is no log has those."""
        if self.forced or not isinstance(found[0], Found) or found[0].format != "plain":
            return False
        if isinstance(value, dict):  # a line of JSON Lines by itself, or a file of settings
            return not self.named and not Record(value).has(*LISTS, "speaker", "agent", "content", "message")
        first, speakers = Record(value[0]), [row.agent for row in found[0].draft.rows]
        if not first.has("name", "author", "source") or first.has("speaker", "agent", "agent_name", "role", "sender"):
            return False
        takes_turns = len(set(speakers)) < len(speakers)
        if first.has("content", "message") or not first.has("value", "body", "text"):
            return False
        return first.has("value") or not (self.named or takes_turns)

    def _records(self, records: list[Any], document: Document) -> Findings:
        """JSON records are a table too when the user mapped their keys, or when they belong to several runs."""
        if not _are_records(records):
            return []
        table = Table(records)
        if self.given and not self._missing_columns(table):
            return _warned(self._table(table, document), table.warnings)
        key = next(filter(None, (columns.find_column(key, table.columns) for key in columns.RUN_KEYS)), None)
        runs: dict[str, list[Any]] = {}
        for record in records if key else ():
            runs.setdefault(Record(record).text(key or "") or next(reversed(runs), ""), []).append(record)
        if not 1 < len(runs) <= len(records) / 2:
            return []
        if found := self._claim(document, self._particular):
            return found
        claims = [(name, self._claim(replace(document, value=run), self.formats)) for name, run in runs.items()]
        for (name, claim), run in zip(claims, runs.values(), strict=True):
            for item in claim:
                if isinstance(item, Found):
                    item.names, item.draft.task = (name,), item.draft.task or Record(run[0]).text("task", "question")
        return [item for _, claim in claims for item in claim] if all(claim for _, claim in claims) else []

    def _guessed(self, records: list[Any], document: Document) -> Findings:
        table = Table(records if _are_records(records) else [])
        mapping = columns.guess_columns(table, {})
        found = self._steps(table, mapping, document) if columns.holds_steps(table, mapping, named=False) else []
        return _warned(found, table.warnings)

    def _items(self, items: list[Any], document: Document, depth: int, formats: list[str] | None = None) -> Findings:
        """A list may hold a run in each item. If it does, the items that are not runs are errors."""
        parts = [replace(document, value=item) for item in items[:_SAMPLE]]
        claims = [self._search(part, depth, formats) for part in parts]
        # A few items that pass for runs of one step are only the messages among other events.
        real = (isinstance(item, LogError) or len(item.draft.rows) > 1 for claim in claims for item in claim)
        if not (any(real) or (claims and sum(map(bool, claims)) * 2 > len(claims) and columns.holds_runs(items))):
            return []
        parts += [replace(document, value=item) for item in items[_SAMPLE:]]
        claims += [self._search(part, depth, formats) for part in parts[_SAMPLE:]]
        return [item for part, claim in zip(parts, claims, strict=True) for item in claim or [self._unrecognised(part)]]

    def _object(self, document: Document, depth: int) -> Findings:
        """Runs under a wrapper or by name, JSON in a string, or console output in a field."""
        value = columns.with_nested(document.value)
        decoded = any(item is not document.value[key] for key, item in value.items())
        if decoded and (found := self._claim(replace(document, value=value), self.formats)):
            return found
        found = []
        for tried, key in enumerate(key for key, item in value.items() if _may_hold_runs(item)):
            if tried >= _SAMPLE and not found:
                break
            for inner in self._search(replace(document, value=value[key]), depth):
                found.append(replace(inner, names=(key, *inner.names)) if isinstance(inner, Found) else inner)
        for text, is_output in () if found else embedded.long_texts(value):
            formats = [name for name in self.formats if is_output or self.forced or name != "plain_transcript"]
            if found := self._claim(replace(document, value=None, text=unix_lines(text)), formats):
                break
        return _wrapped(found, Record(value))

    def _notebook(self, document: Document) -> Findings:
        """What the cells printed, or else the messages that they returned."""
        texts = [replace(document, value=None, text=unix_lines(text)) for text in embedded.cell_outputs(document.value)]
        found = [item for text in texts for item in self._claim(text, self.formats)]
        for text in () if found else embedded.returned_values(document.value) + [text.text or "" for text in texts]:
            try:
                parsed = parse(text, document.source, document.settings)
            except LogError:
                continue
            if parsed and not parsed.damage and _may_hold_runs(parsed.value):
                found += self._claim(replace(document, value=parsed.value), self.formats)
        return found

    def _json_lines(self, document: Document) -> Findings:
        parsed = parse_lines(document.text or "", document.source, document.settings)
        return (
            _warned(self._search(replace(document, value=parsed.value, text=None)), parsed.warnings) if parsed else []
        )

    def _claim(self, document: Document, formats: Iterable[str]) -> Findings:
        document = replace(document, forced=self.forced)
        for name in formats:
            try:
                drafts = FORMATS[name](document)
            except LogError as error:
                return [error]
            except RecursionError:
                return [too_deep(document.source, document.settings)]
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                return [reader_error(document.source, name, error)]
            if drafts:
                value = document.value
                records = value if isinstance(value, list) and len(value) == len(drafts) else [value] * len(drafts)
                return [Found(name, draft, _names(record)) for draft, record in zip(drafts, records, strict=True)]
        return []

    def _not_as_forced(self) -> str | None:
        return self.wanted and f"is not in the format {self.wanted}. Leave the format out to have it detected."

    def _unrecognised(self, document: Document) -> LogError:
        value, record = document.value, Record(document.value)
        first = Record(value[0]) if isinstance(value, list) and value else record
        if any(value == [] and Record({key: 1}).has(*LISTS) for key, value in record.raw.items()):
            return LogError(document.source, NO_STEPS)
        if value == []:
            return NotALogError(document.source, NO_STEPS)
        if agentrx.is_label(first):
            return NotALogError(document.source, "holds AgentRx labels, not runs. Open it together with its runs.")
        if embedded.is_notebook(value):
            return NotALogError(document.source, "is a notebook whose saved output shows no agents' messages.")
        if document.text is not None:
            what = f"text that starts with {one_line(document.text, 40)!r}"
        else:
            what = f"JSON with the keys {_quoted(first.raw)}" if first.raw else "JSON"
        cause = f"is {what}, and has no steps with a speaker and a message. {_PLAIN}"
        return NotALogError(document.source, self._not_as_forced() or cause)


def reader_error(source: str, format: str, error: Exception) -> ReaderError:
    """One odd log must not end the reading of a folder."""
    fault = f"{type(error).__name__}: {one_line(str(error), 100)}"
    made = ReaderError(source, f"could not be read as {format} ({fault}). Try --input-format, and report this.")
    made.__cause__ = error
    return made


def _warned(found: Findings, warnings: list[str]) -> Findings:
    for item in found:
        if isinstance(item, Found):
            item.draft.warnings.update(warnings)
    return found


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _names(value: Any) -> tuple[str, ...]:
    record = Record(value)
    return tuple(name for key in _OWN_NAMES if (name := record.text(key)))


def _may_hold_runs(value: Any) -> bool:
    """Settings files are full of lists of names and values, which no wrapper makes a conversation."""
    if isinstance(value, dict):
        return any(isinstance(item, dict | list) or "\n" in as_text(item) for item in islice(value.values(), 200))
    if not isinstance(value, list) or not value:
        return False
    first = Record(value[0])
    is_nested = any(isinstance(first.get(key), list) for key in (*LISTS, "traj", "events", "spans"))
    is_a_list_of_lists = isinstance(value[0], list) and _may_hold_runs(value[0])
    return is_nested or is_a_list_of_lists or first.has("role", "speaker", "agent", "content", "type", "span_id")


def _wrapped(found: Findings, wrapper: Record) -> Findings:
    """What a wrapper says of the one run inside it counts as the run's own."""
    if len(found) == 1 and isinstance(only := found[0], Found):
        outer, draft = read_envelope(wrapper), only.draft
        for name in ("task", "task_id", "final_answer", "reference", "symptom", "label"):
            setattr(draft, name, getattr(draft, name) or getattr(outer, name))
        only.names += _names(wrapper.raw)
    return found


def _quoted(names: Iterable[Any], most: int = 6) -> str:
    return listing([repr(one_line(str(name), 24)) for name in names], most)
