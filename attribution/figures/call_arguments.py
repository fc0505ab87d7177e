"""A call's arguments, and the edits of files in them as diffs.

Each argument keeps its place in the logged text, so that highlights survive the decoding of JSON. An edit is
recognised by the shape of its arguments, whatever its tool is called.
"""

import difflib
import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, groupby, takewhile
from operator import eq
from typing import Any, NamedTuple

from attribution.figures.text_highlights import Mark, Passage

_DECODER = json.JSONDecoder(strict=False)
_SEPARATORS = re.compile(r"[\s,:]*")
_CHARACTER = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}"
_ESCAPE = re.compile(rf"{_CHARACTER}|\\.")
_ESCAPED_CHARACTER = re.compile(rf"{_CHARACTER}|\\\\")
_STRING_OR_SEPARATOR = re.compile(r'"(?:[^"\\]++|\\.)*+"|\}\s*,\s*|[,:]\s*|\s+')
_FLAG = re.compile(r"""(?<=\s)--([\w-]+)[ =]'((?:[^']++|'"'"'|'\\'')*+)'""")
_SHELL_QUOTE = re.compile(r"""'"'"'|'\\''""")
Diff = dict[str, Any]
"""`path` and each of the `lines` as marked parts, and how many lines are `added` and `removed`."""

# Arguments' names, in lower case and without `_` or `-`.
_PATH = re.compile(r"(?:target|absolute|relative|notebook)?(?:file|path|filepath|filename)")
_OLD = re.compile(r"(?:old|original|search|find|target)(?:str|string|text|content|code|source)")
_NEW = re.compile(r"(?:new|updated|replace|replacement)(?:str|string|text|content|code|source)")
_OLD_IN_A_FILE, _NEW_IN_A_FILE = re.compile("old|search|find"), re.compile("new|replace|replacement")
_WRITTEN = re.compile(rf"(?:file|code|insert|stream)(?:text|contents?)|contents?|{_NEW.pattern}")

