"""Which verdicts `evaluate` and `report` take in: those made now, and those that the workspace already has."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from attribution.cli.attribute import Batch
from attribution.cli.options import ModelOptions, WorkOptions
from attribution.core import Run, UsageError, Verdict, listing
from attribution.methods import get_method
from attribution.workspace import Workspace


class Comparison:
    """With no method named, those `defaults` that can run do, and every stored verdict is taken in.

    A named method that needs a model is run only if there is one. If not, its stored verdicts stand in, on any model.
    """

    def __init__(
        self,
        named: Sequence[str] | None,
        defaults: Sequence[str],
        models: ModelOptions,
        work: WorkOptions,
        workspace: Workspace,
    ) -> None:
        self._named, self._workspace = list(named or ()), workspace
        self._stored = [name for name in self._named if get_method(name).needs_model and not models.settings().model]
        self._unseen = list(self._stored)
        self._batch = Batch([name for name in self._named if name not in self._stored], models, work, workspace)
        self.spread = self._batch.runner.spread
        if not named:
            self._batch.methods = list(filter(self._can_run, defaults))

    @property
    def failed(self) -> bool:
        return self._batch.failed

    def verdicts(
        self, runs: Iterable[tuple[Run, str]], wanted: Callable[[Run], bool]
    ) -> Iterator[tuple[Run, dict[str, Verdict]]]:
        """Each run with its verdicts by column: the variant, or `auto` where that was named, as it may vary."""
        for run, made in self._batch.attribute(runs, wanted):
            found = self._workspace.verdicts(run.id) if self._stored or not self._named else {}
            if self._named:
                found = {name: verdict for name, verdict in found.items() if verdict.method in self._stored}
                self._unseen = [name for name in self._unseen if all(name != v.method for v in found.values())]
                found |= {"auto" if verdict.method == "auto" else verdict.variant: verdict for verdict in made}
            yield run, found

    def check(self) -> None:
        """Call it after `verdicts`, to refuse a method that could not run and had left no verdict."""
        if self._unseen:
            raise UsageError(
                f"{listing(self._unseen)} needs a model, as these runs have no verdict of it. Name one with --model."
            )

    def _can_run(self, name: str) -> bool:
        try:
            self._batch.runner.check([name])
        except UsageError:
            return False
        return True
