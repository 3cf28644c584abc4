"""CuPy's arrays. Its pool reuses memory in the order of the stream on which that was allocated."""

from __future__ import annotations

import functools
import gc
from typing import Any
from weakref import ref

from .._allocation._dtypes import as_dtype
from .._allocation._span import Span
from .._core._context_state import primary_context, started_primary
from .._core._frameworks import imported
from .._core._held_arrays import Hold
from .._core._queue import LEGACY, Queue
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
    if type(block) is not imported("cupy").cuda.memory.PooledMemory:
        origin = _exported.memory_at(ptr)
        require_usable_context(array, ptr, context)
    return Span(CupyMemory(context, cupy_stream, (id(block), block, block.size), origin, True), ptr, layout)


def hold_for(block: Any, queue: Queue) -> Hold | None:
    """What a use of an array's `data.mem` needs held, if CuPy's current stream `queue` follows that use."""
    pool = getattr(block, "pool", None)
    arenas = _arenas(pool) if type(pool) is ref and pool() is not None else {}
    own = 0 if queue.handle == LEGACY else queue.handle
    if own in arenas and (len(arenas) == 1 or _live_streams(arenas) == [own]):
        queue.cupy_pool = pool, arenas, own
        return None  # It was allocated on this stream, as everything in its pool was.
    return id(block), block, block.size


@functools.lru_cache(16)
def _arenas(pool: Any) -> dict[int, Any]:
    """A weakly referenced pool's free lists, by stream. It is empty if they cannot be found.

    CuPy does not say on which stream a block was allocated, and shows this table only to the collector.
    """
    for table in gc.get_referents(pool()):
        if type(table) is dict:
            values = [value() if type(value) is ref else value for value in list(table.values())[:64]]
            if "_Arena" in [type(value).__name__ for value in values]:
                return table
    return {}


def _live_streams(arenas: dict[int, Any]) -> list[int]:
    return [stream for stream, arena in list(arenas.items()) if type(arena) is not ref or arena() is not None]
