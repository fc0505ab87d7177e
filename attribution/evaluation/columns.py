"""Many scorecards as arrays, with a row for each run."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from attribution.evaluation.scorecards import MARK, Scorecard
from attribution.evaluation.splits import INJECTED, LENGTHS, sources_of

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
