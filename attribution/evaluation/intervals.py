"""95% intervals. Whole tasks are resampled, as runs of one task are correlated, and each source keeps its size."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attribution.evaluation.results import Interval

Floats = NDArray[np.float64]
Rows = NDArray[Any]
"""Some of the runs, as a mask or by their row numbers."""
_Key = TypeVar("_Key", bound=Hashable)
Sources = Sequence[Hashable]
_Term = tuple[float, int, Sources]
"""One term of a weighted sum of means: the weight, the column, and the sources that the mean is over."""

_MAX_RESAMPLED_TASKS = 500
_RESAMPLES = 2000
_DRAWS_AT_ONCE = 200_000
_Z = 1.959964


def intervals_for(table: ArrayLike, tasks: Sequence[Hashable], sources: Sources) -> "Intervals":
    """For a table with a row for each run. NaN marks a run that a column does not count."""
    totals = _task_totals(table, tasks, sources)
    few_tasks = sum(map(len, totals.values())) <= _MAX_RESAMPLED_TASKS
    return _Bootstrap(totals) if few_tasks else _NormalApproximation(totals)


def bootstrap_interval(
    hits: Sequence[float], tasks: Sequence[Hashable], sources: Sources | None = None
) -> Interval | None:
    """The 95% interval of the mean of `hits`, given each run's task and source. None with fewer than two tasks."""
    if not len(tasks):
        return None
    totals = _task_totals(hits, tasks, sources or [""] * len(tasks))
    return _Bootstrap(totals).mean(0, list(totals))


class Intervals(ABC):
    """Each is None with fewer than two tasks. All columns are resampled together, so a difference is paired."""

    def __init__(self, totals: dict[Hashable, Floats]) -> None:
        self._width = next(iter(totals.values())).shape[1] // 2
        self._tasks = {name: np.count_nonzero(rows[:, self._width :], axis=0) for name, rows in totals.items()}

    def mean(self, column: int, sources: Sources) -> Interval | None:
        """Of a column's mean, which lies between 0 and 1."""
        tasks = self._count_tasks(column, sources)
        if tasks < 2:
            return None
        low, high = self._of_share(column, sources)
        # With no miss or no hit every resample is the same, and the exact binomial bound is used.
        bound = float(0.025 ** (1 / tasks))
        return (bound, 1.0) if low == 1 else (0.0, 1 - bound) if high == 0 else (low, high)

    def difference(self, column: int, other: int, sources: Sources) -> Interval | None:
        """Of one column's mean minus the other's."""
        if self._count_tasks(column, sources) < 2:
            return None
        return self._of_sum([(1, column, sources), (-1, other, sources)])

    def macro(self, column: int, sources: Sources) -> Interval | None:
        """Of the mean of the sources' means."""
        if self._count_tasks(column, sources) < 2:
            return None
        counted = [source for source in sources if self._tasks[source][column]]
        low, high = self._of_sum([(1 / len(counted), column, [source]) for source in counted])
        return max(low, 0), min(high, 1)

    def _count_tasks(self, column: int, sources: Sources) -> int:
        return sum(int(self._tasks[source][column]) for source in sources)

    def _of_share(self, column: int, sources: Sources) -> Interval:
        return self._of_sum([(1, column, sources)])

    @abstractmethod
    def _of_sum(self, terms: Sequence[_Term]) -> Interval: ...


class _Bootstrap(Intervals):
    """Percentiles of resamples."""

    def __init__(self, totals: dict[Hashable, Floats]) -> None:
        super().__init__(totals)
        generator = np.random.default_rng(0)
        self._drawn = {source: _resample(tasks, generator) for source, tasks in totals.items()}

    def _of_sum(self, terms: Sequence[_Term]) -> Interval:
        values = np.zeros(_RESAMPLES)
        for weight, column, sources in terms:
            sums, counts = np.sum([self._drawn[source][:, column :: self._width] for source in sources], axis=0).T
            values += weight * sums / np.where(counts > 0, counts, np.nan)
        low, high = np.percentile(values[~np.isnan(values)], [2.5, 97.5])
        return float(low), float(high)


