"""Commands on 10,000 runs against 1,000, and on two workers against one. Give `scale` or `workers` for one half.

The runs are generated: four agents, 6 to 18 steps with tool calls, about 2.5 KB each, all labelled. Each measurement
is a new process with an empty workspace. Time is by the clock, start-up included, and memory is the peak resident size.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Report
from tests.support import COMMAND

FEW, MANY = 1000, 10_000
THINGS = ["invoice", "room", "flight", "order", "ticket", "parcel", "contract", "sample", "route", "account"]
IMPORT = """
import sys
from attribution.pipeline import Runner, import_logs
from attribution.readers import Logs
from attribution.workspace import Workspace
print(sum(1 for _ in import_logs(Runner(Workspace()), Logs(sys.argv[1:], include_succeeded=False), unchanged="list")))
"""
COMMANDS = {
    "import": [sys.executable, "-c", IMPORT],
    "heuristic": [*COMMAND, "attribute", "-m", "heuristic", "--json"],
    "evaluate": [*COMMAND, "evaluate", "-m", "heuristic", "-m", "ranker", "--json"],
}


def generated(number: int) -> str:
    dice, messages, known = random.Random(number), [], "Nothing is known yet."
    codes = [f"{dice.choice('KLMN')}{dice.randrange(10**5)}" for _ in range(dice.randint(3, 9))]
    for turn, code in enumerate(codes):
        thing, agent = dice.choice(THINGS), dice.choice(["Lead", "Clerk", "Scout", "Checker"])
        call = {"id": f"c{turn}", "function": {"name": f"find_{thing}", "arguments": json.dumps({"code": code})}}
        said = f"{known} Next I will look up the {thing} {code}, and then check it against the budget."
        known = f"The {thing} {code} costs {dice.randrange(20, 900)} euros, and is {dice.choice(['paid', 'open'])}."
        result = f"Error: no {thing} has the code {code}" if dice.random() < 0.1 else known
        messages.append({"role": "assistant", "name": agent, "content": said, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{turn}", "content": result})
    task = f"Add up the costs of {', '.join(codes)}. Stay under {dice.randrange(1000, 5000)} euros."
    return json.dumps({"task": task, "messages": messages, "label": {"step": dice.randrange(0, len(messages), 2)}})


def write(scratch: Path, runs: int) -> tuple[Path, Path]:
    """A folder with a file for each run, and one file with a line for each."""
    folder, lines = scratch / str(runs), scratch / f"{runs}.jsonl"
    folder.mkdir()
    with lines.open("w") as file:
        for number in range(runs):
            (folder / f"{number}.json").write_text(text := generated(number))
            print(text, file=file)
    return folder, lines


def measure(command: list[object], scratch: Path, anew: bool = True) -> tuple[float, float, str]:
    """Seconds, megabytes and what it printed."""
    if anew:
        shutil.rmtree(scratch / "home", ignore_errors=True)
    variables = os.environ | {"MISSTEP_HOME": str(scratch / "home")}
    with (scratch / "out").open("w") as out, (scratch / "err").open("w") as err:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        sys.exit((scratch / "err").read_text())
    return seconds, usage.ru_maxrss / 1024, (scratch / "out").read_text()


def scale(scratch: Path, few: tuple[Path, Path], many: tuple[Path, Path], report: Report) -> None:
    cases = [(name, command, 0) for name, command in COMMANDS.items()] + [("import of one file", COMMANDS["import"], 1)]
    for name, command, layout in cases:
        small, large = (measure([*command, logs[layout]], scratch)[:2] for logs in (few, many))
        report.ratio(f"{name}, time", large[0], small[0], 12)
        report.ratio(f"{name}, memory", large[1], small[1], 2, "MB")
        if name == "import":
            again, _, read = measure([*command, many[0]], scratch, anew=False)
            report.check(f"opening the folder again reads {int(read)} runs, in {again:.1f} s", int(read) == 0)


def workers(scratch: Path, folder: Path, report: Report) -> None:
    from distributed import LocalCluster

    def verdicts(printed: str) -> list[object]:
        return [json.loads(line) | {"usage": None} for line in printed.splitlines()]

    command = [*COMMANDS["heuristic"], folder]
    rounds = [[measure([*command, "--workers", number], scratch) for number in (1, 2)] for _ in range(5)]
    one, two = (statistics.median(seconds for seconds, _, _ in side) for side in zip(*rounds, strict=True))
    speed = f"two workers: {one / two:.2f} times as fast as one, at least 1.3 ({two:.1f} s against {one:.1f} s)"
    report.check(speed, one / two >= 1.3)
    alone, shared = (verdicts(printed) for _, _, printed in rounds[0])
    report.check(f"two workers give the same {len(alone):,} verdicts", alone == shared)
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster:
        seconds, _, printed = measure([*command, "--dask", cluster.scheduler_address], scratch)
    report.check(f"a Dask cluster of two gives the same verdicts, in {seconds:.1f} s", verdicts(printed) == alone)


if __name__ == "__main__":
    report, halves = Report(), sys.argv[1:] or ["scale", "workers"]
    with tempfile.TemporaryDirectory() as name:
        few, many = write(Path(name), FEW), write(Path(name), MANY)
        if "scale" in halves:
            scale(Path(name), few, many, report)
        if "workers" in halves:
            workers(Path(name), many[0], report)
    report.finish()
