"""AG2 and AutoGen 0.2 group chats, which is also the shape of Who&When's Algorithm-Generated runs and of ProMAS."""

import re

from attribution.readers.document import Document
from attribution.readers.draft import Draft, Row
from attribution.readers.fields import Record
from attribution.readers.formats.openai_chat import ROLES
from attribution.readers.messages import Conversation, read_conversation, role

_EXIT_CODE = re.compile(r"exitcode: (-?\d+) \(execution \w+\)")
_NOTHING_TO_RUN = "There is no code from the last"
_BRIEFING = re.compile(r"You are given: \(1\) a task.*?(?=# Task and suggestions from manager)", re.DOTALL)
_PEOPLE = {"user", "human", "admin", "user_proxy", "userproxy", "customer"}


def read(document: Document) -> list[Draft]:
    conversation = document.conversation
    return [read_conversation(conversation, adjust)] if conversation and _is_group_chat(conversation) else []


def _is_group_chat(conversation: Conversation) -> bool:
    """`role` is relative to one agent here, so the others all speak as `user` under their own names."""
    named = [message for message in conversation.messages if message.name("name") and role(message) != "tool"]
    if not named or not conversation.roles <= ROLES | {""}:
        return False
    if any(message.has("speaker", "message", "tool_output") for message in conversation.messages):
        return False
    others = {message.name("name") for message in named if role(message) == "user"}
    ran_code = any(_EXIT_CODE.match(message.text("content") or "") for message in named)
    return conversation.envelope.has("history", "chat_history") or len(others) > 1 or ran_code


def adjust(row: Row, message: Record) -> None:
    if row.kind == "user" and row.agent.casefold() not in _PEOPLE:
        row.kind = "agent"
    if result := _EXIT_CODE.match(row.text):
        row.kind = "tool"
        row.error = result[0] if int(result[1]) else None
    elif row.text.startswith(_NOTHING_TO_RUN):
        row.kind, row.purpose = "tool", "routing"
    elif row.text.strip() == "TERMINATE":
        row.purpose = "routing"
    elif briefing := _BRIEFING.match(row.text):
        row.purpose = "plan"
        row.fold(0, briefing.end(), "standing prompt and task")
    elif row.text.startswith("Address: ") and "Viewport position:" in row.text[:2000]:
        row.mark_output(0, "page")
