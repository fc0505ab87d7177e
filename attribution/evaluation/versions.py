"""Comparing two versions of a system: their runs paired by task, the change in pass rate, and its causes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import comb
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, PrivateAttr

from attribution.core import Outcome, count, listing
from attribution.core.notebook import notebook_html

if TYPE_CHECKING:
    from pandas import DataFrame

Change = Literal["broken", "fixed", "flaky", "both_fail", "both_pass", "unmatched"]
CauseChange = Literal["new", "grown", "shrunk", "gone", "same"]
Gate = Literal["broken", "new-cause", "worse"]
Measure = Literal["tokens", "cost", "seconds"]

SIDES = ("before", "after")


class VersionRun(NamedTuple):
    """What a comparison needs of a run."""

    key: str
    task_key: str
    task_id: str | None
    task: str
    trial: int | None
    outcome: Outcome
    tokens: float | None
    cost: float | None
    seconds: float | None
    warnings: int


@dataclass
class TaskTrials:
    """The runs of one task in one version."""

    passed: list[VersionRun] = field(default_factory=list)
    failed: list[VersionRun] = field(default_factory=list)
    unknown: list[VersionRun] = field(default_factory=list)

    @property
    def graded(self) -> list[VersionRun]:
        return self.passed + self.failed

    @property
    def runs(self) -> list[VersionRun]:
        return self.passed + self.failed + self.unknown

    @property
    def pass_rate(self) -> float:
        return len(self.passed) / len(self.graded)


@dataclass
class TaskPair:
    name: str
    """The task's id, or else its text."""
    text: str
    sides: tuple[TaskTrials, TaskTrials] = field(default_factory=lambda: (TaskTrials(), TaskTrials()))

    @cached_property
    def change(self) -> Change:
        before, after = self.sides
        if not (before.graded and after.graded):
            return "unmatched"
        disagree = any(side.passed and side.failed for side in self.sides)
        if disagree and not _differ(len(before.passed), len(before.failed), len(after.passed), len(after.failed)):
            return "flaky"
        if before.pass_rate == after.pass_rate:
            return "both_pass" if after.passed else "both_fail"
        return "fixed" if after.pass_rate > before.pass_rate else "broken"

    @property
    def telling_runs(self) -> tuple[str, str] | None:
        """The keys of the run from each version that best show the change: one passed and one failed, if they can."""
        before, after = self.sides
        if not (before.runs and after.runs):
            return None
        choices = [(before.passed, after.failed), (before.failed, after.passed)]
        choices = choices[::-1] if self.change != "unmatched" and after.pass_rate > before.pass_rate else choices
        return next((one[0].key, other[0].key) for one, other in [*choices, (before.runs, after.runs)] if one and other)


class CausePair(NamedTuple):
    id: str
    title: str
    change: CauseChange
    ignored: bool
    sides: tuple[list[str], list[str]]
    """The keys of its runs."""


class KnownCause(NamedTuple):
    title: str
    ignored: bool
    runs: list[str]


