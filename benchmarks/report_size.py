"""The size of `misstep report`'s HTML and Markdown, and the time of the HTML against `misstep attribute`.

The inputs are invented: 200 coding sessions of 100 KB, one session of 20 MB, and 3,000 short graded runs. Each command
is a whole process with a new workspace, and the times are CPU time, the best of `--rounds`. Other logs can be named.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from attribution.reports import html, markdown
from benchmarks.long_logs import claude_code_session, orchestrator
from benchmarks.timing import Report, best_of
from tests.support import COMMAND

LIMIT = 2.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options, report = parser.parse_args(), Report()
    with tempfile.TemporaryDirectory() as folder:
        for logs in options.logs or _invented(Path(folder)):
            page, comment = Path(folder, "report.html"), Path(folder, "report.md")
            jobs = partial(_run, "report", logs, "--out", page), partial(_run, "attribute", logs)
            report.ratio(f"{logs.name}, time", *best_of(*jobs, rounds=options.rounds, clock=_children_time), LIMIT)
            _run("report", logs, "--out", comment)
            for file, most in ((page, html.MOST_BYTES), (comment, markdown.MOST_BYTES)):
                size = file.stat().st_size
                report.check(f"{logs.name}, {file.name}: {size:,} bytes, limit {most:,}", size <= most)
    report.finish()


def _invented(folder: Path) -> Iterator[Path]:
    sessions, session = folder / "200 sessions", claude_code_session(100_000)
    sessions.mkdir()
    for number in range(200):
        (sessions / f"{number}.jsonl").write_text(session.replace("northern", f"northern {number}"), "utf-8")
    yield sessions
    (long := folder / "one session.jsonl").write_text(claude_code_session(20_000_000), "utf-8")
    yield long
    log = json.dumps(orchestrator(12))
    runs = (json.loads(log) | {"task": f"Reconcile depot {n}.", "passed": n % 3 == 0} for n in range(3000))
    (many := folder / "3,000 runs.jsonl").write_text("\n".join(map(json.dumps, runs)), "utf-8")
    yield many


def _run(*arguments: object) -> None:
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"MISSTEP_HOME": home}
        subprocess.run([*COMMAND, *map(str, arguments)], env=env, check=True, capture_output=True)


def _children_time() -> float:
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    main()
