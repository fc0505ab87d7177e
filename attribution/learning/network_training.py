"""Training StepFinder and ASCon in PyTorch: the training loop, then the networks."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from attribution.core import Label, same_agent
from attribution.learning.embeddings import Floats
from attribution.learning.model import FoldModel, LearningError, assign_folds
from attribution.learning.networks import HEAD_WIDTH, HEADS, MODE_CODES, SCALES, Inputs, attention_windows, faults_of

_VALIDATION_FOLDS = 6
"""One task in this many is used for validation."""
_TEMPERATURES = (1.0, 1.4, 2.0, 3.0, 5.0)
_ATTENTION_CELLS = 4_000_000
_CONTENT, _ROLE, _STATE = 128, 32, 128
_STEP, _AGENT, _DROPOUT = 256, 128, 0.1


class Case(NamedTuple):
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


class Network(nn.Module):
    # The defaults are ASCon's. On a CPU they are far quicker than its paper's one run an update at a rate of 5e-5.
    batch_size, epochs, patience = 8, 12, 3
    presets: ClassVar[tuple[dict[str, float], ...]] = ({"rate": 2e-4},)
    pads = False
    """Whether a batch is padded to its longest run. If so, runs of similar length go together, which is far quicker."""

    def __init__(self, cases: Sequence[Case], settings: Mapping[str, float]) -> None:
        super().__init__()
        self.settings = settings

    def loss(self, cases: Sequence[Case]) -> Tensor:
        raise NotImplementedError

    def step_scores(self, runs: Sequence[Inputs]) -> list[Tensor]:
        raise NotImplementedError

    def batches(self, cases: Sequence[Case]) -> Iterator[list[Case]]:
        """A long run gets a smaller batch, since attention takes memory by the square of the length."""
        batch: list[Case] = []
        if self.pads:
            cases = sorted(cases, key=lambda case: len(case.run.steps).bit_length())
        for case in cases:
            longest = max(len(other.run.steps) for other in (*batch, case))
            if batch and (len(batch) == self.batch_size or (len(batch) + 1) * longest**2 > _ATTENTION_CELLS):
                yield batch
                batch = []
            batch.append(case)
        yield batch

    def validate(self, cases: Sequence[Case]) -> tuple[float, dict[str, float]]:
        """The negative log-likelihood of the labelled steps at the best temperature, and that temperature."""
        temperatures = torch.tensor(_TEMPERATURES)
        losses = torch.zeros(len(temperatures))
        for batch in self.batches(cases):
            for case, scores in zip(batch, self.step_scores([case.run for case in batch]), strict=True):
                losses -= (scores / temperatures[:, None]).log_softmax(1)[:, case.step]
        return float(losses.min()), {"temperature": _TEMPERATURES[int(losses.argmin())]}

    def arrays(self) -> dict[str, Floats]:
        """The weights, rounded as a model file keeps them."""
        return {name: weight.half().float().numpy() for name, weight in self.state_dict().items()}


def fit_network(
    model: type[Network], cases: Sequence[Case], tasks: Sequence[str], seed: int, progress: Callable[[float], None]
) -> FoldModel:
    """The preset and the epoch are chosen on a validation split of the tasks."""
    folds = assign_folds(tasks, _VALIDATION_FOLDS, seed)
    validation = [case for case, fold in zip(cases, folds, strict=True) if fold == max(folds)]
    training = [case for case, fold in zip(cases, folds, strict=True) if fold != max(folds)]
    best, lowest = None, math.inf
    for number, preset in enumerate(model.presets):
        torch.manual_seed(seed)
        shuffler = random.Random(seed)
        network = model(training, preset)
        optimiser = torch.optim.AdamW(network.parameters(), preset["rate"], weight_decay=1e-5, fused=True)
        losses = []
        for epoch in range(1, model.epochs + 1):
            network.train()
            batches = list(network.batches(shuffler.sample(training, len(training))))
            for batch in shuffler.sample(batches, len(batches)):
                optimiser.zero_grad()
                torch.autograd.backward(network.loss(batch))
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimiser.step()
            network.eval()
            with torch.no_grad():
                loss, chosen = network.validate(validation)
            if loss < lowest:
                best, lowest = FoldModel(settings=preset | chosen | {"epoch": epoch}, arrays=network.arrays()), loss
            progress((number + epoch / model.epochs) / len(model.presets))
            losses.append(loss)
            if epoch - 1 - losses.index(min(losses)) >= model.patience:
                break
    if best is None:
        raise LearningError("Training gave no usable weights. Check that the embedder returns finite numbers.")
    return best


class StepFinder(Network):
    """Padding affects no score: each run is measured by its own length."""

    batch_size, epochs, patience = 16, 30, 5
    pads = True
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
        # The paper truncates its embeddings. Most embedders are not trained for that, so we project instead.
        steps = np.concatenate([case.run.steps for case in cases])
        names = np.concatenate([case.run.names for case in cases])
        self.register_buffer("content_mean", torch.tensor(steps.mean(0)))
        self.register_buffer("content_axes", _principal_axes(steps - steps.mean(0), _CONTENT))
        self.register_buffer("name_axes", _principal_axes(names, _ROLE) / 4)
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
        """The scores, the states, and which positions in the batch are steps and not padding."""
        alpha = self.settings["alpha"]
        lengths = torch.tensor([len(run.steps) for run in runs])
        positions = torch.arange(int(lengths.max()))
        real = positions < lengths[:, None]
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
        window = _padded([torch.from_numpy(attention_windows(len(run.steps))) for run in runs])
        visible = real[:, None] & (window[:, :, None] == window[:, None])
        attention = logits.masked_fill(~visible[:, None], -math.inf).softmax(-1)
        states = states + self.joined((attention @ value).transpose(1, 2).flatten(2))
        states = states * (1 + alpha * self.gate(roles.sum(1) / lengths[:, None]).sigmoid())[:, None]

        change = torch.zeros(real.shape)
        for scale in SCALES:
            if len(positions) > scale:
                series = functional.pad(states.diff(scale, dim=1).norm(dim=-1), (scale, 0)) * real
                change = change + series / (series.sum(1, keepdim=True) / lengths[:, None] + 1e-6) / len(SCALES)
        position = positions / (lengths[:, None] - 1).clamp(min=1)
        scores = self.score(states)[..., 0] + self.settings["beta"] * change - self.settings["gamma"] * position
        scores = scores + _padded([torch.from_numpy(run.offset) for run in runs])
        return scores.masked_fill(~real, -math.inf), states, real


class RootFault(Network):
    def __init__(self, cases: Sequence[Case], settings: Mapping[str, float]) -> None:
        super().__init__(cases, settings)
        self.trunk = _Trunk(cases[0].run.steps.shape[1])
        self.step_head, self.agent_head = _head(_STEP, 1), _head(_AGENT, 1)
        self.step_balance, self.agent_balance = _positive_weight(_blamed_steps(cases)), _positive_weight(_faulty(cases))

    def step_scores(self, runs: Sequence[Inputs]) -> list[Tensor]:
        batch = _Batch(runs)
        steps, agents = self._logits(batch)
        return list(torch.split(steps + functional.logsigmoid(agents)[batch.author], [len(r.steps) for r in runs]))

    def loss(self, cases: Sequence[Case]) -> Tensor:
        steps, agents = self._logits(_Batch([case.run for case in cases]))
        blamed = _blamed_steps(cases)
        on_steps = functional.binary_cross_entropy_with_logits(steps, blamed, pos_weight=self.step_balance)
        on_agents = functional.binary_cross_entropy_with_logits(agents, _faulty(cases), pos_weight=self.agent_balance)
        return on_agents + 0.3 * on_steps

    def _logits(self, batch: "_Batch") -> tuple[Tensor, Tensor]:
        steps, agents = self.trunk(batch)
        return self.step_head(steps)[:, 0] + batch.offset, self.agent_head(agents)[:, 0]


class FailureModes(Network):
    def __init__(self, cases: Sequence[Case], settings: Mapping[str, float]) -> None:
        super().__init__(cases, settings)
        self.trunk = _Trunk(cases[0].run.steps.shape[1])
        self.mode_fuse = _fuse(_AGENT + _STEP, _AGENT)
        self.fault_head, self.mode_head = _head(_AGENT, 1), _head(_AGENT, len(MODE_CODES))
        self.balance = _positive_weight(_faulty(cases))

    def logits(self, runs: Sequence[Inputs]) -> tuple[Tensor, Tensor]:
        """For each speaker, whether it is faulty, and in which mode."""
        batch = _Batch(runs)
        steps, agents = self.trunk(batch)
        fused = self.mode_fuse(torch.cat([agents, _group_mean(steps, batch.author, len(agents))], 1))
        return self.fault_head(fused)[:, 0], self.mode_head(fused)

    def loss(self, cases: Sequence[Case]) -> Tensor:
        faults, modes = self.logits([case.run for case in cases])
        wanted = torch.from_numpy(np.concatenate([case.modes for case in cases]))
        named = wanted.sum(1) > 0
        on_modes = functional.cross_entropy(modes[named], functional.normalize(wanted[named], p=1))
        return functional.binary_cross_entropy_with_logits(faults, _faulty(cases), pos_weight=self.balance) + on_modes

    def validate(self, cases: Sequence[Case]) -> tuple[float, dict[str, float]]:
        return sum(float(self.loss(batch)) * len(batch) for batch in self.batches(cases)), {}


class _Batch:
    """One graph made of several runs, with no edge from one run to another."""

    def __init__(self, runs: Sequence[Inputs]) -> None:
        first_step = np.cumsum([0, *(len(run.steps) for run in runs)])
        first_agent = np.cumsum([0, *(len(run.names) for run in runs)])
        self.runs = len(runs)
        self.steps = torch.from_numpy(np.concatenate([run.steps for run in runs]))
        self.names = torch.from_numpy(np.concatenate([run.names for run in runs]))
        self.offset = torch.from_numpy(np.concatenate([run.offset for run in runs]))
        self.author = torch.from_numpy(np.hstack([run.author + first_agent[i] for i, run in enumerate(runs)]))
        self.step_edges = torch.from_numpy(np.hstack([run.step_edges + first_step[i] for i, run in enumerate(runs)]))
        self.agent_edges = torch.from_numpy(np.hstack([run.agent_edges + first_agent[i] for i, run in enumerate(runs)]))
        self.run_of_step = torch.from_numpy(np.arange(len(runs)).repeat(np.diff(first_step)))
        self.run_of_agent = torch.from_numpy(np.arange(len(runs)).repeat(np.diff(first_agent)))


class _Trunk(nn.Module):
    """Steps over their graph, pooled into agents, agents over theirs, and back into the steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.step_encoder = _Encoder(width, _STEP)
        self.query = nn.Linear(width + _STEP, _AGENT, bias=False)
        self.key = nn.Linear(_STEP, _AGENT, bias=False)
        self.agent = nn.Sequential(*_hidden(width + 2 * _STEP, 256), nn.Linear(256, _AGENT), nn.LayerNorm(_AGENT))
        self.agent_encoder = _Encoder(_AGENT, _AGENT)
        self.context = nn.Linear(_AGENT, _STEP)
        self.fuse = _fuse(2 * _STEP, _STEP)

    def forward(self, batch: _Batch) -> tuple[Tensor, Tensor]:
        author, count = batch.author, len(batch.names)
        steps = self.step_encoder(batch.steps, batch.step_edges)
        query = self.query(torch.cat([batch.names, _group_mean(steps, author, count)], 1))
        logits = (query[author] * self.key(steps)).sum(1) / math.sqrt(_AGENT)
        pooled = _group_sum(_group_softmax(logits, author, count)[:, None] * steps, author, count)
        whole = _group_mean(steps, batch.run_of_step, batch.runs)[batch.run_of_agent]
        agents = self.agent_encoder(self.agent(torch.cat([batch.names, pooled, whole], 1)), batch.agent_edges)
        return self.fuse(torch.cat([steps, steps * self.context(agents)[author]], 1)), agents


