"""What tinymatrix computes, in NumPy. Its other operations have NumPy's own names and meanings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

__all__ = ["log_softmax", "sigmoid", "softmax", "spirals", "step", "swish"]

Values = NDArray[np.float64]


def sigmoid(x: Values) -> Values:
    """`1 / (1 + exp(-x))`, with no overflow."""
    return np.exp(-np.logaddexp(0, -x))


def swish(x: Values) -> Values:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def log_softmax(x: Values, axis: int = 1) -> Values:
    """The logarithm of `softmax`."""
    result: Values = x - np.logaddexp.reduce(x, axis=axis, keepdims=True)
    return result


def softmax(x: Values, axis: int = 1) -> Values:
    """`exp(x)`, scaled so that it sums to 1 along `axis`."""
    return np.exp(log_softmax(x, axis))


def step(
    weights: Sequence[Values], biases: Sequence[Values], x: Values, targets: Values, rate: float
) -> float:
    """`Network.step`: updates `weights` and `biases` in place, and returns the loss before that."""
    inputs, outputs = [x], []
    for w, b in zip(weights, biases, strict=True):
        outputs.append(inputs[-1] @ w + b)
        inputs.append(swish(outputs[-1]))
    gradient = (softmax(outputs[-1]) - targets) / len(x)
    for i in reversed(range(len(weights))):
        upstream = gradient @ weights[i].T
        weights[i][...] -= rate * inputs[i].T @ gradient
        biases[i][...] -= rate * gradient.sum(axis=0)
        if i > 0:
            z = outputs[i - 1]
            gradient = upstream * sigmoid(z) * (1 + z * sigmoid(-z))
    return float(-(targets * log_softmax(outputs[-1])).sum() / len(x))


def spirals(count: int, *, seed: int = 0) -> tuple[Values, Values]:
    """Points on three noisy spirals, which no straight line separates, and their one-hot classes."""
    random = np.random.default_rng(seed)
    classes, radius = random.integers(3, size=count), random.uniform(0.3, 2, count)
    angle = 2 * np.pi * classes / 3 + 2.5 * radius + random.normal(0, 0.15, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), np.eye(3)[classes]
