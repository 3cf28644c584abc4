"""Singular values and eigenvalues. cuSOLVER iterates for them, and waits for the GPU as it does."""

from __future__ import annotations

import math
from typing import cast

from ..._errors import UnsupportedError
from ..._public_names import public
from ...sys import OUT, Version, cusolver
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._cublas import MAX_INT
from .._wrapping._dense import column_major
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._view import View, real_dtype
from . import _calls as calls
from ._kernels import copy_conjugate, copy_finite, set_identity
from ._operands import require_matrices, require_success, statuses

_MAX_JACOBI_LENGTH = 32
# With 70,000 matrices, the batched eigensolver reports an internal error.
_MAX_EIGH_BATCH = 16384
_MAX_EIGH_LENGTH_BEFORE_13 = 32768


@public(".safe.solver")
def svd(
    a: object, *, full_matrices: bool = True, stream: StreamLike | None = None
) -> tuple[Array, Array, Array]:
    """`u, s, vh` of each matrix, with the singular values `s` in descending order. It waits for the GPU.

    Without `full_matrices`, `u` and `vh` have only min(m, n) columns and rows.
    """
    u, s, vh, info = _svd(stream, ("A" if full_matrices else "S",), a)
    require_convergence(info)
    return u, s, vh


@public(".safe.solver")
def svdvals(a: object, *, stream: StreamLike | None = None) -> Array:
    """Only the `s` of `svd`, which takes less time and memory."""
    _, s, _, info = _svd(stream, ("N",), a)
    require_convergence(info)
    return cast("Array", s)


@public(".safe.solver")
def eigh(a: object, *, stream: StreamLike | None = None) -> tuple[Array, Array]:
    """Each Hermitian matrix's eigenvalues, ascending, and its eigenvectors as columns. It waits for the GPU.

    Only the lower triangle of `a` is read.
    """
    values, vectors, info = _eigh(stream, (True,), a)
    require_convergence(info)
    return values, vectors


@public(".safe.solver")
def eigvalsh(a: object, *, stream: StreamLike | None = None) -> Array:
    """Only the eigenvalues of `eigh`, which take less time and memory."""
    values, _, info = _eigh(stream, (False,), a)
    require_convergence(info)
    return cast("Array", values)


def require_convergence(info: Array) -> None:
    require_success(
        info, lambda code: "holds NaN or infinity" if code < 0 else "did not let the iteration converge"
    )


def _plan_svd(routine: Routine, job: str, *, a: View) -> tuple[View | None, View, View | None, View]:
    require_matrices(a)
    batch, (height, width), rank = a.shape[:-2], a.shape[-2:], min(a.shape[-2:])
    u = vh = None
    if job != "N":
        u = routine.result((*batch, height, height if job == "A" else rank), a.dtype)
        vh = routine.result((*batch, width if job == "A" else rank, width), a.dtype)
    s = routine.result((*batch, rank), real_dtype(a.dtype))
    return u, s, vh, decompose(routine, a, job, u, s, vh)


def decompose(routine: Routine, a: View, job: str, u: View | None, s: View, vh: View | None) -> View:
    """Fill a dense `s`, and the factors unless LAPACK's `job` is "N". It returns the statuses."""
    # cuSOLVER takes no wide matrix. Transposing one transposes and swaps its two factors.
    if a.shape[-2] < a.shape[-1]:
        a, u, vh = a.transposed, vh and vh.transposed, u and u.transposed
    batch, (height, width), count = a.shape[:-2], a.shape[-2:], math.prod(a.shape[:-2])
    if height * (height if job == "A" else width) > MAX_INT:
        advice = "; full_matrices=False makes them smaller" * (job == "A" and height > width)
        raise ValueError(
            f"cuSOLVER's SVD takes a matrix and factors of at most {MAX_INT:,} elements each{advice}"
        )
    work, flags, info = _begin(routine, a, "cuSOLVER's SVD")
    if not a.size:
        if u is not None:
            set_identity(routine, u)
        return flags

    def columns(*shape: int) -> View:
        return routine.temporary((*batch, *shape), a.dtype, column_major(a.ndim))

    is_jacobi = height <= _MAX_JACOBI_LENGTH and count * height * height <= MAX_INT // 16
    left = columns(height, height if is_jacobi or job == "A" else width * (job == "S"))
    right = columns(width, width * (is_jacobi or job != "N"))
    if is_jacobi:
        make, destroy = (
            cusolver.checked.cusolverDnCreateGesvdjInfo,
            cusolver.checked.cusolverDnDestroyGesvdjInfo,
        )
        tail = routine.descriptors.make(make, destroy, OUT), count
        arguments = _mode(job != "N"), height, width, work, height, s, left, height, right, width
        calls.call_typed(routine, a.dtype, "gesvdjBatched", *arguments, info=info, tail=tail)
    else:
        arrays = *calls.matrices(work), *calls.vectors(s), *calls.matrices(left), *calls.matrices(right)
        head = ord(job), ord(job), height, width
        calls.factorize(routine, "gesvd", *head, *arrays, calls.data_type(a.dtype), info=info.each(batch, 0))
    if u is not None and vh is not None:
        routine.copy(u, left[..., : u.shape[-1]])
        if is_jacobi:
            copy_conjugate(routine, vh, right.transposed)
        else:
            routine.copy(vh, right)
    return _end(routine, flags, info)


