"""Looking at runs and changing them: `misstep list`, `show`, `correct` and `remove`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Annotated, Any, Literal

import typer

from attribution.cli.options import AsJson, InputOptions, OptionalPaths, Paths, WorkOptions, switch
from attribution.cli.read_and_run import CommandLogs
from attribution.cli.terminal import emit, note, out, say, titled
from attribution.core import (
    BASIS_WORDS,
    Correction,
    Outcome,
    Run,
    Step,
    UsageError,
    Verdict,
    count,
    listing,
    make_correction,
    one_line,
)
from attribution.evidence import Evidence, preview
from attribution.figures import cause_facts
from attribution.figures.run_facts import (
    OUTCOME_WORDS,
    checks_tally,
    experiment_name,
    experiment_names,
    failed_check_lines,
    pass_rate_summary,
    run_facts,
)
from attribution.pipeline import Runner, find_causes, import_logs
from attribution.readers.input_files import full_path
from attribution.workspace import RunQuery, RunSummary, StoredRun, Workspace
from attribution.workspace.trace_files import remove_with_traces

_GRADED = {"source_id", "task_id", "trial", "experiment", "score", "reference", "checks", "usage"}
_INTERNAL: dict[str, Any] = {"kind": True, "decisive": True, "call": {"compared", "by_user"}}
_MOST_CHECKS = 8
_TITLE_WIDTH = 12
_OUTCOMES: dict[str, Outcome] = {"failed": "failed", "passed": "succeeded", "unknown": "unknown"}
_TONES = {"failed": "red", "succeeded": "green", "unknown": "dim"}


def list_runs(
    inputs: InputOptions,
    work: WorkOptions,
    paths: OptionalPaths = None,
    only: Annotated[
        Literal["failed", "passed", "unknown"] | None, typer.Option(help="List the runs with this outcome.")
    ] = None,
    task_id: Annotated[str | None, typer.Option(metavar="ID", help="List the trials of this task.")] = None,
    cause: Annotated[str | None, typer.Option(metavar="ID", help="List the runs of this cause.")] = None,
    search: Annotated[str, typer.Option(metavar="WORDS", help="List the runs that have all these words.")] = "",
    as_json: AsJson = False,
) -> None:
    """List runs with their ids, outcomes and verdicts."""
    workspace, logs = Workspace(), CommandLogs(paths or (), inputs, include_succeeded=None)
    query = logs.store(Runner(workspace, workers=work.start() if paths else None))
    if cause:
        find_causes(workspace, query)
        query = replace(query, cause=workspace.causes.resolve(cause))
    query = replace(query, words=search, outcome=_OUTCOMES.get(only or ""), task_id=task_id)
    runs = workspace.list_runs(query, limit=workspace.count_runs(query))
    if as_json:
        for run in runs:
            fields = run.model_dump(include={"source", "task", "task_id", "trial", "experiment", "outcome"})
            emit({"id": run.transcript, **fields})
    elif runs:
        _print_list(workspace, query, runs)
    else:
        has_runs = workspace.count_runs(RunQuery())
        note("No run fits." if has_runs else "The workspace has no runs. Give the path of some logs.")
    logs.exit()


def show(
    paths: Paths,
    inputs: InputOptions,
    steps: Annotated[
        str | None,
        typer.Option(metavar="FIRST-LAST", help="Print only these steps, in full, as in 4, 4-9 or 4-."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print runs step by step, with any cause that has been found."""
    wanted = None if steps is None else _step_range(steps)
    workspace, logs = Workspace(), CommandLogs(paths, inputs, prints=True)
    names = experiment_names(map(full_path, paths))
    for run in logs.runs():
        correction = workspace.correction_of(run)
        if wanted and not run.steps[wanted]:
            note(f"{run.source}: has no step {wanted.start}. Its steps are 0 to {len(run.steps) - 1}.", "yellow")
        if as_json:
            emit(_record(run, correction, run.steps[wanted or slice(None)]))
        elif wanted:
            _print_in_full(run, run.steps[wanted])
        else:
            _print(
                run,
                workspace.evidence(run),
                correction,
                _stored_verdict(workspace, run),
                experiment_name(run.experiment, names),
            )
    logs.exit()


