"""Finding the runs of one task: those that passed, and those of another version."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from sqlalchemy import select

from attribution.core import digest
from attribution.evaluation.versions import VersionRun
from attribution.workspace.database import Database, batches
from attribution.workspace.queries import NEWEST_FIRST, RunQuery
from attribution.workspace.tables import runs

_PASSED = RunQuery(outcome="succeeded").conditions()


class Trials:
    """Runs are named by their keys."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._passed_tasks = set(database.column(select(runs.c.task_key).where(*_PASSED).distinct()))

    def passing_trials(self, task_key: str, experiment: str | None, most: int) -> list[str]:
        """Those of the same experiment come first."""
        if digest(task_key) not in self._passed_tasks:
            return []
        found = select(runs.c.id).where(*_PASSED, runs.c.task_key == digest(task_key))
        order = (runs.c.experiment.is_distinct_from(experiment), runs.c.trial, runs.c.id)
        return self._database.column(found.order_by(*order).limit(most))

    def collection_of(self, key: str) -> str | None:
        collection: str | None = self._database.value(select(runs.c.collection).where(runs.c.id == key))
        return collection

    def passing_runs(self, collection: str, experiment: str | None, most: int) -> list[str]:
        """Of an experiment, and then of the others in its collection. The trials of a task stay together."""
        found = select(runs.c.id).where(*_PASSED, (runs.c.collection == collection) | (runs.c.experiment == experiment))
        order = (runs.c.experiment.is_distinct_from(experiment), runs.c.task_key, runs.c.id)
        return self._database.column(found.order_by(*order).limit(most))

    def failed_trials(self, keys: Sequence[str]) -> list[str]:
        """The failed runs of those of these runs' tasks that have passed at least once."""
        failed = select(runs.c.id, runs.c.task_key).where(*RunQuery(outcome="failed").conditions())
        found: dict[str, None] = {}
        for batch in batches(keys) if self._passed_tasks else ():
            tasks = select(runs.c.task_key).where(runs.c.id.in_(batch)).correlate(None)
            rows = self._database.rows(failed.where(runs.c.task_key.in_(tasks)))
            found |= {key: None for key, task in rows if task in self._passed_tasks}
        return list(found)

    def of_version(self, query: RunQuery) -> list[VersionRun]:
        """In the order of their trials."""
        listed = select(runs.c.id, *runs.c[VersionRun._fields[1:]]).where(*query.conditions_in(self._database))
        rows = self._database.rows(listed.order_by(runs.c.trial.nulls_last(), *query.order()))
        return list(map(VersionRun._make, rows))

    def latest_versions(self) -> tuple[str, str] | None:
        """The newest two experiments that have a graded task in common, the older first."""
        graded = (*RunQuery().conditions(), runs.c.outcome != "unknown", runs.c.experiment.is_not(None))
        tasks: dict[str, set[str]] = defaultdict(set)
        for experiment, task in self._database.rows(select(runs.c.experiment, runs.c.task_key).where(*graded)):
            tasks[experiment].add(task)
        experiments = select(runs.c.experiment).where(*graded).group_by(runs.c.experiment)
        names = self._database.column(experiments.order_by(*NEWEST_FIRST))
        pairs = ((older, newer) for newer, older in combinations(names, 2))
        return next((pair for pair in pairs if not tasks[pair[0]].isdisjoint(tasks[pair[1]])), None)
