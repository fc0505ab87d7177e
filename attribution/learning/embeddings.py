"""Turning texts into vectors, with an ONNX model on this machine or a hosted one, and caching the vectors."""

import hashlib
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attribution.core import Step, UsageError, clean, one_line
from attribution.learning.model import LearningError

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Embedder = Callable[[Sequence[str]], Floats]

DEFAULT = "all-MiniLM-L6-v2"
_REPOSITORY, _REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
_WEIGHTS = "onnx/model_quantized.onnx"
_HEAD_TOKENS, _TAIL_TOKENS = 80, 48
_MAX_TOKENS = _HEAD_TOKENS + _TAIL_TOKENS
"""The length that MiniLM was trained on. A longer text keeps its start and its end, where the conclusion is."""

_HEAD_CHARACTERS, _TAIL_CHARACTERS = 700, 400
"""The characters kept from each end of a long text, which is more than an ONNX embedder reads."""
_CHUNK = 64
_MAX_IN_MEMORY = 50_000
_RETRY_SECONDS = 30
_CACHE_FILE = "embeddings.sqlite"

_lock = threading.Lock()
_embedders: dict[str, Embedder] = {}
_failures: dict[str, tuple[float, str]] = {}
MEMORY_CACHE: dict[bytes, bytes] = {}
"""This process's cache of vectors."""


def embed(texts: Sequence[str], embedder: str, home: Path | None) -> Floats:
    """One vector of length 1 for each text, and zeros for a blank one. With a `home`, they are cached there."""
    short = [_shortened(text) for text in texts]
    filled = [text for text in short if text] or ["-"]  # only a real vector tells how wide the zeros have to be
    keys = {text: hashlib.sha256(f"{embedder}\n{text}".encode()).digest()[:16] for text in filled}
    found = {key: vector for key in keys.values() if (vector := MEMORY_CACHE.get(key))}
    found |= _read_cache(home, [key for key in keys.values() if key not in found])
    missing = [text for text, key in keys.items() if key not in found]
    for start in range(0, len(missing), _CHUNK):
        chunk = missing[start : start + _CHUNK]
        vectors = _shared_embedder(embedder)(chunk)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        new = {keys[text]: vector.astype("<f2").tobytes() for text, vector in zip(chunk, vectors, strict=True)}
        _write_cache(home, new)
        found |= new
    if len(MEMORY_CACHE) > _MAX_IN_MEMORY:
        MEMORY_CACHE.clear()
    MEMORY_CACHE.update(found)
    blank = bytes(len(next(iter(found.values()))))
    if any(len(vector) != len(blank) for vector in found.values()):
        raise LearningError(f"{embedder} now gives vectors of another width. Delete {Path(home or '', _CACHE_FILE)}.")
    joined = b"".join(found[keys[text]] if text else blank for text in short)
    return np.frombuffer(joined, "<f2").reshape(len(short), -1).astype(np.float32)


def text_of(step: Step) -> str:
    """What a step says and calls, without folded noise."""
    parts = [text for _, text, span in step.pieces() if span is None or span.kind != "noise"]
    return "\n".join([*parts, *map(str, step.tool_calls), step.error or ""]).strip() or step.text


def open_embedder(name: str) -> Embedder:
    """`name` is the default's, `onnx:FOLDER`, `onnx:OWNER/REPOSITORY` or `litellm:MODEL`."""
    kind, _, location = name.partition(":")
    if name == DEFAULT:
        files = _download(_REPOSITORY, _WEIGHTS, _REVISION, " (23 MB)")
        # Quantised layers take their scale from the whole batch, so a text would get a vector that depends on its
        # neighbours. One text a call is exact, and about as quick.
        return _Onnx(*files, batch=1)
    if kind == "onnx" and location:
        files = _in_folder(Path(location)) if _is_path(location) else _download(location, "onnx/model.onnx")
        return _Onnx(*files, batch=8)
    if kind == "litellm" and location:
        from attribution.judges import client

        return lambda texts: np.array(client.embed(location, texts), np.float32)
    raise UsageError(f"{name!r} names no embedder. Give onnx:FOLDER, onnx:OWNER/REPOSITORY or litellm:MODEL.")


def default_is_downloaded() -> bool:
    return _downloaded(_REPOSITORY, _WEIGHTS, _REVISION) is not None


def full_name(name: str) -> str:
    """The name under which a model can find its embedder again from any folder."""
    kind, _, path = name.partition(":")
    return f"onnx:{Path(path).expanduser().resolve()}" if kind == "onnx" and path and _is_path(path) else name


def _shortened(text: str) -> str:
    text = text.strip()
    if len(text) > _HEAD_CHARACTERS + _TAIL_CHARACTERS:
        text = f"{text[:_HEAD_CHARACTERS]} {text[-_TAIL_CHARACTERS:]}"
    return " ".join(clean(text).split())


