"""The steps of a trace as they are added, indexed so that a message which is sent again is known again."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from attribution.core import ToolCall
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.spans.agents import name_key
from attribution.readers.spans.payloads import canonical, texts_in

_SHORTEST_QUOTE = 16


@dataclass(eq=False)
class Branch:
    """The main line of a run, a subagent's work, or one of several that go on at once."""

    parent: int | None = None
    """The step that spawned it."""
    host: "Branch | None" = None
    """The branch of that step."""
    last: int | None = None
    """Its latest step that is not a tool's."""
    replies: dict[str, int] = field(default_factory=dict)
    """Each agent's latest reply from its model."""
    contexts: dict[str, dict[Hashable, list[int]]] = field(default_factory=dict)
    """For each agent, the steps and calls that its last input matched, by key."""


@dataclass(eq=False)
class Call:
    number: int
    step: int
    branch: Branch
    made: ToolCall
    """With an id that no other call of the run has."""
    claimed: bool = False
    """Whether a tool's span was found for it."""
    result: int | None = None


class Quotation(NamedTuple):
    start: int
    end: int
    steps: tuple[int, ...]


class Index:
    """Numbers, added in rising order, by key. A branch finds its own before those of the whole run."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Branch | None, Hashable], list[int]] = defaultdict(list)

    def add(self, key: Hashable, branch: Branch, number: int) -> None:
        for numbers in (self._numbers[branch, key], self._numbers[None, key]):
            if not numbers or numbers[-1] < number:
                numbers.append(number)

    def first_after(self, key: Hashable, branch: Branch, after: int) -> int | None:
        numbers = self._all(key, branch)
        position = bisect_right(numbers, after)
        return numbers[position] if position < len(numbers) else None

    def last(self, key: Hashable, branch: Branch) -> int | None:
        return next(reversed(self._all(key, branch)), None)

    def _all(self, key: Hashable, branch: Branch) -> list[int]:
        return self._numbers.get((branch, key)) or self._numbers.get((None, key), [])


class Transcript:
    def __init__(self) -> None:
        self.draft = Draft()
        self.rows = self.draft.rows
        self.calls: list[Call] = []
        self.calls_of: dict[int, list[Call]] = defaultdict(list)
        self.quoted_in: dict[int, tuple[int, ...]] = {}
        self.by_speaker = Index()
        self.by_text = Index()
        self.by_call = Index()
        self._ids: set[str] = set()
        self._waiting: dict[tuple[Branch | None, Hashable], list[Call]] = defaultdict(list)
        self._endings: dict[str, deque[tuple[str, tuple[int, ...]]]] = defaultdict(lambda: deque(maxlen=8))

    def add(self, row: Row, branch: Branch, calls: Iterable[ToolCall] = ()) -> int:
        index = len(self.rows)
        row.parent = branch.parent
        self.rows.append(row)
        if row.kind != "tool":
            branch.last = index
        self.by_speaker.add(row.agent, branch, index)
        self.also_reads(index, row.text, branch)
        self.add_calls(index, calls, branch)
        return index

    def also_reads(self, step: int, text: str, branch: Branch) -> None:
        """Note a wording under which a step may come back."""
        if key := text_key(text):
            self.by_text.add(key, branch, step)
            self.may_be_quoted(text, (step,))

    def add_calls(self, step: int, made: Iterable[ToolCall], branch: Branch) -> list[Call]:
        calls = []
        for original in made:
            number = len(self.calls)
            own_id = (
                original.id if original.id and original.id not in self._ids else f"{original.id or 'call'}#{number}"
            )
            self._ids.add(own_id)
            call = Call(number, step, branch, original.model_copy(update={"id": own_id}))
            self.calls.append(call)
            self.calls_of[step].append(call)
            self.rows[step].tool_calls.append(call.made)
            calls.append((call, call_keys(original)))
            for key in calls[-1][1]:
                self.by_call.add(key, branch, number)
        for call, keys in reversed(calls):  # the first call of the latest step ends up on top
            for key in (*keys, name_key(call.made.name)):
                self._waiting[branch, key].append(call)
            for key in keys:
                self._waiting[None, key].append(call)
        return [call for call, _ in calls]

    def claim(self, ran: ToolCall, branch: Branch) -> Call | None:
        """The call that a tool ran for: by its id, else by its arguments, else by its name."""
        keys = call_keys(ran)
        near = [(place, key) for key in (*keys, name_key(ran.name)) for place in (branch, branch.host) if place]
        for place in [*near, *((None, key) for key in keys)]:
            waiting = self._waiting.get(place, [])
            while waiting:
                if not (call := waiting.pop()).claimed:
                    call.claimed = True
                    return call
        return None

    def pass_on(self, call: Call, branch: Branch) -> None:
        """A subagent is sent the arguments of the call that started it, which need no step of their own."""
        for text in texts_in(call.made.arguments):
            self.also_reads(call.step, text, branch)

    def answer(self, call: Call, result: Row) -> int:
        result.agent, result.call_id = call.made.name, call.made.id
        call.result = self.add(result, call.branch)
        return call.result

    def may_be_quoted(self, text: str, steps: tuple[int, ...]) -> None:
        text = text.strip()
        if len(text) >= _SHORTEST_QUOTE:
            self._endings[text[-_SHORTEST_QUOTE:]].append((text, steps))

    def quotations(self, text: str) -> list[Quotation]:
        """Earlier steps that a prompt holds word for word, up to the end of a line or the next such step."""
        found = []
        end = len(text)
        while end >= _SHORTEST_QUOTE:
            if text[end - 1].isspace():
                end -= 1
                continue
            candidates = reversed(self._endings.get(text[end - _SHORTEST_QUOTE : end], ()))
            matches = [candidate for candidate in candidates if text.endswith(candidate[0], 0, end)]
            if matches:
                quoted, steps = max(matches, key=lambda match: len(match[0]))
                found.append(Quotation(end - len(quoted), end, steps))
                end -= len(quoted)
            else:
                end = text.rfind("\n", 0, end)
        return found[::-1]


def text_key(text: str) -> str:
    return " ".join(text.split())


def call_keys(call: ToolCall) -> list[Hashable]:
    """What a call is known by, the surest first. Some models give no ids, and some the same id to every call."""
    deed = (name_key(call.name), canonical(call.arguments))
    return [(call.id, *deed), (call.id,), deed] if call.id else [deed]
