"""What came of reading a file, by which it need not be read again until it changes."""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from attribution.core import digest
from attribution.readers.files import File, on_disk


class Glance(BaseModel, frozen=True):
    """A look that a format took at the files beside its own, such as for subagents' logs."""

    path: str
    pattern: str
    stamp: str

    @property
    def holds(self) -> bool:
        return stamp_of(on_disk(Path(self.path)).beside(self.pattern)) == self.stamp


class Receipt(BaseModel):
    stamp: str = ""
    """Of the file as it was, and of how it was read."""
    labels: str = ""
    """The stamp of the labels files."""
    glances: list[Glance] = []
    runs: list[str] = []
    left_out: int = 0
    skipped: int = 0
    strays: list[str] = []
    problems: list[str] = []

    def holds(self, stamp: str) -> bool:
        return stamp == self.stamp and all(glance.holds for glance in self.glances)


def stamp_of(files: Iterable[File], *more: object) -> str:
    return digest([(file.path, file.path and status(file.path)) for file in files], more)


def status(path: str) -> tuple[int, int, int] | None:
    """Changes whenever a file is written or replaced, even if its size and date are put back."""
    try:
        found = os.stat(path)  # noqa: PTH116 (making a Path takes longer than the call)
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns
