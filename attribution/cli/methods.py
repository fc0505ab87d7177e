"""Listing, scoring and training methods: `misstep methods`, `evaluate`, `train` and `inject`."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from attribution.cli import terminal
from attribution.cli.options import (
    AsJson,
    InputOptions,
    Methods,
    ModelOptions,
    OptionalPaths,
    Paths,
    WorkOptions,
    switch,
)
from attribution.cli.read_and_run import CommandLogs, run_stored, run_with_progress
from attribution.core import Correction, Run, UsageError, atomic_write, count
from attribution.core.atomic_files import remove_unfinished
from attribution.evaluation import Against, tables
from attribution.evaluation.results import Scoreboard
from attribution.evidence import Evidence
from attribution.learning import KINDS
from attribution.learning.injection import FAULTS, as_log, plant
from attribution.learning.model_files import path_for
from attribution.methods import METHODS
from attribution.pipeline.evaluate import ScoreRecords, Scoring, job_after_training
from attribution.workspace import RunQuery, Workspace

if TYPE_CHECKING:
    from attribution.learning.training import TrainingReport

_WIDE_TERMINAL = 130


def methods(as_json: AsJson = False) -> None:
    """List the attribution methods."""
    for name, method in METHODS.items():
        if as_json:
            terminal.emit({"name": name, "needs_model": method.needs_model, "summary": method.summary})
        else:
            terminal.say(
                (f"{name:<16}", "bold"), ("model  " if method.needs_model else "free   ", "dim"), method.summary
            )


def evaluate(
    paths: Paths,
    inputs: InputOptions,
    models: ModelOptions,
    work: WorkOptions,
    method: Methods = None,
    against: Annotated[
        Against, typer.Option(help="Score against these. With both, a correction outranks a label.")
    ] = "both",
    details: Annotated[bool, switch("--details", help="Print every measure and split.")] = False,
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
        _print_scores(board, details)
    logs.exit(scoring.job)


def train(
    inputs: InputOptions,
    paths: OptionalPaths = None,
    method: Annotated[
        str, typer.Option("--method", "-m", metavar="METHOD", help=f"Train one of {', '.join(KINDS)}.")
    ] = "ranker",
    embedder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Embed text with onnx:FOLDER, onnx:OWNER/REPOSITORY or litellm:MODEL."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32, help="Seed the folds and the first weights.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Train a model for each agent system on its labels and corrections.

    A model that is worse than the one before is not kept.
    """
    from attribution.learning import training

    workspace, logs = Workspace(), CommandLogs(paths or (), inputs)
    remove_unfinished(path_for(workspace.home, "ranker", "").parent)  # also if this training saves no model
    runs: Iterable[tuple[Run, Correction | None]]
    runs = workspace.runs(RunQuery(only="judged", with_removed=True, distinct=True))
    if paths:
        runs = ((run, workspace.correction_of(run)) for run in logs.runs())
    examples = training.examples_of(runs, inputs.system)
    with terminal.stages() as advance:
        started: set[str] = set()

        def progress(stage: str, share: float) -> None:
            if stage not in started and not terminal.err.is_terminal:
                terminal.note(f"{stage}…")
            started.add(stage)
            advance(stage, round(100 * share), 100)

        trained = training.train(method, examples, workspace.home, embedder=embedder, seed=seed, progress=progress)
        reports = list(trained)
    for report in reports:
        if as_json:
            terminal.emit(report.model_dump())
        else:
            _print_training(report)
    if any(report.outcome == "saved" for report in reports):
        run_stored(job_after_training(workspace, method), "Updating verdicts")
    logs.exit()


def inject(
    paths: Paths,
    inputs: InputOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the new runs to this folder.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed plants the same faults.")] = 0,
    fault: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"Plant only this kind. The kinds are {', '.join(FAULTS)}."),
    ] = None,
) -> None:
    """Plant known faults in copies of runs, to make labelled runs for training."""
    for name in fault or ():
        if name not in FAULTS:
            raise UsageError(f"No fault is called {name!r}. Pick from: {', '.join(FAULTS)}.")
    logs, faults = CommandLogs(paths, inputs), list(dict.fromkeys(fault or FAULTS))
    written = dict.fromkeys(faults, 0)
    runs: Counter[str] = Counter()
    for run in logs.runs():
        if run.label and run.label.origin == "injected":
            runs["injected"] += 1
            continue
        evidence = Evidence(run.trajectory)
        planted = {name: made for name in faults if (made := plant(run, evidence, name, seed))}
        for name, made in planted.items():
            _write(made, out.expanduser())
            written[name] += 1
        runs["unfit" if not planted else "failed" if run.outcome == "failed" or run.label else "sound"] += 1
    if runs["injected"]:
        terminal.note(f"Left alone, for holding a planted fault already: {count(runs['injected'], 'run')}.")
    if not any(written.values()):
        raise UsageError("No fault fits these runs. Give runs in which agents take a few turns, and none was planted.")
    terminal.say(f"Wrote {count(sum(written.values()), 'labelled run')} to {out}.")
    for name, number in written.items():
        terminal.say((f"{name:<20}", "dim"), f"{number:>6,}", indent=2)
    if runs["unfit"]:
        terminal.note(f"No fault fits {count(runs['unfit'], 'run')}.")
    if runs["failed"]:
        failed = f"{count(runs['failed'], 'run')} had failed already, so the planted fault is not the only one."
        terminal.note(f"{failed} Runs that succeeded give cleaner labels.", "yellow")
    logs.exit()


def _print_scores(board: Scoreboard, details: bool) -> None:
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


def _print_training(report: "TrainingReport") -> None:
    terminal.say((report.title, "bold"))
    if cells := report.table():
        terminal.table(cells[0], cells[1:])
    terminal.say((f"{report.heading}. {report.conclusion}", "green" if report.outcome == "saved" else "yellow"))
    for line in filter(None, [*report.caveats, report.path]):
        terminal.say((line, "dim"))
    terminal.say()


def _write(run: Run, folder: Path) -> None:
    """The file is named after the run's id, which does not give the fault away."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / f"{run.id}.json") as file:
            file.write(json.dumps(as_log(run), indent=2, ensure_ascii=False).encode() + b"\n")
    except OSError as error:
        raise UsageError(f"{folder} cannot be written ({error.strerror}). Name another folder with --out.") from None
