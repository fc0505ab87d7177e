"""CrewAI's `output_log_file`, as text or JSON: each task with its agent and its output, and no tool calls."""

import re
from datetime import datetime

from attribution.readers.drafting.console import console_text, cut, find_headers
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.events import find_events
from attribution.readers.drafting.messages import MESSAGE, read_time
from attribution.readers.fields import Record
from attribution.readers.formats import crewai_events

_ENTRY = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d): (?=(?:task_name|task|agent)=)", re.MULTILINE)
_CUT_HEADER = re.compile(r'"\n\d[\d: -]{0,20}[a-z_]{0,9}\Z')
_FIELD = re.compile(r'(?:\A|", |, )(task_name|task|agent|status|output)="?')
_PAUSE_BETWEEN_RUNS = 30


def read(document: Document) -> list[Draft]:
    if document.text:
        text = console_text(document)
        headers = find_headers(text, _ENTRY, document)
        turns = cut(text, headers, document) if headers else []
        drafts = _read_log([Record(_fields(turn.body) | {"timestamp": turn.header[1]}) for turn in turns])
        if drafts and turns[-1].body.count('="') and not text.rstrip().endswith('"'):
            drafts[-1].warn("The log is cut off in its last entry. What comes before the cut was read.")
        return drafts
    value = document.value
    if isinstance(value, list) and value and all(isinstance(item, list) and item for item in value):
        entries = [Record(entry) for item in value for entry in item] if _is_entry(Record(value[0][0])) else []
        return _read_log(entries)
    return _read_log(find_events(document, _is_entry)) or crewai_events.read(document)


def _is_entry(entry: Record) -> bool:
    status = _status(entry)
    is_older = status == "started" and entry.has("task") and entry.has("timestamp") and not entry.has(*MESSAGE)
    return entry.has("agent") and (is_older or (entry.has("task_name") and status in ("started", "completed")))


def _status(entry: Record) -> str:
    return (entry.text("status") or "").casefold()


def _fields(entry: str) -> dict[str, str]:
    """Quotes inside a value are not escaped, so a value ends only where a key that has not come yet begins."""
    entry = _CUT_HEADER.sub('"', entry)
    marks: dict[str, re.Match[str]] = {}
    for found in _FIELD.finditer(entry):
        if "output" not in marks:
            marks.setdefault(found[1], found)
    ends = [*(found.start() for found in list(marks.values())[1:]), len(entry.rstrip().removesuffix('"'))]
    return {key: entry[found.end() : end] for (key, found), end in zip(marks.items(), ends, strict=False)}


def _read_log(entries: list[Record]) -> list[Draft]:
    runs: list[list[Record]] = []
    for entry in entries:
        if not runs or _starts_again(entry, runs[-1][0], runs[-1][-1]):
            runs.append([])
        runs[-1].append(entry)
    return [_read_run(run) for run in runs]


def _starts_again(entry: Record, first: Record, last: Record) -> bool:
    """Runs are appended. Within one, a task starts as soon as the one before it ends."""
    if _status(entry) != "started" or entry.name("agent") != first.name("agent"):
        return False
    name = entry.text("task_name")
    same = entry.text("task") == first.text("task") or (name not in (None, "None") and name == first.text("task_name"))
    now, then = (_time(record, Draft()) for record in (entry, last))
    return same or bool(now and then and now.timestamp() - then.timestamp() > _PAUSE_BETWEEN_RUNS)


def _time(record: Record, draft: Draft) -> datetime | None:
    return read_time(record.get("timestamp"), draft)


def _read_run(entries: list[Record]) -> Draft:
    draft = Draft()
    unfinished: dict[tuple[str, str], None] = {}
    for entry in entries:
        agent, task, time = entry.name("agent") or "unknown", entry.text("task") or "", _time(entry, draft)
        if _status(entry) == "started":
            draft.rows.append(Row(crewai_events.CREW, "user", task, recipient=agent, timestamp=time))
            unfinished[agent, task] = None
        elif _status(entry) == "completed":
            draft.rows.append(Row(agent, text=entry.text("output") or "", timestamp=time))
            unfinished.pop((agent, task), None)
        else:
            draft.warn("An entry has no known status, and was left out.")
    for agent, _ in unfinished:
        draft.rows.append(Row(agent, error="The task was started and never completed."))
        draft.outcome = "failed"
    return crewai_events.with_task(draft)