class VersionDiff:
    """Rates, causes and costs are over the tasks that both versions have graded, so like is held against like."""

    def __init__(
        self, names: Sequence[str], runs: Sequence[Sequence[VersionRun]], causes: Mapping[str, KnownCause]
    ) -> None:
        """`names` and `runs` are those of the older version, then of the newer."""
        self.names = names
        self.notes: list[str] = []
        """What a reader must know before trusting the comparison."""
        self.warnings: list[str] = []
        """What was amiss in the logs, such as a cost that is only a part of the whole."""
        self.tasks: dict[Change, list[TaskPair]] = {change: [] for change in get_args(Change)}
        for task in sorted(_pair_tasks(runs), key=lambda task: _natural_order(task.name)):
            self.tasks[task.change].append(task)
        self.paired = [task for change, tasks in self.tasks.items() if change != "unmatched" for task in tasks]
        self.graded = [[run for task in self.paired for run in task.sides[side].graded] for side in (0, 1)]
        self.no_outcome = [[run.key for run in own if run.outcome == "unknown"] for own in runs]
        self.cause_of = {key: cause_id for cause_id, cause in causes.items() for key in cause.runs}
        self._known_causes = causes

    @cached_property
    def pass_rates(self) -> list[float]:
        """Each task counts once, however many trials it has."""
        return [fmean(task.sides[side].pass_rate for task in self.paired) for side in (0, 1)]

    @cached_property
    def interval(self) -> tuple[float, float]:
        differences = [task.sides[1].pass_rate - task.sides[0].pass_rate for task in self.paired]
        return paired_interval(differences, min(map(len, self.graded)) / len(self.paired))

    @cached_property
    def failed_by_cause(self) -> dict[str | None, tuple[list[str], list[str]]]:
        """The keys of the failed runs. Those with no cause found are under None."""
        found: dict[str | None, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []), {None: ([], [])})
        for side, runs in enumerate(self.graded):
            for run in (run for run in runs if run.outcome == "failed"):
                found[self.cause_of.get(run.key)][side].append(run.key)
        return dict(found)

    @cached_property
    def causes(self) -> list[CausePair]:
        """The new ones first. A cause grows or shrinks by its share of the runs, which more trials do not change."""
        pairs = []
        for cause_id, sides in self.failed_by_cause.items():
            if cause_id:
                before, after = len(sides[0]) * len(self.graded[1]), len(sides[1]) * len(self.graded[0])
                change: CauseChange = "same" if before == after else "grown" if after > before else "shrunk"
                change = "new" if not before else "gone" if not after else change
                known = self._known_causes[cause_id]
                pairs.append(CausePair(cause_id, known.title, change, known.ignored, sides))
        order = get_args(CauseChange)
        return sorted(pairs, key=lambda pair: (order.index(pair.change), -sum(map(len, pair.sides)), pair.title))

    @cached_property
    def usage(self) -> dict[Measure, list[float | None]]:
        """The mean over the runs that tell."""

        def mean(runs: Iterable[VersionRun], measure: Measure) -> float | None:
            known = [value for run in runs if (value := getattr(run, measure)) is not None]
            return sum(known) / len(known) if known else None

        return {measure: [mean(runs, measure) for runs in self.graded] for measure in get_args(Measure)}

    def failure(self, gates: Sequence[Gate]) -> str:
        """Why these gates fail the newer version. It is empty if they pass it."""
        new = sum(cause.change == "new" and not cause.ignored for cause in self.causes)
        reasons = {
            "broken": self.tasks["broken"] and f"{count(len(self.tasks['broken']), 'task')} broke",
            "new-cause": new and f"{count(new, 'new cause')} appeared",
            "worse": self.interval[1] < 0 and "the pass rate fell by more than noise explains",
        }
        return listing([reason for gate, reason in reasons.items() if reason and gate in gates])

    def result(self) -> "Diff":
        def by_side(values: Iterable[object]) -> dict[str, Any]:
            return dict(zip(SIDES, values, strict=True))

        fields = {change: [task.name for task in tasks] for change, tasks in self.tasks.items()}
        result = Diff(
            **fields,
            pass_rate=PassRates(**by_side(self.pass_rates), interval=self.interval),
            causes=[
                CauseCounts(id=cause.id, title=cause.title, change=cause.change, **by_side(map(len, cause.sides)))
                for cause in self.causes
            ],
            no_cause=Counts(**by_side(map(len, self.failed_by_cause[None]))),
            ungraded=Counts(**by_side(map(len, self.no_outcome))),
            per_run={measure: Means(**by_side(means)) for measure, means in self.usage.items()},
        )
        result._tasks = [task for tasks in self.tasks.values() for task in tasks]
        return result


class Counts(BaseModel):
    before: int
    after: int


class CauseCounts(Counts):
    id: str
    title: str
    change: CauseChange


class Means(BaseModel):
    before: float | None
    after: float | None


class PassRates(BaseModel):
    before: float
    after: float
    interval: tuple[float, float]
    """Of `after` minus `before`."""


