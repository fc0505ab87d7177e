"""Fetching a project's traces into the workspace's folder, a file for each, from which they are imported as any log is.

Every pull lists the traces and their scores, which is cheap, and fetches those that differ from what it listed before.
It does not start from the time of the last pull, as a late span or score of an older trace would then be missed.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self
from urllib.parse import quote

from pydantic import BaseModel

from attribution.core import Run, UsageError, WorkspaceError, atomic_write, count, digest
from attribution.integrations.platforms.base import Json, Platform, PlatformError, Trace, batches
from attribution.integrations.platforms.langfuse import Langfuse
from attribution.integrations.platforms.langsmith import Langsmith
from attribution.integrations.platforms.mlflow import Mlflow
from attribution.integrations.platforms.phoenix import Phoenix
from attribution.pipeline import Runner, import_logs
from attribution.readers import ImportResult, Logs, ReadOptions
from attribution.readers.builder.run import RunBuilder
from attribution.readers.input_files import on_disk
from attribution.readers.traces.scores import IS_RATING, PUSHED, grade, mark_ratings
from attribution.workspace import RunQuery, Workspace
from attribution.workspace.trace_files import PROJECT_FILE, removal_mark, traces_folder

PLATFORMS: dict[str, type[Platform]] = {one.name: one for one in (Phoenix, Mlflow, Langfuse, Langsmith)}
Progress = Callable[[str, int, int], object]
"""Gets the stage, the number done, and the number in all, which is 0 while it is unknown."""

_AT_A_TIME = 50
_INDEX_FILE = ".index.json"
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Project(BaseModel):
    """Where the traces in a folder came from."""

    platform: str
    name: str
    link: str

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        with suppress(OSError, ValueError):
            return cls.model_validate_json((folder / PROJECT_FILE).read_bytes())
        return None


class _Index(BaseModel):
    """What earlier pulls of a project fetched. Without it, everything is fetched again."""

    stamps: dict[str, str] = {}
    experiments: dict[str, str] = {}
    """By trace, the name that the user gave when it was first fetched."""
    ratings: set[str] = set()
    """The names of the scores that go beyond 0 to 1, which one trace alone may not show."""


@dataclass
class Pull:
    workspace: Workspace
    platform: str
    project: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    only_failed: bool = False
    experiment: str | None = None
    progress: Progress = lambda stage, done, total: None
    notify: Callable[[str], object] = lambda message: None
    restore: bool = False
    """Whether to fetch the traces whose runs were removed too."""

    folder: Path = field(init=False)
    listed: int = 0
    new: int = 0
    changed: int = 0
    not_ready: int = 0
    """How many traces were listed, but could not be had whole yet."""
    removed: int = 0
    """How many were left out, as their runs had been removed."""
    result: ImportResult = field(default_factory=ImportResult)
    """Of the runs of all the traces that were asked for. Its problems are those of the fetched ones."""
    _files: dict[str, Path] = field(default_factory=dict)
    _written: set[str] = field(default_factory=set)

    def run(self) -> None:
        """If the platform fails, what was fetched is imported before the error is raised."""
        if self.since and self.until and self.since >= self.until:
            raise UsageError("The time to pull from has to be before the time to pull until.")
        with closing(PLATFORMS[self.platform](self.notify)) as platform:
            self.progress("Listing traces", 0, 0)
            platform.open(self.project)
            self.project = platform.project
            self.folder = _server_folder(self.workspace, platform) / _file_name(platform.project)
            index = self._read_index()
            try:
                self._fetch(platform, index)
            except PlatformError as error:
                self._import(index)
                kept = f" Kept: {count(len(self._written), 'trace')}. Pull again for the rest." * bool(self._written)
                raise PlatformError(f"{error}{kept}") from None
        self._import(index)

    @property
    def summary(self) -> str:
        place = f"{PLATFORMS[self.platform].title}, project {self.project}"
        if not (self._files or self.not_ready or self.removed):
            none = f"none of {count(self.listed, 'trace')} failed" if self.listed else "no traces"
            return f"{place}: {none}{' in that time' if self.since or self.until else ''}."
        parts = [count(self.new, "new trace")]
        parts += [f"{self.changed:,} changed"] if self.changed else []
        parts += [f"{same:,} unchanged"] if (same := len(self._files) - len(self._written)) else []
        parts += [f"{self.not_ready:,} not ready yet"] if self.not_ready else []
        parts += [f"{self.removed:,} that you removed left out"] if self.removed else []
        advice = " `misstep pull --restore` fetches those again." if self.removed else ""
        return f"{place}: {', '.join(parts)}.{advice}"

    @property
    def query(self) -> RunQuery:
        return RunQuery(ids=self.result.ids)

    def _read_index(self) -> _Index:
        with suppress(OSError, ValueError):
            return _Index.model_validate_json((self.folder / _INDEX_FILE).read_bytes())
        return _Index()

    def _fetch(self, platform: Platform, index: _Index) -> None:
        traces = list_with_scores(platform, self.since, self.until, self.progress)
        self.listed = len(traces)
        _prepare_scores(platform, traces, index.ratings)
        due = []
        for trace in traces:
            is_stored = (path := self._path(trace)).exists()
            is_wanted = not self.only_failed or _has_failed(platform, trace)
            is_current = is_stored and index.stamps.get(trace.id) == _stamp(trace)
            if not is_stored and not self.restore and removal_mark(path).exists():
                self.removed += is_wanted
            elif is_wanted or (is_stored and not is_current):
                self._files |= {trace.id: path} if is_stored else {}
                due += [] if is_current else [trace]
        if not due and not self._files:
            return
        project = Project(platform=platform.name, name=platform.project, link=platform.link)
        self._write(self.folder / PROJECT_FILE, project.model_dump_json().encode())
        try:
            self._fetch_each(platform, due, index)
        finally:
            self._write(self.folder / _INDEX_FILE, index.model_dump_json().encode())

    def _fetch_each(self, platform: Platform, due: Sequence[Trace], index: _Index) -> None:
        done = 0
        for batch in batches(due, _AT_A_TIME):
            self.progress("Fetching traces", done, len(due))
            for trace, export, spans in platform.fetch(batch):
                if spans >= max(len(trace.spans), 1):
                    self._save(trace, export, index)
                    self.progress("Fetching traces", done := done + 1, len(due))
        self.not_ready = len(due) - done

    def _save(self, trace: Trace, export: Json, index: _Index) -> None:
        path = self._path(trace)
        is_new = not path.exists()
        if is_new and self.experiment:
            index.experiments[trace.id] = self.experiment
        if self._write(path, json.dumps(export).encode()):
            removal_mark(path).unlink(missing_ok=True)
            self._written.add(str(path))
            self.new, self.changed = self.new + is_new, self.changed + (not is_new)
        self._files[trace.id], index.stamps[trace.id] = path, _stamp(trace)

    def _path(self, trace: Trace) -> Path:
        return self.folder / f"{_file_name(trace.id)}.json"

    def _write(self, path: Path, content: bytes) -> bool:
        """Returns whether the file has changed."""
        try:
            if path.exists() and path.read_bytes() == content:
                return False
            self.workspace.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(path, 0o600) as file:
                file.write(content)
        except OSError as error:
            advice = "Make room or mend its permissions, and pull again."
            raise WorkspaceError(f"{path}: cannot be written ({error.strerror}). {advice}") from None
        return True

    def _import(self, index: _Index) -> None:
        """Files that were imported before are not read again."""
        by_experiment = defaultdict(list)
        for trace, path in self._files.items():
            by_experiment[index.experiments.get(trace)].append(on_disk(path, named=False))
        folder, result = str(self.folder), self.result
        for experiment, files in by_experiment.items():
            logs = Logs(files, ReadOptions(experiment=experiment), include_succeeded=False, folder=folder)
            logs.progress = lambda done, total: self.progress("Reading traces", done, total)
            deque(import_logs(Runner(self.workspace), logs, unchanged="ignore"), 0)
            result.runs, result.first = result.runs + logs.result.runs, result.first or logs.result.first
            result.found += logs.result.found
            unread = logs.result.problems + logs.result.not_logs
            result.problems += [line for line in unread if line.partition(".json: ")[0] + ".json" in self._written]


def list_with_scores(
    platform: Platform,
    since: datetime | None,
    until: datetime | None,
    progress: Progress,
    only: Callable[[Trace], bool] = lambda trace: True,
) -> list[Trace]:
    """The newest first."""
    found = {trace.id: trace for trace in platform.list_traces(since, until) if only(trace)}
    traces = sorted(found.values(), key=lambda trace: (trace.start, trace.id), reverse=True)
    for number, batch in enumerate(batches(traces, _AT_A_TIME)):
        progress("Listing scores", number * _AT_A_TIME, len(traces))
        platform.add_scores(batch)
    return traces


def is_pushed(record: Json) -> bool:
    return any(record.get(key) in PUSHED for key in ("name", "key", "assessment_name"))


def _server_folder(workspace: Workspace, platform: Platform) -> Path:
    """It has a folder for each project that was pulled."""
    server = _file_name(platform.address.partition("://")[2].replace(":", "_") or platform.address)
    return traces_folder(workspace) / platform.name / server


def pulled_projects(workspace: Workspace, platform: Platform) -> Iterator[tuple[Path, Project]]:
    folders = sorted(_server_folder(workspace, platform).glob("*"))
    return ((folder, project) for folder in folders if (project := Project.of(folder)))


def trace_link(run: Run) -> tuple[str, str] | None:
    """The name of the platform that a run was pulled from, and the web address of its trace there."""
    project = Project.of(Path(run.source).parent) if run.source_id else None
    if not project or project.platform not in PLATFORMS or not re.match(r"https?://", project.link):
        return None
    return PLATFORMS[project.platform].title, project.link + quote(run.source_id or "", safe="")


def parse_time(text: str) -> datetime:
    """From an age such as `12h`, or a date and time in ISO 8601, which is local unless it names its zone."""
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", text.strip().casefold()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        examples = "Give an age such as 30m, 12h, 7d or 2w, or a date such as 2026-03-01 or 2026-03-01T22:00."
        raise UsageError(f"{text!r} is not a time. {examples}") from None


def _prepare_scores(platform: Platform, traces: Sequence[Trace], ratings: set[str]) -> None:
    """Leave out what Misstep pushed, put the rest in a fixed order, and mark the ratings, whose names are added."""
    for trace in traces:
        trace.scores = sorted((record for record in trace.scores if not is_pushed(record)), key=digest)
    read = [(record, score) for trace in traces for record in trace.scores for score in platform.read_scores(record)]
    mark_ratings([score for _, score in read])
    ratings |= {score.name for _, score in read if score.is_rating}
    for record, score in read:
        record |= {IS_RATING: True} if score.name in ratings else {}


def _has_failed(platform: Platform, trace: Trace) -> bool:
    """Its scores decide, and without them an error does."""
    run = RunBuilder()
    grade(run, [score for record in trace.scores for score in platform.read_scores(record)], ())
    return run.outcome == "failed" or (trace.has_error and run.outcome != "succeeded")


def _stamp(trace: Trace) -> str:
    return digest(trace.spans, trace.stamp, trace.scores)


def _file_name(name: str) -> str:
    """The name itself if every file system takes it. Any other gets a hash, so that no two share a file."""
    safe = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-")[:80]
    return safe if safe == name else f"{safe or 'name'}-{digest(name)[:8]}"
