"""Calls and tokens per method on Who&When, and what `cascade` keeps from the model.

The scripted server blames the labelled step, so searches stop where a good judge's would. That says nothing of
accuracy. It counts four characters as a token, and its replies are shorter than a real model's.

    python -m benchmarks.method_costs PATH/TO/who-and-when
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from attribution import attribute, load_runs
from attribution.methods import METHODS
from benchmarks.timing import Report
from tests.judges.server import ModelServer
from tests.support import ROOT

CONTEXT = 128_000


def main(folder):
    server, report = ModelServer(), Report()
    names = [name for name, method in METHODS.items() if method.needs_model and name != "replay"]
    subsets, verdicts = defaultdict(list), defaultdict(dict)
    for run in load_runs(folder):
        subsets[Path(run.source).parent.name].append(run)
        server.fault_at = run.label.step
        for name in names:
            verdicts[name][run.id] = attribute(run, name, context_tokens=CONTEXT, **server.chat)
            server.requests.clear()
    failed = [name for name in names if any(verdict.status == "error" for verdict in verdicts[name].values())]
    report.check(f"methods with a failed verdict: {failed or 'none'}", not failed)

    print("| Method |", " | ".join(f"{subset}: calls | tokens" for subset in subsets), "|")
    for name in names:
        usages = [[verdicts[name][run.id].usage for run in runs] for runs in subsets.values()]
        cells = [f"{mean(u.calls for u in usage):.1f} | {mean(u.tokens for u in usage):,.0f}" for usage in usages]
        print(f"| `{name}` |", " | ".join(cells), "|")
    tokens = {name: sum(verdict.usage.tokens for verdict in verdicts[name].values()) for name in names}
    report.ratio("fused against all-at-once", tokens["fused"], tokens["all-at-once"], 1.2, unit="tokens")

    for subset, runs in subsets.items():
        kept = [run for run in runs if verdicts["cascade"][run.id].avoided]
        right = sum(verdicts["cascade"][run.id].step == run.label.step for run in kept)
        print(f"cascade, {subset}: {len(runs) - len(kept)} of {len(runs)} sent; {right} of the other {len(kept)} right")
    report.finish()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else ROOT.parent / "shared/data/who-and-when")
