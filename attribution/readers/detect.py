"""Finding the runs in a document or a table, by offering it and its parts to each format in turn."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from attribution.core import LogError, NotALogError, UsageError, listing, one_line
from attribution.readers import columns, wrappers
from attribution.readers.benchmarks import inspect_ai, labelled_sets, tau_bench
from attribution.readers.benchmarks.labelled_sets import is_label
from attribution.readers.builder.conversation import LISTS, read_metadata
from attribution.readers.builder.document import Document
from attribution.readers.builder.finish import NO_STEPS
from attribution.readers.builder.run import RunBuilder
from attribution.readers.coding_agents import atif, claude_code, openhands, swe_agent
from attribution.readers.fields import Record, is_one_of
from attribution.readers.files import ReadOptions, check_length, too_deep
from attribution.readers.formats import (
    adk,
    ag2,
    agentchat,
    anthropic,
    crewai,
    exports,
    langchain,
    openai,
    plain,
    pydantic_ai,
    smolagents,
)
from attribution.readers.tables import PROBE_ROWS, Table, read_csv
from attribution.readers.text import parse, parse_lines, unix_lines
from attribution.readers.traces import langfuse, langsmith, mlflow, openai_agents, otel_genai
from attribution.readers.wrappers import are_records, may_hold_runs, only_looks_plain

# Offering a document to each format in turn, and what comes of it.


_TRACE_FORMATS = {
    "langsmith": langsmith.read,
    "langfuse": langfuse.read,
    "openai_agents": openai_agents.read,
    "mlflow": mlflow.read,
    "openinference": otel_genai.read_openinference,
    "otel_genai": otel_genai.read_otel_genai,
}
FORMATS: dict[str, Callable[[Document], list[RunBuilder]]] = {
    "misstep": exports.read,
    "aegis": labelled_sets.read_aegis,
    "agentprocessbench": labelled_sets.read_agentprocessbench,
    "whowhen_pro": labelled_sets.read_whowhen_pro,
    "tracertraj": labelled_sets.read_tracertraj,
    **_TRACE_FORMATS,
    "atif": atif.read,
    "inspect": inspect_ai.read,
    "tau_bench": tau_bench.read,
    "swe_agent": swe_agent.read,
    "claude_code": claude_code.read,
    "adk": adk.read,
    "openhands": openhands.read,
    "pydantic_ai": pydantic_ai.read,
    "smolagents": smolagents.read,
    "crewai": crewai.read,
    "langgraph": langchain.read_langgraph,
    "autogen_agentchat": agentchat.read_agentchat,
    "langchain": langchain.read_langchain,
    "openai_responses": openai.read_responses,
    "anthropic": anthropic.read,
    "magentic_json": agentchat.read_magentic_json,
    "ag2_history": ag2.read_ag2_history,
    "openai_chat": openai.read_chat,
    "plain": plain.read_plain,
    "magentic_console": agentchat.read_magentic_console,
    "agentchat_console": agentchat.read_agentchat_console,
    "ag2_console": ag2.read_ag2_console,
    "langchain_console": langchain.read_langchain_console,
    "plain_transcript": plain.read_transcript,
}
"""Tried in order, the most particular first. A format returns no runs for a document that is not its own."""

FORMAT_NAMES = sorted([*FORMATS, "csv"])

GENERIC = ("magentic_json", "ag2_history", "openai_chat", "plain")
"""Formats that take any list of records with a speaker and a message."""
_OWN_NAMES = ("id", "run_id", "trajectory_id", "trace_id", "session_id", "instance_id", "question_id", "task_id")


class ReaderError(LogError):
    """A format's reader met something that it was not written for."""


@dataclass
class Found:
    format: str
    draft: RunBuilder
    names: tuple[str, ...] = ()
    """What the log itself calls the run."""
    table: str | None = None
    """The kind of table that had its steps as rows."""


Findings = list[Found | LogError]


def try_formats(document: Document, formats: Iterable[str]) -> Findings:
    """What the first of these formats that takes the document makes of it."""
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
            return [Found(name, draft, _names(Record(record))) for draft, record in zip(drafts, records, strict=True)]
    return []


def reader_error(source: str, format: str, error: Exception) -> ReaderError:
    """One odd log must not end the reading of a folder."""
    fault = f"{type(error).__name__}: {one_line(str(error), 100)}"
    made = ReaderError(source, f"could not be read as {format} ({fault}). Try --input-format, and report this.")
    made.__cause__ = error
    return made