def correct(
    path: Annotated[str, typer.Argument(metavar="PATH", help="Give the run's log or id, or FILE#N.")],
    step: Annotated[int, typer.Option(metavar="N", help="Blame this step. Steps count from 0.")],
    inputs: InputOptions,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Pick this run, if PATH has several.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Blame this agent, and not the step's author.")
    ] = None,
    mode: Annotated[
        str | None,
        typer.Option("--mode", metavar="MODE", help="Name the failure mode, such as FM-3.2 or one of your own."),
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Say what went wrong.")] = "",
) -> None:
    """Record which step really made a run fail. The log itself is never changed."""
    workspace, logs = Workspace(), CommandLogs([path], inputs)
    runner = Runner(workspace)
    found = list(logs.read(runner.settings))
    runs = {one.run.id: one.run for one in found}  # a correction applies to every occurrence of a transcript
    chosen = [name for name in runs if name.startswith((run_id or "").partition("-")[0])]
    if len(chosen) != 1:
        problem = f"holds {len(chosen)} runs" if chosen else f"holds no run with the id {run_id!r}"
        named = [f"{name} ({PurePath(runs[name].source).name})" for name in chosen or runs]
        raise UsageError(f"{path}: {problem}. Pick one with --run: {listing(named)}.")
    run = runs[chosen[0]]
    modes = workspace.causes.modes()
    correction = make_correction(run.trajectory, step=step, agent=agent, mode=mode, reason=reason, modes=modes)
    [stored] = import_logs(runner, logs, already_read=found, only=lambda other: other is run)
    workspace.add_correction(stored.run.key, correction)
    say("Recorded ", (correction.summary, "bold"), f" for {run.source}.")
    logs.exit()


def remove(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN", help="Give run ids, or the files or folders that runs were read from.")
    ],
    with_corrections: Annotated[
        bool, switch("--with-corrections", help="Delete their corrections too. This cannot be undone.")
    ] = False,
) -> None:
    """Take runs and their verdicts out of the workspace. Corrections are kept, and your logs are never touched.

    A trace that was received or pulled is the workspace's own file, and is deleted with its run.
    """
    workspace, ids = Workspace(), []
    for given in runs:
        found = (workspace.keys_of(given) or workspace.ids_from(given)) if given else []
        if not found:
            raise UsageError(f"{given}: the workspace has no run with this id or from this path. Nothing was removed.")
        ids += found
    say(remove_with_traces(workspace, ids, with_corrections))


def _print_list(workspace: Workspace, query: RunQuery, runs: Sequence[RunSummary]) -> None:
    """Ids and sources are never cut, since they are there to be copied. A run with no outcome gets its first lead."""
    ungraded = sum(run.outcome == "unknown" for run in runs)
    troubled = cause_facts.ungraded_runs(workspace, query, ungraded).runs if ungraded else []
    leads = {run.key: one_line(run.leads[0].text, 40) for run in troubled}
    rows = [(run.id, OUTCOME_WORDS[run.outcome], _task(run), _verdict(run), leads.get(run.id, "")) for run in runs]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for run, row in zip(runs, rows, strict=True):
        styles = ("bold", _TONES[run.outcome], "", "dim" if run.basis == "guess" else "", "yellow")
        cells = [(f"{cell:<{width}}  ", style) for cell, width, style in zip(row, widths, styles, strict=True) if width]
        say(*cells, (run.source, "dim"), wraps=False)
    if query.outcome or query.cause:  # these all have one outcome, so their pass rate would tell nothing
        note(f"{count(len(runs), 'run')}.")
    elif summary := pass_rate_summary(workspace.totals(query)):
        note(summary)


def _task(run: RunSummary) -> str:
    trial = "" if run.trial is None else f", trial {run.trial}"
    return (f"task {one_line(run.task_id, 28)}" if run.task_id else one_line(run.task, 36)) + trial


def _verdict(run: RunSummary) -> str:
    if run.review:
        return f"Corrected: {one_line(run.review, 32)}"
    if run.basis is None:
        return ""
    place = "" if run.basis == "guess" else f": {one_line(run.blamed_agent or '', 20)}, step {run.blamed_step}"
    return BASIS_WORDS[run.basis] + place


