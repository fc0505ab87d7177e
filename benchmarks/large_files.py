"""A file of many runs is read a few at a time: 200 MB peak at no more than twice what 20 MB do.

The peak is that of the whole `misstep attribute` process with one worker, into an empty workspace. Each run has four
steps of 50 KB. Give parts of the layouts' names to measure only those. Linux only.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import zstandard

from benchmarks.timing import Report

RUNS_IN_A_MEGABYTE = 5
LIMIT = 2
LAYOUTS = {
    "A list": (open, "[", ",\n", "]"),
    "An object around a list": (open, '{"version": 1, "runs": [', ", ", "]}"),
    "A list that is cut off": (open, "[", ", ", ', {"task": "The la'),
    "A list in gzip": (gzip.open, "[", ", ", "]"),
    "JSON Lines in zstd": (zstandard.open, "", "\n", "\n"),
}


class Finished(NamedTuple):
    seconds: float
    """Of CPU time."""
    megabytes: float
    out: str
    errors: str


def misstep(folder: Path, *arguments: str) -> Finished:
    """Run the command in a folder, with an empty workspace. Its peak counts from this process's size, so stay small."""
    with tempfile.TemporaryDirectory() as name:
        out, errors, home = (Path(name, part) for part in ("out", "errors", "home"))
        with out.open("w") as stdout, errors.open("w") as stderr:
            command = [Path(sys.executable).with_name("misstep"), *arguments]
            variables = os.environ | {"MISSTEP_HOME": str(home)}
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=folder, env=variables)
            usage = os.wait4(process.pid, 0)[2]
        return Finished(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read_text(), errors.read_text())


def runs(number: int) -> Iterator[str]:
    text = "The room on the upper floor is free for the whole week and the guests may have it. " * 600
    for run in range(number):
        steps = [{"speaker": name, "message": f"{name} of {run}. {text}"} for name in ("Ann", "Ben", "Cy", "Di")]
        yield json.dumps({"task": f"Find room {run}.", "steps": steps})


def peak(layout: str, megabytes: int, report: Report) -> float:
    opener, start, between, end = LAYOUTS[layout]
    number = megabytes * RUNS_IN_A_MEGABYTE
    with tempfile.TemporaryDirectory() as folder:
        with opener(Path(folder, "runs.json"), "wt") as file:
            for position, run in enumerate(runs(number)):
                file.write((between if position else start) + run)
            file.write(end)
        done = misstep(Path(folder), "attribute", "runs.json", "--workers", "1", "--json")
    verdicts = len(done.out.splitlines())
    report.check(f"{layout}, {megabytes} MB: {verdicts:,} verdicts in {done.seconds:.1f} s", verdicts == number)
    return done.megabytes


def main() -> None:
    report = Report()
    for layout in LAYOUTS:
        if any(part in layout for part in sys.argv[1:] or [""]):
            small = peak(layout, 20, report)
            report.ratio(f"{layout}, peak for 200 MB against 20 MB", peak(layout, 200, report), small, LIMIT, "MB")
    report.finish()


if __name__ == "__main__":
    main()
