"""The forward and backward passes, on the GPU arrays of any library."""

from __future__ import annotations

import itertools

from numpy.typing import DTypeLike

import dynacuda as dc
from nhwc_pooling._geometry import Geometry, Max, Pooling, geometry_of
from nhwc_pooling._kernels import THREADS, compile_kernels

_ENOUGH_THREADS = 2**16  # to keep a large GPU's memory busy


def forward(
    pooling: Pooling,
    images: object,
    *,
    indices: object = None,
    out: object = None,
    stream: dc.StreamLike | None = None,
) -> dc.Array:
    """Pool (batch, height, width, channels) images.

    For `Max`, an int32 array of the output's shape as `indices` receives each maximum's `y * width + x`.
    """
    x = _floats("images", images)
    geometry = geometry_of(pooling, x.shape)
    where = _indices(pooling, indices, geometry)
    y = None if out is None else _exactly("out", out, geometry.out_shape, x.dtype)
    stream = dc.stream_for(x, y, where, stream=stream)
    x = _dense(x, stream)
    if y is None:
        y = stream.empty(geometry.out_shape, x.dtype)
    if isinstance(pooling, Max):
        _launch("max_forward", [x, y, where], y, geometry, stream)
    else:
        _launch("average_forward", [x, y], y, geometry, stream)
    return y


def backward(
    pooling: Pooling,
    gradient: object,
    shape: tuple[int, ...],
    *,
    indices: object = None,
    out: object = None,
    stream: dc.StreamLike | None = None,
) -> dc.Array:
    """The gradient of images of `shape`, from that of their output. `Max` needs `forward`'s indices."""
    geometry = geometry_of(pooling, shape)
    dy = _floats("gradient", gradient)
    _exactly("gradient", dy, geometry.out_shape, dy.dtype)
    where = _indices(pooling, indices, geometry)
    if where is None and isinstance(pooling, Max):
        raise ValueError("the backward pass of Max needs the indices= that forward() filled")
    dx = None if out is None else _exactly("out", out, shape, dy.dtype)
    stream = dc.stream_for(dy, where, dx, stream=stream)
    dy = _dense(dy, stream)
    if dx is None:
        dx = stream.empty(shape, dy.dtype)
    if where is None:
        _launch("average_backward", [dy, dx], dx, geometry, stream)
    else:
        _launch("max_backward", [dy, _dense(where, stream), dx], dx, geometry, stream)
    return dx


def _launch(
    name: str, arrays: list[dc.Array | None], out: dc.Array, geometry: Geometry, stream: dc.Stream
) -> None:
    given = [array for array in arrays if array is not None]
    if any(a.overlaps(b) for a, b in itertools.combinations(given, 2)):
        raise ValueError("the input, out and indices must not overlap")
    lanes = 16 // out.dtype.itemsize
    if geometry.channels % lanes or any(array.ptr % 16 for array in given):
        lanes = 1
    threads = out.size // lanes
    sharers = _sharers(geometry, threads) if name == "average_forward" else 1
    compile_kernels(stream.device, f"float{8 * out.dtype.itemsize}", lanes)[name](
        *arrays,
        geometry.pack(),
        total_threads=(threads, sharers),
        block=(THREADS // sharers, sharers),
        stream=stream,
    )


def _sharers(geometry: Geometry, threads: int) -> int:
    """How many threads share the rows of a window."""
    rows = geometry.y.taps or geometry.y.size // geometry.y.out
    sharers = 1
    while sharers < min(rows, 32) and threads * sharers < _ENOUGH_THREADS:
        sharers *= 2
    return sharers


def _floats(name: str, source: object) -> dc.Array:
    array = dc.asarray(source)
    if array.dtype not in ("float16", "float32"):
        raise TypeError(f"{name} must be float16 or float32, not {array.dtype}")
    return array


def _indices(pooling: Pooling, source: object, geometry: Geometry) -> dc.Array | None:
    if source is None:
        return None
    if not isinstance(pooling, Max):
        raise ValueError(f"only Max has indices, not {pooling}")
    return _exactly("indices", source, geometry.out_shape, "int32")


def _exactly(name: str, source: object, shape: tuple[int, ...], dtype: DTypeLike) -> dc.Array:
    array = dc.asarray(source)
    if array.dtype != dtype:
        raise TypeError(f"{name} must be {dtype}, not {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
    return array


def _dense(array: dc.Array, stream: dc.Stream) -> dc.Array:
    return array if array.is_contiguous else array.copy(stream=stream)
