"""Magentic-One as JSON, as in Who&When's Hand-Crafted runs: the role carries the agent and what it is doing."""

import json
import re

from attribution.readers.drafting.conversation import read_conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.envelope import without_bracket
from attribution.readers.fields import Record

_NOTE = re.compile(r"\((thought|termination condition|-> ?(.{1,200}))\)$", re.IGNORECASE)
_EXIT_CODE = re.compile(r"The script ran, then exited with Unix exit code: (-?\d{1,9})")
_METADATA = re.compile(r"The following metadata was extracted from the webpage:\s*")
_RECAP = re.compile(r"We are working to address the following user request:.*?(?=\nHere (?:is|are|'s) )", re.DOTALL)
_PAGE = re.compile(r"Here is a screenshot of |\AAddress: ")
_PAGE_ADDRESS = re.compile(r"Here is a screenshot of \[.{0,400}?\](\(\S{80,}\))")
_CONSOLE = re.compile(
    r"^(?:(?:SCENARIO\.PY|RUN\.SH) COMPLETE !#!#|  (?:\w+ = )?await \w[\w.]*\.create\(.*)\n?", re.MULTILINE
)
_CRASH = re.compile(r"^Error processing publish message", re.MULTILINE)
_FINAL_ANSWER = re.compile(r"^FINAL ANSWER:", re.MULTILINE)


def read(document: Document) -> list[Draft]:
    conversation = document.conversation
    if not conversation or not (any(map(has_note, conversation.roles)) or document.forced):
        return []
    return [read_conversation(conversation, _adjust)]


def _adjust(row: Row, message: Record) -> None:
    mark_role(row, message.name("role") or "")


def has_note(role: str) -> bool:
    return bool(_NOTE.search(role))


def mark_role(row: Row, role: str) -> None:
    note = _NOTE.search(role)
    row.agent = without_bracket(row.agent) if note else row.agent
    if note and note[2]:
        row.recipient = note[2].strip()
    elif note and note[1].casefold() == "thought":
        mark_thought(row)
    elif note:
        row.purpose = "stop"
    else:
        mark_reply(row)
    mark_console(row)


def mark_console(row: Row) -> None:
    """When the run ends or crashes, the console's last words land in whichever step was open."""
    if crash := _CRASH.search(row.text):
        answer = _FINAL_ANSWER.search(row.text, crash.start())
        row.mark_output(crash.start(), "console", answer.start() if answer else None)
    if "COMPLETE !#!#" in row.text or ".create(" in row.text:
        for found in _CONSOLE.finditer(row.text):
            row.fold(found.start(), found.end(), "console output")


def mark_thought(row: Row) -> None:
    """Tell the orchestrator's plans from its bookkeeping."""
    if row.text.startswith(("Updated Ledger:", "Next speaker", "Request satisfied")):
        row.purpose = "routing"
    elif row.text.startswith(("Stalled", "New plan")):
        row.purpose = "replan"
    elif row.text.startswith("Initial plan"):
        row.purpose = "plan"
    if recap := _RECAP.search(row.text, 0, 20_000):
        row.fold(recap.start(), recap.end(), "task and team")


def mark_reply(row: Row) -> None:
    """Tell what a worker did from what its browser or terminal showed."""
    if result := _EXIT_CODE.match(row.text):
        row.kind = "tool"
        row.error = result[0] if int(result[1]) else None
    elif row.text.startswith("No code block detected"):
        row.kind, row.error = "tool", "No code block detected"
    elif page := _PAGE.search(row.text, 0, 2000):
        tail = _CRASH.search(row.text, page.start()) or _FINAL_ANSWER.search(row.text, page.start())
        row.mark_output(page.start(), "page", tail.start() if tail else None)
        if address := _PAGE_ADDRESS.match(row.text, page.start()):
            row.fold(*address.span(1), "address")
    if metadata := _METADATA.search(row.text):
        try:
            _, end = json.JSONDecoder().raw_decode(row.text, metadata.end())
        except (ValueError, RecursionError):
            return
        row.fold(metadata.start(), end, "page metadata")
