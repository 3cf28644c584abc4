"""A matrix product that has been checked, for arrays of given layouts."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

from numpy.typing import DTypeLike

from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import Layout
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping._checks import apart_from, optional_array, require_dtype, require_output, stream_reaching
from .._wrapping._lru import Recent
from ._gemm import Gemm
from ._geometry import Geometry, Operand, alignment_of, product_shape
from ._session import workspace
from ._types import ELEMENTS, is_fp8, result_dtype, scalar

CACHED_PRODUCTS = 512
_CANDIDATES, _ROUNDS, _REPEATS = 16, 3, 4


class Request(NamedTuple):
    """The arguments of a product that decide which kernel computes it."""

    a: Array
    b: Array
    bias: Array | None
    out: Array | None
    activation: str | None
    dtype: DType | None
    tf32: bool

    def alignments(self) -> tuple[int, ...]:
        return tuple(alignment_of(0 if array is None else array._ptr) for array in (self.a, self.b, self.out))

    def key(self) -> Hashable:
        layouts = [None if array is None else array._layout for array in self[:4]]
        facts = [x and (x.shape, x.strides, x.dtype, x.is_readonly) for x in layouts]
        return *facts, self.activation, self.dtype, self.tf32, self.alignments()


class Product:
    """Making one checks the request and calls no library. It refers to none of the arrays."""

    def __init__(self, request: Request) -> None:
        a, b, _, out, _, dtype, self.tf32 = request
        self.dtype = result_dtype(a.dtype, b.dtype, out.dtype if dtype is None and out is not None else dtype)
        self.shape = product_shape(a.shape, b.shape)
        if out is not None:
            require_output(out, self.shape, self.dtype)
        self.scale = as_dtype(ELEMENTS[a.dtype.name].scale)
        self.epilogue = _epilogue(request, self.dtype)
        self.gemm: Gemm | None = None
        self.geometry: Geometry | None = None
        if math.prod(self.shape):
            self.geometry = Geometry(
                a._layout,
                b._layout,
                Layout(self.shape, self.dtype) if out is None else out._layout,
                alignments=request.alignments(),
                has_epilogue=self.epilogue != "DEFAULT",
            )

    def scalars(self, request: Request, alpha: complex, beta: complex) -> tuple[bytes, bytes]:
        scalars = scalar(alpha, self.scale, "alpha"), scalar(beta, self.scale, "beta")
        if beta and request.out is None:
            raise ValueError("beta scales what out holds, so it needs out=")
        return scalars

    def prepare(self, stream: Stream, choices: int = 1) -> None:
        if self.geometry is not None and self.gemm is None:
            self.gemm = Gemm(self.geometry, self.epilogue, self.tf32, stream, choices)

    def run(self, request: Request, alpha: complex, beta: complex, stream: Stream) -> Array:
        scalars = self.scalars(request, alpha, beta)
        geometry = self.geometry
        self.prepare(stream)
        result = stream.empty(self.shape, self.dtype) if request.out is None else request.out
        if geometry is not None:
            a, b, out = geometry.operands
            target = _stage(result, out, stream, keep=bool(beta))
            inputs = _stage(request.a, a, stream), _stage(request.b, b, stream)
            self._launch(*inputs, self._stage_bias(request.bias, stream), target, scalars, stream)
            if target is not result:
                result._view(out.given).copy_from(_corner(target, out.given), stream=stream, wait=False)
        return result

    def tune(self, request: Request, stream: Stream) -> None:
        """Time cuBLASLt's candidates on the request's inputs, and keep the fastest. `out` is not touched."""
        self.prepare(stream, _CANDIDATES)
        geometry, gemm = self.geometry, self.gemm
        if geometry is None or gemm is None:
            return
        a, b, out = geometry.operands
        inputs = _stage(request.a, a, stream), _stage(request.b, b, stream)
        bias, scalars = self._stage_bias(request.bias, stream), self.scalars(request, 1, 0)
        target = stream.empty(out.used.extent()[1], "uint8")

        def measure(index: int) -> tuple[float, int]:
            gemm.choose(gemm.algorithms[index], gemm.handle)
            self._launch(*inputs, bias, target, scalars, stream)
            start = stream.record(timing=True)
            for _ in range(_REPEATS):
                self._launch(*inputs, bias, target, scalars, stream)
            return stream.record(timing=True).elapsed_ms(start), index

        # The candidates take turns, so that a clock that drifts favours none of them.
        _, best = min(measure(index) for _ in range(_ROUNDS) for index in range(len(gemm.algorithms)))
        gemm.choose(gemm.algorithms[best], gemm.handle)

    @property
    def is_direct(self) -> bool:
        """Whether it is one call on the arrays as they are."""
        geometry = self.geometry
        return bool(geometry and len(geometry.offsets) == 1 and not any(x.staged for x in geometry.operands))

    def _stage_bias(self, bias: Array | None, stream: Stream) -> Array | None:
        assert self.geometry is not None
        columns, alignment = self.geometry.matrices[2].columns, self.geometry.alignment
        if bias is None or (bias.is_contiguous and bias.size == columns and bias.ptr % alignment == 0):
            return bias
        return _stage(bias, Operand(bias._layout, Layout((columns,), bias.dtype)), stream)

    def _launch(
        self, a: Array, b: Array, bias: Array | None, out: Array, scalars: tuple[bytes, bytes], stream: Stream
    ) -> None:
        geometry, gemm = self.geometry, self.gemm
        assert geometry is not None and gemm is not None
        scratch = workspace(stream) if gemm.algorithm[1] else None
        room = (0, 0) if scratch is None else (scratch._ptr, scratch.nbytes)
        with stream.enqueue(reads=[a, b, bias], writes=[out, scratch, gemm]) as raw_stream:
            if bias is not None:
                gemm.set_bias(bias._ptr)
            for x, y, z in geometry.offsets:
                gemm.call(scalars[0], a._ptr + x, b._ptr + y, scalars[1], out._ptr + z, *room, raw_stream)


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
    products: Recent[Product] = stream._cached("matmul products", lambda: Recent(CACHED_PRODUCTS))
    return products.get(request.key(), lambda: Product(request))


def _epilogue(request: Request, dtype: DType) -> str:
    """cuBLASLt's name for what follows the product."""
    a, b, bias, _, activation = request[:5]
    if activation not in (None, "relu", "gelu"):
        raise ValueError(f"activation must be 'relu', 'gelu' or None, not {activation!r}")
    steps = [activation.upper()] if activation else []
    if bias is not None:
        steps.append("BIAS")
    if steps and dtype.kind in "ci":
        raise TypeError(f"cuBLAS has no bias or activation for a product of {a.dtype} arrays")
    if bias is not None:
        columns = b.shape[-1] if b.ndim > 1 else 1
        if bias.shape != (columns,):
            raise ValueError(
                f"bias needs one value for each column: the shape {(columns,)}, not {bias.shape}"
            )
        wanted = "bfloat16" if is_fp8(a.dtype) and dtype.name == "float32" else dtype.name
        require_dtype(bias.dtype, [wanted], "bias")
    return "_".join(steps) or "DEFAULT"


def _stage(array: Array, operand: Operand, stream: Stream, *, keep: bool = True) -> Array:
    """The array that cuBLAS is given. With `keep`, a temporary gets the elements of `array`."""
    layout = operand.staged
    if layout is None:
        return array
    allocate = stream.zeros if keep and layout.shape != operand.given.shape else stream.empty
    staged = allocate(layout.size, layout.dtype)._view(layout)
    if keep:
        _corner(staged, operand.given).copy_from(array._view(operand.given), stream=stream, wait=False)
    return staged


def _corner(padded: Array, layout: Layout) -> Array:
    return padded[tuple(map(slice, layout.shape))]
