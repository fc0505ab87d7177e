"""Hashes of the code that made what is stored, so that nobody has to remember to raise a version."""

import hashlib
from functools import cache, partial
from pathlib import Path

_EVIDENCE = ("core", "evidence")
_METHODS = (*_EVIDENCE, "evaluation", "judges", "learning", "methods", "pipeline")
PACKAGES = (*_METHODS, "readers", "workspace")
"""Every package that has a bearing on what is stored."""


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


of_evidence = partial(of_packages, *_EVIDENCE)
"""The hash of the code that finds a run's signals."""
of_methods = partial(of_packages, *_METHODS)
"""The hash of the code that makes a verdict from a trajectory."""
of_everything = partial(of_packages, *PACKAGES)
