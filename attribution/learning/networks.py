"""StepFinder (arXiv 2606.03467) and ASCon (arXiv 2608.10646): their inputs, and running them in numpy."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from attribution.core import MODES, Fault, Graph, Label, Trajectory, same_agent
from attribution.learning.embeddings import DEFAULT, Floats, Ints, embed, text_of
from attribution.learning.model import FoldModel, Kind
from attribution.learning.model_files import ModelFile, damaged_error

Weights = Mapping[str, Floats]
"""By their names in PyTorch, in which `network_training` has the same networks."""

_erf = np.vectorize(math.erf, otypes=[np.float32])
HEADS, HEAD_WIDTH = 2, 32
SCALES = (1, 2)
_WINDOW = 500
_NON_WORK_OFFSET = -3.0
_MIN_EDGE_PROBABILITY = 0.3
MODE_CODES = tuple(MODES)


class Inputs(NamedTuple):
    steps: Floats
    """An embedding for each step, scaled so that its entries are about 1."""
    names: Floats
    """The same for each speaker's name."""
    speakers: tuple[str, ...]
    author: Ints
    """For each step, its speaker's number."""
    offset: Floats
    """Added to each step's score: users, tools and routing steps start as unlikely."""
    step_edges: Ints
    agent_edges: Ints
    """Each is two rows: where an edge starts, and where it ends."""


def inputs_of(trajectory: Trajectory, graph: Graph | None, embedder: str | None, home: Path | None) -> Inputs:
    """The step graph is the chain of steps together with the edges of `graph`."""
    steps = trajectory.steps
    vectors = embed(texts_of(trajectory), embedder or DEFAULT, home)
    vectors *= math.sqrt(vectors.shape[1])
    number = {speaker: index for index, speaker in enumerate(trajectory.speakers)}
    author = [number[step.agent] for step in steps]
    chain = {(index - 1, index) for index in range(1, len(steps))}
    likely = [edge for edge in (graph.edges if graph else ()) if edge.probability >= _MIN_EDGE_PROBABILITY]
    links = {(edge.source, edge.step) for edge in likely if edge.source < edge.step < len(steps)}
    return Inputs(
        steps=vectors[: len(steps)],
        names=vectors[len(steps) :],
        speakers=trajectory.speakers,
        author=np.array(author, np.int64),
        offset=np.where([step.is_work for step in steps], 0, _NON_WORK_OFFSET).astype(np.float32),
        step_edges=_edges(chain | links),
        agent_edges=_edges({(author[start], author[end]) for start, end in chain}),
    )


def texts_of(trajectory: Trajectory) -> list[str]:
    """Each step, then each speaker's name as words."""
    names = [re.sub(r"_|(?<=[a-z])(?=[A-Z\d])", " ", name) for name in trajectory.speakers]
    return [*map(text_of, trajectory.steps), *names]


def faults_of(label: Label, speakers: Sequence[str]) -> set[Fault]:
    """The faults that name a known mode and a speaker, spelt as in the run. `critic2` may stand for `Critic`."""
    faults = set()
    for fault in label.faults:
        spellings = (fault.agent, re.sub(r"\d+$", "", fault.agent))
        agent = next((name for wanted in spellings for name in speakers if same_agent(name, wanted)), None)
        if agent and fault.mode in MODES:
            faults.add(Fault(agent=agent, mode=fault.mode))
    return faults


def step_probabilities(kind: Kind, members: Sequence[FoldModel], run: Inputs) -> list[float]:
    """The mean of the members' probabilities."""
    probabilities = []
    for member in members:
        if kind == "stepfinder":
            scores = stepfinder_scores(member.arrays, member.settings, run)
        else:
            scores = ascon_scores(member.arrays, run)
        probabilities.append(_softmax(np.asarray_chkfinite(scores, np.float64) / member.settings["temperature"]))
    mean: list[float] = np.mean(probabilities, 0).tolist()
    return mean


def likely_faults(members: Sequence[FoldModel], run: Inputs) -> dict[Fault, float]:
    """Each speaker's likeliest failure mode, with the probability that the speaker is faulty at all."""
    faulty, modes = zip(*(fault_probabilities(member.arrays, run) for member in members), strict=True)
    probabilities, likeliest = np.asarray_chkfinite(faulty).mean(0), np.mean(modes, 0).argmax(1)
    return {
        Fault(agent=speaker, mode=MODE_CODES[mode]): float(probability)
        for speaker, probability, mode in zip(run.speakers, probabilities, likeliest, strict=True)
    }


