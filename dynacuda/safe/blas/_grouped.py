"""Several products of different sizes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...sys import cublas
from .._allocation._layout import Layout
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._objects._stream import Stream
from .._wrapping._checks import is_captured, named_array, optional_array, stream_reaching
from .._wrapping._cublas import classic_of
from .._wrapping._scalars import as_number, packer
from .._wrapping._view import View, alignment_of
from ._matmul import matmul
from ._product import Product
from ._types import c_type, compute_type

_FUSED_DTYPES = ("float16", "bfloat16", "float32", "float64")
# The kernel finds the addresses in device memory, so cuBLAS cannot choose it by their alignment.
_FUSED_ALIGNMENT = 16


class Request(NamedTuple):
    a: Array
    b: Array
    out: Array | None


def grouped_matmul(
    a: Sequence[object],
    b: Sequence[object],
    *,
    alpha: complex = 1,
    beta: complex = 0,
    tf32: bool = False,
    out: Sequence[object] | None = None,
    stream: StreamLike | None = None,
) -> list[Array]:
    """`matmul` of each pair from the lists `a` and `b`, in order. Their sizes may differ.

    From CUDA 12.5, real matrices of one dtype are multiplied in a single call.
    """
    lists = {"a": a, "b": b, "out": a if out is None else out}
    for name, items in lists.items():
        if not isinstance(items, list | tuple):
            raise TypeError(f"{name} must be a list of arrays, not {type(items).__name__}")
        if len(items) != len(a):
            raise ValueError(f"a has {len(a)} arrays, but {name} has {len(items)}")
    if not a:
        return []
    requests = [
        Request(named_array(x, "a"), named_array(y, "b"), None if out is None else optional_array(z))
        for x, y, z in zip(*lists.values(), strict=True)
    ]
    named = {f"{name}[{i}]": getattr(request, name) for i, request in enumerate(requests) for name in lists}
    chosen = stream_reaching(stream, **named)
    products = [_checked(bool(tf32), *map(_facts, request)) for request in requests]
    numbers = {"alpha": as_number(alpha, "alpha"), "beta": as_number(beta, "beta")}
    dtypes = dict.fromkeys(product.scalar_dtype for product in products)
    scalars = [[packer(name, dtype)(number) for name, number in numbers.items()] for dtype in dtypes]
    if beta and any(request.out is None for request in requests):
        raise ValueError("beta scales what out holds, so it needs out=")
    if _can_fuse(requests, products, chosen):
        return _fused(requests, products, scalars[0], chosen)
    return [matmul(r.a, r.b, alpha=alpha, beta=beta, tf32=tf32, out=r.out, stream=chosen) for r in requests]


def _facts(array: Array | None) -> Any:
    if array is None:
        return None
    return alignment_of(array.ptr), array.shape, array.dtype, array.strides, array.is_readonly


@functools.lru_cache(512)
def _checked(tf32: bool, *operands: Any) -> Product:
    a, b, out = (facts and View("", facts[0], 0, Layout(*facts[1:])) for facts in operands)
    return Product(a, b, out, tf32=tf32)


def _can_fuse(requests: list[Request], products: list[Product], stream: Stream) -> bool:
    dtype = requests[0].a.dtype
    for request, product in zip(requests, products, strict=True):
        geometry = product.geometry
        if geometry is None:
            continue
        if any(operand.staged for operand in geometry.operands):
            return False
        if geometry.loops or geometry.count > 1 or geometry.matrices[2].is_transposed:
            return False
        if not request.a.dtype == product.dtype == dtype or geometry.alignment < _FUSED_ALIGNMENT:
            return False
    return (
        sum(product.geometry is not None for product in products) > 1
        and dtype.name in _FUSED_DTYPES
        and not _has_hazard(requests)
        # The table of addresses comes from the host, which a graph could not repeat.
        and not is_captured(stream)
        and stream.device.compute_capability >= (8, 0)
        and cublas.has("cublasGemmGroupedBatchedEx")
    )


def _has_hazard(requests: list[Request]) -> bool:
    """Whether an output overlaps any other array, so that the order of the products matters."""
    ranges = sorted(
        (*(array.ptr + offset for offset in array._layout.extent()), is_written)
        for request in requests
        for array, is_written in ((request.a, False), (request.b, False), (request.out, True))
        if array is not None and array.size
    )
    used_end = written_end = 0
    for start, end, is_written in ranges:
        if start < (used_end if is_written else written_end):
            return True
        used_end, written_end = max(used_end, end), max(written_end, end * is_written)
    return False


def _fused(
    requests: list[Request], products: list[Product], scalars: list[bytes], stream: Stream
) -> list[Array]:
    results, groups, inputs, outputs = [], [], [], []
    for request, product in zip(requests, products, strict=True):
        results.append(stream.empty(product.shape, product.dtype) if request.out is None else request.out)
        if product.geometry is not None:
            # cuBLAS is column-major, so it computes out.T = b.T @ a.T.
            a, b, out = product.geometry.matrices
            sizes = out.columns, out.rows, a.columns, b.leading, a.leading, out.leading
            groups.append((int(b.is_transposed), int(a.is_transposed), *sizes))
            inputs += [request.b, request.a]
            outputs.append(results[-1])
    addresses = [[array.ptr for array in arrays] for arrays in (inputs[::2], inputs[1::2], outputs)]
    table = stream.to_device(np.array(addresses, np.uint64))
    first, second, third = (table[row].ptr for row in range(3))
    turn_first, turn_second, m, n, k, lead_first, lead_second, lead_third = zip(*groups, strict=True)
    count, element = len(groups), c_type(cublas, outputs[0].dtype)
    compute = compute_type(cublas, outputs[0].dtype, products[0].tf32)
    session = classic_of(stream)
    with stream.enqueue(reads=[*inputs, table], writes=[*outputs, session, session.scratch]) as raw_stream:
        handle = session.on(raw_stream)
        session.set_pointer_mode(cublas.CUBLAS_POINTER_MODE_HOST)
        cublas.checked.cublasGemmGroupedBatchedEx(
            *(handle, turn_first, turn_second, m, n, k, scalars[0] * count),
            *(first, element, lead_first, second, element, lead_second, scalars[1] * count),
            *(third, element, lead_third, count, [1] * count, compute),
        )
    return results
