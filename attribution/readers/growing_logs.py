"""What is kept in memory of a long log that is still being written, so that reading it again costs little.

Lines that were parsed are not parsed again, and steps that come out the same are not built or hashed again. A format
still sees the whole log each time, since a late line can change an early step, as when a turn is undone.
"""

import time
from collections.abc import Sequence
from itertools import takewhile
from operator import is_
from typing import Any

from attribution.core import IdHash, Run, Settings, Step, Trajectory, parts_of
from attribution.readers.builder.messages import KeptLine
from attribution.readers.builder.run import RunBuilder, StepBuilder, build_run, frozen_step
from attribution.readers.decode_and_parse import Parsed, parse_strict, strict_lines
from attribution.readers.input_files import File, check_nesting, file_status

SMALLEST = 1 << 20
_MOST_BYTES = 128 << 20
"""Of all the logs that are kept. With their steps and evidence, they take several times as much memory."""
_QUIET_SECONDS = 30 * 60
"""A log that has not changed for this long is taken to be finished."""


class GrowingLog:
    def __init__(self) -> None:
        self._data, self._lines = b"", list[Any]()
        self._drafts: Sequence[StepBuilder] = ()
        self._trajectory: Trajectory | None = None
        self._id_hash = IdHash("")
        """Of the steps before the trajectory's last part."""

    def parse(self, data: bytes, source: str, settings: Settings) -> Parsed | None:
        """As `parse_strict`."""
        end = len(self._data)
        has_more_lines = self._lines and data.startswith(self._data) and b"\n" in data[end - 1 : end + 1]
        if has_more_lines and (new := strict_lines(data[end:])) is not None:
            check_nesting(new, source, settings)
            self._data, self._lines = data, self._lines + _kept(new)
            return Parsed(list(self._lines), records=len(self._lines))  # a copy, as reading may empty the list
        parsed = parse_strict(data, source, settings)
        if parsed and data.startswith(b"{") and isinstance(parsed.value, list):
            self._data, self._lines = data, _kept(parsed.value)
            parsed.value = list(self._lines)
        return parsed

    def build(self, builder: RunBuilder, source: str, format: str, settings: Settings) -> Run:
        """As `build_run`."""
        old, drafts = self._trajectory, self._drafts

        def freeze(index: int, draft: StepBuilder) -> Step:
            return (
                old.steps[index]
                if old and index < len(drafts) and draft == drafts[index]
                else frozen_step(index, draft)
            )

        run = build_run(builder, source, format, settings, freeze)
        self._drafts, self._trajectory = builder.steps, run.trajectory
        self._hash(run.trajectory, old)
        return run

    def _hash(self, new: Trajectory, old: Trajectory | None) -> None:
        """Fill in the trajectory's parts and id, going on from the old one's where its steps stayed."""
        same = sum(takewhile(bool, map(is_, old.steps, new.steps))) if old and old.task == new.task else 0
        kept = list(takewhile(lambda part: part.steps[-1].index < same, old.parts[:-1] if old else ()))
        parts = (*kept, *parts_of(new.steps[sum(len(part.steps) for part in kept) :]))
        last = parts[-1].steps
        known = self._id_hash if 0 < self._id_hash.steps <= min(same, last[0].index) else IdHash(new.task)
        self._id_hash = known.extended(new.steps[known.steps : last[0].index])
        vars(new).update(parts=parts, id=self._id_hash.extended(last).id)


def _kept(lines: list[Any]) -> list[Any]:
    return [KeptLine(line) if isinstance(line, dict) else line for line in lines]


class GrowingLogs:
    """The long logs that changed last."""

    def __init__(self) -> None:
        self._logs: dict[str, tuple[GrowingLog, int, float]] = {}
        """By source, each with its size and the time of its last change."""

    def get(self, source: str) -> GrowingLog | None:
        return self._logs[source][0] if source in self._logs else None

    def of(self, file: File, size: int) -> GrowingLog | None:
        """For a file that was just read. None unless it is worth keeping."""
        if file.path and size >= SMALLEST and (status := file_status(file.path)):
            self._logs[file.source] = self.get(file.source) or GrowingLog(), size, status[1] / 1e9
            self.forget_finished()
        else:
            self._logs.pop(file.source, None)
        return self.get(file.source)

    def forget_finished(self) -> None:
        """And those that there is no room for. The one that changed last always has room."""
        total = 0
        for source, (_, size, changed_at) in sorted(self._logs.items(), key=lambda item: -item[1][2]):
            if changed_at < time.time() - _QUIET_SECONDS or (total and total + size > _MOST_BYTES):
                del self._logs[source]
            else:
                total += size