@contextmanager
def report_damage(stored: ModelFile) -> Iterator[None]:
    """Report the file as damaged if an array is missing, misshapen or not finite, which shows only when it is used."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (KeyError, IndexError, ValueError) as error:
        raise damaged_error(stored.path, f"its weights do not fit the network or the embedder: {error}") from None


def attention_windows(length: int) -> Ints:
    """The number of each step's window. Attention stays within one, so that its cost is linear in a run's length."""
    return np.arange(length) * math.ceil(length / _WINDOW) // length


def stepfinder_scores(weights: Weights, settings: Mapping[str, float], run: Inputs) -> Floats:
    content = _layer_norm(weights, "content_norm", (run.steps - weights["content_mean"]) @ weights["content_axes"])
    roles = (run.names @ weights["name_axes"])[run.author]
    for layer in ("l0", "l1"):
        backward = _lstm(weights, f"{layer}_reverse", content[::-1])[::-1]
        content = np.hstack([_lstm(weights, layer, content), backward])
    states = _layer_norm(weights, "state_norm", content)
    starts = np.flatnonzero(np.diff(attention_windows(len(states)))) + 1
    parts = zip(np.split(states, starts), np.split(roles, starts), strict=True)
    states = states + np.concatenate([_attention(weights, *part, settings["alpha"]) for part in parts])
    states = states * (1 + settings["alpha"] * _sigmoid(_linear(weights, "gate", roles.mean(0))))
    hidden = _linear(weights, "score.0", states)
    base = _linear(weights, "score.2", hidden * (1 + _erf(hidden / math.sqrt(2))) / 2)[:, 0]  # through a GELU
    position = np.arange(len(states)) / max(1, len(states) - 1)
    return base + settings["beta"] * _change(states) - settings["gamma"] * position + run.offset


def _edges(pairs: set[tuple[int, int]]) -> Ints:
    return np.array(sorted(pairs), np.int64).reshape(-1, 2).T


def _lstm(weights: Weights, layer: str, sequence: Floats) -> Floats:
    recurrent = weights[f"lstm.weight_hh_{layer}"]
    bias = weights[f"lstm.bias_ih_{layer}"] + weights[f"lstm.bias_hh_{layer}"]
    state = cell = np.zeros(recurrent.shape[1], np.float32)
    states = []
    for projected in sequence @ weights[f"lstm.weight_ih_{layer}"].T + bias:
        gates = (projected + recurrent @ state).reshape(4, -1)
        input_gate, forget_gate, _, output_gate = _sigmoid(gates)
        cell = forget_gate * cell + input_gate * np.tanh(gates[2])
        state = output_gate * np.tanh(cell)
        states.append(state)
    return np.array(states)


def _attention(weights: Weights, states: Floats, roles: Floats, alpha: float) -> Floats:
    """Steps by similar agents attend more to one another."""
    query, key, value = (
        _linear(weights, name, states).reshape(-1, HEADS, HEAD_WIDTH).swapaxes(0, 1)
        for name in ("query", "key", "value")
    )
    unit = roles / np.maximum(np.linalg.norm(roles, axis=1, keepdims=True), 1e-12)
    logits = query @ key.swapaxes(1, 2) / math.sqrt(HEAD_WIDTH) + alpha * (unit @ unit.T)
    return _linear(weights, "joined", (_softmax(logits) @ value).swapaxes(0, 1).reshape(-1, HEADS * HEAD_WIDTH))


def _change(states: Floats) -> Floats:
    """How sharply the state moves at each step, against the run's mean: first and second differences, averaged."""
    series = np.zeros((len(SCALES), len(states)), np.float32)
    for row, scale in zip(series, SCALES, strict=True):
        row[scale:] = np.linalg.norm(np.diff(states, scale, axis=0), axis=-1)
    change: Floats = (series / (series.mean(1, keepdims=True) + 1e-6)).mean(0)
    return change


def ascon_scores(weights: Weights, run: Inputs) -> Floats:
    """Each step's logit plus the log-probability that its agent is faulty, so that the blamed step and agent agree."""
    steps, agents = _trunk(weights, run)
    faulty = -np.logaddexp(0, -_head(weights, "agent_head", agents)[:, 0])
    return _head(weights, "step_head", steps)[:, 0] + faulty[run.author] + run.offset


