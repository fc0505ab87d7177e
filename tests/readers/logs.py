"""A small run, and ways to pack and read it."""

import io
import json
import tarfile
import zipfile
from dataclasses import replace

from attribution.core import LogError, Run, load_settings
from attribution.readers import Logs, ReadOptions, in_memory
from attribution.readers.read_inputs import Reader

STEPS = [
    {"speaker": "Planner", "message": "Zähle die Störche, “all” of them.\nThen stop."},
    {"speaker": "Counter", "message": 'There are 7; I wrote "seven", it\'s done.'},
    {"speaker": "Planner", "message": "Final answer: 7"},
]
RUN = {"task": "Count the storks", "steps": STEPS}
SAID = [(step["speaker"], step["message"]) for step in STEPS]


def run_json(task="Count the storks", **more):
    return json.dumps(RUN | {"task": task} | more).encode()


def said(run):
    return [(step.agent, step.text) for step in run.steps]


def read(data, name="log", **options):
    data = data.encode() if isinstance(data, str) else data
    file = replace(in_memory({"log": data})[0], source=name)
    reader = Reader(load_settings(), ReadOptions(**options))
    reader.expect([file])
    return list(reader.read(file))


def one_run(data, name="log", **options):
    [run] = read(data, name, **options)
    assert isinstance(run, Run), run
    return run


def refusal(data, name="log", **options):
    [error] = read(data, name, **options)
    assert isinstance(error, LogError)
    return str(error)


def opened(*paths, **options):
    """The runs under some paths, and the counts of the rest."""
    logs = Logs(paths, ReadOptions(**options))
    return [found.run for found in logs.read(load_settings())], logs.result


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def parquet(rows):
    import pyarrow
    import pyarrow.parquet

    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()
