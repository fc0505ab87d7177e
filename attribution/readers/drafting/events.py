"""Finding the records of a log whose format types them: a list of events, bare or under a key."""

from collections.abc import Callable

from attribution.readers.drafting.document import Document
from attribution.readers.fields import Record
from attribution.readers.limits import check_length

_SAMPLE = 20
_MOST_RECORDS_A_STEP = 4


def find_events(document: Document, is_own: Callable[[Record], object], *keys: str) -> list[Record]:
    """All the records, if a sample of them has one of a kind that only this format has."""
    value = document.value
    events = value if isinstance(value, list) else Record(value).get(*keys) or [value]
    if not isinstance(events, list):
        return []
    sample = events[:_SAMPLE] + events[_SAMPLE :: len(events) // _SAMPLE + 1]
    if not any(is_own(Record(event)) for event in sample):
        return []
    if len(events) > _MOST_RECORDS_A_STEP * document.settings.max_steps:
        check_length(len(events), document.source, document.settings)
    return [Record(event) for event in events]
