"""The formats, and the choice among them by content."""

from collections.abc import Callable

from attribution.readers.draft import Draft
from attribution.readers.formats import ag2_history, magentic_json, openai_chat
from attribution.readers.messages import Conversation, read_conversation

FORMATS: dict[str, Callable[[Conversation], Draft | None]] = {
    "magentic_json": magentic_json.read,
    "ag2_history": ag2_history.read,
    "openai_chat": openai_chat.read,
}
"""Tried in order. A reader returns None for a log that is not its own."""


def read_any(conversation: Conversation) -> tuple[str, Draft]:
    """Messages that no framework claims are in the plain format, which is the engine's own."""
    for name, read in FORMATS.items():
        if draft := read(conversation):
            return name, draft
    return "plain", read_conversation(conversation)
