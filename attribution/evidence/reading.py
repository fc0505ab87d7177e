"""One pass over a trajectory that every rule shares: who said what, what tools returned, and where values occur."""

import heapq
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cached_property
from itertools import islice

from attribution.core import Quote, Step, Trajectory
from attribution.evidence.branches import Branch, Branches
from attribution.evidence.exchanges import find_requests
from attribution.evidence.values import Value, find_names, find_values, unit_of
from attribution.evidence.words import sentence, stems, without_code

TASK = -1
"""Stands for the task and the agents' descriptions where a step number is expected."""
_REACH = 400
"""How many steps far a look back or ahead goes."""


class Passage:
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


class Reading:
    def __init__(self, trajectory: Trajectory) -> None:
        self.trajectory = trajectory
        self.steps = trajectory.steps
        self.asked = find_requests(self.steps)
        self.branches = Branches(self.steps, self.asked)
        self.passages = [Passage(step) for step in trajectory.steps]
        self.work = [passage for passage in self.passages if passage.is_work]
        self.task = Passage(Step(index=0, agent="task", kind="user", text=trajectory.task), TASK)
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

    def before(self, step: int, most: int) -> list[Passage]:
        """The `most` steps before this one that it can know of, bookkeeping aside, nearest first."""
        stretches = [steps[bisect_left(steps, step - _REACH) : bisect_left(steps, step)] for steps in self._kin(step)]
        near = heapq.merge(*map(reversed, stretches), reverse=True)
        return list(islice((self.passages[index] for index in near if self.branches.reaches(index, step)), most))

    def after(self, step: int, most: int) -> list[Passage]:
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