def _plan_eigh(routine: Routine, has_vectors: bool, *, a: View) -> tuple[View, View | None, View]:
    require_matrices(a, square=True)
    batch, n, count = a.shape[:-2], a.shape[-1], math.prod(a.shape[:-2])
    if n > _MAX_EIGH_LENGTH_BEFORE_13 and cusolver.version < Version(13):
        raise UnsupportedError(
            f"before CUDA 13, cuSOLVER's eigensolver takes at most {_MAX_EIGH_LENGTH_BEFORE_13:,} rows, "
            f"and this one is {cusolver.version}"
        )
    values = routine.result(a.shape[:-1], real_dtype(a.dtype))
    vectors = routine.result(a.shape, a.dtype) if has_vectors else None
    work, flags, info = _begin(routine, a, "cuSOLVER's eigensolver", lower=True)
    if not a.size:
        return values, vectors, flags
    head, kind = (_mode(has_vectors), cusolver.CUBLAS_FILL_MODE_LOWER, n), calls.data_type(a.dtype)
    if count > 1 and a.size <= MAX_INT // 16 and cusolver.has("cusolverDnXsyevBatched"):
        matrices, rows, places = (
            work.transposed.reshape(count, n, n),
            values.reshape(count, n),
            info.reshape(count),
        )
        for start in range(0, count, _MAX_EIGH_BATCH):
            arrays = kind, matrices[start], n, calls.data_type(values.dtype), rows[start]
            tail = (min(count - start, _MAX_EIGH_BATCH),)
            calls.factorize(routine, "syevBatched", *head, *arrays, kind, info=places[start], tail=tail)
    else:
        arrays = *calls.matrices(work), *calls.vectors(values)
        calls.factorize(routine, "syevd", *head, *arrays, kind, info=info.each(batch, 0))
    if vectors is not None:
        routine.copy(vectors, work)
    return values, vectors, _end(routine, flags, info)


_svd = operation(_plan_svd, reads="a")
_eigh = operation(_plan_eigh, reads="a")


def _mode(has_vectors: bool) -> int:
    return cusolver.CUSOLVER_EIG_MODE_VECTOR if has_vectors else cusolver.CUSOLVER_EIG_MODE_NOVECTOR


def _begin(routine: Routine, a: View, what: str, *, lower: bool = False) -> tuple[View, View, View]:
    """A finite copy of `a` to work in, the statuses for the caller, and those for cuSOLVER."""
    routine.refuse_capture(what)
    routine.only_enqueues = False
    work = routine.temporary(a.shape, a.dtype, column_major(a.ndim))
    flags, info = (statuses(routine, a.shape[:-2], check=check) for check in (True, False))
    copy_finite(routine, work, a, flags, lower=lower)
    return work, flags, info


def _end(routine: Routine, flags: View, info: View) -> View:
    body = "ld.u32 %r0, [%x0]; ld.s32 %r1, [%x1]; abs.s32 %r1, %r1; or.b32 %r0, %r0, %r1; st.u32 [%x0], %r0;"
    routine.for_each("statuses", body, flags, info)
    return flags
