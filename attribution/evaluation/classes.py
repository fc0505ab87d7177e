"""Precision, recall and F1, where a run has a set of right classes and a method names a set."""

from collections import Counter
from collections.abc import Collection
from statistics import fmean

from attribution.evaluation.scores import F1, ClassScores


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
