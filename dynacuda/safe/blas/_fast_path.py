"""The hot path: a product with no options, for layouts that its stream has multiplied before.

It skips `Request` and `Stream.enqueue`, which would more than double the host's time for small matrices.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .._allocation._allocator import PooledMemory
from .._allocation._layout import Layout
from .._core._work import Work, try_enqueue
from .._interop._stream_choice import StreamLike, choose_owner, require_reachable
from .._objects._array import Array
from .._objects._stream import Stream, stream_of
from ._geometry import FULL_ALIGNMENT
from ._product import CACHED_PRODUCTS, make_request, product_for
from ._session import workspace

_REPEATS = "matmul repeats"
_NONE: dict[Hashable, Any] = {}
_OWN = (type(None), PooledMemory)


def repeat_matmul(a: Array, b: Array, out: Array | None, tf32: bool, stream: StreamLike | None) -> Array:
    first, second = a._resource or a._live(), b._resource or b._live()
    x, y, left, right = a._layout, b._layout, a._ptr, b._ptr
    bits = left | right | FULL_ALIGNMENT
    z = None
    written: Any = None
    if out is not None:
        z, written, bits = out._layout, out._live(), bits | out._ptr
    if stream is None and type(first) is type(second) is PooledMemory and type(written) in _OWN:
        owner = first.owner
    else:
        owner = choose_owner(stream, (first, second, written or first))
    # Arrays that a stream allocates share their layout objects, which compare far faster than their values.
    same = x, y, z, bits & -bits, tf32
    repeats: Any = owner.library_cache.get(_REPEATS, _NONE)
    repeat = repeats.get(same) or repeats.get(_by_value(*same))
    if repeat is None:
        return _first_matmul(a, b, out, tf32, stream_of(owner), same)
    gemm, shape, dtype, one, zero, scratch, scratch_ptr, scratch_size, ends = repeat
    if out is None:
        out = stream_of(owner).empty(shape, dtype)
        written = out._resource
    elif -ends[2] < out._ptr - left < ends[0] or -ends[2] < out._ptr - right < ends[1]:
        return _first_matmul(a, b, out, tf32, stream_of(owner), same)

    queue, result = owner.queue, out._ptr
    matmul, library, operation, of_b, of_a, of_out, algorithm = gemm.parts
    # At home also says that the memory is on the right device.
    if try_enqueue(
        queue, (first, second), (written, gemm._resource, scratch or written), matmul,
        library, operation, one, right, of_b, left, of_a, zero, result, of_out,
        result, of_out, algorithm, scratch_ptr, scratch_size,
    ):  # fmt: skip
        return out
    for name, memory in (("a", first), ("b", second), ("out", written)):
        require_reachable(memory, owner, name)
    with Work(queue, (first, second), (written, gemm._resource, scratch or written)) as raw_stream:
        gemm.call(one, left, right, zero, result, scratch_ptr, scratch_size, raw_stream)
    return out


def _by_value(x: Layout, y: Layout, z: Layout | None, alignment: int, tf32: bool) -> Hashable:
    target = z and (z.shape, z.strides, z.dtype, z.is_readonly)
    return x.shape, x.strides, x.dtype, y.shape, y.strides, y.dtype, target, alignment, tf32


def _first_matmul(
    a: Array, b: Array, out: Array | None, tf32: bool, stream: Stream, same: tuple[Any, ...]
) -> Array:
    """Check and run the product, and remember it if it took a single call."""
    request, _ = make_request(a, b, None, out, None, None, tf32, stream)
    product = product_for(request, stream)
    result, gemm = product.run(request, 1, 0, stream), product.gemm
    if gemm is not None and gemm.is_swapped and product.is_direct and request.a is a and request.b is b:
        repeats: dict[Hashable, tuple[Any, ...]] = stream._cached(_REPEATS, dict)
        if len(repeats) >= 2 * CACHED_PRODUCTS:
            repeats.clear()
        scratch = workspace(stream) if gemm.algorithm[1] else None
        room = (None, 0, 0) if scratch is None else (scratch._live(), scratch.ptr, scratch.nbytes)
        # No stride is negative here, so each array lies between its address and this end.
        ends = [array._layout.extent()[1] for array in (a, b, result)]
        scalars = product.scalars(request, 1, 0)
        repeat = gemm, product.shape, product.dtype, *scalars, *room, ends
        repeats[same] = repeats[_by_value(*same)] = repeat
    return result
