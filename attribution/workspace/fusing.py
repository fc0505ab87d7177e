"""Fitting the ranker's weight in `fused` to the workspace's labels, never to those of the task at hand."""

import math
from collections import defaultdict

from sqlalchemy import select

from attribution.evaluation import Case
from attribution.methods import RANKER_WEIGHT, WEIGHTS, chances_of_truth
from attribution.workspace.store import Workspace
from attribution.workspace.tables import runs, verdicts

ENOUGH_LABELS = 30
_MOST_LABELS = 1000
_MARGIN = 2.0
"""The log-likelihood by which another weight has to beat the default."""


class WeightFit:
    """For one system, and one variant of `all-at-once`. It uses the runs that have that verdict and the ranker's."""

    def __init__(self, workspace: Workspace, system: str, judge: str) -> None:
        self._by_task: dict[str, list[list[float]]] = defaultdict(list)
        judged = select(verdicts.c.run_id).where(verdicts.c.variant == judge)
        labelled = select(runs.c.id).where(runs.c.id.in_(judged), runs.c.labelled | runs.c.review.is_not(None))
        with workspace.database.read() as connection:
            ids = connection.execute(labelled.order_by(runs.c.id).limit(_MOST_LABELS)).scalars().all()
        for run in filter(None, map(workspace.run, ids if len(ids) >= ENOUGH_LABELS else ())):
            truth, stored = Case.of(run, workspace.correction(run.id)).truth(), workspace.verdicts(run.id)
            parts = [stored[name] for name in (judge, "ranker") if name in stored and stored[name].status == "ok"]
            usable = run.system == system and len(parts) == 2 and not parts[1].unfamiliar
            if usable and truth and truth.step is not None and 0 <= truth.step < len(run.steps):
                chances = chances_of_truth(parts[0], parts[1], len(run.steps), truth.step)
                self._by_task[run.trajectory.task_key].append([math.log(chance) for chance in chances])

    def without(self, task_key: str) -> tuple[float, int] | None:
        """The likeliest weight on the other tasks' runs, and how many those are."""
        rows = [row for task, found in self._by_task.items() if task != task_key for row in found]
        if len(rows) < ENOUGH_LABELS:
            return None
        fit = dict(zip(WEIGHTS, map(sum, zip(*rows, strict=True)), strict=True))
        return max(WEIGHTS, key=lambda weight: fit[weight] + _MARGIN * (weight == RANKER_WEIGHT)), len(rows)
