"""Baselines, F1, calibration and bootstrap intervals, over many scorecards as arrays."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attribution.evaluation.cases import agent_key
from attribution.evaluation.results import (
    BANDS,
    F1,
    INJECTED,
    LENGTHS,
    Band,
    Calibration,
    ClassScores,
    Interval,
    sources_of,
)
from attribution.evaluation.scorecards import MARK, OUTSIDE, Scorecard

# Many scorecards as arrays, with a row for each run.


Floats = NDArray[np.float64]
Rows = NDArray[Any]
"""Some of the runs, as a mask or by their row numbers."""

_MARK = np.dtype([(name, f"<{code}") for name, code in MARK.items()])
_Key = TypeVar("_Key", bound=Hashable)


def numbered(values: Sequence[_Key]) -> tuple[list[_Key], NDArray[np.intp]]:
    """The distinct values in order, and the place of each value among them."""
    distinct = sorted(set(values), key=str)
    places = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(places.__getitem__, values), np.intp, len(values))


def grouped(values: Sequence[_Key]) -> dict[_Key, Rows]:
    """The rows that have each value."""
    distinct, places = numbered(values)
    parts = np.split(np.argsort(places, kind="stable"), np.cumsum(np.bincount(places)))
    return dict(zip(distinct, parts, strict=False))


class Columns:
    def __init__(self, cards: Sequence[Sequence[Any]]) -> None:
        columns = dict(zip(Scorecard._fields, zip(*cards, strict=True), strict=True))
        self.ids = np.array(columns["run_id"], dtype=object)
        self.tasks: Sequence[str] = columns["task"]
        self.steps = np.array(columns["steps"])
        self.corrected = np.array(columns["corrected"], dtype=bool)
        self.true_step = np.array(columns["step"], dtype=float)
        self.agent_chance = np.array(columns["agent_chance"], dtype=float)
        self.culprits = np.array(columns["culprits"], dtype=object)
        self.source_names = sources_of(columns["source"], self.tasks, columns["injected"])
        self.sources = grouped(self.source_names)
        self.real_sources = [name for name in self.sources if name != INJECTED] or [INJECTED]
        self.counted = ~np.array(columns["injected"], dtype=bool) | (self.real_sources == [INJECTED])
        """The runs that are in the totals: injected ones only if there are no others."""
        bands = np.searchsorted(list(LENGTHS.values()), self.steps)
        self.lengths = {name: self.counted & (bands == place) for place, name in enumerate(LENGTHS)}
        self.methods: dict[str, str] = {}
        """Of each variant."""

        self._classes = columns["classes"]
        self._marks = np.frombuffer(b"".join(columns["marks"]), _MARK)
        lineups, self._lineup = numbered(columns["variants"])
        self._places: list[dict[str, int]] = []
        for lineup in map(json.loads, lineups):
            self._places.append({variant: place for place, (variant, _) in enumerate(lineup, 1)})
            self.methods |= {variant: method or variant for variant, method in lineup}
        sizes = np.array([1 + len(places) for places in self._places])[self._lineup]
        self._starts = np.cumsum(sizes) - sizes

    def marks(self, variant: str) -> NDArray[np.void]:
        """Its mark on each run, with the fields of `MARK`."""
        place = np.array([places.get(variant, 0) for places in self._places])[self._lineup]
        marks: NDArray[np.void] = self._marks.take(self._starts + place)
        return marks

    def classes(self, variants: Sequence[str]) -> Iterator[tuple[int, list[Any], list[Any]]]:
        """How many of the counted runs have the same classes, those of the truth, and those of each variant."""
        alike = Counter(
            (lineup, text)
            for lineup, text, counts in zip(self._lineup.tolist(), self._classes, self.counted.tolist(), strict=True)
            if counts
        )
        parsed = json.loads(f"[{','.join(text for _, text in alike)}]")
        for ((lineup, _), runs), named in zip(alike.items(), parsed, strict=True):
            places = self._places[lineup]
            yield runs, named[0], [named[places[name]] if name in places else [(), ()] for name in variants]


# What guessing scores. A method that does not beat these has found nothing.


@dataclass(frozen=True)
class Baseline:
    guesses: dict[str, str]
    """What it answers in each source, in a few words."""
    agent: Floats
    step: Floats
    """For each run, the chance of being right; NaN where the truth or the baseline is silent."""


def baselines(runs: Columns) -> dict[str, Baseline]:
    """The two constants are picked for each source with its truths in view."""
    inside = np.where(np.isnan(runs.true_step), np.nan, runs.true_step != OUTSIDE)
    return {
        "random": Baseline(dict.fromkeys(runs.sources, "any step, any agent"), runs.agent_chance, inside / runs.steps),
        "best constant": _best_constant(runs),
        "most common agent": _most_common_agent(runs),
    }


def _best_constant(runs: Columns) -> Baseline:
    guesses, right = {}, np.zeros(len(runs.steps))
    for source, rows in runs.sources.items():
        truths = runs.true_step[rows]
        tally = np.bincount(truths[truths >= 0].astype(int))
        guesses[source] = f"step {tally.argmax()}" if len(tally) else ""
        right[rows] = len(tally) and truths == tally.argmax()
    return Baseline(guesses, np.full_like(right, np.nan), np.where(np.isnan(runs.true_step), np.nan, right))


def _most_common_agent(runs: Columns) -> Baseline:
    guesses, right = {}, np.zeros(len(runs.steps))
    for source, rows in runs.sources.items():
        truths = runs.culprits[rows].tolist()
        alike = Counter(truths)
        culprits = dict(zip(alike, json.loads(f"[{','.join(alike)}]"), strict=True))
        tally: Counter[str] = Counter()
        for text, names in culprits.items():
            for name in names:
                tally[agent_key(name)] += alike[text]
        best = min(tally, key=lambda name: (-tally[name], name), default=None)
        spelt = {text: name for text, names in culprits.items() for name in names if agent_key(name) == best}
        guesses[source] = min(spelt.values(), default="")
        right[rows] = [text in spelt for text in truths]
    return Baseline(guesses, np.where(np.isnan(runs.agent_chance), np.nan, right), np.full_like(right, np.nan))


# Precision, recall and F1, where a run has a set of right classes and a method names a set.


class ClassTally:
    """Runs with no right class are left out, and 0/0 counts as 0."""

    def __init__(self) -> None:
        self._alike: Counter[tuple[tuple[str, ...], tuple[str, ...]]] = Counter()

    def add(self, truth: Collection[str], said: Collection[str], runs: int) -> None:
        if truth:
            self._alike[tuple(truth), tuple(said)] += runs

    def scores(self) -> ClassScores | None:
        if not self._alike:
            return None
        hits, named, wanted = Counter[str](), Counter[str](), Counter[str]()
        for (truth, said), runs in self._alike.items():
            for name in truth:
                wanted[name] += runs
            for name in said:
                named[name] += runs
                hits[name] += runs * (name in truth)
        each = [_f1(hits[name], named[name], wanted[name]) for name in named.keys() | wanted.keys()]
        micro, macro = _f1(hits.total(), named.total(), wanted.total()), map(fmean, zip(*each, strict=True))
        return ClassScores(
            runs=self._alike.total(),
            micro=F1(**dict(zip(F1.model_fields, micro, strict=True))),
            macro=F1(**dict(zip(F1.model_fields, macro, strict=True))),
        )


def _f1(hits: int, named: int, wanted: int) -> tuple[float, float, float]:
    """Precision, recall and F1."""
    return hits / max(named, 1), hits / max(wanted, 1), 2 * hits / (named + wanted)


# Whether a method's confidence means anything.


_ENOUGH = 5


def band_of(confidence: Floats) -> Floats:
    return np.minimum(np.floor(confidence * BANDS), BANDS - 1)


def calibration(confidence: Floats, right: Floats) -> Calibration | None:
    """From each verdict's confidence, which is NaN if it states none, and 1 or 0 for whether it was right."""
    stated = ~np.isnan(confidence)
    if not stated.any():
        return None
    confidence, right = confidence[stated], right[stated]
    numbers = band_of(confidence)
    bands = [
        Band(number=number, runs=int(rows.sum()), confidence=confidence[rows].mean(), accuracy=right[rows].mean())
        for number in range(BANDS)
        if (rows := numbers == number).any()
    ]
    hits, misses = np.sort(confidence[right == 1]), np.sort(confidence[right == 0])
    beaten = (misses.searchsorted(hits, "left") + misses.searchsorted(hits, "right")).sum() / 2  # a tie counts half
    auroc = float(beaten / (len(hits) * len(misses))) if len(hits) and len(misses) else None
    return Calibration(
        runs=len(right),
        auroc=auroc,
        brier=np.mean((confidence - right) ** 2),
        ece=sum(band.runs * abs(band.confidence - band.accuracy) for band in bands) / len(right),
        bands=bands,
        reading=_reading(auroc, len(hits), len(misses), float(np.mean(confidence - right))),
    )


