"""A document to its runs, by whichever format claims it."""

from collections.abc import Iterator
from dataclasses import replace

from attribution.core import LogError, NotALogError, Run, listing, one_line
from attribution.readers.document import Document
from attribution.readers.draft import Draft
from attribution.readers.fields import Record
from attribution.readers.finish import finish
from attribution.readers.formats import FORMATS
from attribution.readers.messages import LISTS


def read_document(document: Document, fingerprint: str, warnings: list[str]) -> Iterator[Run | LogError]:
    """Yield each run of a file, or what is wrong with it. `warnings` apply to the file as a whole."""
    found = _drafts(document)
    for number, item in enumerate(found, 1):
        suffix = f"#{number}" if len(found) > 1 else ""
        source = document.source + suffix
        if isinstance(item, LogError):
            yield type(item)(source, item.cause)
            continue
        name, draft = item
        draft.warnings.update(warnings)
        try:
            yield finish(
                draft, source=source, format=name, fingerprint=fingerprint + suffix, settings=document.settings
            )
        except LogError as error:
            yield error


def _drafts(document: Document) -> list[tuple[str, Draft] | LogError]:
    """A list that no format claims as a whole may hold a run in each item."""
    if claimed := _claim(document):
        return claimed
    items = Record(document.value).get("runs") or document.value
    parts = [replace(document, value=item) for item in items] if isinstance(items, list) else []
    claims = [_claim(part) for part in parts[:20]]
    if not any(claims):
        return [_unrecognised(document)]
    claims += [_claim(part) for part in parts[20:]]
    return [item for part, claim in zip(parts, claims, strict=True) for item in claim or [_unrecognised(part)]]


def _claim(document: Document) -> list[tuple[str, Draft] | LogError]:
    try:
        for name, read in FORMATS.items():
            if drafts := read(document):
                return [(name, draft) for draft in drafts]
    except LogError as error:
        return [error]
    return []


def _unrecognised(document: Document) -> LogError:
    value = document.value
    if document.text is not None:
        return NotALogError(
            document.source,
            f"is text that starts with {one_line(document.text, 40)!r}, and has no steps with a speaker and a message. "
            "See the plain format in docs/formats.md.",
        )
    if value == [] or any(Record(value).has(key) and not Record(value).get(key) for key in LISTS):
        return LogError(
            document.source, "holds no steps. Check that the run started, and that its log was saved whole."
        )
    keys = listing([repr(one_line(str(key), 24)) for key in Record(value[0] if isinstance(value, list) else value).raw])
    found = f"JSON with the keys {keys}" if keys else "JSON"
    return NotALogError(
        document.source,
        f"is {found}, and has no steps with a speaker and a message. See the plain format in docs/formats.md.",
    )
