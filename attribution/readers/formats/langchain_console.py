"""What LangChain's `pretty_print` writes for each message, under a rule such as `===== Ai Message =====`."""

import re

from attribution.readers.drafting.console import Turn, console_text, cut, find_headers, note_preamble, split_crash
from attribution.readers.drafting.conversation import Conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.drafting.messages import unwrap
from attribution.readers.fields import NOTHING, Record
from attribution.readers.formats.langchain import read_messages

_HEADER = re.compile(r"^={10,40} (Human|Ai|Tool|System) Message ={10,40}[ \t]*$", re.MULTILINE | re.IGNORECASE)
_NAME = re.compile(r"\nName: (.+)")
_CALLS = re.compile(r"^Tool Calls:\n(?=  \S+ \(.*\)\n Call ID: )", re.MULTILINE)
_CALL = re.compile(r"^  (\S+) \((.*)\)\n Call ID: .*\n  Args:", re.MULTILINE)
_ARGUMENT = re.compile(r"\n    (\w+): ")


def read(document: Document) -> list[Draft]:
    text = console_text(document)
    headers = find_headers(text, _HEADER, document)
    if not headers:
        return []
    *turns, last = cut(text, headers, document)
    body, crash = (last.body, "") if last.header[1] == "Tool" else split_crash(last.body)
    draft = read_messages(Conversation(NOTHING, [_message(turn) for turn in [*turns, Turn(last.header, body)]]))
    note_preamble(draft, text[: headers[0].start()])
    if crash:
        draft.stop(crash, error=True)
    return [draft]


def _message(turn: Turn) -> Record:
    kind, named = turn.header[1].casefold(), _NAME.match(turn.body)
    body = turn.body[named.end() :] if named else turn.body
    text, *calls = _CALLS.split(body, maxsplit=1) if kind == "ai" else [body]
    fields = {"type": kind, "name": named and named[1], "content": text.strip(), "tool_calls": _calls("".join(calls))}
    return unwrap(fields | ({"status": "error"} if kind == "tool" and text.strip().startswith("Error: ") else {}))


def _calls(text: str) -> list[dict[str, object]]:
    """Values are printed without quotes, so each is kept as text."""
    parts = _CALL.split(text)[1:]
    calls: list[dict[str, object]] = []
    for name, call_id, printed in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        fields = _ARGUMENT.split(printed.rstrip())[1:]
        calls.append({"name": name, "id": call_id, "args": dict(zip(fields[::2], fields[1::2], strict=True))})
    return calls
