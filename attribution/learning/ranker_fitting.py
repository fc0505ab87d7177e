"""Fitting a ranker, with numpy and scipy alone.

Each weight has a normal prior around 0, where the ranker is the heuristic. How wide that prior is for each family
of features is settled on inner folds, so a few labels move the weights little and many move them far.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse

from attribution.learning.arrays import Floats
from attribution.learning.folds import deal
from attribution.learning.model import Member
from attribution.learning.ranker import Table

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


def fit_ranker(tables: Sequence[Table], steps: Sequence[int], tasks: Sequence[str], seed: int) -> Member:
    """Fit at every width, and mix the fits by how likely each made the labels of the inner folds."""
    names = _common_names(tables, tasks)
    problem = _Problem(tables, steps, names)
    folds = np.array(deal(tasks, _INNER_FOLDS, seed))
    fits, losses = [], []
    for structure, evidence, words in _WIDTHS.values():
        families = dict.fromkeys(_STRUCTURE, structure) | {"word": words}
        widths = np.array([families.get(name.partition(":")[0], evidence) for name in names])
        fits.append(problem.fit(widths, np.ones(len(tables), bool)))
        losses.append(sum(problem.losses(problem.fit(widths, folds != k))[folds == k].sum() for k in set(folds)))
    shares = np.exp((min(losses) - np.array(losses)) / _CAUTION)
    shares /= shares.sum()
    weights = dict(zip(names, (shares @ np.array(fits)).tolist(), strict=True))
    return Member(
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
