"""The files that the manual's examples name, as a reader would have them."""

import gzip
import shutil

from tests.learning import teams
from tests.readers.logs import run_json, tarred, write_files
from tests.support import ROOT, SAMPLES

FAULTS = ROOT / "tests/fixtures/faults"
MY_TEAM = """
def resume(task, history):
    return [{"speaker": "Team", "message": message or "-"} for message in history]

def is_correct(log):
    return "corrected" in log[-1]["message"]
"""


def write_example_files(folder):
    trip = (SAMPLES / "1-trip-budget.json").read_bytes()
    shutil.copytree(SAMPLES, folder / "sample_logs")
    teams.write(folder / "logs", map(teams.relay, range(6)))
    teams.write(folder / "corrected", map(teams.helpdesk, range(6)))
    files = {
        "run.json": trip,
        "logs/run-17.json": trip,
        "nightly.tar.gz": gzip.compress(tarred({"run.json": run_json()})),
        "results.csv": "run,passed,message\nrun-17.json,false,The total is too low\n",
        "../.claude/projects/kitchen/session.jsonl": (FAULTS / "claude-rewind.jsonl").read_bytes(),
        "../.codex/sessions/rollout.jsonl": (FAULTS / "codex-rollback.jsonl").read_bytes(),
        "chat.csv": "Ticket,Who,What was said,message,speaker\n7,Ann,Add 2 and 2.,Hello,A\n7,Bob,It is 5.,Bye,B\n",
        "team.py": "print(open('run.json', encoding='utf-8').read())",
        "my_team.py": MY_TEAM,
    }
    return write_files(folder, files)
