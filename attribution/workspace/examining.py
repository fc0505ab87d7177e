"""A worker's share: the evidence, the rows and the model-free verdicts of some runs. It touches no database."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from attribution.core import Run, Settings, UsageError, Verdict
from attribution.evidence import Evidence
from attribution.learning import own_models
from attribution.methods import load_plugins
from attribution.workspace import editions
from attribution.workspace.filing import Recalled, Sheet, digest_of
from attribution.workspace.sitting import Sitting

if TYPE_CHECKING:
    from attribution.workspace.runner import Runner


@dataclass(frozen=True)
class Order:
    run: Run
    methods: Sequence[str]
    recalled: Recalled


@dataclass(frozen=True)
class Examined:
    digest: str
    sheet: Sheet | None
    """None if the workspace has the run as it is."""
    answers: dict[str, Verdict]
    """By the name that was asked for."""
    made: dict[str, Verdict]
    """What is to be stored, by key."""


@dataclass(frozen=True)
class Terms:
    """What a worker has to share with the launching process to give the same verdicts."""

    settings: Settings
    home: Path
    code: str
    models: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, home: Path) -> "Terms":
        stamps = tuple(stored.stamp for stored in own_models(home))
        return cls(settings.for_workers(), home.absolute(), editions.of_everything(), stamps)

    def meet(self) -> None:
        here = Terms.of(self.settings, self.home)
        if here.code != self.code:
            raise UsageError("A worker has another version of Misstep. Install this one on all of them.")
        if here.models != self.models:
            raise UsageError(f"A worker has other trained models in {self.home}. Share that folder, or copy it there.")
        load_plugins(self.settings.plugins)


def examine(runner: "Runner", orders: Sequence[Order], home: Path) -> list[Examined]:
    found = []
    for order in orders:
        run, digest = order.run, digest_of(order.run.model_dump_json())
        unchanged = digest == order.recalled.digest
        evidence = Evidence(run.trajectory, order.recalled.signals if unchanged else None)
        shelf = _Shelf(home, order.recalled.verdicts)
        sitting = Sitting(runner, run, evidence, shelf=shelf)
        answers = {name: sitting.attribute(name) for name in order.methods}
        found.append(Examined(digest, None if unchanged else Sheet.of(run, evidence), answers, shelf.made))
    return found


class _Shelf:
    """Stands in for the workspace, for one run."""

    def __init__(self, home: Path, stored: dict[str, str]) -> None:
        self.home, self._stored = home, stored
        self.made: dict[str, Verdict] = {}

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        if key in self._stored and key not in self.made:
            return Verdict.model_validate_json(self._stored[key])
        return self.made.get(key)

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None:
        self.made[key] = verdict
