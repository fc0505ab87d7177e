"""One step's text as the rules read it. What is found in it is kept here, and so outlasts a log that grows."""

import re
from array import array
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar

from attribution.core import Quote, Step
from attribution.evidence.values import Value, key_of, split_at_values, value_at
from attribution.evidence.words import FENCED_CODE, sentence, stems
from attribution.readers.builder.blocks import THOUGHT_END

TASK = -1
"""Stands for the task and the agents' descriptions where a step number is expected."""
_MANY_VALUES = 60

Found = TypeVar("Found")
Arguments = ParamSpec("Arguments")
Range = tuple[int, int]


class StepText:
    """A step's text, split into the author's own words and given text, such as tool output or a user's message.

    Ranges and offsets count in `content`. A part is an offset and the text there.
    """

    def __init__(self, step: Step, index: int | None = None) -> None:
        self.step = step
        self.index = step.index if index is None else index
        self.agent = step.agent
        self.content = step.content
        self.is_work = step.is_work
        self.own_ranges, self.given_ranges = _ranges(step, len(self.content))
        self.own = self.content if self.own_ranges and not step.spans else _blanked(self.content, self.own_ranges)
        """The author's words and tool calls. Everything else is blanked, so that offsets stay valid."""
        prose = step.text if self.own_ranges and not step.spans else self.own[: len(step.text)]
        self.prose = (FENCED_CODE.sub(_blank_code, prose) if "```" in prose else prose).rstrip()
        """The author's words without tool calls, and with fenced code blanked."""
        self.acts = bool(step.tool_calls) or "```" in self.own or (self.is_work and bool(self.given_ranges))
        """Whether the step calls a tool or has code to run."""
        self.found: dict[Hashable, Any] = {}
        """What the functions that are marked `once_per_step` returned."""

    @property
    def own_parts(self) -> list[tuple[int, str]]:
        return [(start, self.content[start:end]) for start, end in self.own_ranges]

    @property
    def given_parts(self) -> list[tuple[int, str]]:
        return [(start, self.content[start:end]) for start, end in self.given_ranges]

    @property
    def parts(self) -> list[tuple[int, str]]:
        return self.own_parts + self.given_parts

    @property
    def wording(self) -> str:
        return " ".join([self.content[start:end] for start, end in self.own_ranges])

    @cached_property
    def own_stems(self) -> tuple[str, ...]:
        """Each stem once. A set would take several times the memory of the text."""
        return tuple(stems(self.wording))

    @cached_property
    def keys(self) -> "Keys":
        return Keys(self)

    @cached_property
    def own_values(self) -> list[Value]:
        return list(self.values_in(self.own_ranges)) if self.keys.own else []

    @cached_property
    def first_values(self) -> list[Value]:
        """All of the step's values, the given ones first, or the first 30 if it has many."""
        return list(islice(self.values, 30 if self.keys.is_crowded else self.keys.written))

    @property
    def values(self) -> Iterator[Value]:
        """All of the step's values, the given ones first."""
        return self.values_in(self.given_ranges + self.own_ranges)

    def values_in(self, ranges: tuple[Range, ...]) -> Iterator[Value]:
        """`ranges` are among `own_ranges` and `given_ranges`."""
        return (value_at(self.content, start, end) for start, end in self.keys.places(ranges))

    def values_with(self, keys: set[str]) -> list[Value]:
        """Those of `values` that have one of these keys."""
        if not keys or keys.isdisjoint(self.keys):
            return []
        return [value for value in self.values if value.key in keys]

    def numbers_with(self, key: str) -> list[Value]:
        """Those of `values` that have a number's key. Every spelling of it has the digits after its last comma."""
        if key not in self.keys:
            return []
        whole, point, decimals = key.partition(".")
        digits, content = whole[-3:] + point + decimals, self.content
        places = self.keys.places(self.given_ranges + self.own_ranges)
        values = [value_at(content, start, end) for start, end in places if digits in content[start:end]]
        return [value for value in values if value.key == key]

    def forget_values(self) -> None:
        """Free the lists of values, which can take many times the memory of the text. They come back when used."""
        vars(self).pop("own_values", None)
        vars(self).pop("first_values", None)

    @property
    def thought_end(self) -> int:
        """Where the author's reasoning ends, and what it says to others begins."""
        start = self.step.text.rfind(THOUGHT_END)
        return 0 if start < 0 else start + len(THOUGHT_END)

    def in_prose(self, value: Value) -> bool:
        return self.prose.startswith(value.text, value.start)

    def quote(self, start: int, end: int) -> tuple[Quote, ...]:
        """The sentence around a range. The task is not a step, so it gives no quote."""
        text = sentence(self.content, start, end)
        return (Quote(step=self.index, text=text),) if text and self.index != TASK else ()

    def opening(self) -> tuple[Quote, ...]:
        """The first sentence that is not noise."""
        for offset, text in sorted(self.parts):
            if stripped := text.lstrip():
                start = offset + len(text) - len(stripped)
                return self.quote(start, start + len(stripped[:30].partition("\n")[0]))
        return ()


