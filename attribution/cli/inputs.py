"""The arguments that commands share, and reading the runs that they name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.core import Run, UsageError, load_settings
from attribution.readers import Intake

Paths = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Log files, folders of them, or - for standard input.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


@dataclass(frozen=True)
class InputOptions:
    """The flags that say how logs are read."""


def read_runs(
    paths: Sequence[str | Path], options: InputOptions, intake: Intake, prints: bool = True
) -> Iterator[tuple[Run, str]]:
    """Yield each run with its collection, and tell of warnings and unreadable files on standard error."""
    with terminal.progress("Reading", prints) as progress:
        for run, collection in intake.read(paths, load_settings(), progress):
            for warning in run.warnings:
                terminal.note(f"{run.source}: {warning}", "yellow")
            yield run, collection
    for stray in intake.strays:
        terminal.note(f"Skipped {stray}")
    for problem in intake.problems:
        terminal.complain(problem)
    if intake.skipped or intake.runs > 1:
        terminal.note(intake.summary)
    if not intake.runs and intake.problems:
        raise typer.Exit(2)
    if not intake.runs:
        raise UsageError(
            f"{', '.join(map(str, paths))}: holds no agent logs. See docs/formats.md for what can be read."
        )


def finish(intake: Intake, failed: bool = False) -> None:
    raise typer.Exit(1 if failed or intake.problems else 0)
