"""A sparse matrix times a dense vector (SpMV) or matrix (SpMM)."""

from __future__ import annotations

import numbers
import struct
from typing import Any

import numpy as np

from ...sys import OUT, cusparse, driver
from .._allocation._dtypes import DType
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping import _dense
from .._wrapping._checks import deliver, stream_reaching
from .._wrapping._session import Descriptors, Session, session_of
from ._matrix import VALUE_TYPES, Matrix, Parts

_COLUMN_MAJOR = (1, 0)
_MAX_PLANS = 64
# SpMM's grid grows with the width. Past 65,535 blocks it computes nothing, and still reports success.
_MAX_WIDTH = 32768


def matmul(
    a: Matrix,
    b: object,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`alpha * (a @ b) + beta * out`, where `b` is a dense vector or matrix."""
    if not isinstance(a, Matrix):
        raise TypeError(f"a must be a sparse.Matrix, not a {type(a).__name__}; see Matrix.from_scipy()")
    parts, b = a._parts(), asarray(b)
    dtype = _dense.common_dtype(VALUE_TYPES, a=parts.values, b=b)
    if b.ndim not in (1, 2) or b.shape[0] != parts.shape[1]:
        raise ValueError(
            f"a is {parts.shape}, so b needs {parts.shape[1]} rows and 1 or 2 axes, not {b.shape}"
        )
    scalars = _scalar("alpha", alpha, dtype), _scalar("beta", beta, dtype)
    shape = (parts.shape[0], *b.shape[1:])
    out = _dense.as_out(out, shape, dtype)
    if beta and out is None:
        raise ValueError("beta scales what out holds, so it needs out=")
    stream = stream_reaching(stream, b=b, a=parts.values, out=out)

    order = _dense.order_of(b)
    b = _dense.arranged(stream, b, order)
    target = _dense.target_for(stream, out, shape, dtype, order, (b, parts.values))
    if beta and target is not out:
        target.copy_from(out, stream=stream)
    if not parts.values.size and not beta:
        target.fill(0, stream=stream)
    elif target.size:
        if not parts.values.size:
            # With no entries, some releases return without scaling the output.
            parts = Matrix.from_coo(np.zeros(1, dtype), [0], [0], (shape[0], 1), stream=stream)._parts()
            b = stream.zeros((1, *shape[1:]), dtype)
        width = target.size // shape[0]
        pitch = None if order == _COLUMN_MAJOR else width
        if width <= _MAX_WIDTH:
            _multiply(stream, parts, b, target, pitch, scalars)
        else:
            for start in range(0, width, _MAX_WIDTH):
                columns = slice(None), slice(start, start + _MAX_WIDTH)
                _multiply(stream, parts, b[columns], target[columns], pitch, scalars)
    return deliver(target, out, stream)


def _scalar(name: str, value: complex, dtype: DType) -> bytes:
    is_complex = dtype.kind == "c"
    if not isinstance(value, int | float) and not isinstance(
        value, numbers.Complex if is_complex else numbers.Real
    ):
        raise TypeError(f"{name} must be a {'' if is_complex else 'real '}number on the host, not {value!r}")
    code = dtype.char.lower()
    return struct.pack(code * 2, value.real, value.imag) if is_complex else struct.pack(code, value)


def _multiply(
    stream: Stream, a: Parts, b: Array, c: Array, pitch: int | None, scalars: tuple[bytes, bytes]
) -> None:
    """`pitch` counts the elements from row to row of `b` and `c`. It is `None` if they are column-major."""
    session = session_of(stream, cusparse, "cusparse")
    plans, key = a.plans, (session, c.size // a.shape[0], pitch)
    known: _Plan | None = plans.get(key)
    plan = known or _Plan(stream, a, b, c, *key, scalars)
    with stream.enqueue(
        reads=(a.values, a.rows, a.columns, b), writes=(c, plan.buffer, session)
    ) as raw_stream:
        handle = session.on(raw_stream)
        arguments = *plan.arguments(b, c, scalars), plan.buffer._ptr
        # In a capture the preprocessing would not run, and later calls would follow a buffer of garbage.
        if known is None and not driver.checked.cuStreamIsCapturing(raw_stream, OUT):
            if plan.is_vector and cusparse.has("cusparseSpMV_preprocess"):
                cusparse.checked.cusparseSpMV_preprocess(handle, *arguments)
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plans[key] = plan
        plan.multiply(handle, *arguments)


class _Plan(Descriptors):
    """The descriptors and the buffer for one matrix, one stream and one shape of the dense operand."""

    __slots__ = ("is_vector", "multiply", "buffer", "_set_values", "_a", "_b", "_c", "_kind")

    def __init__(
        self,
        stream: Stream,
        a: Parts,
        b: Array,
        c: Array,
        session: Session,
        width: int,
        pitch: int | None,
        scalars: tuple[bytes, bytes],
    ) -> None:
        super().__init__(stream.device)
        calls = cusparse.checked
        self.is_vector = pitch == 1
        self.multiply = calls.cusparseSpMV if self.is_vector else calls.cusparseSpMM
        self._set_values = calls.cusparseDnVecSetValues if self.is_vector else calls.cusparseDnMatSetValues
        self._kind = getattr(cusparse, "CUDA_" + VALUE_TYPES[c.dtype.name])
        ask_size = calls.cusparseSpMV_bufferSize if self.is_vector else calls.cusparseSpMM_bufferSize
        with stream.enqueue(writes=[session]) as raw_stream:
            self._a = self._sparse(a)
            self._b, self._c = (self._dense(array, width, pitch) for array in (b, c))
            arguments: tuple[Any, ...] = (*self.arguments(b, c, scalars), OUT)
            nbytes = ask_size(session.on(raw_stream), *arguments)
        self.buffer = stream.empty(max(nbytes, 1), "uint8")

    def arguments(self, b: Array, c: Array, scalars: tuple[bytes, bytes]) -> tuple[Any, ...]:
        """What stands between the handle and the buffer. It must be called inside `enqueue`."""
        self._set_values(self._b, b._ptr)
        self._set_values(self._c, c._ptr)
        plain = cusparse.CUSPARSE_OPERATION_NON_TRANSPOSE
        middle = scalars[0], self._a, self._b, scalars[1], self._c, self._kind
        if self.is_vector:
            return plain, *middle, cusparse.CUSPARSE_SPMV_ALG_DEFAULT
        return plain, plain, *middle, cusparse.CUSPARSE_SPMM_ALG_DEFAULT

    def _sparse(self, a: Parts) -> int:
        calls = cusparse.checked
        index = getattr(cusparse, f"CUSPARSE_INDEX_{8 * a.rows.dtype.itemsize}I")
        head = OUT, *a.shape, a.values.size, a.rows.ptr, a.columns.ptr, a.values.ptr
        tail = index, cusparse.CUSPARSE_INDEX_BASE_ZERO, self._kind
        made = (
            calls.cusparseCreateCsr(*head, index, *tail)
            if a.format == "csr"
            else calls.cusparseCreateCoo(*head, *tail)
        )
        return self.own(made, calls.cusparseDestroySpMat)

    def _dense(self, array: Array, width: int, pitch: int | None) -> int:
        calls, height = cusparse.checked, array.shape[0]
        if self.is_vector:
            return self.own(
                calls.cusparseCreateDnVec(OUT, height, array.ptr, self._kind), calls.cusparseDestroyDnVec
            )
        order = cusparse.CUSPARSE_ORDER_ROW if pitch else cusparse.CUSPARSE_ORDER_COL
        made = calls.cusparseCreateDnMat(OUT, height, width, pitch or height, array.ptr, self._kind, order)
        return self.own(made, calls.cusparseDestroyDnMat)