class _Encoder(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, 256)
        self.layers = nn.ModuleList([_Layer(256, 256), _Layer(256, outputs)])

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        nodes = self.layers[0](functional.elu(self.entry(nodes)), edges)
        encoded: Tensor = self.layers[1](functional.dropout(nodes, _DROPOUT, self.training), edges)
        return encoded


class _Layer(nn.Module):
    """Messages from predecessors and from successors have separate weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.inward, self.outward = _GraphAttention(inputs, outputs), _GraphAttention(inputs, outputs)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        new = functional.elu(self.own(nodes) + self.inward(nodes, edges) + self.outward(nodes, edges.flip(0)))
        normal: Tensor = self.norm(new + nodes if new.shape == nodes.shape else new)
        return normal


class _GraphAttention(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.message = nn.Linear(inputs, outputs, bias=False)
        self.attention = nn.Parameter(0.02 * torch.randn(2, outputs))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        start, end = edges
        messages = self.message(nodes)
        as_target, as_source = (messages @ self.attention.T).T
        shares = _group_softmax(functional.leaky_relu(as_target[end] + as_source[start], 0.2), end, len(nodes))
        shares = functional.dropout(shares, _DROPOUT, self.training)
        return _group_sum(shares[:, None] * messages[start], end, len(nodes))


def _padded(rows: list[Tensor]) -> Tensor:
    return pad_sequence(rows, batch_first=True)


def _principal_axes(vectors: Floats, wanted: int) -> Tensor:
    """The directions in which the vectors vary most, as columns; zeros where they have fewer than `wanted`."""
    variances, axes = np.linalg.eigh(vectors.T.astype(np.float64) @ vectors)
    axes = (axes * (variances > 1e-6 * variances[-1]))[:, ::-1][:, :wanted]
    return torch.tensor(np.pad(axes, ((0, 0), (0, wanted - axes.shape[1]))), dtype=torch.float32)


def _hidden(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.LayerNorm(inputs), nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(_DROPOUT)]


def _fuse(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*_hidden(inputs, outputs), nn.LayerNorm(outputs))


def _head(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*_hidden(width, width), nn.Linear(width, outputs))


def _group_sum(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    return rows.new_zeros(groups, *rows.shape[1:]).index_add(0, group, rows)


def _group_mean(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    return _group_sum(rows, group, groups) / torch.bincount(group)[:, None]


def _group_softmax(logits: Tensor, group: Tensor, groups: int) -> Tensor:
    top = torch.full((groups,), -math.inf).scatter_reduce(0, group, logits.detach(), "amax")
    powers = (logits - top[group]).exp()
    return powers / _group_sum(powers, group, groups)[group]


def _blamed_steps(cases: Sequence[Case]) -> Tensor:
    return torch.tensor([float(index == case.step) for case in cases for index in range(len(case.run.steps))])


def _faulty(cases: Sequence[Case]) -> Tensor:
    return torch.from_numpy(np.concatenate([case.faulty for case in cases]))


def _positive_weight(targets: Tensor) -> Tensor:
    """Negatives for each positive."""
    return (len(targets) - targets.sum()).clamp(min=1) / targets.sum().clamp(min=1)
