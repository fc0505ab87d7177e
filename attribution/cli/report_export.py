"""`misstep report` and `misstep export`."""

import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Annotated, Any, NoReturn, TypeVar

import typer

from attribution import reports
from attribution.cli import terminal
from attribution.cli.options import (
    IncludeSucceeded,
    InputOptions,
    Methods,
    ModelOptions,
    OptionalPaths,
    WorkOptions,
    switch,
)
from attribution.cli.read_and_run import CommandLogs, run_with_progress
from attribution.core import UsageError, count
from attribution.figures.run_facts import pass_rate_summary
from attribution.pipeline import Comparison, Runner, find_causes, import_logs
from attribution.reports import ExportFormat, ReportFormat
from attribution.workspace import DamagedWorkspaceError, RunQuery, Workspace, read_damaged

Format = TypeVar("Format")

Out = Annotated[
    Path | None, typer.Option("--out", metavar="FILE", help="Write to this file, and not to standard output.")
]


def report(
    inputs: InputOptions,
    models: ModelOptions,
    work: WorkOptions,
    paths: OptionalPaths = None,
    method: Methods = None,
    format: Annotated[
        ReportFormat | None, typer.Option(help="The default follows the suffix of --out, or is markdown.")
    ] = None,
    out: Out = None,
    include_succeeded: IncludeSucceeded = False,
) -> None:
    """Write one file that tells a colleague why the runs fail and what to change.

    Unless methods are named, this runs auto and adds all stored verdicts. A correction outranks them.
    With no path, it runs nothing, and reports what the workspace holds.
    """
    workspace = Workspace()
    target = checked_target(out, paths or [], inputs, workspace)
    if not paths:
        if (
            method
            or include_succeeded
            or models != ModelOptions()
            or replace(inputs, experiment=None) != InputOptions()
        ):
            raise UsageError("Options that read logs or run methods need a PATH. Give logs, run ids or an experiment.")
        stored = RunQuery(experiment=inputs.experiment)
        if not workspace.count_runs(stored):
            raise UsageError("The workspace has no runs to report. Name the logs: misstep report PATH")
        _write_report(reports.Report(workspace, stored), format, target)
        return
    comparison = Comparison(models.runner(workspace, work), method, ["auto"])
    logs = CommandLogs(paths, inputs, include_succeeded)
    results = run_with_progress(comparison.job, logs, models)
    variants = {one.variant for run, made in results if method for one in comparison.columns(run, made).values()}
    comparison.check()
    made = reports.Report(workspace, RunQuery(ids=logs.result.ids), sorted(variants) if method else None)
    _write_report(made, format, target)
    logs.exit(comparison.job)


def _write_report(made: reports.Report, format: ReportFormat | None, target: Path | None) -> None:
    with writing(target) as file:
        reports.write_report(made, format or _format_of(target, reports.REPORT_SUFFIXES, "markdown"), file)
    if target:
        terminal.note(f"Wrote {target}: {made.summary} {pass_rate_summary(made.totals) * (made.runs > 1)}".rstrip())


def export(
    inputs: InputOptions,
    paths: OptionalPaths = None,
    format: Annotated[
        ExportFormat | None, typer.Option(help="The default follows the suffix of --out, or is jsonl.")
    ] = None,
    out: Out = None,
    include_labelled: Annotated[
        bool, switch("--include-labelled", help="Add the runs that have a label and no correction.")
    ] = False,
    cause: Annotated[
        str | None, typer.Option(metavar="ID", help="With --format cases, write only this cause's runs.")
    ] = None,
) -> None:
    """Write corrections as labelled runs, or failed runs as regression cases.

    For who-and-when, an --out that does not end in .json or .jsonl becomes a folder with a file for each run.
    """
    logs = CommandLogs(paths or (), inputs)
    target = checked_target(out, paths or [], inputs, None)
    format = format or _format_of(target, reports.EXPORT_FORMATS, "jsonl")
    if format == "cases":
        workspace = Workspace()
        checked_target(out, paths or [], inputs, workspace)
        _export_cases(workspace, logs, cause, include_labelled, target)
    if cause is not None:
        raise UsageError("--cause chooses the runs of regression cases. Add --format cases.")
    try:
        workspace = Workspace()
        checked_target(out, paths or [], inputs, workspace)
        if paths:
            deque(import_logs(Runner(workspace), logs, methods=()), 0)
        scope = RunQuery(ids=logs.result.ids if paths else None, with_removed=True, distinct=True)
        _export(workspace, scope, include_labelled, format, target)
    except DamagedWorkspaceError as error:
        terminal.note(str(error), "red")
        _export_damaged(CommandLogs(paths, inputs) if paths else None, include_labelled, format, target)
    logs.exit()


