"""Device memory: free lists per stream and size, in front of the driver's pools."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Callable
from threading import get_ident
from typing import TYPE_CHECKING

from ..._errors import OutOfMemoryError
from ...sys import OUT, driver
from .._core._context_state import ContextState
from .._core._free import OrderedFree, free, releases_of
from .._core._process import process
from .._core._queue import Queue, StreamOwner
from .._core._release import Release, drain, submit
from .._core._resource import NOBODY, RELEASED
from ._layout import Layout
from ._span import Memory, Span

# Held memory grows only when a free list is empty. So each time that much more has come from the driver,
# each stream's lists are cut back to that much, and the driver's pool reuses the rest for any size.
# One allowance for all streams would make many busy streams empty each other's lists in turn.
_SLACK = 32 << 20
# Small blocks have a pool of their own. Among large ones they keep the gaps from merging.
_SMALL = 1 << 20


class PooledMemory(Memory):
    """Memory from the allocator. Its fields are set by its maker: an `__init__` would cost 0.1 us."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __init__(self) -> None: ...
    else:
        __init__ = object.__init__

    def __del__(self) -> None:
        try:
            self.free_list.append(self.handle)  # type: ignore[union-attr]
        except AttributeError:
            self._free()
        self.home = RELEASED

    def _free(self) -> None:
        if self.pending_release():
            super().__del__()
        elif hasattr(self, "free_list") and self.handle:
            free(self.owner.queue.context, [self.handle], self.users())
        self.readers = NOBODY

    def is_reachable_from(self, queue: Queue) -> bool:
        return super().is_reachable_from(queue) or self.owner.queue.context.ordinal in queue.context.peers

    def note_export(self, consumer: Queue | None) -> None:
        self.free_list = None
        if self.handle and not self.pending_release():
            self.release_by(*releases_of(self.owner.queue.context, [self.handle], ()))
        super().note_export(consumer)


atexit.register(delattr, PooledMemory, "__del__")


def size_class(nbytes: int) -> int:
    """`nbytes`, rounded up by at most 1/16 or 511 bytes, so that near sizes share a free list."""
    step = 1 << min(max(9, nbytes.bit_length() - 5), 21)
    return -(-nbytes // step) * step


def allocate(owner: StreamOwner, layout: Layout) -> Span:
    """Uninitialised memory for a contiguous layout, ready for work on `owner`'s stream."""
    process.require_cuda()
    queue = owner.queue
    if queue.is_foreign and layout.nbytes and queue.holder != get_ident():
        with queue.locked():
            queue.require_no_foreign_capture("allocating memory")
    size = size_class(layout.nbytes)
    blocks = queue.free_lists.setdefault(size, []) if size else None
    try:
        address = 0 if blocks is None else blocks.pop()
    except IndexError:
        address = _from_driver(queue, size)
    memory = PooledMemory()
    memory.handle, memory.owner, memory.home, memory.readers = address, owner, queue, NOBODY
    memory.free_list = blocks
    return Span(memory, address, layout)


def allocate_from_pool(owner: StreamOwner, layout: Layout, pool: int, keep: object) -> Span:
    """The same from a given pool, with no free list. `keep` outlives the allocation."""
    queue = owner.queue
    if not layout.nbytes:
        return allocate(owner, layout)
    address = with_room(queue.context, layout.nbytes, lambda: _ask_pool(queue, layout.nbytes, pool))
    memory = Memory(owner, OrderedFree(queue.context.primary, [address], keep=keep))
    memory.home = queue
    return Span(memory, address, layout)


def device_pools(context: ContextState) -> list[int]:
    """The allocator's pools, for small and for large blocks. There are none on a GPU without pools."""
    primary = context.primary
    with primary.lock:
        pools: list[int] = primary.lazy.setdefault("pools", [])
        while len(pools) < 2 and primary.attribute("MEMORY_POOLS_SUPPORTED"):
            # Not the device's default pool, whose settings belong to the application.
            pools.append(create_pool(primary))
    return pools


def create_pool(context: ContextState) -> int:
    """A pool that keeps freed memory until it is trimmed."""
    properties = driver.new("CUmemPoolProps")
    properties.allocType = driver.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = context.ordinal
    with context:
        pool: int = driver.checked.cuMemPoolCreate(OUT, properties)
        try:
            threshold = driver.new("unsigned long long", 2**64 - 1)
            driver.checked.cuMemPoolSetAttribute(pool, driver.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold)
        except BaseException:
            submit(Release(context, driver.checked.cuMemPoolDestroy, pool))
            raise
    return pool


def with_room(context: ContextState, nbytes: int, request: Callable[[], int]) -> int:
    """`request()`, asked again with the caches emptied if memory runs out."""
    if nbytes >= 1 << 62:
        raise OutOfMemoryError(f"no GPU can hold {nbytes:,} bytes", 2, "CUDA_ERROR_OUT_OF_MEMORY")
    try:
        return request()
    except OutOfMemoryError:
        gc.collect()
        trim(context)
    try:
        return request()
    except OutOfMemoryError as error:
        with context:
            available, total = driver.checked.cuMemGetInfo(OUT, OUT)
        raise OutOfMemoryError(
            f"cannot allocate {nbytes:,} bytes, even with the caches emptied: device {context.ordinal} has "
            f"{available:,} of {total:,} bytes free",
            error.code,
            error.name,
            error.function,
        ) from None


def trim(context: ContextState) -> None:
    """Wait for the device's streams, and give all cached memory back to the system."""
    primary = context.primary
    if finish_frees(primary):
        with primary.lock, primary:
            for pool in (*primary.lazy.get("pools", ()), *primary.pools):
                driver.checked.cuMemPoolTrimTo(pool, 0)


def finish_frees(primary: ContextState) -> bool:
    """Wait until all dropped memory is back in its pool. False during a capture, which forbids that."""
    queues = primary.all_queues()
    for queue in queues:
        queue.flush_free_lists()
    if process.captures:
        return False
    for queue in queues:
        queue.attempt(lambda stream: stream and driver.checked.cuStreamSynchronize(stream))
        queue.try_let_go()
    drain("always")
    with primary:
        if "free stream" in primary.lazy:
            driver.checked.cuStreamSynchronize(primary.lazy["free stream"])
    return True


def _from_driver(queue: Queue, size: int) -> int:
    primary = queue.context.primary
    pools = device_pools(primary)
    grown = primary.lazy["grown"] = primary.lazy.get("grown", 0) + size
    if grown > _SLACK:
        primary.lazy["grown"] = 0
        for other in primary.all_queues():
            other.flush_free_lists(_SLACK)
        drain("if idle")
    if not pools:
        drain("always")
        return with_room(primary, size, lambda: _ask_driver(primary, size))
    return with_room(primary, size, lambda: _ask_pool(queue, size, pools[size > _SMALL]))


def _ask_driver(context: ContextState, size: int) -> int:
    with context:
        return int(driver.checked.cuMemAlloc(OUT, size))


def _ask_pool(queue: Queue, size: int, pool: int) -> int:
    if queue.holder == get_ident():  # Inside an `enqueue` block, which has the lock already.
        with queue.context:
            return int(driver.checked.cuMemAllocFromPoolAsync(OUT, size, pool, queue.handle))
    with queue.locked() as stream:
        queue.require_no_foreign_capture("allocating memory")
        return int(driver.checked.cuMemAllocFromPoolAsync(OUT, size, pool, stream))
