"""Vectors for texts, each worked out once."""

import hashlib
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from attribution.core import Step, clean
from attribution.learning.arrays import Floats
from attribution.learning.embedders import Embedder, open_embedder
from attribution.learning.errors import LearningError

_HEAD, _TAIL = 700, 400
"""The characters kept from each end of a long text, which is more than an ONNX embedder reads."""
_CHUNK = 64
_MOST_REMEMBERED = 50_000
_RETRY_SECONDS = 30

_lock = threading.Lock()
_embedders: dict[str, Embedder] = {}
_failures: dict[str, tuple[float, str]] = {}
REMEMBERED: dict[bytes, bytes] = {}
"""The vectors that this process has at hand."""


def text_of(step: Step) -> str:
    """What a step says and calls, without folded noise."""
    parts = [text for _, text, span in step.pieces() if span is None or span.kind != "noise"]
    return "\n".join([*parts, *map(str, step.tool_calls), step.error or ""]).strip() or step.text


def embed(texts: Sequence[str], embedder: str, home: Path | None) -> Floats:
    """One vector of length 1 for each text, and zeros for a blank one. With a `home`, they are kept there."""
    short = [_shortened(text) for text in texts]
    keys = {text: _key(embedder, text) for text in short if text}
    if not keys:  # only a real vector tells how wide the zeros have to be
        keys = {"-": _key(embedder, "-")}
    found = {key: vector for key in keys.values() if (vector := REMEMBERED.get(key))}
    found |= _stored(home, [key for key in keys.values() if key not in found])
    wanted = [text for text, key in keys.items() if key not in found]
    for start in range(0, len(wanted), _CHUNK):
        chunk = wanted[start : start + _CHUNK]
        vectors = _embedder(embedder)(chunk)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        made = {keys[text]: vector.astype("<f2").tobytes() for text, vector in zip(chunk, vectors, strict=True)}
        _store(home, made)
        found |= made
    if len(REMEMBERED) > _MOST_REMEMBERED:
        REMEMBERED.clear()
    REMEMBERED.update(found)
    blank = bytes(len(next(iter(found.values()))))
    if any(len(vector) != len(blank) for vector in found.values()):
        raise LearningError(f"{embedder} now gives vectors of another width. Delete {_file(home or Path())}.")
    joined = b"".join(found[keys[text]] if text else blank for text in short)
    return np.frombuffer(joined, "<f2").reshape(len(short), -1).astype(np.float32)


def _shortened(text: str) -> str:
    text = text.strip()
    return " ".join(clean(text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} {text[-_TAIL:]}").split())


def _key(embedder: str, text: str) -> bytes:
    return hashlib.sha256(f"{embedder}\n{text}".encode()).digest()[:16]


def _embedder(name: str) -> Embedder:
    """A failure is remembered for a while, so that a thousand runs do not each wait for a dead network."""
    with _lock:
        if name not in _embedders:
            until, message = _failures.get(name, (0.0, ""))
            if message and time.monotonic() < until:
                raise LearningError(message)
            try:
                _embedders[name] = open_embedder(name)
            except LearningError as error:
                _failures[name] = time.monotonic() + _RETRY_SECONDS, str(error)
                raise
        return _embedders[name]


# The file only saves time, so work goes on without it when it is locked, damaged or cannot be written.
def _stored(home: Path | None, keys: list[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    if home and keys and _file(home).exists():
        with suppress(sqlite3.Error, OSError), _opened(home) as cache:
            for key in keys:
                found.update(cache.execute("SELECT key, vector FROM vectors WHERE key = ?", (key,)))
    return found


def _store(home: Path | None, vectors: dict[bytes, bytes]) -> None:
    if home:
        with suppress(sqlite3.Error, OSError), _opened(home) as cache:
            cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())


def _file(home: Path) -> Path:
    return home / "embeddings.sqlite"


@contextmanager
def _opened(home: Path) -> Iterator[sqlite3.Connection]:
    home.mkdir(0o700, parents=True, exist_ok=True)
    if not _file(home).exists():
        _file(home).touch(0o600)
    with closing(sqlite3.connect(_file(home), timeout=2)) as cache, cache:
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
        yield cache
