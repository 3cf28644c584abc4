"""`matmul` and `gemv`."""

from __future__ import annotations

from typing import Literal, cast

from numpy.typing import DTypeLike

from .._allocation._dtypes import as_dtype
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._scalars import Scalar
from .._wrapping._view import View
from ._plan import plan_matmul

Activation = Literal["relu", "gelu"]

_plain = operation(plan_matmul, reads="a b", writes="out?")
_biased = operation(plan_matmul, reads="a b bias?", writes="out?", scalars="alpha beta")
_scaled = operation(
    plan_matmul, reads="a b bias? scale_a? scale_b? scale_out?", writes="out?", scalars="alpha beta"
)
_EXACT, _TF32 = (False,), (True,)
_ONE, _ZERO = 1, 0


def matmul(
    a: object,
    b: object,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    bias: object = None,
    activation: Activation | None = None,
    dtype: DTypeLike | None = None,
    tf32: bool = False,
    scale_a: object = None,
    scale_b: object = None,
    scale_out: object = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`activation(alpha * a @ b + beta * out + bias)`, where `@` has NumPy's meaning, batches included.

    `dtype` is the result's: by default that of `out` or of the inputs, but bfloat16 for fp8 and int32 for
    int8. `bias` has one value for each column. `tf32` trades float32's precision for speed.

    For fp8, each scale is one float32 on the GPU. `scale_a` and `scale_b` multiply `a` and `b`, and
    `scale_out` multiplies the result just before it is rounded to fp8.
    """
    if (
        bias is activation is dtype is scale_a is scale_b is scale_out is None
        and alpha is _ONE
        and beta is _ZERO
    ):
        result: Array = _plain(stream, _TF32 if tf32 else _EXACT, a, b, out)
        return result
    options = bool(tf32), activation, None if dtype is None else as_dtype(dtype)
    if scale_a is scale_b is scale_out is None:
        return cast("Array", _biased(stream, options, a, b, bias, out, alpha, beta))
    return cast("Array", _scaled(stream, options, a, b, bias, scale_a, scale_b, scale_out, out, alpha, beta))


def gemv(
    a: object,
    x: object,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`alpha * a @ x + beta * out`, for a matrix and a vector."""
    result: Array = _gemv(stream, (), a, x, out, alpha, beta)
    return result


def _plan_gemv(routine: Routine, *, a: View, x: View, out: View | None, alpha: Scalar, beta: Scalar) -> View:
    if (a.ndim, x.ndim) != (2, 1):
        raise ValueError(f"gemv takes a matrix and a vector, not the shapes {a.shape} and {x.shape}")
    return plan_matmul(routine, False, a=a, b=x, out=out, alpha=alpha, beta=beta)


_gemv = operation(_plan_gemv, reads="a x", writes="out?", scalars="alpha beta")
