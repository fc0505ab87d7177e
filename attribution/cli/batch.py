"""Running methods over the runs that a command names."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from attribution.core import Run, Verdict
from attribution.methods import get_method
from attribution.workspace import Runner, Workspace

Methods = Annotated[
    list[str] | None, typer.Option("--method", "-m", metavar="METHOD", help="A method to run; repeat it for several.")
]


@dataclass(frozen=True)
class ModelOptions:
    """The flags that choose a model and limit its use."""


class Batch:
    def __init__(self, methods: Sequence[str], options: ModelOptions, workspace: Workspace) -> None:
        """An unknown method is refused here, before any work is done."""
        for name in methods:
            get_method(name)
        self.methods = list(dict.fromkeys(methods))
        self.runner = Runner(workspace)
        self.failed = False
        """Whether a verdict failed, is pending or met the budget."""

    def attribute(self, runs: Iterable[tuple[Run, str]]) -> Iterator[tuple[Run, list[Verdict]]]:
        """Store each run under its collection, and yield it with a verdict for each method."""
        for run, collection in runs:
            yield run, self.runner.add(run, collection, self.methods)
