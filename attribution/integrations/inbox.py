"""What the receiver has accepted, on its way from the disk to the workspace.

A request is saved whole in the inbox before it is acknowledged. Its spans are then added to the file of their trace,
that file is imported like any other log, and only then does the request leave the inbox. Each of these steps can be
done twice, so a kill at any moment loses nothing.

A trace's file stays as long as its run does. One with no agent's step waits a week for more spans, and is then deleted.
"""

import json
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from google.protobuf.message import DecodeError

from attribution.core import LogError, UsageError, WorkspaceError, atomic_write, chunks, load_settings, one_line
from attribution.core.errors import NoAgentStepsError, NotALogError
from attribution.integrations import otlp
from attribution.integrations.otlp import Entry, RequestError, Signal
from attribution.pipeline import Runner, import_logs
from attribution.readers import Logs, file_status
from attribution.readers.input_files import max_bytes
from attribution.workspace import StoredRun, Workspace
from attribution.workspace.trace_files import RECEIVED, REMOVED_SUFFIX, removal_mark, traces_folder

MOST_WAITING_BYTES = 256 << 20
MOST_WAITING_REQUESTS = 10_000
_BYTES_AT_A_TIME = 4 << 20
_WAIT_FOR_SPANS, _PRUNE_EVERY = 7 * 86_400, 3600  # seconds

_NewEntries = dict[Signal, list[Entry]]


@dataclass
class Imported:
    """What came of the new spans of some traces."""

    runs: dict[str, StoredRun] = field(default_factory=dict)
    """By the id of their trace."""
    problems: list[str] = field(default_factory=list)
    without_steps: list[LogError] = field(default_factory=list)
    """For the traces that have no agent's step so far."""


def busy() -> RequestError:
    """The specification also allows 429, but older exporters then drop the spans."""
    message = "Spans come faster than they can be read. The exporter is asked to send them again."
    return RequestError(HTTPStatus.SERVICE_UNAVAILABLE, message)


