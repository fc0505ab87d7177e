"""Importing logs into the workspace, and watching their folders for new ones."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from attribution.core import MisstepError, Run, digest
from attribution.pipeline.runner import Runner
from attribution.readers import File, FileRecord, ImportResult, ReadOptions, file_status, paths_under
from attribution.workspace import code_version
from attribution.workspace.corrections import link_grown
from attribution.workspace.database import put, slices, update_runs
from attribution.workspace.store import Workspace
from attribution.workspace.tables import files, runs
from attribution.workspace.writes import RunLocation

# Opening logs for browsing. Only the files that have changed since they were last opened are read.


def open_logs(
    runner: Runner,
    paths: Sequence[str | Path | File],
    options: ReadOptions,
    intake: ImportResult,
    progress: Callable[[int, int], object] | None = None,
    only_news: bool = False,
) -> Iterator[Run]:
    """Store the runs, each failure with the heuristic's verdict, and yield those that had to be read.

    With `only_news`, the runs of unchanged files keep their place in the list, or stay removed.
    """
    assert runner.workspace
    ledger = _FileCache(runner.workspace, only_news)
    read = intake.read(paths, runner.settings, progress, options, runner.spread, ledger.receipts)
    for run, _ in runner.add_all(read, lambda run: ["heuristic"] if intake.admit(run) else []):
        yield run
    ledger.close(intake)


class _FileCache:
    """The receipts of the files in one opening."""

    def __init__(self, workspace: Workspace, only_news: bool) -> None:
        self._workspace, self._only_news = workspace, only_news
        self._earlier: dict[str, FileRecord] = {}

    def receipts(self, paths: Sequence[str]) -> dict[str, FileRecord]:
        by_key = {digest(path): path for path in paths}
        current = select(files.c.key, files.c.receipt).where(files.c.edition == code_version.of_everything())
        with self._workspace.database.read() as connection:
            for keys in slices(list(by_key)):
                for key, text in connection.execute(current.where(files.c.key.in_(keys))):
                    self._earlier[by_key[key]] = FileRecord.model_validate_json(text)
            if self._only_news or not self._earlier:
                return self._earlier
            listed = set(connection.scalars(select(runs.c.id).where(runs.c.replaced_by.is_(None), ~runs.c.removed)))
        return {path: receipt for path, receipt in self._earlier.items() if listed.issuperset(receipt.runs)}

    def close(self, intake: ImportResult) -> None:
        """Call it once the runs are stored."""
        fresh = {path: receipt for path, receipt in intake.receipts.items() if receipt is not self._earlier.get(path)}
        edition = code_version.of_everything()
        rows = [{"key": digest(path), "edition": edition, "receipt": r.model_dump_json()} for path, r in fresh.items()]
        with self._workspace.change() as connection:
            put(connection, files, rows)
            for path in fresh.keys() & self._earlier.keys():
                link_grown(connection, self._earlier[path].runs, fresh[path].runs)
            if not self._only_news and len(fresh) < len(intake.receipts):
                now = time.time()
                places = {run_id: RunLocation(name, now, at).place for at, (run_id, name) in enumerate(intake.found)}
                update_runs(connection, places)


# Keeping an eye on the files and folders that were opened, so that new logs appear by themselves.


_LEAST_REST, _MOST_REST = 2, 10
_REST = 20
"""How many times as long the watch rests as it works, so that a large folder does not slow the pages."""


@dataclass
class _Watched:
    options: ReadOptions
    include_succeeded: bool
    stamp: str
    problems: Sequence[str] = ()


class FolderWatcher:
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
                intake = ImportResult(include_succeeded=watched.include_succeeded)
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
        return digest([(file, file_status(file)) for file in sorted(found)])
