"""A file's contents, as the formats are shown them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from attribution.core import Settings
from attribution.readers.drafting.conversation import Conversation, find_conversation
from attribution.readers.fields import Record
from attribution.readers.limits import check_length


@dataclass(frozen=True)
class Document:
    value: Any
    """Its JSON; for JSON Lines, the list of its lines' values."""
    source: str
    settings: Settings
    text: str | None = None
    """The text of a file that is not JSON; `value` is then None."""
    beside: Callable[[str], list["Document"]] = lambda pattern: []
    """Opens the files that match a glob pattern, relative to this file's folder and never above it."""
    forced: bool = False
    """The user named the format, so a reader should take the document if it can."""

    @cached_property
    def record(self) -> Record:
        """Its value if that is an object, and otherwise an empty one."""
        return Record(self.value)

    @cached_property
    def conversation(self) -> Conversation | None:
        """The list of messages, if it has one in a usual place."""
        conversation = find_conversation(self.value)
        if conversation:
            check_length(len(conversation.messages), self.source, self.settings)
        return conversation
