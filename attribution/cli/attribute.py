"""`misstep attribute` and `misstep methods`."""

from attribution.cli.batch import Batch, Methods, ModelOptions
from attribution.cli.inputs import AsJson, InputOptions, Paths, finish, read_runs
from attribution.cli.terminal import emit, say
from attribution.core import Run, Verdict, one_line
from attribution.methods import METHODS
from attribution.readers import Intake
from attribution.workspace import Workspace


def attribute(
    paths: Paths, inputs: InputOptions, models: ModelOptions, method: Methods = None, as_json: AsJson = False
) -> None:
    """Name the agent and step that made each run fail. The default method is auto."""
    intake, batch = Intake(), Batch(method or ["auto"], models, Workspace())
    for run, verdicts in batch.attribute(read_runs(paths, inputs, intake)):
        if as_json:
            for verdict in verdicts:
                emit({"id": run.id, "source": run.source, **verdict.model_dump(mode="json")})
        else:
            _print(run, verdicts)
    finish(intake, batch.failed)


def methods(as_json: AsJson = False) -> None:
    """List the attribution methods."""
    for name, method in METHODS.items():
        if as_json:
            emit({"name": name, "needs_model": method.needs_model, "summary": method.summary})
        else:
            say((f"{name:<16}", "bold"), ("model  " if method.needs_model else "free   ", "dim"), method.summary)


def _print(run: Run, verdicts: list[Verdict]) -> None:
    say((run.source, "bold"), (f"  {run.id}", "dim"))
    if run.task:
        say((one_line(run.task, 110), "dim"), indent=2)
    for verdict in verdicts:
        sure = "" if verdict.confidence is None else f", confidence {verdict.confidence:.0%}"
        say((f"{verdict.agent}, step {verdict.step}", "bold red"), (f"  {verdict.ran}{sure}", "dim"), indent=2)
        say(verdict.reason, indent=4)
        for quote in verdict.quotes:
            say((f"step {quote.step}: ", "dim"), (f"“{one_line(quote.text, 200)}”", "italic"), indent=4)
        if others := [f"step {other.step} ({other.probability:.0%})" for other in verdict.runners_up]:
            say((f"Runners-up: {', '.join(others)}", "dim"), indent=4)
    say()