class Inbox:
    """One thread may `accept` requests while another imports them. Only one process has a workspace's inbox open."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._settings = workspace, load_settings()
        traces = traces_folder(workspace)
        self.folder, self._inbox, self._without_steps = traces / RECEIVED, traces / "inbox", traces / "without-steps"
        self._owner = FileLock(traces / "inbox.lock", timeout=0, thread_local=False)
        try:
            for folder in (workspace.home, traces, self.folder, self._inbox, self._without_steps):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            self._owner.acquire()
            saved = sorted(path for name in otlp.SIGNALS for path in self._inbox.glob(f"*[0-9].{name}"))
            self._waiting = deque((path, path.stat().st_size) for path in saved)
        except Timeout:
            raise UsageError(
                f"Another Misstep is receiving traces for the workspace {workspace.home}. Send them there, or stop it."
            ) from None
        except OSError as error:
            raise WorkspaceError(f"{traces} cannot be written ({error.strerror}). Check its folder.") from None
        self._lock = threading.Lock()
        self._waiting_bytes = sum(size for _, size in self._waiting)
        self._prune()

    def close(self) -> None:
        self._owner.release()

    @property
    def waiting(self) -> int:
        """How many requests are acknowledged, and not yet imported."""
        return len(self._waiting)

    def accept(self, signal: Signal, body: bytes, is_json: bool) -> tuple[int, str]:
        """Save a request. Returns how many of its records were rejected, and why."""
        if self.waiting >= MOST_WAITING_REQUESTS or self._waiting_bytes >= MOST_WAITING_BYTES:
            raise busy()
        request, reasons, has_records = otlp.decode(signal, body, is_json), [], False
        refusal = cache(self._refusal)
        for _, _, records in signal.scopes(request):
            for place in reversed(range(len(records))):
                if signal is otlp.LOGS and not otlp.is_model_event(records[place]):
                    del records[place]
                elif reason := _flaw(signal, records[place]) or refusal(records[place].trace_id.hex()):
                    reasons.append(reason)
                    del records[place]
            has_records |= bool(records)
        if has_records:
            self._save(self._inbox / f"{time.time_ns():020}.{signal.name}", request.SerializeToString())
        return len(reasons), reasons[-1] if reasons else ""

    def import_some(self, report: Callable[[Imported], object]) -> None:
        """Import the oldest requests. If the workspace or the disk fails, this raises, and they go on waiting."""
        with self._lock:
            taken = list(self._oldest())
        traces: dict[str, _NewEntries] = defaultdict(lambda: defaultdict(list))
        for path, _ in taken:
            signal = otlp.SIGNALS[path.suffix[1:]]
            try:
                for trace, entries in signal.by_trace(signal.request.FromString(path.read_bytes())).items():
                    traces[trace][signal] += entries
            except (DecodeError, FileNotFoundError):
                report(Imported(problems=[f"{path} was changed or deleted before it was read. Its spans are lost."]))
        wanted = [trace for trace in traces if not removal_mark(self._path(trace)).exists()]
        for some in chunks(wanted, lambda _: 0):
            result = Imported()
            paths = [self._extend(trace, traces[trace], result) for trace in some]
            self._import(paths, result)
            for path in {Path(error.source) for error in result.without_steps}.intersection(paths):
                _move(path, self._without_steps / path.name)
            report(result)
        for path, size in taken:
            path.unlink(missing_ok=True)
            with self._lock:
                self._waiting.popleft()
                self._waiting_bytes -= size
        if time.time() > self._pruned_at + _PRUNE_EVERY:
            self._prune()

    def _path(self, trace: str) -> Path:
        return self.folder / f"{trace}.json"

    def _prune(self) -> None:
        """Delete what only waited for late spans: traces with no agent's step, and the marks of removed ones."""
        self._pruned_at = time.time()
        for path in [*self._without_steps.glob("*.json"), *self.folder.glob(f".*{REMOVED_SUFFIX}")]:
            with suppress(OSError):
                if path.stat().st_mtime < self._pruned_at - _WAIT_FOR_SPANS:
                    path.unlink()

    def _refusal(self, trace: str) -> str | None:
        """Why a trace takes no more spans, if it does not."""
        path, limit = self._path(trace), self._settings.max_file_mb
        if removal_mark(path).exists():
            return f"The run of the trace {trace} was removed from the workspace."
        size, *_ = file_status(str(path)) or file_status(str(self._without_steps / path.name)) or (0,)
        if size > max_bytes(self._settings):
            return f"The trace {trace} is over the limit of {limit:g} MB. Raise MISSTEP_MAX_FILE_MB."
        return None

    def _save(self, path: Path, data: bytes) -> None:
        while path.exists():  # the clock may be coarse
            path = path.with_stem(f"{int(path.stem) + 1:020}")
        try:
            _write(path, data)
        except OSError as error:
            message = f"Spans cannot be saved in {self._inbox} ({error.strerror}). Check its folder and the free space."
            raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, message) from None
        with self._lock:
            self._waiting.append((path, len(data)))
            self._waiting_bytes += len(data)

    def _oldest(self) -> Iterator[tuple[Path, int]]:
        total = 0
        for path, size in self._waiting:
            if total and total + size > _BYTES_AT_A_TIME:
                return
            total += size
            yield path, size

    def _extend(self, trace: str, new: _NewEntries, result: Imported) -> Path:
        """Add entries to their trace's file, and return its path."""
        path = self._path(trace)
        if not path.exists():
            with suppress(FileNotFoundError):
                _move(self._without_steps / path.name, path)
        old = path.read_bytes() if path.exists() else b"{}"
        try:
            data = _merged(old, new)
        except (AttributeError, LookupError, TypeError, ValueError):
            aside = path.replace(path.with_suffix(f".{time.time_ns()}.damaged"))
            result.problems.append(f"{path} was changed by something else, and is now {aside.name}.")
            data = _merged(b"{}", new)
        if data != old:
            _write(path, data)
        return path

    def _import(self, paths: list[Path], result: Imported) -> None:
        def note(error: LogError) -> None:
            if isinstance(error, NoAgentStepsError | NotALogError):
                result.without_steps.append(error)
            else:
                result.problems.append(str(error))

        logs = Logs(paths, include_succeeded=False, on_error=note, folder=str(self.folder))
        try:
            for imported in import_logs(Runner(self._workspace, self._settings), logs, unchanged="ignore"):
                result.runs[Path(imported.run.source).stem] = imported.run
        except (WorkspaceError, OSError):
            raise
        except Exception as error:  # a fault of ours on one trace must not hold up all later ones
            if len(paths) == 1:
                fault = f"{type(error).__name__}: {one_line(str(error), 100)}"
                result.problems.append(f"{paths[0]} is saved, but could not be imported ({fault}). Please report this.")
            for path in paths if len(paths) > 1 else ():
                self._import([path], result)


def _flaw(signal: Signal, record: Any) -> str | None:
    if signal is otlp.TRACES and not otlp.has_valid_ids(record):
        return "A span needs a trace id of 16 bytes and a span id of 8, neither of them all zeros."
    return None


def _merged(old: bytes, new: _NewEntries) -> bytes:
    document = json.loads(old)
    for signal, entries in new.items():
        document = signal.merge(document, entries)
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _move(path: Path, target: Path) -> None:
    """It then counts as changed, so that it is read again and its time to wait starts anew."""
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.replace(target).touch()


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)  # the user may have deleted it to save space
    with atomic_write(path, 0o600) as file:
        file.write(data)