class Keys:
    """The keys of a step's values, and where the values lie, in a tenth of the memory that a list of them takes."""

    __slots__ = ("_lengths", "count", "is_crowded", "lines", "own", "returned", "written")

    def __init__(self, text: StepText) -> None:
        self._lengths: dict[Range, array[int]] = {}
        """For each range that has values, the lengths of what `split_at_values` returns."""
        self.written = 0
        """How many values the step has, repeated ones included."""
        keys = self._read(text.content, text.own_ranges)
        self.own = tuple(keys)
        """The keys in the author's own words and calls."""
        given = self._read(text.content, text.given_ranges)
        self.returned = tuple(keys & given)
        """Those of them that are also in the output that the step holds."""
        keys |= given
        self.lines = "\n".join(["", *keys, ""])
        self.count = len(keys)
        self.is_crowded = self.written > _MANY_VALUES

    def _read(self, content: str, ranges: tuple[Range, ...]) -> set[str]:
        keys: set[str] = set()
        for start, end in ranges:
            pieces = split_at_values(content[start:end])
            if len(pieces) > 1:
                self._lengths[start, end] = array("I", map(len, pieces))
                self.written += len(pieces) // 2
                keys.update(map(key_of, set(pieces[1::2])))
        return keys

    def places(self, ranges: tuple[Range, ...]) -> Iterator[Range]:
        """Where each value in these ranges lies."""
        for part in ranges:
            end, lengths = part[0] - 1, iter(self._lengths.get(part, ()))
            for gap, length in zip(lengths, lengths, strict=False):
                start = end + 1 + gap
                end = start + length
                yield start, end

    def __contains__(self, key: str) -> bool:
        return f"\n{key}\n" in self.lines

    def __iter__(self) -> Iterator[str]:
        return iter(self.lines.split("\n")[1:-1])


def once_per_step(
    find: Callable[Concatenate[StepText, Arguments], Found],
) -> Callable[Concatenate[StepText, Arguments], Found]:
    """Keep the results of a function that reads only the step. Its further arguments must be hashable."""

    @wraps(find)
    def kept(text: StepText, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Found:
        key = (find, *arguments) if arguments else find
        if key not in text.found:
            text.found[key] = find(text, *arguments, **options)
        return text.found[key]  # type: ignore[no-any-return]

    return kept


def _ranges(step: Step, length: int) -> tuple[tuple[Range, ...], tuple[Range, ...]]:
    """The ranges of the author's own words and of given text. `length` is that of the step's content."""
    if step.purpose == "routing":
        return (), ()
    own: list[Range] = []
    given: list[Range] = []
    unmarked = own if step.kind == "agent" else given
    position, end = 0, len(step.text)
    for span in step.spans:
        if span.start > position:
            unmarked.append((position, min(span.start, end)))
        if span.kind == "output":
            given.append((span.start, min(span.end, end)))
        position = span.end
    if position < end:
        unmarked.append((position, end))
    if step.tool_calls:
        unmarked.append((end, length))
    return tuple(own), tuple(given)


def _blanked(content: str, kept: tuple[Range, ...]) -> str:
    text = ""
    for start, end in kept:
        text = text.ljust(start, "\n") + content[start:end]
    return text


def _blank_code(code: re.Match[str]) -> str:
    return "\n" + " " * (len(code[0]) - 1)
