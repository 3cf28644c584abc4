"""The triangular solve."""

from __future__ import annotations

from typing import Literal

from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._checks import named_array, require_dtype
from .._wrapping._cublas import MAX_INT, PREFIXES, substitute
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._scalars import Scalar
from .._wrapping._view import View, broadcast_batches
from ._geometry import as_matrix


def trsm(
    a: object,
    b: object,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    side: Literal["left", "right"] = "left",
    alpha: complex = 1,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """Solve `a @ x = alpha * b`, or for `side="right"`, `x @ a = alpha * b`.

    `b` is a vector or a matrix, and leading axes of `a` and `b` are batches that broadcast. Only the upper or
    the `lower` triangle of `a` is read. A zero on its diagonal gives infinities or NaNs.
    """
    options = bool(lower), bool(unit_diagonal), side
    if b is None:
        named_array(b, "b")  # It raises. To the plan, `None` would mean `out`.
    result: Array = _trsm(stream, options, a, None if b is out else b, out, alpha)
    return result


def _plan_trsm(
    routine: Routine,
    lower: bool,
    is_unit: bool,
    side: str,
    *,
    a: View,
    b: View | None,
    out: View | None,
    alpha: Scalar,
) -> View:
    """With no `b`, it is what `out` holds."""
    given = b or out
    assert given is not None
    require_dtype(a.dtype, PREFIXES, "a")
    require_dtype(given.dtype, [a.dtype.name], "b, like a,")
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    is_left, is_vector = side == "left", given.ndim == 1
    as_matrices = (..., *((None,) if is_left else (None, slice(None)))[: 2 * is_vector])
    source = given[as_matrices]
    batch = broadcast_batches(a.shape[:-2], source.shape[:-2])
    if not given.ndim or a.shape[-2:] != (source.shape[-2 if is_left else -1],) * 2 or batch is None:
        raise ValueError(
            f"trsm needs a square a that fits on the {side} of a matrix or vector b, with batch axes that "
            f"broadcast, unlike the shapes {a.shape} and {given.shape}"
        )
    if max(source.shape[-2:]) > MAX_INT:
        raise ValueError(f"b has the shape {given.shape}, but an axis holds at most {MAX_INT:,}")
    factor = routine.scalar(alpha, a.dtype)
    result = routine.output(out, (*batch, *given.shape[-2:]), a.dtype)
    if not result.size:
        return result

    if as_matrix(a.layout) is None:
        a = routine.staged(a)
    triangle, final = as_matrix(a.layout), result[as_matrices]
    assert triangle is not None
    x = final if final.is_contiguous else routine.temporary(final.shape, a.dtype)
    if b is not None or x is not final:
        routine.copy(x, source)
    # cuBLAS is column-major, so it solves the transposed equation.
    substitute(
        *(routine, a, triangle.leading, x.transposed, factor),
        left=not is_left,
        lower=lower == triangle.is_transposed,
        operation="T" if triangle.is_transposed else "N",
        unit=is_unit,
    )
    if x is not final:
        routine.copy(final, x)
    return result


_trsm = operation(_plan_trsm, reads="a b?", writes="out?", scalars="alpha")
