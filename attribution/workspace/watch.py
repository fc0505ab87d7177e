"""Keeping an eye on the files and folders that were opened, so that new logs appear by themselves."""

import os
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from attribution.core import MisstepError, digest
from attribution.readers import File, Intake, ReadOptions, paths_under, status
from attribution.workspace.opening import open_logs
from attribution.workspace.runner import Runner
from attribution.workspace.store import Workspace

_LEAST_REST, _MOST_REST = 2, 10
_REST = 20
"""How many times as long the watch rests as it works, so that a large folder does not slow the pages."""


@dataclass
class _Watched:
    options: ReadOptions
    include_succeeded: bool
    stamp: str
    problems: Sequence[str] = ()


class Watch:
    """It polls, which also works on network drives and in containers' mounts."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._watched: dict[str, _Watched] = {}

    @property
    def problems(self) -> list[str]:
        """The files that could not be read at the last look."""
        return [problem for watched in list(self._watched.values()) for problem in watched.problems]

    def stamps(self, paths: Sequence[str | Path | File]) -> dict[str, str]:
        """Take them before opening the paths, so that no change in between is missed. Only those on disk have one."""
        named = (os.path.expanduser(path) for path in paths if not isinstance(path, File) and path != "-")  # noqa: PTH111
        return {path: self._stamp(path) for path in named if os.path.isdir(path) or os.path.isfile(path)}  # noqa: PTH112, PTH113

    def add(self, stamps: Mapping[str, str], options: ReadOptions, include_succeeded: bool) -> None:
        """New files are read in the way that the path was opened."""
        self._watched |= {path: _Watched(options, include_succeeded, stamp) for path, stamp in stamps.items()}

    def look(self) -> None:
        for path, watched in list(self._watched.items()):
            stamp = self._stamp(path)
            if stamp != watched.stamp and os.path.exists(path):  # noqa: PTH110
                intake = Intake(include_succeeded=watched.include_succeeded)
                try:
                    deque(open_logs(Runner(self._workspace), [path], watched.options, intake, only_news=True), 0)
                    watched.stamp, watched.problems = stamp, intake.problems
                except MisstepError as error:  # such as a lost database, so the next look tries again
                    watched.problems = [str(error)]

    def start(self) -> None:
        threading.Thread(target=self._keep_looking, name="misstep-watch", daemon=True).start()

    def _keep_looking(self) -> None:
        worked = 0.0
        while True:
            time.sleep(min(max(_LEAST_REST, _REST * worked), _MOST_REST))
            started = time.thread_time()
            self.look()
            worked = time.thread_time() - started

    def _stamp(self, path: str) -> str:
        """The workspace may lie in a watched folder, and its own changes are no news."""
        own = os.path.realpath(self._workspace.home) + os.sep
        found = (file for file in paths_under(os.path.realpath(path)) if not file.startswith(own))
        return digest([(file, status(file)) for file in sorted(found)])
