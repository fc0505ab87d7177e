"""Watching the paths that were opened, and importing the logs that appear or change there."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from attribution.core import MisstepError, WorkspaceError, atomic_write, digest
from attribution.pipeline.import_logs import import_logs
from attribution.pipeline.make_verdict import Runner
from attribution.readers import SAMPLES, File, GrowingLogs, Logs, ReadOptions, file_status, paths_under, samples_folder
from attribution.workspace import RunQuery, Workspace

_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 10
_PAUSE_FACTOR = 20
"""The watcher sleeps this many times as long as it works, so that a large folder does not slow the pages."""


class _Remembered(BaseModel):
    options: dict[str, Any]
    include_succeeded: bool


_REMEMBERED = TypeAdapter(dict[str, _Remembered])


@dataclass
class _WatchedPath:
    options: ReadOptions
    include_succeeded: bool
    stamp: str
    problems: Sequence[str] = ()


class FolderWatcher:
    """Imports the logs that appear or change under some paths. It polls, which also works on network drives."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._watched: dict[str, _WatchedPath] = {}
        self._growing = GrowingLogs()

    @property
    def problems(self) -> list[str]:
        """The files that could not be read at the last poll."""
        return [problem for watched in list(self._watched.values()) for problem in watched.problems]

    def stamps(self, paths: Sequence[str | Path | File]) -> dict[str, str]:
        """The state of those paths that are on disk. Take it before importing them, so that no change is missed."""
        named = (os.path.expanduser(path) for path in paths if not isinstance(path, File) and path != "-")  # noqa: PTH111
        return {path: self._stamp(path) for path in named if os.path.isdir(path) or os.path.isfile(path)}  # noqa: PTH112, PTH113

    @property
    def paths(self) -> list[str]:
        return list(self._watched)

    def add(
        self, stamps: Mapping[str, str], options: ReadOptions, include_succeeded: bool, remember: bool = False
    ) -> None:
        """Watch these paths, and read new files there with these options. Those to `remember` outlast a restart."""
        real = set(map(os.path.realpath, stamps))
        others = {path: old for path, old in self._watched.items() if os.path.realpath(path) not in real}
        self._watched = others | {
            path: _WatchedPath(options, include_succeeded, stamp) for path, stamp in stamps.items()
        }
        if remember and stamps:
            lasting = replace(options, labels=_lasting(options.labels), outcomes=_lasting(options.outcomes))
            entry = _Remembered(options=asdict(lasting), include_succeeded=include_succeeded)
            self._remember(self._remembered() | {os.path.realpath(path): entry for path in stamps})

    def resume(self) -> None:
        """Watch the remembered paths again, except those whose runs have all been removed."""
        for path, entry in self._remembered().items():
            folder = os.path.dirname(path) if os.path.isfile(path) else path  # noqa: PTH113, PTH120
            collection = SAMPLES if folder == str(samples_folder()) else folder
            listed = RunQuery(ids=tuple(self._workspace.ids_from(path)))
            if self._workspace.had_removal(collection) and not self._workspace.count_runs(listed):
                self.forget(path)
            else:
                self.add({path: ""}, ReadOptions(**entry.options), entry.include_succeeded)

    def forget(self, path: str) -> None:
        self._watched.pop(path, None)
        remembered = self._remembered()
        if remembered.pop(os.path.realpath(path), None):
            self._remember(remembered)

    def poll(self) -> None:
        self._growing.forget_finished()
        for path, watched in list(self._watched.items()):
            stamp = self._stamp(path) + _tables_stamp(watched.options)
            if stamp != watched.stamp and os.path.exists(path):  # noqa: PTH110
                logs = Logs([path], watched.options, watched.include_succeeded, growing=self._growing)
                try:
                    deque(import_logs(Runner(self._workspace), logs, unchanged="ignore"), 0)
                    self._workspace.update_search_index()
                    watched.stamp, watched.problems = stamp, logs.result.problems
                except MisstepError as error:  # such as a lost database, so the next poll tries again
                    watched.problems = [str(error)]

    def start(self) -> None:
        threading.Thread(target=self._poll_forever, name="misstep-watch", daemon=True).start()

    def _poll_forever(self) -> None:
        worked = 0.0
        while True:
            time.sleep(min(max(_SHORTEST_PAUSE, _PAUSE_FACTOR * worked), _LONGEST_PAUSE))
            started = time.thread_time()
            self.poll()
            worked = time.thread_time() - started

    @property
    def _list(self) -> Path:
        """Paths belong to one machine, so they are in a file. Each database has its own, as one may be a team's."""
        database = self._workspace.database
        suffix = "" if database.engine.name == "sqlite" else f"-{digest(database.name)}"
        return self._workspace.home / f"watched{suffix}.json"

    def _remembered(self) -> dict[str, _Remembered]:
        with suppress(OSError, ValueError):
            return _REMEMBERED.validate_python(json.loads(self._list.read_bytes()))
        return {}

    def _remember(self, paths: dict[str, _Remembered]) -> None:
        try:
            self._list.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self._list, 0o600) as file:
                file.write(json.dumps(_REMEMBERED.dump_python(paths)).encode())
        except OSError as error:
            raise WorkspaceError(f"{self._list} cannot be written ({error.strerror}). Check its folder.") from None

    def _stamp(self, path: str) -> str:
        """The workspace may lie in a watched folder, so its own files are left out."""
        own = os.path.realpath(self._workspace.home) + os.sep
        found = (file for file in paths_under(os.path.realpath(path)) if not file.startswith(own))
        return digest([(file, file_status(file)) for file in sorted(found)])


def _tables_stamp(options: ReadOptions) -> str:
    """The state of the labels and outcomes files, which may lie anywhere. Without them it is empty."""
    paths = filter(None, map(_lasting, (options.labels, options.outcomes)))
    return "".join(digest(file_status(path)) for path in paths)


def _lasting(table: str | Path | File | None) -> str | None:
    """An uploaded table is gone after a restart. The runs that it named keep what it said."""
    return os.path.realpath(os.path.expanduser(table)) if isinstance(table, str | Path) else None  # noqa: PTH111
