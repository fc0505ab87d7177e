"""A file's contents as the formats are given them: a JSON value, a list of typed events, or console text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from textwrap import dedent
from typing import Any, NamedTuple, TypeVar

from attribution.core import Settings
from attribution.readers.builder.conversation import Conversation, find_conversation
from attribution.readers.builder.run import COLOUR, RunBuilder
from attribution.readers.decode_and_parse import nested
from attribution.readers.fields import Record
from attribution.readers.input_files import check_length, full_path

_Item = TypeVar("_Item")

_SAMPLE = 20
_MAX_RECORDS_PER_STEP = 4

_PASTED_COLOUR = re.compile(r"[\ufffd␛]?\[(?:0|[39]\d)m")  # an editor or clipboard has lost the escape character
_TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{7,9}Z ?"  # finer than a Python program's own times
_LINE_PREFIX = re.compile(
    rf"^(?:[\w.-]{{1,60}}[-_]\d+ +\| ?(?:{_TIMESTAMP})?"  # Docker Compose
    rf"|(?:[^\t\n]{{1,100}}\t[^\t\n]{{1,100}}\t)?\ufeff?{_TIMESTAMP})",  # GitHub Actions, docker logs, kubectl logs
    re.MULTILINE,
)
_FENCE = re.compile(r'^ {0,3}```|"""', re.MULTILINE)
_MID_SENTENCE = re.compile(r"[a-z,;:('=\[{-] ?\Z|\n-{1,10}(?: [^\n]{0,100}[^\n-])?\Z")
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):", re.MULTILINE)
_STRING_OR_GAP = re.compile(r"""('(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?)|(?<!,) (?=\w{1,40}=)""")


class Turn(NamedTuple):
    header: re.Match[str]
    body: str
    """The text up to the next header."""


@dataclass(frozen=True)
class Document:
    value: Any
    """Its JSON; for JSON Lines, the list of its lines' values."""
    source: str
    settings: Settings
    text: str | None = None
    """The text of a file that is not JSON; `value` is then None."""
    side_documents: Callable[[str], list["Document"]] = lambda pattern: []
    """Opens the files that match a glob pattern, relative to this file's folder and never above it."""
    parts: Callable[[], list["Document"]] = list
    """Opens the files that belong to this one, among those that the user opened with it, wherever they lie."""
    forced: bool = False
    """The user named the format, so a reader should take the document if it can."""
    original: str = ""
    """A side file's whole text, also where it could be parsed."""

    @cached_property
    def record(self) -> Record:
        """Its value if that is an object, and otherwise an empty one."""
        return Record(self.value)

    @property
    def as_experiment(self) -> str:
        """The experiment of a file that holds one whole evaluation, whichever folder it was found in."""
        return full_path(self.source)

    @cached_property
    def conversation(self) -> Conversation | None:
        """The list of messages, if it has one in a usual place."""
        conversation = find_conversation(self.value)
        if conversation:
            check_length(len(conversation.messages), self.source, self.settings)
        return conversation

    @cached_property
    def console_text(self) -> str:
        """The text without colour codes, and without a prefix that every line has."""
        text = (self.text or "").replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
        text = COLOUR.sub("", text) if "\x1b" in text else text
        return _without_line_prefix(_PASTED_COLOUR.sub("", text) if "[0m" in text else text)

    def find_events(self, is_this_format: Callable[[Record], object], *keys: str) -> list[Record]:
        """Its list of events, bare or under one of `keys`, if any event in a sample passes the test."""
        events = self.value if isinstance(self.value, list) else self.record.get(*keys) or [self.value]
        if not isinstance(events, list):
            return []
        sample = events[:_SAMPLE] + events[_SAMPLE :: len(events) // _SAMPLE + 1]
        if not any(map(is_this_format, map(Record, sample))):
            return []
        if len(events) > _MAX_RECORDS_PER_STEP * self.settings.max_steps:
            check_length(len(events), self.source, self.settings)
        return [Record(event) for event in events]

    def find_headers(self, header: re.Pattern[str]) -> list[re.Match[str]]:
        """The matches in the console text, or none if it only quotes a log in a code block or a docstring."""
        found = list(islice(header.finditer(self.console_text), 20 * self.settings.max_steps))
        before = self.console_text[: found[0].start()] if found else ""
        fences = [fence.start() for fence in _FENCE.finditer(before)]
        quoted = len(fences) % 2 and (before[: fences[-1]].strip() or before.lstrip().startswith('"'))
        return [] if quoted and not self.forced else found

    def split_turns(self, headers: list[re.Match[str]]) -> list[Turn]:
        if len(headers) > _MAX_RECORDS_PER_STEP * self.settings.max_steps:
            check_length(len(headers), self.source, self.settings)
        text = self.console_text
        ends = [header.start() for header in headers[1:]] + [len(text)]
        return [Turn(header, text[header.end() : end]) for header, end in zip(headers, ends, strict=False)]


def split_where(items: Iterable[_Item], starts_another: Callable[[_Item, list[_Item]], object]) -> list[list[_Item]]:
    """Split a log's records into runs or other groups. `starts_another` is given an item and the group so far."""
    groups: list[list[_Item]] = []
    for item in items:
        if not groups or starts_another(item, groups[-1]):
            groups.append([])
        groups[-1].append(item)
    return groups


def ends_mid_line(text: str) -> bool:
    """A program ends its last line. Pasted text may not, so the line must also stop in a sentence or a header."""
    return bool(_MID_SENTENCE.search(text[-120:])) and not text.endswith("-" * 10)


def warn_cut_off(run: RunBuilder) -> None:
    run.cut_off = True
    run.warn("The log is cut off in its last message. What comes before the cut was read.")


def split_crash(text: str) -> tuple[str, str]:
    """The text before a traceback, and the traceback with all that follows it."""
    found = _TRACEBACK.search(text)
    return (text[: found.start()].rstrip(), text[found.start() :].strip()) if found else (text, "")


def from_repr(text: str) -> Any:
    """The value that Python printed as `text`, with objects as dicts; None if it is cut off or something else."""
    if re.match(r"\w{1,40}=", text):  # `print` writes a pydantic model as `content='Hi' id='1'`
        text = f"Model({_STRING_OR_GAP.sub(lambda found: found[1] or ', ', text)})"
    return Record(nested(f'{{"value": {text}}}')).raw.get("value")


def _without_line_prefix(text: str) -> str:
    """Remove what a CI service, a container or a paste has put before every line."""
    lines = [line for line in text[:20_000].split("\n") if line.strip()]
    if len(lines) > 1 and sum(bool(_LINE_PREFIX.match(line)) for line in lines) >= 0.8 * len(lines):
        return _LINE_PREFIX.sub("", text)
    return dedent(text) if lines and all(line.startswith(("  ", "\t")) for line in lines) else text