def fault_probabilities(weights: Weights, run: Inputs) -> tuple[Floats, Floats]:
    """For each speaker, the probability that it is faulty, and that of each failure mode if it is."""
    steps, agents = _trunk(weights, run)
    fused = _fuse(weights, "mode_fuse", np.hstack([agents, _group_mean(steps, run.author, len(agents))]))
    return _sigmoid(_head(weights, "fault_head", fused)[:, 0]), _softmax(_head(weights, "mode_head", fused))


def _trunk(weights: Weights, run: Inputs) -> tuple[Floats, Floats]:
    count = len(run.names)
    steps = _encoder(weights, "trunk.step_encoder", run.steps, run.step_edges)
    query = _linear(weights, "trunk.query", np.hstack([run.names, _group_mean(steps, run.author, count)]))
    logits = (query[run.author] * _linear(weights, "trunk.key", steps)).sum(1) / math.sqrt(query.shape[1])
    pooled = _group_sum(_group_softmax(logits, run.author, count)[:, None] * steps, run.author, count)
    agents = _layer_norm(weights, "trunk.agent.0", np.hstack([run.names, pooled, np.tile(steps.mean(0), (count, 1))]))
    agents = _linear(weights, "trunk.agent.4", _relu(_linear(weights, "trunk.agent.1", agents)))
    agents = _encoder(weights, "trunk.agent_encoder", _layer_norm(weights, "trunk.agent.5", agents), run.agent_edges)
    context = _linear(weights, "trunk.context", agents)[run.author]
    return _fuse(weights, "trunk.fuse", np.hstack([steps, steps * context])), agents


def _encoder(weights: Weights, name: str, nodes: Floats, edges: Ints) -> Floats:
    nodes = _elu(_linear(weights, f"{name}.entry", nodes))
    for number in range(2):
        layer = f"{name}.layers.{number}"
        inward = _graph_attention(weights, f"{layer}.inward", nodes, edges)
        outward = _graph_attention(weights, f"{layer}.outward", nodes, edges[::-1])
        new = _elu(_linear(weights, f"{layer}.own", nodes) + (inward + outward))
        nodes = _layer_norm(weights, f"{layer}.norm", new + nodes if new.shape == nodes.shape else new)
    return nodes


def _graph_attention(weights: Weights, name: str, nodes: Floats, edges: Ints) -> Floats:
    """For each node, the sum of the messages along the edges that end at it, weighted by attention."""
    start, end = edges
    messages = _linear(weights, f"{name}.message", nodes)
    as_target, as_source = (messages @ weights[f"{name}.attention"].T).T
    logits = as_target[end] + as_source[start]
    shares = _group_softmax(np.maximum(logits, 0.2 * logits), end, len(nodes))
    return _group_sum(shares[:, None] * messages[start], end, len(nodes))


def _fuse(weights: Weights, name: str, x: Floats) -> Floats:
    return _layer_norm(weights, f"{name}.4", _hidden(weights, name, x))


def _head(weights: Weights, name: str, x: Floats) -> Floats:
    return _linear(weights, f"{name}.4", _hidden(weights, name, x))


def _hidden(weights: Weights, name: str, x: Floats) -> Floats:
    return _relu(_linear(weights, f"{name}.1", _layer_norm(weights, f"{name}.0", x)))


def _group_sum(rows: Floats, group: Ints, groups: int) -> Floats:
    total = np.zeros((groups, *rows.shape[1:]), np.float32)
    np.add.at(total, group, rows)
    return total


def _group_mean(rows: Floats, group: Ints, groups: int) -> Floats:
    return _group_sum(rows, group, groups) / np.bincount(group).astype(np.float32)[:, None]


def _group_softmax(logits: Floats, group: Ints, groups: int) -> Floats:
    top = np.full(groups, -np.inf, np.float32)
    np.maximum.at(top, group, logits)
    powers = np.exp(logits - top[group])
    shares: Floats = powers / _group_sum(powers, group, groups)[group]
    return shares


def _linear(weights: Weights, name: str, x: Floats) -> Floats:
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def _layer_norm(weights: Weights, name: str, x: Floats) -> Floats:
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    y: Floats = normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]
    return y


def _sigmoid(x: Floats) -> Floats:
    y: Floats = (np.tanh(x / 2) + 1) / 2
    return y


def _softmax(x: Floats) -> Floats:
    shares = np.exp(x - x.max(-1, keepdims=True))
    y: Floats = shares / shares.sum(-1, keepdims=True)
    return y


def _relu(x: Floats) -> Floats:
    return np.maximum(x, 0)


def _elu(x: Floats) -> Floats:
    return _relu(x) + np.expm1(np.minimum(x, 0))
