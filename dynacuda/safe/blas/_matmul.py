"""`matmul`, `gemv` and the reusable plan."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from numpy.typing import DTypeLike

from ..._errors import CaptureError
from .._allocation._dtypes import DType
from .._core._handle import Handle
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._wrapping._checks import require_output
from ._fast_path import repeat_matmul
from ._product import Product, Request, make_request, product_for

Activation = Literal["relu", "gelu"]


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
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`activation(alpha * a @ b + beta * out + bias)`, where `@` has NumPy's meaning, batches included.

    `dtype` is the result's: by default that of `out` or of the inputs, but bfloat16 for fp8 and int32 for
    int8. `bias` has one value for each column. `tf32` trades float32's precision for speed.
    """
    is_plain = bias is None and activation is None and dtype is None
    if is_plain and type(alpha) is type(beta) is int and alpha == 1 and beta == 0:
        left, right = a if type(a) is Array else asarray(a), b if type(b) is Array else asarray(b)
        return repeat_matmul(left, right, None if out is None else asarray(out), tf32, stream)
    request, chosen = make_request(a, b, bias, out, activation, dtype, tf32, stream)
    return product_for(request, chosen).run(request, alpha, beta, chosen)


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
    matrix, vector = asarray(a), asarray(x)
    if (matrix.ndim, vector.ndim) != (2, 1):
        raise ValueError(
            f"gemv takes a matrix and a vector, not the shapes {matrix.shape} and {vector.shape}"
        )
    return matmul(matrix, vector, alpha=alpha, beta=beta, out=out, stream=stream)


class MatmulPlan(Handle):
    """A `matmul` with fixed shapes and options, and the fastest algorithm that timing found for them.

    It is made from example arrays, which it neither changes nor keeps. Autotuning waits for the stream.
    Arrays with other strides or alignment than the examples' work too, with an untuned algorithm.
    """

    __slots__ = ("_device", "_options", "_signature", "_key", "_product")

    def __init__(
        self,
        a: object,
        b: object,
        *,
        bias: object = None,
        activation: Activation | None = None,
        dtype: DTypeLike | None = None,
        tf32: bool = False,
        autotune: bool = True,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> None:
        request, chosen = make_request(a, b, bias, out, activation, dtype, tf32, stream)
        product = Product(request)
        if autotune:
            if chosen.is_capturing:
                raise CaptureError("autotuning is not possible in a capture; make the plan before it begins")
            product.tune(request, chosen)
        else:
            product.prepare(chosen)
        self._device, self._options = chosen.device, (activation, product.dtype, request.tf32)
        self._signature, self._product = _signature(request), product
        self._key = _plan_key(request)
        self._resource = (product.gemm or Handle(0, None, device=self._device))._live()

    def __call__(
        self,
        a: object,
        b: object,
        *,
        alpha: complex = 1,
        beta: complex = 0,
        bias: object = None,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Multiply arrays of the examples' shapes and dtypes."""
        self._live()
        request, chosen = make_request(a, b, bias, out, *self._options, stream)
        if chosen.device != self._device:
            raise ValueError(f"this plan is for {self._device}, but the stream is on {chosen.device}")
        for name, planned, given in zip(
            ("a", "b", "bias"), self._signature, _signature(request), strict=True
        ):
            if given != planned:
                kind = TypeError if given and planned and given[0] == planned[0] else ValueError
                raise kind(f"this plan's {name} is {_spell(planned)}, not {_spell(given)}")
        if request.out is not None:
            require_output(request.out, self._product.shape, self._product.dtype)
        is_tuned = _plan_key(request) == self._key
        return (self._product if is_tuned else product_for(request, chosen)).run(request, alpha, beta, chosen)


_Kind = tuple[tuple[int, ...], DType] | None


def _signature(request: Request) -> list[_Kind]:
    return [None if array is None else (array.shape, array.dtype) for array in request[:3]]


def _spell(kind: _Kind) -> str:
    return "None" if kind is None else f"{kind[1]}{list(kind[0])}"


def _plan_key(request: Request) -> Hashable:
    """What else the algorithm depends on. A contiguous `out` is as good as none."""
    out = None if request.out is None or request.out.is_contiguous else request.out.strides
    return request.a.strides, request.b.strides, out, request.alignments()
