"""What came of training one model, for the terminal and the dashboard alike."""

from typing import Literal

from pydantic import BaseModel

from attribution.core import count
from attribution.learning.folds import FEWEST_TASKS, Split
from attribution.learning.model import Kind


class Scores(BaseModel, frozen=True):
    """Out-of-fold, on the same runs: exact step accuracy, or macro-F1 for failure modes."""

    runs: int
    new: float
    interval: tuple[float, float] | None
    """The 95% interval of `new`."""
    baseline: float
    """The heuristic's, or for failure modes that of a guess by frequency."""
    previous: float
    """That of the model that answered until now."""


class Report(BaseModel, frozen=True):
    model: Kind
    system: str
    runs: int
    outcome: Literal["saved", "worse", "too_few"]
    needs: int | None = None
    split: Split | None = None
    real: Scores | None = None
    injected: Scores | None = None
    previous_model: str | None = None
    path: str | None = None

    @property
    def title(self) -> str:
        return f"{self.model} for {self.system}"

    def table(self) -> list[list[str]]:
        """A row of headings, then one row for each contender."""
        groups = {kind: scores for kind, scores in (("real", self.real), ("injected", self.injected)) if scores}
        if not groups:
            return []
        modes = self.model == "ascon-modes"
        rows = {"new": "New model", "baseline": "Guess by frequency" if modes else "Heuristic"}
        if self.previous_model:
            rows["previous"] = f"Before: {self.previous_model}"
        headings = [count(scores.runs, f"{kind} run") for kind, scores in groups.items()]
        return [
            ["Macro-F1, out-of-fold" if modes else "Exact step, out-of-fold", *headings],
            *([name, *(f"{getattr(scores, row):.1%}" for scores in groups.values())] for row, name in rows.items()),
        ]

    @property
    def heading(self) -> str:
        return {"saved": "Saved", "worse": "Not saved", "too_few": "Not trained"}[self.outcome]

    @property
    def conclusion(self) -> str:
        if self.outcome == "too_few":
            return f"It has {count(self.runs, 'labelled run')}, and needs {self.needs}."
        if self.outcome == "worse":
            return "The new model is worse than the one before, which stays in use."
        if self.model != "ranker":
            return "It now answers for runs like these."
        if self.real is None:
            return "Until it beats the heuristic on real runs, auto will not use it."
        if self.real.new > self.real.baseline:
            return "It beats the heuristic, so auto now uses it for runs like these."
        return "It does not beat the heuristic, so auto keeps to the heuristic."

    @property
    def caveats(self) -> list[str]:
        caveats = []
        if self.split == "run":
            caveats.append(
                f"There are fewer than {FEWEST_TASKS} tasks, so the folds are split by run. Expect less on a new task."
            )
        if (scores := self.real or self.injected) and scores.interval:
            low, high = scores.interval
            caveats.append(f"The new model's 95% interval is {low:.0%} to {high:.0%}.")
        return caveats
