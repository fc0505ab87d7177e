"""`misstep report`."""

from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.batch import Methods
from attribution.cli.comparison import Comparison
from attribution.cli.inputs import IncludeSucceeded, InputOptions, Paths, finish, read_runs
from attribution.cli.models import ModelOptions
from attribution.cli.work import WorkOptions
from attribution.cli.writing import Out, format_of, target_of, writing
from attribution.readers import Intake
from attribution.reports import REPORT_SUFFIXES, Report, ReportFormat, check_target, write_report
from attribution.workspace import RunQuery, Workspace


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
    intake, workspace, target = Intake(include_succeeded=include_succeeded), Workspace(), target_of(out)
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
