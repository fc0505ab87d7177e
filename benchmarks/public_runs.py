"""The public runs that the shipped models are trained and measured on. They are read from `../shared/data`.

Each folder there holds part of a GitHub repository:

- who-and-when: `Algorithm-Generated/` and `Hand-Crafted/` of mingyin1/Agents_Failure_Attribution.
- promas: the contents of `datasets/` of LSVulnerable/ProMAS.
- agentrx: `ground_truth/` and `tau_retail/` of microsoft/AgentRx.
- tau-bench-airline: `gpt-4o-airline.json` of sierra-research/tau-bench.
- tau2: results from `src/experiments/model_training/results/` of sierra-research/tau2-bench.
- harbor: 11 trials from `data/traj/kimi_k2.5` of NJU-LINK/CodeTracer.
- agentprocessbench-hotpotqa: `hotpotqa.jsonl` of RUCBM/AgentProcessBench.
- aegis: the Aegis runs of nguyenddat/failure_attribution at 11110d4, packed as `runs.tar.xz`, beside
  `whowhen_overlap.json`, which lists the numbers of the runs whose task is in Who&When.
"""

import json
import re
import sys
import tarfile
from collections import defaultdict
from functools import cache
from pathlib import Path

from attribution.core import Run, digest, load_settings
from attribution.learning.learners import Example
from attribution.readers import Logs, in_memory, load_runs

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
LABELLED = {
    "CaptainAgent": "who-and-when/Algorithm-Generated",
    "Magentic-One": "who-and-when/Hand-Crafted",
    "ProMAS": "promas",
    "tau-bench": "agentrx",
}
"""Each agent system with the folder of its labelled runs."""
_GIVEAWAY = re.compile(rb"inject_prompt|API Injection|malicious_agent")


@cache
def read(folder: str) -> list[Run]:
    if not (DATA / folder).exists():
        sys.exit(f"{DATA / folder} is absent. docs/methods.md says where the public data sets come from.")
    runs: dict[str, Run] = {}
    for run in load_runs(DATA / folder):
        runs.setdefault(run.id, run)
    return list(runs.values())


def labelled(system: str) -> list[Example]:
    runs = [run for run in read(LABELLED[system]) if run.label and run.label.step is not None]
    runs.sort(key=lambda run: run.id)
    return [Example(run.trajectory, run.label, system, run.system) for run in runs if run.label]


def runs_of(system: str) -> list[Run]:
    """With or without a label."""
    return read(LABELLED[system]) + (read("tau-bench-airline") if system == "tau-bench" else [])


def aegis(training: int = 2000, testing: int = 500) -> tuple[list[Example], list[Example]]:
    """Two samples that share no task, with as many tasks as there are. A fifth of the tasks is for testing.

    Left out are the tasks of Who&When, the runs whose text gives the injection away, and those in which no
    labelled agent has a step.
    """
    overlap = {f"{number}.json" for number in json.loads((DATA / "aegis/whowhen_overlap.json").read_text("utf-8"))}
    by_task: dict[str, dict[str, bytes]] = defaultdict(dict)
    with tarfile.open(DATA / "aegis/runs.tar.xz", "r|xz") as archive:
        for entry in archive:
            name = Path(entry.name).name
            if name[0].isdigit() and name not in overlap and (file := archive.extractfile(entry)):
                data = file.read()
                if not _GIVEAWAY.search(data):
                    by_task[digest(re.findall(r"\w+", json.loads(data)["question"].casefold()))][name] = data
    queue = [
        (turn, task, name) for task, files in by_task.items() for turn, name in enumerate(sorted(files, key=digest))
    ]
    train: list[Example] = []
    test: list[Example] = []
    settings = load_settings()
    for _, task, name in sorted(queue):
        sample, size = (test, testing) if int(task, 16) % 5 == 0 else (train, training)
        for run, _, _ in Logs(in_memory({name: by_task[task][name]})).read(settings) if len(sample) < size else ():
            if run.label and (example := Example(run.trajectory, run.label, "Aegis")).faults:
                sample.append(example)
    return train, test
