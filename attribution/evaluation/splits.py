"""The parts into which a score is split: sources and run lengths."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from attribution.evaluation.cases import Case

INJECTED = "injected"
LENGTHS = {"1–10 steps": 10, "11–30 steps": 30, "31–100 steps": 100, "over 100 steps": float("inf")}

_DATA_SET = 20


def length_of(case: Case) -> str:
    return next(name for name, most in LENGTHS.items() if case.steps <= most)


def sources_of(cases: Sequence[Case]) -> list[str]:
    """Each run's source: its folder, or its file if that holds a data set's worth of runs. Injected runs are one.

    Folders with a single task are pooled, as where each run has a folder to itself. Apart, they could not be
    resampled, and a constant guess would be right in every one.
    """
    files = [re.sub(r"#\d+$", "", case.source).replace("\\", "/") for case in cases]
    sizes = Counter(files)
    places = [file if sizes[file] >= _DATA_SET else file.rpartition("/")[0] or "." for file in files]
    tasks: dict[str, set[str]] = defaultdict(set)
    for case, place in zip(cases, places, strict=True):
        if not case.injected:
            tasks[place].add(case.task)
    lone = {place for place in tasks if len(tasks[place]) == 1}
    pooled = lone if len(lone) > 1 else set()
    names = _short_names(tasks.keys() - pooled) | dict.fromkeys(pooled, f"{len(pooled):,} small folders")
    return [INJECTED if case.injected else names[place] for case, place in zip(cases, places, strict=True)]


def _short_names(paths: set[str]) -> dict[str, str]:
    """The fewest last parts that tell the paths apart."""
    for depth in range(1, 1 + max((path.count("/") for path in paths), default=0)):
        names = {path: "/".join(path.split("/")[-depth:]) for path in paths}
        if len({*names.values(), INJECTED}) > len(paths):
            return names
    return {path: f"./{path}" if path == INJECTED else path for path in paths}
