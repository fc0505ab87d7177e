"""Finding the runs in a document or a table, by whichever format claims them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from attribution.core import LogError, NotALogError, UsageError
from attribution.readers import spans
from attribution.readers.decoding.parse import parse, parse_lines
from attribution.readers.decoding.tables import PROBE_ROWS, Table, read_csv
from attribution.readers.decoding.text import unix_lines
from attribution.readers.detection import columns, embedded, layouts, refusals
from attribution.readers.detection.claims import FORMAT_NAMES, FORMATS, GENERIC, Findings, Found, claim, warned, wrapped
from attribution.readers.detection.shapes import are_records, may_hold_runs, only_looks_plain
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.finish import NO_STEPS
from attribution.readers.fields import Record
from attribution.readers.limits import check_length
from attribution.readers.options import ReadOptions

_SAMPLE = 20
"""How many items of a list or object are tried before it is taken to hold no runs."""


class Detector:
    def __init__(self, options: ReadOptions, named: bool = True) -> None:
        """Tables that the user did not name must look more like a log to count as one."""
        if options.input_format and options.input_format not in FORMAT_NAMES:
            raise UsageError(f"No format is called {options.input_format!r}. Pick from: {', '.join(FORMAT_NAMES)}.")
        columns.check_fields(options.columns)
        self.given, self.wanted, self.named = options.columns, options.input_format, named
        self.forced = self.wanted in FORMATS
        self.formats = [self.wanted] if self.wanted in FORMATS else list(FORMATS)
        self._particular = [name for name in self.formats if name not in GENERIC]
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
        if not found and are_records(document.value):
            self.mappable = Table(document.value[:PROBE_ROWS])
        return found or [self._unrecognised(document)]

    def in_each(self, values: Iterator[Any], document: Document) -> Iterator[Found | LogError]:
        """What `in_value` finds in a list of runs, without the whole list at hand."""
        start = list(islice(values, _SAMPLE))
        has_cells = columns.holds_runs(start)
        for value in chain(start, values):
            part = replace(document, value=columns.with_nested(value) if has_cells else value)
            yield from self._search(part, depth=2) or [self._unrecognised(part)]

    def finds_a_run_in_each(self, start: Table | list[Any], document: Document) -> bool:
        """Whether the first records of a file give the same runs one by one as they do together."""
        records = start.rows if isinstance(start, Table) else start
        if self.given or self.wanted == "csv" or not are_records(records):
            return False
        if isinstance(start, Table):
            together = self.in_table(start, document)
        else:
            together = self._search(replace(document, value=list(records)))
        runs = [item for item in together if isinstance(item, Found) and item.format not in spans.FORMATS]
        if len(runs) != len(records) or all(len(run.draft.rows) < 2 for run in runs):
            return False
        return runs == list(self.in_each(iter(records), document))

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
            if self.named:
                return [refusals.no_such_column(missing[0], table, document.source)]
            return Detector(ReadOptions(self.wanted), named=False).in_table(table, document)
        found = warned(self._table(table, document), table.warnings)
        if not found:
            self.mappable = replace(table, rows=table.rows[:PROBE_ROWS])
        return found or [refusals.unmapped(table, document.source, self.wanted)]

    def _missing_columns(self, table: Table) -> list[str]:
        return [name for name in self.given.values() if name and not columns.find_column(name, table.columns)]

    def _table(self, table: Table, document: Document) -> Findings:
        mapping = columns.guess_columns(table, self.given)
        if "steps" in mapping:
            return self._items(columns.run_rows(table, mapping), document, depth=1)
        if "agent" in self.given or "text" in self.given:
            mapped = "text" in mapping and ("agent" in mapping or "role" in mapping)
            holds_steps = mapped or columns.holds_steps(table, mapping, self.named)
            return self._steps(table, mapping, document) if holds_steps else []
        if columns.holds_runs(table.rows):
            runs = columns.run_rows(table, {name: column for name, column in mapping.items() if name in self.given})
            return self._claim(replace(document, value=runs), self._particular) or self._items(runs, document, depth=1)
        start = replace(document, value=[columns.with_nested(row) for row in table.rows[:PROBE_ROWS]])
        if not self._claim(start, self._particular) and columns.holds_steps(table, mapping, self.named):
            return self._steps(table, mapping, document)
        rows = replace(document, value=[columns.with_nested(row) for row in table.rows])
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
                found += self._claim(run, self.formats if self.forced else GENERIC)
        return [replace(item, table=table.kind) if isinstance(item, Found) else item for item in found]

    def _search(self, document: Document, depth: int = 3, formats: Iterable[str] | None = None) -> Findings:
        """Try the value as it is, and then the places where logs get wrapped."""
        value = document.value
        if embedded.is_notebook(value):
            return self._notebook(document)
        if (usual := layouts.as_usual(value, self.named)) is not value:
            found = self._claim(document, self._particular) or self._search(
                replace(document, value=usual), depth, formats
            )
            if found:
                return found
        if isinstance(value, list) and (found := self._records(value, document)):
            return found
        if isinstance(value, list) and columns.holds_runs(value):
            value[:] = map(columns.with_nested, value)
        found = self._claim(document, formats or self.formats)
        if found and not self._only_looks_plain(found, value):
            return found
        if not depth:
            return []
        if isinstance(value, list):
            found = self._items(value, document, depth - 1) or self._guessed(value, document)
            return found or self._printed({"log": value}, document)
        return self._object(document, depth - 1) if isinstance(value, dict) else []

    def _only_looks_plain(self, found: Findings, value: Any) -> bool:
        first = found[0]
        if self.forced or not isinstance(first, Found) or first.format != "plain":
            return False
        return only_looks_plain(value, first.draft, self.named)

    def _records(self, records: list[Any], document: Document) -> Findings:
        """JSON records are a table too when the user mapped their keys, or when they belong to several runs."""
        if not are_records(records):
            return []
        table = Table(records)
        if self.given and not self._missing_columns(table):
            return warned(self._table(table, document), table.warnings)
        runs = columns.split_records(table)
        if not 1 < len(runs) <= len(records) / 2:
            return []
        return self._claim(document, self._particular) or self._each_run(runs, document)

    def _each_run(self, runs: list[tuple[str, list[Any]]], document: Document) -> Findings:
        """Nothing, unless the records of every one make a run."""
        found: Findings = []
        for name, records in runs:
            claimed = self._claim(replace(document, value=records), self.formats)
            if not claimed:
                return []
            for item in claimed:
                if isinstance(item, Found):
                    item.names = (name,) if name else ()
                    item.draft.task = item.draft.task or Record(records[0]).text("task", "question")
            found += claimed
        return found

    def _guessed(self, records: list[Any], document: Document) -> Findings:
        table = Table(records if are_records(records) else [])
        mapping = columns.guess_columns(table, {})
        found = self._steps(table, mapping, document) if columns.holds_steps(table, mapping, named=False) else []
        return warned(found, table.warnings)

    def _items(self, items: list[Any], document: Document, depth: int, formats: list[str] | None = None) -> Findings:
        """A list may hold a run in each item. If it does, the items that are not runs are errors.

        The items of a long list are let go as they are read, so that their drafts take their place in memory.
        """
        sample = [self._search(replace(document, value=item), depth, formats) for item in items[:_SAMPLE]]
        # A few items that pass for runs of one step are only the messages among other events.
        has_a_real_one = any(isinstance(one, LogError) or len(one.draft.rows) > 1 for each in sample for one in each)
        mostly_runs = sum(map(bool, sample)) * 2 > len(sample) and columns.holds_runs(items)
        if not has_a_real_one and not mostly_runs:
            return []
        found: Findings = []
        for position, item in enumerate(items):
            part = replace(document, value=item)
            runs = sample[position] if position < _SAMPLE else self._search(part, depth, formats)
            found += runs or [self._unrecognised(part)]
            if position >= PROBE_ROWS:
                items[position] = None
        return found

    def _object(self, document: Document, depth: int) -> Findings:
        """Runs under a wrapper or by name, JSON in a string, or console output in a field."""
        value = columns.with_nested(document.value)
        decoded = any(item is not document.value[key] for key, item in value.items())
        if decoded and (found := self._claim(replace(document, value=value), self.formats)):
            return found
        found = []
        for tried, key in enumerate(key for key, item in value.items() if may_hold_runs(item)):
            if tried >= _SAMPLE and not found:
                break
            for inner in self._search(replace(document, value=value[key]), depth):
                found.append(replace(inner, names=(key, *inner.names)) if isinstance(inner, Found) else inner)
        return wrapped(found or self._printed(value, document), Record(value))

    def _printed(self, value: dict[str, Any], document: Document) -> Findings:
        for text, is_output in embedded.long_texts(value):
            formats = [name for name in self.formats if is_output or self.forced or name != "plain_transcript"]
            if found := self._claim(replace(document, value=None, text=unix_lines(text)), formats):
                return found
        return []

    def _notebook(self, document: Document) -> Findings:
        """What the cells printed, or else the messages that they returned."""
        texts = [replace(document, value=None, text=unix_lines(text)) for text in embedded.cell_outputs(document.value)]
        found = [item for text in texts for item in self._claim(text, self.formats)]
        if found:
            return found
        for text in embedded.returned_values(document.value) + [text.text or "" for text in texts]:
            try:
                parsed = parse(text, document.source, document.settings)
            except LogError:
                continue
            if parsed and not parsed.damage and may_hold_runs(parsed.value):
                found += self._claim(replace(document, value=parsed.value), self.formats)
        return found

    def _json_lines(self, document: Document) -> Findings:
        parsed = parse_lines(document.text or "", document.source, document.settings)
        if not parsed:
            return []
        return warned(self._search(replace(document, value=parsed.value, text=None)), parsed.warnings)

    def _claim(self, document: Document, formats: Iterable[str]) -> Findings:
        return claim(replace(document, forced=True) if self.forced else document, formats)

    def _unrecognised(self, document: Document) -> LogError:
        return refusals.unrecognised(document, self.wanted)
