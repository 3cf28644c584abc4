"""The QR factorization."""

from __future__ import annotations

from ..._public_names import public
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._cublas import MAX_INT
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._view import View
from . import _calls as calls
from ._kernels import copy_upper
from ._operands import by_columns, require_matrices


@public(".safe.solver")
def qr(a: object, *, stream: StreamLike | None = None) -> tuple[Array, Array]:
    """`q, r` of each matrix, with min(m, n) orthonormal columns in `q` and an upper triangular `r`."""
    results: tuple[Array, Array] = _qr(stream, (), a)
    return results


def _plan_qr(routine: Routine, *, a: View) -> tuple[View, View]:
    require_matrices(a)
    batch, (height, width), rank = a.shape[:-2], a.shape[-2:], min(a.shape[-2:])
    if height * width > MAX_INT:
        raise ValueError(
            f"a matrix has {height * width:,} elements, but cuSOLVER counts those of q in 32 bits"
        )
    q, r = routine.result((*batch, height, rank), a.dtype), routine.result((*batch, rank, width), a.dtype)
    if a.size:
        work, scales = by_columns(routine, a), routine.temporary((*batch, rank), a.dtype)
        info, arrays = routine.temporary((), "int32"), (*calls.matrices(work), *calls.vectors(scales))
        calls.factorize(routine, "geqrf", height, width, *arrays, calls.data_type(a.dtype), info=info)
        copy_upper(routine, r, work[..., :rank, :])
        name, reflections = (
            "ungqr" if a.dtype.kind == "c" else "orgqr",
            (work.each(batch), height, scales.each(batch, 1)),
        )
        calls.call_typed(routine, a.dtype, name, height, rank, rank, *reflections, info=info)
        routine.copy(q, work[..., :rank])
    return q, r


_qr = operation(_plan_qr, reads="a")
