"""StepFinder (arXiv 2606.03467), in numpy."""

import math
from collections.abc import Mapping

import numpy as np

from attribution.learning.arrays import Floats, Ints, Weights
from attribution.learning.networks.inputs import Inputs
from attribution.learning.networks.layers import gelu, layer_norm, linear, sigmoid, softmax

HEADS, HEAD_WIDTH = 2, 32
SCALES = (1, 2)
_STRETCH = 500


def stretches(length: int) -> Ints:
    """The number of each step's stretch. Attention stays within one, so that its cost is linear in a run's length."""
    return np.arange(length) * math.ceil(length / _STRETCH) // length


def step_scores(weights: Weights, settings: Mapping[str, float], run: Inputs) -> Floats:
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
