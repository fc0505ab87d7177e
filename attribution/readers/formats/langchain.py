"""LangChain's messages, flat, as constructors or as `{type, data}`, alone or in a graph's final state."""

from attribution.readers.drafting.conversation import Conversation, read_conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.threads import ASSISTANT, follow_handoffs
from attribution.readers.fields import Record

_TYPES = {"human", "ai", "humanmessage", "aimessage", "aimessagechunk"}


def read(document: Document) -> list[Draft]:
    conversation = document.conversation
    if not conversation or not (any(map(_is_own, conversation.messages[:30])) or document.forced):
        return []
    return [read_messages(conversation)]


def read_messages(conversation: Conversation) -> Draft:
    draft = read_conversation(conversation)
    if (prompt := conversation.envelope.get("system_prompt")) and isinstance(prompt, str):
        draft.descriptions.setdefault(ASSISTANT, prompt)
    _credit_agents(draft.rows)
    follow_handoffs(draft.rows)
    return draft


def _is_own(message: Record) -> bool:
    return (message.text("type") or "").casefold() in _TYPES or message.has("additional_kwargs")


def _credit_agents(rows: list[Row]) -> None:
    """Graphs put an agent's output back as a human message: under the agent's name, or as the JSON that it wrote."""
    people = [row for row in rows if row.kind == "user"]
    for row in people[1:]:
        if row.agent not in ("user", people[0].agent):
            row.kind = "agent"
        elif row.text.startswith(("{", "[{")) and not people[0].text.startswith(("{", "[{")):
            row.agent, row.kind = ASSISTANT, "agent"
