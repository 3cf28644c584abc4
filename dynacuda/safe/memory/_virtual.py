"""Address ranges, and the physical memory that is mapped into them."""

from __future__ import annotations

import operator
from itertools import starmap
from typing import Any

from numpy.typing import DTypeLike

from ..._errors import StateError
from ..._signals import WithLock
from ...sys import OUT, driver
from .._allocation._direct import acquire
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout, ShapeLike, as_shape
from .._allocation._span import Memory, Span
from .._core._context_state import ContextState
from .._core._handle import Handle
from .._core._release import Release
from .._core._resource import Resource, own
from .._objects._array import Array, array_of
from .._objects._device import Device
from .._wrapping._direct_memory import context_of


class VirtualMemory(Memory):
    """A range of at least `nbytes` addresses, which is backed from its start, a chunk at a time."""

    __slots__ = ("capacity", "addresses", "mappings", "mapped", "usable", "granularity", "properties")

    def __init__(self, context: ContextState, nbytes: int, handle_types: int = 0) -> None:
        context.require("virtual memory", attribute="VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED")
        owner, calls = context.default_owner(), driver.checked
        self.properties = properties = driver.new("CUmemAllocationProp")
        properties.type, properties.requestedHandleTypes = driver.CU_MEM_ALLOCATION_TYPE_PINNED, handle_types
        properties.location.type, properties.location.id = driver.CU_MEM_LOCATION_TYPE_DEVICE, context.ordinal
        with context.current():
            self.granularity: int = calls.cuMemGetAllocationGranularity(
                OUT, properties, driver.CU_MEM_ALLOC_GRANULARITY_MINIMUM
            )
        self.capacity = capacity = self.rounded(max(nbytes, 1))
        self.usable = 0
        self.mappings: list[Resource] = []
        """Each unmaps a chunk, and keeps the addresses reserved until then."""
        self.mapped = 0
        self.addresses = Resource(Release(context, calls.cuMemAddressFree, more=(capacity,)))
        acquire(self.addresses, capacity, calls.cuMemAddressReserve, OUT, capacity, 0, 0, 0)
        super().__init__(
            owner, Release(context, None, self.addresses.handle, keep=[self.addresses, self.mappings])
        )

    @property
    def context(self) -> ContextState:
        return self.owner.queue.context

    def rounded(self, nbytes: int) -> int:
        return -(-nbytes // self.granularity) * self.granularity

    def new_physical(self, size: int) -> Resource:
        """New physical memory. It lasts until this resource and every mapping of it are gone."""
        calls = driver.checked
        return acquire(
            own(self.context, calls.cuMemRelease), size, calls.cuMemCreate, OUT, size, self.properties, 0
        )

    def append(self, physical: Resource, size: int) -> None:
        address, unmap, map_raw = self.handle + self.mapped, driver.checked.cuMemUnmap, driver.cuMemMap
        mapping = Resource(
            Release(self.context, None, address, more=(size,), keep=self.addresses, blocks=True)
        )
        with self.context.current():
            # A `for` is no call, so no interrupt comes between the mapping and the note of it.
            for status in starmap(map_raw, [(address, size, 0, physical.handle, 0)]):
                if status:
                    raise driver._error(status, "cuMemMap")
                mapping.usage.function = unmap
                self.mappings += [mapping]
                self.mapped += size
        self.allow_access()

    def allow_access(self) -> None:
        access: Any = driver.new("CUmemAccessDesc")
        access.location, access.flags = self.properties.location, driver.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        with self.context.current():
            driver.checked.cuMemSetAccess(self.handle + self.usable, self.mapped - self.usable, access, 1)
        self.usable = self.mapped


class GrowableMemory(Handle):
    """Device memory that grows in place, up to `max_bytes`. Only addresses are set aside at first."""

    __slots__ = ("_max_bytes", "_lock")
    _resource: VirtualMemory | None

    def __init__(self, max_bytes: int, *, device: Device | None = None) -> None:
        self._max_bytes = operator.index(max_bytes)
        if self._max_bytes <= 0:
            raise ValueError(f"max_bytes must be positive, not {max_bytes}")
        self._lock = WithLock()
        self._resource = VirtualMemory(context_of(device), self._max_bytes)

    @property
    def max_bytes(self) -> int:
        """The size of the largest array that it can give."""
        return self._max_bytes

    @property
    def nbytes(self) -> int:
        """The device memory that it takes now."""
        return int(self._live().usable)

    def array(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        """A view from the first byte, after growing as needed. Earlier contents and views stay valid."""
        memory: VirtualMemory = self._live()
        layout = Layout(as_shape(shape), as_dtype(dtype))
        if layout.nbytes > self._max_bytes:
            raise ValueError(
                f"this array needs {layout.nbytes:,} bytes, but max_bytes is {self._max_bytes:,}"
            )
        if self._lock._is_owned():  # type: ignore[attr-defined]
            raise StateError("this memory is being grown by the call that a signal handler has interrupted")
        with self._lock:
            if layout.nbytes > memory.mapped:
                size = memory.rounded(layout.nbytes) - memory.mapped
                memory.append(memory.new_physical(size), size)
            elif layout.nbytes > memory.usable:  # The last growth failed halfway.
                memory.allow_access()
        return array_of(Span(memory, memory.handle, layout))
