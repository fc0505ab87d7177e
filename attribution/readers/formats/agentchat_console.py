"""What AgentChat's `Console` prints, for Magentic-One too: `---------- MessageType (name) ----------`."""

import re
from typing import Any

from attribution.readers.drafting.console import (
    Turn,
    console_text,
    cut,
    find_headers,
    from_repr,
    note_preamble,
    split_crash,
)
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.fields import Record
from attribution.readers.formats.autogen_agentchat import ORCHESTRATOR, note_stop, read_thread

_HEADER = re.compile(
    r"^(?:Enter your response: .{0,2000}?)?-{10} "  # the prompt for a person's turn ends in no line break
    r"(?:(?P<type>[A-Z][\w\[\]]{1,80}) \((?P<source>[^()\n]{1,80})\)|(?P<name>[\w.-]{1,80})) -{10}[ \t]*$",
    re.MULTILINE,
)
_USAGE = re.compile(r"^\[Prompt tokens: \d+, Completion tokens: \d+\][ \t]*$\n?", re.MULTILINE)
_REASON = re.compile(r"^Finish reason: (.*)", re.MULTILINE)
_REPRS = ("[FunctionCall(", "[FunctionExecutionResult(")


def read_magentic(document: Document) -> list[Draft]:
    named = any(f"{ORCHESTRATOR}{end} ---" in (document.text or "") for end in ("", ")"))
    return read(document) if named or document.forced else []


def read(document: Document) -> list[Draft]:
    text = console_text(document)
    headers = find_headers(text, _HEADER, document)
    if not headers or not (document.forced or any(map(_is_telling, headers)) or any(map(text.__contains__, _REPRS))):
        return []
    runs: list[list[Turn]] = [[]]
    for turn in cut(text, headers, document):
        if runs[-1] and _speaker(runs[-1][-1].header) == "Summary" and _speaker(turn.header) == "user":
            runs.append([])
        runs[-1].append(turn)
    drafts = [_read_run(turns) for turns in runs]
    note_preamble(drafts[0], text[: headers[0].start()])
    return drafts


def _speaker(header: re.Match[str]) -> str:
    return header["source"] or header["name"]


def _is_telling(header: re.Match[str]) -> bool:
    """Other programs frame their headings with dashes too."""
    name = _speaker(header).casefold()
    return (header["type"] or "").endswith(("Message", "Event")) or name == "user" or name.endswith(("agent", "ator"))


def _read_run(turns: list[Turn]) -> Draft:
    # A traceback in the last turn is the program's own, unless code was run there.
    last, crash = split_crash(turns[-1].body)
    if not last.strip() or "exit code" in last or "```" in last:
        last, crash = turns[-1].body, ""
    turns = [*turns[:-1], Turn(turns[-1].header, last)]
    draft = Draft()
    read_thread([_message(turn, draft) for turn in turns if turn.header["name"] != "Summary"], draft)
    if turns[-1].header["name"] == "Summary" and (reason := _REASON.search(last)):
        note_stop(reason[1], draft)
    if crash:
        draft.stop(crash, error=True)
    return draft


def _message(turn: Turn, draft: Draft) -> Record:
    text = _USAGE.sub("", turn.body).strip()
    content: Any = text
    if text.startswith(_REPRS):
        line, _, printed = text.partition("\n")
        if isinstance(blocks := from_repr(line), list):
            content = [*blocks, printed.strip()] if printed.strip() and text.startswith(_REPRS[0]) else blocks
        else:
            draft.warn("A tool call or result is cut off or garbled, and is shown as it was printed.")
            content = text if text.startswith(_REPRS[0]) else {"type": "tool_result", "content": text}
    kind = turn.header["type"]
    kind = "TextMessage" if kind in (None, "ModelClientStreamingChunkEvent") else kind
    return Record({"type": kind, "source": _speaker(turn.header), "content": content})