def warned(found: Findings, warnings: list[str]) -> Findings:
    for item in found:
        if isinstance(item, Found):
            item.draft.warnings.update(warnings)
    return found


def wrapped(found: Findings, wrapper: Record) -> Findings:
    """What a wrapper says of the one run inside it counts as the run's own."""
    if len(found) == 1 and isinstance(only := found[0], Found):
        outer, draft = read_metadata(wrapper), only.draft
        for name in ("task", "task_id", "final_answer", "reference", "symptom", "label"):
            setattr(draft, name, getattr(draft, name) or getattr(outer, name))
        only.names += _names(wrapper)
    return found


def _names(record: Record) -> tuple[str, ...]:
    return tuple(name for key in _OWN_NAMES if (name := record.text(key)))


# What to say of a file in which no run was found.


_MAPPING = "--column agent=NAME --column text=NAME"


def unrecognised(document: Document, wanted: str | None) -> LogError:
    """`wanted` is the format that the user named."""
    value, source = document.value, document.source
    first = Record(value[0]) if isinstance(value, list) and value else document.record
    if any(item == [] and is_one_of(key, *LISTS) for key, item in document.record.raw.items()):
        return LogError(source, NO_STEPS)
    if value == []:
        return NotALogError(source, NO_STEPS)
    if is_label(first):
        return NotALogError(source, "holds AgentRx labels, not runs. Open it together with its runs.")
    if wrappers.is_notebook(value):
        return NotALogError(source, "is a notebook whose saved output shows no agents' messages.")
    if wanted:
        return _not_in_format(source, wanted)
    advice = "See the plain format in docs/formats.md."
    if document.text is not None:
        what = f"text that starts with {one_line(document.text, 40)!r}"
    else:
        what = f"JSON with the keys {_quoted(first.raw)}" if first.raw else "JSON"
    if first.raw and isinstance(value, list):
        advice = f"If it has them under other keys, map those, as with {_MAPPING}. {advice}"
    return NotALogError(source, f"is {what}, and has no steps with a speaker and a message. {advice}")


def unmapped(table: Table, source: str, wanted: str | None) -> NotALogError:
    if wanted and wanted != "csv":
        return _not_in_format(source, wanted)
    cause = (
        f"is a table with the columns {_quoted(table.columns)}, and it is not clear which hold the speaker and the "
        f"message. If it is a log, map them, as with {_MAPPING}."
    )
    return NotALogError(source, cause)


def no_such_column(name: str, table: Table, source: str) -> NotALogError:
    return NotALogError(source, f"has no column called {name!r}. Its columns are {_quoted(table.columns, 20)}.")


def _not_in_format(source: str, wanted: str) -> NotALogError:
    return NotALogError(source, f"is not in the format {wanted}. Leave the format out to have it detected.")


def _quoted(names: Iterable[Any], most: int = 6) -> str:
    return listing([repr(one_line(str(name), 24)) for name in names], most)


# Finding the runs in a document or a table, by whichever format claims them.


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
        runs = [item for item in together if isinstance(item, Found) and item.format not in _TRACE_FORMATS]
        if len(runs) != len(records) or all(len(run.draft.steps) < 2 for run in runs):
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
                return [no_such_column(missing[0], table, document.source)]
            return Detector(ReadOptions(self.wanted), named=False).in_table(table, document)
        found = warned(self._table(table, document), table.warnings)
        if not found:
            self.mappable = replace(table, rows=table.rows[:PROBE_ROWS])
        return found or [unmapped(table, document.source, self.wanted)]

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
        if wrappers.is_notebook(value):
            return self._notebook(document)
        if (usual := wrappers.as_usual(value, self.named)) is not value:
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
        has_a_real_one = any(isinstance(one, LogError) or len(one.draft.steps) > 1 for each in sample for one in each)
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
        for text, is_output in wrappers.long_texts(value):
            formats = [name for name in self.formats if is_output or self.forced or name != "plain_transcript"]
            if found := self._claim(replace(document, value=None, text=unix_lines(text)), formats):
                return found
        return []

    def _notebook(self, document: Document) -> Findings:
        """What the cells printed, or else the messages that they returned."""
        texts = [replace(document, value=None, text=unix_lines(text)) for text in wrappers.cell_outputs(document.value)]
        found = [item for text in texts for item in self._claim(text, self.formats)]
        if found:
            return found
        for text in wrappers.returned_values(document.value) + [text.text or "" for text in texts]:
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
        return try_formats(replace(document, forced=True) if self.forced else document, formats)

    def _unrecognised(self, document: Document) -> LogError:
        return unrecognised(document, self.wanted)
