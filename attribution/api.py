"""The functions that `attribution` exports."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from attribution.core import LogError, Run, UsageError, Verdict, load_settings
from attribution.readers import collection_of, read_paths
from attribution.workspace import Runner, Workspace


def load_runs(path: str | Path) -> Iterator[Run]:
    """Yield every run in a file, or in a folder at any depth.

    A log that cannot be read raises `MisstepError`, once all the readable ones have been yielded.
    """
    errors, found = [], False
    for item in read_paths([path], load_settings()):
        if isinstance(item, Run):
            found = True
            yield item
        elif isinstance(item, LogError):
            errors.append(item)
    if errors:
        for other in errors[1:]:
            errors[0].add_note(str(other))
        raise errors[0]
    if not found:
        raise LogError(str(path), "holds no agent logs. See docs/formats.md for what can be read.")


def load_agent_log(path: str | Path) -> Run:
    """Read the one run in a log."""
    first, *more = islice(load_runs(path), 2)
    if more:
        raise LogError(str(path), "holds more than one run. Use load_runs to go through them.")
    return first


def attribute(log: Run, method: str = "auto", *, workspace: str | Path | None = None) -> Verdict:
    """Find the step that made a run fail. Nothing is written unless `workspace` names a folder to keep it in."""
    if not isinstance(log, Run):
        raise UsageError(f"attribute takes a run, not a {type(log).__name__}. Read one with load_agent_log.")
    runner = Runner(Workspace(workspace) if workspace else None)
    return runner.add(log, collection_of(log.source), [method])[0]
