"""`misstep evaluate`."""

from collections.abc import Iterator
from typing import Annotated

import typer
from rich.text import Text

from attribution import evaluation
from attribution.cli import terminal
from attribution.cli.attribute import Methods
from attribution.cli.comparison import Comparison
from attribution.cli.options import ModelOptions, WorkOptions
from attribution.cli.reading import AsJson, InputOptions, Paths, finish, read_runs
from attribution.core import Run
from attribution.evaluation import Against, Case, Scoreboard, tables
from attribution.methods import METHODS
from attribution.readers import ImportResult
from attribution.workspace import Workspace

_ONLY_BY_NAME = ("auto", "cascade", "replay")
_ROOMY = 130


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
    intake, workspace = ImportResult(), Workspace()
    comparison = Comparison(method, [] if method else _at_hand(bool(models.settings().model)), models, work, workspace)
    cases: dict[object, Case] = {}

    def with_truth() -> Iterator[tuple[Run, str]]:
        for run, collection in read_runs(paths, inputs, intake, spread=comparison.spread):
            case = Case.of(run, workspace.correction(run.id))
            if case.truth(against):
                yield run, collection
            else:
                cases[case.id, case.label] = case

    for run, verdicts in comparison.verdicts(with_truth(), lambda run: True):
        case = Case.of(run, workspace.correction(run.id), verdicts)
        cases[case.id, case.label] = case  # copies of one run count once
    board = evaluation.Evaluation(cases.values(), against).board
    if not board.baselines:
        terminal.note(f"{board.basis.summary} Give --labels, or record a call with `misstep correct`.", "yellow")
        return finish(intake)
    comparison.check()
    if as_json:
        terminal.note(board.basis.summary)
        baselines = {baseline.method: baseline.model_dump(exclude={"method"}) for baseline in board.baselines}
        for score in board.scores:
            first = {"method": score.method, "variant": score.variant}
            terminal.emit(first | score.model_dump() | board.basis.model_dump() | {"baselines": baselines})
    else:
        _print(board, details)
    return finish(intake, comparison.failed)


def _at_hand(has_model: bool) -> list[str]:
    """Nothing is downloaded for a method that nobody named."""
    from attribution.learning.embeddings import default_is_downloaded

    names = [name for name, known in METHODS.items() if has_model or not known.needs_model]
    left_out = set(_ONLY_BY_NAME)
    if not default_is_downloaded():
        left_out |= {"stepfinder", "ascon"}
        terminal.note("stepfinder and ascon are not run. Name one with -m to download their embedder (23 MB), once.")
    return [name for name in names if name not in left_out]


def _print(board: Scoreboard, details: bool) -> None:
    shown = [tables.overall(board), *tables.by_source(board)]
    if details:
        shown += [*tables.by_length(board), *tables.by_reference(board), tables.differences(board)]
        shown += tables.details(board)
    for table in shown:
        _draw(table)
    terminal.say(board.basis.summary)
    terminal.say(board.conclusion)


def _draw(table: tables.Table) -> None:
    terminal.say((table.title, "bold"))
    terminal.table(table.headings, ([_cell(cell, row.baseline) for cell in row.cells] for row in table.rows))
    if table.note:
        terminal.say((table.note, "dim"))
    terminal.say()


def _cell(cell: tables.Cell, baseline: bool) -> Text:
    roomy = not terminal.out.is_terminal or terminal.out.width >= _ROOMY
    aside = f" ({cell.aside})" if roomy else f"\n{cell.aside}"
    return terminal.text(cell.text, "italic" if baseline else "") + terminal.text(cell.aside and aside, "dim")
