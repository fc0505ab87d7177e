"""One pass over a trajectory that every rule shares: who said what to whom, in which branch and round."""

import heapq
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from attribution.core import Quote, Step, Trajectory
from attribution.evidence.text import sentence, stems, without_code
from attribution.evidence.values import Value, find_names, find_values, unit_of

# Which steps ran side by side, so that neither can have seen the other.


Branch = tuple[int, str]
"""The step that started it, and what tells it from the others that this step started."""

MAIN: Branch = (-1, "")
_DEEPEST = 64


class Branches:
    def __init__(self, steps: Sequence[Step], asked: dict[int, int]) -> None:
        self._steps = steps
        self.of: list[Branch] = []
        """Each step's branch."""
        self._latest: dict[tuple[int, str], Branch] = {}
        self._claimed: set[int] = set()
        for step in steps:
            caller = asked.get(step.index) if step.kind == "tool" else None
            if step.parent is None or step.parent >= step.index:
                self.of.append(MAIN)
            elif caller is not None and steps[caller].parent == step.parent:
                self.of.append(self.of[caller])
            else:
                self._latest[step.parent, step.agent] = branch = self._under(steps[step.parent], step)
                self.of.append(branch)

    def _under(self, starter: Step, step: Step) -> Branch:
        """What a model was given tells its branch, even among agents of one name. Failing that, the name does."""
        fans_out = len(starter.tool_calls) > 1 or "," in (starter.recipient or "")
        if step.saw is None or (starter.tool_calls and not fans_out):
            return self._latest.get((starter.index, step.agent), (starter.index, step.agent if fans_out else ""))
        seen = [i for i in step.saw.steps if i < step.index and self._steps[i].parent == starter.index]
        spoken = [i for i in seen if self._steps[i].kind == "agent"]
        branch = self.of[max(spoken)] if spoken else (starter.index, f"#{step.index}")
        for prompt in (i for i in seen if self._steps[i].kind != "agent" and not self._steps[i].call_id):
            if prompt not in self._claimed:  # it belongs to the first branch that read it
                self._claimed.add(prompt)
                self.of[prompt] = branch
        return branch

    def lineage(self, step: int) -> list[Branch]:
        """The step's branch, the one that started that, and so on up."""
        branches = [self.of[step]]
        while branches[-1] != MAIN and len(branches) < _DEEPEST:
            branches.append(self.of[branches[-1][0]])
        return branches

    def reaches(self, earlier: int, step: int) -> bool:
        """A step can know its own branch, the branches started from it, and what led up to its own."""
        mine, theirs = self.of[step], self.of[earlier]
        started, nested = None, False
        for _ in range(_DEEPEST):
            if mine == theirs:
                return started is None or (not nested and (earlier <= started or bool(self._steps[earlier].recipient)))
            if mine > theirs:
                started, mine = mine[0], self.of[mine[0]]
            else:
                nested, theirs = True, self.of[theirs[0]]
        return True


# Who asked whom: which earlier step each step answers.


def find_requests(steps: Sequence[Step]) -> dict[int, int]:
    """Map a tool's result to the step that called it, and an agent's reply to the message addressed to it."""
    asked: dict[int, int] = {}
    calls: dict[str, int] = {}
    addressed: dict[str, int] = {}
    last_agent: dict[int | None, int] = {}
    for step in steps:
        if step.purpose == "routing":
            continue
        request = addressed.get(step.agent.casefold())
        if request is not None and steps[request].kind == "system" and step.saw and request not in step.saw.steps:
            request = None  # a prompt for another agent of the same name
        elif not step.tool_calls:  # an agent that calls tools is still at work on its instruction
            addressed.pop(step.agent.casefold(), None)
        if step.kind == "tool":
            known = (calls.get(step.call_id or ""), request, last_agent.get(step.parent))
            request = next((index for index in known if index is not None), None)
        if request is not None:
            asked[step.index] = request
        if step.kind == "agent":
            last_agent[step.parent] = step.index
        calls.update({call.id: step.index for call in step.tool_calls if call.id})
        for name in step.recipient.split(",") if step.recipient and step.kind != "tool" else ():
            addressed[name.strip().casefold()] = step.index
    return asked


