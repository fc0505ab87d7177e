"""The parts into which a score is split: sources and run lengths."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

INJECTED = "injected"
LENGTHS = {"1-10": 10, "11-30": 30, "31-100": 100, "101+": float("inf")}

_DATA_SET = 20


def length_in_words(length: str) -> str:
    return f"{length.replace('-', '–')} steps"


def sources_of(paths: Sequence[str], tasks: Sequence[str], injected: Sequence[bool]) -> list[str]:
    """Each run's source: its folder, or its file if that holds a data set's worth of runs. Injected runs are one.

    Folders with a single task are pooled, as where each run has a folder to itself. Apart, they could not be
    resampled, and a constant guess would be right in every one.
    """
    files = [(_file_of(path) if "#" in path else path).replace("\\", "/") for path in paths]
    sizes = Counter(files)
    places = [file if sizes[file] >= _DATA_SET else file.rpartition("/")[0] or "." for file in files]
    real = [not made_up for made_up in injected]
    some_task = dict(compress(zip(places, tasks, strict=True), real))
    varied = {place for place, task in compress(zip(places, tasks, strict=True), real) if task != some_task[place]}
    lone = some_task.keys() - varied
    pooled = lone if len(lone) > 1 else set()
    names = _short_names(some_task.keys() - pooled) | dict.fromkeys(pooled, f"{len(pooled):,} small folders")
    return [INJECTED if made_up else names[place] for place, made_up in zip(places, injected, strict=True)]


def _file_of(path: str) -> str:
    file, _, number = path.rpartition("#")
    return file if number.isdecimal() else path


def _short_names(paths: set[str]) -> dict[str, str]:
    """The fewest last parts that tell the paths apart."""
    for depth in range(1, 1 + max((path.count("/") for path in paths), default=0)):
        names = {path: "/".join(path.split("/")[-depth:]) for path in paths}
        if len({*names.values(), INJECTED}) > len(paths):
            return names
    return {path: f"./{path}" if path == INJECTED else path for path in paths}
