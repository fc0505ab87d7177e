"""Damaging logs at random. `python -m tests.readers.mutation SECONDS [FOLDER...]` does so for as long as asked."""

import gzip
import json
import random
import sqlite3
import sys
import time
import traceback
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path

from attribution.core import Run, load_settings
from attribution.readers import Logs, in_memory
from attribution.readers.detect import ReaderError
from tests.readers.coding_agents import test_opencode
from tests.readers.logs import RUN, STEPS, parquet, run_json, tarred, write_files, zipped
from tests.readers.traces import test_otlp_binary, test_scores
from tests.support import ROOT, SAMPLES

FIXTURES = ROOT / "tests" / "fixtures"
ODD_VALUES = [None, True, 0, -1, 1.5, 10**30, 1e308, "", " ", "x", "\ud83d", "\x00", "[", "{}", "[1]", "9" * 5000]
ODD_VALUES += [[], [None], [[]], [1, "a"], [{}], {}, {"": None}, {"type": "text"}, {"role": "user"}]
ODD_VALUES += ["0001-01-01T00:00:00+23:59", ".", "..", "/"]
ODD_BYTES = [b"\x00", b"\xff", b"\n", b"\r", b'"', b"'", b"\\", b"{", b"}", b"[", b"]", b",", b"(", b"\x1b[", b": "]


def seeds(*folders):
    """Files by name for every fixture and sample, and for each kind of container. A session's files stay together."""
    inputs = [*(FIXTURES / "faults").iterdir(), *(FIXTURES / "sessions").iterdir()]
    inputs += [path for folder in (SAMPLES, FIXTURES / "logs", *folders) for path in folder.rglob("*.*")]
    found = {str(path).removeprefix(f"{ROOT}/"): _files(path) for path in sorted(inputs) if path.suffix != ".md"}
    return found | {name: {name: data} for name, data in _made_logs().items()}


def _files(path):
    if path.is_file():
        return {path.name: path.read_bytes()}
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def _made_logs():
    labelled = {"question": "Q", "history": STEPS, "mistake_step": "1", "mistake_agent": "Counter"}
    pro = {
        "framework": "debate",
        "benchmark": "b",
        "task": {"query": "Q"},
        "ground_truth": {"agents": ["A"], "round": 0},
    }
    pro["trajectory"] = [{"kind": "round", "round": 0, "turns": [{"agent_id": "A", "output": "x"}]}]
    scored = test_scores.FAILED | {f"{name}, broken": export for name, export in test_scores.BROKEN.items()}
    return {
        **{f"{name}.json": json.dumps(export).encode() for name, export in scored.items()},
        **{f"{name}.binpb": data for name, data in test_otlp_binary.FORMS.items()},
        "opencode.db": _opencode_database(),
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


def _opencode_database():
    with closing(sqlite3.connect(":memory:")) as database:
        test_opencode.fill(database, test_opencode.PARENT, test_opencode.CHILD)
        return database.serialize()


def mutate(data, rng):
    """Cut the file off, damage its bytes or lines, or keep its JSON valid and change what that holds."""
    kind, place = rng.randrange(12), rng.randrange(len(data) + 1)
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
    """Drop, empty, repeat, move, shuffle or replace one value, at any depth."""
    places, waiting = [], [value]
    while waiting:
        container = waiting.pop()
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            waiting += [container[key]] if isinstance(container[key], dict | list) else []
    if not places:
        return
    (container, key), (other, other_key), kind = rng.choice(places), rng.choice(places), rng.randrange(8)
    old = container[key]
    if kind == 0:
        del container[key]
    elif kind == 1:
        container[key] = type(old)()
    elif kind == 2 and isinstance(container, list):
        container.insert(rng.randrange(len(container) + 1), deepcopy(old))
    elif kind == 3 and isinstance(old, list):
        rng.shuffle(old)
    elif kind <= 3:
        container[key] = rng.choice([[old], {"value": old}, json.dumps(old)])
    else:
        container[key] = deepcopy(other[other_key] if kind == 4 else rng.choice(ODD_VALUES))


def damage(files, rng):
    """The files, with one of them changed or, if there are several, perhaps lost."""
    name = rng.choice(sorted(files))
    if len(files) > 1 and rng.random() < 0.05:
        return {other: data for other, data in files.items() if other != name}
    return files | {name: mutate(files[name], rng)}


def check(files, folder=None):
    """Reading gives runs that can be stored, or errors of our own that a reader meant to raise and that name a file.

    The files are read from memory, or else saved in `folder`, where a log's own text may end up in a path.
    """
    errors = []
    logs = Logs([write_files(folder, files)] if folder else in_memory(files), on_error=errors.append)
    runs = [found.run for found in logs.read(load_settings())]
    assert runs or errors or logs.result.skipped
    for run in runs:
        assert Run.model_validate_json(run.model_dump_json()).id == run.id
        assert all(span.start <= span.end <= len(step.text) for step in run.steps for span in step.spans)
    for error in errors:
        if isinstance(error, ReaderError):
            raise error.__cause__
        assert any(name in error.source for name in files)
        assert "\n" not in error.cause
    return runs


def main(seconds, *folders):
    logs, faults, tries, end = list(seeds(*map(Path, folders)).items()), set(), 0, time.time() + float(seconds)
    first = random.randrange(10**9)
    while time.time() < end:
        rng, tries = random.Random(first + tries), tries + 1
        name, files = rng.choice(logs)
        try:
            check(damage(files, rng))
        except Exception as error:
            where = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)[-2:]]
            if str(where) not in faults:
                faults.add(str(where))
                print(f"{name}, seed {first + tries - 1}:", *traceback.format_exception(error, limit=-3), flush=True)
    print(f"{tries:,} damaged logs, {len(faults)} faults.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