# One pass over a trajectory that every rule shares: who said what, what tools returned, and where values occur.


TASK = -1
"""Stands for the task and the agents' descriptions where a step number is expected."""
_REACH = 400
"""How many steps far a look back or ahead goes."""


class StepText:
    """A step, split into its author's own words and what was given to it. Offsets count in `content`."""

    def __init__(self, step: Step, index: int | None = None) -> None:
        self.step = step
        self.index = step.index if index is None else index
        self.content = step.content
        self.is_work = step.is_work
        own: list[tuple[int, str]] = []
        given: list[tuple[int, str]] = []
        for offset, text, span in step.pieces():
            if span is None and step.kind == "agent":
                own.append((offset, text))
            elif span is None or span.kind == "output":
                given.append((offset, text))
        if step.tool_calls:
            (own if step.kind == "agent" else given).append((len(step.text), self.content[len(step.text) :]))
        self.own_parts = own if step.purpose != "routing" else []
        self.given_parts = given if step.purpose != "routing" else []
        self.own_values = [value for offset, text in self.own_parts for value in find_values(text, offset)]
        self.given_values = [value for offset, text in self.given_parts for value in find_values(text, offset)]
        self.values = self.given_values + self.own_values

    @cached_property
    def own(self) -> str:
        """The author's words and tool calls. Everything else is blanked, so offsets hold."""
        text = ""
        for offset, part in self.own_parts:
            text += "\n" * (offset - len(text)) + part
        return text

    @cached_property
    def prose(self) -> str:
        """The author's words without code and tool calls."""
        return without_code(self.own[: len(self.step.text)]).rstrip()

    @cached_property
    def own_stems(self) -> set[str]:
        return stems(" ".join(text for _, text in self.own_parts))

    @cached_property
    def keys(self) -> set[str]:
        return {value.key for value in self.values}

    @cached_property
    def numbers(self) -> dict[str, list[tuple[Value, str | None]]]:
        """For each number's key, where it stands and in which unit."""
        numbers = defaultdict(list)
        for value in self.values:
            if value.kind == "number":
                numbers[value.key].append((value, unit_of(self.content, value)))
        return dict(numbers)

    @property
    def acts(self) -> bool:
        """Whether the step calls a tool or hands over code to run."""
        return bool(self.step.tool_calls) or "```" in self.own or (self.is_work and bool(self.given_parts))

    def in_prose(self, value: Value) -> bool:
        return self.prose[value.start : value.end] == value.text

    def quote(self, start: int, end: int) -> tuple[Quote, ...]:
        """The sentence around a stretch. The task is not a step, so it yields no quote."""
        text = sentence(self.content, start, end)
        return (Quote(step=self.index, text=text),) if text and self.index != TASK else ()

    def opening(self) -> tuple[Quote, ...]:
        """The first sentence that is not noise."""
        for offset, text in sorted(self.own_parts + self.given_parts):
            if stripped := text.lstrip():
                start = offset + len(text) - len(stripped)
                return self.quote(start, start + min(len(stripped.partition("\n")[0]), 30))
        return ()


