"""A parsed file to its runs."""

from collections.abc import Iterator
from typing import Any

from attribution.core import LogError, NotALogError, Run, Settings, listing, one_line
from attribution.readers.decode import Parsed
from attribution.readers.fields import Record
from attribution.readers.finish import check_length, finish
from attribution.readers.formats import read_any
from attribution.readers.messages import LISTS, find_conversation, is_message


def read_document(parsed: Parsed, source: str, fingerprint: str, settings: Settings) -> Iterator[Run | LogError]:
    """Yield each run of a file, or what is wrong with it."""
    parts = _split(parsed.value)
    for number, part in enumerate(parts, 1):
        suffix = f"#{number}" if len(parts) > 1 else ""
        try:
            conversation = find_conversation([part] if is_message(part) and not _holds_steps(part) else part)
            if conversation is None:
                raise _unrecognised(part, source + suffix)
            check_length(len(conversation.messages), source + suffix, settings)
            format, draft = read_any(conversation)
            draft.warnings.update(parsed.warnings)
            yield finish(
                draft, source=source + suffix, format=format, fingerprint=fingerprint + suffix, settings=settings
            )
        except LogError as error:
            yield error


def _holds_steps(value: Any) -> bool:
    return isinstance(Record(value).get(*LISTS), list)


def _split(document: Any) -> list[Any]:
    """A list whose items are whole conversations holds several runs."""
    items = Record(document).get("runs") or document
    if isinstance(items, list) and any(find_conversation(item) for item in items[:5]):
        return items
    return [document]


def _unrecognised(document: Any, source: str) -> LogError:
    if document == [] or any(Record(document).has(key) and not Record(document).get(key) for key in LISTS):
        return LogError(source, "holds no steps. Check that the run started, and that its log was saved whole.")
    first = document[0] if isinstance(document, list) else document
    keys = listing([repr(one_line(str(key), 24)) for key in Record(first).raw])
    found = f"JSON with the keys {keys}" if keys else "JSON"
    return NotALogError(
        source, f"is {found}, and has no steps with a speaker and a message. See the plain format in docs/formats.md."
    )
