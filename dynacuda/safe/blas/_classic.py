"""The vector operations and the triangular solve, through cuBLAS's classic API."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ..._errors import UnsupportedError
from ...sys import cublas
from .._allocation._dtypes import DType
from .._allocation._layout import collapse
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping._checks import (
    apart_from,
    deliver,
    optional_array,
    require_dtype,
    require_output,
    stream_reaching,
)
from ._geometry import as_matrix
from ._session import classic_call
from ._types import scalar

_PREFIXES = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_NORM_PREFIXES = {"float32": "S", "float64": "D", "complex64": "Sc", "complex128": "Dz"}
_MAX_INT = 2**31 - 1


def dot(
    x: object, y: object, *, conjugate: bool = False, out: object = None, stream: StreamLike | None = None
) -> Array:
    """The sum of `x * y` for two vectors, as an array with no dimensions. `conjugate` conjugates `x`."""
    left, right, target = asarray(x), asarray(y), optional_array(out)
    _require_pair(left, right)
    if left.ndim != 1:
        raise ValueError(f"dot takes vectors, not the shape {left.shape}; see matmul")
    ending = "" if left.dtype.kind != "c" else "c" if conjugate else "u"
    chosen = stream_reaching(stream, x=left, y=right, out=target)
    return _reduce(f"{_prefix(left.dtype)}dot{ending}", [left, right], left.dtype, target, chosen)


def asum(x: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
    """The sum of all magnitudes, as an array with no dimensions. A complex one is `|real| + |imag|`."""
    return _norm("asum", x, out, stream)


def nrm2(x: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
    """The Euclidean norm of all elements, as an array with no dimensions."""
    return _norm("nrm2", x, out, stream)


def axpy(x: object, y: object, *, alpha: complex = 1, stream: StreamLike | None = None) -> Array:
    """`y += alpha * x`, for arrays of one shape. It returns `y`."""
    source, target = asarray(x), asarray(y)
    _require_pair(source, target)
    return _update("axpy", alpha, source, target, stream_reaching(stream, x=source, y=target))


def scal(x: object, *, alpha: complex, stream: StreamLike | None = None) -> Array:
    """`x *= alpha`. It returns `x`."""
    target = asarray(x)
    return _update("scal", alpha, None, target, stream_reaching(stream, x=target))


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
    """Solve `a @ x = alpha * b`, or for `side="right"`, `x @ a = alpha * b`. `b` is a matrix or a vector.

    Only the upper or the `lower` triangle of `a` is read. A zero on its diagonal gives infinities or NaNs.
    """
    triangle, given, target = asarray(a), asarray(b), optional_array(out)
    name = f"{_prefix(triangle.dtype, 'a')}trsm"
    require_dtype(given.dtype, [triangle.dtype.name], "b, like a,")
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    is_left = side == "left"
    if given.ndim not in (1, 2) or triangle.shape != (given.shape[0 if is_left else -1],) * 2:
        raise ValueError(
            f"trsm needs a square a that fits on the {side} of a matrix or vector b, "
            f"unlike the shapes {triangle.shape} and {given.shape}"
        )
    factor = scalar(alpha, given.dtype, "alpha")
    if target is not None:
        require_output(target, given.shape, given.dtype)
    chosen = stream_reaching(stream, a=triangle, b=given, out=target)
    if not given.size:
        return chosen.empty(given.shape, given.dtype) if target is None else target

    function = _function(name, max(given.shape))
    triangle = apart_from(target, triangle, chosen)
    if (matrix := as_matrix(triangle._layout)) is None:
        triangle = triangle.copy(stream=chosen)
    leading, is_transposed = (len(triangle), False) if matrix is None else matrix[2:]
    result = target if target is not None and target.is_contiguous else chosen.empty(given.shape, given.dtype)
    if (result.ptr, result.strides) != (given.ptr, given.strides):
        result.copy_from(given, stream=chosen, wait=False)
    rows, columns = (len(triangle), given.size // len(triangle))[:: 1 if is_left else -1]
    # cuBLAS is column-major, so it solves the transposed equation.
    with classic_call(chosen, [triangle], [result]) as handle:
        function(
            handle,
            cublas.CUBLAS_SIDE_RIGHT if is_left else cublas.CUBLAS_SIDE_LEFT,
            cublas.CUBLAS_FILL_MODE_LOWER if bool(lower) == is_transposed else cublas.CUBLAS_FILL_MODE_UPPER,
            cublas.CUBLAS_OP_T if is_transposed else cublas.CUBLAS_OP_N,
            cublas.CUBLAS_DIAG_UNIT if unit_diagonal else cublas.CUBLAS_DIAG_NON_UNIT,
            *(columns, rows, factor, triangle.ptr, leading, result.ptr, columns),
        )
    return deliver(result, target, chosen)


def _prefix(dtype: DType, subject: str = "x") -> str:
    require_dtype(dtype, _PREFIXES, subject)
    return _PREFIXES[dtype.name]


def _require_pair(x: Array, y: Array) -> None:
    if x.shape != y.shape:
        raise ValueError(f"x has the shape {x.shape}, but y has {y.shape}")
    require_dtype(y.dtype, [x.dtype.name], "y, like x,")


def _function(name: str, reach: int) -> Any:
    """The checked function whose integers can count `reach` elements."""
    if reach <= _MAX_INT:
        return getattr(cublas.checked, f"cublas{name}")
    if not cublas.has(f"cublas{name}_64"):
        raise UnsupportedError(f"an array that spans more than {_MAX_INT:,} elements needs cuBLAS 12")
    return getattr(cublas.checked, f"cublas{name}_64")


def _as_vector(array: Array, stream: Stream) -> tuple[Array, int]:
    """The array, or else a copy, with its elements at one positive step, and that step."""
    (_, stride), *rest = collapse(array.shape, array.strides) or [(1, array.dtype.itemsize)]
    if rest or stride <= 0:
        return array.copy(stream=stream), 1
    return array, stride // array.dtype.itemsize


def _vector_call(name: str, vectors: list[tuple[Array, int]]) -> tuple[Any, list[int]]:
    function = _function(name, max(array.size * step for array, step in vectors))
    return function, [number for array, step in vectors for number in (array.ptr, step)]


def _norm(name: str, x: object, out: object, stream: StreamLike | None) -> Array:
    source, target = asarray(x), optional_array(out)
    require_dtype(source.dtype, _NORM_PREFIXES, "x")
    chosen, real = stream_reaching(stream, x=source, out=target), np.finfo(source.dtype).dtype
    return _reduce(_NORM_PREFIXES[source.dtype.name] + name, [source], real, target, chosen)


def _reduce(name: str, sources: list[Array], dtype: DType, out: Array | None, stream: Stream) -> Array:
    if out is not None:
        require_output(out, (), dtype)
    result = stream.empty((), dtype) if out is None else out
    if not sources[0].size:
        result.fill(0, stream=stream)
        return result
    vectors = [_as_vector(apart_from(out, source, stream), stream) for source in sources]
    function, arguments = _vector_call(name, vectors)
    with classic_call(stream, [array for array, _ in vectors], [result], scalars="DEVICE") as handle:
        function(handle, sources[0].size, *arguments, result.ptr)
    return result


def _update(name: str, alpha: complex, source: Array | None, target: Array, stream: Stream) -> Array:
    name = _prefix(target.dtype) + name
    factor = scalar(alpha, target.dtype, "alpha")
    require_output(target, target.shape, target.dtype, "x" if source is None else "y")
    if not target.size:
        return target
    sources = [] if source is None else [_as_vector(apart_from(target, source, stream), stream)]
    result, step = _as_vector(target, stream)
    function, arguments = _vector_call(name, [*sources, (result, step)])
    with classic_call(stream, [array for array, _ in sources], [result]) as handle:
        function(handle, target.size, factor, *arguments)
    return deliver(result, target, stream)
