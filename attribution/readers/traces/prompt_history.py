"""Telling the new messages in a model's prompt from the history that is sent again with every call."""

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
from attribution.readers.builder import RunBuilder, StepBuilder
from attribution.readers.builder.links import ASSISTANT
from attribution.readers.traces.agents import name_key
from attribution.readers.traces.payloads import canonical, is_from_user

_MIN_QUOTE_LENGTH = 16
_PROMPT = "prompt"
"""The speaker of text that the program, not a person, sent to a model."""

_OBSERVATION = re.compile(r"\s*(?:Call id: .*\n)?(?:Observation:|Error:\n|exitcode: |<returncode>)")
_RESTATED_STEP = re.compile(r"\[([\w -]{1,80})\] (?:said:|called tool|`([^`\n]{1,200})` tool returned)")
_LABELS = re.compile(r"(?:[^\n]{0,60}:)?[\W_]*")


@dataclass(eq=False)
class Branch:
    """The main line of a run, a subagent's work, or one of several that go on at once."""

    parent: int | None = None
    """The step that started it."""
    parent_branch: "Branch | None" = None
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
    tool_call: ToolCall
    """With an id that no other call of the run has."""
    has_span: bool = False
    """Whether a tool's span was found for it."""
    result: int | None = None


class _Quotation(NamedTuple):
    start: int
    end: int
    steps: tuple[int, ...]


class _Index:
    """Step or call numbers by key, added in rising order. A branch's own numbers take priority over the whole run's."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Branch | None, Hashable], list[int]] = defaultdict(list)

    def add(self, key: Hashable, branch: Branch, number: int) -> None:
        for numbers in (self._numbers[branch, key], self._numbers[None, key]):
            if not numbers or numbers[-1] < number:
                numbers.append(number)

    def get(self, key: Hashable, branch: Branch) -> list[int]:
        return self._numbers.get((branch, key)) or self._numbers.get((None, key), [])


class Transcript:
    """The steps of a trace so far, indexed so that a message which is sent again can be recognised."""

    def __init__(self) -> None:
        self.run = RunBuilder()
        self.steps = self.run.steps
        self.calls: list[Call] = []
        self.calls_of: dict[int, list[Call]] = defaultdict(list)
        self.quoted_in: dict[int, tuple[int, ...]] = {}
        self.by_speaker = _Index()
        self.by_text = _Index()
        self.by_call = _Index()
        self._ids: set[str | None] = set()
        self._unmatched: dict[tuple[Branch | None, Hashable], list[Call]] = defaultdict(list)
        self._endings: dict[str, deque[tuple[str, tuple[int, ...]]]] = defaultdict(lambda: deque(maxlen=8))

    def add(self, step: StepBuilder, branch: Branch, calls: Iterable[ToolCall] = ()) -> int:
        index = len(self.steps)
        step.parent = branch.parent
        self.steps.append(step)
        if step.kind != "tool":
            branch.last = index
        self.by_speaker.add(step.agent, branch, index)
        self.index_text(index, step.text, branch)
        self.add_calls(index, calls, branch)
        return index

    def index_text(self, step: int, text: str, branch: Branch) -> None:
        """Record a wording by which a step may be recognised in a later prompt."""
        if key := text_key(text):
            self.by_text.add(key, branch, step)
            self.index_quotable(text, (step,))

    def index_quotable(self, text: str, steps: tuple[int, ...]) -> None:
        text = text.strip()
        if len(text) >= _MIN_QUOTE_LENGTH:
            self._endings[text[-_MIN_QUOTE_LENGTH:]].append((text, steps))

    def add_calls(self, step: int, tool_calls: Iterable[ToolCall], branch: Branch) -> list[Call]:
        calls = []
        for original in tool_calls:
            number, keys = len(self.calls), _call_keys(original)
            is_unique = original.id and original.id not in self._ids
            call_id = original.id if is_unique else f"{original.id or 'call'}#{number}"
            self._ids.add(call_id)
            call = Call(number, step, branch, original.model_copy(update={"id": call_id}))
            self.calls.append(call)
            self.calls_of[step].append(call)
            self.steps[step].tool_calls.append(call.tool_call)
            calls.append((call, keys))
            for key in keys:
                self.by_call.add(key, branch, number)
        for call, keys in reversed(calls):  # so that the first call of the latest step is matched first
            for key in (*keys, name_key(call.tool_call.name)):
                self._unmatched[branch, key].append(call)
            for key in keys:
                self._unmatched[None, key].append(call)
        return [call for call, _ in calls]

    def match_call(self, tool_call: ToolCall, branch: Branch) -> Call | None:
        """Find the call that a tool's span ran for: by its id, else by its arguments, else by its name."""
        keys = _call_keys(tool_call)
        branches = [branch, branch.parent_branch] if branch.parent_branch else [branch]
        near = [(place, key) for key in (*keys, name_key(tool_call.name)) for place in branches]
        for place in [*near, *((None, key) for key in keys)]:
            unmatched = self._unmatched.get(place, [])
            while unmatched:
                if not (call := unmatched.pop()).has_span:
                    call.has_span = True
                    return call
        return None

    def add_result(self, call: Call, result: StepBuilder) -> int:
        result.agent, result.call_id = call.tool_call.name, call.tool_call.id
        call.result = self.add(result, call.branch)
        return call.result

    def quotations(self, text: str) -> list[_Quotation]:
        """The earlier steps that a text quotes word for word, each ending at a line's end or at the next quotation."""
        found = []
        end = len(text)
        while end >= _MIN_QUOTE_LENGTH:
            if text[end - 1].isspace():
                end -= 1
                continue
            candidates = reversed(self._endings.get(text[end - _MIN_QUOTE_LENGTH : end], ()))
            matches = [candidate for candidate in candidates if text.endswith(candidate[0], 0, end)]
            if matches:
                quoted, steps = max(matches, key=lambda match: len(match[0]))
                found.append(_Quotation(end - len(quoted), end, steps))
                end -= len(quoted)
            else:
                end = text.rfind("\n", 0, end)
        return found[::-1]