_PATCH = re.compile(
    r"^(?:diff --git |\*\*\* (?:Add|Update|Delete) File: |@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@|[<-]{7} SEARCH\s*$)", re.M
)
_FILE_LINE = re.compile(r"diff --git |\*\*\* (?:Add|Update|Delete) File: ")
_HUNK = re.compile(r"@@ -\d{1,9}(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_HEADING = re.compile(r"--- |\+\+\+ |\*\*\* |index \w+\.\.|(?:new|deleted|old) (?:file )?mode |\\ No newline")
_SEARCH, _DIVIDER, _REPLACE = map(re.compile, (r"[<-]{7} SEARCH\s*$", r"={7}\s*$", r"[>+]{7} REPLACE\s*$"))
_CONTEXT, _MOST_LINES, _LONGEST_LINE, _DEEPEST = 3, 600, 1000, 3
_MOST_COMPARISONS = 250_000


class Argument:
    """A JSON value within the logged arguments."""

    def __init__(self, source: Passage, value: Any, start: int, end: int, name: Passage | None = None) -> None:
        self.source, self.value, self.start, self.end = source, value, start, end
        self.name = name or Passage("")

    @cached_property
    def members(self) -> list["Argument"]:
        """Those of an object, or the items of a list."""
        members: list[Argument] = []
        if not isinstance(self.value, dict | list):
            return members
        text, name, position = self.source.text, None, self.start + 1
        while (start := _after_separators(text, position)) < self.end - 1:
            value, position = _DECODER.raw_decode(text, start)
            member = Argument(self.source, value, start, position, name)
            name = member.passage() if isinstance(self.value, dict) and name is None else None
            if name is None:
                members.append(member)
        return members

    def passage(self, more_marks: Sequence[Mark] = ()) -> Passage:
        """A string without its quotes and escapes, and any other value as JSON, spaced evenly with an object a line."""
        source = Passage(self.source.text, [*self.source.marks, *more_marks])
        if isinstance(self.value, str) and self.value:
            return source.cut(self.start + 1, self.end - 1).replaced(_ESCAPE, _unescaped)
        spaced = source.cut(self.start, self.end).replaced(_STRING_OR_SEPARATOR, _evenly_spaced)
        return spaced.replaced(_ESCAPED_CHARACTER, _unescaped_character)

    def places(self, path: str, wanted: Sequence[str]) -> Iterator["Argument"]:
        """The values at paths such as `items[0].id`, where `path` is this value's own."""
        if path in wanted:
            yield self
        elif any(other.startswith((f"{path}.", f"{path}[")) for other in wanted):
            for number, member in enumerate(self.members):
                inner = f"[{number}]" if isinstance(self.value, list) else f".{member.name.text}"
                yield from member.places(path + inner, wanted)


def read_arguments(source: Passage) -> Argument | None:
    """None unless the text is a JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := _DECODER.decode(source.text), dict):
            return Argument(source, value, source.text.index("{"), len(source.text.rstrip()))
    return None


def quoted_flags(command: Passage) -> dict[str, Passage]:
    """The values of a command line's `--name 'value'`."""
    flags = _FLAG.finditer(command.text)
    return {flag[1]: command.cut(*flag.span(2)).replaced(_SHELL_QUOTE, lambda _: "'") for flag in flags}


def _after_separators(text: str, position: int) -> int:
    found = _SEPARATORS.match(text, position)
    return found.end() if found else position


def _evenly_spaced(token: str) -> str:
    if token.startswith('"'):
        return token
    return {",": ", ", ":": ": ", "},": "},\n "}.get("".join(token.split()), "")


def _unescaped(escape: str) -> str:
    """Half a surrogate pair stays escaped, as it cannot be sent to a browser or written to a file."""
    character: str = {r"\n": "\n", r"\"": '"'}.get(escape) or json.loads(f'"{escape}"')
    return escape if "\ud800" <= character[0] <= "\udfff" else character


def _unescaped_character(escape: str) -> str:
    return escape if escape == "\\\\" else _unescaped(escape)


class _Line(NamedTuple):
    kind: str
    """`added`, `removed`, `same`, `file`, `heading`, `plain` (around a patch) or `gap`."""
    source: Passage
    start: int
    end: int
    is_marked: bool = False

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]


