"""Input files: finding, opening and naming them, telling whether they have changed, and the limits on reading them."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from io import BytesIO
from pathlib import Path, PurePath
from typing import IO, Any

from pydantic import BaseModel

from attribution.core import LogError, Settings, digest

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".traj", ".eval"}
_TEXT_SUFFIXES = {"", ".txt", ".log", ".out", ".stdout", ".dat", ".csv", ".tsv", ".tab"}
_PACKED_SUFFIXES = {".zip", ".tar", ".tgz", ".parquet", ".pq", ".arrow", ".feather", ".pb", ".binpb", ".otlp"}
_COMPRESSED = re.compile(r"\.(gz|xz|bz2|zst)$")
_DOCUMENTS = re.compile(
    r"(readme|licen[cs]e|copying|copyright|notice|changelog|changes|news|authors|makefile|dockerfile)\b"
)
_FOLDERS_WITHOUT_LOGS = {"node_modules", "__pycache__", "site-packages", "__MACOSX"}

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class TooLargeError(LogError):
    """A file that is over the size limit and was not read, so it may or may not be a log."""


@dataclass(frozen=True)
class File:
    source: str
    """The name to show for it."""
    open: Opener
    named: bool = True
    """Given by the user, as opposed to found in a folder."""
    glob: Callable[[str], list["File"]] = lambda pattern: []
    """The other files that match a pattern, in or below this one's folder."""
    is_pipe: bool = False
    """A pipe, which can be read only once."""
    path: str | None = None
    """Absolute, for an ordinary file on disk. Such a `File` can be sent to another process."""

    @property
    def named_like_a_log(self) -> bool:
        return self._uncompressed.suffix in _JSON_SUFFIXES

    @property
    def _uncompressed(self) -> PurePath:
        return PurePath(_COMPRESSED.sub("", self.source.casefold()))

    @property
    def named_like_an_archive(self) -> bool:
        return self._uncompressed.suffix in (".zip", ".tar", ".tgz")

    def head(self) -> bytes:
        with suppress(OSError, LogError):
            if not self.is_pipe:
                with self.open() as stream:
                    return stream.read(512)
        return b""

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Open the file. An `OSError`, then or while reading, becomes a `LogError` that names the file."""
        with explain_errors(self.source, _describe_os_error, OSError), self.open() as stream:
            yield stream

    def read(self, settings: Settings) -> bytes:
        with explain_errors(self.source, lambda _: "is not a usable path.", ValueError), self.opened() as stream:
            size = bytes_left(stream)
            check_size(size, self.source, settings)
            parts = [stream.read(size)] if size else []  # in one piece, so that joining copies nothing
            while size <= max_bytes(settings) and (part := stream.read(1 << 20)):
                parts.append(part)
                size += len(part)
        check_size(size, self.source, settings)
        return b"".join(parts)

    def may_be_a_log(self) -> bool:
        """Whether to read a file found in a folder. Code and documents can quote a log, so text needs a log's name."""
        path = self._uncompressed
        if path.suffix in _JSON_SUFFIXES | _PACKED_SUFFIXES or path.match("opencode*.db"):
            return True
        if path.suffix in _TEXT_SUFFIXES or path.suffix[1:2].isdigit() or ".log" in path.suffixes:
            return not _DOCUMENTS.match(path.name)
        return self.head().lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n")[:1] in (b"{", b"[")


@dataclass(frozen=True)
class ReadOptions:
    """How the user wants logs read."""

    input_format: str | None = None
    """The one format to try, in place of detection."""
    labels: str | Path | File | None = None
    """A file that gives runs their labels."""
    system: str | None = None
    """The name of the agent system that produced the runs."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """For tables, the column that holds each field. An empty name says that none does."""
    outcomes: str | Path | File | None = None
    """A table or JUnit XML file that says which runs passed."""
    experiment: str | None = None
    """The name of the version of the system that ran."""


class SideFileStamp(BaseModel, frozen=True):
    """The state of the files that a format looked for beside a log, such as subagents' logs."""

    path: str
    pattern: str
    stamp: str

    def files(self) -> list[File]:
        return on_disk(Path(self.path)).glob(self.pattern)


class FileRecord(BaseModel):
    """The result of reading a file, kept so that the file need not be read again until it changes."""

    stamp: str = ""
    """A hash of the file's status and of the options that it was read with."""
    labels: str = ""
    """The stamp of the labels files."""
    side_files: list[SideFileStamp] = []
    runs: list[str] = []
    """Their ids, or their keys once they are stored."""
    left_out: int = 0
    skipped: int = 0
    not_logs: list[str] = []
    problems: list[str] = []

    def is_current(self, stamp: str) -> bool:
        unchanged = (stamp_of(side.files()) == side.stamp for side in self.side_files)
        return stamp == self.stamp and all(unchanged)


def find_files(path: str | Path) -> list[File | Path | LogError]:
    """A folder is searched to any depth, in natural order (2 before 10), leaving hidden entries out.

    A folder that `datasets` saved is not searched but listed itself.
    """
    if str(path) == "-":
        return [File("standard input", lambda: nullcontext(sys.stdin.buffer), is_pipe=True)]
    root = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return [on_disk(root)]
    found: list[File | Path | LogError] = []
    errors: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=errors.append):
        if "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= set(names):
            found.append(Path(folder))
            folders.clear()
            continue
        folders[:] = sorted(filter(_is_searched, folders), key=_natural)
        found += [on_disk(Path(folder, name), named=False) for name in sorted(names, key=_natural) if name[0] != "."]
    found += [LogError(error.filename, _describe_os_error(error)) for error in errors]
    return found or [LogError(str(path), "is an empty folder. Give a log file, or a folder that holds some.")]


def paths_under(path: str) -> Iterator[str]:
    """The files that `find_files` would look at, much more quickly and in any order."""
    yield path
    for folder, folders, names in os.walk(path):
        folders[:] = filter(_is_searched, folders)
        yield from (f"{folder}{os.sep}{name}" for name in names if name[0] != ".")


def on_disk(path: Path, named: bool = True) -> File:
    full = str(path.absolute())
    ordinary = os.path.isfile(full)  # noqa: PTH113 (Path.is_file raises for a name that is too long)
    glob = partial(_glob_on_disk, str(path), full)
    opener: Opener = partial(open, full, "rb")  # type: ignore[assignment]
    return File(str(path), opener, named, glob, not ordinary, full if ordinary else None)


def as_file(path: str | Path | File) -> File:
    return path if isinstance(path, File) else on_disk(Path(os.path.expanduser(path)))  # noqa: PTH111


def in_memory(contents: Mapping[str, bytes], named: bool = True) -> list[File]:
    """Files that were uploaded or pasted, by name. Names may have folders."""
    return virtual_folder({name: partial(BytesIO, data) for name, data in contents.items()}, "", named)


def virtual_folder(openers: Mapping[str, Opener], prefix: str, named: bool) -> list[File]:
    """Files that are not on disk, sorted as in a folder, and each able to find the others beside it."""
    files: dict[tuple[str, ...], File] = {}

    def glob(own: tuple[str, ...], pattern: str) -> list[File]:
        depth, wanted = len(own) - 1, PurePath(pattern).parts
        others = (parts for parts in files if parts != own and parts[:depth] == own[:depth])
        return [files[parts] for parts in others if _matches(parts[depth:], wanted)]

    for name, opener in openers.items():
        parts = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))
        if named or all(map(_is_searched, parts)):
            files[parts] = File(prefix + "/".join(parts), opener, named, partial(glob, parts))
    files = dict(sorted(files.items(), key=lambda item: (list(map(_natural, item[0][:-1])), _natural(item[1].source))))
    return list(files.values())


