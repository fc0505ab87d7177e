"""AG2 and AutoGen 0.2 group chats, which is also the shape of Who&When's Algorithm-Generated runs and of ProMAS."""

import re

from attribution.readers.drafting.blocks import gist
from attribution.readers.drafting.conversation import Conversation, read_conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.envelope import TASK
from attribution.readers.drafting.messages import is_person, role
from attribution.readers.drafting.threads import ASSISTANT, follow_handoffs
from attribution.readers.fields import Record
from attribution.readers.formats.openai_chat import ROLES

_EXIT_CODE = re.compile(r"exitcode: (-?\d{1,9}) \(execution \w+\)")
_NOTHING_TO_RUN = "There is no code from the last"
_BRIEFING = re.compile(r"You are given: \(1\) a task.*?(?=# Task and suggestions from manager)", re.DOTALL)


def read(document: Document) -> list[Draft]:
    conversation = document.conversation
    if not conversation or not (_is_ag2(conversation) or document.forced):
        return []
    draft = read_conversation(conversation, _adjust, split=True)
    if not conversation.envelope.has(*TASK, "mistake_step"):
        _name_the_two(draft, conversation)
        mark_start(draft)
    follow_handoffs(draft.rows)
    return [draft]


def _is_ag2(conversation: Conversation) -> bool:
    """`role` is relative to one agent here, so the others all speak as `user` under their own names."""
    if any(message.has("tool_responses") for message in conversation.messages):
        return True
    if conversation.envelope.has("chat_history") and conversation.envelope.has("chat_id", "human_input"):
        return True
    named = [message for message in conversation.messages if message.name("name") and role(message) != "tool"]
    if not named or not conversation.roles <= ROLES | {""}:
        return False
    if any(message.has("speaker", "message", "tool_output") for message in conversation.messages):
        return False
    others = {message.name("name") for message in named if role(message) == "user"}
    ran_code = any(_EXIT_CODE.match(message.text("content") or "") for message in named)
    return conversation.envelope.has("history", "chat_history") or len(others) > 1 or ran_code


def _name_the_two(draft: Draft, conversation: Conversation) -> None:
    """A chat of two may name neither, and calls the one that began it the assistant."""
    if role(conversation.messages[0]) == "assistant" and not any(m.has("name") for m in conversation.messages):
        for row in draft.rows:
            if row.kind != "tool":
                began = row.agent == ASSISTANT and not row.tool_calls
                row.agent, row.kind = ("user", "user") if began else (ASSISTANT, "agent")


def mark_start(draft: Draft) -> None:
    """The first message is the task, whoever sent it. A stand-in for a person is no agent."""
    spoken = [row for row in draft.rows if row.kind in ("user", "agent")]
    if not spoken or spoken[0].tool_calls:
        return
    draft.task = spoken[0].text.strip()
    for row in spoken:
        if is_person(row.agent) and not row.tool_calls:
            row.kind = "user"
        if row.kind == "user" and not row.text.strip():
            row.purpose = "routing"
        if is_person(row.recipient or ""):
            row.recipient = None


def _adjust(row: Row, message: Record) -> None:
    if row.kind == "user" and not is_person(row.agent):
        row.kind = "agent"
    if row.tool_calls and row.text == "None":  # a group chat turns a null into text
        row.text = ""
    mark(row)


def mark(row: Row) -> None:
    """Tell from its text what a message is."""
    if result := _EXIT_CODE.match(row.text):
        row.kind = "tool"
        row.error = result[0] if int(result[1]) else None
    elif row.kind == "tool" and row.text.startswith("Error: "):
        row.error = gist(row.text)
    elif row.text.startswith(_NOTHING_TO_RUN):
        row.kind, row.purpose = "tool", "routing"
    elif row.text.strip() == "TERMINATE":
        row.purpose = "routing"
    elif briefing := _BRIEFING.match(row.text):
        row.purpose = "plan"
        row.fold(0, briefing.end(), "standing prompt and task")
    elif row.text.startswith("Address: ") and "Viewport position:" in row.text[:2000]:
        row.mark_output(0, "page")
