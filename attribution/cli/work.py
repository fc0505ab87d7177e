"""The flags that spread work over processes and machines."""

from dataclasses import dataclass
from typing import Annotated

import typer

from attribution.core import UsageError
from attribution.workspace import Workers


@dataclass(frozen=True)
class WorkOptions:
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=256, rich_help_panel="Workers", help="Read and attribute in N processes."),
    ] = None
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", rich_help_panel="Workers", help="Use this Dask scheduler's workers."),
    ] = None

    def start(self) -> Workers | None:
        """None if the work is to be done in this process."""
        if self.dask and self.workers:
            raise UsageError("--workers starts local processes, and --dask uses a cluster's. Give only one of them.")
        if self.dask:
            return Workers.on_dask(self.dask)
        return Workers.local(self.workers) if self.workers and self.workers > 1 else None
