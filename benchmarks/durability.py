"""Writers at once and writers killed, on SQLite and on PostgreSQL: is anything lost?"""

import os
import random
import subprocess
import sys
import tempfile
import time

from attribution.workspace import RunQuery, Workspace
from benchmarks.timing import Report
from tests.workspace import postgres
from tests.workspace.test_faults import kill_a_writer, lost

SAVER = """
from attribution.workspace import Workspace
from tests.workspace.builders import add, correct

workspace = Workspace()
run = add(workspace)
for number in range(500):
    correct(workspace, run, number % 4)
"""


def measure(name, report):
    started = time.perf_counter()
    writers = [subprocess.Popen([sys.executable, "-c", SAVER]) for _ in range(8)]
    failed = sum(writer.wait() != 0 for writer in writers)
    saved, seconds = Workspace().count_history(RunQuery()), time.perf_counter() - started
    report.check(
        f"{name}: 8 writers of 500 corrections leave {saved:,}, in {seconds:.0f} s", (saved, failed) == (4000, 0)
    )
    dice = random.Random(0)
    ids = [run_id for kill in range(50) for run_id in kill_a_writer(str(kill), dice.uniform(0, 0.3))]
    missing = lost(ids)
    report.check(
        f"{name}: 50 kills lose {len(missing)} of {len(ids):,} acknowledged runs", len(ids) >= 50 and not missing
    )


if __name__ == "__main__":
    report = Report()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, postgres.serve() as server:
        os.environ |= {"MISSTEP_HOME": home, "MISSTEP_DATABASE_URL": ""}
        measure("SQLite", report)
        os.environ["MISSTEP_DATABASE_URL"] = server.new_database()
        measure("PostgreSQL", report)
    report.finish()
