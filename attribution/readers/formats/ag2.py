"""AG2 and AutoGen 0.2: group chats and console output."""

import re

from attribution.core import ToolCall
from attribution.readers.builder.blocks import UNNAMED_TOOL, gist
from attribution.readers.builder.conversation import TASK, Conversation, read_conversation
from attribution.readers.builder.document import (
    Document,
    Turn,
    console_text,
    cut,
    find_headers,
    note_preamble,
    split_crash,
)
from attribution.readers.builder.links import ASSISTANT, follow_handoffs, join_results
from attribution.readers.builder.messages import is_person, role
from attribution.readers.builder.run import RunBuilder, StepBuilder, replace_blobs
from attribution.readers.fields import Record
from attribution.readers.formats.openai import ROLES

# AG2 and AutoGen 0.2 group chats, which is also the shape of Who&When's Algorithm-Generated runs and of ProMAS.


_EXIT_CODE = re.compile(r"exitcode: (-?\d{1,9}) \(execution \w+\)")
_NOTHING_TO_RUN = "There is no code from the last"
_BRIEFING = re.compile(r"You are given: \(1\) a task.*?(?=# Task and suggestions from manager)", re.DOTALL)


def read_ag2_history(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if not conversation or not (_is_ag2(conversation) or document.forced):
        return []
    draft = read_conversation(conversation, _adjust, split=True)
    if not conversation.envelope.has(*TASK, "mistake_step"):
        _name_the_two(draft, conversation)
        mark_start(draft)
    follow_handoffs(draft.steps)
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


def _name_the_two(draft: RunBuilder, conversation: Conversation) -> None:
    """A chat of two may name neither, and calls the one that began it the assistant."""
    if role(conversation.messages[0]) == "assistant" and not any(m.has("name") for m in conversation.messages):
        for row in draft.steps:
            if row.kind != "tool":
                began = row.agent == ASSISTANT and not row.tool_calls
                row.agent, row.kind = ("user", "user") if began else (ASSISTANT, "agent")


def mark_start(draft: RunBuilder) -> None:
    """The first message is the task, whoever sent it. A stand-in for a person is no agent."""
    spoken = [row for row in draft.steps if row.kind in ("user", "agent")]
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


def _adjust(row: StepBuilder, message: Record) -> None:
    if row.kind == "user" and not is_person(row.agent):
        row.kind = "agent"
    if row.tool_calls and row.text == "None":  # a group chat turns a null into text
        row.text = ""
    mark(row)


def mark(row: StepBuilder) -> None:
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


# What AG2 and AutoGen 0.2 print: `Sender (to Recipient):`, the message, and a rule of 80 dashes.


_HEADER = re.compile(r"^(\w[^\n():]{0,79}) \(to ([^\n()]{1,80})\):[ \t]*$", re.MULTILINE)
_RULE = re.compile(r"^-{80,120}[ \t]*$", re.MULTILINE)
_TOOL = re.compile(
    r"^\*{5} (?:Suggested (?:tool|function) call(?: \((?P<call>[^\n()]{0,200})\))?: (?P<tool>\S{1,200})"
    r"|Response from calling (?P<what>tool|function) [(\"](?P<answers>[^\n()\"]{0,200})[)\"]) \*{5}[ \t]*$",
    re.MULTILINE | re.IGNORECASE,
)
_STARS = re.compile(r"^\*{20,}[ \t]*$", re.MULTILINE)
_END = re.compile(r"^>{8} TERMINATING RUN[^:\n]{0,60}: (.*)", re.MULTILINE)
_MANAGERS = ("chat_manager", "manager", "group_manager", "group_chat_manager")


def read_ag2_console(document: Document) -> list[RunBuilder]:
    text = console_text(document)
    headers = find_headers(text, _HEADER, document) if " (to " in text else []
    if not headers or not (_RULE.search(text) or len(headers) > 1 or headers[0].start() == 0 or document.forced):
        return []
    drafts = [RunBuilder()]
    note_preamble(drafts[0], text[: headers[0].start()].replace("Starting a new chat....", ""))
    opening, ended = headers[0][0], False
    turns = _whole_turns(cut(text, headers, document), ruled=2 * len(_RULE.findall(text)) >= len(headers))
    for turn in turns:
        if ended and turn.header[0] == opening:
            drafts.append(RunBuilder())
        # A message may hold rules of its own, and all that is printed between messages follows the last.
        rules = list(_RULE.finditer(turn.body))
        body, after = (turn.body[: rules[-1].start()], turn.body[rules[-1].end() :]) if rules else (turn.body, "")
        drafts[-1].steps += _rows(turn.header[1].strip(), turn.header[2].strip(), body)
        end = _END.search(after)
        ended = bool(end) and "Starting a new chat" not in after
        if end and end[1].startswith("Maximum") and (turn is turns[-1] or ended):
            drafts[-1].stop(end[1])
        if turn is turns[-1] and (crash := split_crash(after)[1]):
            drafts[-1].stop(crash, error=True)
        elif turn is turns[-1] and not rules:
            drafts[-1].warn("The log is cut off in its last message. What comes before the cut was read.")
    for draft in drafts:
        join_results(draft.steps)
        mark_start(draft)
        follow_handoffs(draft.steps)
    return drafts


def _whole_turns(turns: list[Turn], ruled: bool) -> list[Turn]:
    """Some versions print the header of a tool's result twice. A header inside a message is a quotation."""
    whole: list[tuple[re.Match[str], list[str]]] = []
    is_open = False
    for turn in turns:
        if is_open and whole[-1][0][0] == turn.header[0] and not whole[-1][1][-1].strip():
            whole[-1][1].append(turn.body)
        elif is_open and ruled and not _TOOL.search(turn.body) and not whole[-1][1][-1].rstrip().endswith("*" * 20):
            whole[-1][1].append(turn.header[0] + turn.body)
        else:
            whole.append((turn.header, [turn.body]))
        is_open = not _RULE.search(turn.body)
    return [Turn(header, "".join(parts)) for header, parts in whole]


def _rows(sender: str, recipient: str, body: str) -> list[StepBuilder]:
    marks = list(_TOOL.finditer(body))
    own = StepBuilder(sender, text=body[: marks[0].start() if marks else None].strip())
    own.recipient = None if recipient.casefold() in _MANAGERS else recipient
    results = []
    for found, end in zip(marks, [*(found.start() for found in marks[1:]), len(body)], strict=False):
        stars = list(_STARS.finditer(body, found.end(), end))
        text = body[found.end() : stars[-1].start() if stars else end].strip()
        if found["tool"]:
            arguments = replace_blobs(text.removeprefix("Arguments:").strip())
            own.tool_calls.append(ToolCall(name=found["tool"], arguments=arguments, id=found["call"]))
        elif found["what"].casefold() == "tool":
            results.append(StepBuilder(UNNAMED_TOOL, "tool", text, call_id=found["answers"]))
        else:
            results.append(StepBuilder(found["answers"] or UNNAMED_TOOL, "tool", text))
    if own.tool_calls:
        own.recipient = None  # whoever runs the tool does not answer in their own name
    rows = results if results and not own.text else [own, *results]
    for row in rows:
        mark(row)
    return rows
