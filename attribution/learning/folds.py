"""Splitting runs so that no task is on both sides, and knowing a task again."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from attribution.core import Trajectory, digest

Split = Literal["task", "run"]
FEWEST_TASKS = 5


def marks_of(trajectory: Trajectory, split: Split = "task") -> list[str]:
    """Hashes by which a run or its task is known again, the surest first: the run, the task's words, the task's key."""
    if split == "run":
        return [trajectory.id]
    words = re.findall(r"\w+", trajectory.task.casefold())
    return [trajectory.id, *(digest(name) for name in (words, trajectory.task_id) if name)]


def group_tasks(trajectories: Sequence[Trajectory]) -> tuple[list[str], Split]:
    """A name for each run's task. Runs that share any mark share a task. With too few tasks, each run is its own."""
    leader: dict[str, str] = {}

    def lead(mark: str) -> str:
        while leader.setdefault(mark, mark) != mark:
            leader[mark] = leader[leader[mark]]
            mark = leader[mark]
        return mark

    for trajectory in trajectories:
        leads = [lead(mark) for mark in marks_of(trajectory)]
        leader.update(dict.fromkeys(leads, min(leads)))
    tasks = [lead(trajectory.id) for trajectory in trajectories]
    if len(set(tasks)) >= FEWEST_TASKS:
        return tasks, "task"
    return [trajectory.id for trajectory in trajectories], "run"


def deal(tasks: Sequence[str], folds: int, seed: int) -> list[int]:
    """A fold for each run. Folds come out as even as whole tasks allow, whatever the order of the runs."""
    runs = Counter(tasks)
    sizes = [0] * folds
    fold_of = {}
    for task in sorted(runs, key=lambda task: (-runs[task], digest(seed, folds, task))):
        fold_of[task] = sizes.index(min(sizes))
        sizes[fold_of[task]] += runs[task]
    return [fold_of[task] for task in tasks]
