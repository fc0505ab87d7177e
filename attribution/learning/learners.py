"""Fitting each kind of model, behind one interface."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy import optimize, sparse

from attribution.core import Fault, Label, Trajectory, best_step
from attribution.evidence import Evidence
from attribution.learning import ranker
from attribution.learning.embeddings import Floats
from attribution.learning.model import FoldModel, Kind, LearningError, assign_folds
from attribution.learning.model_files import Stored
from attribution.learning.networks import inference
from attribution.learning.networks.inputs import FrequencyGuess, Inputs, faults_of, inputs_of, macro_f1
from attribution.learning.ranker import Table

# Fitting a ranker, with numpy and scipy alone. Each weight has a normal prior around 0, where the ranker is the
# heuristic. How wide that prior is for each family of features is settled on inner folds, so a few labels move the
# weights little and many move them far.


_STRUCTURE = ("place", "role", "name", "prior")
_WIDTHS = {
    "narrow": (0.1, 0.1, 0.0),
    "structure": (0.5, 0.2, 1.0),
    "even": (0.35, 0.35, 1.0),
    "wide": (0.7, 0.7, 2.5),
}
"""Standard deviations of the weights for structure, for what the evidence and the wording show, and for words."""
_INNER_FOLDS = 4
_CAUTION = 4
"""Inner folds are noisy, so their evidence for a width counts a quarter."""
_FEWEST_TASKS = {"word": 5, "name": 2}
"""A word or name must occur in this many tasks to get a weight."""
_NEGLIGIBLE = 0.01


def fit_ranker(tables: Sequence[Table], steps: Sequence[int], tasks: Sequence[str], seed: int) -> FoldModel:
    """Fit at every width, and mix the fits by how likely each made the labels of the inner folds."""
    names = _common_names(tables, tasks)
    problem = _Problem(tables, steps, names)
    folds = np.array(assign_folds(tasks, _INNER_FOLDS, seed))
    fits, losses = [], []
    for structure, evidence, words in _WIDTHS.values():
        families = dict.fromkeys(_STRUCTURE, structure) | {"word": words}
        widths = np.array([families.get(name.partition(":")[0], evidence) for name in names])
        fits.append(problem.fit(widths, np.ones(len(tables), bool)))
        losses.append(sum(problem.losses(problem.fit(widths, folds != k))[folds == k].sum() for k in set(folds)))
    shares = np.exp((min(losses) - np.array(losses)) / _CAUTION)
    shares /= shares.sum()
    weights = dict(zip(names, (shares @ np.array(fits)).tolist(), strict=True))
    return FoldModel(
        settings=dict(zip(_WIDTHS, shares.round(3).tolist(), strict=True)),
        weights={name: round(weight, 3) for name, weight in weights.items() if abs(weight) >= _NEGLIGIBLE},
    )


def _common_names(tables: Sequence[Table], tasks: Sequence[str]) -> list[str]:
    by_task: dict[str, set[str]] = {}
    for table, task in zip(tables, tasks, strict=True):
        by_task.setdefault(task, set()).update(*table.features)
    counts = Counter(name for names in by_task.values() for name in names)
    return sorted(name for name, times in counts.items() if times >= _FEWEST_TASKS.get(name.partition(":")[0], 1))


class _Problem:
    """All steps of all runs as the rows of one sparse matrix."""

    def __init__(self, tables: Sequence[Table], steps: Sequence[int], names: Sequence[str]) -> None:
        column = {name: number for number, name in enumerate(names)}
        rows = [[(column[n], v) for n, v in step.items() if n in column] for t in tables for step in t.features]
        cells = np.array([cell for row in rows for cell in sorted(row)])
        ends = np.cumsum([0, *map(len, rows)])
        self.matrix = sparse.csr_array((cells[:, 1], cells[:, 0].astype(int), ends), shape=(len(rows), len(names)))
        self.transposed = self.matrix.T.tocsr()
        self.prior = np.concatenate([table.prior for table in tables])
        self.lengths = np.array([len(table.prior) for table in tables])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.labelled = self.starts + np.array(steps)

    def fit(self, widths: Floats, runs: np.typing.NDArray[np.bool_]) -> Floats:
        """The likeliest weights given the labels of these runs."""
        rows = runs.repeat(self.lengths)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            logs = self._log_probabilities(scaled * widths)
            residuals = np.exp(logs)
            residuals[self.labelled] -= 1
            loss = -logs[self.labelled[runs]].sum() + (scaled**2).sum() / 2
            return float(loss), widths * (self.transposed @ (residuals * rows)) + scaled

        found = optimize.minimize(objective, np.zeros(len(widths)), jac=True, method="L-BFGS-B", tol=1e-5)
        weights: Floats = found.x * widths
        return weights

    def losses(self, weights: Floats) -> Floats:
        losses: Floats = -self._log_probabilities(weights)[self.labelled]
        return losses

    def _log_probabilities(self, weights: Floats) -> Floats:
        scores: Floats = self.prior + self.matrix @ weights
        scores -= np.maximum.reduceat(scores, self.starts).repeat(self.lengths)
        scores -= np.log(np.add.reduceat(np.exp(scores), self.starts)).repeat(self.lengths)
        return scores


# What training needs to know of each kind of model, behind one interface.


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
    ) -> FoldModel:
        raise NotImplementedError

    def answer(self, members: Sequence[FoldModel], run: Any, familiar: bool = True) -> Prediction:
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
    ) -> FoldModel:
        return fit_ranker(runs, [label.step or 0 for label in labels], tasks, seed)

    def answer(self, members: Sequence[FoldModel], run: ranker.Table, familiar: bool = True) -> Prediction:
        return best_step(ranker.probabilities(ranker.mean_weights(members, run, familiar), run))


class _Network(Learner):
    folds, fewest = 3, 10

    def read(self, evidence: Evidence) -> Inputs:
        return inputs_of(
            evidence.trajectory, None if self.kind == "stepfinder" else evidence.graph, self.embedder, self.home
        )

    def fit(
        self, runs: list[Any], labels: list[Label], tasks: list[str], seed: int, progress: Callable[[float], None]
    ) -> FoldModel:
        from attribution.learning.networks.torch_models import FailureModes, RootFault, StepFinder
        from attribution.learning.networks.training import Case, Network, fit_network

        networks: dict[Kind, type[Network]] = {
            "stepfinder": StepFinder,
            "ascon": RootFault,
            "ascon-modes": FailureModes,
        }
        cases = [Case.of(run, label, self.kind == "ascon-modes") for run, label in zip(runs, labels, strict=True)]
        return fit_network(networks[self.kind], cases, tasks, seed, progress)

    def answer(self, members: Sequence[FoldModel], run: Inputs, familiar: bool = True) -> Prediction:
        return best_step(inference.step_chances(self.kind, members, run))

    def check_installed(self) -> None:
        if find_spec("torch") is None:
            raise LearningError(
                f'Training {self.kind} needs PyTorch. In Misstep\'s checkout, run: pip install ".[train]". '
                "The ranker trains without it."
            )

    def blaming(self, stored: Stored) -> AbstractContextManager[None]:
        return inference.blaming(stored)

    def takes(self, example: Example) -> bool:
        return super().takes(example) and len(example.trajectory.steps) <= _LONGEST


class _Modes(_Network):
    """Learns to name the faulty agents and their failure modes."""

    fewest = 50

    def answer(self, members: Sequence[FoldModel], run: Inputs, familiar: bool = True) -> Prediction:
        return [fault for fault, chance in inference.likely_faults(members, run).items() if chance >= 0.5]

    def takes(self, example: Example) -> bool:
        return bool(example.faults) and len(example.trajectory.steps) <= _LONGEST

    def baseline(self, known: Sequence[Example], evidence: Sequence[Evidence], seed: int) -> list[Prediction]:
        guess = FrequencyGuess(((example.trajectory.speakers, example.faults) for example in known), seed)
        return [guess(each.trajectory.speakers) for each in evidence]

    def score(self, examples: Sequence[Example], answers: Sequence[Prediction]) -> float:
        return macro_f1([e.faults for e in examples], [a if isinstance(a, list) else [] for a in answers])


def learner_for(kind: Kind, embedder: str | None, home: Path | None) -> Learner:
    return {"ranker": _Ranker, "ascon-modes": _Modes}.get(kind, _Network)(kind, embedder, home)
