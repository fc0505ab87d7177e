"""Many scorecards as arrays, and what is computed from them: baselines, precision and recall, and calibration."""

import json
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from attribution.core import agent_key
from attribution.evaluation.results import F1, INJECTED, Band, Calibration, ClassScores
from attribution.evaluation.run_scorecards import MARK_FIELDS, OUTSIDE_RUN, Scorecard

Floats = NDArray[np.float64]
Rows = NDArray[Any]
"""Some of the runs, as a mask or by their row numbers."""
_Key = TypeVar("_Key", bound=Hashable)

_MARK = np.dtype([(name, f"<{code}") for name, code in MARK_FIELDS.items()])
_LENGTHS = {"1-10": 10, "11-30": 30, "31-100": 100, "101+": float("inf")}
_RUN_NUMBER = re.compile(r"#\d+\Z")  # as in data.jsonl#7
_MIN_DATA_SET_RUNS = 20
_BANDS = 5
_MIN_HITS_AND_MISSES = 5


class RunArrays:
    """Scorecards as arrays, with a row for each run."""

    def __init__(self, cards: Sequence[Sequence[Any]]) -> None:
        columns = dict(zip(Scorecard._fields, zip(*cards, strict=True), strict=True))
        self.ids = np.array(columns["run_id"], dtype=object)
        self.tasks: Sequence[str] = columns["task"]
        self.steps = np.array(columns["steps"])
        self.corrected = np.array(columns["corrected"], dtype=bool)
        self.true_step = np.array(columns["step"], dtype=float)
        self.agent_chance = np.array(columns["agent_chance"], dtype=float)
        self.culprits = np.array(columns["culprits"], dtype=object)
        self.source_names = _sources_of(columns["source"], self.tasks, columns["injected"])
        self.sources = rows_by_value(self.source_names)
        self.real_sources = [name for name in self.sources if name != INJECTED] or [INJECTED]
        self.counted = ~np.array(columns["injected"], dtype=bool) | (self.real_sources == [INJECTED])
        """The runs that are in the totals: injected ones only if there are no others."""
        bands = np.searchsorted(list(_LENGTHS.values()), self.steps)
        self.lengths = {name: self.counted & (bands == index) for index, name in enumerate(_LENGTHS)}
        self.methods: dict[str, str] = {}
        """The method of each variant."""

        self._classes = columns["classes"]
        self._marks = np.frombuffer(b"".join(columns["marks"]), _MARK)
        variant_sets, self._variant_set = factorize(columns["variants"])
        self._mark_offsets: list[dict[str, int]] = []
        """For each set of variants that runs have, where each variant's mark comes among a run's marks."""
        for variants in map(json.loads, variant_sets):
            self._mark_offsets.append({variant: offset for offset, (variant, _) in enumerate(variants, 1)})
            self.methods |= {variant: method or variant for variant, method in variants}
        sizes = np.array([1 + len(offsets) for offsets in self._mark_offsets])[self._variant_set]
        self._starts = np.cumsum(sizes) - sizes

    def marks(self, variant: str) -> NDArray[np.void]:
        """Its mark on each run, with the fields of `MARK_FIELDS`."""
        offset = np.array([offsets.get(variant, 0) for offsets in self._mark_offsets])[self._variant_set]
        marks: NDArray[np.void] = self._marks.take(self._starts + offset)
        return marks

    def classes(self, variants: Sequence[str]) -> Iterator[tuple[int, list[Any], list[Any]]]:
        """For each group of counted runs with equal classes: its size, the truth's classes, and each variant's."""
        groups = Counter(compress(zip(self._variant_set.tolist(), self._classes, strict=True), self.counted.tolist()))
        parsed = json.loads(f"[{','.join(text for _, text in groups)}]")
        for ((variant_set, _), runs), classes in zip(groups.items(), parsed, strict=True):
            offsets = self._mark_offsets[variant_set]
            yield runs, classes[0], [classes[offsets[name]] if name in offsets else [(), ()] for name in variants]


@dataclass(frozen=True)
class Baseline:
    """A way of guessing. A method that does not beat the baselines has found nothing."""

    guesses: dict[str, str]
    """What it answers in each source, in a few words."""
    agent: Floats
    step: Floats
    """For each run, the chance of being right; NaN where the truth or the baseline names no agent, or no step."""


def baselines(runs: RunArrays) -> dict[str, Baseline]:
    """The two constant guesses are the best ones for each source, chosen with knowledge of its truths."""
    inside = np.where(np.isnan(runs.true_step), np.nan, runs.true_step != OUTSIDE_RUN)
    return {
        "random": Baseline(dict.fromkeys(runs.sources, "any step, any agent"), runs.agent_chance, inside / runs.steps),
        "best constant": _best_constant(runs),
        "most common agent": _most_common_agent(runs),
    }


def _best_constant(runs: RunArrays) -> Baseline:
    guesses, right = {}, np.zeros(len(runs.steps))
    for source, rows in runs.sources.items():
        truths = runs.true_step[rows]
        tally = np.bincount(truths[truths >= 0].astype(int))
        guesses[source] = f"step {tally.argmax()}" if len(tally) else ""
        right[rows] = len(tally) and truths == tally.argmax()
    return Baseline(guesses, np.full_like(right, np.nan), np.where(np.isnan(runs.true_step), np.nan, right))


