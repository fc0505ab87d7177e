"""Scoring variants and baselines on a set of runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from attribution.evaluation import hits
from attribution.evaluation.baselines import baselines
from attribution.evaluation.bootstrap import Bootstrap, Floats
from attribution.evaluation.calibration import band_of, calibration
from attribution.evaluation.cases import DEPTH, Against, Blame, Case
from attribution.evaluation.classes import class_scores
from attribution.evaluation.scores import (
    STATUS_WORDS,
    Accuracy,
    BaselineScore,
    Basis,
    Difference,
    Score,
    Scoreboard,
    Spending,
)
from attribution.evaluation.splits import INJECTED, LENGTHS, length_of, sources_of

_MRR_DEPTH = 3


class Evaluation:
    """The scores of some variants, by default all that the cases have, and the runs behind each score."""

    def __init__(self, cases: Iterable[Case], against: Against = "both", variants: Sequence[str] | None = None) -> None:
        given = list(cases)
        self._runs = [(case, truth) for case in given if (truth := case.truth(against))]
        scored = [case for case, _ in self._runs]
        self._variants = list(variants or dict.fromkeys(name for case in scored for name in case.verdicts))
        self._sources = np.array(sources_of(scored), dtype=object)
        self._lengths = np.array([length_of(case) for case in scored], dtype=object)
        self._real = sorted(set(self._sources) - {INJECTED}) or [INJECTED]
        self._counted = (self._sources != INJECTED) | (self._real == [INJECTED])
        self._hits: dict[tuple[str, str], Floats] = {}
        self._said, self._statuses = cache(self._find_said), cache(self._find_statuses)
        basis = self._basis(given, against)
        if not scored:
            self.board = Scoreboard(basis=basis, scores=[], baselines=[])
            return
        guesses = self._guess()
        self._names = [*self._variants, *guesses]
        table = np.column_stack([self._measure(name, m) for name in self._names for m in ("agent", "step")])
        self._bootstrap = Bootstrap(table, [case.task for case in scored], list(self._sources))
        scores = sorted(map(self._score, self._variants), key=_rank)
        guessed = [BaselineScore(method=name, guesses=guesses[name], **self._standing(name)) for name in guesses]
        self.board = Scoreboard(basis=basis, scores=scores, baselines=guessed)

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
        chosen = self._sources == source if source else self._counted
        if length:
            chosen = chosen & (self._lengths == length)
        if reference:
            chosen = chosen & self._with_reference(name, reference)
        if band is not None:
            chosen = chosen & [s.confidence is not None and band_of(s.confidence) == band for s in self._said(name)]
        if status:
            chosen = chosen & (self._statuses(name) == status)
        if measure == "status":
            statuses = self._statuses(name)
            groups = {STATUS_WORDS[word]: statuses == word for word in reversed(STATUS_WORDS)}
        elif rival:
            lead = self._measure(name, measure) - self._measure(rival, measure)
            groups = {"better": lead > 0, "worse": lead < 0, "level": lead == 0}
        else:
            values = self._measure(name, measure)
            groups = {"wrong": values == 0, "right": values == 1, "left to chance": (values > 0) & (values < 1)}
        return {word: [self._runs[row][0].id for row in np.flatnonzero(rows & chosen)] for word, rows in groups.items()}

    def _basis(self, given: list[Case], against: Against) -> Basis:
        counted = [run for run, counts in zip(self._runs, self._counted, strict=True) if counts]
        corrected = sum(truth is case.correction for case, truth in counted)
        aside = sum(bool(case.correction and case.correction.status != "ok") for case in given if against != "labels")
        return Basis(
            against=against,
            labelled=len(counted) - corrected,
            corrected=corrected,
            set_aside=aside,
            unlabelled=len(given) - len(self._runs) - aside,
            injected=len(self._runs) - len(counted),
        )

    def _guess(self) -> dict[str, dict[str, str]]:
        """Score the baselines source by source, and return what each guessed where."""
        guesses: dict[str, dict[str, str]] = {}
        for source in sorted(set(self._sources)):
            rows = np.flatnonzero(self._sources == source)
            for baseline in baselines([self._runs[row] for row in rows]):
                guesses.setdefault(baseline.name, {})[source] = baseline.guess
                for measure, values in (("agent", baseline.agent_hits), ("step", baseline.step_hits)):
                    column = self._hits.setdefault((baseline.name, measure), np.empty(len(self._runs)))
                    column[rows] = np.array(values, dtype=float)
        return guesses

    def _find_said(self, variant: str) -> list[Blame]:
        return [case.verdicts.get(variant, hits.MISSING) for case, _ in self._runs]

    def _find_statuses(self, variant: str) -> Any:
        return np.array(["missing" if said is hits.MISSING else said.status for said in self._said(variant)])

    def _with_reference(self, variant: str, use: str) -> Any:
        return np.array([s is not hits.MISSING and s.with_reference == (use == "with") for s in self._said(variant)])

    def _measure(self, name: str, measure: str) -> Floats:
        """For each run 1 or 0, or NaN if it does not count."""
        if (name, measure) not in self._hits:
            judge, pairs = hits.MEASURES[measure], zip(self._runs, self._said(name), strict=True)
            self._hits[name, measure] = np.array([judge(truth, said) for (_, truth), said in pairs], dtype=float)
        return self._hits[name, measure]

    def _mean(self, name: str, measure: str, rows: Any = None) -> float | None:
        values = self._measure(name, measure)[self._counted if rows is None else rows]
        values = values[~np.isnan(values)]
        return float(values.mean()) if len(values) else None

    def _accuracy(self, name: str, rows: Any, sources: list[str] | None = None) -> Accuracy:
        """It has intervals when the rows are whole `sources`."""
        column = 2 * self._names.index(name)
        return Accuracy(
            runs=int(rows.sum()),
            agent_accuracy=self._mean(name, "agent", rows),
            step_accuracy=self._mean(name, "step", rows),
            agent_interval=self._bootstrap.interval(column, sources) if sources else None,
            step_interval=self._bootstrap.interval(column + 1, sources) if sources else None,
        )

    def _standing(self, name: str) -> dict[str, Any]:
        sources = {s: self._accuracy(name, self._sources == s, [s]) for s in sorted(set(self._sources))}
        whole, column = self._accuracy(name, self._counted, self._real), 2 * self._names.index(name)
        macro = Accuracy(
            runs=whole.runs,
            agent_accuracy=_average(sources[source].agent_accuracy for source in self._real),
            step_accuracy=_average(sources[source].step_accuracy for source in self._real),
            agent_interval=self._bootstrap.macro(column, self._real),
            step_interval=self._bootstrap.macro(column + 1, self._real),
        )
        lengths = {length: rows for length in LENGTHS if (rows := self._counted & (self._lengths == length)).any()}
        return dict(whole) | {
            "sources": sources,
            "macro": macro if len(self._real) > 1 else whole,
            "lengths": {length: self._accuracy(name, rows) for length, rows in lengths.items()},
        }

    def _score(self, variant: str) -> Score:
        everything = zip(self._runs, self._said(variant), self._counted, strict=True)
        pairs = [(truth, said) for (_, truth), said, counts in everything if counts]
        made = [said for _, said in pairs if said is not hits.MISSING]
        statuses = self._statuses(variant)
        tally = Counter(statuses[self._counted].tolist())
        top = {k: self._mean(variant, f"top {k}") for k in range(1, DEPTH + 1)}
        uses = {use: self._counted & self._with_reference(variant, use) for use in ("with", "without")}
        return Score(
            method=next((said.origin for said in made if said.origin), variant),
            variant=variant,
            lenient_step_accuracy=self._mean(variant, "lenient"),
            within={k: self._mean(variant, f"within {k}") for k in range(1, DEPTH + 1)},
            top=top,
            mrr=_mrr(top),
            statuses={status: tally[status] for status in STATUS_WORDS},
            coverage=tally["ok"] / len(pairs),
            answered=self._accuracy(variant, self._counted & (statuses == "ok")),
            agents=class_scores((truth.agents, said.agents) for truth, said in pairs),
            modes=class_scores((truth.modes, said.modes) for truth, said in pairs),
            calibration=calibration(
                [(s.confidence, hits.is_right(t, s)) for t, s in pairs if s.confidence is not None]
            ),
            usage=_spending(made),
            reference={use: self._accuracy(variant, rows) for use, rows in uses.items() if rows.any()},
            differences={other: self._difference(variant, other) for other in self._names if other != variant},
            **self._standing(variant),
        )

    def _difference(self, name: str, other: str) -> Difference:
        fields: dict[str, Any] = {}
        for offset, measure in enumerate(("agent", "step")):
            ours, theirs = self._mean(name, measure), self._mean(other, measure)
            fields |= {measure: None, f"{measure}_interval": None}
            if ours is not None and theirs is not None:
                column, rival = (2 * self._names.index(one) + offset for one in (name, other))
                interval = self._bootstrap.difference(column, rival, self._real)
                fields |= {measure: ours - theirs, f"{measure}_interval": interval}
        return Difference(**fields)


def _rank(score: Score) -> tuple[float, float, str]:
    return -(score.step_accuracy or 0), -(score.agent_accuracy or 0), score.variant


def _average(shares: Iterable[float | None]) -> float | None:
    known = [share for share in shares if share is not None]
    return fmean(known) if known else None


def _mrr(top: dict[int, float | None]) -> float | None:
    """The share of runs with the right step at rank k is what the top k add to the top k - 1."""
    if top[1] is None:
        return None
    return sum(((top[k] or 0) - (top.get(k - 1) or 0)) / k for k in range(1, _MRR_DEPTH + 1))


def _spending(made: list[Blame]) -> Spending:
    costs = [said.cost for said in made]
    return Spending(
        verdicts=len(made),
        calls=sum(said.calls for said in made),
        tokens=sum(said.tokens for said in made),
        cost=None if None in costs else sum(filter(None, costs)),
        seconds=sum(said.seconds for said in made),
    )
