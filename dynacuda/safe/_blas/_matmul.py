"""`matmul`, `gemv` and the reusable plan."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

from numpy.typing import DTypeLike

from dynacuda._errors import Error
from dynacuda.safe._array import Array, asarray
from dynacuda.safe._blas._product import FULL_ALIGNMENT, Product, Request
from dynacuda.safe._blas._session import workspace
from dynacuda.safe._dtypes import DType, as_dtype
from dynacuda.safe._handle import Handle
from dynacuda.safe._math_arguments import apart_from, optional_array, require_output, stream_reaching
from dynacuda.safe._placement import choose_owner
from dynacuda.safe._recent import Recent
from dynacuda.safe._stream import Stream, StreamLike, stream_of
from dynacuda.safe._work import Work

Activation = Literal["relu", "gelu"]

_PRODUCTS = 512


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
    is_plain = out is None and bias is None and activation is None and dtype is None
    if is_plain and type(alpha) is type(beta) is int and alpha == 1 and beta == 0:
        return _plain_matmul(asarray(a), asarray(b), tf32, stream)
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


def make_request(
    a: object,
    b: object,
    bias: object,
    out: object,
    activation: str | None,
    dtype: DTypeLike | None,
    tf32: bool,
    stream: StreamLike | None,
) -> tuple[Request, Stream]:
    """The request, in which an input that overlaps `out` is replaced by a copy, and its stream."""
    left, right, shift, target = asarray(a), asarray(b), optional_array(bias), optional_array(out)
    chosen = stream_reaching(stream, a=left, b=right, bias=shift, out=target)
    if target is not None:
        left, right = apart_from(target, left, chosen), apart_from(target, right, chosen)
        shift = None if shift is None else apart_from(target, shift, chosen)
    wanted = None if dtype is None else as_dtype(dtype)
    return Request(left, right, shift, target, activation, wanted, bool(tf32)), chosen


def product_for(request: Request, stream: Stream) -> Product:
    products: Recent[Product] = stream.cached("matmul products", lambda: Recent(_PRODUCTS))
    return products.get(request.key(), lambda: Product(request))


class _Repeat(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    gemm: Any
    one: bytes
    zero: bytes
    scratch: tuple[Any, ...]
    """The workspace's memory, if the algorithm needs it."""
    scratch_ptr: int
    scratch_size: int


def _plain_matmul(a: Array, b: Array, tf32: bool, stream: StreamLike | None) -> Array:
    # The hot path. A product with no options that has run before skips `Request` and `Stream.enqueue`,
    # which would more than double the host's time for small matrices.
    x, y, first, second = a._layout, b._layout, a._live(), b._live()
    owner = choose_owner(stream, (first, second))
    bits = a._ptr | b._ptr | FULL_ALIGNMENT
    key: Hashable = (
        *(x.shape, x.strides, x.dtype, y.shape, y.strides, y.dtype, bits & -bits, tf32),
        *(first.owner.queue.context.ordinal, second.owner.queue.context.ordinal),
    )
    try:
        shape, dtype, gemm, one, zero, scratch, scratch_ptr, scratch_size = owner.cache["matmul repeats"][key]
    except KeyError:
        return _first_matmul(a, b, tf32, stream_of(owner), key)
    out = stream_of(owner).empty(shape, dtype)
    with Work(owner.queue, (first, second), (out._resource, gemm._resource, *scratch)) as raw_stream:
        gemm.call(one, a._ptr, b._ptr, zero, out._ptr, scratch_ptr, scratch_size, raw_stream)
    return out


def _first_matmul(a: Array, b: Array, tf32: bool, stream: Stream, key: Hashable) -> Array:
    request, _ = make_request(a, b, None, None, None, None, tf32, stream)
    product = product_for(request, stream)
    result = product.run(request, 1, 0, stream)
    # Whether another device's array can be reached depends on more than the key.
    if product.gemm is not None and product.is_direct and a.device == b.device == stream.device:
        repeats: dict[Hashable, _Repeat] = stream.cached("matmul repeats", dict)
        if len(repeats) >= _PRODUCTS:
            repeats.clear()
        scratch = workspace(stream) if product.gemm.algorithm[1] else None
        room = ((), 0, 0) if scratch is None else ((scratch._live(),), scratch.ptr, scratch.nbytes)
        scalars = product.scalars(request, 1, 0)
        repeats[key] = _Repeat(product.shape, product.dtype, product.gemm, *scalars, *room)
    return result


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
                raise Error("autotuning is not possible in a capture; make the plan before it begins")
            product.tune(request, chosen)
        else:
            product.prepare(chosen)
        self._device, self._options = chosen.device, (activation, product.dtype, request.tf32)
        self._signature, self._product = _signature(request), product
        self._key = _plan_key(request)
        super().__init__(0 if product.gemm is None else product.gemm.handle, None, device=self._device)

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
    return request.a.strides, request.b.strides, out, request.alignment()
