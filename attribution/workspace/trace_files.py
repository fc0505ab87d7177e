"""The traces that were received or pulled. Their files are the workspace's own, so they are deleted with their runs.

An empty hidden file marks each that was deleted, so that neither a late span nor the next pull brings its run back.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, select

from attribution.core import WorkspaceError, count
from attribution.workspace.database import batches
from attribution.workspace.store import Workspace
from attribution.workspace.tables import runs

RECEIVED = "received"
PROJECT_FILE = ".project.json"
"""Each folder of pulled traces has one."""
REMOVED_SUFFIX = ".removed"
_RECEIVED_NAME = re.compile(r"[0-9a-f]{32}\.json")


def traces_folder(workspace: Workspace) -> Path:
    return workspace.home.resolve() / "traces"


def removal_mark(trace_file: Path) -> Path:
    return trace_file.with_name(f".{trace_file.stem}{REMOVED_SUFFIX}")


def remove_with_traces(workspace: Workspace, keys: Sequence[str], with_corrections: bool) -> str:
    """Remove runs, and delete the received and pulled traces that then have no run. Returns what to tell the user."""
    traces = traces_folder(workspace)
    own = [file for file in _files(workspace, runs.c.id, keys) if _is_own(Path(file), traces)]
    summary = workspace.remove(keys, with_corrections).summary
    unused = [path for path in map(Path, set(own) - _files(workspace, runs.c.file, own)) if path.exists()]
    for path in unused:
        try:
            removal_mark(path).touch(0o600)
            path.unlink(missing_ok=True)
        except OSError as error:
            raise WorkspaceError(f"{summary} {path} cannot be deleted ({error.strerror}). Check its folder.") from None
    return f"{summary} Deleted {count(len(unused), 'received or pulled trace')}." if unused else summary


def _files(workspace: Workspace, column: ColumnElement[str], values: Sequence[str]) -> set[str]:
    """Those of the listed runs that have one of these values."""
    listed = select(runs.c.file).where(runs.c.file.is_not(None), runs.c.replaced_by.is_(None), ~runs.c.removed)
    return {file for batch in batches(values) for file in workspace.database.column(listed.where(column.in_(batch)))}


def _is_own(file: Path, traces: Path) -> bool:
    """The workspace's folder may be a project's, with a `traces` folder that holds the user's logs too."""
    if file.parent == traces / RECEIVED:
        return bool(_RECEIVED_NAME.fullmatch(file.name))
    return traces in file.parents and file.with_name(PROJECT_FILE).exists()
