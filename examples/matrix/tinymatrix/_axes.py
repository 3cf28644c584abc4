"""Launches the kernels of layout.cu and reduce.cu, which work along a matrix's axes."""

import operator

import dynacuda as dc
from tinymatrix._kernels import blocks, kernel


def transpose(x: dc.Array, stream: dc.Stream) -> dc.Array:
    rows, columns = x.shape
    out = stream.empty((columns, rows), x.dtype)
    grid = blocks(rows, 32) * blocks(columns, 32)
    kernel("layout", "transpose", x.dtype, stream.device)(
        x, out, rows, columns, grid=grid, block=(32, 8), stream=stream
    )
    return out


def repeat(x: dc.Array, times: int, axis: int, stream: dc.Stream) -> dc.Array:
    if (times := operator.index(times)) < 0:
        raise ValueError(f"cannot repeat {times} times")
    rows, columns = x.shape
    shape, length = (
        ((rows, columns * times), 1) if _is_along_rows(axis) else ((rows * times, columns), columns)
    )
    out = stream.empty(shape, x.dtype)
    launch = kernel("layout", "repeat", x.dtype, stream.device)
    launch(x, out, length, times, out.size, total_threads=out.size, block=256, stream=stream)
    return out


def softmax(x: dc.Array, axis: int, as_log: bool, stream: dc.Stream) -> dc.Array:
    if not _is_along_rows(axis):
        return transpose(softmax(transpose(x, stream), 1, as_log, stream), stream)
    rows, columns = x.shape
    out, team = stream.empty(x.shape, x.dtype), _team(columns)
    launch = kernel("reduce", f"softmax<{team}>", x.dtype, stream.device)
    launch(x, out, rows, columns, as_log, total_threads=rows * team, block=256, stream=stream)
    return out


def total(x: dc.Array, axis: int, stream: dc.Stream) -> dc.Array:
    rows, columns = x.shape
    if _is_along_rows(axis):
        out, team = stream.empty((rows, 1), x.dtype), _team(columns)
        launch = kernel("reduce", f"sum_each_row<{team}>", x.dtype, stream.device)
        launch(x, out, rows, columns, total_threads=rows * team, block=256, stream=stream)
    else:
        out = stream.empty((1, columns), x.dtype)
        launch = kernel("reduce", "sum_each_column", x.dtype, stream.device)
        launch(x, out, rows, columns, grid=blocks(columns, 32), block=(32, 32), stream=stream)
    return out


def _team(columns: int) -> int:
    """The threads that share a row."""
    return 32 if columns <= 1024 else 256


def _is_along_rows(axis: int) -> bool:
    if axis not in (0, 1, -1, -2):
        raise ValueError(f"a matrix has the axes 0 and 1, not {axis!r}")
    return axis % 2 == 1
