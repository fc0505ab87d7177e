"""Which model answers for a run."""

from dataclasses import dataclass, replace
from pathlib import Path

from attribution.core import Trajectory
from attribution.learning.errors import LearningError
from attribution.learning.files import SHIPPED, Stored, folder_of, load, path_for, paths_in
from attribution.learning.model import Kind, Model, System
from attribution.learning.shape import shape_of


@dataclass(frozen=True)
class Chosen:
    stored: Stored
    system: str
    """The system, of those that the model knows, that the run is most like."""
    familiar: bool
    skipped: tuple[str, ...] = ()
    """What is wrong with each model of another system that could not be read."""

    @property
    def model(self) -> Model:
        return self.stored.model

    @property
    def record(self) -> System:
        return self.model.systems[self.system]

    @property
    def name(self) -> str:
        if self.stored.shipped:
            return f"shipped model for {self.system}" if len(self.model.systems) == 1 else "shipped model"
        return f"your model for {self.system}"


def choose(kind: Kind, trajectory: Trajectory, system: str, home: Path | None) -> Chosen:
    """A model that is familiar with the run, if any is. The workspace's own for `system` goes first, then the nearest.

    If that own model cannot be read, no other stands in for it.
    """
    own = path_for(folder_of(home), kind, system) if home else None
    shape = shape_of(trajectory)
    candidates, skipped = [], []
    for path in [*(paths_in(folder_of(home), kind) if home else ()), *paths_in(SHIPPED, kind)]:
        try:
            stored = load(path)
        except LearningError as error:
            if path == own or path.parent == SHIPPED:
                raise
            skipped.append(str(error))
            continue
        trained_on = len(stored.model.systems) == 1 and trajectory.id in stored.model.held_out
        for name, known in stored.model.systems.items():
            gap = known.shapes.gap(shape)
            familiar = gap <= known.shapes.radius or trained_on
            precedence = (familiar, path == own, familiar and not stored.shipped, -gap)
            candidates.append((precedence, Chosen(stored, name, familiar)))
    if not candidates:
        raise LearningError(f"{SHIPPED} holds no {kind} model. Install Misstep again, or train one: `misstep train`.")
    _, chosen = max(candidates, key=lambda candidate: candidate[0])
    return replace(chosen, skipped=tuple(skipped))
