"""The factorizations and `solve`: their checks, and their results in NumPy's form."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from ..._errors import UnsupportedError
from ..._public_names import public
from ...sys import cusolver
from .._core._handle import Handle
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping import _dense
from .._wrapping._checks import deliver, stream_reaching
from . import _calls as calls
from ._calls import data_type, matrix, vector

_COLUMNS = (1, 0)
_NO_CHECK = "check=False leaves that out, or call it outside the capture"


@public(".safe.solver")
class LU(Handle):
    """A square matrix's LU factorization with row pivoting, from `lu`."""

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
        return np.asarray(pivots.to_numpy() - 1)

    @property
    def handle(self) -> int:
        """The same as `factors.ptr`."""
        return self.factors.ptr

    def solve(self, b: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
        """The x with `a @ x == b`, for a vector or a matrix `b`. It does not wait for the GPU."""
        factors, pivots = self._live()
        b, out = _right_side(factors, b, out)
        stream = stream_reaching(stream, b=b, a=factors, out=out)
        x = _dense.copy_in(stream, b if b.ndim == 2 else b[:, None], _COLUMNS)
        if x.size:
            calls.substitute(stream, factors, pivots, x)
        return _result(stream, x if b.ndim == 2 else x[:, 0], out)


@public(".safe.solver")
def lu(a: object, *, check: bool = True, stream: StreamLike | None = None) -> LU:
    """Factorize a square matrix. `check` waits for the GPU, and raises `LinAlgError` if it is singular."""
    a = _as_matrix(a, square=True)
    stream = stream_reaching(stream, a=a)
    if check:
        _refuse_capture(stream, "the check for a singular matrix", _NO_CHECK)
    factors, pivots = _dense.copy_in(stream, a, _COLUMNS), stream.empty(len(a), "int64")
    if a.size:
        info = calls.factorize(stream, "getrf", *a.shape, *matrix(factors), pivots, data_type(a.dtype))
        if check and (place := int(info.to_numpy())):
            raise LinAlgError(f"the matrix is singular: pivot {place - 1} of its LU factorization is zero")
    return LU._wrap((factors, pivots))


@public(".safe.solver")
def solve(
    a: object, b: object, *, check: bool = True, out: object = None, stream: StreamLike | None = None
) -> Array:
    """The x with `a @ x == b`, for a vector or a matrix `b`. `check` is as in `lu`."""
    a = _as_matrix(a, square=True)
    b, out = _right_side(a, b, out)
    stream = stream_reaching(stream, a=a, b=b, out=out)
    return lu(a, check=check, stream=stream).solve(b, out=out, stream=stream)


@public(".safe.solver")
def cholesky(a: object, *, check: bool = True, out: object = None, stream: StreamLike | None = None) -> Array:
    """The lower triangular L with `L @ L.conj().T == a`. Only the lower triangle of `a` is read.

    `check` waits for the GPU, and raises `LinAlgError` unless `a` is positive definite.
    """
    a = _as_matrix(a, square=True)
    out = _dense.as_out(out, a.shape, a.dtype)
    stream = stream_reaching(stream, a=a, out=out)
    if check:
        _refuse_capture(stream, "the check for an indefinite matrix", _NO_CHECK)
    factor = _dense.copy_in(stream, a, _COLUMNS)
    if a.size:
        lower = cusolver.CUBLAS_FILL_MODE_LOWER
        info = calls.factorize(stream, "potrf", lower, len(a), *matrix(factor), data_type(a.dtype))
        if check and (size := int(info.to_numpy())):
            raise LinAlgError(f"the matrix is not positive definite: its leading {size}x{size} block is not")
        factor = _result(stream, factor)
        calls.keep_lower_triangle(stream, factor)
    return deliver(factor, out, stream)


@public(".safe.solver")
def qr(a: object, *, stream: StreamLike | None = None) -> tuple[Array, Array]:
    """`q, r`, with min(m, n) orthonormal columns in `q` and an upper triangular `r`."""
    a = _as_matrix(a)
    if a.size >= 2**31:
        raise ValueError(f"a has {a.size:,} elements, but cuSOLVER counts those of q in 32 bits")
    stream = stream_reaching(stream, a=a)
    (height, width), rank = a.shape, min(a.shape)
    if not rank:
        return stream.empty((height, 0), a.dtype), stream.empty((0, width), a.dtype)
    work, scales = _dense.copy_in(stream, a, _COLUMNS), stream.empty(rank, a.dtype)
    calls.factorize(stream, "geqrf", height, width, *matrix(work), *vector(scales), data_type(a.dtype))
    q, r = work[:, :rank], _dense.copy_in(stream, work[:rank], _COLUMNS)
    calls.keep_lower_triangle(stream, r.T)
    calls.expand_reflections(stream, q, scales)
    return _result(stream, q), _result(stream, r)


@public(".safe.solver")
def svd(
    a: object, *, full_matrices: bool = True, stream: StreamLike | None = None
) -> tuple[Array, Array, Array]:
    """`u, s, vh`, with the singular values `s` in descending order. It waits for the GPU.

    Without `full_matrices`, `u` and `vh` have only min(m, n) columns and rows.
    """
    a = _as_matrix(a)
    stream = stream_reaching(stream, a=a)
    _refuse_capture(stream, "cuSOLVER's SVD")
    # cuSOLVER takes no wide matrix. Transposing one transposes and swaps its two factors.
    is_wide = a.shape[0] < a.shape[1]
    work = _dense.copy_in(stream, a.T if is_wide else a, _COLUMNS)
    height, width = work.shape
    s = stream.empty(width, np.finfo(a.dtype).dtype)
    u = _dense.empty_in(stream, (height, height if full_matrices else width), a.dtype, _COLUMNS)
    vh = _dense.empty_in(stream, (width, width), a.dtype, _COLUMNS)
    if width:
        job = ord("A" if full_matrices else "S")
        arrays = *matrix(work), *vector(s), *matrix(u), *matrix(vh)
        info = calls.factorize(stream, "gesvd", job, job, height, width, *arrays, data_type(a.dtype))
        _require_convergence(info, "SVD")
    else:
        u.copy_from(np.eye(height, u.shape[1], dtype=a.dtype), stream=stream)
    u, vh = (vh.T, u.T) if is_wide else (u, vh)
    return _result(stream, u), s, _result(stream, vh)


@public(".safe.solver")
def eigh(a: object, *, stream: StreamLike | None = None) -> tuple[Array, Array]:
    """A Hermitian matrix's eigenvalues, ascending, and its eigenvectors as columns. It waits for the GPU.

    Only the lower triangle of `a` is read.
    """
    a = _as_matrix(a, square=True)
    stream = stream_reaching(stream, a=a)
    _refuse_capture(stream, "cuSOLVER's eigensolver")
    values, vectors = stream.empty(len(a), np.finfo(a.dtype).dtype), _dense.copy_in(stream, a, _COLUMNS)
    if a.size:
        job = cusolver.CUSOLVER_EIG_MODE_VECTOR, cusolver.CUBLAS_FILL_MODE_LOWER
        info = calls.factorize(
            stream, "syevd", *job, len(a), *matrix(vectors), *vector(values), data_type(a.dtype)
        )
        _require_convergence(info, "eigensolver")
    return values, _result(stream, vectors)


def _as_matrix(given: object, *, square: bool = False) -> Array:
    a = asarray(given)
    _dense.common_dtype(calls.DTYPES, a=a)
    if a.ndim != 2 or (square and a.shape[0] != a.shape[1]):
        raise ValueError(f"a must be one {'square ' if square else ''}matrix, but has the shape {a.shape}")
    return a


def _right_side(a: Array, given: object, out: object) -> tuple[Array, Array | None]:
    b = asarray(given)
    _dense.common_dtype(calls.DTYPES, a=a, b=b)
    if b.ndim not in (1, 2) or len(b) != len(a):
        raise ValueError(f"a is {a.shape}, so b needs {len(a)} rows and 1 or 2 axes, not {b.shape}")
    return b, _dense.as_out(out, b.shape, b.dtype)


def _result(stream: Stream, array: Array, out: Array | None = None) -> Array:
    """In `out`, or else row-major, as a kernel needs it."""
    if out is None and not array.is_contiguous:
        return array.copy(stream=stream)
    return deliver(array, out, stream)


def _refuse_capture(stream: Stream, what: str, advice: str = "call it outside the capture") -> None:
    if stream.is_capturing:
        raise UnsupportedError(f"{what} waits for the GPU, which a graph cannot do; {advice}")


def _require_convergence(info: Array, what: str) -> None:
    if info.to_numpy():
        raise LinAlgError(f"the {what} did not converge; check the matrix for NaN and infinity")
