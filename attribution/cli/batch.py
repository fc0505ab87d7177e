"""Running methods over the runs that a command names."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.models import ModelOptions
from attribution.cli.work import WorkOptions
from attribution.core import Run, UsageError, Verdict, count
from attribution.judges import Deferred, destination, is_batch_input
from attribution.workspace import Job, Runner, Workspace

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
