"""What one run of 20 MB takes: memory to import it, and time and room to follow it as it grows.

The logs are JSON Lines: a chat with steps of 10 KB, one with steps of 2 KB, and a Claude Code session. Each append adds
two lines. The peak is that of `misstep attribute` above `misstep --version`. The time of an append is the median CPU
time of a watcher's poll, against its first. The watched workspace is measured while it is open, with its write-ahead
log, after each of a hundred appends, and the largest size counts. Linux only.
"""

import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from attribution.pipeline import FolderWatcher, Runner, import_logs
from attribution.readers import Logs, ReadOptions
from attribution.workspace import RunQuery, Workspace
from benchmarks.large_files import misstep
from benchmarks.long_logs import claude_code_session
from benchmarks.timing import Report

SIZE, APPENDS = 20_000_000, 100


def chat(size: int, step_bytes: int = 10_000) -> str:
    dice = random.Random(0)
    words = ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=7)) for _ in range(5000)]
    texts = (" ".join(dice.choices(words, k=step_bytes // 8)) for _ in range(size // step_bytes))
    steps = ({"agent": ("Planner", "Coder")[number % 2], "text": text} for number, text in enumerate(texts))
    return "".join(json.dumps(step) + "\n" for step in steps)


LOGS: dict[str, Callable[[int], str]] = {
    "Steps of 10 KB": chat,
    "Steps of 2 KB": partial(chat, step_bytes=2000),
    "Claude Code": claude_code_session,
}


class Watched(NamedTuple):
    seconds: list[float]
    """Of each poll."""
    largest: int
    """The most bytes of the watched workspace."""
    once: int
    """The bytes that one import of the final log takes."""
    runs: int


def watch(folder: Path, text: str, appends: int) -> Watched:
    """The text's last lines are appended while it is watched."""
    log, lines = folder / "logs/live.jsonl", text.splitlines(keepends=True)
    first = len(lines) - 2 * appends
    log.parent.mkdir()
    watched, largest, seconds = Workspace(folder / "watched"), 0, []
    watcher = FolderWatcher(watched)
    watcher.add({str(log.parent): ""}, ReadOptions(), include_succeeded=False)
    for added in [lines[:first], *(lines[start : start + 2] for start in range(first, len(lines), 2))]:
        with log.open("a") as file:
            file.writelines(added)
        started = time.process_time()
        watcher.poll()
        seconds.append(time.process_time() - started)
        largest = max(largest, _size(watched))
    once = Workspace(folder / "once")
    list(import_logs(Runner(once), Logs([log])))
    once.update_search_index()
    once.database.engine.dispose()
    return Watched(seconds, largest, _size(once), watched.count_runs(RunQuery()))


def _size(workspace: Workspace) -> int:
    return sum(file.stat().st_size for file in workspace.home.iterdir())


def _watch_one(name: str, folder: Path) -> Watched:
    return watch(folder, LOGS[name](SIZE), APPENDS)


def main() -> None:
    report = Report()
    for name in LOGS:
        with tempfile.TemporaryDirectory() as scratch:
            with ProcessPoolExecutor(1) as other:  # a child's peak counts from this process's size, so that stays small
                (first, *later), largest, once, runs = other.submit(_watch_one, name, Path(scratch)).result()
            idle, busy = (
                misstep(Path(scratch), *command).megabytes for command in (["--version"], ["attribute", "logs"])
            )
        report.ratio(f"{name}, peak above idle", busy - idle, SIZE / 2**20, limit=10, unit="MB")
        report.ratio(f"{name}, two more steps", statistics.median(later), first, limit=0.1)
        report.ratio(f"{name}, the watched workspace", largest / 1e6, once / 1e6, limit=2, unit="MB")
        report.check(f"{name}, it lists {runs} run", runs == 1)
    report.finish()


if __name__ == "__main__":
    main()
