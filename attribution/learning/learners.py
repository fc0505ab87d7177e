"""What training needs to know of each kind of model, behind one interface."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from attribution.core import Fault, Label, Trajectory, best_step
from attribution.evidence import Evidence
from attribution.learning import ranker
from attribution.learning.errors import LearningError
from attribution.learning.faults import FrequencyGuess, faults_of, macro_f1
from attribution.learning.files import Stored
from attribution.learning.model import Kind, Member
from attribution.learning.networks import running
from attribution.learning.networks.inputs import Inputs, inputs_of
from attribution.learning.ranker_fitting import fit_ranker

Prediction = int | list[Fault] | None
"""A step, or faults."""
_LONGEST = 5000
"""The longest run that a network learns from."""


@dataclass(frozen=True)
class Example:
    trajectory: Trajectory
    label: Label
    system: str

    @property
    def injected(self) -> bool:
        return self.label.origin == "injected"

    @property
    def faults(self) -> set[Fault]:
        return faults_of(self.label, self.trajectory.speakers)


class Learner:
    """Learns to name the step."""

    folds: int
    fewest: int

    def __init__(self, kind: Kind, embedder: str | None, home: Path | None) -> None:
        self.kind, self.embedder, self.home = kind, embedder, home

    def read(self, evidence: Evidence) -> Any:
        """The run as the model takes it."""
        raise NotImplementedError

    def fit(
        self, runs: list[Any], labels: list[Label], tasks: list[str], seed: int, progress: Callable[[float], None]
    ) -> Member:
        raise NotImplementedError

    def answer(self, members: Sequence[Member], run: Any, familiar: bool = True) -> Prediction:
        raise NotImplementedError

    def check_installed(self) -> None:
        """Raise if training needs something that is missing."""

    def blaming(self, stored: Stored) -> AbstractContextManager[None]:
        return nullcontext()

    def takes(self, example: Example) -> bool:
        return example.label.step is not None and 0 <= example.label.step < len(example.trajectory.steps)

    def baseline(self, known: Sequence[Example], evidence: Sequence[Evidence], seed: int) -> list[Prediction]:
        """The answers for these runs of what the model has to beat, which may learn from `known`."""
        return [best_step(each.probabilities) for each in evidence]

    def score(self, examples: Sequence[Example], answers: Sequence[Prediction]) -> float:
        return fmean(example.label.step == answer for example, answer in zip(examples, answers, strict=True))


class _Ranker(Learner):
    folds, fewest = 5, 5

    def read(self, evidence: Evidence) -> ranker.Table:
        return ranker.table_of(evidence)

    def fit(
        self, runs: list[Any], labels: list[Label], tasks: list[str], seed: int, progress: Callable[[float], None]
    ) -> Member:
        return fit_ranker(runs, [label.step or 0 for label in labels], tasks, seed)

    def answer(self, members: Sequence[Member], run: ranker.Table, familiar: bool = True) -> Prediction:
        return best_step(ranker.probabilities(ranker.mean_weights(members, run, familiar), run))


class _Network(Learner):
    folds, fewest = 3, 10

    def read(self, evidence: Evidence) -> Inputs:
        return inputs_of(
            evidence.trajectory, None if self.kind == "stepfinder" else evidence.graph, self.embedder, self.home
        )

    def fit(
        self, runs: list[Any], labels: list[Label], tasks: list[str], seed: int, progress: Callable[[float], None]
    ) -> Member:
        from attribution.learning.networks.ascon_torch import FailureModes, RootFault
        from attribution.learning.networks.fitting import Case, Network, fit_network
        from attribution.learning.networks.stepfinder_torch import StepFinder

        networks: dict[Kind, type[Network]] = {
            "stepfinder": StepFinder,
            "ascon": RootFault,
            "ascon-modes": FailureModes,
        }
        cases = [Case.of(run, label, self.kind == "ascon-modes") for run, label in zip(runs, labels, strict=True)]
        return fit_network(networks[self.kind], cases, tasks, seed, progress)

    def answer(self, members: Sequence[Member], run: Inputs, familiar: bool = True) -> Prediction:
        return best_step(running.step_chances(self.kind, members, run))

    def check_installed(self) -> None:
        if find_spec("torch") is None:
            raise LearningError(
                f'Training {self.kind} needs PyTorch. In Misstep\'s checkout, run: pip install ".[train]". '
                "The ranker trains without it."
            )

    def blaming(self, stored: Stored) -> AbstractContextManager[None]:
        return running.blaming(stored)

    def takes(self, example: Example) -> bool:
        return super().takes(example) and len(example.trajectory.steps) <= _LONGEST


class _Modes(_Network):
    """Learns to name the faulty agents and their failure modes."""

    fewest = 50

    def answer(self, members: Sequence[Member], run: Inputs, familiar: bool = True) -> Prediction:
        return [fault for fault, chance in running.likely_faults(members, run).items() if chance >= 0.5]

    def takes(self, example: Example) -> bool:
        return bool(example.faults) and len(example.trajectory.steps) <= _LONGEST

    def baseline(self, known: Sequence[Example], evidence: Sequence[Evidence], seed: int) -> list[Prediction]:
        guess = FrequencyGuess(((example.trajectory.speakers, example.faults) for example in known), seed)
        return [guess(each.trajectory.speakers) for each in evidence]

    def score(self, examples: Sequence[Example], answers: Sequence[Prediction]) -> float:
        return macro_f1([e.faults for e in examples], [a if isinstance(a, list) else [] for a in answers])


def learner_for(kind: Kind, embedder: str | None, home: Path | None) -> Learner:
    return {"ranker": _Ranker, "ascon-modes": _Modes}.get(kind, _Network)(kind, embedder, home)
