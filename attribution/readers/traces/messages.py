"""Telling the new messages in a model's input from the history that is sent again with every call."""

import re
from bisect import bisect_right
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from attribution.core import Kind, ToolCall, listing
from attribution.readers.builder.links import ASSISTANT
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.traces.agents import name_key
from attribution.readers.traces.payloads import canonical, is_from_a_person, texts_in

# The steps of a trace as they are added, indexed so that a message which is sent again is known again.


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
        self.draft = RunBuilder()
        self.rows = self.draft.steps
        self.calls: list[Call] = []
        self.calls_of: dict[int, list[Call]] = defaultdict(list)
        self.quoted_in: dict[int, tuple[int, ...]] = {}
        self.by_speaker = Index()
        self.by_text = Index()
        self.by_call = Index()
        self._ids: set[str] = set()
        self._waiting: dict[tuple[Branch | None, Hashable], list[Call]] = defaultdict(list)
        self._endings: dict[str, deque[tuple[str, tuple[int, ...]]]] = defaultdict(lambda: deque(maxlen=8))

    def add(self, row: StepBuilder, branch: Branch, calls: Iterable[ToolCall] = ()) -> int:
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

    def answer(self, call: Call, result: StepBuilder) -> int:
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


# What a model was sent, held against the steps so far. Most of it is history; the rest becomes new steps.


PROMPT = "prompt"
"""The speaker of text that the program, not a person, put before a model."""

_OBSERVATION = re.compile(r"\s*(?:Call id: .*\n)?(?:Observation:|Error:\n|exitcode: |<returncode>)")
_RETOLD_CALLS = re.compile(r"Calling tools:\n")
_RETOLD_STEP = re.compile(r"\[([\w -]{1,80})\] (?:said:|called tool|`([^`\n]{1,200})` tool returned)")
_LABELS = re.compile(r"(?:[^\n]{0,60}:)?[\W_]*")


