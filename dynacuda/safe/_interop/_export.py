"""Lending an array's memory to other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...sys import driver
from .._allocation._layout import Layout
from .._allocation._span import Span
from .._core._queue import LEGACY
from .._core._work import Work
from . import _dlpack, _foreign_streams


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


def dlpack_device(span: Span) -> tuple[int, int]:
    if span.memory.kind == "pinned":
        return _dlpack.CUDA_HOST, 0
    return _dlpack.CUDA, span.memory.owner.queue.context.ordinal


def to_dlpack(span: Span, stream: int | None, *, versioned: bool) -> object:
    capsule = _dlpack.give(span, dlpack_device(span), versioned=versioned)
    memory = span.memory
    own = memory.own_stream().queue
    context = own.context.primary
    if memory.kind == "pinned":
        settle(span, "exporting pinned memory")
        memory.note_export(None)
    elif stream == -1:  # The consumer asks for no ordering.
        memory.note_export(None)
    elif consumer := _foreign_streams.consumer_stream(context, stream or LEGACY):
        with Work(consumer.queue, (), (memory,)):
            memory.note_export(consumer.queue)
    else:
        with Work(own, (), (memory,), on_host="exporting an array to an unknown stream"):
            own.lead(context, stream or LEGACY)
            memory.note_export(None)
    return capsule


def to_interface(span: Span) -> dict[str, Any]:
    layout = span.layout
    with Work(span.memory.own_stream().queue, (), (span.memory,)) as stream:
        span.memory.note_export(None)
    return {
        "version": 3,
        "shape": layout.shape,
        "strides": None if layout.is_contiguous else layout.strides,
        "typestr": layout.dtype.str,
        "descr": layout.dtype.descr,
        "data": (span.ptr if layout.size else 0, layout.is_readonly),
        "stream": stream,
    }
