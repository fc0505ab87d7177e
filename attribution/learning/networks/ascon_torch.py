"""ASCon in PyTorch, for training. A batch is one graph made of its runs, with no edge from one run to another."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from attribution.learning.faults import CLASSES
from attribution.learning.networks.fitting import Case, Network, Schedule
from attribution.learning.networks.inputs import Inputs

_STEP, _AGENT, _DROPOUT = 256, 128, 0.1
# The paper updates after each run at a rate of 5e-5. Eight runs an update, at a higher rate, is far quicker on a CPU.
_SCHEDULE = Schedule(batch=8, epochs=12, patience=3)
_PRESETS = ({"rate": 2e-4},)


class RootFault(Network):
    schedule, presets = _SCHEDULE, _PRESETS

    def __init__(self, cases: Sequence[Case], settings: Mapping[str, float]) -> None:
        super().__init__(cases, settings)
        self.trunk = _Trunk(cases[0].run.steps.shape[1])
        self.step_head, self.agent_head = _head(_STEP, 1), _head(_AGENT, 1)
        self.step_balance, self.agent_balance = _balance(_blamed_steps(cases)), _balance(_faulty(cases))

    def step_scores(self, runs: Sequence[Inputs]) -> list[Tensor]:
        batch = _Batch(runs)
        steps, agents = self._logits(batch)
        return list(torch.split(steps + functional.logsigmoid(agents)[batch.author], [len(r.steps) for r in runs]))

    def loss(self, cases: Sequence[Case]) -> Tensor:
        steps, agents = self._logits(_Batch([case.run for case in cases]))
        on_steps = functional.binary_cross_entropy_with_logits(
            steps, _blamed_steps(cases), pos_weight=self.step_balance
        )
        on_agents = functional.binary_cross_entropy_with_logits(agents, _faulty(cases), pos_weight=self.agent_balance)
        return on_agents + 0.3 * on_steps

    def _logits(self, batch: "_Batch") -> tuple[Tensor, Tensor]:
        steps, agents = self.trunk(batch)
        return self.step_head(steps)[:, 0] + batch.offset, self.agent_head(agents)[:, 0]


class FailureModes(Network):
    schedule, presets = _SCHEDULE, _PRESETS

    def __init__(self, cases: Sequence[Case], settings: Mapping[str, float]) -> None:
        super().__init__(cases, settings)
        self.trunk = _Trunk(cases[0].run.steps.shape[1])
        self.mode_fuse = _fuse(_AGENT + _STEP, _AGENT)
        self.fault_head, self.mode_head = _head(_AGENT, 1), _head(_AGENT, len(CLASSES))
        self.balance = _balance(_faulty(cases))

    def logits(self, runs: Sequence[Inputs]) -> tuple[Tensor, Tensor]:
        """For each speaker, whether it is faulty, and in which mode."""
        batch = _Batch(runs)
        steps, agents = self.trunk(batch)
        fused = self.mode_fuse(torch.cat([agents, _mean(steps, batch.author, len(agents))], 1))
        return self.fault_head(fused)[:, 0], self.mode_head(fused)

    def loss(self, cases: Sequence[Case]) -> Tensor:
        faults, modes = self.logits([case.run for case in cases])
        wanted = torch.from_numpy(np.concatenate([case.modes for case in cases]))
        named = wanted.sum(1) > 0
        on_modes = functional.cross_entropy(modes[named], functional.normalize(wanted[named], p=1))
        return functional.binary_cross_entropy_with_logits(faults, _faulty(cases), pos_weight=self.balance) + on_modes

    def check(self, batches: Sequence[Sequence[Case]]) -> tuple[float, dict[str, float]]:
        return sum(float(self.loss(batch)) * len(batch) for batch in batches), {}


class _Batch:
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
        query = self.query(torch.cat([batch.names, _mean(steps, author, count)], 1))
        logits = (query[author] * self.key(steps)).sum(1) / math.sqrt(_AGENT)
        pooled = _sum(_shares(logits, author, count)[:, None] * steps, author, count)
        whole = _mean(steps, batch.run_of_step, batch.runs)[batch.run_of_agent]
        agents = self.agent_encoder(self.agent(torch.cat([batch.names, pooled, whole], 1)), batch.agent_edges)
        return self.fuse(torch.cat([steps, steps * self.context(agents)[author]], 1)), agents


class _Encoder(nn.Module):
    def __init__(self, given: int, made: int) -> None:
        super().__init__()
        self.entry = nn.Linear(given, 256)
        self.layers = nn.ModuleList([_Layer(256, 256), _Layer(256, made)])

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        nodes = self.layers[0](functional.elu(self.entry(nodes)), edges)
        encoded: Tensor = self.layers[1](functional.dropout(nodes, _DROPOUT, self.training), edges)
        return encoded


class _Layer(nn.Module):
    """Predecessors and successors are heard through separate weights."""

    def __init__(self, given: int, made: int) -> None:
        super().__init__()
        self.own = nn.Linear(given, made)
        self.inward, self.outward = _Gather(given, made), _Gather(given, made)
        self.norm = nn.LayerNorm(made)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        new = functional.elu(self.own(nodes) + self.inward(nodes, edges) + self.outward(nodes, edges.flip(0)))
        normal: Tensor = self.norm(new + nodes if new.shape == nodes.shape else new)
        return normal


class _Gather(nn.Module):
    def __init__(self, given: int, made: int) -> None:
        super().__init__()
        self.message = nn.Linear(given, made, bias=False)
        self.attention = nn.Parameter(0.02 * torch.randn(2, made))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        start, end = edges
        messages = self.message(nodes)
        to, of = (messages @ self.attention.T).T
        shares = _shares(functional.leaky_relu(to[end] + of[start], 0.2), end, len(nodes))
        return _sum(functional.dropout(shares, _DROPOUT, self.training)[:, None] * messages[start], end, len(nodes))


def _hidden(given: int, made: int) -> list[nn.Module]:
    return [nn.LayerNorm(given), nn.Linear(given, made), nn.ReLU(), nn.Dropout(_DROPOUT)]


def _fuse(given: int, made: int) -> nn.Sequential:
    return nn.Sequential(*_hidden(given, made), nn.LayerNorm(made))


def _head(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*_hidden(width, width), nn.Linear(width, outputs))


def _sum(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    return rows.new_zeros(groups, *rows.shape[1:]).index_add(0, group, rows)


def _mean(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    return _sum(rows, group, groups) / torch.bincount(group)[:, None]


def _shares(logits: Tensor, group: Tensor, groups: int) -> Tensor:
    top = torch.full((groups,), -math.inf).scatter_reduce(0, group, logits.detach(), "amax")
    powers = (logits - top[group]).exp()
    return powers / _sum(powers, group, groups)[group]


def _blamed_steps(cases: Sequence[Case]) -> Tensor:
    return torch.tensor([float(index == case.step) for case in cases for index in range(len(case.run.steps))])


def _faulty(cases: Sequence[Case]) -> Tensor:
    return torch.from_numpy(np.concatenate([case.faulty for case in cases]))


def _balance(targets: Tensor) -> Tensor:
    """Negatives for each positive."""
    return (len(targets) - targets.sum()).clamp(min=1) / targets.sum().clamp(min=1)