def _reading(auroc: float | None, hits: int, misses: int, excess: float) -> str:
    if auroc is None or min(hits, misses) < _ENOUGH:
        return "too few to tell"
    noise = 1.96 * ((hits + misses + 1) / (12 * hits * misses)) ** 0.5  # of the Mann-Whitney test
    order = "informative" if auroc - 0.5 > noise else "misleading" if 0.5 - auroc > noise else "no better than chance"
    excess = round(excess, 9)
    return order + (", too sure" if excess > 0.1 else ", too modest" if excess < -0.1 else "")


# 95% intervals. Whole tasks are drawn, as runs of one task are alike, and each source keeps its size.


Sources = Sequence[Hashable]
Term = tuple[float, int, Sources]
"""A weight, and the column and sources whose mean it weighs."""

_MOST_RESAMPLED = 500
_RESAMPLES = 2000
_DRAWS_AT_ONCE = 200_000
_Z = 1.959964


def intervals(table: ArrayLike, tasks: Sequence[Hashable], sources: Sources) -> "Intervals":
    """For a table with a row for each run. NaN marks a run that a column does not count."""
    totals = _task_totals(table, tasks, sources)
    return Bootstrap(totals) if sum(map(len, totals.values())) <= _MOST_RESAMPLED else NormalLimit(totals)