class PromptMatcher:
    """Matches the messages of one prompt with the steps so far, in order. Those left over become new steps."""

    def __init__(self, transcript: Transcript, agent: str, branch: Branch, time: datetime | None) -> None:
        self.transcript = transcript
        self.agent = agent
        self.branch = branch
        self.time = time
        self.seen: set[int] = set()
        self._last_reply = branch.replies.get(agent)
        self._after_step = self._after_call = -1
        self._calls: dict[str, Call] = {}
        self._awaited: OrderedDict[Call, None] = OrderedDict()
        """The calls of the last message that had any, until their results come."""
        self._follows_reply = False
        self._last_calls = [] if self._last_reply is None else transcript.calls_of[self._last_reply]
        self._unanswered = (call for call in self._last_calls.copy() if call.result is None)
        self._context = branch.contexts.get(agent, {})
        self._matched: dict[Hashable, list[int]] = {}

    def match(self, prompt: Sequence[StepBuilder], before_task: bool = False) -> tuple[int, ...]:
        """Return the steps that the model was given."""
        filled = (message for message in prompt if message.text.strip() or message.tool_calls or message.call_id)
        messages = [message for message in filled if message.kind != "system"]
        keys = [text_key(message.text) for message in messages]
        for position, message in enumerate(messages):
            if message.kind == "tool":
                self._match_result(message, keys[position])
            elif not self._match_calls(message) and not self._match_text(keys[position], len(messages) == 1):
                if message.kind == "agent":
                    self._add_reply(message)
                else:
                    more = messages[position + 1].kind == "user" if position + 1 < len(messages) else before_task
                    self._add_user_message(message, alone=len(messages) == 1, followed=more)
        for system in (message for message in prompt if message.kind == "system"):
            self._mark_seen(*(step for quoted in self.transcript.quotations(system.text) for step in quoted.steps))
        if self._matched:
            self.branch.contexts[self.agent] = self._matched
        return tuple(sorted(self.seen))

    def _mark_seen(self, *steps: int, verbatim: bool = False) -> None:
        self.seen.update(steps)
        self._after_step = max([self._after_step, *steps])
        self._follows_reply = verbatim and self.transcript.steps[steps[-1]].kind == "agent"

    def _match_calls(self, message: StepBuilder) -> bool:
        known = [(tool_call, call) for tool_call in message.tool_calls if (call := self._find_call(tool_call))]
        for tool_call, call in known:
            self._await_result(tool_call, call)
            self._mark_seen(call.step)
        return bool(known)

    def _find_call(self, tool_call: ToolCall) -> Call | None:
        recent = self._last_calls
        for key in _call_keys(tool_call):
            number = self._find(self.transcript.by_call, key, self._after_call, recent[0].number if recent else 0)
            if number is not None:
                self._after_call = number
                return self.transcript.calls[number]
        return None

    def _find(self, index: _Index, key: Hashable, after: int, recent: int) -> int | None:
        """Of several equal candidates, take the one that the agent was given last time, or else one added since."""
        given, numbers = self._context.get(key, []), index.get(key, self.branch)
        for candidates, bound in ((given, after), (numbers, max(after, recent - 1)), (numbers, after)):
            if (found := _first_after(candidates, bound)) is not None:
                self._matched.setdefault(key, []).append(found)
                return found
        return numbers[-1] if numbers else None

    def _await_result(self, tool_call: ToolCall, call: Call) -> None:
        self._calls[tool_call.id or ""] = call
        if self._awaited and next(iter(self._awaited)).step != call.step:
            self._awaited.clear()
        self._awaited[call] = None

    def _match_text(self, key: str, alone: bool) -> bool:
        steps, last_reply = self.transcript.steps, self._last_reply or 0
        # An input may begin anywhere in the history, so its first message matches the earliest equal step.
        step = self._find(self.transcript.by_text, key, self._after_step, last_reply if self.seen else 0)
        if step is None or step in self.seen or (step <= self._after_step and key in self._matched):
            return False
        if alone and 0 < step < last_reply and steps[step].kind == "user":
            return False  # only the newest input is logged, and the user has said the same again
        self._mark_seen(*self.transcript.quoted_in.get(step, ()), step, verbatim=text_key(steps[step].text) == key)
        return True

    def _match_result(self, message: StepBuilder, key: str) -> None:
        transcript = self.transcript
        call = self._call_of_result(message)
        if call is None:
            if not self._match_text(key, alone=False):
                self._add(message.agent, "tool", message.text, error=message.error)
        elif call.result is None:
            result = StepBuilder("", "tool", message.text, error=message.error, timestamp=self.time)
            self._mark_seen(transcript.add_result(call, result))
        else:
            result = transcript.steps[call.result]
            result.text, result.error = result.text or message.text, result.error or message.error
            if not transcript.by_text.get(key, call.branch):
                transcript.index_text(call.result, message.text, call.branch)
            self._mark_seen(call.result)

    def _call_of_result(self, message: StepBuilder) -> Call | None:
        call = self._calls.get(message.call_id) if message.call_id else None
        if not call and (numbers := self.transcript.by_call.get((message.call_id,), self.branch)):
            call = self.transcript.calls[numbers[-1]]
        if not call and self._awaited:
            named = (other for other in islice(self._awaited, 50) if other.tool_call.name == message.agent)
            call = next(named, next(iter(self._awaited)))
        if call:
            self._awaited.pop(call, None)
        return call

    def _add_reply(self, message: StepBuilder) -> None:
        """An assistant's message that matches no step is its last reply reworded, or a turn that was not traced."""
        transcript, last_reply = self.transcript, self._last_reply
        name = self.agent if message.agent == ASSISTANT else message.agent
        quoted = transcript.quotations(message.text)
        if last_reply is not None and name == self.agent and self._rewords_reply(message, last_reply):
            reply = transcript.steps[last_reply]
            if not reply.text and not reply.tool_calls:
                reply.text = message.text
                self._add_calls(last_reply, message)
            transcript.index_text(last_reply, message.text, self.branch)
            self._mark_seen(last_reply, *(step for quotation in quoted for step in quotation.steps))
            _, found, observed = message.text.rpartition("\nObservation:")
            if found and "Observation:" not in reply.text and len(transcript.steps) == last_reply + 1:
                self._add("observation", "tool", observed.strip())
        elif (quoted or not transcript.steps) and not message.tool_calls:  # a template, or a fixed greeting
            self._add_with_references(_PROMPT, "system", message, quoted)
        else:
            self._add_calls(self._add(name, "agent", message.text), message)

    def _rewords_reply(self, message: StepBuilder, last_reply: int) -> bool:
        if "Calling tools:\n" in message.text:
            return True
        original, restated = self._last_reply_words, _words(message)
        return last_reply not in self.seen and len(original & restated) >= 0.8 * min(len(original), len(restated))

    @cached_property
    def _last_reply_words(self) -> set[str]:
        return _words(self.transcript.steps[self.branch.replies[self.agent]])

    def _add_calls(self, step: int, message: StepBuilder) -> None:
        calls = self.transcript.add_calls(step, message.tool_calls, self.branch)
        for tool_call, call in zip(message.tool_calls, calls, strict=True):
            self._await_result(tool_call, call)

    def _add_user_message(self, message: StepBuilder, alone: bool, followed: bool) -> None:
        """The role `user` also marks tool output, other agents' words and the program's own prompts."""
        steps, last_reply = self.transcript.steps, self._last_reply
        quoted = self.transcript.quotations(message.text)
        continues = not steps or (alone and last_reply is not None and last_reply == self.branch.last)
        is_new_turn = self.branch.parent is None and not quoted and not followed and (continues or self._follows_reply)
        if restated := self._restated_steps(message.text):
            self._mark_seen(*restated)
        elif last_reply is not None and _OBSERVATION.match(message.text):
            self._add_with_references("observation", "tool", message, quoted or self._short_result(message.text))
        elif message.agent != self.agent and not is_from_user(message):
            self._add_with_references(message.agent, "agent" if steps else "user", message, quoted)
        elif message.agent != self.agent and is_new_turn:
            self._add("user", "user", message.text)
        else:
            self._add_with_references(_PROMPT, "system", message, quoted)

    def _short_result(self, text: str) -> list[_Quotation]:
        """An observation may be nothing but a result that is too short to count as a quotation elsewhere."""
        results = [call.result for call in self._last_calls[-1:] if call.result is not None]
        observed = text.partition(":")[2].strip()
        same = [step for step in results if self.transcript.steps[step].text.strip() == observed]
        return [_Quotation(text.index(":") + 1, len(text), (step,)) for step in same if observed]

    def _restated_steps(self, text: str) -> list[int]:
        """The steps of other agents that Google ADK restates in its own words."""
        found = _RESTATED_STEP.findall(text) if text.startswith("For context:") else []
        by_speaker = self.transcript.by_speaker
        steps = (_first_after(by_speaker.get(tool or agent, self.branch), self._after_step) for agent, tool in found)
        return [step for step in steps if step is not None]

    def _add_with_references(self, speaker: str, kind: Kind, message: StepBuilder, quoted: list[_Quotation]) -> None:
        """Add what is new in a message, with a reference such as `[step 3]` in place of each step that it quotes."""
        text, transcript = message.text, self.transcript
        steps = tuple(dict.fromkeys(step for quotation in quoted for step in quotation.steps))
        edges = [0, *(edge for quotation in quoted for edge in quotation[:2]), len(text)]
        between = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        self._mark_seen(*steps)
        if quoted and all(_LABELS.fullmatch(line) for part in between for line in part.splitlines()):
            transcript.index_quotable(text, steps)
            return
        references = [f"[{'steps' if len(each.steps) > 1 else 'step'} {listing(each.steps, 3)}]" for each in quoted]
        shortened = "".join(part + reference for part, reference in zip(between, [*references, ""], strict=True))
        recipient = self.agent if kind == "system" else None
        added = StepBuilder(speaker, kind, shortened.strip(), recipient=recipient, timestamp=self.time)
        unanswered = next(self._unanswered, None) if kind == "tool" else None
        step = transcript.add_result(unanswered, added) if unanswered else transcript.add(added, self.branch)
        transcript.by_text.add(text_key(text), self.branch, step)
        transcript.index_quotable(text, (*steps, step))
        transcript.quoted_in[step] = steps
        self._mark_seen(step)

    def _add(self, speaker: str, kind: Kind, text: str, error: str | None = None) -> int:
        step = self.transcript.add(StepBuilder(speaker, kind, text, error=error, timestamp=self.time), self.branch)
        self._mark_seen(step, verbatim=True)
        return step


def text_key(text: str) -> str:
    return " ".join(text.split())


def _first_after(numbers: list[int], after: int) -> int | None:
    position = bisect_right(numbers, after)
    return numbers[position] if position < len(numbers) else None


def _call_keys(call: ToolCall) -> list[Hashable]:
    """The keys that identify a call, the most reliable first. Some models give no ids, and some always the same."""
    content = (name_key(call.name), canonical(call.arguments))
    return [(call.id, *content), (call.id,), content] if call.id else [content]


def _words(step: StepBuilder) -> set[str]:
    return set(re.findall(r"\w+", " ".join([step.text, *map(str, step.tool_calls)])))
