"""`misstep attribute` and `misstep methods`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.options import ModelOptions, WorkOptions
from attribution.cli.reading import AsJson, IncludeSucceeded, InputOptions, Paths, account, finish, read_runs
from attribution.cli.terminal import emit, say
from attribution.core import MODES, Run, UsageError, Verdict, count, one_line
from attribution.judges import Deferred, destination, is_batch_input
from attribution.methods import METHODS
from attribution.pipeline import Job, Runner
from attribution.readers import ImportResult
from attribution.workspace import Workspace

# Running methods over the runs that a command names.


Methods = Annotated[
    list[str] | None, typer.Option("--method", "-m", metavar="METHOD", help="A method to run; repeat it for several.")
]


class Batch:
    def __init__(self, methods: Sequence[str], options: ModelOptions, work: WorkOptions, workspace: Workspace) -> None:
        """Wrong usage is refused here, before any work is done."""
        self.methods = list(dict.fromkeys(methods))
        self.failed = False
        """Whether a verdict failed, is pending or met the budget."""
        self._out, self._deferred = options.batch_out, _deferred(options)
        self.runner = Runner(
            workspace, options.settings(), symptom=options.symptom, deferred=self._deferred, workers=work.start()
        )
        self.runner.check(self.methods)

    def attribute(
        self, runs: Iterable[tuple[Run, str]], wanted: Callable[[Run], bool], prints: bool = False
    ) -> Iterator[tuple[Run, list[Verdict]]]:
        """Store each run under its collection, and yield those that are `wanted` with a verdict for each method."""
        asks = any(map(self.runner.uses_model, self.methods))
        free = [name for name in self.methods if not asks or self.runner.is_portable(name)]
        choices: deque[bool] = deque()

        def methods(run: Run) -> list[str]:
            choices.append(wanted(run))
            return free if choices[-1] else []

        stored = (pair for pair in self.runner.add_all(runs, methods) if choices.popleft())
        for run, verdicts in self._with_model((run for run, _ in stored), prints) if asks else stored:
            self.failed |= any(verdict.status in ("error", "pending") for verdict in verdicts)
            yield run, verdicts

    def _with_model(self, stored: Iterable[Run], prints: bool) -> Iterator[tuple[Run, list[Verdict]]]:
        """All runs are stored first, so that the cost can be told before any of it is spent."""
        ids, sources = [], []
        for run in stored:
            ids.append(run.id)
            sources.append(run.source)
        job = Job(self.runner, ids, self.methods)
        self._announce(job)
        with terminal.progress("Attributing", prints) as progress:
            for done, (place, run, verdicts) in enumerate(job.results(), 1):
                yield run.model_copy(update={"source": sources[place]}), verdicts
                progress(done, len(ids))
        if self._deferred:
            self._hand_over(self._deferred)
        else:
            terminal.note(job.account)

    def _announce(self, job: Job) -> None:
        estimates = {name: usage for name, usage in job.estimate().items() if usage.calls}
        for name, usage in estimates.items():
            terminal.note(f"{name}: at most {'about ' * job.sampled}{usage.summary}.")
        where, leaves = destination(self.runner.service.model)
        if estimates and leaves and not self._deferred:
            terminal.note(f"The text of {count(len(job.run_ids), 'run')} goes to {where}.")

    def _hand_over(self, deferred: Deferred) -> None:
        if deferred.replies and not deferred.used and deferred.waiting:
            terminal.note(
                "No reply in --batch-in answers an open request. Give the latest output file, "
                "with the same logs, model and options as for --batch-out.",
                "yellow",
            )
        if self._out:
            deferred.write_batch(self._out)
            terminal.note(f"{count(len(deferred.waiting), 'request')} written to {self._out}.")


def _deferred(options: ModelOptions) -> Deferred | None:
    if not options.batch_out and not options.batch_in:
        return None
    if not options.settings().model:
        raise UsageError("A batch file names its model. Give one with --model; it will not be called.")
    out = options.batch_out
    if out and not _may_write(out):
        raise UsageError(f"{out}: cannot take the requests. Give a new file in a folder that exists, or an old batch.")
    advice = f"Send {out} to the Batch API, then run again with --batch-in and its output."
    deferred = Deferred(advice if out else "Run again with --batch-out to get the open requests.")
    for path in options.batch_in or ():
        for warning in deferred.read_batch(path):
            terminal.note(warning, "yellow")
    return deferred


def _may_write(path: Path) -> bool:
    """Never over a log, or over replies that were paid for."""
    try:
        return is_batch_input(path) if path.exists() else path.parent.is_dir()
    except OSError:
        return False


# `misstep attribute` and `misstep methods`.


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
    intake, batch = (
        ImportResult(include_succeeded=include_succeeded),
        Batch(method or ["auto"], models, work, Workspace()),
    )
    told: set[str] = set()
    read = read_runs(paths, inputs, intake, prints=True, spread=batch.runner.spread)
    for run, verdicts in batch.attribute(read, intake.admit, prints=True):
        if as_json:
            for verdict in verdicts:
                emit({"id": run.id, "source": run.source, **verdict.model_dump(mode="json")})
        else:
            _print(run, verdicts, told)
    account(paths, intake)
    finish(intake, batch.failed)


def methods(as_json: AsJson = False) -> None:
    """List the attribution methods."""
    for name, method in METHODS.items():
        if as_json:
            emit({"name": name, "needs_model": method.needs_model, "summary": method.summary})
        else:
            say((f"{name:<16}", "bold"), ("model  " if method.needs_model else "free   ", "dim"), method.summary)


def _print(run: Run, verdicts: list[Verdict], told: set[str]) -> None:
    """`told` holds the failures that were printed before, which are not spelt out again."""
    say((run.source, "bold"), (f"  {run.id}", "dim"))
    if run.task:
        say((one_line(run.task, 110), "dim"), indent=2)
    for verdict in verdicts:
        if verdict.status == "ok":
            _print_blame(verdict)
        else:
            again = verdict.reason in told
            say((verdict.status, "bold yellow"), (f"  {verdict.variant}{', as above' * again}", "dim"), indent=2)
            if not again:
                say(verdict.reason, indent=4)
            told.add(verdict.reason)
    say()


def _print_blame(verdict: Verdict) -> None:
    sure = "" if verdict.confidence is None else f", confidence {verdict.confidence:.0%}"
    say((f"{verdict.agent}, step {verdict.step}", "bold red"), (f"  {verdict.variant}{sure}", "dim"), indent=2)
    for line in verdict.reason.splitlines():
        say(line, indent=4)
    for quote in verdict.quotes:
        say((f"step {quote.step}: ", "dim"), (f"“{one_line(quote.text, 200)}”", "italic"), indent=4)
    if verdict.fix:
        say(("Suggested fix: ", "green"), one_line(verdict.fix, 600), indent=4)
    asides = {
        "Runners-up": ", ".join(f"step {other.step} ({other.probability:.0%})" for other in verdict.runners_up),
        "Suggested failure mode": ", ".join(dict.fromkeys(MODES.get(f.mode, f.mode) for f in verdict.faults)),
        "Notes": "; ".join(verdict.notes),
        "Usage": verdict.usage.summary if verdict.usage.calls else "",
    }
    for name, aside in asides.items():
        if aside:
            say((f"{name}: {aside}", "dim"), indent=4)
