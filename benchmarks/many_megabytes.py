"""`attribute` and `show` on 16 MB of real runs, against a process that only parses and searches their text.

The runs are Who&When's Hand-Crafted ones four times over, each copy with its own task. The yardstick parses the JSON
and runs `re.findall` over every step for four patterns. Each is the CPU time of a whole process, and Misstep starts
with an empty workspace.
"""

import json
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.large_files import misstep
from benchmarks.public_runs import DATA, LABELLED
from benchmarks.timing import Report, best_of

YARDSTICK = r"""
import json, pathlib, re
for file in pathlib.Path().glob("*.json"):
    for step in json.loads(file.read_bytes())["history"]:
        for pattern in (r"\w+", r"\d[\d,.]*", r"https?://\S+", r"(?i)error|fail"):
            re.findall(pattern, step["content"])
"""
LIMITS = {"attribute --workers 1": 3.5, "show": 2, "show --json": 2}


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(folder: Path, command: str, runs: int) -> None:
    done = misstep(folder, *command.split(), ".")
    assert f"{runs} runs read" in done.errors, done.errors


def main() -> None:
    files, report = sorted((DATA / LABELLED["Magentic-One"]).glob("*.json")), Report()
    if not files:
        sys.exit(f"Who&When is not in {DATA}. benchmarks/public_runs.py says where it comes from.")
    with tempfile.TemporaryDirectory() as name:
        for copy in range(4):
            for file in files:
                log = json.loads(file.read_bytes())
                log["question"] += f" (copy {copy})"
                Path(name, f"{copy}-{file.name}").write_text(json.dumps(log))
        yardstick = partial(subprocess.run, [sys.executable, "-c", YARDSTICK], cwd=name, check=True)
        jobs = [partial(run, Path(name), command, 4 * len(files)) for command in LIMITS]
        base, *times = best_of(yardstick, *jobs, clock=cpu_of_children)
    for (command, limit), seconds in zip(LIMITS.items(), times, strict=True):
        report.ratio(command, seconds, base, limit)
    report.finish()


if __name__ == "__main__":
    main()
