"""What AG2 and AutoGen 0.2 print: `Sender (to Recipient):`, the message, and a rule of 80 dashes."""

import re

from attribution.core import ToolCall
from attribution.readers.drafting.blocks import UNNAMED_TOOL
from attribution.readers.drafting.console import Turn, console_text, cut, find_headers, note_preamble, split_crash
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.noise import replace_blobs
from attribution.readers.drafting.threads import follow_handoffs, join_results
from attribution.readers.formats.ag2_history import mark, mark_start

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


def read(document: Document) -> list[Draft]:
    text = console_text(document)
    headers = find_headers(text, _HEADER, document) if " (to " in text else []
    if not headers or not (_RULE.search(text) or len(headers) > 1 or headers[0].start() == 0 or document.forced):
        return []
    drafts = [Draft()]
    note_preamble(drafts[0], text[: headers[0].start()].replace("Starting a new chat....", ""))
    opening, ended = headers[0][0], False
    turns = _whole_turns(cut(text, headers, document), ruled=2 * len(_RULE.findall(text)) >= len(headers))
    for turn in turns:
        if ended and turn.header[0] == opening:
            drafts.append(Draft())
        # A message may hold rules of its own, and all that is printed between messages follows the last.
        rules = list(_RULE.finditer(turn.body))
        body, after = (turn.body[: rules[-1].start()], turn.body[rules[-1].end() :]) if rules else (turn.body, "")
        drafts[-1].rows += _rows(turn.header[1].strip(), turn.header[2].strip(), body)
        end = _END.search(after)
        ended = bool(end) and "Starting a new chat" not in after
        if end and end[1].startswith("Maximum") and (turn is turns[-1] or ended):
            drafts[-1].stop(end[1])
        if turn is turns[-1] and (crash := split_crash(after)[1]):
            drafts[-1].stop(crash, error=True)
        elif turn is turns[-1] and not rules:
            drafts[-1].warn("The log is cut off in its last message. What comes before the cut was read.")
    for draft in drafts:
        join_results(draft.rows)
        mark_start(draft)
        follow_handoffs(draft.rows)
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


def _rows(sender: str, recipient: str, body: str) -> list[Row]:
    marks = list(_TOOL.finditer(body))
    own = Row(sender, text=body[: marks[0].start() if marks else None].strip())
    own.recipient = None if recipient.casefold() in _MANAGERS else recipient
    results = []
    for found, end in zip(marks, [*(found.start() for found in marks[1:]), len(body)], strict=False):
        stars = list(_STARS.finditer(body, found.end(), end))
        text = body[found.end() : stars[-1].start() if stars else end].strip()
        if found["tool"]:
            arguments = replace_blobs(text.removeprefix("Arguments:").strip())
            own.tool_calls.append(ToolCall(name=found["tool"], arguments=arguments, id=found["call"]))
        elif found["what"].casefold() == "tool":
            results.append(Row(UNNAMED_TOOL, "tool", text, call_id=found["answers"]))
        else:
            results.append(Row(found["answers"] or UNNAMED_TOOL, "tool", text))
    if own.tool_calls:
        own.recipient = None  # whoever runs the tool does not answer in their own name
    rows = results if results and not own.text else [own, *results]
    for row in rows:
        mark(row)
    return rows
