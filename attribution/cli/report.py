"""`misstep report`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.batch import Methods, ModelOptions
from attribution.cli.comparison import Comparison
from attribution.cli.inputs import InputOptions, Paths, finish, read_runs
from attribution.cli.writing import Out, format_of, target_of, writing
from attribution.core import Run
from attribution.readers import Intake
from attribution.reports import REPORT_SUFFIXES, Report, ReportFormat, check_target, write_report
from attribution.workspace import RunQuery, Workspace


def report(
    paths: Paths,
    inputs: InputOptions,
    models: ModelOptions,
    method: Methods = None,
    format: Annotated[ReportFormat | None, typer.Option(help="The default goes by the suffix, or is markdown.")] = None,
    out: Out = None,
) -> None:
    """Write up the runs: who is blamed for each, and what keeps going wrong.

    Unless methods are named, this runs auto and adds all stored verdicts. A correction outranks them.
    """
    intake, workspace, target = Intake(), Workspace(), target_of(out)
    comparison = Comparison(method, ["auto"], models, workspace)
    if target:
        check_target(target, [*paths, *filter(None, [inputs.labels])], workspace)
    ids: set[str] = set()

    def failures() -> Iterator[tuple[Run, str]]:
        for run, collection in read_runs(paths, inputs, intake, prints=False):
            ids.add(run.id)
            if intake.admit(run):
                yield run, collection
            else:
                comparison.store(run, collection)

    variants = {verdict.variant for _, verdicts in comparison.verdicts(failures()) for verdict in verdicts.values()}
    comparison.check()
    made = Report(workspace, RunQuery(ids=tuple(ids)), sorted(variants) if method else None)
    with writing(target) as file:
        write_report(made, format or format_of(target, REPORT_SUFFIXES, "markdown"), file)
    if target:
        terminal.note(f"Wrote {target}: {made.summary}")
    finish(intake, comparison.failed)
