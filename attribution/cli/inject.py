"""`misstep inject`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.inputs import InputOptions, Paths, finish, read_runs
from attribution.core import Run, UsageError, count, drafted_file
from attribution.evidence import Evidence
from attribution.learning.injection import FAULTS, as_log, plant
from attribution.readers import Intake


def inject(
    paths: Paths,
    inputs: InputOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the new runs.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed plants the same faults.")] = 0,
    fault: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"Plant only this kind; repeat it for several. One of: {', '.join(FAULTS)}."),
    ] = None,
) -> None:
    """Plant known faults in runs, and write a labelled copy for each kind of fault that fits."""
    for name in fault or ():
        if name not in FAULTS:
            raise UsageError(f"No fault is called {name!r}. Pick from: {', '.join(FAULTS)}.")
    intake, faults = Intake(), list(dict.fromkeys(fault or FAULTS))
    written = dict.fromkeys(faults, 0)
    runs: Counter[str] = Counter()
    for run, _ in read_runs(paths, inputs, intake):
        if run.label and run.label.origin == "injected":
            runs["injected"] += 1
            continue
        evidence = Evidence(run.trajectory)
        planted = {name: made for name in faults if (made := plant(run, evidence, name, seed))}
        for name, made in planted.items():
            _write(made, out.expanduser())
            written[name] += 1
        runs["unfit" if not planted else "failed" if run.outcome == "failed" or run.label else "sound"] += 1
    if runs["injected"]:
        terminal.note(f"Left alone, for holding a planted fault already: {count(runs['injected'], 'run')}.")
    if not any(written.values()):
        raise UsageError("No fault fits these runs. Give runs in which agents take a few turns, and none was planted.")
    terminal.say(f"Wrote {count(sum(written.values()), 'labelled run')} to {out}.")
    for name, number in written.items():
        terminal.say((f"{name:<20}", "dim"), f"{number:>6,}", indent=2)
    if runs["unfit"]:
        terminal.note(f"No fault fits {count(runs['unfit'], 'run')}.")
    if runs["failed"]:
        warning = (
            "had failed already, so the planted fault is not the only one. Runs that succeeded give cleaner labels."
        )
        terminal.note(f"{count(runs['failed'], 'run')} {warning}", "yellow")
    finish(intake)


def _write(run: Run, folder: Path) -> None:
    """The file is named after the run's id, which tells nothing of the fault."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with drafted_file(folder / f"{run.id}.json") as file:
            file.write(json.dumps(as_log(run), indent=2, ensure_ascii=False).encode() + b"\n")
    except OSError as error:
        raise UsageError(f"{folder} cannot be written ({error.strerror}). Name another folder with --out.") from None
