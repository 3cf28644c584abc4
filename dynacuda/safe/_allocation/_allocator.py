"""Device memory: free lists per stream and size, in front of the driver's pools."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from sys import getrefcount
from typing import TYPE_CHECKING, Any
from weakref import ref

from ...sys import OUT, driver
from ...sys._settings._config import wants_exact_allocations
from .._core._context_state import ContextState
from .._core._free_lists import UNSHARED, Block, FreeList
from .._core._interrupts import is_interrupt
from .._core._process import process
from .._core._queue import Queue
from .._core._release import drain
from .._core._resource import TOKENS, Resource, own
from .._core._stream_owner import StreamOwner
from .._core._work import enqueue, is_captured_elsewhere
from ._layout import Layout
from ._out_of_memory import explained
from ._span import Memory, Span

if TYPE_CHECKING:
    from .._core._capture import Capture, Member

# Held memory grows only when a free list is empty. So each time that much more has come from the driver,
# each stream's lists are cut back to that much, and the driver's pool reuses the rest for any size.
# One allowance for all streams would make many busy streams empty each other's lists in turn.
_SLACK = 32 << 20
# Small blocks have a pool of their own. Among large ones they keep the gaps from merging.
_SMALL = 1 << 20
# compute-sanitizer knows only the sizes that the driver was asked for.
_IS_EXACT = wants_exact_allocations()


class PooledMemory(Memory):
    """Memory from the allocator. Its fields are set by its maker: an `__init__` would cost 0.1 us."""

    __slots__ = ("__del__",)
    __del__: Callable[[], object]

    if TYPE_CHECKING:

        def __init__(self) -> None: ...
    else:
        __init__ = object.__init__

    def is_reachable_from(self, queue: Queue) -> bool:
        return super().is_reachable_from(queue) or self.owner.queue.context.ordinal in queue.context.peers


class Temporary(PooledMemory):
    """Memory that was allocated in a capture. The graph keeps `backing`, so the capture sees this one die."""

    __slots__ = ("backing", "reused_at")
    backing: Resource
    reused_at: tuple[Resource, int] | None
    """If earlier work in the capture had the same memory: the graph, and the first step that has not."""

    def lasting(self) -> Resource:
        return self.backing


def size_class(nbytes: int) -> int:
    """`nbytes`, rounded up by at most 1/16 or 511 bytes, so that near sizes share a free list."""
    step = 1 if _IS_EXACT else 1 << min(max(9, nbytes.bit_length() - 5), 21)
    return -(-nbytes // step) * step


def allocate(owner: StreamOwner, layout: Layout, *, outside: bool = False) -> Span:
    """Uninitialised memory for a contiguous layout, ready for work on `owner`'s stream.

    Memory that work `outside` a capture will fill is never one of that capture's temporaries.
    """
    process.require_cuda()
    queue, size = owner.queue, size_class(layout.nbytes)
    if queue.is_foreign and size and is_captured_elsewhere(queue):
        with queue.context.current():
            queue.require_no_foreign_capture("allocating memory")
    member = queue.member
    memory = _take(owner, size) if member is None or outside or not size else _temporary(member, size)
    return Span(memory, memory.handle, layout)


def reuse(owner: StreamOwner, free_list: FreeList) -> PooledMemory | None:
    """A block from the list, or `IndexError`. `Stream.empty` has this inline."""
    memory = PooledMemory()
    for block in free_list.popping:
        memory.__del__ = block.give_back
        if getrefcount(block.token) != UNSHARED:
            block.leave_free_list()
            break
        memory.token, memory.usage, memory.handle, memory.owner = block.token, block, block.address, owner
        return memory
    return None


def allocate_from_pool(owner: StreamOwner, layout: Layout, pool: Resource) -> Span:
    """The same from a given pool, with no free list."""
    if not layout.nbytes:
        return allocate(owner, layout)
    memory = Memory(owner, Block(owner.queue, is_pooled=True, keep=pool))
    _ask_pool(memory, layout.nbytes, pool.handle)
    return Span(memory, memory.handle, layout)


def device_pools(context: ContextState) -> list[int]:
    """The allocator's pools, for small and for large blocks. There are none on a GPU without pools."""
    primary = context.primary
    if not primary.allocator_pools and primary.attribute("MEMORY_POOLS_SUPPORTED"):
        # Not the device's default pool, whose settings belong to the application.
        made = [create_pool(primary), create_pool(primary)]
        with primary.lock:
            primary.allocator_pools = primary.allocator_pools or made
    return [pool.handle for pool in primary.allocator_pools]


