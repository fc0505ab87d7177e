"""95% intervals by bootstrap. Whole tasks are drawn, as runs of one task are alike, and each source keeps its size."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attribution.evaluation.scores import Interval

Floats = NDArray[np.float64]

_RESAMPLES = 2000
_DRAWS_AT_ONCE = 200_000


class Bootstrap:
    """Resamples a table with a row for each run. NaN marks a run that a column does not count.

    Every column is resampled with the same draws, so the difference between two columns is paired.
    """

    def __init__(self, table: ArrayLike, tasks: Sequence[Hashable], sources: Sequence[Hashable]) -> None:
        values = np.asarray(table, dtype=float).reshape(len(tasks), -1)
        self._width = values.shape[1]
        sums_and_counts = np.hstack([np.nan_to_num(values), ~np.isnan(values)])
        rows: dict[Hashable, dict[Hashable, list[int]]] = {}
        for row, (task, source) in enumerate(zip(tasks, sources, strict=True)):
            rows.setdefault(source, {}).setdefault(task, []).append(row)
        self._tasks: dict[Hashable, Floats] = {}
        self._drawn: dict[Hashable, Floats] = {}
        for source, by_task in rows.items():
            groups = [by_task[task] for task in sorted(by_task, key=str)]  # so that the order of files plays no part
            starts = np.cumsum([0, *map(len, groups[:-1])])
            self._tasks[source] = np.add.reduceat(sums_and_counts[np.concatenate(groups)], starts)
        generator = np.random.default_rng(0)
        for source in sorted(rows, key=str):
            self._drawn[source] = _resample(self._tasks[source], generator)

    def interval(self, column: int, sources: Sequence[Hashable] | None = None) -> Interval | None:
        """Of a column's mean, which lies between 0 and 1. None with fewer than two tasks."""
        tasks = self._count_tasks(column, sources)
        if tasks < 2:
            return None
        low, high = _middle(self._means(column, sources))
        # With no miss or no hit every resample is the same, and the exact binomial bound stands in.
        bound = float(0.025 ** (1 / tasks))
        return (bound, 1.0) if low == 1 else (0.0, 1 - bound) if high == 0 else (low, high)

    def difference(self, column: int, other: int, sources: Sequence[Hashable] | None = None) -> Interval | None:
        """Of one column's mean less the other's."""
        if self._count_tasks(column, sources) < 2:
            return None
        return _middle(self._means(column, sources) - self._means(other, sources))

    def macro(self, column: int, sources: Sequence[Hashable]) -> Interval | None:
        """Of the mean of the sources' means."""
        if self._count_tasks(column, sources) < 2:
            return None
        counted = [source for source in sources if self._count_tasks(column, [source])]
        return _middle(np.mean([self._means(column, [source]) for source in counted], axis=0))

    def _count_tasks(self, column: int, sources: Sequence[Hashable] | None) -> int:
        return sum(int(np.count_nonzero(self._tasks[s][:, self._width + column])) for s in sources or self._tasks)

    def _means(self, column: int, sources: Sequence[Hashable] | None) -> Floats:
        sums, counts = sum(self._drawn[source][:, column :: self._width] for source in sources or self._drawn).T  # type: ignore[union-attr]
        means: Floats = sums / np.where(counts > 0, counts, np.nan)
        return means


def bootstrap_interval(
    hits: Sequence[float], tasks: Sequence[Hashable], sources: Sequence[Hashable] | None = None
) -> Interval | None:
    """The 95% interval of the mean of `hits`, given each run's task and source. None with fewer than two tasks."""
    return Bootstrap(hits, tasks, sources or [""] * len(tasks)).interval(0) if len(tasks) else None


def _resample(tasks: Floats, generator: np.random.Generator) -> Floats:
    """The column totals of each resample."""
    size, totals = len(tasks), []
    at_once = max(1, _DRAWS_AT_ONCE // size)
    for done in range(0, _RESAMPLES, at_once):
        rounds = min(at_once, _RESAMPLES - done)
        drawn = generator.integers(size, size=(rounds, size)) + size * np.arange(rounds)[:, None]
        totals.append(np.bincount(drawn.ravel(), minlength=rounds * size).reshape(rounds, size).astype(float) @ tasks)
    return np.vstack(totals)


def _middle(means: Floats) -> Interval:
    low, high = np.percentile(means[~np.isnan(means)], [2.5, 97.5])
    return float(low), float(high)
