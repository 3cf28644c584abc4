"""Multiply matrices with cuBLAS, with NumPy's meaning."""

import numpy as np

import dynacuda as dc
from dynacuda.safe import blas

random = np.random.default_rng(0)
x = random.standard_normal((8, 64, 32), "float32")  # A batch of 8 matrices.
weights = random.standard_normal((16, 32), "float32")
bias = random.standard_normal(16, "float32")

with dc.Device(0).create_stream() as stream:
    # .T is a view, and the bias and the activation are fused into the product.
    y = blas.matmul(
        stream.to_device(x), stream.to_device(weights).T, bias=stream.to_device(bias), activation="relu"
    )

np.testing.assert_allclose(y.to_numpy(), np.maximum(x @ weights.T + bias, 0), atol=1e-4)
