"""Offering a document to each format in turn, and what comes of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from attribution.core import LogError, one_line
from attribution.readers import formats, labelled, spans
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.drafting.envelope import read_envelope
from attribution.readers.fields import Record
from attribution.readers.limits import too_deep

FORMATS: dict[str, Callable[[Document], list[Draft]]] = {
    "misstep": formats.FORMATS["misstep"],
    **labelled.FORMATS,
    **spans.FORMATS,
    **formats.FORMATS,
}
"""Tried in order, the most particular first."""

FORMAT_NAMES = sorted([*FORMATS, "csv"])

GENERIC = ("magentic_json", "ag2_history", "openai_chat", "plain")
"""Formats that take any list of records with a speaker and a message."""
_OWN_NAMES = ("id", "run_id", "trajectory_id", "trace_id", "session_id", "instance_id", "question_id", "task_id")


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


def claim(document: Document, formats: Iterable[str]) -> Findings:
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
        outer, draft = read_envelope(wrapper), only.draft
        for name in ("task", "task_id", "final_answer", "reference", "symptom", "label"):
            setattr(draft, name, getattr(draft, name) or getattr(outer, name))
        only.names += _names(wrapper)
    return found


def _names(record: Record) -> tuple[str, ...]:
    return tuple(name for key in _OWN_NAMES if (name := record.text(key)))
