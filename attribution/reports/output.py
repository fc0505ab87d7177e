"""Writing a report in its format, whole or not at all, and never over a log."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

from attribution.core import UsageError, atomic_path, atomic_write, load_settings
from attribution.readers import Logs
from attribution.reports.markdown_junit import junit, markdown
from attribution.reports.report import Report
from attribution.workspace import Workspace

# Writing a file whole or not at all, and never over a log.


_OUR_REPORT = re.compile(rb'(?:<!doctype html>\s*)?<!-- Made by Misstep -->|<\?xml[^>]*>\s*<testsuites name="misstep"')
_OUR_EXPORT = re.compile(rb'\[?\{?\s*"misstep"[:,]')


def check_target(target: Path, inputs: Sequence[str], workspace: Workspace) -> None:
    """Refuse, before any work is done, a place that cannot be written or holds what must not be lost."""
    with _explained(target):
        if not target.resolve().parent.is_dir():
            raise UsageError(f"{target}: its folder does not exist. Make it first, or give --out another place.")
        if target.is_file() and target.stat().st_size and (what := _precious(target, inputs, workspace)):
            raise UsageError(f"{target}: is {what}, and will not be written over. Give --out another name.")


@contextmanager
def whole_file(target: Path) -> Iterator[IO[bytes]]:
    """What is written takes the target's place only once all of it is on the disk."""
    with _explained(target), atomic_write(target) as file:
        yield file


@contextmanager
def whole_folder(target: Path) -> Iterator[Path]:
    with _explained(target):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UsageError(f"{target}: is not an empty folder. Give --out a new folder, or a .json file.")
        with atomic_path(target) as draft:
            draft.mkdir()
            yield draft


@contextmanager
def _explained(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"{target}: cannot be written ({cause}). Nothing was changed; try another place.") from None


def _precious(target: Path, inputs: Sequence[str], workspace: Workspace) -> str | None:
    place, database = target.resolve(), (workspace.home / "workspace.db").resolve()
    if place.parent == database.parent and place.name.startswith(database.name):
        return "the workspace"
    with place.open("rb") as file:
        head = file.read(200)
    if _OUR_REPORT.match(head):
        return None
    given = [path.resolve() for path in map(Path.expanduser, map(Path, inputs)) if path.exists()]
    if any(map(place.is_relative_to, given)) or any(map(place.samefile, given)) or workspace.ids_from(place):
        return "one of the inputs"
    if _OUR_EXPORT.match(head) or (head.startswith(b"PAR1") and _is_our_parquet(place)):
        return None
    return "an agent log" if any(Logs([place]).read(load_settings())) else None


def _is_our_parquet(path: Path) -> bool:
    from pyarrow import ArrowException, parquet

    try:
        return bool(parquet.read_schema(path).names[:1] == ["misstep"])
    except ArrowException:
        return False


# The formats of a report.


ReportFormat = Literal["html", "markdown", "junit"]

REPORT_SUFFIXES: dict[ReportFormat, str] = {"html": ".html", "markdown": ".md", "junit": ".xml"}


def write_report(report: Report, format: ReportFormat, file: IO[bytes]) -> None:
    from attribution.reports.html import html  # its figures load plotly, and every command imports this module

    for piece in {"html": html, "markdown": markdown, "junit": junit}[format](report):
        file.write(piece.encode())
