"""Copies between spans of any layout."""

from __future__ import annotations

import functools

import numpy as np

from ...sys import driver
from .._allocation._allocator import PooledMemory, allocate
from .._allocation._dtypes import field_ranges
from .._allocation._layout import Layout
from .._allocation._span import Span
from .._core._context_state import ContextState
from .._core._foreign_graphs import enter_foreign_graph
from .._core._stream_owner import StreamOwner
from .._core._work import Work
from ._ptx import Call, builtin_call, enqueue_call
from ._strided import Axis, Plan, plan_copy, rows, widest_word

# The copy engines move short rows far more slowly than a kernel does, and long ones at about half the speed
# of the GPU's own memory.
_MIN_ENGINE_ROW, _MAX_PITCH, _LARGE = 256, 2**31 - 1, 16 << 20


def copy(target: Span, source: Span, owner: StreamOwner, *, wait: bool = False) -> None:
    """Queue a copy between spans of one shape and dtype, and with `wait`, see it finish."""
    queue = owner.queue
    if target.layout.hides_fields:
        _copy_fields(target, source, owner, wait)
        return
    if not (target.memory.is_reachable_from(queue) and source.memory.is_reachable_from(queue)):
        _copy_between_devices(target, source, owner, wait)
        return
    are_apart = (
        type(target.memory) is type(source.memory) is PooledMemory and target.memory is not source.memory
    )
    if not are_apart and target.overlaps(source):
        source = as_scratch(dense_copy(source, owner))
    reads, writes = (source.memory,), (target.memory,)
    call = _call(queue.context, target, source) if target.layout.size else None
    if call is not None and not wait:
        enqueue_call(queue, reads, writes, call)
        return
    on_host = "a copy of host memory without wait=False" if wait else None
    with Work(queue, reads, writes, on_host=on_host, wait=wait) as stream:
        if call is not None:
            function, before, after, _ = call
            function(*before, stream, *after)


def dense_copy(source: Span, owner: StreamOwner, *, wait: bool = False) -> Span:
    target = allocate(owner, source.layout.dense())
    copy(target, source, owner, wait=wait)
    return target


def as_scratch(span: Span) -> Span:
    """For new memory that the user never sees, and so cannot keep for another library's graph."""
    enter_foreign_graph(span.memory.owner.queue, None, span.memory)
    return span


def _copy_fields(target: Span, source: Span, owner: StreamOwner, wait: bool) -> None:
    """Copy each run of bytes that is not padding."""
    if target.overlaps(source):
        source = as_scratch(dense_copy(source, owner))
    for start, size in field_ranges(target.layout.dtype):
        to, origin = (
            Span(memory, ptr + start, Layout(layout.shape, np.dtype((np.void, size)), layout.strides))
            for memory, ptr, layout in (target, source)
        )
        copy(to, origin, owner, wait=wait)


def _copy_between_devices(target: Span, source: Span, owner: StreamOwner, wait: bool) -> None:
    queue = owner.queue
    if not (target.memory.is_reachable_from(queue) or source.memory.is_reachable_from(queue)):
        raise ValueError(f"the stream is on device {queue.context.ordinal}, where neither array is")
    if not source.layout.is_contiguous or source.memory.kind != "device":
        source = dense_copy(source, owner if source.memory.is_reachable_from(queue) else source.memory.owner)
    landing = target
    target_owner = owner if target.memory.is_reachable_from(queue) else target.memory.owner
    if not target.layout.is_contiguous or target.memory.kind != "device":
        landing = allocate(target_owner, Layout(target.layout.shape, target.layout.dtype))
    to, origin = (span.memory.owner.queue.context.primary.handle for span in (landing, source))
    with Work(
        queue, (source.memory,), (landing.memory,), on_host="a copy between devices", wait=wait
    ) as stream:
        if target.layout.size:
            driver.checked.cuMemcpyPeerAsync(
                landing.ptr, to, source.ptr, origin, target.layout.nbytes, stream
            )
    if landing is not target:
        copy(target, landing, target_owner, wait=wait)


def _call(context: ContextState, target: Span, source: Span) -> Call:
    layout, calls = target.layout, driver.checked
    if layout.is_contiguous and source.layout.is_contiguous:
        return calls.cuMemcpyAsync, (target.ptr, source.ptr, layout.nbytes), (), None
    is_local = target.memory.kind == source.memory.kind == "device"
    plan = _plan(layout, source.layout, (target.ptr | source.ptr) % 16, is_local)
    if isinstance(plan, Plan):
        arguments = [target.ptr, source.ptr, *plan.arguments]
        return builtin_call(context, plan.kernel, plan.grid, plan.block, arguments)
    row, axes = plan
    if not axes:
        return calls.cuMemcpyAsync, (target.ptr, source.ptr, row), (), None
    block = driver.new("CUDA_MEMCPY2D")
    block.dstMemoryType = block.srcMemoryType = driver.CU_MEMORYTYPE_UNIFIED
    block.dstDevice, block.srcDevice, block.WidthInBytes = target.ptr, source.ptr, row
    block.Height, block.dstPitch, block.srcPitch = axes[0]
    return calls.cuMemcpy2DAsync, (block,), (), None


@functools.lru_cache(256)
def _plan(target: Layout, source: Layout, misalignment: int, is_local: bool) -> Plan | tuple[int, list[Axis]]:
    """A kernel's launch, or the rows if they suit the copy engines."""
    row, axes = rows(target.dtype.itemsize, target.shape, target.strides, source.strides)
    word = widest_word(row, axes, misalignment)
    is_block = len(axes) == 1 and all(_MIN_ENGINE_ROW <= row <= pitch <= _MAX_PITCH for pitch in axes[0][1:])
    if not axes or (is_block and not (is_local and word >= 4 and target.nbytes >= _LARGE)):
        return row, axes
    return plan_copy(row, axes, word)
