"""Reading logs and running methods for a command, with progress, warnings and costs on standard error."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import NoReturn

import typer

from attribution.cli import terminal
from attribution.cli.options import InputOptions, ModelOptions
from attribution.core import Run, Settings, TaskMapper, UsageError, Verdict, count, listing, load_settings
from attribution.judges import destination, providers_with_keys
from attribution.pipeline import Job, Runner, import_logs, run_methods
from attribution.pipeline.named_logs import NamedLogs
from attribution.readers import NO_LOGS, FindRecords, FoundRun
from attribution.workspace import RunQuery

_MOST_LISTED = 50


class CommandLogs(NamedLogs):
    """The logs that a command names. Reading them prints their warnings and the files that could not be read."""

    def __init__(
        self, paths: Sequence[str], options: InputOptions, include_succeeded: bool | None = True, prints: bool = False
    ) -> None:
        """A command that `prints` each run as it is read gets the summary after its last one, from `exit`.

        `include_succeeded` is None for one that has no such flag, and so does not say that passed runs get no verdict.
        """
        super().__init__(paths, options.read_options(), bool(include_succeeded))
        self.prints, self._counts_left_out = prints, include_succeeded is not None

    def read(
        self, settings: Settings, mapper: TaskMapper | None = None, find_records: FindRecords | None = None
    ) -> Iterator[FoundRun]:
        sources: dict[str, list[str]] = defaultdict(list)
        with terminal.progress("Reading", self.prints) as self.progress:
            for found in super().read(settings, mapper, find_records):
                for warning in found.run.warnings:
                    sources[warning].append(found.run.source)
                    if len(sources[warning]) == 1 and len(sources) <= _MOST_LISTED:
                        terminal.note(f"{found.run.source}: {warning}", "yellow")
                yield found
        _print_other_warnings(sources)
        if not self.prints or not self.result.runs:
            self._summarise()

    def store(self, runner: Runner) -> RunQuery:
        """Import the logs that have changed, and select their runs. With no logs, it selects all, or an experiment."""
        if not self.given:
            return RunQuery(experiment=self.options.experiment)
        # Only a full reading can tell which rows of a table of outcomes find no run.
        deque(import_logs(runner, self, unchanged="read" if self.options.outcomes else "list"), 0)
        return RunQuery(ids=self.result.ids)

    def runs(self) -> Iterator[Run]:
        """For the commands that store no runs."""
        self.stores = False
        return (found.run for found in self.read(load_settings()))

    def exit(self, job: Job | None = None) -> NoReturn:
        """End the command, with status 1 if a file could not be read, or a verdict failed or is pending."""
        if self.prints:
            self._summarise()
        raise typer.Exit(1 if self.result.problems or (job and job.problems) else 0)

    def _summarise(self) -> None:
        """Say what was skipped or unreadable, and stop the command if nothing was read."""
        result = self.result
        result.left_out *= self._counts_left_out
        for line in result.not_logs[:_MOST_LISTED]:
            terminal.note(f"Skipped {line}")
        for note in result.notes:
            terminal.note(note, "yellow")
        for problem in result.problems:
            terminal.note(problem, "red")
        if result.skipped or result.left_out or result.runs > 1:
            terminal.note(result.summary + (" Add --include-succeeded to attribute all." if result.left_out else ""))
        if not result.runs and result.problems:
            raise typer.Exit(2)
        if not result.runs:
            raise UsageError(f"{', '.join(map(str, self.given))}: {NO_LOGS}")


def _print_other_warnings(sources: Mapping[str, Sequence[str]]) -> None:
    """Each warning was printed for its first run alone. `sources` has those of all its runs."""
    for warning, (_, *others) in islice(sources.items(), _MOST_LISTED):
        if others:
            terminal.note(f"Also {listing(others, 2)}: {warning}", "yellow")
    if len(sources) > _MOST_LISTED:
        more = count(len(sources) - _MOST_LISTED, "more warning")
        terminal.note(f"Not shown: {more}. `misstep show --json` has them all.", "yellow")


def run_with_progress(
    job: Job, logs: CommandLogs, options: ModelOptions, only: Callable[[Run], bool] = lambda run: True
) -> Iterator[tuple[Run, list[Verdict]]]:
    """`run_methods`. With a model, it prints the estimate first, then a progress bar, and at the end what was spent."""
    with ExitStack() as stack:
        bar: Callable[[int, int], None] | None = None

        def before_calls() -> None:
            nonlocal bar
            print_estimate(job)
            bar = stack.enter_context(terminal.progress("Attributing", logs.prints))

        is_unsure = False
        for done, (run, verdicts) in enumerate(run_methods(job, logs, only=only, before_calls=before_calls), 1):
            yield run, verdicts
            is_unsure |= bool(verdicts) and all(verdict.basis in ("rule", "guess") for verdict in verdicts)
            if bar:
                bar(done, len(job.run_ids))
    if job.uses_model:
        print_outcome(job, options)
    elif is_unsure and not job.runner.settings.model:
        _offer_models()


def run_stored(job: Job, title: str) -> None:
    """Run a job on its stored runs, with a progress bar."""
    with terminal.progress(title, prints=False) as bar:
        for done, _ in enumerate(run_methods(job), 1):
            bar(done, len(job.run_ids))


def _offer_models() -> None:
    """Name the models that the keys in the environment can pay for. With no key, only a person is told anything."""
    offers = [f"--model {one.model} ({one.key_variable} is set)" for one in providers_with_keys()]
    if offers or terminal.err.is_terminal:
        keys = f"Add {' or '.join(offers)}, which sends it the logs. " if offers else ""
        terminal.note(f"A model finds more than rules do. {keys}--model ollama lists the models of a local Ollama.")


def print_estimate(job: Job) -> None:
    estimates = {name: usage for name, usage in job.estimate().items() if usage.calls}
    for name, usage in estimates.items():
        terminal.note(f"{name}: at most {'about ' * job.sampled}{usage.summary}.")
    where, is_remote = destination(job.runner.service.model)
    if estimates and is_remote and not job.runner.deferred:
        terminal.note(f"The text of {count(len(job.run_ids), 'run')} goes to {where}.")
    if estimates and (most := job.runner.settings.examples):
        terminal.note(f"Each request also holds parts of up to {count(most, 'other run')}, as examples.")


def print_outcome(job: Job, options: ModelOptions) -> None:
    """With --batch-out, this also writes the open requests."""
    deferred = job.runner.deferred
    if not deferred:
        terminal.note(job.spending_summary)
        return
    if deferred.replies and not deferred.used and deferred.waiting:
        terminal.note(
            "No reply in --batch-in answers an open request. Give the latest output file, "
            "with the same logs, model and options as for --batch-out.",
            "yellow",
        )
    if options.batch_out:
        files = deferred.write_batch(options.batch_out)
        advice = " Send each as a batch of its own, and give --batch-in once for each output." * (len(files) > 1)
        terminal.note(f"{count(len(deferred.waiting), 'request')} written to {listing(files, len(files))}.{advice}")
