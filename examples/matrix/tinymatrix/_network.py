"""A small classifier, written with Matrix alone."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

import dynacuda as dc
from tinymatrix._matmul import Method
from tinymatrix._matrix import Matrix


class Network:
    """Dense layers with swish between them. `sizes` runs from the inputs to the classes."""

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        dtype: DTypeLike = "float32",
        method: Method = "cublas",
        seed: int = 0,
        stream: dc.StreamLike | None = None,
    ) -> None:
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError(f"a network needs at least two sizes, all positive, not {sizes}")
        self.method = method
        self.stream = dc.stream_for(stream=stream)
        random = np.random.default_rng(seed)
        self.weights = [
            Matrix.from_numpy(random.normal(0, (2 / m) ** 0.5, (m, n)), dtype, stream=self.stream)
            for m, n in pairwise(sizes)
        ]
        self.biases = [Matrix(self.stream.zeros((1, n), dtype)) for n in sizes[1:]]

    def predict(self, x: Matrix) -> Matrix:
        """The probability of each class, for each row of `x`."""
        return self._forward(x)[-1][1].softmax()

    def step(self, x: Matrix, targets: Matrix, *, rate: float) -> Matrix:
        """One step of gradient descent towards one-hot `targets`. Returns the mean cross-entropy before it.

        It never waits for the GPU and updates the weights in place, so `stream.capture()` can record it.
        """
        count, classes = x.shape[0], self.weights[-1].shape[1]
        if targets.shape != (count, classes):
            raise ValueError(f"the targets need the shape {(count, classes)}, not {targets.shape}")
        layers = self._forward(x)
        logits = layers[-1][1]
        loss = (logits.log_softmax() * targets / -count).sum()
        gradient = (logits.softmax() - targets) / count
        for i in reversed(range(len(layers))):
            change = layers[i][0].T.matmul(gradient, method=self.method)
            self.biases[i] -= rate * gradient.sum(axis=0)
            if i > 0:
                swish, sigmoid = layers[i][0], layers[i - 1][1].sigmoid()
                gradient = gradient.matmul(self.weights[i].T, method=self.method)
                gradient *= swish + sigmoid * (1 - swish)
            self.weights[i] -= rate * change
        return loss

    def _forward(self, x: Matrix) -> list[tuple[Matrix, Matrix]]:
        """Each layer's input, and its output before swish."""
        x = Matrix(x.array, stream=self.stream)  # All the work must be on one stream for a capture to see it.
        layers: list[tuple[Matrix, Matrix]] = []
        for weights, bias in zip(self.weights, self.biases, strict=True):
            if layers:
                x = layers[-1][1].swish()
            layers.append((x, x.matmul(weights, method=self.method) + bias))
        return layers
