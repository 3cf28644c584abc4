"""The LU factorization, and the solutions and inverses that come from it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._public_names import public
from ...sys import cublas, cusolver
from .._allocation._layout import Layout
from .._core._handle import Handle
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._checks import named_array
from .._wrapping._cublas import MAX_INT, classic, is_batched, routine_name
from .._wrapping._dense import column_major
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._view import View
from . import _calls as calls
from ._kernels import restore_nan, set_identity
from ._operands import (
    NO_CHECK,
    by_columns,
    checked,
    output,
    require_matrices,
    require_success,
    right_side,
    statuses,
)


@public(".safe.solver")
class LU(Handle):
    """The LU factorization with row pivoting of a square matrix, or of a batch of them, from `lu`."""

    __slots__ = ()
    _resource: tuple[Array, Array] | None

    def __init__(self) -> None:
        raise TypeError("an LU is made by solver.lu()")

    @property
    def factors(self) -> Array:
        """A column-major view of U and, below the diagonal, of L, whose diagonal is all ones."""
        factors: Array = self._live()[0]
        return factors[...]

    @property
    def pivots(self) -> NDArray[Any]:
        """On the host: row i was swapped with row `pivots[i]`, as in `scipy.linalg.lu_factor`."""
        # A copy, because cuSOLVER would follow a changed pivot out of bounds.
        pivots: Array = self._live()[1]
        return pivots.to_numpy().astype(np.int64) - 1

    @property
    def handle(self) -> int:
        """The same as `factors.ptr`."""
        return self.factors.ptr

    def solve(self, b: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
        """The x with `a @ x == b`, for `b` as in `solve`. It does not wait for the GPU."""
        result: Array = _solve_factorized(stream, (), b, *self._live(), out)
        return result


@public(".safe.solver")
def lu(a: object, *, check: bool = True, stream: StreamLike | None = None) -> LU:
    """Factorize square matrices. `check` waits for the GPU, and raises `LinAlgError` if one is singular."""
    factors, pivots, info = _lu(stream, (bool(check),), a)
    if info is not None:
        require_success(info, _singular)
    return LU._wrap((factors, pivots))


@public(".safe.solver")
def solve(
    a: object, b: object, *, check: bool = True, out: object = None, stream: StreamLike | None = None
) -> Array:
    """The x with `a @ x == b`. `check` is as in `lu`.

    `b` is a vector if it has one axis. Otherwise it holds matrices, and its batch axes broadcast with `a`'s.
    """
    if b is None:
        named_array(b, "b")  # It raises. To the plan, `None` would mean the identity.
    x, info = _solve(stream, (bool(check),), a, b, out)
    return checked(x, info, out, _singular)


@public(".safe.solver")
def inv(a: object, *, check: bool = True, out: object = None, stream: StreamLike | None = None) -> Array:
    """The inverse of each square matrix. `check` is as in `lu`."""
    x, info = _solve(stream, (bool(check),), a, None, out)
    return checked(x, info, out, _singular)


def _singular(place: int) -> str:
    return f"is singular: pivot {place - 1} of its LU factorization is zero"


def _plan_lu(routine: Routine, check: bool, *, a: View) -> tuple[View, View, View | None]:
    require_matrices(a, square=True)
    factors = routine.result(a.shape, a.dtype, column_major(a.ndim))
    pivots = routine.result(a.shape[:-1], _pivot_dtype(a))
    return factors, pivots, _factorize(routine, a, factors, pivots, check)


def _plan_solve(
    routine: Routine, check: bool, *, a: View, b: View | None, out: View | None
) -> tuple[View, View | None]:
    """With no `b`, it is the identity."""
    require_matrices(a, square=True)
    sides = a if b is None else right_side(a, b)
    is_vector = b is not None and b.ndim == 1
    result = output(routine, out, sides.shape[: -1 if is_vector else None], a, check=check)
    factors = routine.temporary(a.shape, a.dtype, column_major(a.ndim))
    pivots = routine.temporary(a.shape[:-1], _pivot_dtype(a))
    info = _factorize(routine, a, factors, pivots, check)
    _substitute(routine, factors, pivots, b and sides, result[..., None] if is_vector else result)
    return result, info


def _plan_solve_factorized(routine: Routine, *, b: View, a: View, pivots: View, out: View | None) -> View:
    sides = right_side(a, b)
    result = routine.output(out, sides.shape[: -1 if b.ndim == 1 else None], a.dtype)
    _substitute(routine, a, pivots, sides, result[..., None] if b.ndim == 1 else result)
    return result


_lu = operation(_plan_lu, reads="a")
_solve = operation(_plan_solve, reads="a b?", writes="out?")
_solve_factorized = operation(_plan_solve_factorized, reads="b a pivots", writes="out?")


def _pivot_dtype(a: View) -> np.dtype[Any]:
    """cuBLAS's batched routines count in 32 bits, and cuSOLVER's in 64."""
    return np.dtype("int32" if is_batched(a.shape[:-2], a.shape[-1]) else "int64")


def _factorize(routine: Routine, a: View, factors: View, pivots: View, check: bool) -> View | None:
    if check:
        routine.refuse_capture("the check for a singular matrix", NO_CHECK)
    batch, n = a.shape[:-2], a.shape[-1]
    info = statuses(routine, batch, check=check)
    if a.size:
        routine.copy(factors, a)
        if is_batched(batch, n):
            arguments = n, routine.table(factors.each(batch)), n, pivots, info, math.prod(batch)
            routine.call(cublas, routine_name(a.dtype, "getrfBatched"), classic(routine), *arguments)
        else:
            arrays = *calls.matrices(factors), pivots.each(batch, 1)
            calls.factorize(
                routine, "getrf", n, n, *arrays, calls.data_type(a.dtype), info=info.each(batch, 0)
            )
        restore_nan(routine, factors, a, info)
    return info if check else None


def _substitute(routine: Routine, factors: View, pivots: View, sides: View | None, result: View) -> None:
    if not result.size:
        return
    if sides is None:
        solutions = routine.temporary(result.shape, result.dtype, column_major(result.ndim))
        set_identity(routine, solutions)
    else:
        solutions = by_columns(routine, sides)
    x, n = solutions, factors.shape[-1]
    if (
        factors.size == n * n and x.size // n <= MAX_INT
    ):  # One matrix takes the columns of a whole batch at once.
        x = x.as_layout(Layout((x.size // n, n), x.dtype)).transposed
        factors, pivots = (each[(0,) * (factors.ndim - 2)] for each in (factors, pivots))
    batch, width = x.shape[:-2], x.shape[-1]
    is_one_call = is_batched(batch, n, width)
    wanted = ((*batch, n), np.dtype("int32")) if is_one_call else (pivots.shape, np.dtype("int64"))
    if (pivots.shape, pivots.dtype) != wanted:
        given, pivots = pivots, routine.temporary(*wanted)
        routine.copy(pivots, given)
    if is_one_call:
        arrays = routine.table(factors.each(batch)), n, pivots, routine.table(x.each(batch)), n
        head = routine_name(x.dtype, "getrsBatched"), classic(routine), cublas.CUBLAS_OP_N, n, width
        routine.call(cublas, *head, *arrays, cublas.new("int"), math.prod(batch))
    else:
        routine.call(
            *(cusolver, "cusolverDnXgetrs", *calls.handles(routine), cusolver.CUBLAS_OP_N, n, width),
            *(*calls.matrices(factors, batch), pivots.each(batch, 1), *calls.matrices(x)),
            routine.temporary((), "int32"),
        )
    routine.copy(result, solutions)
