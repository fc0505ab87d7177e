"""How well calls to a model are overlapped and reused, against a scripted server that takes 200 ms a reply."""

import tempfile
import time
from itertools import pairwise

from attribution import attribute
from attribution.core import load_settings
from attribution.pipeline import Job, Runner, run_methods
from attribution.readers import Logs
from attribution.workspace import Workspace
from benchmarks.timing import Report
from tests.judges.runs import planted
from tests.judges.server import ModelServer, prompt_of

METHODS = ["all-at-once", "step-by-step", "binary-search", "hybrid", "blade", "counterfactual"]


def step_by_step(server, report):
    run, window = planted(60, 40, padding=5), load_settings().concurrency
    attribute(planted(), "all-at-once", **server.chat)  # loads litellm
    results = {}
    for concurrency in (1, window):
        server.requests.clear()
        started = time.perf_counter()
        verdict = attribute(run, "step-by-step", concurrency=concurrency, **server.chat)
        results[concurrency] = time.perf_counter() - started, len(server.requests), verdict
    (slow, needed, one), (quick, made, other) = results.values()
    report.ratio(f"step-by-step, {window} calls at a time against one", quick, slow, 0.25)
    report.check(f"the same verdict, step {other.step}", one.step == other.step == 40 and one.ranking == other.ranking)
    report.check(f"{made - needed} extra calls, limit {window}", made - needed <= window)


def repeated_batch(server, report):
    runs, calls = [planted(12, 7, name="x" * n) for n in range(10)], []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for _ in range(2):
            server.requests.clear()
            runner = Runner(Workspace(home), load_settings(**server.chat))
            list(run_methods(Job(runner, METHODS), Logs(runs)))
            calls.append(len(server.requests))
    report.check(f"a batch makes {calls[0]} calls, and its repeat {calls[1]}", calls[0] > 0 == calls[1])


def prefixes(server, report):
    """The share of each prompt that begins like the one before, which is what a provider's prefix cache can reuse."""
    for method in ("step-by-step", "blade"):
        server.requests.clear()
        attribute(planted(40, 39, padding=25), method, concurrency=1, **server.chat)
        prompts = list(map(prompt_of, server.requests))
        shared = sum(
            next(i for i, (a, b) in enumerate(zip(*pair, strict=False)) if a != b) for pair in pairwise(prompts)
        )
        share = shared / sum(map(len, prompts[1:]))
        last = all(prompt.index("Question q") > prompt.index("</log>") for prompt in prompts)
        report.check(
            f"{method}: questions come last, and {share:.0%} of the text is a repeated prefix", last and share > 0.8
        )


if __name__ == "__main__":
    server, report = ModelServer(), Report()
    server.delay = 0.2
    for benchmark in (step_by_step, repeated_batch, prefixes):
        benchmark(server, report)
    report.finish()
