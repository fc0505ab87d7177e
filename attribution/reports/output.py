"""Writing a report in its format, whole or not at all, and never over a log."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from attribution.core import UsageError, atomic_path, atomic_write, load_settings
from attribution.readers import Logs
from attribution.reports.junit import junit
from attribution.reports.markdown import markdown
from attribution.reports.report import Report, ReportFormat
from attribution.workspace import Workspace

_OUR_REPORT = re.compile(rb'(?:<!doctype html>\s*)?<!-- Made by Misstep -->|<\?xml[^>]*>\s*<testsuites name="misstep"')
_OUR_EXPORT = re.compile(rb'\[?\{?\s*"misstep(?:_case)?"[:,]')


def write_report(report: Report, format: ReportFormat, file: IO[bytes]) -> None:
    from attribution.reports.html import html  # it loads Jinja, and every command imports this module

    for piece in {"html": html, "markdown": markdown, "junit": junit}[format](report):
        file.write(piece.encode())


def check_target(target: Path, inputs: Sequence[str], workspace: Workspace | None) -> None:
    """Refuse a target that cannot be written, or that is a log, an input or the workspace. Call it before any work.

    With no `workspace`, as for one that is damaged, the files that it has imported are not looked up.
    """
    with _as_usage_error(target):
        if not target.resolve().parent.is_dir():
            raise UsageError(f"{target}: its folder does not exist. Make it first, or give --out another place.")
        if target.is_file() and target.stat().st_size and (what := _protected_content(target, inputs, workspace)):
            raise UsageError(f"{target}: is {what}, and will not be written over. Give --out another name.")


@contextmanager
def output_file(target: Path) -> Iterator[IO[bytes]]:
    """The target is replaced only once everything has been written."""
    with _as_usage_error(target), atomic_write(target) as file:
        yield file


@contextmanager
def output_folder(target: Path) -> Iterator[Path]:
    with _as_usage_error(target):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UsageError(f"{target}: is not an empty folder. Give --out a new folder, or a .json file.")
        with atomic_path(target) as folder:
            folder.mkdir()
            yield folder


@contextmanager
def _as_usage_error(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"{target}: cannot be written ({cause}). Nothing was changed; try another place.") from None


def _protected_content(target: Path, inputs: Sequence[str], workspace: Workspace | None) -> str | None:
    """What the file is, in words, if it must not be overwritten."""
    home = workspace.home if workspace else load_settings().home.expanduser()
    path, database = target.resolve(), (home / "workspace.db").resolve()
    if path.parent == database.parent and path.name.startswith(database.name):
        return "the workspace"
    with path.open("rb") as file:
        head = file.read(200)
    if _OUR_REPORT.match(head):
        return None
    given = [other.resolve() for other in map(Path.expanduser, map(Path, inputs)) if other.exists()]
    if (
        any(map(path.is_relative_to, given))
        or any(map(path.samefile, given))
        or (workspace and workspace.ids_from(path))
    ):
        return "one of the inputs"
    if _OUR_EXPORT.match(head) or (head.startswith(b"PAR1") and _is_our_parquet(path)):
        return None
    return "an agent log" if any(Logs([path]).read(load_settings())) else None


def _is_our_parquet(path: Path) -> bool:
    from pyarrow import ArrowException, parquet

    try:
        return bool(parquet.read_schema(path).names[:1] == ["misstep"])
    except ArrowException:
        return False
