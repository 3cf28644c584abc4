"""Lending an array's memory to other libraries."""

from __future__ import annotations

from collections.abc import Iterable
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...sys import driver
from .._allocation._dtypes import DType
from .._allocation._layout import Layout
from .._allocation._span import Memory, Span
from .._core._context_state import ContextState, primary_context, started_primary
from .._core._process import callback_threads
from .._core._queue import LEGACY, Queue
from .._core._stream_owner import StreamOwner
from .._core._work import Work, claim, is_captured_elsewhere
from . import _dlpack, _exported, _foreign_streams


class HostView:
    """The base of a NumPy array that shows other memory, which `keep` keeps alive."""

    def __init__(self, keep: object, ptr: int, layout: Layout) -> None:
        self.keep = keep
        self.__array_interface__ = {
            "version": 3,
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.dtype.itemsize}",
            "data": (ptr or 1, layout.is_readonly),  # An empty array may have no address.
        }


def host_view(keep: object, ptr: int, layout: Layout) -> NDArray[Any]:
    return np.asarray(HostView(keep, ptr, layout)).view(layout.dtype)


def settle(span: Span, operation: str) -> None:
    """Wait on the host until no queued work uses `span`."""
    queue = span.memory.own_stream().queue
    with Work(queue, (), (span.memory,), on_host=operation, wait=True):
        pass
    if span.memory.kind == "managed" and not queue.context.attribute("CONCURRENT_MANAGED_ACCESS"):
        # There, as on Windows, touching managed memory while any kernel runs kills the process.
        with queue.context.device_wide(operation):
            driver.checked.cuCtxSynchronize()


def dlpack_device(memory: Memory) -> tuple[int, int]:
    if memory.kind == "pinned":
        return _dlpack.CUDA_HOST, 0
    return _dlpack.CUDA, memory.owner.queue.context.ordinal


def is_visible_from(span: Span, device: tuple[int, int]) -> bool:
    """Whether a consumer on that DLPack device can use the memory where it lies."""
    (kind, ordinal), memory = device, span.memory
    if memory.kind == "pinned":
        return kind in (_dlpack.CPU, _dlpack.CUDA_HOST, _dlpack.CUDA)
    if memory.kind == "managed" and kind == _dlpack.CPU:
        return True
    kinds = (_dlpack.CUDA, _dlpack.CUDA_MANAGED) if memory.kind == "managed" else (_dlpack.CUDA,)
    return kind in kinds and ordinal == memory.owner.queue.context.ordinal


def to_dlpack(
    span: Span, device: tuple[int, int], stream: int | None, is_versioned: bool, is_copy: bool
) -> object:
    """A capsule for a consumer on `device`, from which the memory is visible."""
    memory, ptr, layout = span
    capsule = _dlpack.give(memory, ptr, layout, device, is_versioned, is_copy)
    _exported.note(span)
    kind, ordinal = device
    if kind != _dlpack.CUDA and (kind != _dlpack.CUDA_MANAGED or stream is None):
        settle(span, f"exporting {memory.kind} memory to the host")
        memory.note_export(None)
    elif stream == -1:  # The consumer asks for no ordering.
        memory.note_export(None)
    else:
        _hand_over(memory, started_primary(ordinal) or primary_context(ordinal), index(stream or LEGACY))
    return capsule


def _hand_over(memory: Memory, context: ContextState, stream: int) -> None:
    """Make a consumer's stream wait for the memory's uses, and if it can be followed, later uses for it."""
    if (consumer := _foreign_streams.consumer_stream(context, stream)) is None:
        own = memory.own_stream().queue
        with Work(own, (), (memory,), on_host="exporting an array to an unknown stream"):
            own.lead(context, stream)
            memory.note_export(None)
        return
    queue, usage = consumer.queue, memory.usage
    if usage.home is queue and queue in usage.consumers and queue.fast_key is not None:
        return  # As after an earlier export.
    if not (callback_threads or queue.is_held_here()):
        for is_taken in queue.trying:  # A `Work` would cost more than all the rest of an export.
            if is_taken:
                try:
                    if queue.fast_key is not None and claim(queue, (), (memory,)):
                        memory.note_export(queue)
                        return
                finally:
                    queue.lock.release()
            break
    with Work(queue, (), (memory,)):
        memory.note_export(queue)


def _borrowers(lender: Queue, owners: Iterable[StreamOwner]) -> list[Queue]:
    return [
        owner.queue
        for owner in owners
        if owner.queue is not lender and owner.queue.member is None
        if not is_captured_elsewhere(owner.queue)
    ]


def to_interface(span: Span) -> dict[str, Any]:
    """Some consumers ignore the stream that this names, so the streams that they work on wait too."""
    memory, ptr, layout = span
    _require_describable(layout.dtype)
    _exported.note(span)
    queue = memory.own_stream().queue
    owners = _foreign_streams.likely_consumers(queue.context.primary)
    with Work(queue, (), (memory,)) as stream:
        memory.note_export(None)
        if queue.member is None and not is_captured_elsewhere(queue):
            borrowers = _borrowers(queue, owners)
            for borrower in borrowers:
                queue.lead(borrower.context, borrower.handle or LEGACY)
            if borrowers and memory.usage.home is queue:
                memory.usage.lend(borrowers)
    return {
        "version": 3,
        "shape": layout.shape,
        "strides": None if layout.is_contiguous else layout.strides,
        "typestr": layout.dtype.str,
        "descr": layout.dtype.descr,
        "data": (ptr if layout.size else 0, layout.is_readonly),
        "stream": stream,
    }


def _require_describable(dtype: DType) -> None:
    for name in dtype.names or ():
        _require_describable(dtype[name].base)
    if dtype.isbuiltin == 2:  # Defined outside NumPy, so that its `typestr` would say raw bytes.
        raise TypeError(
            f"__cuda_array_interface__ has no type for {dtype}; use the consumer's from_dlpack(), "
            "or export a view as integers"
        )
