"""Launches the kernels of elementwise.cu. `out` may be `x` itself."""

import dynacuda as dc
from tinymatrix._kernels import C_TYPES, blocks, kernel

_BLOCK = 256
_BYTES_PER_BLOCK = 16 * _BLOCK


def unary(name: str, x: dc.Array, out: dc.Array, stream: dc.Stream) -> None:
    launch = kernel("elementwise", f"unary<op::{name}>", x.dtype, stream.device)
    launch(x, out, x.size, grid=blocks(x.nbytes, _BYTES_PER_BLOCK), block=_BLOCK, stream=stream)


def with_scalar(name: str, x: dc.Array, scalar: float, first: bool, out: dc.Array, stream: dc.Stream) -> None:
    launch = kernel("elementwise", f"with_scalar<op::{name}>", x.dtype, stream.device)
    grid = blocks(x.nbytes, _BYTES_PER_BLOCK)
    launch(x, scalar, first, out, x.size, grid=grid, block=_BLOCK, stream=stream)


def binary(name: str, x: dc.Array, y: dc.Array, out: dc.Array, stream: dc.Stream) -> None:
    if x.shape == y.shape:
        launch = kernel("elementwise", f"binary<op::{name}>", x.dtype, stream.device)
        launch(x, y, out, x.size, grid=blocks(x.nbytes, _BYTES_PER_BLOCK), block=_BLOCK, stream=stream)
    else:
        launch, n = kernel("elementwise", f"broadcast<op::{name}>", x.dtype, stream.device), out.size
        launch(x, _steps(x), y, _steps(y), out, out.shape[1], n, total_threads=n, block=_BLOCK, stream=stream)


def convert(x: dc.Array, out: dc.Array, stream: dc.Stream) -> None:
    launch = kernel("elementwise", f"convert<{C_TYPES[x.dtype]}>", out.dtype, stream.device)
    launch(x, out, x.size, total_threads=x.size, block=_BLOCK, stream=stream)


def _steps(x: dc.Array) -> tuple[int, int]:
    rows, columns = x.shape
    return columns if rows > 1 else 0, 1 if columns > 1 else 0
