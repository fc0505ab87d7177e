import json

import pytest

from attribution import load_runs


@pytest.fixture
def save(tmp_path):
    """Write text as it is, a list to a `.jsonl` file line by line, and anything else as JSON."""

    def write(content, name="log.json"):
        if not isinstance(content, str):
            content = "\n".join(map(json.dumps, content)) if name.endswith(".jsonl") else json.dumps(content)
        path = tmp_path / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")
        return path

    return write


@pytest.fixture
def read_all(save):
    return lambda content, name="log.json": list(load_runs(save(content, name)))


@pytest.fixture
def read(read_all):
    def read_one(content, name="log.json"):
        [run] = read_all(content, name)
        return run

    return read_one
