"""The training loop of the networks. The preset and the epoch are chosen on a validation split of the tasks."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from attribution.core import Label, same_agent
from attribution.learning.embeddings import Floats
from attribution.learning.model import FoldModel, LearningError, assign_folds
from attribution.learning.networks.inputs import MODE_CODES, Inputs, faults_of

_VALIDATION_FOLDS = 6
"""One task in this many is used for validation."""
_TEMPERATURES = (1.0, 1.4, 2.0, 3.0, 5.0)
_ATTENTION_CELLS = 4_000_000


@dataclass(frozen=True)
class Case:
    """A run with its training targets."""

    run: Inputs
    step: int | None
    faulty: Floats
    """For each speaker, 1 or 0."""
    modes: Floats
    """For each speaker and failure mode, 1 or 0."""

    @classmethod
    def of(cls, run: Inputs, label: Label, by_modes: bool) -> Self:
        modes = np.zeros((len(run.speakers), len(MODE_CODES)), np.float32)
        for fault in faults_of(label, run.speakers):
            modes[run.speakers.index(fault.agent), MODE_CODES.index(fault.mode)] = 1
        faulty = modes.max(1) if by_modes else np.array([same_agent(name, label.agent) for name in run.speakers])
        if not faulty.any():
            faulty[run.author[label.step]] = 1
        return cls(run, label.step, faulty.astype(np.float32), modes)


@dataclass(frozen=True)
class Schedule:
    batch: int
    epochs: int
    patience: int
    pads: bool = False
    """Whether a batch is padded to its longest run. If so, runs of similar length go together, which is far quicker."""


class Network(nn.Module):
    schedule: ClassVar[Schedule]
    presets: ClassVar[tuple[dict[str, float], ...]]

    def __init__(self, cases: Sequence[Case], settings: Mapping[str, float]) -> None:
        super().__init__()
        self.settings = settings

    def loss(self, cases: Sequence[Case]) -> Tensor:
        raise NotImplementedError

    def step_scores(self, runs: Sequence[Inputs]) -> list[Tensor]:
        raise NotImplementedError

    def validate(self, batches: Sequence[Sequence[Case]]) -> tuple[float, dict[str, float]]:
        """The negative log-likelihood of the labelled steps at the best temperature, and that temperature."""
        temperatures = torch.tensor(_TEMPERATURES)
        losses = torch.zeros(len(temperatures))
        for batch in batches:
            for case, scores in zip(batch, self.step_scores([case.run for case in batch]), strict=True):
                losses -= (scores / temperatures[:, None]).log_softmax(1)[:, case.step]
        return float(losses.min()), {"temperature": _TEMPERATURES[int(losses.argmin())]}

    def arrays(self) -> dict[str, Floats]:
        """The weights, rounded as a model file keeps them."""
        return {name: weight.half().float().numpy() for name, weight in self.state_dict().items()}


def fit_network(
    model: type[Network], cases: Sequence[Case], tasks: Sequence[str], seed: int, progress: Callable[[float], None]
) -> FoldModel:
    folds = assign_folds(tasks, _VALIDATION_FOLDS, seed)
    validation = [case for case, fold in zip(cases, folds, strict=True) if fold == max(folds)]
    training = [case for case, fold in zip(cases, folds, strict=True) if fold != max(folds)]
    schedule = model.schedule
    best, lowest = None, math.inf
    for number, preset in enumerate(model.presets):
        torch.manual_seed(seed)
        shuffler = random.Random(seed)
        network = model(training, preset)
        optimiser = torch.optim.AdamW(network.parameters(), preset["rate"], weight_decay=1e-5, fused=True)
        losses = []
        for epoch in range(1, schedule.epochs + 1):
            network.train()
            batches = list(_batches(shuffler.sample(training, len(training)), schedule))
            for batch in shuffler.sample(batches, len(batches)):
                optimiser.zero_grad()
                torch.autograd.backward(network.loss(batch))
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimiser.step()
            network.eval()
            with torch.no_grad():
                loss, chosen = network.validate(list(_batches(validation, schedule)))
            if loss < lowest:
                best, lowest = FoldModel(settings=preset | chosen | {"epoch": epoch}, arrays=network.arrays()), loss
            progress((number + epoch / schedule.epochs) / len(model.presets))
            losses.append(loss)
            if epoch - 1 - losses.index(min(losses)) >= schedule.patience:
                break
    if best is None:
        raise LearningError("Training gave no usable weights. Check that the embedder returns finite numbers.")
    return best


def _batches(cases: Sequence[Case], schedule: Schedule) -> Iterator[list[Case]]:
    """A long run gets a smaller batch, since attention takes memory by the square of the length."""
    batch: list[Case] = []
    if schedule.pads:
        cases = sorted(cases, key=lambda case: len(case.run.steps).bit_length())
    for case in cases:
        longest = max(len(other.run.steps) for other in (*batch, case))
        if batch and (len(batch) == schedule.batch or (len(batch) + 1) * longest**2 > _ATTENTION_CELLS):
            yield batch
            batch = []
        batch.append(case)
    yield batch