class _NormalApproximation(Intervals):
    """From the variance that the resamples would have. With many tasks it gives their percentiles without drawing."""

    def __init__(self, totals: dict[Hashable, Floats]) -> None:
        super().__init__(totals)
        self._source_rows = {source: row for row, source in enumerate(totals)}
        self._sums = np.array([tasks.sum(axis=0) for tasks in totals.values()])
        self._covariances = np.array([len(tasks) * np.cov(tasks.T, bias=True) for tasks in totals.values()])

    def _of_sum(self, terms: Sequence[_Term]) -> Interval:
        value, variance = self._moments(terms)
        return value - _Z * variance**0.5, value + _Z * variance**0.5

    def _of_share(self, column: int, sources: Sources) -> Interval:
        """Wilson's interval for the number of independent runs with this variance, which holds near 0 and 1 too."""
        share, variance = self._moments([(1, column, sources)])
        if share in (0, 1) or not variance:
            return share, share
        spread = _Z**2 * variance / (share * (1 - share))
        half = (_Z**2 * variance + spread**2 / 4) ** 0.5
        return (share + spread / 2 - half) / (1 + spread), (share + spread / 2 + half) / (1 + spread)

    def _moments(self, terms: Sequence[_Term]) -> tuple[float, float]:
        """The value, and its variance from its gradient in each source's totals (the delta method)."""
        value, gradient = 0.0, np.zeros_like(self._sums)
        for weight, column, sources in terms:
            rows = [self._source_rows[source] for source in sources]
            total, count = self._sums[rows, column :: self._width].sum(axis=0)
            value += weight * total / count
            gradient[rows, column] += weight / count
            gradient[rows, self._width + column] -= weight * total / count**2
        used = gradient.any(axis=1)
        variance = np.einsum("si,sij,sj", gradient[used], self._covariances[used], gradient[used])
        return float(value), max(float(variance), 0.0)


def factorize(values: Sequence[_Key]) -> tuple[list[_Key], NDArray[np.intp]]:
    """The distinct values, sorted as text, and the index of each value among them."""
    distinct = sorted(set(values), key=str)
    indexes = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(indexes.__getitem__, values), np.intp, len(values))


def rows_by_value(values: Sequence[_Key]) -> dict[_Key, Rows]:
    """The rows that have each value."""
    distinct, indexes = factorize(values)
    parts = np.split(np.argsort(indexes, kind="stable"), np.cumsum(np.bincount(indexes)))
    return dict(zip(distinct, parts, strict=False))


def _task_totals(table: ArrayLike, tasks: Sequence[Hashable], sources: Sources) -> dict[Hashable, Floats]:
    """For each source a row per task, with each column's sum and then each one's count. Both are in sorted order."""
    values = np.asarray(table, dtype=float).reshape(len(tasks), -1)
    task_numbers, totals = factorize(tasks)[1], {}
    for source, rows in rows_by_value(sources).items():
        in_order = rows[np.argsort(task_numbers[rows], kind="stable")]
        starts = np.flatnonzero(np.diff(task_numbers[in_order], prepend=-1))
        counted = ~np.isnan(part := values[in_order])
        totals[source] = np.add.reduceat(np.hstack([np.where(counted, part, 0), counted]), starts)
    return totals


def _resample(tasks: Floats, generator: np.random.Generator) -> Floats:
    """The column totals of each resample."""
    size, totals = len(tasks), []
    at_once = max(1, _DRAWS_AT_ONCE // size)
    for done in range(0, _RESAMPLES, at_once):
        rounds = min(at_once, _RESAMPLES - done)
        drawn = generator.integers(size, size=(rounds, size)) + size * np.arange(rounds)[:, None]
        totals.append(np.bincount(drawn.ravel(), minlength=rounds * size).reshape(rounds, size).astype(float) @ tasks)
    return np.vstack(totals)
