"""`misstep export`."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from attribution.cli import terminal
from attribution.cli.inputs import InputOptions, finish, read_runs
from attribution.cli.writing import Out, format_of, target_of, writing
from attribution.core import count
from attribution.readers import Intake
from attribution.reports import (
    EXPORT_FORMATS,
    ExportFormat,
    check_target,
    labelled_runs,
    whole_folder,
    write_export,
    write_folder,
)
from attribution.workspace import Runner, RunQuery, Workspace


def export(
    inputs: InputOptions,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH...]", help="Only these runs. The default is the workspace's.")
    ] = None,
    format: Annotated[ExportFormat | None, typer.Option(help="The default goes by the suffix, or is jsonl.")] = None,
    out: Out = None,
    include_labelled: Annotated[
        bool, typer.Option("--include-labelled", help="Add the uncorrected runs that have a label.")
    ] = False,
) -> None:
    """Write the corrections as labelled runs, which Misstep and `datasets` can read.

    For who-and-when, an --out that does not end in .json or .jsonl becomes a folder with a file for each run.
    """
    intake, workspace, target = Intake(), Workspace(), target_of(out)
    format = format or format_of(target, EXPORT_FORMATS, "jsonl")
    if target:
        check_target(target, [*(paths or ()), *filter(None, [inputs.labels])], workspace)
    if paths:
        deque(Runner(workspace).add_all(read_runs(paths, inputs, intake), lambda run: []), 0)
    scope = RunQuery(ids=intake.ids if paths else None, with_removed=True)
    corrected = workspace.ids(replace(scope, only="corrected"))
    labelled = workspace.ids(replace(scope, only="judged", reviewed=False)) if include_labelled else []
    if chosen := (*corrected, *labelled):
        _write(labelled_runs(workspace, RunQuery(ids=chosen, with_removed=True)), format, target)
        terminal.note(f"Wrote {count(len(chosen), 'labelled run')}{f' to {target}' if target else ''}.")
    else:
        advice = "Record one with `misstep correct`" + ("" if include_labelled else ", or add --include-labelled")
        terminal.note(f"Nothing was written, as no run has a correction that blames a step. {advice}.", "yellow")
    if aside := workspace.count_runs(replace(scope, reviewed=True)) - len(corrected):
        terminal.note(f"Left out: {count(aside, 'run')} marked unsure or not an agent's fault.")
    finish(intake)


def _write(records: Iterator[dict[str, Any]], format: ExportFormat, target: Path | None) -> None:
    suffix = target.suffix.lower() if target else ".json"
    if target and format == "who-and-when" and suffix not in (".json", ".jsonl"):
        with whole_folder(target) as folder:
            write_folder(records, folder)
    else:
        with writing(target) as file:
            write_export(records, format, file, lines=suffix == ".jsonl")
