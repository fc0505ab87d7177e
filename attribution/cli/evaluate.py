"""`misstep evaluate`."""

from rich import box
from rich.table import Table

from attribution.cli import terminal
from attribution.cli.batch import Batch, Methods, ModelOptions
from attribution.cli.inputs import AsJson, InputOptions, Paths, finish, read_runs
from attribution.core import UsageError, count
from attribution.evaluation import Case, Score, Scores, score, truth_of
from attribution.methods import METHODS
from attribution.readers import Intake
from attribution.workspace import Workspace


def evaluate(
    paths: Paths, inputs: InputOptions, models: ModelOptions, method: Methods = None, as_json: AsJson = False
) -> None:
    """Score methods on every labelled or corrected run. The default is every method."""
    intake, workspace = Intake(), Workspace()
    batch = Batch(
        method or [name for name, m in METHODS.items() if name != "auto" and not m.needs_model], models, workspace
    )
    names = batch.methods
    cases: dict[str, list[Case]] = {name: [] for name in names}
    found = read_runs(paths, inputs, intake, prints=False)
    for run, verdicts in batch.attribute(pair for pair in found if truth_of(pair[0], workspace.correction(pair[0].id))):
        if truth := truth_of(run, workspace.correction(run.id)):
            for verdict in verdicts:
                cases[verdict.method].append(Case(run.source, truth, verdict))
    scored = len(cases[names[0]])
    if not scored:
        raise UsageError("No run has a label or a correction to score against. Record one with `misstep correct`.")
    if scored < intake.runs:
        terminal.note(f"Not scored, for want of a label or a correction that blames a step: {intake.runs - scored:,}.")
    results = [score(name, cases[name]) for name in names]
    if as_json:
        for result in results:
            terminal.emit({"method": result.method} | result.model_dump())
    else:
        _print(results)
    finish(intake, batch.failed)


def _print(results: list[Scores]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Method", overflow="fold")
    for heading in ("Runs", "Agent", "Step"):
        table.add_column(heading, justify="right")
    for result in results:
        table.add_row(terminal.text(result.method), *_cells(result), style="bold")
        for folder, part in result.sources.items() if len(result.sources) > 1 else ():
            table.add_row(terminal.text(f"  {folder}"), *_cells(part))
    terminal.draw(table)
    corrected = results[0].corrected
    against = f"{count(results[0].runs - corrected, 'label')} and {count(corrected, 'correction')}"
    terminal.say((f"Exact matches, against {against}.", "dim"))


def _cells(part: Score) -> list[str]:
    shares = (part.agent_accuracy, part.step_accuracy)
    return [f"{part.runs:,}", *("–" if share is None else f"{share:.1%}" for share in shares)]
