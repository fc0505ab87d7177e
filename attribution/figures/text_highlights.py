"""A step's text cut into blocks, with the passages to highlight marked."""

import difflib
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

from attribution.core import Step

_FENCE = re.compile(r"^[ \t]*```.*?(?:^[ \t]*```[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_LONGEST, _LONGEST_VALUE = 120_000, 20_000
_MOST_MARKS = 500
_SHORTEST_FOLD = 100


class Mark(NamedTuple):
    start: int
    end: int
    kind: str


class Passage(NamedTuple):
    """A text and the marks on it. The first mark is the one to keep in view."""

    text: str
    marks: Sequence[Mark] = ()

    def cut(self, start: int, end: int) -> "Passage":
        inside = (mark for mark in self.marks if mark.start < end and mark.end > start)
        marks = [Mark(max(mark.start, start) - start, min(mark.end, end) - start, mark.kind) for mark in inside]
        return Passage(self.text[start:end], marks)

    def replaced(self, pattern: re.Pattern[str], replacement: Callable[[str], str]) -> "Passage":
        """The marks move with the text."""
        ends, shifts = [0], [0]

        def replace(found: re.Match[str]) -> str:
            text = replacement(found[0])
            ends.append(found.end())
            shifts.append(shifts[-1] + len(text) - len(found[0]))
            return text

        def moved(position: int) -> int:
            return position + shifts[bisect_right(ends, position) - 1]

        text = pattern.sub(replace, self.text)
        return Passage(text, [Mark(moved(mark.start), moved(mark.end), mark.kind) for mark in self.marks])

    def parts(self, longest: int = _LONGEST_VALUE) -> list[list[str]]:
        """Pairs of a text and its marks. A long text is cut around the first mark, and says how much is left out."""
        first = max(0, min(self.marks[0].start - longest // 4, len(self.text) - longest)) if self.marks else 0
        rest = len(self.text) - first - longest
        parts = _split_at_marks(self.text, first, min(first + longest, len(self.text)), list(self.marks))
        before = [[f"{first:,} characters before … ", "omitted"]] if first else []
        return before + parts + ([[f" … {rest:,} more characters", "omitted"]] if rest > 0 else [])


def find_marks(text: str, pattern: re.Pattern[str] | None, kind: str) -> list[Mark]:
    return [Mark(*found.span(), kind) for found in islice(pattern.finditer(text), _MOST_MARKS)] if pattern else []


def find_quotes(text: str, quotes: Iterable[str]) -> list[Mark]:
    """A mark on the first occurrence of each quote."""
    return [Mark(start, start + len(quote), "quote") for quote in quotes if (start := text.find(quote)) >= 0]


def blocks(step: Step, marks: list[Mark], raw: bool, searchable: bool = True) -> list[dict[str, Any]]:
    """The step as blocks of text, code, output and noise.

    A huge step is cut to the part around the first mark. Where no search can move that part, each block is cut alone.
    """
    content = step.content
    first = max(0, min(marks[0].start - 2000, len(content) - _LONGEST)) if marks else 0
    found: list[dict[str, Any]] = []
    for start, whole_end, kind, label in [(0, len(content), "raw", "")] if raw else _segments(step):
        first = first if searchable else start
        start, end = max(start, first), min(whole_end, first + _LONGEST)
        if not raw:
            start += len(content[start:end]) - len(content[start:end].lstrip("\r\n"))
            end = start + len(content[start:end].rstrip())
        if start < end:
            parts = _split_at_marks(content, start, end, marks)
            found.append({"kind": kind, "label": label, "start": start, "size": end - start, "parts": parts})
        if not searchable and (rest := whole_end - first - _LONGEST) > 0:
            found.append({"kind": "note", "parts": [[f"{rest:,} more characters are in the log.", ""]]})
    found = [block for block in found if not _is_short_noise(block)] or found
    if searchable and len(content) > _LONGEST:
        note = f"Showing {_LONGEST:,} of {len(content):,} characters. A search looks through all, and moves here."
        found.insert(0, {"kind": "note", "parts": [[note, ""]]})
    return found


def _split_at_marks(content: str, start: int, end: int, marks: list[Mark]) -> list[list[str]]:
    """Pairs of a text and the kinds of the marks that cover it, from `start` to `end`."""
    inside = [mark for mark in marks if mark.start < end and mark.end > start]
    edges = sorted({start, end} | {edge for mark in inside for edge in mark[:2] if start < edge < end})
    return [
        [content[left:right], " ".join({mark.kind: None for mark in inside if mark.start <= left < mark.end})]
        for left, right in pairwise(edges)
    ]


def word_diff(earlier: str, later: str) -> list[list[str]]:
    """Pairs of a text and its change: `removed`, `added` or empty."""
    old, new = (re.findall(r"\S+\s*", text[:20_000]) for text in (earlier, later))
    matcher = difflib.SequenceMatcher(None, [*map(str.strip, old)], [*map(str.strip, new)], autojunk=len(old) > 800)
    parts = []
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if change != "equal":
            parts.append(["".join(old[old_start:old_end]), "removed"])
        parts.append(["".join(new[new_start:new_end]), "" if change == "equal" else "added"])
    return [part for part in parts if part[0]]


def _is_short_noise(block: dict[str, Any]) -> bool:
    """A fold would take as much room as one short line, so that shows only in the raw view, or if it has a mark."""
    is_one_plain_line = all("\n" not in text and not kinds for text, kinds in block["parts"])
    return block["kind"] == "noise" and block["size"] < _SHORTEST_FOLD and is_one_plain_line


def _segments(step: Step) -> Iterator[tuple[int, int, str, str]]:
    """Each block's start, end, kind and label: the agent's text first, then its tool calls, then their output."""
    output = next((span.start for span in step.spans if span.kind == "output"), len(step.text))
    pieces = list(_text_segments(step))
    yield from (piece for piece in pieces if piece[0] < output)
    position = len(step.text) + bool(step.text)
    for call in step.tool_calls:
        yield position, position + len(str(call)), "code", "tool call"
        position += len(str(call)) + 1
    yield from (piece for piece in pieces if piece[0] >= output)


def _text_segments(step: Step) -> Iterator[tuple[int, int, str, str]]:
    for offset, text, span in step.pieces():
        if span:
            yield span.start, span.end, span.kind, span.label
            continue
        position = 0
        for fence in _FENCE.finditer(text):
            yield offset + position, offset + fence.start(), "text", ""
            yield offset + fence.start(), offset + fence.end(), "code", ""
            position = fence.end()
        kind = "code" if step.kind == "tool" or step.purpose == "routing" else "text"
        yield offset + position, offset + len(text), kind, ""