def _stored_verdict(workspace: Workspace, run: Run) -> Verdict | None:
    """The leading one, if it found a cause. None where it could be that of another occurrence."""
    key = run.key if isinstance(run, StoredRun) else ""
    verdict = None if run.outcome == "succeeded" else next(iter(workspace.verdicts(key or run.id).values()), None)
    if not verdict or verdict.step is None or verdict.is_guess:
        return None
    return verdict if key or workspace.keys_of(run.id) == [run.id] else None


def _step_range(text: str) -> slice:
    """Both ends are included."""
    if match := re.fullmatch(r"(\d{1,9})(?: *(-|–|:|\.\.) *(\d{0,9}))?", text.strip()):
        first, last = match[1], match[3] if match[2] else match[1]
        if int(first) <= int(last or first):
            return slice(int(first), int(last) + 1 if last else None)
    raise UsageError(f"--steps takes a step or a range, such as 4, 4-9 or 4-, and not {text!r}.")


def _record(run: Run, correction: Correction | None, steps: Sequence[Step]) -> dict[str, object]:
    return {
        "id": run.id,
        "source": run.source,
        "format": run.format,
        "system": run.system,
        "outcome": run.outcome,
        "task": run.task,
        **run.model_dump(mode="json", include=_GRADED, exclude={"checks": {"__all__": _INTERNAL}}),
        "steps": [step.model_dump(mode="json", exclude={"spans", "purpose"}) for step in steps],
        "label": run.label and run.label.model_dump(mode="json"),
        "correction": correction and correction.model_dump(mode="json"),
        "warnings": run.warnings,
    }


def _print_heading(run: Run) -> None:
    say((run.source, "bold"), (f"  {run.id}  {run.format}  {count(len(run.steps), 'step')}", "dim"))


def _print_in_full(run: Run, steps: Sequence[Step]) -> None:
    _print_heading(run)
    for step in steps:
        to = f" → {step.recipient}" if step.recipient else ""
        say((f"{step.index}  ", "dim"), (step.agent, "cyan"), (to, "dim"), indent=2)
        for line in step.content.splitlines():
            say(line, indent=4)
        if step.error and step.error not in step.content:
            say((f"Error: {step.error}", "red"), indent=4)
    say()


def _print(
    run: Run, evidence: Evidence, correction: Correction | None, verdict: Verdict | None, experiment: str
) -> None:
    _print_heading(run)
    facts = {
        "Task": run.task,
        "Gave": evidence.shown_answer and evidence.shown_answer.text,
        "Expected": run.reference,
        "Ended": evidence.ending.summary,
        **run_facts(run, experiment),
        "Verdict": verdict and f"{verdict.headline}. {verdict.reason}",
        "Label": run.label and run.label.summary,
        "Corrected": correction and correction.summary,
        "Checks": checks_tally(run),
    }
    for name, fact in facts.items():
        if fact:
            titled(f"{name:<{_TITLE_WIDTH}}", one_line(fact, 400), indent=2)
    for line in failed_check_lines(run, _MOST_CHECKS):
        titled("- ", line, indent=2 + _TITLE_WIDTH)
    digits, letters = len(str(len(run.steps))), min(24, max(map(len, run.trajectory.speakers)))
    width = out.width if out.is_terminal else 160
    marks = {verdict.step: f"[{BASIS_WORDS[verdict.basis or 'rule'].lower()}] "} if verdict else {}
    marks |= {correction.step: "[corrected] "} if correction else {}
    for step in run.steps:
        mark = marks.get(step.index, "")
        flags = "".join(f"[{signal.name}] " for signal in evidence.signals_by_step.get(step.index, ()))
        room = max(30, width - digits - letters - len(mark + flags) - 7)
        say(
            (f"{step.index:>{digits}}  ", "dim"),
            (f"{one_line(step.agent, letters + 1):<{letters}}  ", "cyan" if step.kind == "agent" else "dim"),
            (mark, "bold red"),
            (flags, "yellow"),
            (preview(step, room), "dim" if step.purpose == "routing" else ""),
            indent=2,
        )
    say()
