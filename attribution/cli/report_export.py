"""`misstep report` and `misstep export`."""

import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import typer

from attribution.cli import terminal
from attribution.cli.attribute import Methods
from attribution.cli.comparison import Comparison
from attribution.cli.options import ModelOptions, WorkOptions
from attribution.cli.reading import IncludeSucceeded, InputOptions, Paths, finish, read_runs
from attribution.core import count
from attribution.pipeline import Runner
from attribution.readers import ImportResult
from attribution.reports import (
    EXPORT_FORMATS,
    REPORT_SUFFIXES,
    ExportFormat,
    Report,
    ReportFormat,
    check_target,
    labelled_runs,
    whole_file,
    whole_folder,
    write_export,
    write_folder,
    write_report,
)
from attribution.workspace import RunQuery, Workspace

# Where `report` and `export` write, and in which format.


Format = TypeVar("Format")

Out = Annotated[
    Path | None, typer.Option("--out", metavar="FILE", help="Where to write. The default is standard output.")
]


def target_of(out: Path | None) -> Path | None:
    return None if out is None or str(out) == "-" else out.expanduser()


def format_of(target: Path | None, suffixes: Mapping[Format, str], default: Format) -> Format:
    return next((name for name, suffix in suffixes.items() if target and target.suffix.lower() == suffix), default)


@contextmanager
def writing(target: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, too, gets all or nothing."""
    with whole_file(target) if target else tempfile.TemporaryFile() as file:
        yield file
        if not target:
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()


# `misstep report`.


def report(
    paths: Paths,
    inputs: InputOptions,
    models: ModelOptions,
    work: WorkOptions,
    method: Methods = None,
    format: Annotated[ReportFormat | None, typer.Option(help="The default goes by the suffix, or is markdown.")] = None,
    out: Out = None,
    include_succeeded: IncludeSucceeded = False,
) -> None:
    """Write up the runs: who is blamed for each, and what keeps going wrong.

    Unless methods are named, this runs auto and adds all stored verdicts. A correction outranks them.
    """
    intake, workspace, target = ImportResult(include_succeeded=include_succeeded), Workspace(), target_of(out)
    comparison = Comparison(method, ["auto"], models, work, workspace)
    if target:
        check_target(target, [*paths, *filter(None, [inputs.labels])], workspace)
    compared = comparison.verdicts(read_runs(paths, inputs, intake, spread=comparison.spread), intake.admit)
    variants = {verdict.variant for _, verdicts in compared for verdict in verdicts.values()}
    comparison.check()
    made = Report(workspace, RunQuery(ids=intake.ids), sorted(variants) if method else None)
    with writing(target) as file:
        write_report(made, format or format_of(target, REPORT_SUFFIXES, "markdown"), file)
    if target:
        terminal.note(f"Wrote {target}: {made.summary}")
    finish(intake, comparison.failed)


# `misstep export`.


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
    intake, workspace, target = ImportResult(), Workspace(), target_of(out)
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
