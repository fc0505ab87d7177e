"""Importing logs into the workspace, with the verdicts that need no model, and watching their folders for more."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Self

from attribution.core import MisstepError, Run, Settings, UsageError, Verdict, chunks, digest
from attribution.evidence import Evidence
from attribution.learning import own_models
from attribution.methods import get_method, load_plugins
from attribution.pipeline.make_verdict import RunAttributor, Runner
from attribution.readers import File, FileRecord, FoundRun, Logs, ReadOptions, file_status, paths_under
from attribution.workspace import RunRows, RunToSave, StoredResults, Workspace, code_version, digest_of

_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 10
_PAUSE_FACTOR = 20
"""The watcher sleeps this many times as long as it works, so that a large folder does not slow the pages."""


class ImportedRun(NamedTuple):
    run: Run
    """With the label, expected answer and symptom that the workspace already had for it."""
    needs_verdict: bool
    verdicts: Mapping[str, Verdict]
    """By method, of those that were run during the import."""


def import_logs(
    runner: Runner,
    logs: Logs,
    methods: Sequence[str] = ("heuristic",),
    *,
    only: Callable[[Run], bool] = lambda run: True,
    unchanged: Literal["read", "list", "ignore"] = "read",
) -> Iterator[ImportedRun]:
    """Read logs and store their runs. Each run is yielded, in order, once it is safely stored.

    Args:
        methods: Those of them that need only the run are run here, where its evidence is at hand anyway.
        only: The runs for which it is false are neither stored nor yielded.
        unchanged: What to do with a file that is as it was at its last import. `list` does not read it, but moves
            its runs to the top of the list. `ignore` leaves them where they are, or removed.
    """
    workspace, earlier = runner.workspace, dict[str, FileRecord]()

    def find_records(paths: Sequence[str]) -> dict[str, FileRecord]:
        earlier.update(workspace.file_records(paths, only_listed=unchanged == "list") if workspace else {})
        return earlier

    mapper = runner.workers.run if runner.workers else None
    found = logs.read(runner.settings, mapper, None if unchanged == "read" else find_records)
    wanted = (one for one in found if only(one.run))
    if not workspace:
        yield from (ImportedRun(one.run, one.needs_verdict, {}) for one in wanted)
        return
    with closing(runner.workers) if runner.workers else nullcontext():
        yield from _save(runner, workspace, wanted, list(filter(runner.runs_in_workers, methods)))
    if unchanged != "read":
        new = {path: record for path, record in logs.records.items() if record is not earlier.get(path)}
        reorder = unchanged == "list" and len(new) < len(logs.records)
        workspace.save_file_records(new, earlier, logs.result.found if reorder else ())


@dataclass
class _WorkItem:
    """One run on its way to a worker and back. It stands in for the workspace there, which workers never open."""

    run: Run
    methods: Sequence[str]
    stored: StoredResults
    home: Path
    new_verdicts: dict[str, Verdict] = field(default_factory=dict)
    """By key."""

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        if key in self.stored.verdicts and key not in self.new_verdicts:
            return Verdict.model_validate_json(self.stored.verdicts[key])
        return self.new_verdicts.get(key)

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None:
        self.new_verdicts[key] = verdict


class _WorkResult(NamedTuple):
    digest: str
    rows: RunRows | None
    """None if the workspace already has the run as it is."""
    by_method: dict[str, Verdict]
    by_key: dict[str, Verdict]


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker must have in common with the launching process to give the same verdicts."""

    settings: Settings
    home: Path
    code: str
    models: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, home: Path) -> Self:
        stamps = tuple(stored.stamp for stored in own_models(home))
        return cls(settings.for_workers(), home.absolute(), code_version.of_everything(), stamps)

    def check(self) -> None:
        here = self.of(self.settings, self.home)
        if here.code != self.code:
            raise UsageError("A worker has another version of Misstep. Install this one on all of them.")
        if here.models != self.models:
            raise UsageError(f"A worker has other trained models in {self.home}. Share that folder, or copy it there.")


