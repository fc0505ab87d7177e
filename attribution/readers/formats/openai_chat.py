"""OpenAI chat completions: `{role, content}` with tool calls and their results."""

from attribution.readers.document import Document
from attribution.readers.draft import Draft
from attribution.readers.fields import Record
from attribution.readers.messages import Conversation, read_conversation

ROLES = {"system", "developer", "user", "assistant", "tool", "function"}


def read(document: Document) -> list[Draft]:
    conversation = document.conversation
    if not conversation or not conversation.roles <= ROLES:
        return []
    # A logged request keeps its last reply outside the list.
    choices = conversation.envelope.at("response").items("choices") or conversation.envelope.items("choices")
    replies = [reply for choice in choices[:1] if (reply := Record(choice).at("message")).raw]
    return [read_conversation(Conversation(conversation.envelope, conversation.messages + replies))]
