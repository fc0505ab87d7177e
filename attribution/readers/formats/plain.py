"""Misstep's own format, for anyone to write: steps with a speaker and a message. It is the engine's, as it stands."""

from attribution.readers.drafting.conversation import read_conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft


def read(document: Document) -> list[Draft]:
    return [read_conversation(document.conversation)] if document.conversation else []