def _export(workspace: Workspace, scope: RunQuery, labels: bool, format: ExportFormat, target: Path | None) -> None:
    corrected = workspace.ids(replace(scope, only="corrected"))
    labelled = workspace.ids(replace(scope, only="judged", reviewed=False)) if labels else []
    left_out = workspace.count_runs(replace(scope, reviewed=True)) - len(corrected)
    if chosen := (*corrected, *labelled):
        _write(reports.labelled_runs(workspace, RunQuery(ids=chosen, with_removed=True)), len(chosen), format, target)
    else:
        advice = "Record one with `misstep correct`" + ("" if labels else ", or add --include-labelled")
        terminal.note(f"Nothing was written, as no run has a correction that blames a step. {advice}.", "yellow")
    _note_left_out(left_out)


def _export_cases(
    workspace: Workspace, logs: CommandLogs, cause: str | None, labels: bool, target: Path | None
) -> NoReturn:
    """A cause stands for its failed runs, or if it has none, for those with no outcome."""
    if target and target.suffix.lower() in (".csv", ".parquet"):
        raise UsageError(f"{target}: cases are written as JSON Lines. Give --out a name that ends in .jsonl.")
    query = RunQuery()
    if logs.given:
        deque(import_logs(Runner(workspace), logs), 0)
        query = RunQuery(ids=logs.result.ids)
    if cause is not None:
        find_causes(workspace, query)
        query = replace(query, cause=workspace.causes.resolve(cause))
        query = query if workspace.count_runs(query) else replace(query, outcome="unknown")
    found, have_step = reports.cases(workspace, query, labels), list[bool]()

    def counted(case: dict[str, Any]) -> dict[str, Any]:
        have_step.append(case["step"] is not None)
        return case

    if first := next(found, None):
        with writing(target) as file:
            reports.write_export(map(counted, chain([first], found)), "cases", file)
        terminal.note(f"Wrote {count(len(have_step), 'case')}{f' to {target}' if target else ''}.")
    else:
        terminal.note(
            f"Nothing was written, as none of these runs {'has that cause' if cause else 'failed'}.", "yellow"
        )
    if without := have_step.count(False):
        terminal.note(f"No cause was found for {without:,} of them. Those blame no step, and start from the task.")
    logs.exit()


def _export_damaged(logs: CommandLogs | None, labels: bool, format: ExportFormat, target: Path | None) -> NoReturn:
    """Write the corrections that can still be read, of the runs in `logs` or of all."""
    recovered, wanted = read_damaged(), {run.id for run in logs.runs()} if logs else None
    runs = [(run, correction) for run, correction in recovered.runs if wanted is None or run.id in wanted]
    records = list(reports.labelled_records(runs, (run.experiment for run, _ in runs)))
    for line in [*recovered.lost, *["Runs with a label but no correction are not recovered."] * labels]:
        terminal.note(line, "red")
    if records:
        _write(records, len(records), format, target)
    else:
        terminal.note("Nothing was written, as no correction that blames a step can be read.", "red")
    _note_left_out(len(runs) - len(records))
    raise typer.Exit(1 if records else 2)


def _note_left_out(runs: int) -> None:
    if runs:
        terminal.note(f"Left out: {count(runs, 'run')} marked unsure or not an agent's fault.")


def _write(records: Iterable[dict[str, Any]], total: int, format: ExportFormat, target: Path | None) -> None:
    suffix = target.suffix.lower() if target else ".json"
    if target and format == "who-and-when" and suffix not in (".json", ".jsonl"):
        with reports.output_folder(target) as folder:
            reports.write_folder(records, folder)
    else:
        with writing(target) as file:
            reports.write_export(records, format, file, lines=suffix == ".jsonl")
    terminal.note(f"Wrote {count(total, 'labelled run')}{f' to {target}' if target else ''}.")


def checked_target(
    out: Path | None, paths: list[str], inputs: InputOptions, workspace: Workspace | None
) -> Path | None:
    """The file that --out names, or None for standard output. One that holds a log or the workspace is refused."""
    if out is None or str(out) == "-":
        return None
    reports.check_target(out.expanduser(), [*paths, *filter(None, [inputs.labels, inputs.outcomes])], workspace)
    return out.expanduser()


def _format_of(target: Path | None, suffixes: Mapping[Format, str], default: Format) -> Format:
    return next((name for name, suffix in suffixes.items() if target and target.suffix.lower() == suffix), default)


@contextmanager
def writing(target: Path | None) -> Iterator[IO[bytes]]:
    """Like a file, standard output gets the whole result or nothing."""
    with reports.output_file(target) if target else tempfile.TemporaryFile() as file:
        yield file
        if not target:
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