class RunIndex:
    def __init__(self, trajectory: Trajectory) -> None:
        self.trajectory = trajectory
        self.steps = trajectory.steps
        self.asked = find_requests(self.steps)
        self.branches = Branches(self.steps, self.asked)
        self.passages = [StepText(step) for step in trajectory.steps]
        self.work = [passage for passage in self.passages if passage.is_work]
        self.task = StepText(Step(index=0, agent="task", kind="user", text=trajectory.task), TASK)
        described = {value.key for text in set(trajectory.descriptions.values()) for value in find_values(text)}
        self.where: dict[str, list[int]] = defaultdict(list, {key: [TASK] for key in self.task.keys | described})
        """For each value's key, the steps that hold it, in order."""
        for passage in self.passages:
            for key in passage.keys:
                self.where[key].append(passage.index)
        self._on: dict[Branch, list[int]] = defaultdict(list)
        self._on_or_below: dict[Branch, list[int]] = defaultdict(list)
        for index in (step.index for step in self.steps if step.purpose != "routing"):
            self._on[self.branches.of[index]].append(index)
            for branch in self.branches.lineage(index):
                self._on_or_below[branch].append(index)

    @cached_property
    def lead(self) -> str | None:
        """The agent that first addresses another."""
        return next((passage.step.agent for passage in self.work if passage.step.recipient), None)

    def instructs(self, step: Step) -> bool:
        return bool(step.recipient) and step.agent == self.lead

    def is_new(self, key: str, step: int) -> bool:
        return self.where[key][0] == step

    def later_uses(self, key: str, step: int) -> list[int]:
        steps = self.where[key]
        return steps[bisect_right(steps, step) :]

    def before(self, step: int, most: int) -> list[StepText]:
        """The `most` steps before this one that it can know of, bookkeeping aside, nearest first."""
        stretches = [steps[bisect_left(steps, step - _REACH) : bisect_left(steps, step)] for steps in self._kin(step)]
        near = heapq.merge(*map(reversed, stretches), reverse=True)
        return list(islice((self.passages[index] for index in near if self.branches.reaches(index, step)), most))

    def after(self, step: int, most: int) -> list[StepText]:
        """The `most` steps after this one that can know of it, bookkeeping aside."""
        stretches = [steps[bisect_right(steps, step) : bisect_right(steps, step + _REACH)] for steps in self._kin(step)]
        near = heapq.merge(*stretches)
        return list(islice((self.passages[index] for index in near if self.branches.reaches(step, index)), most))

    def _kin(self, step: int) -> list[list[int]]:
        """The steps on this step's branch or below it, then those on each branch above. No other can bear on it."""
        own, *above = self.branches.lineage(step)
        return [self._on_or_below[own], *(self._on[branch] for branch in above)]

    @cached_property
    def first_named(self) -> dict[str, int]:
        """For each name, the step where it first appears."""
        first = dict.fromkeys(find_names(self.trajectory.task), TASK)
        for passage in self.passages:
            for _, text in passage.own_parts + passage.given_parts:
                for name in find_names(text):
                    first.setdefault(name, passage.index)
        return first


# Steps grouped into rounds, so that a long run reads as a short list.


@dataclass(frozen=True)
class Round:
    first: int
    last: int
    lead: int
    """The step that best says what the round is about."""


def find_rounds(steps: Sequence[Step]) -> list[Round]:
    """Where agents address one another, a round is an instruction and all that answers it.

    Elsewhere it lasts until someone who has had a turn takes another. Bookkeeping joins the round that it leads to.
    """
    lead = next((step.agent for step in steps if step.kind == "agent" and step.recipient), None)
    instructions = sum(step.agent == lead and bool(step.recipient) for step in steps)
    starts = [0]
    spoken: set[str] = set()
    previous: Step | None = None
    for step in steps:
        if step.purpose == "routing":
            continue
        if previous and spoken and _opens_round(step, previous, spoken, lead if instructions > 1 else None):
            start = step.index
            handing_over = bool(previous.recipient) and previous.agent == step.agent
            floor = previous.index + 1 if handing_over else previous.index
            while start - 1 > floor and steps[start - 1].agent == step.agent:
                start -= 1
            starts.append(start)
            spoken = set()
        if step.kind == "agent":
            spoken.add(step.agent)
        previous = step
    return [_round(steps[first:end]) for first, end in zip(starts, [*starts[1:], len(steps)], strict=True)]


def _opens_round(step: Step, previous: Step, spoken: set[str], lead: str | None) -> bool:
    if step.kind != "agent":
        return step.kind == "user"
    if step.purpose == "replan":
        return previous.purpose != "replan"
    if lead:
        return step.agent == lead and bool(step.recipient)
    reports_result = previous.kind == "tool" and spoken == {step.agent} and not step.tool_calls
    return step.agent in spoken and step.agent != previous.agent and not reports_result


def _round(steps: Sequence[Step]) -> Round:
    spoken = [step for step in steps if step.purpose != "routing" and step.kind in ("agent", "user") and step.content]
    return Round(steps[0].index, steps[-1].index, (spoken or steps)[0].index)
