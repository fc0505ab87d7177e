"""`misstep pull` and `misstep push`."""

from collections import Counter
from typing import Annotated, Literal

import typer

from attribution.cli import terminal
from attribution.cli.options import InputOptions, switch
from attribution.cli.read_and_run import CommandLogs
from attribution.core import count, listing
from attribution.figures import run_facts
from attribution.pipeline import Runner
from attribution.workspace import Workspace

PlatformName = Annotated[
    Literal["phoenix", "mlflow", "langfuse", "langsmith"],
    typer.Argument(metavar="PLATFORM", help="Name the tracing platform.", case_sensitive=False),
]
_MOST_LISTED = 5
_DONE = {"add": "added", "update": "updated", "remove": "removed", "keep": "already there"}


def pull(
    platform: PlatformName,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read this project, or this experiment in MLflow.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start at this time, such as 12h, 7d or 2026-03-01.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Stop at this time.")] = None,
    failed: Annotated[bool, switch("--failed", help="Fetch only the traces with a failing score or an error.")] = False,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Name the version that made the new traces.")
    ] = None,
    restore: Annotated[bool, switch("--restore", help="Also fetch the traces whose runs you removed.")] = False,
) -> None:
    """Fetch new and changed traces from phoenix, mlflow, langfuse or langsmith.

    The platform's address, key and default project come from its client's usual variables.
    """
    from attribution.integrations.platforms import Pull, parse_time

    start, end = (parse_time(time) if time else None for time in (since, until))
    workspace = Workspace()
    with terminal.stages() as progress:
        job = Pull(workspace, platform, project, start, end, failed, experiment, progress, terminal.note, restore)
        job.run()
    problems = job.result.problems
    for problem in problems[:_MOST_LISTED]:
        terminal.note(problem, "yellow")
    if len(problems) > _MOST_LISTED:
        terminal.note(f"{count(len(problems), 'trace')} in all gave no run.", "yellow")
    terminal.say(job.summary)
    if job.result.runs:
        if rate := run_facts.pass_rate_summary(workspace.totals(job.query)):
            terminal.say(rate)
        terminal.note("`misstep causes` tells why they fail, and `misstep ui` shows them.")


def push(
    platform: PlatformName,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Give logs, run ids or experiments. The default is all that was pulled."),
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write to this project, and not to those pulled from.")
    ] = None,
    dry_run: Annotated[bool, switch("--dry-run", help="Show what would be written, and write nothing.")] = False,
) -> None:
    """Write verdicts and corrections back to a platform's spans. Guesses are left out."""
    from attribution.integrations.platforms import PLATFORMS, Push

    workspace, logs = Workspace(), CommandLogs(paths or (), InputOptions(), include_succeeded=None)
    keys = logs.store(Runner(workspace)).ids
    actions, title = Counter[str](), PLATFORMS[platform].title
    with terminal.stages(printing="Pushing") as progress:
        job = Push(workspace, platform, project, keys, dry_run, progress, terminal.note)
        for action, run, trace, annotation in job.run():
            actions[action] += 1
            if action != "keep":
                place = f"trace {trace}" + (f", span {annotation.span}" if annotation.span else "")
                what = f" {annotation.name} of {run}: {annotation.label}  "
                terminal.say((action if dry_run else _DONE[action], "bold"), what, (place, "dim"), wraps=False)
                for line in annotation.text.splitlines() if dry_run and action != "remove" else ():
                    terminal.say(line, indent=4)
    words = _DONE | {action: f"to {action}" for action in ("add", "update", "remove") if dry_run}
    counts = ", ".join(f"{actions[action]:,} {words[action]}" for action in words if actions[action])
    terminal.say(f"{title}: {counts or 'nothing to push'}.{' Nothing was written.' * dry_run}")
    if job.guesses:
        terminal.note(f"Not pushed: the guess for {count(job.guesses, 'run')} with no cause found.")
    if job.not_found:
        terminal.note(f"{title} has no trace for {listing(job.not_found, 3)}. Check --project.", "yellow")
    raise typer.Exit(1 if job.not_found or logs.result.problems else 0)
