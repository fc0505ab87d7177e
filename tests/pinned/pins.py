"""The pinned values in expected/, and the logs that they are taken from.

Users' links, corrections, trained models and paid answers depend on these values, so an entry is never rewritten.
The tests here use only what `attribution` exports, the command and the SQLite file.
"""

import hashlib
import json
from pathlib import Path

import pytest

from tests.support import ROOT, SAMPLES

HERE = Path(__file__).parent
LOGS = [
    path.relative_to(ROOT).as_posix()
    for folder in (SAMPLES, ROOT / "tests" / "fixtures" / "logs", HERE / "logs")
    for path in sorted(folder.rglob("[!.]*"))
    if path.is_file() and path.name != "README.md"
]


def hash_of(value):
    """The order of keys counts, as it does for a model that reads a schema."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def entries(table):
    return json.loads((HERE / "expected" / f"{table}.json").read_text("utf-8"))


def pinned(table, name):
    found = entries(table)
    if name not in found:
        pytest.fail(f"expected/{table}.json has no entry for {name!r}. Add it: python -m tests.pinned", pytrace=False)
    return found[name]


def add_missing(table, names, compute):
    """Append an entry, on a line of its own, for each name that has none."""
    found = entries(table)
    for name in names:
        if name not in found:
            found[name] = compute(name)
            print(f"{table}.json: added {name}")
    lines = [f"{json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in found.items()]
    (HERE / "expected" / f"{table}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