def bootstrap_interval(
    hits: Sequence[float], tasks: Sequence[Hashable], sources: Sources | None = None
) -> Interval | None:
    """The 95% interval of the mean of `hits`, given each run's task and source. None with fewer than two tasks."""
    if not len(tasks):
        return None
    totals = _task_totals(hits, tasks, sources or [""] * len(tasks))
    return Bootstrap(totals).mean(0, list(totals))


class Intervals(ABC):
    """Each is None with fewer than two tasks. All columns vary together, so a difference is paired."""

    def __init__(self, totals: dict[Hashable, Floats]) -> None:
        self._width = next(iter(totals.values())).shape[1] // 2
        self._tasks = {name: np.count_nonzero(rows[:, self._width :], axis=0) for name, rows in totals.items()}

    def mean(self, column: int, sources: Sources) -> Interval | None:
        """Of a column's mean, which lies between 0 and 1."""
        tasks = self._count_tasks(column, sources)
        if tasks < 2:
            return None
        low, high = self._of_share(column, sources)
        # With no miss or no hit every resample is the same, and the exact binomial bound stands in.
        bound = float(0.025 ** (1 / tasks))
        return (bound, 1.0) if low == 1 else (0.0, 1 - bound) if high == 0 else (low, high)

    def difference(self, column: int, other: int, sources: Sources) -> Interval | None:
        """Of one column's mean less the other's."""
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
    def _of_sum(self, terms: Sequence[Term]) -> Interval: ...


class Bootstrap(Intervals):
    """Percentiles of resamples."""

    def __init__(self, totals: dict[Hashable, Floats]) -> None:
        super().__init__(totals)
        generator = np.random.default_rng(0)
        self._drawn = {source: _resample(tasks, generator) for source, tasks in totals.items()}

    def _of_sum(self, terms: Sequence[Term]) -> Interval:
        values = np.zeros(_RESAMPLES)
        for weight, column, sources in terms:
            sums, counts = np.sum([self._drawn[source][:, column :: self._width] for source in sources], axis=0).T
            values += weight * sums / np.where(counts > 0, counts, np.nan)
        low, high = np.percentile(values[~np.isnan(values)], [2.5, 97.5])
        return float(low), float(high)


class NormalLimit(Intervals):
    """From the variance that the resamples would have. With many tasks it gives their percentiles without drawing."""

    def __init__(self, totals: dict[Hashable, Floats]) -> None:
        super().__init__(totals)
        self._places = {source: place for place, source in enumerate(totals)}
        self._sums = np.array([tasks.sum(axis=0) for tasks in totals.values()])
        self._covariances = np.array([len(tasks) * np.cov(tasks.T, bias=True) for tasks in totals.values()])

    def _of_sum(self, terms: Sequence[Term]) -> Interval:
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

    def _moments(self, terms: Sequence[Term]) -> tuple[float, float]:
        """The value, and its variance from its slope in each source's totals."""
        value, slopes = 0.0, np.zeros_like(self._sums)
        for weight, column, sources in terms:
            places = [self._places[source] for source in sources]
            total, count = self._sums[places, column :: self._width].sum(axis=0)
            value += weight * total / count
            slopes[places, column] += weight / count
            slopes[places, self._width + column] -= weight * total / count**2
        used = slopes.any(axis=1)
        variance = np.einsum("si,sij,sj", slopes[used], self._covariances[used], slopes[used])
        return float(value), max(float(variance), 0.0)


def _task_totals(table: ArrayLike, tasks: Sequence[Hashable], sources: Sources) -> dict[Hashable, Floats]:
    """For each source a row per task, with each column's sum and then each one's count. Both are in sorted order."""
    values = np.asarray(table, dtype=float).reshape(len(tasks), -1)
    task_numbers, totals = numbered(tasks)[1], {}
    for source, rows in grouped(sources).items():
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
