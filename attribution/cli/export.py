"""`misstep export`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from attribution.cli import terminal
from attribution.cli.inputs import InputOptions, finish, read_runs
from attribution.cli.writing import Out, format_of, target_of, writing
from attribution.core import UsageError, count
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
    runner, ids = Runner(workspace), set()
    for run, collection in read_runs(paths, inputs, intake, prints=False) if paths else ():
        runner.add(run, collection)
        ids.add(run.id)
    query = RunQuery(ids=tuple(ids) if paths else None, only="judged", reviewed=None if include_labelled else True)
    written = 0

    def records() -> Iterator[dict[str, Any]]:
        nonlocal written
        for record in labelled_runs(workspace, query):
            written += 1
            yield record
        if not written:
            advice = "Record one with `misstep correct`" + ", or add --include-labelled" * (not include_labelled)
            raise UsageError(f"Nothing to export: no run has a correction that blames a step. {advice}.")

    suffix = target.suffix.lower() if target else ".json"
    if target and format == "who-and-when" and suffix not in (".json", ".jsonl"):
        with whole_folder(target) as folder:
            write_folder(records(), folder)
    else:
        with writing(target) as file:
            write_export(records(), format, file, lines=suffix == ".jsonl")
    terminal.note(f"Wrote {count(written, 'labelled run')}{f' to {target}' * bool(target)}.")
    if aside := workspace.count_runs(query) - written:
        terminal.note(f"Left out: {count(aside, 'run')} marked unsure or not an agent's fault.")
    finish(intake)
