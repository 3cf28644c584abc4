"""The hot path: a product with no options, for layouts that its stream has multiplied before.

It skips `Request` and `Stream.enqueue`, which would more than double the host's time for small matrices.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from dynacuda.safe._array import Array
from dynacuda.safe._blas._geometry import FULL_ALIGNMENT
from dynacuda.safe._blas._product import CACHED_PRODUCTS, make_request, product_for
from dynacuda.safe._blas._session import workspace
from dynacuda.safe._placement import choose_owner
from dynacuda.safe._stream import Stream, StreamLike, stream_of
from dynacuda.safe._work import Work

_REPEATS = "matmul repeats"


def repeat_matmul(a: Array, b: Array, out: Array | None, tf32: bool, stream: StreamLike | None) -> Array:
    x, y, reads = a._layout, b._layout, (a._live(), b._live())
    left, right = a._ptr, b._ptr
    bits = left | right | FULL_ALIGNMENT
    if out is None:
        owner, target = choose_owner(stream, reads), None
    else:
        z, written = out._layout, out._live()
        owner, bits = choose_owner(stream, (*reads, written)), bits | out._ptr
        target = z.shape, z.strides, z.dtype, z.is_readonly, written.owner.queue.context.ordinal
    devices = reads[0].owner.queue.context.ordinal, reads[1].owner.queue.context.ordinal
    key = x.shape, x.strides, x.dtype, y.shape, y.strides, y.dtype, target, bits & -bits, tf32, devices
    repeats = owner.cache.get(_REPEATS)
    repeat = repeats and repeats.get(key)
    if not repeat:
        return _first_matmul(a, b, out, tf32, stream_of(owner), key)
    call, shape, dtype, one, zero, held, scratch, scratch_size, ends = repeat
    if out is None:
        out = stream_of(owner).empty(shape, dtype)
        written = out._resource
    elif -ends[2] < out._ptr - left < ends[0] or -ends[2] < out._ptr - right < ends[1]:
        return _first_matmul(a, b, out, tf32, stream_of(owner), key)
    with Work(owner.queue, reads, (written, *held)) as raw_stream:
        call(one, left, right, zero, out._ptr, scratch, scratch_size, raw_stream)
    return out


def _first_matmul(a: Array, b: Array, out: Array | None, tf32: bool, stream: Stream, key: Hashable) -> Array:
    """Check and run the product, and remember it if the key tells all that the checks depend on."""
    request, _ = make_request(a, b, None, out, None, None, tf32, stream)
    product = product_for(request, stream)
    result, gemm = product.run(request, 1, 0, stream), product.gemm
    is_local = a.device == b.device == result.device == stream.device
    if gemm is not None and product.is_direct and is_local and request.a is a and request.b is b:
        repeats: dict[Hashable, tuple[Any, ...]] = stream.cached(_REPEATS, dict)
        if len(repeats) >= CACHED_PRODUCTS:
            repeats.clear()
        scratch = workspace(stream) if gemm.algorithm[1] else None
        held = [item._live() for item in (gemm, scratch) if item is not None]
        room = (0, 0) if scratch is None else (scratch.ptr, scratch.nbytes)
        # No stride is negative here, so each array lies between its address and this end.
        ends = [array._layout.extent()[1] for array in (a, b, result)]
        scalars = product.scalars(request, 1, 0)
        repeats[key] = gemm.call, product.shape, product.dtype, *scalars, held, *room, ends
    return result
