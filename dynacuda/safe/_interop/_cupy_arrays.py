"""CuPy's arrays. Its pool reuses memory in the order of the stream on which that was allocated."""

from __future__ import annotations

import sys
from typing import Any

from .._allocation._dtypes import as_dtype
from .._allocation._span import Span
from .._core._context_state import primary_context, started_primary
from .._core._held_arrays import Hold
from .._core._queue import Queue
from . import _exported
from ._foreign_memory import ForeignMemory, checked_layout, require_usable_context
from ._foreign_streams import cupy_stream


class CupyMemory(ForeignMemory):
    __slots__ = ()

    def prepare(self) -> Hold | None:
        assert self.hold is not None
        return hold_for(self.hold[1], cupy_stream(self.owner.queue.context).queue)


def span_of(array: Any) -> Span:
    data = array.data
    ordinal, ptr, block = data.device_id, data.ptr, data.mem
    dtype = array.dtype if array.dtype.isbuiltin == 1 else as_dtype(array.dtype)
    layout = checked_layout(array, ptr, array.shape, dtype, array.strides)
    context = started_primary(ordinal) or primary_context(ordinal)
    origin = None
    if type(block) is not sys.modules["cupy"].cuda.memory.PooledMemory:
        origin = _exported.memory_at(ptr)
        require_usable_context(array, ptr, context)
    return Span(CupyMemory(context, cupy_stream, (id(block), block, block.size), origin, True), ptr, layout)


def hold_for(block: Any, queue: Queue) -> Hold | None:
    """What a use of an array's `data.mem` needs held, if CuPy's current stream `queue` follows that use."""
    return id(block), block, block.size