def _shared_embedder(name: str) -> Embedder:
    """Opens it once. A failure is cached for a while, so that many runs do not each wait for a dead network."""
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


class _Onnx:
    def __init__(self, weights: Path, vocabulary: Path, batch: int) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its official builds report to Microsoft
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # texts run in parallel, which scales better than threads within one
        options.log_severity_level = 4
        try:
            self.session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
            self.tokenizer = Tokenizer.from_file(str(vocabulary))
        except Exception as error:  # neither library has a base class for its errors
            cause = one_line(str(error), 160)
            raise LearningError(f"The embedder {weights} cannot be loaded ({cause}). Download it again.") from None
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.weights, self.batch = weights, batch

    def __call__(self, texts: Sequence[str]) -> Floats:
        tokens = [self.tokenizer.encode(text).ids for text in texts]
        tokens = [ids if len(ids) <= _MAX_TOKENS else ids[:_HEAD_TOKENS] + ids[-_TAIL_TOKENS:] for ids in tokens]
        order = sorted(range(len(tokens)), key=lambda index: -len(tokens[index]))
        batches = [[tokens[i] for i in order[start : start + self.batch]] for start in range(0, len(order), self.batch)]
        with ThreadPoolExecutor(_cores()) as pool:
            vectors: Floats = np.concatenate(list(pool.map(self._run, batches)))
        return vectors[np.argsort(order)]

    def _run(self, batch: list[list[int]]) -> Floats:
        ids = np.zeros((len(batch), max(1, len(batch[0]))), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        try:
            inputs = {wanted.name: arrays[wanted.name] for wanted in self.session.get_inputs()}
            states: Floats = self.session.run(None, inputs)[0]
        except Exception as error:
            raise LearningError(
                f"{self.weights} does not run as a text embedder ({one_line(str(error), 160)}). "
                "Name a model that takes input_ids and attention_mask."
            ) from None
        if states.ndim == 3:
            states = (states * mask[..., None]).sum(1) / np.maximum(1, mask.sum(1, keepdims=True))
        return states.astype(np.float32)


def _cores() -> int:
    """How many threads to use. A worker process has OMP_NUM_THREADS=1, and gets one."""
    if os.getenv("OMP_NUM_THREADS") == "1":
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8)


def _is_path(location: str) -> bool:
    return location.startswith((".", "~")) or Path(location).is_absolute() or os.path.lexists(location)


def _in_folder(folder: Path) -> tuple[Path, Path]:
    weights = next((path for path in (folder / "model.onnx", folder / "onnx/model.onnx") if path.is_file()), None)
    if weights is None or not (folder / "tokenizer.json").is_file():
        raise LearningError(f"{folder} holds no embedder. Put model.onnx and tokenizer.json there.")
    return weights, folder / "tokenizer.json"


def _downloaded(repository: str, weights: str, revision: str | None) -> list[str] | None:
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(repository, name, revision=revision) for name in (weights, "tokenizer.json"))
    paths = [path for path in found if isinstance(path, str)]
    return paths if len(paths) == 2 else None


def _download(repository: str, weights: str, revision: str | None = None, size: str = "") -> tuple[Path, Path]:
    """Files that are already in the Hugging Face cache cost no request."""
    from huggingface_hub import hf_hub_download

    try:
        paths = _downloaded(repository, weights, revision)
        if not paths:
            print(f"Downloading the embedder {repository}{size} from Hugging Face, once.", file=sys.stderr)
            paths = [hf_hub_download(repository, name, revision=revision) for name in (weights, "tokenizer.json")]
    except Exception as error:  # the client raises its own errors, and those of the network and the disk
        raise LearningError(
            f"The embedder {repository} cannot be downloaded ({one_line(str(error), 120)}). Check the name and the "
            "connection, set HF_ENDPOINT to a mirror, or copy the Hugging Face cache from a machine that has it. "
            "The ranker needs no download."
        ) from None
    return Path(str(paths[0])), Path(str(paths[1]))


# The file only saves time, so work goes on without it when it is locked, damaged or cannot be written.
def _read_cache(home: Path | None, keys: list[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    if home and keys and (home / _CACHE_FILE).exists():
        with suppress(sqlite3.Error, OSError), _open_cache(home) as cache:
            for key in keys:
                found.update(cache.execute("SELECT key, vector FROM vectors WHERE key = ?", (key,)))
    return found


def _write_cache(home: Path | None, vectors: dict[bytes, bytes]) -> None:
    if home:
        with suppress(sqlite3.Error, OSError), _open_cache(home) as cache:
            cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())


@contextmanager
def _open_cache(home: Path) -> Iterator[sqlite3.Connection]:
    home.mkdir(0o700, parents=True, exist_ok=True)
    if not (home / _CACHE_FILE).exists():
        (home / _CACHE_FILE).touch(0o600)
    with closing(sqlite3.connect(home / _CACHE_FILE, timeout=2)) as cache, cache:
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
        yield cache
