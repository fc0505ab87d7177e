"""`misstep attribute`."""

from attribution.cli.options import AsJson, IncludeSucceeded, InputOptions, Methods, ModelOptions, Paths, WorkOptions
from attribution.cli.read_and_run import CommandLogs, run_with_progress
from attribution.cli.terminal import emit, say
from attribution.core import MODES, Run, Verdict, one_line
from attribution.pipeline import Job
from attribution.workspace import Workspace


def attribute(
    paths: Paths,
    inputs: InputOptions,
    models: ModelOptions,
    work: WorkOptions,
    method: Methods = None,
    include_succeeded: IncludeSucceeded = False,
    as_json: AsJson = False,
) -> None:
    """Name the agent and step that made each run fail. The default method is auto."""
    job = Job(models.runner(Workspace(), work), method or ["auto"])
    logs = CommandLogs(paths, inputs, include_succeeded, prints=True)
    printed: set[str] = set()
    for run, verdicts in run_with_progress(job, logs, models):
        if as_json:
            for verdict in verdicts:
                emit({"id": run.id, "source": run.source, **verdict.model_dump(mode="json")})
        else:
            _print(run, verdicts, printed)
    logs.exit(job)


def _print(run: Run, verdicts: list[Verdict], printed: set[str]) -> None:
    """`printed` has the reasons of earlier failures, which are not repeated."""
    say((run.source, "bold"), (f"  {run.id}", "dim"))
    if run.task:
        say((one_line(run.task, 110), "dim"), indent=2)
    for verdict in verdicts:
        if verdict.status == "ok":
            _print_blame(verdict)
        else:
            again = verdict.reason in printed
            say((verdict.status, "bold yellow"), (f"  {verdict.variant}{', as above' * again}", "dim"), indent=2)
            if not again:
                say(verdict.reason, indent=4)
            printed.add(verdict.reason)
    say()


def _print_blame(verdict: Verdict) -> None:
    sure = "" if verdict.confidence is None or verdict.is_guess else f", confidence {verdict.confidence:.0%}"
    style = "bold" if verdict.is_guess else "bold yellow" if verdict.basis == "rule" else "bold red"
    say((verdict.headline, style), (f"  {verdict.variant}{sure}", "dim"), indent=2)
    for line in verdict.reason.splitlines():
        say(line, indent=4)
    for quote in verdict.quotes:
        say((f"step {quote.step}: ", "dim"), (f"“{one_line(quote.text, 200)}”", "italic"), indent=4)
    if verdict.fix:
        say(("Suggested fix: ", "green"), one_line(verdict.fix, 600), indent=4)
    others = ", ".join(f"step {other.step} ({other.probability:.0%})" for other in verdict.runners_up)
    details = {
        "Other places to look" if verdict.is_guess else "Runners-up": others,
        "Suggested failure mode": ", ".join(dict.fromkeys(MODES.get(f.mode, f.mode) for f in verdict.faults)),
        "Notes": "; ".join(verdict.notes),
        "Usage": verdict.usage.summary if verdict.usage.calls else "",
    }
    for name, detail in details.items():
        if detail:
            say((f"{name}: {detail}", "dim"), indent=4)
