"""`misstep train`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from attribution.cli import terminal
from attribution.cli.inputs import AsJson, InputOptions, finish, read_runs
from attribution.core import load_settings
from attribution.learning import KINDS, Report
from attribution.readers import Intake
from attribution.workspace import RunQuery, Workspace

if TYPE_CHECKING:
    from attribution.learning.crossfit import Progress


def train(
    inputs: InputOptions,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH...]", help="Labelled or corrected runs. The default is all in the workspace."),
    ] = None,
    method: Annotated[
        str, typer.Option("--method", "-m", metavar="METHOD", help=f"One of: {', '.join(KINDS)}.")
    ] = "ranker",
    embedder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For the networks: onnx:FOLDER, onnx:OWNER/REPOSITORY or litellm:MODEL."),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32, help="Draws the folds and the first weights.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Train a model for each agent system on labels and corrections. One that is worse than before is not kept."""
    from attribution.learning import training

    intake, workspace = Intake(), Workspace()
    runs = workspace.runs(RunQuery(only="judged", with_removed=True))
    if paths:
        runs = ((run, workspace.correction(run.id)) for run, _ in read_runs(paths, inputs, intake))
    examples = training.examples_of(runs, inputs.system)
    with _stages() as progress:
        reports = list(
            training.train(
                method, examples, load_settings().home.expanduser(), embedder=embedder, seed=seed, progress=progress
            )
        )
    for report in reports:
        if as_json:
            terminal.emit(report.model_dump())
        else:
            _print(report)
    finish(intake)


@contextmanager
def _stages() -> Iterator["Progress"]:
    """A bar for each stage in turn, or where there is no terminal, a line."""
    with ExitStack() as stack:
        bars: dict[str, Callable[[int, int], None]] = {}

        def progress(stage: str, share: float) -> None:
            if stage not in bars:
                stack.close()
                bars.clear()
                bars[stage] = stack.enter_context(terminal.progress(stage, prints=False))
                if not terminal.err.is_terminal:
                    terminal.note(f"{stage}…")
            bars[stage](round(100 * share), 100)

        yield progress


def _print(report: Report) -> None:
    terminal.say((report.title, "bold"))
    if cells := report.table():
        terminal.table(cells[0], (list(map(terminal.text, row)) for row in cells[1:]))
    terminal.say((f"{report.heading}. {report.conclusion}", "green" if report.outcome == "saved" else "yellow"))
    for line in filter(None, [*report.caveats, report.path]):
        terminal.say((line, "dim"))
    terminal.say()
