"""Format detection: finding the runs in a document or a table by trying each format on it and on its parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from attribution.core import LogError, NotALogError, UsageError, listing, one_line
from attribution.readers import columns, layouts
from attribution.readers.benchmarks import labelled_datasets
from attribution.readers.builder.conversation import LISTS
from attribution.readers.builder.document import Document
from attribution.readers.builder.metadata import fill_in, read_metadata
from attribution.readers.builder.run import NO_STEPS, RunBuilder
from attribution.readers.coding_agents import sessions
from attribution.readers.decode_and_parse import AfterGap, parse, parse_lines, unix_lines
from attribution.readers.fields import Record, is_one_of
from attribution.readers.format_table import FORMAT_NAMES, FORMATS, TRACE_FORMATS
from attribution.readers.input_files import ReadOptions, check_length, nesting_error
from attribution.readers.tables import PROBE_ROWS, Table, read_csv

_GENERIC = ("magentic_json", "ag2_history", "openai_chat", "plain")
"""Formats that take any list of records with a speaker and a message."""
_NAME_KEYS = ("id", "run_id", "trajectory_id", "trace_id", "session_id", "instance_id", "question_id", "task_id")
_MAPPING = "--column agent=NAME --column text=NAME"
_MAP_THE_KEYS = f"To read it, map the keys that hold the speaker and the message, as with {_MAPPING}."
_WRONG_FORMAT = "is not in the format {}. Leave the format out to have it detected."
_SAMPLE = 20
"""How many items of a list or object are tried before it is taken to hold no runs."""
_DECIDING = 5
"""How many of a list's first items decide how it is read."""


class ReaderError(LogError):
    """An unexpected error inside a format's reader."""


@dataclass
class DetectedRun:
    format: str
    builder: RunBuilder
    names: tuple[str, ...] = ()
    """The ids that the log itself gives the run."""
    table: str | None = None
    """The kind of table, if the run's steps were the rows of one."""


Detections = list[DetectedRun | LogError]


class Wrapper(NamedTuple):
    """An object around a list of runs that is read in parts."""

    fields: dict[str, Any]
    key: str

    def around(self, items: list[Any]) -> dict[str, Any]:
        return self.fields | {self.key: list(items)}


