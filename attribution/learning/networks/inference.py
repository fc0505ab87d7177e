"""Running StepFinder and ASCon in numpy, without PyTorch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from attribution.core import Fault
from attribution.learning.embeddings import Floats, Ints, Weights
from attribution.learning.model import FoldModel, Kind
from attribution.learning.model_files import Stored, damaged
from attribution.learning.networks.inputs import CLASSES, Inputs

# The layers that the networks share, in numpy. A layer's weights go by its name in PyTorch.


_erf = np.vectorize(math.erf, otypes=[np.float32])


def linear(weights: Weights, name: str, x: Floats) -> Floats:
    y: Floats = x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)
    return y


def layer_norm(weights: Weights, name: str, x: Floats) -> Floats:
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    y: Floats = normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]
    return y


def sigmoid(x: Floats) -> Floats:
    y: Floats = (np.tanh(x / 2) + 1) / 2
    return y


def softmax(x: Floats) -> Floats:
    shares = np.exp(x - x.max(-1, keepdims=True))
    y: Floats = shares / shares.sum(-1, keepdims=True)
    return y


def gelu(x: Floats) -> Floats:
    y: Floats = x * (1 + _erf(x / math.sqrt(2))) / 2
    return y


def relu(x: Floats) -> Floats:
    return np.maximum(x, 0)


def elu(x: Floats) -> Floats:
    y: Floats = relu(x) + np.expm1(np.minimum(x, 0))
    return y


# StepFinder (arXiv 2606.03467), in numpy.


HEADS, HEAD_WIDTH = 2, 32
SCALES = (1, 2)
_STRETCH = 500


def stretches(length: int) -> Ints:
    """The number of each step's stretch. Attention stays within one, so that its cost is linear in a run's length."""
    return np.arange(length) * math.ceil(length / _STRETCH) // length


def stepfinder_scores(weights: Weights, settings: Mapping[str, float], run: Inputs) -> Floats:
    content = layer_norm(weights, "content_norm", (run.steps - weights["content_mean"]) @ weights["content_axes"])
    roles = (run.names @ weights["name_axes"])[run.author]
    for layer in ("l0", "l1"):
        backward = _lstm(weights, f"{layer}_reverse", content[::-1])[::-1]
        content = np.hstack([_lstm(weights, layer, content), backward])
    states = layer_norm(weights, "state_norm", content)
    starts = np.flatnonzero(np.diff(stretches(len(states)))) + 1
    parts = zip(np.split(states, starts), np.split(roles, starts), strict=True)
    states = states + np.concatenate([_attention(weights, *part, settings["alpha"]) for part in parts])
    states = states * (1 + settings["alpha"] * sigmoid(linear(weights, "gate", roles.mean(0))))
    base = linear(weights, "score.2", gelu(linear(weights, "score.0", states)))[:, 0]
    position = np.arange(len(states)) / max(1, len(states) - 1)
    scores: Floats = base + settings["beta"] * _change(states) - settings["gamma"] * position + run.offset
    return scores


def _lstm(weights: Weights, layer: str, sequence: Floats) -> Floats:
    recurrent = weights[f"lstm.weight_hh_{layer}"]
    bias = weights[f"lstm.bias_ih_{layer}"] + weights[f"lstm.bias_hh_{layer}"]
    state = cell = np.zeros(recurrent.shape[1], np.float32)
    states = []
    for given in sequence @ weights[f"lstm.weight_ih_{layer}"].T + bias:
        gates = (given + recurrent @ state).reshape(4, -1)
        take, keep, _, show = sigmoid(gates)
        cell = keep * cell + take * np.tanh(gates[2])
        state = show * np.tanh(cell)
        states.append(state)
    return np.array(states)


def _attention(weights: Weights, states: Floats, roles: Floats, alpha: float) -> Floats:
    """Steps by alike agents attend more to one another."""
    query, key, value = (
        linear(weights, name, states).reshape(-1, HEADS, HEAD_WIDTH).swapaxes(0, 1)
        for name in ("query", "key", "value")
    )
    unit = roles / np.maximum(np.linalg.norm(roles, axis=1, keepdims=True), 1e-12)
    logits = query @ key.swapaxes(1, 2) / math.sqrt(HEAD_WIDTH) + alpha * (unit @ unit.T)
    return linear(weights, "joined", (softmax(logits) @ value).swapaxes(0, 1).reshape(-1, HEADS * HEAD_WIDTH))


def _change(states: Floats) -> Floats:
    """How sharply the state moves at each step, against the run's mean: first and second differences, averaged."""
    series = np.zeros((len(SCALES), len(states)), np.float32)
    for row, scale in zip(series, SCALES, strict=True):
        row[scale:] = np.linalg.norm(np.diff(states, scale, axis=0), axis=-1)
    change: Floats = (series / (series.mean(1, keepdims=True) + 1e-6)).mean(0)
    return change


# ASCon (arXiv 2608.10646), in numpy: the root-fault model and the failure-mode model.


def ascon_scores(weights: Weights, run: Inputs) -> Floats:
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


# Running a network's members on one run, without PyTorch.


def step_chances(kind: Kind, members: Sequence[FoldModel], run: Inputs) -> list[float]:
    """The mean of the members' probabilities."""
    chances = []
    for member in members:
        if kind == "stepfinder":
            scores = stepfinder_scores(member.arrays, member.settings, run)
        else:
            scores = ascon_scores(member.arrays, run)
        chances.append(softmax(np.asarray_chkfinite(scores, np.float64) / member.settings["temperature"]))
    mean: list[float] = np.mean(chances, 0).tolist()
    return mean


def likely_faults(members: Sequence[FoldModel], run: Inputs) -> dict[Fault, float]:
    """Each speaker's likeliest failure mode, with the probability that the speaker is faulty at all."""
    faulty, modes = zip(*(fault_chances(member.arrays, run) for member in members), strict=True)
    chances, likeliest = np.asarray_chkfinite(faulty).mean(0), np.mean(modes, 0).argmax(1)
    return {
        Fault(agent=speaker, mode=CLASSES[mode]): float(chance)
        for speaker, chance, mode in zip(run.speakers, chances, likeliest, strict=True)
    }


@contextmanager
def blaming(stored: Stored) -> Iterator[None]:
    """An array that is missing, misshapen or not finite shows only when the network runs."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (KeyError, IndexError, ValueError) as error:
        raise damaged(stored.path, f"its weights do not fit the network or the embedder: {error}") from None
