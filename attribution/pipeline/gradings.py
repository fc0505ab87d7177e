"""Gathering what a grader knows of a run: its own checks, and the runs in the workspace that passed."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from attribution.core import Run, Trajectory
from attribution.methods import Grading, ToolRecord
from attribution.methods.checks.calls import is_about_calls
from attribution.workspace import Trials, Workspace, key_of

_MOST_TRIALS = 4
_MOST_RUNS, _MOST_STEPS = 300, 30_000
"""Of the passing runs from which it is learned which calls are harmless."""


class Gradings:
    """It looks the passing runs up once, so make a new one after an import."""

    def __init__(self, workspace: Workspace | None) -> None:
        self._workspace = workspace
        self._tools = lru_cache(maxsize=16)(self._learn_tools)
        self._load = lru_cache(maxsize=2 * _MOST_TRIALS)(workspace.run if workspace else lambda key: None)

    @cached_property
    def trials(self) -> Trials | None:
        return Trials(self._workspace.database) if self._workspace else None

    def explains(self, run: Run) -> bool:
        """Whether a run that did not pass has checks or a passing trial, from which to find a cause."""
        if run.outcome == "failed":
            return bool(run.checks or self._passing_trials(run))
        return run.outcome == "unknown" and any(check.passed is False or check.is_broken_grader for check in run.checks)

    def of(self, run: Run) -> Grading:
        trials, tools = self._passing_trials(run), ToolRecord()
        compares_calls = trials or any(map(is_about_calls, run.checks))
        if compares_calls and self.trials and (collection := self.trials.collection_of(key_of(run))):
            tools = self._tools(collection, run.experiment)
        return Grading(run.outcome, run.checks, run.reference, trials, tools)

    def _passing_trials(self, run: Run) -> tuple[Trajectory, ...]:
        if not self.trials or run.outcome != "failed":
            return ()
        keys = self.trials.passing_trials(run.trajectory.task_key, run.experiment, _MOST_TRIALS)
        return tuple(other.trajectory for other in map(self._load, keys) if other and _is_same_task(run, other))

    def _learn_tools(self, collection: str, experiment: str | None) -> ToolRecord:
        assert self.trials
        return ToolRecord.of(self._load_up_to_the_limit(self.trials.passing_runs(collection, experiment, _MOST_RUNS)))

    def _load_up_to_the_limit(self, keys: Iterable[str]) -> Iterator[Run]:
        steps = 0
        for run in filter(None, map(self._load, keys)):
            yield run
            if (steps := steps + len(run.steps)) > _MOST_STEPS:
                return


def _is_same_task(run: Run, other: Run) -> bool:
    """Unrelated projects in one workspace may both have a task with the id 1."""

    def tools(one: Run) -> set[str]:
        return {call.name for step in one.steps for call in step.tool_calls}

    return run.experiment == other.experiment or run.task == other.task or bool(tools(run) & tools(other))
