"""Scoring variants and baselines on a set of runs: accuracy, precision and recall, calibration."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attribution.core import agent_key
from attribution.evaluation.intervals import Floats, Rows, factorize, intervals_for, rows_by_value
from attribution.evaluation.results import (
    CHANCE,
    F1,
    INJECTED,
    Accuracy,
    Band,
    BaselineScore,
    Calibration,
    ClassScores,
    Difference,
    Score,
    Scoreboard,
    ScoredRuns,
    Spending,
)
from attribution.evaluation.run_scorecards import (
    DEPTHS,
    MARK_FIELDS,
    NOT_APPLICABLE,
    OUTSIDE_RUN,
    STATUS_WORDS,
    STATUSES,
    Against,
    Scorecard,
    Scorecards,
)

_MARK = np.dtype([(name, f"<{code}") for name, code in MARK_FIELDS.items()])
_LENGTHS = {"1-10": 10, "11-30": 30, "31-100": 100, "101+": float("inf")}
_RUN_NUMBER = re.compile(r"#\d+\Z")  # as in data.jsonl#7
_MIN_DATA_SET_RUNS = 20
_BANDS = 5
_MIN_HITS_AND_MISSES = 5
_MRR_DEPTH = 3
_EXACT = ("agent", "step")


class Evaluation:
    """The scores of some variants, by default all that the runs have, and the runs that each score counts."""

    def __init__(self, runs: Scorecards, against: Against = "both", variants: Sequence[str] | None = None) -> None:
        self._marks, self._baselines = {}, {}
        counted = corrected = 0
        if runs.cards:
            self._runs = _RunArrays(runs.cards)
            self._marks = {variant: self._runs.marks(variant) for variant in variants or self._runs.methods}
            self._baselines = _baselines_for(self._runs)
            self._exact = {key: self._measure(*key) for key in product([*self._marks, *self._baselines], _EXACT)}
            self._columns = {key: column for column, key in enumerate(self._exact)}
            table = np.column_stack(list(self._exact.values()))
            self._intervals = intervals_for(table, self._runs.tasks, self._runs.source_names)
            counted, corrected = int(self._runs.counted.sum()), int(self._runs.corrected[self._runs.counted].sum())
        self._basis = ScoredRuns(
            against=against,
            labelled=counted - corrected,
            corrected=corrected,
            set_aside=runs.set_aside,
            unlabelled=runs.unlabelled,
            injected=len(runs.cards) - counted,
        )

    @cached_property
    def overall(self) -> Scoreboard:
        """The scoreboard without `by_source`, `macro`, `agents` and `modes`, which are slow on varied runs."""
        guessed = [
            BaselineScore(method=name, guesses=baseline.guesses, **self._base_fields(name))
            for name, baseline in self._baselines.items()
        ]
        return Scoreboard(basis=self._basis, scores=sorted(map(self._score, self._marks), key=_rank), baselines=guessed)

    @cached_property
    def with_sources(self) -> Scoreboard:
        """The scoreboard without `agents` and `modes`."""
        scores = [one.model_copy(update=self._by_source(one.name)) for one in self.overall.scores]
        guessed = [one.model_copy(update=self._by_source(one.name)) for one in self.overall.baselines]
        return Scoreboard(basis=self._basis, scores=scores, baselines=guessed)

    @cached_property
    def board(self) -> Scoreboard:
        """The whole scoreboard."""
        classes = self._classes() if self._marks else {}
        scores = [one.model_copy(update=classes[one.name]) for one in self.with_sources.scores]
        return self.with_sources.model_copy(update={"scores": scores})

    def runs_behind(
        self,
        name: str,
        measure: str,
        source: str | None = None,
        length: str | None = None,
        reference: str | None = None,
        band: int | None = None,
        status: str | None = None,
        rival: str | None = None,
    ) -> dict[str, list[str]]:
        """The ids of the runs that a variant or baseline has wrong and right, or has better and worse than a rival.

        The measure `status` groups them by the verdict's status instead. The other arguments narrow the runs.
        """
        if any(one not in (*self._marks, *self._baselines) for one in (name, rival or name)):
            return {}  # the figure was drawn before its runs were removed
        chosen = np.array(self._runs.source_names) == source if source else self._runs.counted
        if length:
            chosen = chosen & self._runs.lengths[length]
        if reference:
            chosen = chosen & self._with_reference(name, reference)
        if band is not None:
            chosen = chosen & (_band_of(self._marks[name]["confidence"]) == band)
        if status:
            chosen = chosen & self._with_status(name, status)
        if measure == "status":
            groups = {STATUS_WORDS[word]: self._with_status(name, word) for word in reversed(STATUSES)}
        elif rival:
            difference = self._measure(name, measure) - self._measure(rival, measure)
            groups = {"better": difference > 0, "worse": difference < 0, "level": difference == 0}
        else:
            values = self._measure(name, measure)
            groups = {"wrong": values == 0, "right": values == 1, "left to chance": (values > 0) & (values < 1)}
        return {word: self._runs.ids[rows & chosen].tolist() for word, rows in groups.items()}

    def _with_status(self, variant: str, status: str) -> Rows:
        rows: Rows = self._marks[variant]["status"] == STATUSES.index(status)
        return rows

    def _judged(self, variant: str) -> Rows:
        return self._with_status(variant, "ok") | self._with_status(variant, "abstained")

    def _with_reference(self, variant: str, use: str) -> Rows:
        rows: Rows = self._marks[variant]["with_reference"] == (use == "with")
        return rows & ~self._with_status(variant, "missing")

    def _measure(self, name: str, measure: str) -> Floats:
        """For each run 1 or 0, or a baseline's chance, or NaN if the run does not count."""
        if name in self._baselines:
            return self._baselines[name].agent if measure == "agent" else self._baselines[name].step
        marks = self._marks[name][measure]
        return np.where(marks == NOT_APPLICABLE, np.nan, marks)

    def _share(self, variant: str, measure: str) -> float | None:
        return _mean(self._measure(variant, measure)[self._runs.counted])

    def _accuracy(self, name: str, rows: Rows, sources: list[str] | None = None) -> Accuracy:
        """It has intervals when the rows are whole `sources`."""
        agent, step = (self._exact[name, measure][rows] for measure in _EXACT)
        return Accuracy(
            runs=len(step),
            judged=int(self._judged(name)[rows].sum()) if name in self._marks else len(step),
            agent_accuracy=_mean(agent),
            step_accuracy=_mean(step),
            agent_interval=self._intervals.mean(self._columns[name, "agent"], sources) if sources else None,
            step_interval=self._intervals.mean(self._columns[name, "step"], sources) if sources else None,
        )

    def _base_fields(self, name: str) -> dict[str, Any]:
        """Those that a method's score and a baseline's share."""
        whole = self._accuracy(name, self._runs.counted, self._runs.real_sources)
        lengths = {length: self._accuracy(name, rows) for length, rows in self._runs.lengths.items() if rows.any()}
        return dict(whole) | {"by_length": lengths}

    def _by_source(self, name: str) -> dict[str, Any]:
        parts = {source: self._accuracy(name, rows, [source]) for source, rows in self._runs.sources.items()}
        real = self._runs.real_sources
        macro = Accuracy(
            runs=sum(parts[source].runs for source in real),
            judged=sum(parts[source].judged for source in real),
            agent_accuracy=_average(parts[source].agent_accuracy for source in real),
            step_accuracy=_average(parts[source].step_accuracy for source in real),
            agent_interval=self._intervals.macro(self._columns[name, "agent"], real),
            step_interval=self._intervals.macro(self._columns[name, "step"], real),
        )
        return {"by_source": parts, "macro": macro if len(real) > 1 else parts[real[0]]}

    def _classes(self) -> dict[str, dict[str, Any]]:
        tallies = {variant: (_ClassTally(), _ClassTally()) for variant in self._marks}
        for runs, (true_agents, true_modes), named in self._runs.classes(list(tallies)):
            for (agents, modes), (named_agents, named_modes) in zip(tallies.values(), named, strict=True):
                agents.add(true_agents, named_agents, runs)
                modes.add(true_modes, named_modes, runs)
        return {name: {"agents": agents.scores(), "modes": modes.scores()} for name, (agents, modes) in tallies.items()}

    def _score(self, variant: str) -> Score:
        counted, marks = self._runs.counted, self._marks[variant]
        statuses = {status: int((counted & self._with_status(variant, status)).sum()) for status in STATUSES}
        top = {k: self._share(variant, f"top {k}") for k in DEPTHS}
        uses = {use: counted & self._with_reference(variant, use) for use in ("with", "without")}
        agent, step = (self._exact[variant, measure] for measure in _EXACT)
        spent = {name: marks[name][counted].sum() for name in ("calls", "tokens", "cost", "seconds")}
        spent |= {"cost": None} if np.isnan(spent["cost"]) else {}
        paid_for = self._judged(variant) | (self._with_status(variant, "error") & (marks["tokens"] > 0))
        rivals = [name for name in (*self._marks, *self._baselines) if name != variant]
        return Score(
            method=self._runs.methods.get(variant, variant),
            variant=variant,
            lenient_step_accuracy=self._share(variant, "lenient"),
            within={k: self._share(variant, f"within {k}") for k in DEPTHS},
            top=top,
            mrr=_mrr(top),
            statuses=statuses,
            coverage=statuses["ok"] / counted.sum(),
            answered=self._accuracy(variant, counted & self._with_status(variant, "ok")),
            calibration=_calibration(marks["confidence"][counted], np.where(np.isnan(step), agent, step)[counted]),
            usage=Spending(verdicts=int((counted & paid_for).sum()), **spent),
            by_reference={use: self._accuracy(variant, rows) for use, rows in uses.items() if rows.any()},
            differences={rival: self._difference(variant, rival) for rival in rivals},
            **self._base_fields(variant),
        )

    def _difference(self, name: str, rival: str) -> Difference:
        fields: dict[str, Any] = dict.fromkeys(Difference.model_fields)
        for measure in _EXACT:
            ours, theirs = (_mean(self._exact[one, measure][self._runs.counted]) for one in (name, rival))
            if ours is not None and theirs is not None:
                columns = self._columns[name, measure], self._columns[rival, measure]
                interval = self._intervals.difference(*columns, self._runs.real_sources)
                fields |= {measure: ours - theirs, f"{measure}_interval": interval}
        return Difference(**fields)


