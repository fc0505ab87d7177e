"""Runs that Misstep wrote itself. They are taken word for word, so that each comes back under the same id."""

import re
from typing import Any, get_args

from pydantic import ValidationError

from attribution.core import LogError, Purpose, Span
from attribution.readers.builder.blocks import read_call
from attribution.readers.builder.conversation import TASK, read_metadata
from attribution.readers.builder.document import Document
from attribution.readers.builder.messages import MESSAGE, SPEAKER, read_author
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_int, as_text
from attribution.readers.files import check_length

VERSION = 1
"""Of the records that `export` and `inject` write. Every later release must read this one."""

_NUMBER = re.compile(r"\d{1,9}(\.\d{1,9})?")


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    first = Record(document.value[0]) if isinstance(document.value, list) and document.value else record
    version = first.text("misstep") or ""
    if _NUMBER.fullmatch(version) and float(version) > VERSION:
        cause = f"was written by a newer Misstep, in format {version}. This one reads format {VERSION}: upgrade it."
        raise LogError(document.source, cause)
    if as_int(record.get("misstep")) is None:
        return []
    steps = record.items("steps", "history")
    check_length(len(steps), document.source, document.settings)
    draft = read_metadata(record)
    draft.task = as_text(record.get(*TASK))
    draft.system = record.text("system")
    for step in map(Record, steps):
        draft.steps.append(_row(step, draft))
    return [draft]


def _row(step: Record, draft: RunBuilder) -> StepBuilder:
    row = read_author(step, draft)
    row.agent = as_text(step.get(*SPEAKER)) or row.agent
    row.text = as_text(step.get(*MESSAGE))
    row.tool_calls = [
        read_call(call.raw).model_copy(update={"name": as_text(call.get("name"))})
        for call in step.records("tool_calls")
    ]
    row.error = as_text(step.get("error")) or None
    row.purpose = step.get("purpose") if step.get("purpose") in get_args(Purpose) else None
    row.spans = [span for span in map(_span, step.items("spans")) if span and span.start < span.end <= len(row.text)]
    return row


def _span(value: Any) -> Span | None:
    try:
        return Span.model_validate(value)
    except ValidationError:
        return None
