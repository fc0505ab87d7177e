"""Files and folders to runs."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from attribution.core import LogError, NotALogError, Run, Settings
from attribution.readers.decode import decode, is_json, parse_json
from attribution.readers.detect import read_document
from attribution.readers.document import Document

Beside = Callable[[str], list[Document]]

_LOG_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_FOLDERS_WITHOUT_LOGS = {"node_modules", "__pycache__", "site-packages"}


@dataclass(frozen=True)
class Skipped:
    """A file in a folder that is plainly not a log. Only one that is named like a log has a cause."""

    source: str
    cause: str | None = None


@dataclass(frozen=True)
class File:
    path: Path
    named: bool
    """Given by the user, as opposed to found in a folder."""


def samples_folder() -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return next(folder for folder in (package / "sample_logs", package.parent / "sample_logs") if folder.is_dir())


def read_paths(paths: Iterable[str | Path], settings: Settings) -> Iterator[Run | LogError | Skipped]:
    """Yield every run under these paths. A file that cannot be read is yielded as an error, and the rest go on."""
    for path in paths:
        for file in find_files(path):
            yield from read_file(file, settings)


def find_files(path: str | Path) -> list[File | LogError]:
    """A folder is searched to any depth, in natural order (2 before 10), leaving hidden entries out."""
    root = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if str(path) == "-" or not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return [File(root, named=True)]
    found: list[File | LogError] = []
    refused: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=refused.append):
        folders[:] = sorted((f for f in folders if f[0] != "." and f not in _FOLDERS_WITHOUT_LOGS), key=_natural)
        found += [File(Path(folder, name), named=False) for name in sorted(names, key=_natural) if name[0] != "."]
    found += [_unopened(error.filename, error) for error in refused]
    return found or [LogError(str(path), "is an empty folder. Give a log file, or a folder that holds some.")]


def read_file(file: File | LogError, settings: Settings) -> Iterator[Run | LogError | Skipped]:
    if isinstance(file, LogError):
        yield file
        return
    source = "standard input" if str(file.path) == "-" else str(file.path)
    try:
        if not file.named and not _may_be_a_log(file.path):
            yield Skipped(source)
            return
        data = _contents(file.path, settings)
    except OSError as error:
        yield _unopened(source, error)
    except LogError as error:
        yield error
    else:
        yield from (read_bytes if file.named else read_found)(
            data, source, settings, partial(_beside, file.path, settings)
        )


def read_found(
    data: bytes, source: str, settings: Settings, beside: Beside = lambda pattern: []
) -> Iterator[Run | LogError | Skipped]:
    """Read a file that came with a folder: if it holds something else than a log, that is no error."""
    named_like_a_log = Path(source).suffix.casefold() in _LOG_SUFFIXES
    for item in read_bytes(data, source, settings, beside):
        if not isinstance(item, LogError) or item.source != source:
            yield item
        elif isinstance(item, NotALogError):
            yield Skipped(source, item.cause if named_like_a_log else None)
        else:
            yield item if named_like_a_log or _starts_like_json(data) else Skipped(source)


def read_bytes(
    data: bytes, source: str, settings: Settings, beside: Beside = lambda pattern: []
) -> Iterator[Run | LogError]:
    """Read a file's contents. `source` is the name to show for it."""
    try:
        document, warnings = _document(data, source, settings, beside)
    except LogError as error:
        yield error
    else:
        yield from read_document(document, hashlib.sha256(data).hexdigest()[:24], warnings)


def _document(data: bytes, source: str, settings: Settings, beside: Beside) -> tuple[Document, list[str]]:
    _check_size(len(data), source, settings)
    text = decode(data, source)
    if not is_json(text):
        return Document(None, source, settings, text.replace("\r\n", "\n"), beside), []
    parsed = parse_json(text, source, settings)
    return Document(parsed.value, source, settings, beside=beside), parsed.warnings


def _beside(file: Path, settings: Settings, pattern: str) -> list[Document]:
    documents = []
    with suppress(OSError, ValueError, NotImplementedError):
        for path in sorted(file.parent.glob(pattern), key=lambda path: _natural(str(path))):
            if path != file and path.is_file() and path.resolve().is_relative_to(file.parent.resolve()):
                with suppress(OSError, LogError):
                    documents.append(
                        _document(_contents(path, settings), str(path), settings, partial(_beside, path, settings))[0]
                    )
    return documents


def _contents(path: Path, settings: Settings) -> bytes:
    most = int(settings.max_file_mb * 1e6) + 1  # a pipe or device tells no size in advance
    if str(path) == "-":
        return sys.stdin.buffer.read(most)
    _check_size(path.stat().st_size, str(path), settings)
    with path.open("rb") as stream:
        return stream.read() if path.is_file() else stream.read(most)


def _may_be_a_log(path: Path) -> bool:
    if not path.is_file():  # a pipe would block, and a broken link leads nowhere
        return False
    with path.open("rb") as stream:
        return path.suffix.casefold() in {*_LOG_SUFFIXES, ".log", ".txt"} or _starts_like_json(stream.read(256))


def _starts_like_json(data: bytes) -> bool:
    return data[:256].lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n")[:1] in (b"{", b"[")


def _check_size(size: int, source: str, settings: Settings) -> None:
    if size > settings.max_file_mb * 1e6:
        limit = f"{settings.max_file_mb:g} MB"
        raise LogError(source, f"is larger than the limit of {limit}. Split it, or raise MISSTEP_MAX_FILE_MB.")


def _unopened(source: str, error: OSError) -> LogError:
    if isinstance(error, FileNotFoundError):
        return LogError(source, "does not exist. Check the path.")
    return LogError(source, f"cannot be opened ({error.strerror}). Check the path and its permissions.")


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]
