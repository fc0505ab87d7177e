"""The layers that the networks share, in numpy. A layer's weights go by its name in PyTorch."""

import math

import numpy as np

from attribution.learning.arrays import Floats, Weights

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