class PromptMatcher:
    """One call's input. Messages match steps in order, so one that comes once more than it has steps is new."""

    def __init__(self, transcript: Transcript, agent: str, branch: Branch, time: datetime | None) -> None:
        self.transcript = transcript
        self.agent = agent
        self.branch = branch
        self.time = time
        self.seen: dict[int, None] = {}
        self._after_step = self._after_call = -1
        self._calls: dict[str, Call] = {}
        self._open: OrderedDict[Call, None] = OrderedDict()
        """The calls of the last message that had any, until their results come."""
        self._follows_a_reply = False
        self._unanswered = (call for call in self._asked() if call.result is None)
        self._context = branch.contexts.get(agent, {})
        self._matched: dict[Hashable, list[int]] = {}

    def match(self, given: Sequence[StepBuilder], before_the_task: bool = False) -> tuple[int, ...]:
        """Return the steps that the model was given."""
        messages = [
            row for row in given if row.kind != "system" and (row.text.strip() or row.tool_calls or row.call_id)
        ]
        keys = [text_key(message.text) for message in messages]
        for position, message in enumerate(messages):
            if message.kind == "tool":
                self._result(message, keys[position])
            elif not self._known_calls(message) and not self._known_text(keys[position], len(messages) == 1):
                if message.kind == "agent":
                    self._reply(message)
                else:
                    more = messages[position + 1].kind == "user" if position + 1 < len(messages) else before_the_task
                    self._request(message, alone=len(messages) == 1, followed=more)
        for system in (row for row in given if row.kind == "system"):
            self._see(*(step for quoted in self.transcript.quotations(system.text) for step in quoted.steps))
        if self._matched:
            self.branch.contexts[self.agent] = self._matched
        return tuple(sorted(self.seen))

    def _see(self, *steps: int, verbatim: bool = False) -> None:
        self.seen |= dict.fromkeys(steps)
        self._after_step = max([self._after_step, *steps])
        self._follows_a_reply = verbatim and self.transcript.rows[steps[-1]].kind == "agent"

    def _known_calls(self, message: StepBuilder) -> bool:
        known = [(made, call) for made in message.tool_calls if (call := self._find_call(made))]
        for made, call in known:
            self._expect(made, call)
            self._see(call.step)
        return bool(known)

    def _find_call(self, made: ToolCall) -> Call | None:
        own = self._asked()
        for key in call_keys(made):
            number = self._find(self.transcript.by_call, key, self._after_call, own[0].number if own else 0)
            if number is not None:
                self._after_call = number
                return self.transcript.calls[number]
        return None

    def _find(self, index: Index, key: Hashable, after: int, recent: int) -> int | None:
        """Of several that read alike, take the one that the agent was given last time, or else one since then."""
        before = self._context.get(key, [])
        position = bisect_right(before, after)
        candidates = (
            before[position] if position < len(before) else None,
            index.first_after(key, self.branch, max(after, recent - 1)),
            index.first_after(key, self.branch, after),
            index.last(key, self.branch),
        )
        found = next((number for number in candidates if number is not None), None)
        if found is not None and found > after:
            self._matched.setdefault(key, []).append(found)
        return found

    def _expect(self, made: ToolCall, call: Call) -> None:
        self._calls[made.id or ""] = call
        if self._open and next(iter(self._open)).step != call.step:
            self._open.clear()
        self._open[call] = None

    def _known_text(self, key: str, alone: bool) -> bool:
        rows, own = self.transcript.rows, self.branch.replies.get(self.agent, 0)
        # An input may begin anywhere in the history, so its first message is matched with the earliest like it.
        step = self._find(self.transcript.by_text, key, self._after_step, own if self.seen else 0)
        if step is None or step in self.seen or (step <= self._after_step and key in self._matched):
            return False
        if alone and 0 < step < own and rows[step].kind == "user":
            return False  # only the newest input is logged, and the user has said the same again
        self._see(*self.transcript.quoted_in.get(step, ()), step, verbatim=text_key(rows[step].text) == key)
        return True

    def _result(self, message: StepBuilder, key: str) -> None:
        transcript = self.transcript
        call = self._answered(message)
        if call is None:
            if not self._known_text(key, alone=False):
                self._add(message.agent, "tool", message.text, error=message.error)
        elif call.result is None:
            self._see(
                transcript.answer(call, StepBuilder("", "tool", message.text, error=message.error, timestamp=self.time))
            )
        else:
            result = transcript.rows[call.result]
            result.text, result.error = result.text or message.text, result.error or message.error
            if transcript.by_text.last(key, call.branch) is None:
                transcript.also_reads(call.result, message.text, call.branch)
            self._see(call.result)

    def _answered(self, message: StepBuilder) -> Call | None:
        call = self._calls.get(message.call_id) if message.call_id else None
        if not call and (number := self.transcript.by_call.last((message.call_id,), self.branch)) is not None:
            call = self.transcript.calls[number]
        if not call and self._open:
            named = (other for other in islice(self._open, 50) if other.made.name == message.agent)
            call = next(named, next(iter(self._open)))
        if call:
            self._open.pop(call, None)
        return call

    def _reply(self, message: StepBuilder) -> None:
        """A model's words that no span has: its own last reply reworded, or a turn that was not traced."""
        transcript = self.transcript
        own = self.branch.replies.get(self.agent)
        name = self.agent if message.agent == ASSISTANT else message.agent
        quoted = transcript.quotations(message.text)
        if own is not None and name == self.agent and self._rewords(message, own):
            reply = transcript.rows[own]
            if not reply.text and not reply.tool_calls:
                reply.text = message.text
                self._add_calls(own, message)
            transcript.also_reads(own, message.text, self.branch)
            self._see(own, *(step for quotation in quoted for step in quotation.steps))
            _, found, observed = message.text.rpartition("\nObservation:")
            if found and "Observation:" not in reply.text and len(transcript.rows) == own + 1:
                self._add("observation", "tool", observed.strip())
        elif (quoted or not transcript.rows) and not message.tool_calls:  # a template, or a set greeting
            self._tell(PROMPT, "system", message, quoted)
        else:
            self._add_calls(self._add(name, "agent", message.text), message)

    def _rewords(self, message: StepBuilder, own: int) -> bool:
        if _RETOLD_CALLS.search(message.text):
            return True
        said, retold = self._own_words, _words(message)
        return own not in self.seen and len(said & retold) >= 0.8 * min(len(said), len(retold))

    @cached_property
    def _own_words(self) -> set[str]:
        return _words(self.transcript.rows[self.branch.replies[self.agent]])

    def _add_calls(self, step: int, message: StepBuilder) -> None:
        calls = self.transcript.add_calls(step, message.tool_calls, self.branch)
        for made, call in zip(message.tool_calls, calls, strict=True):
            self._expect(made, call)

    def _request(self, message: StepBuilder, alone: bool, followed: bool) -> None:
        """The role `user` also marks tool output, other agents' words and the program's own prompts."""
        rows, own = self.transcript.rows, self.branch.replies.get(self.agent)
        quoted = self.transcript.quotations(message.text)
        goes_on = not rows or (alone and own is not None and own == self.branch.last)
        if retold := self._retold(message.text):
            self._see(*retold)
        elif own is not None and _OBSERVATION.match(message.text):
            self._tell("observation", "tool", message, quoted or self._short_result(message.text))
        elif message.agent == self.agent:
            self._tell(PROMPT, "system", message, quoted)
        elif not is_from_a_person(message):
            self._tell(message.agent, "agent" if rows else "user", message, quoted)
        elif self.branch.parent is None and not quoted and not followed and (goes_on or self._follows_a_reply):
            self._add("user", "user", message.text)
        else:
            self._tell(PROMPT, "system", message, quoted)

    def _short_result(self, text: str) -> list[Quotation]:
        """An observation may be nothing but a result that is too short to count as a quotation elsewhere."""
        results = [call.result for call in self._asked()[-1:] if call.result is not None]
        said = text.partition(":")[2].strip()
        same = [step for step in results if self.transcript.rows[step].text.strip() == said]
        return [Quotation(text.index(":") + 1, len(text), (step,)) for step in same if said]

    def _retold(self, text: str) -> list[int]:
        """Google ADK tells an agent of the others' steps in words of its own."""
        steps = []
        for agent, tool in _RETOLD_STEP.findall(text) if text.startswith("For context:") else ():
            step = self.transcript.by_speaker.first_after(tool or agent, self.branch, self._after_step)
            if step is not None:
                steps.append(step)
        return steps

    def _tell(self, speaker: str, kind: Kind, message: StepBuilder, quoted: list[Quotation]) -> None:
        """Add what is new in a message, with a pointer in place of each step that it quotes."""
        text, transcript = message.text, self.transcript
        steps = tuple(dict.fromkeys(step for quotation in quoted for step in quotation.steps))
        edges = [0, *(edge for quotation in quoted for edge in quotation[:2]), len(text)]
        between = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        self._see(*steps)
        if quoted and all(_LABELS.fullmatch(line) for part in between for line in part.splitlines()):
            transcript.may_be_quoted(text, steps)
            return
        pointers = [f"[{'steps' if len(each.steps) > 1 else 'step'} {listing(each.steps, 3)}]" for each in quoted]
        told = "".join(part + pointer for part, pointer in zip(between, [*pointers, ""], strict=True))
        row = StepBuilder(
            speaker, kind, told.strip(), recipient=self.agent if kind == "system" else None, timestamp=self.time
        )
        unanswered = next(self._unanswered, None) if kind == "tool" else None
        step = transcript.answer(unanswered, row) if unanswered else transcript.add(row, self.branch)
        transcript.by_text.add(text_key(text), self.branch, step)
        transcript.may_be_quoted(text, (*steps, step))
        transcript.quoted_in[step] = steps
        self._see(step)

    def _asked(self) -> list[Call]:
        """The calls of the agent's last reply."""
        own = self.branch.replies.get(self.agent)
        return self.transcript.calls_of.get(own, []) if own is not None else []

    def _add(self, speaker: str, kind: Kind, text: str, error: str | None = None) -> int:
        step = self.transcript.add(StepBuilder(speaker, kind, text, error=error, timestamp=self.time), self.branch)
        self._see(step, verbatim=True)
        return step


def _words(row: StepBuilder) -> set[str]:
    return set(re.findall(r"\w+", " ".join([row.text, *map(str, row.tool_calls)])))