def _save(
    runner: Runner, workspace: Workspace, found: Iterable[FoundRun], methods: Sequence[str]
) -> Iterator[ImportedRun]:
    """Runs are processed in chunks, by the workers if there are any. Each chunk is stored in one transaction."""
    workers = runner.workers
    config = WorkerConfig.of(runner.settings, workspace.home) if workers else None
    home = config.home if config else workspace.home
    process = partial(_process_in_worker, config) if config else partial(_process, runner)
    answering = {*methods, "heuristic", "ranker"} if "auto" in methods else methods
    variants = [runner.variant(get_method(name, runner.settings)) for name in answering]
    sent: deque[list[FoundRun]] = deque()

    def tasks() -> Iterator[Callable[[], list[_WorkResult]]]:
        for chunk in chunks(found, lambda one: sum(200 + len(step.text) for step in one.run.steps)):
            sent.append(chunk)
            stored = workspace.stored_results([one.run.id for one in chunk], variants)
            items = [
                _WorkItem(run, methods if needs_verdict else (), stored.get(run.id, StoredResults()), home)
                for run, _, needs_verdict in chunk
            ]
            yield partial(process, items)

    for results in workers.run(tasks()) if workers else (task() for task in tasks()):
        done = list(zip(sent.popleft(), results, strict=True))
        to_save = [
            RunToSave(run, runner.next_location(run, collection), result.digest, result.rows, result.by_key)
            for (run, collection, _), result in done
        ]
        for run, (one, result) in zip(workspace.add_runs(to_save), done, strict=True):
            yield ImportedRun(run, one.needs_verdict, result.by_method)


def _process(runner: Runner, items: Sequence[_WorkItem]) -> list[_WorkResult]:
    """Work out each run's evidence, database rows and verdicts."""
    results = []
    for item in items:
        run, run_digest = item.run, digest_of(item.run.model_dump_json())
        unchanged = run_digest == item.stored.digest
        evidence = Evidence(run.trajectory, item.stored.signals if unchanged else None)
        attributor = RunAttributor(runner, run, evidence, store=item)
        verdicts = {name: attributor.attribute(name) for name in item.methods}
        rows = None if unchanged else RunRows.of(run, evidence)
        results.append(_WorkResult(run_digest, rows, verdicts, item.new_verdicts))
    return results


def _process_in_worker(config: WorkerConfig, items: Sequence[_WorkItem]) -> list[_WorkResult]:
    config.check()
    load_plugins(config.settings.plugins)
    return _process(Runner(None, config.settings), items)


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

    @property
    def problems(self) -> list[str]:
        """The files that could not be read at the last poll."""
        return [problem for watched in list(self._watched.values()) for problem in watched.problems]

    def stamps(self, paths: Sequence[str | Path | File]) -> dict[str, str]:
        """The state of those paths that are on disk. Take it before importing them, so that no change is missed."""
        named = (os.path.expanduser(path) for path in paths if not isinstance(path, File) and path != "-")  # noqa: PTH111
        return {path: self._stamp(path) for path in named if os.path.isdir(path) or os.path.isfile(path)}  # noqa: PTH112, PTH113

    def add(self, stamps: Mapping[str, str], options: ReadOptions, include_succeeded: bool) -> None:
        """Watch these paths. New files are read with the options that the path was opened with."""
        self._watched |= {path: _WatchedPath(options, include_succeeded, stamp) for path, stamp in stamps.items()}

    def poll(self) -> None:
        for path, watched in list(self._watched.items()):
            stamp = self._stamp(path)
            if stamp != watched.stamp and os.path.exists(path):  # noqa: PTH110
                logs = Logs([path], watched.options, watched.include_succeeded)
                try:
                    deque(import_logs(Runner(self._workspace), logs, unchanged="ignore"), 0)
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

    def _stamp(self, path: str) -> str:
        """The workspace may lie in a watched folder, so its own files are left out."""
        own = os.path.realpath(self._workspace.home) + os.sep
        found = (file for file in paths_under(os.path.realpath(path)) if not file.startswith(own))
        return digest([(file, file_status(file)) for file in sorted(found)])
