"""The arguments that commands share, and reading the runs that they name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from attribution.cli import terminal
from attribution.core import Run, TaskMapper, UsageError, count, load_settings
from attribution.readers import FIELDS, FORMAT_NAMES, ImportResult, ReadOptions

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Log files, archives, folders, hf://OWNER/NAME, or - for standard input."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]

_MOST_TOLD = 50


def _option(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Reading")


IncludeSucceeded = Annotated[
    bool, _option("--include-succeeded", None, "Also attribute the runs that are known to have succeeded.")
]


@dataclass(frozen=True)
class InputOptions:
    """The flags that say how logs are read."""

    input_format: Annotated[
        str | None, _option("--input-format", "NAME", f"Skip detection. One of: {', '.join(FORMAT_NAMES)}.")
    ] = None
    column: Annotated[
        list[str] | None,
        _option("--column", "FIELD=NAME", f"Map a table's column; repeat it for several. Fields: {', '.join(FIELDS)}."),
    ] = None
    labels: Annotated[
        str | None, _option("--labels", "FILE", "Labels for the runs: CSV or JSON with run, agent and step.")
    ] = None
    system: Annotated[
        str | None, _option("--system", "NAME", "The agent system that made the runs. Rankers are kept per system.")
    ] = None

    @property
    def reading(self) -> ReadOptions:
        columns = {}
        for pair in self.column or ():
            name, equals, column = pair.partition("=")
            if not equals:
                raise UsageError(f"--column takes FIELD=NAME, such as agent=Speaker, and not {pair!r}.")
            columns[name.strip().casefold()] = column.strip()
        return ReadOptions(self.input_format, self.labels, self.system, columns)


def read_runs(
    paths: Sequence[str | Path],
    options: InputOptions,
    intake: ImportResult,
    prints: bool = False,
    spread: TaskMapper | None = None,
) -> Iterator[tuple[Run, str]]:
    """Yield each run with its collection, and tell of warnings and unreadable files on standard error.

    A command that `prints` as it goes calls `account` itself, after its last result.
    """
    warnings = Warnings()
    with terminal.progress("Reading", prints) as progress:
        for run, collection in intake.read(paths, load_settings(), progress, options.reading, spread):
            warnings.tell(run)
            yield run, collection
    warnings.close()
    if not prints or not intake.runs:
        account(paths, intake)


class Warnings:
    """Those of the first runs are shown, and the rest counted."""

    def __init__(self) -> None:
        self._runs = 0

    def tell(self, run: Run) -> None:
        self._runs += bool(run.warnings)
        for warning in run.warnings if self._runs <= _MOST_TOLD else ():
            terminal.note(f"{run.source}: {warning}", "yellow")

    def close(self) -> None:
        if self._runs > _MOST_TOLD:
            more = count(self._runs - _MOST_TOLD, "more run")
            terminal.note(f"Warnings for {more} are not shown. `misstep show --json` has them all.", "yellow")


def account(paths: Sequence[str | Path], intake: ImportResult) -> None:
    """Tell what was skipped or unreadable, and stop if nothing was read."""
    for stray in intake.strays[:_MOST_TOLD]:
        terminal.note(f"Skipped {stray}")
    for note in intake.notes:
        terminal.note(note, "yellow")
    for problem in intake.problems:
        terminal.complain(problem)
    if intake.skipped or intake.left_out or intake.runs > 1:
        terminal.note(intake.summary + (" Add --include-succeeded to attribute all." if intake.left_out else ""))
    if not intake.runs and intake.problems:
        raise typer.Exit(2)
    if not intake.runs:
        raise UsageError(
            f"{', '.join(map(str, paths))}: holds no agent logs. See docs/formats.md for what can be read."
        )


def finish(intake: ImportResult, failed: bool = False) -> None:
    raise typer.Exit(1 if failed or intake.problems else 0)
