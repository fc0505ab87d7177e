"""Precision, recall and F1, where a run has a set of right classes and a method names a set."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from pydantic import BaseModel


class F1(BaseModel, frozen=True):
    precision: float
    recall: float
    f1: float


class ClassScores(BaseModel, frozen=True):
    runs: int
    micro: F1
    macro: F1
    """The mean over every class that is right for some run or was named for one."""


def class_scores(runs: Iterable[tuple[set[str], set[str]]]) -> ClassScores | None:
    """From each run's right and named classes. Runs with no right class are left out, and 0/0 counts as 0."""
    counted = [(truth, said) for truth, said in runs if truth]
    if not counted:
        return None
    hits = Counter(name for truth, said in counted for name in truth & said)
    named = Counter(name for _, said in counted for name in said)
    wanted = Counter(name for truth, _ in counted for name in truth)
    each = [_f1(hits[name], named[name], wanted[name]) for name in named | wanted]
    macro = F1(**{field: fmean(getattr(one, field) for one in each) for field in F1.model_fields})
    return ClassScores(runs=len(counted), micro=_f1(hits.total(), named.total(), wanted.total()), macro=macro)


def _f1(hits: int, named: int, wanted: int) -> F1:
    return F1(precision=hits / max(named, 1), recall=hits / max(wanted, 1), f1=2 * hits / (named + wanted))
