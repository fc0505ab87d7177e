"""Importing logs into the workspace, with the verdicts that need no model."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Self
from weakref import WeakKeyDictionary

from attribution.core import Run, Settings, UsageError, Verdict, chunks, gc_paused
from attribution.evidence import Evidence
from attribution.learning.model_files import own_models, record_renames
from attribution.methods import get_method, load_plugins
from attribution.pipeline.gradings import Gradings
from attribution.pipeline.make_verdict import RunAttributor, Runner
from attribution.readers import FileRecord, FoundRun, GrowingLog, Logs
from attribution.workspace import (
    FileReading,
    RunLocation,
    RunRows,
    RunToSave,
    StoredResults,
    StoredRun,
    Workspace,
    code_version,
    digest_of,
    real_path,
)

_LAST_EVIDENCE = WeakKeyDictionary[GrowingLog, Evidence]()


class ImportedRun(NamedTuple):
    run: StoredRun
    needs_verdict: bool
    verdicts: Mapping[str, Verdict]
    """By method, of those that were run during the import."""


def import_logs(
    runner: Runner,
    logs: Logs,
    methods: Sequence[str] = ("heuristic", "checks"),
    *,
    only: Callable[[Run], bool] = lambda run: True,
    unchanged: Literal["read", "list", "ignore"] = "read",
    already_read: Iterable[FoundRun] | None = None,
) -> Iterator[ImportedRun]:
    """Read logs and store their runs. Each run is yielded, in order, once it is safely stored.

    Args:
        methods: Those of them that need only the run are run here, where its evidence is at hand anyway.
            `checks` is run once all are stored, on those that are graded and on the failed trials of their tasks.
        only: The runs for which it is false are neither stored nor yielded.
        unchanged: What to do with a file that is as it was at its last import. `list` does not read it, but moves
            its runs to the top of the list. `ignore` leaves them where they are, or removed.
        already_read: All that `logs.read` gave, for a caller that had to see the runs first.
    """
    workspace, earlier = runner.workspace, dict[str, FileRecord]()

    def find_records(paths: Sequence[str]) -> dict[str, FileRecord]:
        earlier.update(workspace.file_records(paths, only_listed=unchanged == "list") if workspace else {})
        return earlier

    mapper = runner.workers.run if runner.workers else None
    records = None if unchanged == "read" else find_records
    found = logs.read(runner.settings, mapper, records) if already_read is None else already_read
    if not workspace:
        wanted = (one for one in found if only(one.run))
        yield from (ImportedRun(StoredRun.of(one.run, ""), one.needs_verdict, {}) for one in wanted)
        return
    keys: list[str] = []
    graded: dict[str, bool] = {}  # whether the run has checks of its own to be held against
    files: dict[str, FileReading] = defaultdict(FileReading)
    waiting: deque[tuple[int, FileReading]] = deque()
    stored: dict[str, bool] = {}  # whether each of the runs that came from the workspace needs a verdict

    def located() -> Iterator[tuple[FoundRun, RunLocation]]:
        for one in found:
            if one.is_stored and isinstance(one.run, StoredRun):
                stored.update({one.run.key: one.needs_verdict} if only(one.run) else {})
                continue
            location = runner.next_location(one.run, one.collection, logs)
            reading = files[location.file] if location.file else FileReading()
            reading.runs[one.run.fingerprint] = one.run.id
            keys.append(one.run.id)
            if only(one.run):
                waiting.append((len(keys) - 1, reading))
                yield one, location

    with closing(runner.workers) if runner.workers else nullcontext():
        for imported in _save(runner, workspace, logs, located(), list(filter(runner.runs_in_workers, methods))):
            place, reading = waiting.popleft()
            keys[place] = imported.run.key
            reading.keys.append(imported.run.key)
            if imported.run.checks or imported.run.outcome != "unknown":
                graded[imported.run.key] = imported.needs_verdict and Gradings(None).explains(imported.run)
            yield imported
    logs.set_keys(keys)
    new = {path: record for path, record in logs.records.items() if record is not earlier.get(path)}
    reorder = unchanged == "list" and len(new) < len(logs.records)
    is_whole = not any(isinstance(log, Run) for log in logs.given)  # a run by itself tells nothing of its file's others
    if is_whole and (keys or logs.records):
        for source in logs.unreadable:  # a run that was refused this time is not gone
            files.pop(real_path(source).rpartition("#")[0], None)
        workspace.finish_import(
            files, set(map(real_path, logs.side_files)), logs.read_for, new, logs.result.found if reorder else ()
        )
    runner.gradings = Gradings(workspace)
    if "checks" in methods and graded:
        _run_checks(runner, workspace, graded)
    yield from (ImportedRun(run, needed, {}) for key, needed in stored.items() if (run := workspace.run(key)))


def _run_checks(runner: Runner, workspace: Workspace, graded: Mapping[str, bool]) -> None:
    assert runner.gradings.trials
    keys = [key for key, has_checks in graded.items() if has_checks]
    keys += runner.gradings.trials.failed_trials(list(graded))
    for run in filter(None, map(workspace.run, dict.fromkeys(keys))):
        if runner.gradings.explains(run):
            RunAttributor(runner, run, workspace.evidence(run)).attribute("checks")


@dataclass
class _WorkItem:
    """One run on its way to a worker and back. It stands in for the workspace there, which workers never open."""

    run: Run
    """As its log gives it."""
    methods: Sequence[str]
    stored: StoredResults
    home: Path
    growing: GrowingLog | None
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
    runner: Runner,
    workspace: Workspace,
    logs: Logs,
    found: Iterable[tuple[FoundRun, RunLocation]],
    methods: Sequence[str],
) -> Iterator[ImportedRun]:
    """Runs are processed in chunks, by the workers if there are any. Each chunk is stored in one transaction."""
    workers = runner.workers
    config = WorkerConfig.of(runner.settings, workspace.home) if workers else None
    home = config.home if config else workspace.home
    process = partial(_process_in_worker, config) if config else partial(_process, runner)
    answering = {*methods, "heuristic", "ranker"} if "auto" in methods else methods
    variants = [runner.variant(get_method(name, runner.settings)) for name in answering]
    sent: deque[list[tuple[FoundRun, RunLocation]]] = deque()
    has_models = bool(own_models(workspace.home))

    def tasks() -> Iterator[Callable[[], list[_WorkResult]]]:
        for chunk in chunks(found, lambda pair: sum(200 + len(step.text) for step in pair[0].run.steps)):
            sent.append(chunk)
            read = [(one.run, location) for one, location in chunk]
            if has_models:
                record_renames(workspace.home, workspace.renamed_systems(read, logs.read_for))
            items = []
            for (one, _), stored in zip(chunk, workspace.stored_results(read, variants), strict=True):
                growing = logs.growing.get(one.run.source) if logs.growing else None
                items.append(_WorkItem(one.run, methods if one.needs_verdict else (), stored, home, growing))
            yield partial(process, items)

    for results in workers.run(tasks()) if workers else (task() for task in tasks()):
        done = list(zip(sent.popleft(), results, strict=True))
        to_save = [RunToSave(one.run, at, result.digest, result.rows, result.by_key) for (one, at), result in done]
        for run, ((one, _), result) in zip(workspace.add_runs(to_save), done, strict=True):
            yield ImportedRun(run, one.needs_verdict, result.by_method)


@gc_paused()
def _process(runner: Runner, items: Sequence[_WorkItem]) -> list[_WorkResult]:
    """Work out each run's evidence, database rows and verdicts."""
    results = []
    for item in items:
        run, run_digest = item.run, digest_of(item.run)
        unchanged = run_digest == item.stored.digest
        earlier = _LAST_EVIDENCE.pop(item.growing, None) if item.growing else None
        evidence = Evidence(run.trajectory, item.stored.signals if unchanged else None, earlier=earlier)
        if item.growing:
            _LAST_EVIDENCE[item.growing] = evidence
        attributor = RunAttributor(runner, item.stored.run, evidence, store=item)
        verdicts = {
            name: attributor.attribute(name) for name in item.methods if not (name == "auto" and attributor.is_graded())
        }
        rows = None if unchanged else RunRows.of(run, evidence)
        results.append(_WorkResult(run_digest, rows, verdicts, item.new_verdicts))
    return results


def _process_in_worker(config: WorkerConfig, items: Sequence[_WorkItem]) -> list[_WorkResult]:
    config.check()
    load_plugins(config.settings.plugins)
    return _process(Runner(None, config.settings), items)
