"""What the kernels compute, in NumPy and float64, one window at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nhwc_pooling._geometry import Axis, Geometry, Max, Pooling, geometry_of

__all__ = ["backward", "forward", "max_indices"]


def max_indices(pooling: Max, images: NDArray[Any]) -> NDArray[np.int32]:
    """Each window's last NaN, or else its first maximum, as `y * width + x`; -1 if it is all padding."""
    geometry = geometry_of(pooling, images.shape)
    indices = np.full(geometry.out_shape, -1, np.int32)
    for y, x, pixels, _ in _windows(geometry):
        for pixel in pixels:
            chosen = indices[:, y, x]
            best = np.take_along_axis(_flat(images), chosen[:, None], axis=1)[:, 0]
            values = _flat(images)[:, pixel]
            chosen[(chosen < 0) | (values > best) | np.isnan(values)] = pixel
    return indices


def forward(pooling: Pooling, images: NDArray[Any]) -> NDArray[np.float64]:
    """`nhwc_pooling.forward` on the host, with no rounding at the end."""
    geometry = geometry_of(pooling, images.shape)
    out = np.empty(geometry.out_shape)
    for y, x, pixels, divisor in _windows(geometry):
        values = _flat(images)[:, pixels].astype(np.float64)
        out[:, y, x] = values.max(1, initial=-np.inf) if isinstance(pooling, Max) else values.sum(1) / divisor
    return out


def backward(
    pooling: Pooling, gradient: NDArray[Any], shape: tuple[int, ...], *, indices: NDArray[Any] | None = None
) -> NDArray[np.float64]:
    """`nhwc_pooling.backward` on the host, with no rounding at the end."""
    out = np.zeros(shape)
    for y, x, pixels, divisor in _windows(geometry_of(pooling, shape)):
        values = gradient[:, y, x].astype(np.float64)
        for pixel in pixels:
            share = values / divisor if indices is None else np.where(indices[:, y, x] == pixel, values, 0)
            _flat(out)[:, pixel] += share
    return out


def _flat(images: NDArray[Any]) -> NDArray[Any]:
    batch, height, width, channels = images.shape
    return images.reshape(batch, height * width, channels)


def _windows(geometry: Geometry) -> Iterator[tuple[int, int, list[int], int]]:
    """Each output's place, the pixels that it reads, and what their average divides by."""
    height, width = geometry.y.size, geometry.x.size
    for y, x in np.ndindex(geometry.y.out, geometry.x.out):
        places = list(itertools.product(_taps(geometry.y, y), _taps(geometry.x, x)))
        pixels = [row * width + column for row, column in places if 0 <= row < height and 0 <= column < width]
        yield y, x, pixels, geometry.divisor or len(places if geometry.counts_padding else pixels)


def _taps(axis: Axis, out: int) -> list[int]:
    """Where a window meets the padded image."""
    if not axis.taps:
        return list(range(out * axis.size // axis.out, math.ceil((out + 1) * axis.size / axis.out)))
    places = (out * axis.stride - axis.padding + tap * axis.dilation for tap in range(axis.taps))
    return [place for place in places if place < axis.size + axis.padding]
