"""Least squares, by the singular value decomposition."""

from __future__ import annotations

import math

import numpy as np

from ..._public_names import public
from ...sys import cublas
from .._allocation._layout import Layout
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._cublas import MAX_INT, classic, routine_name
from .._wrapping._dense import column_major
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._scalars import packer
from .._wrapping._view import View, real_dtype
from ._kernels import count_rank, divide_rows
from ._operands import by_columns, require_matrices, right_side
from ._spectral import decompose, require_convergence


@public(".safe.solver")
def lstsq(
    a: object, b: object, *, rcond: float | None = None, stream: StreamLike | None = None
) -> tuple[Array, Array, Array, Array]:
    """`x, residuals, rank, s`, where x is the shortest that minimizes `|a @ x - b|`. It waits for the GPU.

    `b` is as in `solve`. `residuals` has the squared norm of `a @ x - b` for each column, whatever the rank.
    `rank` counts the singular values `s` above `rcond` times the largest, by default `eps * max(m, n)` times.
    """
    if rcond is not None and not 0 <= (rcond := float(rcond)) < math.inf:
        raise ValueError(f"rcond must be a finite number that is not negative, not {rcond}")
    x, residuals, rank, s, info = _lstsq(stream, (rcond,), a, b)
    require_convergence(info)
    return x, residuals, rank, s


def _plan_lstsq(routine: Routine, rcond: float | None, *, a: View, b: View) -> tuple[View, ...]:
    require_matrices(a)
    sides, dtype, real = right_side(a, b), a.dtype, real_dtype(a.dtype)
    batch, (height, width), count, size = sides.shape[:-2], a.shape[-2:], sides.shape[-1], min(a.shape[-2:])
    if math.prod(batch) * count > MAX_INT:
        raise ValueError(f"lstsq takes at most {MAX_INT:,} right-hand sides in all")
    cutoff = float(np.finfo(real).eps) * max(height, width) if rcond is None else rcond
    result = routine.result((*batch, width, count)[: -1 if b.ndim == 1 else None], dtype)
    residuals, rank = routine.result((*batch, count), real), routine.result(batch, np.dtype("int32"))
    s = routine.result((*batch, size), real)

    def columns(*shape: int) -> View:
        return routine.temporary((*batch, *shape), dtype, column_major(sides.ndim))

    u, vh, y, x = columns(height, size), columns(size, width), columns(size, count), columns(width, count)
    values = routine.temporary((*a.shape[:-2], size), real)
    info = decompose(routine, a, "S", u, values, vh)
    routine.copy(s, values)
    count_rank(routine, rank, s, cutoff)
    errors = by_columns(routine, sides)
    _multiply(routine, y, "C", u, errors)
    divide_rows(routine, y, s, cutoff)
    _multiply(routine, x, "C", vh, y)
    routine.copy(result[..., None] if b.ndim == 1 else result, x)
    _multiply(
        routine,
        errors,
        "N",
        by_columns(routine, a.broadcast_to((*batch, height, width))),
        x,
        alpha=-1,
        beta=1,
    )
    each_column, squares = errors.transposed[..., None], routine.temporary((*residuals.shape, 1, 1), dtype)
    _multiply(routine, squares, "C", each_column, each_column)
    routine.copy(residuals, squares.as_layout(Layout(residuals.shape, real, squares.strides[:-2])))
    return result, residuals, rank, s, info


def _multiply(
    routine: Routine, c: View, form: str, a: View, b: View, *, alpha: int = 1, beta: int = 0
) -> None:
    """BLAS's gemm, for dense batches of column-major matrices. `form` is "N", or "C" for a's adjoint."""
    if not (a.size and b.size):
        if not beta:
            routine.clear(c)
        return
    pack = packer("", c.dtype)
    first, second, third = ((view, view.shape[-2], math.prod(view.shape[-2:])) for view in (a, b, c))
    routine.call(
        *(cublas, routine_name(c.dtype, "gemmStridedBatched"), classic(routine)),
        *(getattr(cublas, f"CUBLAS_OP_{form}"), cublas.CUBLAS_OP_N, *c.shape[-2:], b.shape[-2]),
        *(pack(alpha), *first, *second, pack(beta), *third, math.prod(c.shape[:-2])),
    )


_lstsq = operation(_plan_lstsq, reads="a b")
