"""`misstep evaluate`."""

from typing import Annotated

import typer
from rich.text import Text

from attribution.cli import terminal
from attribution.cli.options import AsJson, InputOptions, Methods, ModelOptions, Paths, WorkOptions
from attribution.cli.read_and_run import CommandLogs, run_with_progress
from attribution.evaluation import Against, tables
from attribution.evaluation.results import Scoreboard
from attribution.pipeline.evaluate import ScoreRecords, Scoring
from attribution.workspace import Workspace

_WIDE_TERMINAL = 130


def evaluate(
    paths: Paths,
    inputs: InputOptions,
    models: ModelOptions,
    work: WorkOptions,
    method: Methods = None,
    against: Annotated[Against, typer.Option(help="With both, a correction outranks the label.")] = "both",
    details: Annotated[bool, typer.Option("--details", help="Print every measure and split.")] = False,
    as_json: AsJson = False,
) -> None:
    """Score methods on every labelled or corrected run.

    Unless methods are named, this runs the free ones (with --model, the others too) and adds all stored verdicts.
    """
    scoring = Scoring(models.runner(Workspace(), work), method, against)
    if scoring.not_downloaded:
        terminal.note("stepfinder and ascon are not run. Name one with -m to download their embedder (23 MB), once.")
    logs = CommandLogs(paths, inputs)
    board = scoring.board(run_with_progress(scoring.job, logs, models, scoring.can_be_scored))
    if not board.baselines:
        terminal.note(f"{board.basis.summary} Give --labels, or record a call with `misstep correct`.", "yellow")
        logs.exit()
    if as_json:
        terminal.note(board.basis.summary)
        for record in ScoreRecords(board):
            terminal.emit(record.model_dump())
    else:
        _print(board, details)
    logs.exit(scoring.job)


def _print(board: Scoreboard, details: bool) -> None:
    shown = [tables.overall(board), *tables.by_source(board)]
    if details:
        shown += [*tables.by_length(board), *tables.by_reference(board), tables.differences(board)]
        shown += tables.details(board)
    for table in shown:
        terminal.say((table.title, "bold"))
        terminal.table(table.headings, ([_cell(cell, row.baseline) for cell in row.cells] for row in table.rows))
        if table.note:
            terminal.say((table.note, "dim"))
        terminal.say()
    terminal.say(board.basis.summary)
    terminal.say(board.conclusion)


def _cell(cell: tables.Cell, baseline: bool) -> Text:
    wide = not terminal.out.is_terminal or terminal.out.width >= _WIDE_TERMINAL
    aside = f" ({cell.aside})" if wide else f"\n{cell.aside}"
    return terminal.text(cell.text, "italic" if baseline else "") + terminal.text(cell.aside and aside, "dim")