class Detector:
    """Finds the runs in a file's text, JSON value or table. What is not a run comes back as an error."""

    def __init__(self, options: ReadOptions, named: bool = True) -> None:
        """A table in a file that the user has not `named` must look more like a log to count as one."""
        if options.input_format and options.input_format not in FORMAT_NAMES:
            raise UsageError(f"No format is called {options.input_format!r}. Pick from: {', '.join(FORMAT_NAMES)}.")
        if unknown := [name for name in options.columns if name not in columns.FIELDS]:
            raise UsageError(f"A column cannot be mapped to {unknown[0]!r}. Pick from: {', '.join(columns.FIELDS)}.")
        self.given, self.wanted, self.named = options.columns, options.input_format, named
        self.has_labels = options.labels is not None
        self.forced = self.wanted in FORMATS
        self.formats = [self.wanted] if self.wanted in FORMATS else list(FORMATS)
        self._specific = [name for name in self.formats if name not in _GENERIC]
        self.table_preview: Table | None = None
        """The start of the last table that had a row for each step, or could not be read."""

    def in_text(self, document: Document) -> Detections:
        """Text that is not JSON from its start: a table, console output, or JSON Lines among other lines."""
        text = document.text or ""
        as_table = partial(read_csv, text, lambda cells: columns.score_header(cells, self.given))
        start = as_table(max_rows=PROBE_ROWS)
        found = self.in_long_table(start, as_table, document) if start else []
        if any(not isinstance(item, NotALogError) for item in found):
            return found
        lines = replace(document, text=unix_lines(text))
        if self.wanted != "csv" and (runs := self._in_json_lines(lines) or self._try(lines, self.formats)):
            self.table_preview = None
            return runs
        return found or [self._unrecognised(document)]

    def in_value(self, document: Document) -> Detections:
        found = [] if self.wanted == "csv" else self._read_or_refuse(document)
        if not found and layouts.are_records(document.value):
            self.table_preview = Table(document.value[:PROBE_ROWS])
        return found or [self._unrecognised(document)]

    def in_each(
        self, values: Iterator[Any], document: Document, wrapper: Wrapper | None = None
    ) -> Iterator[DetectedRun | LogError]:
        """What `in_value` finds in a list of runs, or in an object around one, without the whole list in memory."""
        start = list(islice(values, _DECIDING))
        if wrapper:
            yield from self.in_value(replace(document, value=wrapper.around(start)))
            while batch := list(islice(values, _SAMPLE)):
                yield from self._in_batch(batch, start, document, wrapper)
            return
        has_cells = columns.has_run_rows(start)
        for value in chain(start, values):
            part = replace(document, value=columns.parse_cells(value) if has_cells else value)
            if isinstance(value, LogError):  # a record that was refused unread
                yield value
            else:
                yield from self._search(part, depth=2) or [self._unrecognised(part)]

    def _in_batch(self, batch: list[Any], start: list[Any], document: Document, wrapper: Wrapper) -> Detections:
        """Each batch is put after the list's `start`, so that all are read in the same way."""
        found = self.in_value(replace(document, value=wrapper.around(start + batch)))
        if len(found) > len(start):
            return found[len(start) :]
        if len(batch) == 1:  # the error that it caused
            return found[-1:]
        return [item for value in batch for item in self._in_batch([value], start, document, wrapper)]

    def finds_a_run_in_each(self, start: Table | list[Any], document: Document, wrapper: Wrapper | None) -> bool:
        """Whether the first records of a file give the same runs through `in_each` as they do together."""
        records = start.rows if isinstance(start, Table) else start
        if self.given or self.wanted == "csv" or not layouts.are_records(records):
            return False
        if isinstance(start, Table):
            together = self.in_table(start, document)
        else:
            together = self.in_value(replace(document, value=wrapper.around(records) if wrapper else list(records)))
        runs = [item for item in together if isinstance(item, DetectedRun) and item.format not in TRACE_FORMATS]
        if len(runs) != len(records) or all(len(run.builder.steps) < 2 for run in runs):
            return False
        return runs == list(self.in_each(iter(records), document, wrapper))

    def in_long_table(self, start: Table, read_all: Callable[[], Table | None], document: Document) -> Detections:
        """Most large tables are not logs, so the rest is read only if the start looks like one."""
        found = self.in_table(start, document)
        if start.is_complete or all(isinstance(item, NotALogError) for item in found):
            return found
        return self.in_table(read_all() or start, document)

    def in_table(self, table: Table, document: Document) -> Detections:
        document = replace(document, text=None)
        if not table.rows:
            return [NotALogError(document.source, NO_STEPS)]
        if missing := self._missing_columns(table):
            if self.named:
                cause = f"has no column called {missing[0]!r}. Its columns are {_quoted(table.columns, 20)}."
                return [NotALogError(document.source, cause)]
            return Detector(ReadOptions(self.wanted), named=False).in_table(table, document)
        if found := _warn(self._in_rows(table, document), table.warnings):
            return found
        self.table_preview = replace(table, rows=table.rows[:PROBE_ROWS])
        cause = (
            f"is a table with the columns {_quoted(table.columns)}, and it is not clear which hold the speaker and the "
            f"message. If it is a log, map them, as with {_MAPPING}."
        )
        return [NotALogError(document.source, _WRONG_FORMAT.format(self.wanted) if self.forced else cause)]

    def _missing_columns(self, table: Table) -> list[str]:
        return [name for name in self.given.values() if name and not columns.find_column(name, table.columns)]

    def _in_rows(self, table: Table, document: Document) -> Detections:
        mapping = columns.guess_columns(table, self.given)
        if "steps" in mapping:
            return self._in_items(replace(document, value=columns.run_rows(table, mapping)), depth=1)
        if "agent" in self.given or "text" in self.given:
            mapped = "text" in mapping and ("agent" in mapping or "role" in mapping)
            is_log = mapped or columns.has_step_rows(table, mapping, self.named)
            return self._in_step_rows(table, mapping, document) if is_log else []
        if columns.has_run_rows(table.rows):
            given = {name: column for name, column in mapping.items() if name in self.given}
            runs = replace(document, value=columns.run_rows(table, given))
            return self._try(runs, self._specific) or self._in_items(runs, depth=1)
        start = replace(document, value=[columns.parse_cells(row) for row in table.rows[:PROBE_ROWS]])
        if not self._try(start, self._specific) and columns.has_step_rows(table, mapping, self.named):
            return self._in_step_rows(table, mapping, document)
        rows = replace(document, value=[columns.parse_cells(row) for row in table.rows])
        return self._try(rows, self._specific) or self._in_items(rows, depth=1, formats=self._specific)

    def _in_step_rows(self, table: Table, mapping: Mapping[str, str], document: Document) -> Detections:
        self.table_preview = replace(table, rows=table.rows[:PROBE_ROWS])
        found: Detections = []
        for name, rows in columns.split_runs(table, mapping):
            try:
                check_length(len(rows), document.source, document.settings)
                warnings: list[str] = []
                run = replace(document, value=columns.plain_run(name, rows, mapping, warnings))
                found += _warn(self._try(run, self.formats if self.forced else _GENERIC), warnings)
            except LogError as error:
                found.append(error)
        return [replace(item, table=table.kind) if isinstance(item, DetectedRun) else item for item in found]

    def _read_or_refuse(self, document: Document) -> Detections:
        """The runs in a value, or an error if it is a stream of unknown events that would make no sense as steps."""
        is_guessed = not self.given and not self.forced
        if is_guessed and (refusal := sessions.refuse_unsupported(document, _MAP_THE_KEYS)):
            return [refusal]
        events = layouts.find_event_stream(document.value) if is_guessed else []
        for record in document.value if self.has_labels and isinstance(document.value, list) else ():
            if isinstance(record, AfterGap):
                record.has_label = True
        found = self._search(document)
        runs = [item for item in found if isinstance(item, DetectedRun)]
        is_known = any(run.format not in _GENERIC for run in runs) or (found and not runs)  # a format's own error
        if not events or is_known or layouts.events_read_well(events, [run.builder for run in runs]):
            return found
        self.table_preview = Table(events[:PROBE_ROWS])
        cause = (
            f"is a stream of events of the types {_quoted(layouts.event_types(events), 8)}, in no format that "
            f"Misstep knows. {_MAP_THE_KEYS}"
        )
        return [NotALogError(document.source, cause)]

    def _search(self, document: Document, depth: int = 3, formats: Iterable[str] | None = None) -> Detections:
        """Try the value as it is, and then the places where logs get wrapped."""
        value = document.value
        if layouts.is_notebook(value):
            return self._in_notebook(document)
        if (layout := layouts.normalize_layout(value, self.named)) is not value:
            normalized = replace(document, value=layout)
            if found := self._try(document, self._specific) or self._search(normalized, depth, formats):
                return found
        if layouts.are_records(value) and (found := self._in_records(value, document)):
            return found
        if isinstance(value, list) and columns.has_run_rows(value):
            value[:] = map(columns.parse_cells, value)
        if found := self._try(document, formats or self.formats):
            first = found[0]
            as_plain = first.builder if isinstance(first, DetectedRun) and first.format == "plain" else None
            if self.forced or not as_plain or not layouts.only_looks_plain(value, as_plain, self.named):
                return found
        if not depth:
            return []
        if isinstance(value, list):
            found = self._in_items(document, depth - 1) or self._in_guessed_columns(value, document)
            return found or self._in_text_fields({"log": value}, document)
        return self._in_object(document, depth - 1) if isinstance(value, dict) else []

    def _in_records(self, records: list[Any], document: Document) -> Detections:
        """Read JSON records as a table if the user mapped their keys, or if they belong to several runs."""
        table = Table(columns.with_nested_columns(records, self.given.values()))
        if self.given and not self._missing_columns(table):
            if layouts.find_event_stream(records):
                columns.drop_rows_without_content(table, columns.guess_columns(table, self.given))
            return _warn(self._in_rows(table, document), table.warnings)
        groups = columns.split_records(table)
        if not 1 < len(groups) <= len(records) / 2:
            return []
        return self._try(document, self._specific) or self._in_groups(groups, document)

    def _in_groups(self, groups: list[tuple[str, list[Any]]], document: Document) -> Detections:
        """A run for each named group of records, or nothing if any group is not a run."""
        found: Detections = []
        for name, records in groups:
            runs = self._try(replace(document, value=records), self.formats)
            if not runs:
                return []
            for item in runs:
                if isinstance(item, DetectedRun):
                    item.names = (name,) if name else ()
                    item.builder.task = item.builder.task or Record(records[0]).text("task", "question")
            found += runs
        return found

    def _in_guessed_columns(self, records: list[Any], document: Document) -> Detections:
        table = Table(records if layouts.are_records(records) else [])
        mapping = columns.guess_columns(table, {})
        if not columns.has_step_rows(table, mapping, named=False):
            return []
        return _warn(self._in_step_rows(table, mapping, document), table.warnings)

    def _in_items(self, document: Document, depth: int, formats: list[str] | None = None) -> Detections:
        """Find a run in each item of a list. If there are any, the items that are not runs become errors.

        The items of a long list are released as they are read, to save memory.
        """
        items = document.value
        sample = [self._search(replace(document, value=item), depth, formats) for item in items[:_SAMPLE]]
        # A few items that each read as a run of one step are only messages in a list of other events.
        has_clear_run = any(isinstance(one, LogError) or len(one.builder.steps) > 1 for each in sample for one in each)
        mostly_runs = sum(map(bool, sample)) * 2 > len(sample) and columns.has_run_rows(items)
        if not has_clear_run and not mostly_runs:
            return []
        found: Detections = []
        for position, item in enumerate(items):
            part = replace(document, value=item)
            runs = sample[position] if position < _SAMPLE else self._search(part, depth, formats)
            found += runs or [self._unrecognised(part)]
            if position >= PROBE_ROWS:
                items[position] = None
        return found

    def _in_object(self, document: Document, depth: int) -> Detections:
        """Runs under a wrapper or by name, JSON in a string, or console output in a field."""
        value = columns.parse_cells(document.value)
        decoded = any(item is not document.value[key] for key, item in value.items())
        if decoded and (found := self._try(replace(document, value=value), self.formats)):
            return found
        found = []
        for tried, key in enumerate(key for key, item in value.items() if layouts.may_hold_runs(item)):
            if tried >= _SAMPLE and not found:
                break
            for inner in self._search(replace(document, value=value[key]), depth):
                found.append(replace(inner, names=(key, *inner.names)) if isinstance(inner, DetectedRun) else inner)
        return _with_wrapper_metadata(found or self._in_text_fields(value, document), Record(value))

    def _in_text_fields(self, value: dict[str, Any], document: Document) -> Detections:
        for text, is_output in layouts.long_texts(value):
            formats = [name for name in self.formats if is_output or self.forced or name != "plain_transcript"]
            if found := self._try(replace(document, value=None, text=unix_lines(text)), formats):
                return found
        return []

    def _in_notebook(self, document: Document) -> Detections:
        """What the cells printed, or else the messages that they returned."""
        texts = [replace(document, value=None, text=unix_lines(text)) for text in layouts.cell_outputs(document.value)]
        if found := [item for text in texts for item in self._try(text, self.formats)]:
            return found
        for text in layouts.returned_values(document.value) + [text.text or "" for text in texts]:
            with suppress(LogError):
                parsed = parse(text, document.source, document.settings)
                if parsed and not parsed.error and layouts.may_hold_runs(parsed.value):
                    found += self._try(replace(document, value=parsed.value), self.formats)
        return found

    def _in_json_lines(self, document: Document) -> Detections:
        parsed = parse_lines(document.text or "", document.source, document.settings)
        if not parsed:
            return []
        found = _warn(self._read_or_refuse(replace(document, value=parsed.value, text=None)), parsed.warnings)
        mark_cut_off(found, parsed.warnings, parsed.records)
        return found

    def _try(self, document: Document, formats: Iterable[str]) -> Detections:
        """The runs, or the error, of the first of these formats that recognises the document."""
        document = replace(document, forced=True) if self.forced else document
        for name in formats:
            try:
                builders = FORMATS[name](document)
            except LogError as error:
                return [error]
            except RecursionError:
                return [nesting_error(document.source, document.settings)]
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                return [reader_error(document.source, name, error)]
            if builders:
                value = document.value
                records = value if isinstance(value, list) and len(value) == len(builders) else [value] * len(builders)
                names = (_names(Record(record)) for record in records)
                return [DetectedRun(name, run, own) for run, own in zip(builders, names, strict=True)]
        return []

    def _unrecognised(self, document: Document) -> LogError:
        """The error for a document in which no run was found."""
        value, source = document.value, document.source
        first = Record(value[0]) if isinstance(value, list) and value else document.record
        if any(item == [] and is_one_of(key, *LISTS) for key, item in document.record.raw.items()):
            return LogError(source, NO_STEPS)
        if value == []:
            return NotALogError(source, NO_STEPS)
        if labelled_datasets.is_agentrx_label(first):
            return NotALogError(source, "holds AgentRx labels, not runs. Open it together with its runs.")
        if layouts.is_notebook(value):
            return NotALogError(source, "is a notebook whose saved output shows no agents' messages.")
        if self.wanted:
            return NotALogError(source, _WRONG_FORMAT.format(self.wanted))
        advice = "See the plain format in docs/inputs.md."
        if document.text is not None:
            what = f"text that starts with {one_line(document.text, 40)!r}"
        else:
            what = f"JSON with the keys {_quoted(first.raw)}" if first.raw else "JSON"
        if first.raw and isinstance(value, list):
            advice = f"If it has them under other keys, map those, as with {_MAPPING}. {advice}"
        return NotALogError(source, f"is {what}, and has no steps with a speaker and a message. {advice}")


