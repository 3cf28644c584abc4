"""What the kernel computes, in NumPy and float64."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from implicit_conv._problem import Pair

__all__ = ["conv2d"]


def conv2d(
    images: NDArray[Any],
    weights: NDArray[Any],
    bias: NDArray[Any] | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> NDArray[np.float64]:
    """`implicit_conv.conv2d` on the host, with no rounding at the end."""
    (sy, sx), (py, px), (dy, dx) = (np.broadcast_to(pair, 2) for pair in (stride, padding, dilation))
    padded = np.pad(images.astype(np.float64), [(0, 0), (py, py), (px, px), (0, 0)])
    span = (weights.shape[1] - 1) * dy + 1, (weights.shape[2] - 1) * dx + 1
    windows = sliding_window_view(padded, span, axis=(1, 2))[:, ::sy, ::sx, :, ::dy, ::dx]
    sums = np.tensordot(windows, weights.astype(np.float64), axes=((4, 5, 3), (1, 2, 3)))
    return np.asarray(sums if bias is None else sums + bias, np.float64)
