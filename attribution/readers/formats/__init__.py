"""The formats by name."""

from collections.abc import Callable

from attribution.readers.document import Document
from attribution.readers.draft import Draft
from attribution.readers.formats import ag2_history, magentic_json, openai_chat, plain

FORMATS: dict[str, Callable[[Document], list[Draft]]] = {
    "magentic_json": magentic_json.read,
    "ag2_history": ag2_history.read,
    "openai_chat": openai_chat.read,
    "plain": plain.read,
}
"""Tried in order, the most particular first. A reader returns no drafts for a document that is not its own."""
