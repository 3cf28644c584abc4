"""The Cholesky factorization, and solving with its factor."""

from __future__ import annotations

import math

from ..._public_names import public
from ...sys import cusolver
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._cublas import PREFIXES, is_batched, substitute
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._scalars import packer
from .._wrapping._view import View
from . import _calls as calls
from ._kernels import copy_cholesky_factor
from ._operands import NO_CHECK, by_columns, checked, output, require_matrices, right_side, statuses


@public(".safe.solver")
def cholesky(a: object, *, check: bool = True, out: object = None, stream: StreamLike | None = None) -> Array:
    """For each matrix, the lower triangular L with `L @ L.conj().T == a`. Only its lower triangle is read.

    `check` waits for the GPU, and raises `LinAlgError` unless all are positive definite.
    """
    factor, info = _cholesky(stream, (bool(check),), a, out)
    return checked(factor, info, out, _indefinite)


@public(".safe.solver")
def cholesky_solve(
    factor: object, b: object, *, out: object = None, stream: StreamLike | None = None
) -> Array:
    """The x with `a @ x == b`, given `factor = cholesky(a)` and `b` as in `solve`. It does not wait."""
    result: Array = _cholesky_solve(stream, (), factor, b, out)
    return result


def _indefinite(size: int) -> str:
    return f"is not positive definite: its leading {size}x{size} block is not"


def _plan_cholesky(routine: Routine, check: bool, *, a: View, out: View | None) -> tuple[View, View | None]:
    require_matrices(a, square=True)
    result = output(routine, out, a.shape, a, check=check)
    if check:
        routine.refuse_capture("the check for an indefinite matrix", NO_CHECK)
    batch, n = a.shape[:-2], a.shape[-1]
    info = statuses(routine, batch, check=check)
    if a.size:
        factor, lower = by_columns(routine, a), cusolver.CUBLAS_FILL_MODE_LOWER
        if is_batched(batch, n):
            name, table = f"cusolverDn{PREFIXES[a.dtype.name]}potrfBatched", routine.table(factor.each(batch))
            routine.call(
                cusolver, name, calls.session(routine).handle, lower, n, table, n, info, math.prod(batch)
            )
        else:
            arguments = lower, n, *calls.matrices(factor), calls.data_type(a.dtype)
            calls.factorize(routine, "potrf", *arguments, info=info.each(batch, 0))
        copy_cholesky_factor(routine, result, factor, info, check=check)
    return result, info if check else None


def _plan_cholesky_solve(routine: Routine, *, factor: View, b: View, out: View | None) -> View:
    require_matrices(factor, square=True, name="factor")
    sides = right_side(factor, b, "factor")
    result = routine.output(out, sides.shape[: -1 if b.ndim == 1 else None], b.dtype)
    if result.size:
        triangles, x, one = by_columns(routine, factor), by_columns(routine, sides), packer("", b.dtype)(1)
        for form in "NC":
            substitute(routine, triangles, factor.shape[-1], x, one, lower=True, operation=form)
        routine.copy(result[..., None] if b.ndim == 1 else result, x)
    return result


_cholesky = operation(_plan_cholesky, reads="a", writes="out?")
_cholesky_solve = operation(_plan_cholesky_solve, reads="factor b", writes="out?")