def create_pool(context: ContextState) -> Resource:
    """A pool that keeps freed memory until it is trimmed."""
    properties, calls = driver.new("CUmemPoolProps"), driver.checked
    properties.allocType = driver.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = context.ordinal
    threshold = driver.new("unsigned long long", 2**64 - 1)
    with context.current():
        pool = own(context, calls.cuMemPoolDestroy, blocks=True).create(
            calls.cuMemPoolCreate, OUT, properties
        )
        calls.cuMemPoolSetAttribute(pool.handle, driver.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold)
    return pool


def _take(owner: StreamOwner, size: int) -> PooledMemory:
    queue = owner.queue
    free_list = queue.free_lists[size]
    try:
        while True:
            if not free_list:
                break
            if reused := reuse(owner, free_list):
                return reused
    except IndexError as error:  # Another thread took the last.
        if is_interrupt(error):
            raise
    primary = queue.context.primary
    pools = device_pools(primary)
    primary.growth += size
    if primary.growth > _SLACK:
        primary.growth = 0
        for other in primary.all_queues():
            other.free_lists.flush(_SLACK)
        drain("if idle")
    memory, block = PooledMemory(), Block(queue, is_pooled=bool(pools))
    Memory.__init__(memory, owner, block)
    if not size:
        return memory
    if pools:
        _ask_pool(memory, size, pools[size > _SMALL])
    else:
        drain("always")
        with primary.current():
            explained(primary, size, lambda: memory.create(driver.checked.cuMemAlloc, OUT, size))
    give_back: partial[Any] = partial(free_list.append, block)
    block.address = memory.handle
    block.token, block.give_back, memory.__del__ = memory.token, give_back, give_back
    return memory


def _ask_pool(memory: Memory, size: int, pool: int) -> None:
    queue, calls = memory.owner.queue, driver.checked
    context = queue.context
    # Inside an `enqueue` block this thread has the lock already.
    with context.current() if queue.is_held_here() else queue.locked():
        if queue.is_foreign:
            queue.require_no_foreign_capture("allocating memory")
        is_taken = queue.is_exposed and queue.is_captured_elsewhere()
        stream = context.housekeeping_stream() if is_taken else queue.handle
        explained(
            context, size, lambda: memory.create(calls.cuMemAllocFromPoolAsync, OUT, size, pool, stream)
        )
        if is_taken:  # As from a free list, the memory must come from outside that capture.
            calls.cuStreamSynchronize(stream)


def _temporary(member: Member, size: int) -> Temporary:
    capture, memory = member.capture, Temporary()
    spares = member.spares.setdefault(size, {})
    backing = _spare(capture, spares)
    memory.reused_at = None if backing is None else (capture.graph, len(capture.steps))
    memory.backing = backing = backing or _take(member.base, size)
    memory.usage, memory.handle, memory.owner = backing.usage, backing.handle, member.base
    memory.token = TOKENS + 0
    capture.watches[backing] = ref(memory.token, partial(spares.__setitem__, backing))
    if memory.reused_at:
        capture.unwritten[backing.usage] = partial(_keep_contents, member, ref(memory), size)
    return memory


def _keep_contents(member: Member, temporary: Callable[[], Temporary | None], size: int) -> None:
    """Each launch first saves the array, and the graph puts it back here, after the earlier temporaries."""
    if (memory := temporary()) is not None:
        saved = _take(member.base, size)
        enqueue(
            member.base.queue,
            (saved,),
            (memory,),
            driver.checked.cuMemcpyAsync,
            memory.handle,
            saved.handle,
            size,
        )
        member.capture.saves.append((saved, memory.backing, size))
        member.capture.written_first.discard(memory.usage)


def _spare(capture: Capture, spares: dict[Resource, object]) -> Resource | None:
    """A dropped temporary whose contents neither a later launch of the graph nor another library needs."""
    for backing in reversed(list(spares)):
        usage = backing.usage
        is_ours = spares.pop(backing, None) is not None and not (usage.is_lent or usage.consumers)
        if is_ours and usage in capture.written_first:
            return backing
    return None
