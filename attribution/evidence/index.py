"""An index of a run that all rules share: where each value occurs, who answers whom, branches and rounds."""

import heapq
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, wraps
from itertools import islice, pairwise
from typing import Any, Concatenate, NamedTuple

from attribution.core import Step, Trajectory
from attribution.evidence.step_text import TASK, Arguments, Found, StepText
from attribution.evidence.values import value_keys
from attribution.evidence.words import find_names, stems

Branch = tuple[int, str]
"""The step that started the branch, and a name that sets it apart from the others that this step started."""
MAIN: Branch = (-1, "")
_MAX_DEPTH = 64
_MAX_DISTANCE = 400
"""How many steps away `before` and `after` search."""
_FEW_KEYS = 6
"""Up to this many keys are searched for one by one, which is quicker than to go through all keys of each step."""


class RunIndex:
    def __init__(self, trajectory: Trajectory, earlier: "RunIndex | None" = None) -> None:
        """`earlier` is the index of an earlier state of the log. All that it found and that still holds is reused."""
        self.trajectory = trajectory
        self.steps = trajectory.steps
        self.replies_to = _find_requests(self.steps)
        """For each reply or tool result, the step that it answers."""
        self.branches = Branches(self.steps, self.replies_to)
        old = earlier.texts[: len(self.steps)] if earlier else []
        pairs = zip(old, self.steps, strict=False)
        self.texts: list[StepText] = [
            text if text.step is new or text.step == new else StepText(new) for text, new in pairs
        ]
        self.texts += map(StepText, self.steps[len(old) :])
        self.work = [text for text in self.texts if text.is_work]
        self.lead = next((text.agent for text in self.work if text.step.recipient), None)
        """The agent that first addresses another."""
        if earlier and earlier.trajectory.task == trajectory.task:
            self.task: StepText = earlier.task
        else:
            self.task = StepText(Step(index=0, agent="task", kind="user", text=trajectory.task), TASK)
        self.found: list[dict[Hashable, Any]] = []
        """For each step, what the functions that are marked `looks_only_back` returned."""
        if earlier and self.task is earlier.task and self.given_keys == earlier.given_keys:
            shared = self._shared_start(earlier)
            self.found = earlier.found[:shared]
            if "occurrences" in vars(earlier):
                self.occurrences = Occurrences(self.texts, self.given_keys, earlier.occurrences, shared)
        self.found += [{} for _ in range(len(self.found), len(self.steps))]

    def _shared_start(self, earlier: "RunIndex") -> int:
        """How many of the first steps are unchanged. A later step can move a prompt to another branch."""
        steps = zip(self.texts, earlier.texts, self.branches.of, earlier.branches.of, strict=False)
        changed = (new.index for new, old, branch, old_branch in steps if new is not old or branch != old_branch)
        return next(changed, min(len(self.texts), len(earlier.texts)))

    @cached_property
    def given_keys(self) -> set[str]:
        """The keys of the values in the task and in the agents' descriptions."""
        return set(self.task.keys).union(*map(value_keys, set(self.trajectory.descriptions.values())))

    @cached_property
    def task_stems(self) -> set[str]:
        return stems(self.trajectory.task)

    @cached_property
    def occurrences(self) -> "Occurrences":
        return Occurrences(self.texts, self.given_keys)

    def instructs(self, step: Step) -> bool:
        return bool(step.recipient) and step.agent == self.lead

    def directs(self, step: Step) -> bool:
        """Whether a work step is a plan or an instruction."""
        return bool(step.purpose) or self.instructs(step)

    def is_put_to_user(self, step: int) -> bool:
        """Whether a user answers the step."""
        return any(text.step.kind == "user" for text in self.after(step, 1))

    def is_new(self, key: str, step: int) -> bool:
        """Whether a value of this step occurs nowhere before it."""
        return self.occurrences[key][0] == step

    def later_uses(self, key: str, step: int) -> Sequence[int]:
        steps = self.occurrences[key]
        return steps[bisect_right(steps, step) :]

    def before(self, step: int, limit: int) -> list[StepText]:
        """Up to `limit` earlier steps that are visible to this one, nearest first. Routing steps are skipped."""
        return [self.texts[index] for index in self.branches.before(step, limit)]

    def after(self, step: int, limit: int) -> list[StepText]:
        """Up to `limit` later steps to which this one is visible. Routing steps are skipped."""
        return [self.texts[index] for index in self.branches.after(step, limit)]

    @cached_property
    def shows_results(self) -> bool:
        """Whether the log records what tools return."""
        inline = any(text.given_ranges for text in self.work)
        return inline or any(step.kind == "tool" and is_recorded(step) for step in self.steps)

    @cached_property
    def last_calls(self) -> dict[str, int]:
        """For each tool, the last step that calls it."""
        return {call.name: step.index for step in self.steps for call in step.tool_calls}

    @cached_property
    def last_user_turn(self) -> int:
        return max((step.index for step in self.steps if step.kind == "user"), default=TASK)

    @cached_property
    def first_mention(self) -> dict[str, int]:
        """For each name, the step where it first appears."""
        first = dict.fromkeys(find_names(self.trajectory.task), TASK)
        for text in self.texts:
            for _, part in text.parts:
                for name in find_names(part):
                    first.setdefault(name, text.index)
        return first


