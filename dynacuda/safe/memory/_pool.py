"""Pools of the user's own, and how much memory a pool holds."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from numpy.typing import DTypeLike

from ..._public_names import public
from ...sys import driver
from .._allocation import _allocator
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout, ShapeLike, as_shape
from .._allocation._out_of_memory import finish_frees
from .._core._context_state import ContextState
from .._core._handle import Handle
from .._core._release import drain
from .._core._resource import Resource
from .._interop._stream_choice import StreamLike, as_owner
from .._launch import _geometry
from .._objects._array import Array, array_of
from .._objects._device import Device
from .._wrapping._direct_memory import context_of


@public(".safe.memory")
class Statistics(NamedTuple):
    """The bytes that a pool has `reserved` on the device. Part is `in_use`, and the rest `cached`."""

    in_use: int
    cached: int
    reserved: int


class Pool(Handle):
    """Device memory that is kept, counted and trimmed apart from the streams' own."""

    __slots__ = ("_context",)
    _resource: Resource | None

    def __init__(self, *, device: Device | None = None) -> None:
        self._context = context = context_of(device)
        context.require("a memory pool", attribute="MEMORY_POOLS_SUPPORTED")
        drain("if idle")
        self._resource = pool = _allocator.create_pool(context)
        with context.lock:
            context.user_pools = [*filter(lambda known: known(), context.user_pools), weakref.ref(pool)]

    @property
    def device(self) -> Device:
        """The device that holds its memory."""
        return Device(self._context.ordinal)

    def empty(self, shape: ShapeLike, dtype: DTypeLike, *, stream: StreamLike | None = None) -> Array:
        """A new, uninitialised array of `stream`, which is by default the device's default stream."""
        pool, context = self._live(), self._context
        layout = Layout(as_shape(shape), as_dtype(dtype))
        owner = context.default_owner() if stream is None else as_owner(stream)
        if (ordinal := owner.queue.context.ordinal) != context.ordinal:
            raise ValueError(
                f"the pool is on device {context.ordinal}, but the stream is on device {ordinal}"
            )
        return array_of(_allocator.allocate_from_pool(owner, layout, pool))

    def statistics(self) -> Statistics:
        """How much memory it holds."""
        pool = self._live()
        return _measure(self._context, pool.handle)

    def trim(self, *, keep_bytes: int = 0) -> None:
        """Wait for the device's streams, and give cached memory back until `keep_bytes` are reserved."""
        pool, keep = self._live(), _geometry.count(keep_bytes, "keep_bytes")
        finish_frees(self._context)
        with self._context.current():
            driver.checked.cuMemPoolTrimTo(pool.handle, keep)


def statistics(*, device: Device | None = None) -> Statistics:
    """How much memory the device's own allocator holds, which serves `stream.empty` and the like."""
    context = context_of(device)
    context.require("counting memory", attribute="MEMORY_POOLS_SUPPORTED")
    pools = [_measure(context, pool) for pool in _allocator.device_pools(context)]
    used, _, reserved = map(sum, zip(*pools, strict=True))
    # To the driver, what lies in the streams' free lists is in use.
    in_use = max(used - sum(queue.free_lists.nbytes() for queue in context.all_queues()), 0)
    return Statistics(in_use, reserved - in_use, reserved)


def _measure(context: ContextState, pool: int) -> Statistics:
    drain("never")
    used, reserved = driver.new("unsigned long long"), driver.new("unsigned long long")
    with context.current():
        driver.checked.cuMemPoolGetAttribute(pool, driver.CU_MEMPOOL_ATTR_USED_MEM_CURRENT, used)
        driver.checked.cuMemPoolGetAttribute(pool, driver.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, reserved)
    return Statistics(used[0], reserved[0] - used[0], reserved[0])
