"""ASCon (arXiv 2608.10646), in numpy: the root-fault model and the failure-mode model."""

import math

import numpy as np

from attribution.learning.arrays import Floats, Ints, Weights
from attribution.learning.networks.inputs import Inputs
from attribution.learning.networks.layers import elu, layer_norm, linear, relu, sigmoid, softmax


def step_scores(weights: Weights, run: Inputs) -> Floats:
    """Each step's logit, lowered as far as its agent looks clean, so that the step and the agent named agree."""
    steps, agents = _trunk(weights, run)
    faulty = -np.logaddexp(0, -_head(weights, "agent_head", agents)[:, 0])
    scores: Floats = _head(weights, "step_head", steps)[:, 0] + faulty[run.author] + run.offset
    return scores


def fault_chances(weights: Weights, run: Inputs) -> tuple[Floats, Floats]:
    """For each speaker, the probability that it is faulty, and that of each failure mode if it is."""
    steps, agents = _trunk(weights, run)
    fused = _fuse(weights, "mode_fuse", np.hstack([agents, _mean(steps, run.author, len(agents))]))
    return sigmoid(_head(weights, "fault_head", fused)[:, 0]), softmax(_head(weights, "mode_head", fused))


def _trunk(weights: Weights, run: Inputs) -> tuple[Floats, Floats]:
    count = len(run.names)
    steps = _encoder(weights, "trunk.step_encoder", run.steps, run.step_edges)
    query = linear(weights, "trunk.query", np.hstack([run.names, _mean(steps, run.author, count)]))
    logits = (query[run.author] * linear(weights, "trunk.key", steps)).sum(1) / math.sqrt(query.shape[1])
    pooled = _sum(_shares(logits, run.author, count)[:, None] * steps, run.author, count)
    agents = layer_norm(weights, "trunk.agent.0", np.hstack([run.names, pooled, np.tile(steps.mean(0), (count, 1))]))
    agents = linear(weights, "trunk.agent.4", relu(linear(weights, "trunk.agent.1", agents)))
    agents = _encoder(weights, "trunk.agent_encoder", layer_norm(weights, "trunk.agent.5", agents), run.agent_edges)
    context = linear(weights, "trunk.context", agents)[run.author]
    return _fuse(weights, "trunk.fuse", np.hstack([steps, steps * context])), agents


def _encoder(weights: Weights, name: str, nodes: Floats, edges: Ints) -> Floats:
    nodes = elu(linear(weights, f"{name}.entry", nodes))
    for number in range(2):
        layer = f"{name}.layers.{number}"
        heard = _gather(weights, f"{layer}.inward", nodes, edges) + _gather(
            weights, f"{layer}.outward", nodes, edges[::-1]
        )
        new = elu(linear(weights, f"{layer}.own", nodes) + heard)
        nodes = layer_norm(weights, f"{layer}.norm", new + nodes if new.shape == nodes.shape else new)
    return nodes


def _gather(weights: Weights, name: str, nodes: Floats, edges: Ints) -> Floats:
    """What each node hears along the edges that end at it, weighted by attention."""
    start, end = edges
    messages = linear(weights, f"{name}.message", nodes)
    to, of = (messages @ weights[f"{name}.attention"].T).T
    logits = to[end] + of[start]
    shares = _shares(np.maximum(logits, 0.2 * logits), end, len(nodes))
    return _sum(shares[:, None] * messages[start], end, len(nodes))


def _fuse(weights: Weights, name: str, x: Floats) -> Floats:
    return layer_norm(weights, f"{name}.4", _hidden(weights, name, x))


def _head(weights: Weights, name: str, x: Floats) -> Floats:
    return linear(weights, f"{name}.4", _hidden(weights, name, x))


def _hidden(weights: Weights, name: str, x: Floats) -> Floats:
    return relu(linear(weights, f"{name}.1", layer_norm(weights, f"{name}.0", x)))


def _sum(rows: Floats, group: Ints, groups: int) -> Floats:
    total = np.zeros((groups, *rows.shape[1:]), np.float32)
    np.add.at(total, group, rows)
    return total


def _mean(rows: Floats, group: Ints, groups: int) -> Floats:
    mean: Floats = _sum(rows, group, groups) / np.bincount(group).astype(np.float32)[:, None]
    return mean


def _shares(logits: Floats, group: Ints, groups: int) -> Floats:
    """A softmax within each group."""
    top = np.full(groups, -np.inf, np.float32)
    np.maximum.at(top, group, logits)
    powers = np.exp(logits - top[group])
    shares: Floats = powers / _sum(powers, group, groups)[group]
    return shares
