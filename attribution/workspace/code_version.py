"""Hashes of the code that made what is stored, so that nobody has to remember to raise a version."""

import hashlib
from functools import cache
from pathlib import Path

_EVIDENCE = ("core", "evidence")
_METHODS = (*_EVIDENCE, "evaluation", "judges", "learning", "methods", "pipeline")
PACKAGES = (*_METHODS, "readers", "workspace")
"""Every package that has a bearing on what is stored."""


def of_evidence() -> str:
    """Of the code that finds a run's signals."""
    return of_packages(*_EVIDENCE)


def of_methods() -> str:
    """Of the code that makes a verdict from a trajectory."""
    return of_packages(*_METHODS)


def of_everything() -> str:
    return of_packages(*PACKAGES)


@cache
def of_packages(*packages: str) -> str:
    root, hashed = Path(__file__).resolve().parents[1], hashlib.sha256()
    for package in packages:
        files = sorted(root.glob(f"{package}/**/*.py"))
        if not files:  # leaving it out would let stale results pass as current
            raise FileNotFoundError(f"No source file to hash in {root / package}.")
        for path in files:
            hashed.update(path.read_bytes().replace(b"\r", b""))
    return hashed.hexdigest()[:16]
