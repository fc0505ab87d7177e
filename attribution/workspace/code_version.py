"""Hashes of the code that made what is stored, so that nobody has to remember to raise a version."""

import hashlib
from functools import cache
from pathlib import Path


def of_evidence() -> str:
    return _hash("core", "evidence")


def of_methods() -> str:
    return _hash("evidence", "judges", "learning", "methods")


def of_everything() -> str:
    return _hash("core", "readers", "evidence", "evaluation", "judges", "learning", "methods", "workspace", "pipeline")


@cache
def _hash(*packages: str) -> str:
    root = Path(__file__).resolve().parents[1]
    files = sorted(path for package in packages for path in root.glob(f"{package}/**/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes().replace(b"\r", b"") for path in files)).hexdigest()[:16]