class _RunArrays:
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


def _baselines_for(runs: _RunArrays) -> dict[str, Baseline]:
    """The two constant guesses are the best ones for each source, chosen with knowledge of its truths."""
    inside = np.where(np.isnan(runs.true_step), np.nan, runs.true_step != OUTSIDE_RUN)
    return {
        CHANCE: Baseline(dict.fromkeys(runs.sources, "any step, any agent"), runs.agent_chance, inside / runs.steps),
        "best constant": _best_constant(runs),
        "most common agent": _most_common_agent(runs),
    }


def _best_constant(runs: _RunArrays) -> Baseline:
    guesses, right = {}, np.zeros(len(runs.steps))
    for source, rows in runs.sources.items():
        truths = runs.true_step[rows]
        tally = np.bincount(truths[truths >= 0].astype(int))
        guesses[source] = f"step {tally.argmax()}" if len(tally) else ""
        right[rows] = len(tally) and truths == tally.argmax()
    return Baseline(guesses, np.full_like(right, np.nan), np.where(np.isnan(runs.true_step), np.nan, right))


def _most_common_agent(runs: _RunArrays) -> Baseline:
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


class _ClassTally:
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


def _band_of(confidence: Floats) -> Floats:
    return np.minimum(np.floor(confidence * _BANDS), _BANDS - 1)


def _calibration(confidence: Floats, right: Floats) -> Calibration | None:
    """From each verdict's confidence, which is NaN if it states none, and 1 or 0 for whether it was right."""
    stated = ~np.isnan(confidence)
    if not stated.any():
        return None
    confidence, right = confidence[stated], right[stated]
    numbers = _band_of(confidence)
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


def _rank(score: Score) -> tuple[bool, float, float, str]:
    return not score.judged, -(score.step_accuracy or 0), -(score.agent_accuracy or 0), score.variant


def _mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def _average(shares: Iterable[float | None]) -> float | None:
    known = [share for share in shares if share is not None]
    return fmean(known) if known else None


def _mrr(top: dict[int, float | None]) -> float | None:
    """The share of runs with the right step at rank k is what the top k add to the top k - 1."""
    if top[1] is None:
        return None
    return sum(((top[k] or 0) - (top.get(k - 1) or 0)) / k for k in range(1, _MRR_DEPTH + 1))