def reader_error(source: str, format: str, error: Exception) -> ReaderError:
    """Wrap a reader's unexpected error, so that one odd log does not end the reading of a folder."""
    fault = f"{type(error).__name__}: {one_line(str(error), 100)}"
    wrapped = ReaderError(source, f"could not be read as {format} ({fault}). Try --input-format, and report this.")
    wrapped.__cause__ = error
    return wrapped


def mark_cut_off(found: Detections, warnings: Iterable[str], records: int | None) -> None:
    """Mark the last run of a file that is cut off, unless each of the file's whole `records` is a run."""
    if found and isinstance(last := found[-1], DetectedRun):
        is_whole = records == len(found) and len(last.builder.steps) > 1
        warnings = [*warnings, *(last.builder.warnings if last.table else ())]
        last.builder.cut_off |= not is_whole and any("file is cut off" in warning for warning in warnings)


def _warn(found: Detections, warnings: list[str]) -> Detections:
    for item in found:
        if isinstance(item, DetectedRun):
            item.builder.warnings.update(warnings)
    return found


def _with_wrapper_metadata(found: Detections, wrapper: Record) -> Detections:
    """If a wrapper has only one run inside it, fill in what the run lacks from the wrapper's fields."""
    if len(found) == 1 and isinstance(only := found[0], DetectedRun):
        fill_in(only.builder, read_metadata(wrapper))
        only.names += _names(wrapper)
    return found


def _quoted(names: Iterable[Any], most: int = 6) -> str:
    return listing([repr(one_line(str(name), 24)) for name in names], most)


def _names(record: Record) -> tuple[str, ...]:
    return tuple(name for key in _NAME_KEYS if (name := record.text(key)))
