"""What to say of a file in which no run was found."""

from collections.abc import Iterable
from typing import Any

from attribution.core import LogError, NotALogError, listing, one_line
from attribution.readers.decoding.tables import Table
from attribution.readers.detection import embedded
from attribution.readers.drafting.conversation import LISTS
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.finish import NO_STEPS
from attribution.readers.fields import Record, is_one_of
from attribution.readers.labelled import agentrx

_MAPPING = "--column agent=NAME --column text=NAME"


def unrecognised(document: Document, wanted: str | None) -> LogError:
    """`wanted` is the format that the user named."""
    value, source = document.value, document.source
    first = Record(value[0]) if isinstance(value, list) and value else document.record
    if any(item == [] and is_one_of(key, *LISTS) for key, item in document.record.raw.items()):
        return LogError(source, NO_STEPS)
    if value == []:
        return NotALogError(source, NO_STEPS)
    if agentrx.is_label(first):
        return NotALogError(source, "holds AgentRx labels, not runs. Open it together with its runs.")
    if embedded.is_notebook(value):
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
