"""The folder in which a coding agent keeps its sessions, among its settings, credentials, history and caches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PurePath

from attribution.core import LogError, Settings
from attribution.readers.archives import UnpackLimits, decompress
from attribution.readers.input_files import File

_START = 4096
_COMPRESSED_START = 160 << 10
"""zstd gives nothing until it has a whole block, which is up to 128 KiB."""


def first_bytes(file: File) -> bytes:
    """Enough of a session's file to tell whose subagent it is."""
    if not file.is_pipe:
        with suppress(LogError), file.opened() as stream:
            if file.source.endswith((".json", ".jsonl")):
                return stream.read(_START)
            limits = UnpackLimits(file.source, Settings())
            return decompress(stream.read(_COMPRESSED_START), file.source, limits)[0][:_START]
    return b""


def files_at(paths: Set[PurePath], places: Set[PurePath]) -> Iterator[PurePath]:
    """The paths that are one of these places, or lie below one."""
    return (path for path in paths if path in places or not places.isdisjoint(path.parents)) if places else iter(())


def entries(paths: Iterable[PurePath], folders: Collection[PurePath], *patterns: str) -> Iterator[PurePath]:
    """The paths that are, or lie in, an entry of one of these folders whose name matches a pattern."""
    prefixes = {folder.parts for folder in folders}
    depths = {len(prefix) for prefix in prefixes}
    for path in paths if prefixes else ():
        parts = path.parts
        names = (parts[depth] for depth in depths if depth < len(parts) and parts[:depth] in prefixes)
        if any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
            yield path


def other_files(
    paths: Collection[PurePath], homes: Collection[PurePath], name: str, sessions: Collection[str], *known: str
) -> set[PurePath]:
    """The files of a tool's own folders that are not in one of the entries called `sessions`.

    A folder that does not have the tool's `name` may hold the user's other logs, so there only `known` entries count.
    """
    own = [home for home in homes if home.name == name]
    return {*entries(paths, own, "*"), *entries(paths, homes, *known)} - set(entries(paths, homes, *sessions))


def descendants(children: Mapping[PurePath, list[PurePath]]) -> dict[PurePath, list[PurePath]]:
    """For each file that has children and is nobody's child, every file below it, the nearest first."""
    nested = {path for paths in children.values() for path in paths}
    owned = {path: list(paths) for path, paths in children.items() if paths and path not in nested}
    for paths in owned.values():
        seen = set(paths)
        for path in paths:  # the list grows as it is walked
            inner = [child for child in children.get(path, ()) if child not in seen]
            seen.update(inner)
            paths += inner
    return owned
