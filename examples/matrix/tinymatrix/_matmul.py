"""The three ways to multiply."""

from collections.abc import Callable
from typing import Literal

import dynacuda as dc
from dynacuda.safe import blas
from tinymatrix._kernels import FLOAT16, blocks, kernel

Method = Literal["cublas", "tiled", "mma"]

_MMA_SHARED_MEMORY = 75776
_ENOUGH_BLOCKS = 256  # About two for each multiprocessor of a large GPU.


def matmul(a: dc.Array, b: dc.Array, method: Method, stream: dc.Stream) -> dc.Array:
    if method not in _METHODS:
        raise ValueError(f"there is no method {method!r}; there are {', '.join(_METHODS)}")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}: the inner lengths differ")
    return _METHODS[method](a, b, stream)


def _cublas(a: dc.Array, b: dc.Array, stream: dc.Stream) -> dc.Array:
    return blas.matmul(a, b, stream=stream)


def _tiled(a: dc.Array, b: dc.Array, stream: dc.Stream) -> dc.Array:
    (m, k), n = a.shape, b.shape[1]
    out = stream.empty((m, n), a.dtype)
    tile = 128 if blocks(m, 128) * blocks(n, 128) >= _ENOUGH_BLOCKS else 64
    launch = kernel("tiled", f"matmul_tiled<{tile}>", a.dtype, stream.device)
    launch(a, b, out, m, n, k, grid=blocks(m, tile) * blocks(n, tile), block=256, stream=stream)
    return out


def _mma(a: dc.Array, b: dc.Array, stream: dc.Stream) -> dc.Array:
    if a.dtype != FLOAT16:
        raise TypeError(f"the method 'mma' multiplies float16, not {a.dtype}; convert with astype()")
    if stream.device.compute_capability < (8, 0):
        raise dc.UnsupportedError(f"the method 'mma' needs sm_80 or later, not {stream.device.arch}")
    (m, k), n = a.shape, b.shape[1]
    out = stream.empty((m, n), a.dtype)
    is_aligned = k % 8 == n % 8 == a.ptr % 16 == b.ptr % 16 == 0
    launch = kernel("mma", "matmul_mma<true>" if is_aligned else "matmul_mma<false>", a.dtype, stream.device)
    grid = blocks(m, 128) * blocks(n, 128)
    launch(a, b, out, m, n, k, grid=grid, block=128, shared_memory=_MMA_SHARED_MEMORY, stream=stream)
    return out


_METHODS: dict[Method, Callable[[dc.Array, dc.Array, dc.Stream], dc.Array]] = {
    "cublas": _cublas,
    "tiled": _tiled,
    "mma": _mma,
}