def looks_only_back(
    find: Callable[Concatenate[RunIndex, StepText, Arguments], Found],
) -> Callable[Concatenate[RunIndex, StepText, Arguments], Found]:
    """Keep the results of a function that reads only the task, the step and earlier steps, until one of those changes.

    Results are kept by the further positional arguments, so keyword arguments must not change them. A result must not
    refer to the index.
    """

    @wraps(find)
    def kept(run: RunIndex, text: StepText, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Found:
        found, key = run.found[text.index], (find, *arguments) if arguments else find
        if key not in found:
            found[key] = find(run, text, *arguments, **options)
        return found[key]  # type: ignore[no-any-return]

    return kept


class Occurrences:
    """For a value's key, the steps that contain it, in order. `TASK` comes first if the task has it.

    Most values are in the output of tools and are never asked for. So only the keys that agents write are indexed at
    once, and any other when it is first needed.
    """

    def __init__(
        self, texts: list[StepText], given_keys: set[str], earlier: "Occurrences | None" = None, shared: int = 0
    ) -> None:
        """`earlier` indexes a run that has the same first `shared` steps."""
        self._texts, self._given_keys = texts, given_keys
        self._steps: dict[str, tuple[int, ...]] = {}
        if earlier:
            self._steps = earlier._steps.copy()
            for key in self._steps.keys() & {key for text in earlier._texts[shared:] for key in text.keys}:
                self._steps[key] = self._steps[key][: bisect_left(self._steps[key], shared)]
            self._add(set(self._steps), texts[shared:])
        self.index(key for text in texts[shared:] for key in text.keys.own)

    def __getitem__(self, key: str) -> tuple[int, ...]:
        if key not in self._steps:
            self.index([key])
        return self._steps[key]

    def index(self, keys: Iterable[str]) -> None:
        """Many keys are found much faster together than one by one."""
        if missing := set(keys).difference(self._steps):
            self._steps.update({key: (TASK,) if key in self._given_keys else () for key in missing})
            self._add(missing, self._texts)

    def _add(self, keys: set[str], texts: list[StepText]) -> None:
        found = defaultdict(list)
        if len(keys) <= _FEW_KEYS:
            for key in keys:
                line = f"\n{key}\n"
                found[key] = [text.index for text in texts if line in text.keys.lines]
        else:
            for text in texts:
                for key in keys.intersection(text.keys):
                    found[key].append(text.index)
        for key, steps in found.items():
            self._steps[key] += tuple(steps)


class Branches:
    """Which steps ran in parallel, so that neither can have seen the other."""

    def __init__(self, steps: Sequence[Step], asked: dict[int, int]) -> None:
        self._steps = steps
        self.of: list[Branch] = []
        """Each step's branch."""
        self._latest: dict[tuple[int, str], Branch] = {}
        self._assigned_prompts: set[int] = set()
        for step in steps:
            if step.parent is None or step.parent >= step.index:
                self.of.append(MAIN)
            elif (
                step.kind == "tool"
                and (caller := asked.get(step.index)) is not None
                and steps[caller].parent == step.parent
            ):
                self.of.append(self.of[caller])
            else:
                self._latest[step.parent, step.agent] = branch = self._child_branch(steps[step.parent], step)
                self.of.append(branch)
        self._is_linear = self.of.count(MAIN) == len(steps)
        self._shown = [step.index for step in steps if step.purpose != "routing"]
        self._steps_on: dict[Branch, list[int]] = defaultdict(list)
        self._steps_under: dict[Branch, list[int]] = defaultdict(list)
        for index in () if self._is_linear else self._shown:
            self._steps_on[self.of[index]].append(index)
            for branch in self._lineage(index):
                self._steps_under[branch].append(index)

    def _child_branch(self, parent: Step, step: Step) -> Branch:
        """The branch is found from the steps that the model was given, if the log says, or else by the agent's name."""
        fans_out = len(parent.tool_calls) > 1 or "," in (parent.recipient or "")
        if step.saw is None or (parent.tool_calls and not fans_out):
            return self._latest.get((parent.index, step.agent), (parent.index, step.agent if fans_out else ""))
        seen = [i for i in step.saw.steps if i < step.index and self._steps[i].parent == parent.index]
        by_agents = [i for i in seen if self._steps[i].kind == "agent"]
        branch = self.of[max(by_agents)] if by_agents else (parent.index, f"#{step.index}")
        for prompt in (i for i in seen if self._steps[i].kind != "agent" and not self._steps[i].call_id):
            if prompt not in self._assigned_prompts:  # it belongs to the first branch that read it
                self._assigned_prompts.add(prompt)
                self.of[prompt] = branch
        return branch

    def before(self, step: int, limit: int) -> Iterable[int]:
        start = step - _MAX_DISTANCE
        if self._is_linear:
            end = bisect_left(self._shown, step)
            return self._shown[max(end - limit, bisect_left(self._shown, start)) : end][::-1]
        near = heapq.merge(*map(reversed, self._related(step, start, step)), reverse=True)
        return islice((index for index in near if self.is_visible(index, step)), limit)

    def after(self, step: int, limit: int) -> Iterable[int]:
        end = step + 1 + _MAX_DISTANCE
        if self._is_linear:
            start = bisect_right(self._shown, step)
            return self._shown[start : min(start + limit, bisect_left(self._shown, end))]
        near = heapq.merge(*self._related(step, step + 1, end))
        return islice((index for index in near if self.is_visible(step, index)), limit)

    def _related(self, step: int, start: int, end: int) -> list[list[int]]:
        """Of the steps in a range, those on this step's branch or below it, then those on each branch above."""
        own, *above = self._lineage(step)
        related = [self._steps_under[own], *[self._steps_on[branch] for branch in above]]
        return [steps[bisect_left(steps, start) : bisect_left(steps, end)] for steps in related]

    def _lineage(self, step: int) -> list[Branch]:
        """The step's branch, followed by its ancestors."""
        branches = [self.of[step]]
        while branches[-1] != MAIN and len(branches) < _MAX_DEPTH:
            branches.append(self.of[branches[-1][0]])
        return branches

    def is_visible(self, earlier: int, step: int) -> bool:
        """Whether `step` can know of `earlier`, which must be on its branch, below it, or leading up to it."""
        branch, other = self.of[step], self.of[earlier]
        fork, nested = None, False
        for _ in range(_MAX_DEPTH):
            if branch == other:
                return fork is None or (not nested and (earlier <= fork or bool(self._steps[earlier].recipient)))
            if branch > other:
                fork, branch = branch[0], self.of[branch[0]]
            else:
                nested, other = True, self.of[other[0]]
        return True


class Round(NamedTuple):
    first: int
    last: int
    lead: int
    """The step that best says what the round is about."""


def is_recorded(result: Step) -> bool:
    """Some logs have a tool's step without what it returned."""
    return not result.spans or not any(span.label == "not recorded" for span in result.spans)


def find_rounds(steps: Sequence[Step]) -> list[Round]:
    """Group the steps into rounds, so that a long run reads as a short list.

    Where agents address one another, a round is an instruction and all that answers it. Elsewhere it lasts until an
    agent speaks a second time. A routing step belongs to the round that follows it.
    """
    lead = next((step.agent for step in steps if step.kind == "agent" and step.recipient), None)
    instructions = sum(step.agent == lead and bool(step.recipient) for step in steps)
    starts = [0]
    speakers: set[str] = set()
    for previous, step in pairwise(step for step in steps if step.purpose != "routing"):
        if previous.kind == "agent":
            speakers.add(previous.agent)
        if speakers and _starts_round(step, previous, speakers, lead if instructions > 1 else None):
            start = step.index
            handing_over = bool(previous.recipient) and previous.agent == step.agent
            floor = previous.index + 1 if handing_over else previous.index
            while start - 1 > floor and steps[start - 1].agent == step.agent:
                start -= 1
            starts.append(start)
            speakers = set()
    return [_round(steps[first:end]) for first, end in pairwise([*starts, len(steps)])]


def _find_requests(steps: Sequence[Step]) -> dict[int, int]:
    """Map a tool's result to the step that called it, and an agent's reply to the message addressed to it."""
    asked: dict[int, int] = {}
    calls: dict[str, int] = {}
    addressed: dict[str, int] = {}
    last_agent: dict[int | None, int] = {}
    for step in steps:
        if step.purpose == "routing":
            continue
        name = step.agent.casefold()
        request = addressed.get(name)
        if request is not None:
            if steps[request].kind == "system" and step.saw and request not in step.saw.steps:
                request = None  # a prompt for another agent of the same name
            elif not step.tool_calls:  # an agent that calls tools has not answered its instruction yet
                del addressed[name]
        if step.kind == "tool":
            request = calls.get(step.call_id or "", last_agent.get(step.parent) if request is None else request)
        elif step.kind == "agent":
            last_agent[step.parent] = step.index
        if request is not None:
            asked[step.index] = request
        for call in step.tool_calls:
            if call.id:
                calls[call.id] = step.index
        for name in step.recipient.split(",") if step.recipient and step.kind != "tool" else ():
            addressed[name.strip().casefold()] = step.index
    return asked


def _starts_round(step: Step, previous: Step, speakers: set[str], lead: str | None) -> bool:
    if step.kind != "agent":
        return step.kind == "user"
    if step.purpose == "replan":
        return previous.purpose != "replan"
    if lead:
        return step.agent == lead and bool(step.recipient)
    reports_result = previous.kind == "tool" and speakers == {step.agent} and not step.tool_calls
    return step.agent in speakers and step.agent != previous.agent and not reports_result


def _round(steps: Sequence[Step]) -> Round:
    messages = [step for step in steps if step.purpose != "routing" and step.kind in ("agent", "user") and step.content]
    return Round(steps[0].index, steps[-1].index, (messages or steps)[0].index)
