"""Input past the size limit is refused quickly, by name and in little memory.

Each input comes to 600 MB, against the default limit of 512. The CPU time and the peak memory of the whole process of
`misstep show` are held against those for a log of three steps. `listen.py` measures OTLP requests. Linux only.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.large_files import misstep
from benchmarks.timing import Report
from tests.readers.logs import run_json
from tests.readers.oversized import OVERSIZED

MEGABYTES = 600
TIME_LIMIT = 6
MEMORY_LIMIT = 2.5


def write(kind: str, folder: str) -> tuple[list[str], str]:
    os.chdir(folder)
    return OVERSIZED[kind](MEGABYTES)


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.json").write_bytes(run_json())
        small = min(misstep(Path(folder), "show", "run.json") for _ in range(3))
    for kind in OVERSIZED:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:  # so that this one stays small
            arguments, name = writer.submit(write, kind, folder).result()
            done = misstep(Path(folder), "show", *arguments)
        printed = " ".join((done.out + done.errors).split())
        report.check(f"{kind}: refused by name", name in printed and "MISSTEP_MAX_FILE_MB" in printed)
        report.ratio(f"{kind}, time", done.seconds, small.seconds, TIME_LIMIT)
        report.ratio(f"{kind}, memory", done.megabytes, small.megabytes, MEMORY_LIMIT, "MB")
    report.finish()


if __name__ == "__main__":
    main()
