"""A step's text cut into blocks, with the passages to highlight marked."""

import difflib
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

from attribution.core import Step

_FENCE = re.compile(r"^[ \t]*```.*?(?:^[ \t]*```[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_LONGEST = 120_000
_MOST_MARKS = 500


class Mark(NamedTuple):
    start: int
    end: int
    kind: str


def find_marks(text: str, pattern: re.Pattern[str] | None, kind: str) -> list[Mark]:
    return [Mark(*found.span(), kind) for found in islice(pattern.finditer(text), _MOST_MARKS)] if pattern else []


def blocks(step: Step, marks: list[Mark], raw: bool) -> list[dict[str, Any]]:
    """Of a huge step, only the stretch around the first mark is given, with a note."""
    content = step.content
    first = max(0, min(marks[0].start - 2000, len(content) - _LONGEST)) if marks else 0
    found = []
    for start, end, kind, label in [(0, len(content), "raw", "")] if raw else _stretches(step):
        start, end = max(start, first), min(end, first + _LONGEST)
        if not raw:
            start += len(content[start:end]) - len(content[start:end].lstrip("\r\n"))
            end = start + len(content[start:end].rstrip())
        if start < end:
            found.append(
                {"kind": kind, "label": label, "size": end - start, "parts": _parts(content, start, end, marks)}
            )
    if len(content) > _LONGEST:
        note = f"Showing {_LONGEST:,} of {len(content):,} characters. A search looks through all, and moves here."
        found.insert(0, {"kind": "note", "parts": [[note, ""]]})
    return found


def word_diff(earlier: str, later: str) -> list[list[str]]:
    """Runs of text, each marked `removed`, `added` or nothing."""
    old, new = (re.findall(r"\S+\s*", text[:20_000]) for text in (earlier, later))
    matcher = difflib.SequenceMatcher(
        None, [word.strip() for word in old], [word.strip() for word in new], len(old) > 800
    )
    parts = []
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if change != "equal":
            parts.append(["".join(old[old_start:old_end]), "removed"])
        parts.append(["".join(new[new_start:new_end]), "" if change == "equal" else "added"])
    return [part for part in parts if part[0]]


def _stretches(step: Step) -> Iterator[tuple[int, int, str, str]]:
    """The author's words come first, then its calls, then what they returned."""
    output = next((span.start for span in step.spans if span.kind == "output"), len(step.text))
    pieces = list(_text_stretches(step))
    yield from (piece for piece in pieces if piece[0] < output)
    position = len(step.text) + bool(step.text)
    for call in step.tool_calls:
        yield position, position + len(str(call)), "code", "tool call"
        position += len(str(call)) + 1
    yield from (piece for piece in pieces if piece[0] >= output)


def _text_stretches(step: Step) -> Iterator[tuple[int, int, str, str]]:
    for offset, text, span in step.pieces():
        if span:
            yield span.start, span.end, span.kind, span.label
            continue
        position = 0
        for fence in _FENCE.finditer(text):
            yield offset + position, offset + fence.start(), "text", ""
            yield offset + fence.start(), offset + fence.end(), "code", ""
            position = fence.end()
        plain = "code" if step.kind == "tool" or step.purpose == "routing" else "text"
        yield offset + position, offset + len(text), plain, ""


def _parts(content: str, start: int, end: int, marks: list[Mark]) -> list[list[str]]:
    inside = [mark for mark in marks if mark.start < end and mark.end > start]
    edges = sorted({start, end} | {edge for mark in inside for edge in mark[:2] if start < edge < end})
    return [
        [content[left:right], " ".join({mark.kind: None for mark in inside if mark.start <= left < mark.end})]
        for left, right in pairwise(edges)
    ]
