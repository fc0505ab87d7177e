"""Damaging logs at random. `python -m tests.readers.mutation SECONDS [FOLDER...]` does so for as long as asked."""

import gzip
import json
import random
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from attribution.core import LogError, Run
from attribution.readers.detect import ReaderError
from tests.readers.logs import RUN, STEPS, parquet, read, run_json, tarred, zipped
from tests.support import ROOT, SAMPLES

ODD_VALUES = [None, True, 0, -1, 1.5, 10**30, 1e308, "", " ", "x", "\ud83d", "\x00", "[", "{}", "[1]", "9" * 5000]
ODD_VALUES += [
    [],
    [None],
    [[]],
    [1, "a"],
    [{}],
    {},
    {"": None},
    {"type": "text"},
    {"role": "user"},
    "0001-01-01T00:00:00+23:59",
]
ODD_BYTES = [b"\x00", b"\xff", b"\n", b"\r", b'"', b"'", b"\\", b"{", b"}", b"[", b"]", b",", b"(", b"\x1b[", b": "]


def seeds(*folders):
    """Every fixture and sample, and one file of each kind of container."""
    paths = (path for folder in (SAMPLES, ROOT / "tests/fixtures", *folders) for path in sorted(folder.rglob("*")))
    logs = {
        str(path): path.read_bytes() for path in paths if path.is_file() and path.suffix not in (".py", ".pyc", ".md")
    }
    labelled = {"question": "Q", "history": STEPS, "mistake_step": "1", "mistake_agent": "Counter"}
    pro = {
        "framework": "debate",
        "benchmark": "b",
        "task": {"query": "Q"},
        "ground_truth": {"agents": ["A"], "round": 0},
    }
    pro["trajectory"] = [{"kind": "round", "round": 0, "turns": [{"agent_id": "A", "output": "x"}]}]
    return {name.removeprefix(f"{ROOT}/"): data for name, data in logs.items()} | {
        "steps.csv": b'run,step,agent,text,time,tool\n1,0,A,"a\nb",2025-01-31,f\n1,1,B,c,2025-02-01,\n2,0,A,d,,\n',
        "steps.parquet": parquet(STEPS),
        "runs.parquet": parquet([RUN, RUN]),
        "repr.txt": repr(RUN).encode(),
        "run.json.gz": gzip.compress(run_json(), mtime=0),
        "runs.zip": zipped({"a.json": run_json(), "b/c.json": run_json()}),
        "runs.tar": tarred({"a.json": run_json(), "b/c.json": run_json()}).rstrip(b"\x00"),
        "tracertraj.json": json.dumps(labelled | {"history": [step | {"step": 1} for step in STEPS]}).encode(),
        "aegis.json": run_json(faulty_agents=[{"agent_name": "counter1", "error_type": "FM-1.1"}]),
        "rated.json": run_json(step_labels={"1": -1}, final_label=-1, query_index=0),
        "pro.json": json.dumps(pro).encode(),
    }


def mutate(data, rng):
    """Cut the file off, damage its bytes or lines, or keep its JSON valid and change what that holds."""
    kind, place = rng.randrange(8), rng.randrange(len(data) + 1)
    if kind > 3:
        with suppress(ValueError):
            values = [json.loads(line) for line in data.splitlines()] if b"}\n{" in data else [json.loads(data)]
            for _ in range(rng.choice([1, 1, 3, 10])):
                _change(values, rng)
            return "\n".join(map(json.dumps, values)).encode()
    if kind % 4 == 0:
        return data[:place]
    if kind % 4 == 1:
        return data[:place] + rng.choice(ODD_BYTES) + data[place + rng.randrange(3) :]
    if kind % 4 == 2:
        return data[:place] + data[rng.randrange(len(data) + 1) :]
    lines = data.splitlines(keepends=True) or [b""]
    lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))))
    return b"".join(lines)


def _change(value, rng):
    """Replace, remove or swap one value, at any depth."""
    places, waiting = [], [value]
    while waiting:
        container = waiting.pop()
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            waiting += [container[key]] if isinstance(container[key], dict | list) else []
    if places:
        (container, key), (other, other_key), kind = rng.choice(places), rng.choice(places), rng.randrange(4)
        if kind == 0:
            del container[key]
        else:
            container[key] = json.loads(json.dumps(other[other_key] if kind == 1 else rng.choice(ODD_VALUES)))


def check(data, name):
    """Reading gives runs that can be stored, or errors of our own that a reader meant to raise."""
    items = read(data, Path(name).name)
    assert items
    for item in items:
        if isinstance(item, ReaderError):
            raise item.__cause__
        if isinstance(item, Run):
            assert Run.model_validate_json(item.model_dump_json()).id == item.id
            assert all(span.start <= span.end <= len(step.text) for step in item.steps for span in step.spans)
        elif isinstance(item, LogError):
            assert "\n" not in item.cause


def main(seconds, *folders):
    logs, faults, tries, end = list(seeds(*map(Path, folders)).items()), set(), 0, time.time() + float(seconds)
    first = random.randrange(10**9)
    while time.time() < end:
        rng, tries = random.Random(first + tries), tries + 1
        name, data = rng.choice(logs)
        try:
            check(mutate(data, rng), name)
        except Exception as error:
            where = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)[-2:]]
            if str(where) not in faults:
                faults.add(str(where))
                print(f"{name}, seed {first + tries - 1}:", *traceback.format_exception(error, limit=-3), flush=True)
    print(f"{tries:,} damaged logs, {len(faults)} faults.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
