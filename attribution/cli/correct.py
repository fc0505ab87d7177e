"""`misstep correct`."""

from pathlib import PurePath
from typing import Annotated

import typer

from attribution.cli.inputs import InputOptions, finish, read_runs
from attribution.cli.terminal import say
from attribution.core import UsageError, listing, make_correction
from attribution.readers import Intake
from attribution.workspace import Runner, Workspace


def correct(
    path: Annotated[str, typer.Argument(metavar="PATH", help="The run's log.")],
    step: Annotated[int, typer.Option(metavar="N", help="The step to blame, counted from 0.")],
    inputs: InputOptions,
    run_id: Annotated[str | None, typer.Option("--run", metavar="ID", help="Which run, if PATH has several.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent, if not the step's author.")] = None,
    mode: Annotated[
        str | None, typer.Option("--mode", metavar="MODE", help="The failure mode, such as FM-3.2.")
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why.")] = "",
) -> None:
    """Record which step really made a run fail. The log itself is never changed."""
    intake = Intake()
    runs = {run.id: (run, collection) for run, collection in read_runs([path], inputs, intake)}
    chosen = [found for found in runs if found.startswith(run_id or "")]
    if len(chosen) != 1:
        problem = f"holds {len(chosen)} runs" if chosen else f"holds no run with the id {run_id!r}"
        named = [f"{found} ({PurePath(runs[found][0].source).name})" for found in chosen or runs]
        raise UsageError(f"{path}: {problem}. Pick one with --run: {listing(named)}.")
    run, collection = runs[chosen[0]]
    correction = make_correction(run.trajectory, step=step, agent=agent, mode=mode, reason=reason)
    workspace = Workspace()
    Runner(workspace).add(run, collection, ["heuristic"])
    workspace.add_correction(run.id, correction)
    say("Recorded ", (correction.summary, "bold"), f" for {run.source}.")
    finish(intake)
