"""StepFinder in PyTorch, for training. Padding counts nowhere: each run is measured by its own length."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from attribution.learning.arrays import Floats
from attribution.learning.networks.fitting import Case, Network, Schedule
from attribution.learning.networks.inputs import Inputs
from attribution.learning.networks.stepfinder import HEAD_WIDTH, HEADS, SCALES, stretches

_CONTENT, _ROLE, _STATE = 128, 32, 128


class StepFinder(Network):
    schedule = Schedule(batch=16, epochs=30, patience=5, pads=True)
    presets = (
        {"rate": 1e-3, "alpha": 0.1, "beta": 0.9, "gamma": 0.40, "lambda": 0.90},
        {"rate": 1e-5, "alpha": 0.3, "beta": 0.1, "gamma": 0.75, "lambda": 0.02},
        {"rate": 1e-3, "alpha": 0.1, "beta": 0.1, "gamma": 2.0, "lambda": 0.02},
    )
    """The paper's two, for short runs and for long ones, and one that leans harder on position, for few labels."""
    content_mean: Tensor
    content_axes: Tensor
    name_axes: Tensor

    def __init__(self, cases: Sequence[Case], settings: Mapping[str, float]) -> None:
        super().__init__(cases, settings)
        # The paper cuts its embeddings short. Most embedders are not trained for that, so we project instead.
        steps = np.concatenate([case.run.steps for case in cases])
        self.register_buffer("content_mean", torch.tensor(steps.mean(0)))
        self.register_buffer("content_axes", _main_axes(steps - steps.mean(0), _CONTENT))
        self.register_buffer("name_axes", _main_axes(np.concatenate([case.run.names for case in cases]), _ROLE) / 4)
        self.content_norm = nn.LayerNorm(_CONTENT)
        self.lstm = nn.LSTM(_CONTENT, _STATE // 2, num_layers=2, dropout=0.5, bidirectional=True, batch_first=True)
        self.state_norm = nn.LayerNorm(_STATE)
        self.query, self.key, self.value = (nn.Linear(_STATE, HEADS * HEAD_WIDTH, bias=False) for _ in range(3))
        self.joined = nn.Linear(HEADS * HEAD_WIDTH, _STATE)
        self.gate = nn.Linear(_ROLE, _STATE)
        self.score = nn.Sequential(nn.Linear(_STATE, 64), nn.GELU(), nn.Linear(64, 1))
        self.next_state = nn.Sequential(nn.Linear(_STATE, _STATE), nn.GELU(), nn.Linear(_STATE, _STATE))

    def step_scores(self, runs: Sequence[Inputs]) -> list[Tensor]:
        scores, _, real = self._forward(runs)
        return [row[mask] for row, mask in zip(scores, real, strict=True)]

    def loss(self, cases: Sequence[Case]) -> Tensor:
        scores, states, real = self._forward([case.run for case in cases])
        ranking = functional.cross_entropy(scores, torch.tensor([case.step for case in cases]))
        followed = real[:, 1:]
        errors = (self.next_state(states[:, :-1][followed]) - states[:, 1:][followed].detach()).square().sum()
        loss: Tensor = ranking + self.settings["lambda"] * errors / followed.sum().clamp(min=1)
        return loss

    def arrays(self) -> dict[str, Floats]:
        """Predicting the next state serves training only."""
        return {name: array for name, array in super().arrays().items() if not name.startswith("next_state")}

    def _forward(self, runs: Sequence[Inputs]) -> tuple[Tensor, Tensor, Tensor]:
        """The scores, the states, and which places in the batch hold a step."""
        alpha = self.settings["alpha"]
        lengths = torch.tensor([len(run.steps) for run in runs])
        places = torch.arange(int(lengths.max()))
        real = places < lengths[:, None]
        content = _padded([(torch.from_numpy(run.steps) - self.content_mean) @ self.content_axes for run in runs])
        roles = _padded([(torch.from_numpy(run.names) @ self.name_axes)[run.author] for run in runs])
        packed = pack_padded_sequence(self.content_norm(content), lengths, batch_first=True, enforce_sorted=False)
        states = self.state_norm(pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])

        query, key, value = (
            layer(states).unflatten(-1, (HEADS, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        unit = functional.normalize(roles, dim=-1)
        logits = query @ key.mT / math.sqrt(HEAD_WIDTH) + alpha * (unit @ unit.mT)[:, None]
        stretch = _padded([torch.from_numpy(stretches(len(run.steps))) for run in runs])
        heard = real[:, None] & (stretch[:, :, None] == stretch[:, None])
        attention = logits.masked_fill(~heard[:, None], -math.inf).softmax(-1)
        states = states + self.joined((attention @ value).transpose(1, 2).flatten(2))
        states = states * (1 + alpha * self.gate(roles.sum(1) / lengths[:, None]).sigmoid())[:, None]

        change = torch.zeros(real.shape)
        for scale in SCALES:
            if len(places) > scale:
                series = functional.pad(states.diff(scale, dim=1).norm(dim=-1), (scale, 0)) * real
                change = change + series / (series.sum(1, keepdim=True) / lengths[:, None] + 1e-6) / len(SCALES)
        position = places / (lengths[:, None] - 1).clamp(min=1)
        scores = self.score(states)[..., 0] + self.settings["beta"] * change - self.settings["gamma"] * position
        scores = scores + _padded([torch.from_numpy(run.offset) for run in runs])
        return scores.masked_fill(~real, -math.inf), states, real


def _padded(rows: list[Tensor]) -> Tensor:
    return pad_sequence(rows, batch_first=True)


def _main_axes(vectors: Floats, wanted: int) -> Tensor:
    """The directions in which the vectors vary most, as columns; zeros where they have fewer than `wanted`."""
    spread, axes = np.linalg.eigh(vectors.T.astype(np.float64) @ vectors)
    axes = (axes * (spread > 1e-6 * spread[-1]))[:, ::-1][:, :wanted]
    return torch.tensor(np.pad(axes, ((0, 0), (0, wanted - axes.shape[1]))), dtype=torch.float32)
