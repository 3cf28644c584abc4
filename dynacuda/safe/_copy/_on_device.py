"""Copies and fills between spans of any layout."""

from __future__ import annotations

import math

import numpy as np

from ...sys import driver
from .._allocation._allocator import allocate
from .._allocation._dtypes import field_ranges
from .._allocation._layout import Layout, collapse
from .._allocation._span import Span
from .._core._context_state import ContextState
from .._core._stream_owner import StreamOwner
from .._core._work import Work, enqueue
from ._ptx import launch_builtin, strided_copy

# The copy engines move short rows far more slowly than a kernel does.
_MIN_ENGINE_ROW, _MAX_PITCH = 256, 2**31 - 1


def copy(target: Span, source: Span, owner: StreamOwner, *, wait: bool = False) -> None:
    """Queue a copy between spans of one shape and dtype, and with `wait`, see it finish."""
    queue = owner.queue
    if target.layout.hides_fields:
        _copy_fields(target, source, owner, wait)
        return
    if not (target.memory.is_reachable_from(queue) and source.memory.is_reachable_from(queue)):
        _copy_between_devices(target, source, owner, wait)
        return
    if target.overlaps(source):
        source = dense_copy(source, owner)
    if target.layout.is_contiguous and source.layout.is_contiguous and target.layout.size and not wait:
        uses = (source.memory,), (target.memory,)
        enqueue(queue, *uses, driver.checked.cuMemcpyAsync, target.ptr, source.ptr, target.layout.nbytes)
        return
    on_host = "a copy of host memory without wait=False" if wait else None
    with Work(queue, (source.memory,), (target.memory,), on_host=on_host, wait=wait) as stream:
        if target.layout.size:
            _enqueue_copy(queue.context, stream, target, source)


def dense_copy(source: Span, owner: StreamOwner, *, wait: bool = False) -> Span:
    target = allocate(owner, Layout(source.layout.shape, source.layout.dtype))
    copy(target, source, owner, wait=wait)
    return target


def _copy_fields(target: Span, source: Span, owner: StreamOwner, wait: bool) -> None:
    """Copy each run of bytes that is not padding."""
    if target.overlaps(source):
        source = dense_copy(source, owner)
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


def _enqueue_copy(context: ContextState, stream: int, target: Span, source: Span) -> None:
    layout = target.layout
    if layout.is_contiguous and source.layout.is_contiguous:
        driver.checked.cuMemcpyAsync(target.ptr, source.ptr, layout.nbytes, stream)
        return
    # Axes are (length, target stride, source stride), outermost first. `row` counts adjacent bytes.
    axes = zip(layout.shape, layout.strides, source.layout.strides, strict=True)
    outer = collapse(*zip(*sorted(axes, key=lambda axis: -abs(axis[1])), strict=True))
    row = layout.dtype.itemsize
    if outer[-1][1:] == (row, row):
        row *= outer.pop()[0]
    if not outer:
        driver.checked.cuMemcpyAsync(target.ptr, source.ptr, row, stream)
    elif len(outer) == 1 and all(_MIN_ENGINE_ROW <= row <= pitch <= _MAX_PITCH for pitch in outer[0][1:]):
        rows = driver.new("CUDA_MEMCPY2D")
        rows.dstMemoryType = rows.srcMemoryType = driver.CU_MEMORYTYPE_UNIFIED
        rows.dstDevice, rows.srcDevice, rows.WidthInBytes = target.ptr, source.ptr, row
        rows.Height, rows.dstPitch, rows.srcPitch = outer[0]
        driver.checked.cuMemcpy2DAsync(rows, stream)
    else:
        word = math.gcd(16, row, target.ptr, source.ptr, *(step for axis in outer for step in axis[1:]))
        inner_first = [*([(row // word, word, word)] if row > word else []), *reversed(outer)]
        count = layout.nbytes // word
        arguments = [target.ptr, source.ptr, count, *(number for axis in inner_first for number in axis)]
        launch_builtin(context, stream, strided_copy(word, len(inner_first)), count, arguments)


def try_memset(target: Span, element: bytes, owner: StreamOwner) -> bool:
    """Fill `target` with the driver's memset, if its layout and the element's bytes allow that."""
    layout = target.layout
    if not layout.is_contiguous or layout.hides_fields:
        return False
    for width in (4, 2, 1):
        unit = (element * width)[:width]
        if (target.ptr | layout.nbytes) % width == 0 and unit * len(element) == element * width:
            memset = getattr(driver.checked, f"cuMemsetD{8 * width}Async")
            if layout.size:
                value, count = int.from_bytes(unit, "little"), layout.nbytes // width
                enqueue(owner.queue, (), (target.memory,), memset, target.ptr, value, count)
            return True
    return False