def _most_common_agent(runs: RunArrays) -> Baseline:
    guesses, right = {}, np.zeros(len(runs.steps))
    for source, rows in runs.sources.items():
        truths = runs.culprits[rows].tolist()
        counts = Counter(truths)
        culprits = dict(zip(counts, json.loads(f"[{','.join(counts)}]"), strict=True))
        tally: Counter[str] = Counter()
        for text, names in culprits.items():
            for name in names:
                tally[agent_key(name)] += counts[text]
        best = min(tally, key=lambda name: (-tally[name], name), default=None)
        spellings = {text: name for text, names in culprits.items() for name in names if agent_key(name) == best}
        guesses[source] = min(spellings.values(), default="")
        right[rows] = [text in spellings for text in truths]
    return Baseline(guesses, np.where(np.isnan(runs.agent_chance), np.nan, right), np.full_like(right, np.nan))


class ClassTally:
    """Precision, recall and F1 over sets of classes. Runs with no true class are left out, and 0/0 counts as 0."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[tuple[str, ...], tuple[str, ...]]] = Counter()

    def add(self, truth: Collection[str], predicted: Collection[str], runs: int) -> None:
        if truth:
            self._counts[tuple(truth), tuple(predicted)] += runs

    def scores(self) -> ClassScores | None:
        if not self._counts:
            return None
        hits, named, true = Counter[str](), Counter[str](), Counter[str]()
        for (truth, predicted), runs in self._counts.items():
            for name in truth:
                true[name] += runs
            for name in predicted:
                named[name] += runs
                hits[name] += runs * (name in truth)
        by_class = [_f1(hits[name], named[name], true[name]) for name in named.keys() | true.keys()]
        macro = F1(**{field: fmean(getattr(one, field) for one in by_class) for field in F1.model_fields})
        return ClassScores(runs=self._counts.total(), micro=_f1(hits.total(), named.total(), true.total()), macro=macro)


def _f1(hits: int, named: int, true: int) -> F1:
    return F1(precision=hits / max(named, 1), recall=hits / max(true, 1), f1=2 * hits / (named + true))


def band_of(confidence: Floats) -> Floats:
    return np.minimum(np.floor(confidence * _BANDS), _BANDS - 1)


def calibration(confidence: Floats, right: Floats) -> Calibration | None:
    """From each verdict's confidence, which is NaN if it states none, and 1 or 0 for whether it was right."""
    stated = ~np.isnan(confidence)
    if not stated.any():
        return None
    confidence, right = confidence[stated], right[stated]
    numbers = band_of(confidence)
    bands = [
        Band(number=number, runs=int(rows.sum()), confidence=confidence[rows].mean(), accuracy=right[rows].mean())
        for number in range(_BANDS)
        if (rows := numbers == number).any()
    ]
    hits, misses = np.sort(confidence[right == 1]), np.sort(confidence[right == 0])
    # The pairs of a hit and a miss in which the hit has more confidence. A tie counts half.
    ordered_pairs = (misses.searchsorted(hits, "left") + misses.searchsorted(hits, "right")).sum() / 2
    auroc = float(ordered_pairs / (len(hits) * len(misses))) if len(hits) and len(misses) else None
    return Calibration(
        runs=len(right),
        auroc=auroc,
        brier=np.mean((confidence - right) ** 2),
        ece=sum(band.runs * abs(band.confidence - band.accuracy) for band in bands) / len(right),
        bands=bands,
        reading=_describe_calibration(auroc, len(hits), len(misses), float(np.mean(confidence - right))),
    )


def _describe_calibration(auroc: float | None, hits: int, misses: int, overconfidence: float) -> str:
    if auroc is None or min(hits, misses) < _MIN_HITS_AND_MISSES:
        return "too few to tell"
    noise = 1.96 * ((hits + misses + 1) / (12 * hits * misses)) ** 0.5  # of the Mann-Whitney test
    order = "informative" if auroc - 0.5 > noise else "misleading" if 0.5 - auroc > noise else "no better than chance"
    overconfidence = round(overconfidence, 9)
    return order + (", too sure" if overconfidence > 0.1 else ", too modest" if overconfidence < -0.1 else "")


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


def _sources_of(paths: Sequence[str], tasks: Sequence[str], injected: Sequence[bool]) -> list[str]:
    """Each run's source: its folder, or its file if that has enough runs to be a data set. Injected runs are one.

    Folders with a single task are pooled, as where each run has a folder to itself. Apart, they could not be
    resampled, and a constant guess would be right in every one.
    """
    files = [_RUN_NUMBER.sub("", path).replace("\\", "/") for path in paths]
    sizes = Counter(files)
    origins = [file if sizes[file] >= _MIN_DATA_SET_RUNS else file.rpartition("/")[0] or "." for file in files]
    real = set(compress(zip(origins, tasks, strict=True), (not is_injected for is_injected in injected)))
    task_counts = Counter(origin for origin, _ in real)
    single_task = {origin for origin, total in task_counts.items() if total == 1}
    pooled = single_task if len(single_task) > 1 else set()
    names = _short_names(task_counts.keys() - pooled) | dict.fromkeys(pooled, f"{len(pooled):,} small folders")
    return [INJECTED if is_injected else names[origin] for origin, is_injected in zip(origins, injected, strict=True)]


def _short_names(paths: set[str]) -> dict[str, str]:
    """The fewest last parts that tell the paths apart."""
    for depth in range(1, 1 + max((path.count("/") for path in paths), default=0)):
        names = {path: "/".join(path.split("/")[-depth:]) for path in paths}
        if len({*names.values(), INJECTED}) > len(paths):
            return names
    return {path: f"./{path}" if path == INJECTED else path for path in paths}
