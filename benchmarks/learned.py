"""The speed of the methods that learn, on Who&When: `python -m benchmarks.learned [ranker] [networks] [embedding]`.

ranker: its CPU time against the heuristic's, each from a bare trajectory, over all 184 runs.
networks: `stepfinder` and `ascon`, with nothing embedded yet, against `all-at-once` on llama.cpp, on the
    Algorithm-Generated run of median size, as the server takes minutes. It has one thread, as in CI.
embedding: the default embedder against the ways that it could have been run. This part has no limit.
"""

import sys
import time
from functools import partial

from attribution import attribute
from attribution.learning import embeddings
from attribution.pipeline import Runner
from benchmarks.public_runs import read
from benchmarks.timing import Report, best_of


def ranker(report: Report) -> None:
    runner = Runner()

    def answer_all(method: str) -> None:
        for run in read("who-and-when"):
            runner.attribute(run, method)

    times = best_of(partial(answer_all, "ranker"), partial(answer_all, "heuristic"), rounds=3, clock=time.process_time)
    report.ratio("ranker against heuristic", *times, limit=2)


def networks(report: Report) -> None:
    from tests.judges import llama
    from tests.judges.runs import planted

    if not llama.find_server():
        sys.exit(llama.MISSING)
    by_size = sorted(read("who-and-when")[:126], key=lambda run: sum(len(step.content) for step in run.steps))
    first, runs = planted(2, 1), [by_size[len(by_size) // 2]]

    def seconds(method: str, **settings: object) -> float:
        attribute(first, method, max_calls=0, **settings)  # loads the libraries and weights
        embeddings.MEMORY_CACHE.clear()
        started = time.perf_counter()
        answered = sum(attribute(run, method, **settings).status == "ok" for run in runs)
        taken = (time.perf_counter() - started) / len(runs)
        report.check(f"{method} answers {answered} of {len(runs)} runs", answered == len(runs))
        return taken

    with llama.serve() as settings:
        base = seconds("all-at-once", context_tokens=8192, **settings)
    for method in ("stepfinder", "ascon"):
        report.ratio(f"{method} against all-at-once, a run", seconds(method), base, limit=0.2)


def embedding_choices(report: Report) -> None:
    texts = [embeddings.text_of(step)[:1100] for run in read("who-and-when")[::24] for step in run.steps][:96]
    default, batched = (embeddings.open_embedder(embeddings.DEFAULT) for _ in range(2))
    batched.batch = 8
    ways = {
        "quantised, one text a call (the default)": default,
        "quantised, batches of 8 by length": batched,
        "full precision, batches of 8 by length": embeddings.open_embedder("onnx:Xenova/all-MiniLM-L6-v2"),
    }
    times = best_of(*(partial(way, texts) for way in ways.values()), rounds=3, clock=time.process_time)
    for name, taken in zip(ways, times, strict=True):
        print(f"     {name}: {1000 * taken / len(texts):.1f} ms of CPU a step")


if __name__ == "__main__":
    parts = {"ranker": ranker, "networks": networks, "embedding": embedding_choices}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    results = Report()
    for part in sys.argv[1:] or parts:
        parts[part](results)
    results.finish()