class Diff(BaseModel):
    """What `misstep diff --json` prints, and Python's `diff` returns. Tasks are named by their ids."""

    broken: list[str]
    fixed: list[str]
    flaky: list[str]
    both_fail: list[str]
    both_pass: list[str]
    unmatched: list[str]
    pass_rate: PassRates
    causes: list[CauseCounts]
    no_cause: Counts
    ungraded: Counts
    per_run: dict[Measure, Means]
    _tasks: list[TaskPair] = PrivateAttr(default_factory=list)

    def to_frame(self) -> "DataFrame":
        """A row for each task, with its change, and how many trials passed and failed in each version."""
        from pandas import DataFrame

        def row(task: TaskPair) -> Iterator[tuple[str, object]]:
            yield from (("task_id", task.name), ("change", task.change))
            for side, trials in zip(SIDES, task.sides, strict=True):
                yield from ((f"passed_{side}", len(trials.passed)), (f"failed_{side}", len(trials.failed)))

        return DataFrame([dict(row(task)) for task in self._tasks])

    def __getitem__(self, key: str) -> Any:
        return dict(self)[key]

    def _repr_html_(self) -> str:
        rate, (low, high) = self.pass_rate, self.pass_rate.interval
        interval = f"95% interval of the change: {100 * low:+.1f} to {100 * high:+.1f} points."
        changes = {change.replace("_", " "): self[change] for change in get_args(Change)}
        tasks = [("Change", "Tasks", "Which"), *((name, len(own), listing(own, 10)) for name, own in changes.items())]
        causes = [("Cause", "Before", "After"), *((cause.title, cause.before, cause.after) for cause in self.causes)]
        if self.no_cause.before or self.no_cause.after:
            causes.append(("No cause found", self.no_cause.before, self.no_cause.after))
        noise = " It is within noise." * (low <= 0 <= high and rate.before != rate.after)
        return notebook_html(f"Pass rate {rate.before:.0%} → {rate.after:.0%}", interval + noise, tasks, causes)


def paired_interval(differences: Sequence[float], trials: float) -> tuple[float, float]:
    """The 95% interval of the mean of the tasks' changes in pass rate, given how many trials a task has on average.

    It is a t interval with Agresti and Min's adjustment for matched pairs: two made-up pairs of runs, in which half a
    task is fixed and half a task broken. Without it, as with the bootstrap, a few tasks that all change alike would
    leave no doubt at all. benchmarks/version_intervals.py checks its coverage.
    """
    from scipy.special import stdtrit

    size = len(differences) + 2 / trials
    middle = sum(differences) / size
    variance = (sum(change**2 for change in differences) + 1 - size * middle**2) / (size - 1)
    margin = float(stdtrit(len(differences) + 1, 0.975)) * (variance / size) ** 0.5
    return max(middle - margin, -1.0), min(middle + margin, 1.0)


@lru_cache(maxsize=1024)
def _differ(passed_before: int, failed_before: int, passed_after: int, failed_after: int) -> bool:
    """Fisher's exact test, two-sided, at 5%. SciPy's takes a second to import."""
    before, after, passed = passed_before + failed_before, passed_after + failed_after, passed_before + passed_after
    ways = [comb(before, share) * comb(after, passed - share) for share in range(min(before, passed) + 1)]
    return 20 * sum(way for way in ways if way <= ways[passed_before]) < sum(ways)


def _pair_tasks(versions: Sequence[Sequence[VersionRun]]) -> Iterable[TaskPair]:
    tasks: dict[str, TaskPair] = {}
    for side, runs in enumerate(versions):
        for run in runs:
            if run.task_key not in tasks:
                tasks[run.task_key] = TaskPair(run.task_id or run.task or run.key, run.task)
            trials = tasks[run.task_key].sides[side]
            {"succeeded": trials.passed, "failed": trials.failed, "unknown": trials.unknown}[run.outcome].append(run)
    return tasks.values()


def _natural_order(name: str) -> str:
    """2 comes before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