def samples_folder() -> Path:
    """The sample logs: inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return next(folder for folder in (package / "sample_logs", package.parent / "sample_logs") if folder.is_dir())


def full_path(source: str) -> str:
    """The absolute path of a file or folder, or the name itself if nothing on disk has it."""
    path = os.path.expanduser(source)  # noqa: PTH111
    return os.path.realpath(path) if os.path.exists(path) else source  # noqa: PTH110


def normalize_path(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")


def path_tails(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    parts = normalize_path(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def path_names(source: str) -> list[str]:
    """The names by which a row can refer to a file: its path, each tail of that, and its name without the extension."""
    tails = path_tails(os.path.abspath(source))  # noqa: PTH100 (links must stay as the user wrote them)
    name, mark, number = tails[-1].partition("#")
    return [normalize_path(source), *tails, PurePath(name).stem + mark + number]


def file_status(path: str) -> tuple[int, int, int] | None:
    """Changes whenever a file is written or replaced, even if its size and date are put back."""
    try:
        found = os.stat(path)  # noqa: PTH116 (making a Path takes longer than the call)
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def stamp_of(files: Iterable[File], *more: object) -> str:
    return digest([(file.path, file.path and file_status(file.path)) for file in files], more)


def max_bytes(settings: Settings) -> int:
    return int(settings.max_file_mb * 1e6)


def check_size(size: int, source: str, settings: Settings, unpacked: bool = False) -> None:
    if size > max_bytes(settings):
        limit = f"{settings.max_file_mb:g} MB{' once unpacked' if unpacked else ''}"
        raise TooLargeError(source, f"is larger than the limit of {limit}. Split it, or raise MISSTEP_MAX_FILE_MB.")


def check_length(steps: int, source: str, settings: Settings) -> None:
    if steps > settings.max_steps:
        limit = f"{settings.max_steps:,}"
        raise LogError(source, f"has {steps:,} steps, over the limit of {limit}. Raise MISSTEP_MAX_STEPS to read it.")


def check_nesting(value: Any, source: str, settings: Settings) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(settings.max_nesting):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is not str and isinstance(child, (dict, list))  # the first test is the quicker
        ]
        if not level:
            return
    raise nesting_error(source, settings)


def nesting_error(source: str, settings: Settings) -> LogError:
    limit = settings.max_nesting
    return LogError(source, f"is nested more than {limit} levels deep. Raise MISSTEP_MAX_NESTING to read it.")


@contextmanager
def explain_errors(source: str, describe: Callable[[Any], str], *kinds: type[Exception]) -> Iterator[None]:
    """Turn errors of these kinds into a `LogError`, whose cause `describe` writes."""
    try:
        yield
    except LogError:
        raise
    except kinds as error:
        raise LogError(source, describe(error)) from None


def bytes_left(stream: IO[bytes]) -> int:
    """Zero for a stream that cannot tell, such as a pipe."""
    try:
        here, end = stream.tell(), stream.seek(0, os.SEEK_END)
        stream.seek(here)
    except OSError:
        return 0
    return max(end - here, 0)


def _natural(name: str) -> list[str]:
    """A sort key that puts 2 before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]


def _is_searched(name: str) -> bool:
    return name[0] != "." and name not in _FOLDERS_WITHOUT_LOGS


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if pattern[:1] == ("**",):
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    if not parts or not pattern:
        return parts == pattern
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _glob_on_disk(source: str, full: str, pattern: str) -> list[File]:
    with suppress(OSError, ValueError, NotImplementedError, RuntimeError):
        file = Path(full)
        folder, shown = file.parent.resolve(), Path(source).parent
        parts = PurePath(pattern).parts
        paths = file.parent.glob(pattern) if parts and ".." not in parts else []
        inside = [path for path in paths if path != file and path.is_file() and path.resolve().is_relative_to(folder)]
        inside.sort(key=lambda path: _natural(str(path)))
        return [replace(on_disk(one, named=False), source=str(shown / one.relative_to(file.parent))) for one in inside]
    return []


def _describe_os_error(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "does not exist. Check the path."
    return f"cannot be opened ({error.strerror}). Check the path and its permissions."
