"""`heuristic`, evidence included, against four plain regular-expression passes over the same text.

It runs on the logs at the path given, else on Who&When where that lies beside the repository, else on the samples.
"""

import re
import sys
import time

from attribution import attribute, load_runs
from benchmarks.timing import Report, best_of
from tests.support import ROOT, SAMPLES

PASSES = [
    re.compile(r"\w+"),
    re.compile(r"\d+(?:[.,]\d+)*"),
    re.compile(r"\b[A-Z][a-z]+(?: [A-Z][a-z]+)+"),
    re.compile(r"\b(?:error|failed|exception|traceback)\b", re.IGNORECASE),
]


def main() -> None:
    public = ROOT.parent / "shared/data/who-and-when"
    path = sys.argv[1] if len(sys.argv) > 1 else public if public.is_dir() else SAMPLES
    runs = list(load_runs(path))
    texts = [step.content for run in runs for step in run.steps]
    heuristic, passes = best_of(
        lambda: [attribute(run, "heuristic").step for run in runs],
        lambda: [len(pattern.findall(text)) for text in texts for pattern in PASSES],
        rounds=3,
        clock=time.process_time,
    )
    report, scale = Report(), 1000 / len(runs)
    report.ratio(f"heuristic a run, over {len(runs)} runs", heuristic * scale, passes * scale, 5, "ms")
    report.finish()


if __name__ == "__main__":
    main()
