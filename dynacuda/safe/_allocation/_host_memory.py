"""Pinned and managed memory."""

from __future__ import annotations

from ..._errors import OutOfMemoryError
from ...sys import OUT, driver
from .._core._context_state import ContextState
from .._core._release import Release
from ._direct import acquire
from ._layout import Layout
from ._span import Memory, Span


class PinnedMemory(Memory):
    __slots__ = ()
    kind = "pinned"


class ManagedMemory(Memory):
    __slots__ = ()
    kind = "managed"


def allocate_pinned(context: ContextState, layout: Layout, *, write_combined: bool = False) -> Span:
    context.require("pinned memory", attribute="UNIFIED_ADDRESSING")
    owner, size = context.default_owner(), max(layout.nbytes, 1)
    flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
    if write_combined:
        # Without this attribute, kernels would know such memory by another address.
        context.require("write-combined memory", attribute="CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM")
        flags |= driver.CU_MEMHOSTALLOC_WRITECOMBINED
    memory = PinnedMemory(owner, Release(context, driver.checked.cuMemFreeHost, blocks=True))
    try:
        acquire(memory, size, driver.checked.cuMemHostAlloc, OUT, size, flags)
    except OutOfMemoryError as error:
        raise cannot_lock(size, error) from None
    return Span(memory, memory.handle, layout)


def allocate_managed(context: ContextState, layout: Layout) -> Span:
    context.require("managed memory", attribute="MANAGED_MEMORY")
    owner, size = context.default_owner(), max(layout.nbytes, 1)
    flags = driver.CU_MEM_ATTACH_GLOBAL
    memory = ManagedMemory(owner, Release(context, driver.checked.cuMemFree, blocks=True))
    acquire(memory, size, driver.checked.cuMemAllocManaged, OUT, size, flags)
    return Span(memory, memory.handle, layout)


def cannot_lock(size: int, error: OutOfMemoryError) -> OutOfMemoryError:
    message = f"the host has too little free memory to pin {size:,} bytes"
    return OutOfMemoryError(message, error.code, error.name, error.function)
