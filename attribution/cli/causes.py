"""`misstep causes`, which tells why runs fail, and `misstep edit-cause`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from attribution import reports
from attribution.cli import terminal
from attribution.cli.options import AsJson, InputOptions, Methods, ModelOptions, OptionalPaths, WorkOptions, switch
from attribution.cli.read_and_run import CommandLogs, print_estimate, print_outcome, run_stored
from attribution.cli.terminal import note, say
from attribution.core import BASIS_WORDS, UsageError, count, listing, one_line
from attribution.figures import cause_facts
from attribution.figures.run_facts import experiment_names
from attribution.judges import destination
from attribution.pipeline import CauseNaming, Runner, cause_records, find_causes, job_for_causes
from attribution.workspace import (
    Cause,
    CauseSummary,
    DamagedWorkspaceError,
    RunQuery,
    SavedEdits,
    Workspace,
    keys_named,
    read_damaged_edits,
)
from attribution.workspace.occurrences import transcript_of

_MOST_LISTED, _MOST_EXPLAINED, _MOST_LEADS = 15, 3, 5
_CAUSE_ID = re.compile("[0-9a-f]{10}")
_BASIS_WORDS = {basis: words.lower() for basis, words in BASIS_WORDS.items()} | {"correction": "corrected"}


def causes(
    inputs: InputOptions,
    models: ModelOptions,
    work: WorkOptions,
    paths: OptionalPaths = None,
    cause: Annotated[str | None, typer.Option(metavar="ID", help="Show only this cause, with more examples.")] = None,
    fix_prompt: Annotated[
        bool, switch("--fix-prompt", help="Print a prompt that asks a coding agent to fix --cause, or the largest.")
    ] = False,
    ungraded: Annotated[
        bool, switch("--ungraded", help="Count the runs that have no outcome, in place of the failed ones.")
    ] = False,
    method: Methods = None,
    as_json: AsJson = False,
) -> None:
    """Tell why runs fail, the largest cause first, and what to change.

    With --model, a model reads the runs that no check explains, names their causes, and suggests edits.
    """
    if fix_prompt and as_json:
        raise UsageError("--fix-prompt prints Markdown, and --json prints JSON. Give only one of them.")
    if not paths and replace(inputs, experiment=None) != InputOptions():
        raise UsageError("Options such as --outcomes apply to logs as they are read. Give the logs' path too.")
    workspace, logs = Workspace(), CommandLogs(paths or (), inputs, include_succeeded=None)
    if paths and _CAUSE_ID.fullmatch(paths[0]) and not Path(paths[0]).exists() and workspace.causes.signature(paths[0]):
        raise UsageError(f"{paths[0]}: is the id of a cause. Show it with `misstep causes --cause {paths[0]}`.")
    runner = models.runner(workspace, work)
    runner.check(method or ())
    query = replace(logs.store(runner), outcome="unknown" if ungraded else None)
    problems = _ask(runner, query, method or (), models) if method or runner.settings.model else []
    summary = find_causes(workspace, query)
    cause_id = None if cause is None else workspace.causes.resolve(cause)
    is_missing = all(one.id != cause_id for one in summary.causes) if cause_id else not summary.failed + summary.passed
    if is_missing and summary.no_outcome and not ungraded and not as_json:  # only after `_ask`, so no model reads them
        query = replace(query, outcome="unknown")
        summary = find_causes(workspace, query)
    if as_json:
        for record in cause_records(workspace, summary, query):
            if cause_id in (None, record.id):
                terminal.emit(record.model_dump(mode="json"))
    elif fix_prompt:
        print(reports.fix_prompt(workspace, _chosen(summary, cause_id), query, summary), end="")
    elif cause_id:
        _print_cause(workspace, _chosen(summary, cause_id), query, examples=3)
    else:
        _print_summary(workspace, summary, query)
    advice = [] if cause_id or fix_prompt or query.outcome else _advice(summary, bool(runner.settings.model))
    for line in [*summary.notes, *advice]:
        note(line, "yellow")
    for problem in problems:
        note(problem, "red")
    raise typer.Exit(1 if problems or logs.result.problems else 0)


def edit_cause(
    name: Annotated[str | None, typer.Argument(metavar="ID", help="Give the cause's id, or the start of it.")] = None,
    status: Annotated[str | None, typer.Option(metavar="open|fixed|ignored", help="Set its status.")] = None,
    rename: Annotated[
        str | None, typer.Option(metavar="TITLE", help="Give it this title. An empty one restores its own.")
    ] = None,
    merge_into: Annotated[
        str | None, typer.Option(metavar="ID", help="Count it with this cause. An empty id splits it off again.")
    ] = None,
    move: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="Move this run to it. With no cause named, move it back.")
    ] = None,
    add_mode: Annotated[
        str | None, typer.Option(metavar="NAME[: MEANING]", help="Add a failure mode of your own.")
    ] = None,
    save_edits: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write all edits to a new file, even from a damaged workspace.")
    ] = None,
    load_edits: Annotated[Path | None, typer.Option(metavar="FILE", help="Add the edits in such a file.")] = None,
) -> None:
    """Mark a cause as fixed, rename it, merge it with another, or move runs to it."""
    edits_it = any(value is not None for value in (status, rename, merge_into))
    if edits_it and name is None:
        raise UsageError("Name the cause by its id, which `misstep causes` prints.")
    if not (edits_it or move or add_mode is not None or save_edits or load_edits):
        raise UsageError("Say what to change, as with --status fixed. `misstep causes --cause ID` shows a cause.")
    if load_edits:
        _load_edits(load_edits.expanduser())
    if add_mode is not None:
        mode, _, meaning = add_mode.partition(":")
        say("Added the failure mode ", (Workspace().causes.add_category(mode, meaning), "bold"), ".")
    if edits_it or move:
        _edit(Workspace(), name, status, rename, merge_into, move or ())
    if save_edits:
        _save_edits(save_edits.expanduser())


def _ask(runner: Runner, query: RunQuery, methods: Sequence[str], models: ModelOptions) -> list[str]:
    """Returns why verdicts or wordings failed, or are pending."""
    job = job_for_causes(runner, query, methods)
    if job.uses_model:
        print_estimate(job)
    run_stored(job, "Attributing")
    problems = list(job.problems)
    if job.uses_model and not runner.service.model.is_decision_model and not problems:
        naming = CauseNaming(runner, query)
        if (usage := naming.estimate()).calls:
            where, is_remote = destination(runner.service.model)
            sent = f" Reasons, and one run of each cause, go to {where}." * (is_remote and not runner.deferred)
            note(f"Naming causes and suggesting edits: at most about {usage.summary}.{sent}")
        problems = naming.run()
    if job.uses_model:
        print_outcome(job, models)
    return problems


def _chosen(summary: CauseSummary, cause_id: str | None) -> Cause:
    """With no id, the largest that still needs a fix."""
    for one in summary.causes:
        if one.id == cause_id if cause_id else cause_facts.needs_fix(one):
            return one
    if not cause_id and not summary.causes:
        raise UsageError(
            "No cause was found in these runs, so there is no fix to ask for. "
            "Name one with `misstep correct RUN --step N --reason TEXT`, or let a model look with --model NAME."
        )
    problem = f"has the cause {cause_id}" if cause_id else "has a cause that was found and is still open"
    raise UsageError(f"None of these runs {problem}. Leave out --cause and --fix-prompt to see what they show.")


def _advice(summary: CauseSummary, has_model: bool) -> list[str]:
    lines = []
    if (unexplained := cause_facts.unexplained(summary)) and not has_model:
        lines.append(f"Nothing says what went wrong in {count(unexplained, 'run')}. A model can: add --model NAME.")
    if summary.no_outcome:
        apart = f"Not counted: {count(summary.no_outcome, 'run')} with no outcome."
        lines.append(f"{apart} Say which passed with --outcomes FILE, or see what they show with --ungraded.")
    return lines


def _print_summary(workspace: Workspace, summary: CauseSummary, query: RunQuery) -> None:
    if not summary.failed + summary.passed + summary.no_outcome:
        say("The workspace has no runs. Name the logs: misstep causes PATH")
        return
    is_ungraded = query.outcome == "unknown"
    coverage = cause_facts.coverage(summary, is_ungraded)
    say((f"{cause_facts.headline(summary, is_ungraded)}.", "bold"), f" {coverage}".rstrip())
    if summary.causes:
        if is_ungraded:
            say((cause_facts.UNGRADED_WARNING, "dim"))
        say()
        _print_table(summary, is_ungraded)
    to_fix = list(filter(cause_facts.needs_fix, summary.causes))
    for one in to_fix[:_MOST_EXPLAINED]:
        say()
        _print_cause(workspace, one, query, examples=1)
    if to_fix:
        say()
        say((f"Add --cause {to_fix[0].id} for more examples, or --fix-prompt to brief a coding agent.", "dim"))
    if is_ungraded and summary.no_outcome:
        _print_ungraded(cause_facts.ungraded_runs(workspace, query, _MOST_LEADS))


def _print_table(summary: CauseSummary, is_ungraded: bool) -> None:
    """A column that has nothing to tell is left out, so that the titles have room."""
    found, rest = summary.causes[:_MOST_LISTED], summary.causes[_MOST_LISTED:]
    names = experiment_names([summary.previous, summary.latest])
    versions = None if is_ungraded else cause_facts.versions(summary, names)
    rows = [
        {"Id": one.id, "Cause": one.title, "Runs": f"{one.runs:,}", "Share": f"{one.share:.0%}"}
        | {"Tasks": f"{one.tasks:,}", "Basis": _BASIS_WORDS[one.basis], "Change": cause_facts.change(one)}
        | {"Status": one.status_words}
        for one in found
    ]
    others = {
        f"{count(len(rest), 'smaller cause')}, which --json lists": sum(one.runs for one in rest),
        cause_facts.no_cause_title(is_ungraded): summary.no_cause,
    }
    total = summary.no_cause + sum(one.runs for one in summary.causes)
    rows += [{"Cause": title, "Runs": f"{n:,}", "Share": f"{n / total:.0%}"} for title, n in others.items() if n]
    unused = {"Change": not versions, "Status": all(one.status == "open" for one in found)}
    headings = [heading for heading in rows[0] if not unused.get(heading)]
    terminal.table(headings, ([row.get(heading, "") for heading in headings] for row in rows), left=(0, 1, 5, 6, 7))
    if versions:
        say((f"The change is from {one_line(versions[0], 60)} to {one_line(versions[1], 60)}.", "dim"))


def _print_ungraded(found: cause_facts.UngradedRuns) -> None:
    say()
    say(found.summary)
    say()
    if found.runs:
        say(("Look at these first", "bold"))
    for run in found.runs:
        say((run.source, "cyan"), (f"  {run.key}", "dim"), indent=2)
        say((one_line(run.task, 100), "dim"), indent=4)
        say(". ".join(lead.text for lead in run.leads), ".", indent=4)
    say((cause_facts.LOOK_FIRST_ORDER if found.runs else cause_facts.NOTHING_STANDS_OUT, "dim"))
    if found.runs:
        say((f"`misstep show {found.runs[0].key}` prints a run, and `misstep list` has a lead for each.", "dim"))
    say()
    say(("What would tell more", "bold"))
    say(cause_facts.OUTCOMES_WOULD_TELL, " Add --outcomes FILE.", indent=2)
    say(cause_facts.MODEL_WOULD_TELL, " Add --ungraded --model NAME.", indent=2)


def _print_cause(workspace: Workspace, found: Cause, query: RunQuery, examples: int) -> None:
    say((found.title, "bold"), (f"  {found.id}", "dim"))
    passing = workspace.causes.in_passing_runs(found.id, query)
    facts = [
        f"{count(found.runs, 'run')} of {count(found.tasks, 'task')}.",
        cause_facts.BASIS_SENTENCES[found.basis] if examples > 1 else "",
        passing.sentence if passing else "",
        f"Status: {found.status_words}." if found.status != "open" else "",
    ]
    say(" ".join(filter(None, facts)), indent=2)
    for example in workspace.causes.examples(found.id, query, examples):
        step = "" if example.step is None else f", step {example.step}"
        say((f"{example.source}{step}", "cyan"), (f"  {example.key}", "dim"), indent=2)
        if example.reason:
            say(example.reason, indent=4)
    say((f"Suggested change{f', by {found.fix_by}' if found.fix_by else ''}: ", "green"), found.fix, indent=2)
    if merged := workspace.causes.merged_into(found.id):
        say((f"Merged into it: {listing(merged, 20)}.", "dim"), indent=2)


def _edit(
    workspace: Workspace,
    name: str | None,
    status: str | None,
    title: str | None,
    into: str | None,
    runs: Sequence[str],
) -> None:
    store = workspace.causes
    keys = [keys_named(workspace, run) for run in runs]
    for run in (run for run, found in zip(runs, keys, strict=True) if not found):
        raise UsageError(f"{run}: the workspace has no run with this id. Nothing was changed.")
    if name is not None and into is not None:
        store.merge(name, into or None)
        say(f"Merged into {store.resolve(name)}." if into else "Split off again.")
    if name is not None and status is not None:
        store.set_status(name, status)
        say(f"Marked {status}.")
    if name is not None and title is not None:
        store.rename(name, title)
        say("Renamed to ", *((title, "bold") for title in store.titles([store.resolve(name)]).values()), ".")
    for key in {transcript_of(key): key for found in keys for key in found}.values():
        store.move(key, name)
    if keys:
        say(f"Moved {count(sum(map(len, keys)), 'run')}{' back' * (name is None)}.")


def _save_edits(target: Path) -> None:
    if target.exists():
        raise UsageError(f"{target}: exists, and will not be written over. Name a new file.")
    try:
        saved, is_whole = Workspace().cause_upkeep.saved_edits(), True
    except DamagedWorkspaceError:
        saved, is_whole = read_damaged_edits()
    with reports.output_file(target) as file:
        file.write(saved.model_dump_json(indent=1).encode())
    say(f"Wrote {count(len(saved.edits), 'edit')} to {target}.")
    if not is_whole:
        note("The workspace is damaged, and some edits could not be read.", "red")
        raise typer.Exit(1)


def _load_edits(source: Path) -> None:
    try:
        saved = SavedEdits.model_validate_json(source.read_bytes())
    except OSError as error:
        raise UsageError(f"{source}: cannot be read ({error.strerror}). Check its name.") from None
    except ValidationError:
        raise UsageError(f"{source}: holds no edits of causes. Give a file that --save-edits wrote.") from None
    say(f"Added {count(Workspace().cause_upkeep.restore(saved), 'edit')} of {len(saved.edits):,}.")
