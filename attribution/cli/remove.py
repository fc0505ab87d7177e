"""`misstep remove`."""

from typing import Annotated

import typer

from attribution.cli.terminal import say
from attribution.core import UsageError
from attribution.workspace import Workspace


def remove(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="A run's id, or the file or folder that runs were read from.")
    ],
    with_corrections: Annotated[
        bool, typer.Option("--with-corrections", help="Delete their corrections too. This cannot be undone.")
    ] = False,
) -> None:
    """Take runs and their verdicts out of the workspace. Corrections are kept, and logs are never touched."""
    workspace, ids = Workspace(), []
    for given in runs:
        current = workspace.current(given)
        found = [current[0]] if current else workspace.ids_from(given) if given else []
        if not found:
            raise UsageError(f"{given}: the workspace has no run with this id or from this path. Nothing was removed.")
        ids += found
    say(workspace.remove(ids, with_corrections).summary)