def plain_name(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def has_path(names: Sequence[str]) -> bool:
    return any(_PATH.fullmatch(plain_name(name)) for name in names)


def find_edits(arguments: Argument, path: Passage | None = None, depth: int = 0) -> tuple[list[Diff], set[str]]:
    """The diffs in an object or a list, and the names of the members that they show. `path` is of an outer object."""
    members = arguments.members
    texts = {m.name.text: m.passage() if m.value else Passage("") for m in members if isinstance(m.value, str)}
    path_name = _named(texts, _PATH)
    path = texts[path_name] if path_name else path
    diffs, shown = edits_in_texts(texts, path, may_write=bool(path_name))
    for member in members if depth < _DEEPEST else ():
        if isinstance(member.value, dict | list):
            if re.search(r"[/\\]|\.\w+$", member.name.text):  # changes by file, perhaps each under its kind
                inner = _of_named_file(member)
            else:
                inner = find_edits(member, path, depth + 1)[0]
            diffs += inner
            shown |= {member.name.text} if inner else set()
    return diffs, shown | ({path_name} if diffs and path_name else set())


def edits_in_texts(
    texts: Mapping[str, Passage], path: Passage | None, may_write: bool = False
) -> tuple[list[Diff], set[str]]:
    """A replacement, a file's new content, or patches. `content` beside a path is a file even if it holds a patch."""
    old = _named(texts, _OLD) or (path and _named(texts, _OLD_IN_A_FILE))
    new = _named(texts, _NEW) or (path and _named(texts, _NEW_IN_A_FILE))
    if old and new:
        return [_diff(path, list(_compared(_lines(texts[old]), _lines(texts[new]))))], {old, new}
    if may_write and (written := _named(texts, _WRITTEN)):
        return [_diff(path, [line._replace(kind="added") for line in _lines(texts[written])])], {written}
    patches = {
        name: patch_diff(text, path)
        for name, text in texts.items()
        if is_patch(text.text) or (path and plain_name(name).endswith(("diff", "patch")) and "\n" in text.text)
    }
    return list(patches.values()), set(patches)


def is_patch(text: str) -> bool:
    """Whether it holds a unified diff, a patch in OpenAI's format, or blocks of SEARCH and REPLACE."""
    return any(cue in text for cue in ("@@ -", "diff --git", " File: ", " SEARCH")) and bool(_PATCH.search(text))


def patch_diff(patch: Passage, path: Passage | None = None) -> Diff:
    """The lines stay as they are, with their own signs. Text around the patch stays too."""
    lines = _lines(patch)
    kinds = _patch_kinds([line.text for line in lines], is_open=not is_patch(patch.text))
    lines = [line._replace(kind=kind) for line, kind in zip(lines, kinds, strict=True)]
    files = sum(line.kind == "file" for line in lines)
    files = files or sum(line.kind == "heading" and line.text.startswith("+++ ") for line in lines)
    return _diff(path, lines) | {"signed": True, "files": files}


def _of_named_file(change: Argument) -> list[Diff]:
    holders = [change, *(member for member in change.members if isinstance(member.value, dict))]
    for holder in holders:
        texts = {m.name.text: m.passage() for m in holder.members if isinstance(m.value, str) and m.value}
        is_deleted = "delete" in (holder.name.text, texts.get("type", Passage("")).text)
        if diffs := edits_in_texts(texts, change.name, may_write=not is_deleted)[0]:
            return diffs
    return []


def _named(texts: Mapping[str, Passage], pattern: re.Pattern[str]) -> str | None:
    return next((name for name in texts if pattern.fullmatch(plain_name(name))), None)


def _lines(passage: Passage) -> list[_Line]:
    texts = passage.text.removesuffix("\n").split("\n") if passage.text else []
    starts = list(accumulate((len(text) + 1 for text in texts), initial=0))
    marked = {bisect_right(starts, mark.start) - 1 for mark in passage.marks}
    return [_Line("same", passage, starts[n], starts[n + 1] - 1, n in marked) for n in range(len(texts))]


def _patch_kinds(lines: Sequence[str], is_open: bool) -> Iterator[str]:
    """A hunk's header counts its lines, which tells a removed `-- comment` from a file's name and ends the patch."""
    side, old, new = "", 0, 0
    for line in lines:
        sign = {"+": "added", "-": "removed", " ": "same", "": "same"}.get(line[:1])
        if _SEARCH.match(line) or (side and (_DIVIDER.match(line) or _REPLACE.match(line))):
            side = "removed" if _SEARCH.match(line) else "added" if _DIVIDER.match(line) else ""
            yield "heading"
        elif side:
            yield side
        elif sign and (old > 0 or new > 0):
            old, new = old - (sign != "added"), new - (sign != "removed")
            yield sign
        elif _FILE_LINE.match(line) or line.startswith("@@"):
            counts = _HUNK.match(line)
            old, new = (int(counts[1] or 1), int(counts[2] or 1)) if counts else (0, 0)
            is_open = not counts
            yield "heading" if line.startswith("@@") else "file"
        elif _HEADING.match(line):
            is_open = is_open and not line.startswith("*** End Patch")
            yield "heading"
        else:
            is_open = is_open and bool(sign)
            yield sign if sign and is_open else "plain"


def _compared(old: list[_Line], new: list[_Line]) -> Iterator[_Line]:
    """Long stretches with no change and no mark are folded."""
    for change, old_start, old_end, new_start, new_end in _changes([x.text for x in old], [x.text for x in new]):
        before, after = old[old_start:old_end], new[new_start:new_end]
        if change == "equal":
            yield from _folded([one if one.is_marked else other for one, other in zip(before, after, strict=True)])
            continue
        if len(before) == len(after) <= _MOST_LINES:
            pairs = [_with_changed_words(one, other) for one, other in zip(before, after, strict=True)]
            before, after = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        yield from (line._replace(kind="removed") for line in before)
        yield from (line._replace(kind="added") for line in after)


def _changes(old: list[str], new: list[str]) -> Iterator[tuple[str, int, int, int, int]]:
    """difflib's opcodes. Its time grows with the square, so a very long changed middle counts as replaced whole."""
    head, tail = _common_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    yield "equal", 0, head, 0, head
    if (old_end - head) * (new_end - head) > _MOST_COMPARISONS:
        yield "replace", head, old_end, head, new_end
    else:
        for change, a, b, c, d in difflib.SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes():
            yield change, head + a, head + b, head + c, head + d
    yield "equal", old_end, len(old), new_end, len(new)


def _common_ends(old: list[str], new: list[str]) -> tuple[int, int]:
    """How many items the two share at their start, and how many more at their end."""
    head = sum(takewhile(bool, map(eq, old, new)))
    return head, sum(takewhile(bool, map(eq, reversed(old[head:]), reversed(new[head:]))))


def _with_changed_words(old: _Line, new: _Line) -> tuple[_Line, _Line]:
    """Mark the words between the start and the end that two lines share, if they share any."""
    words = [re.findall(r"\w+|\W", line.text) for line in (old, new)]
    head, tail = _common_ends(*words)
    start, rest = "".join(words[0][:head]), "".join(words[0][len(words[0]) - tail :])
    if not (start + rest).strip():
        return old, new

    def marked(line: _Line) -> _Line:
        own = line.source.cut(line.start, line.end)
        changed = Mark(len(start), len(own.text) - len(rest), "changed")
        return line._replace(source=Passage(own.text, [*own.marks, changed]), start=0, end=len(own.text))

    return marked(old), marked(new)


def _folded(lines: list[_Line]) -> Iterator[_Line]:
    edges = [-1, len(lines), *(number for number, line in enumerate(lines) if line.is_marked)]
    near = {edge + offset for edge in edges for offset in range(-_CONTEXT, _CONTEXT + 1)}
    for is_near, group in groupby(range(len(lines)), near.__contains__):
        stretch = [lines[number] for number in group]
        yield from stretch if is_near or len(stretch) < _CONTEXT else [_gap(f"{len(stretch):,} unchanged lines")]


def _gap(words: str) -> _Line:
    return _Line("gap", Passage(words), 0, len(words))


def _diff(path: Passage | None, lines: list[_Line]) -> Diff:
    """Of a long diff, the lines around the mark to scroll to, or else around the first one."""
    counts = {kind: sum(line.kind == kind for line in lines) for kind in ("added", "removed")}
    if len(lines) > _MOST_LINES:
        marked = [number for number, line in enumerate(lines) if line.is_marked]
        wanted = min(marked, key=lambda number: not _is_target(lines[number]), default=0)
        first = max(0, min(wanted - 20, len(lines) - _MOST_LINES))
        rest = len(lines) - first - _MOST_LINES
        shown = [_gap(f"{first:,} lines before")] * (first > 0) + lines[first : first + _MOST_LINES]
        lines = shown + [_gap(f"{rest:,} more lines")] * (rest > 0)
    texts = (line.source.cut(line.start, line.end - line.text.endswith("\r")) for line in lines)
    rows = [[line.kind, text.parts(_LONGEST_LINE)] for line, text in zip(lines, texts, strict=True)]
    return {"path": path.parts(_LONGEST_LINE) if path else [], "lines": rows, "signed": False, **counts}


def _is_target(line: _Line) -> bool:
    return any("target" in mark.kind for mark in line.source.cut(line.start, line.end).marks)
