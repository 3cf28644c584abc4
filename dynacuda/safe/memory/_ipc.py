"""Arrays that several processes use.

They travel as file descriptors, which the system counts, so either side may go first. With
`cuIpcGetMemHandle` or an interprocess event, an early free by the sender would be undefined behaviour.
"""

from __future__ import annotations

import functools
import os
import weakref
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from ..._errors import StateError, UnsupportedError
from ..._signals import WithLock, unless_interrupt
from ...sys import OUT, driver
from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import Layout, ShapeLike, as_shape
from .._allocation._span import Span
from .._core._context_state import ContextState
from .._core._handle import Handle
from .._core._interrupts import on_death
from .._core._recorded_event import RecordedEvent
from .._core._resource import own
from .._core._work import Work
from .._objects._array import Array, array_of, asarray
from .._objects._device import Device, devices
from .._wrapping._direct_memory import context_of
from ._virtual import VirtualMemory


class _Export:
    """An allocation's file descriptor, with a `name` that is the same in every process."""

    def __init__(self, fd: int, name: bytes, gpu: bytes, size: int) -> None:
        # Not at exit, when a queue's thread may still be sending it.
        on_death(self, functools.partial(os.close, fd))
        os.set_inheritable(fd, False)
        self.fd, self.name, self.gpu, self.size = fd, name, gpu, size

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _receive, (DupFd(self.fd), self.name, self.gpu, self.size)


def _receive(duplicate: Any, name: bytes, gpu: bytes, size: int) -> _Export:
    try:
        fd = duplicate.detach()
    except unless_interrupt(OSError, EOFError) as error:
        raise StateError(
            "cannot receive this shared array: its sender must still be running, "
            "and each pickle of it can be loaded only once"
        ) from error
    return _Export(fd, name, gpu, size)


class _Mapping:
    """Lives until the memory is unmapped, which is after its last work."""

    def __init__(self, memory: _SharedMemory) -> None:
        self.memory = weakref.ref(memory)


# A process maps each allocation once, because uses through two mappings would not be ordered.
_mappings: dict[bytes, weakref.ref[_Mapping]] = {}
_opening = WithLock()


class _SharedMemory(VirtualMemory):
    __slots__ = ("export",)

    def __init__(self, context: ContextState, nbytes: int) -> None:
        context.require("sharing memory", attribute="HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED")
        super().__init__(context, nbytes, driver.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)

    def publish(self, export: _Export) -> None:
        self.export = export
        for name in [name for name, known in list(_mappings.items()) if known() is None]:
            _mappings.pop(name, None)
        self.addresses.usage.keep = mapping = _Mapping(self)
        _mappings[export.name] = weakref.ref(mapping)


class _Ticket(NamedTuple):
    export: _Export
    offset: int
    layout: tuple[tuple[int, ...], DType, tuple[int, ...], bool]
    ready: RecordedEvent | None = None


class SharedArray(Handle):
    """What `share` gives: a claim on an array, which `multiprocessing` can send to another process."""

    __slots__ = ()
    _resource: _Ticket | None

    def __init__(self) -> None:
        raise TypeError("a SharedArray is made by memory.share()")

    @property
    def handle(self) -> int:
        """The allocation's file descriptor in this process."""
        return int(self._live().export.fd)

    def open(self) -> Array:
        """The array, with the results of the work queued before `share`. It does not need the sender."""
        export, offset, layout, _ = self._live()
        with _opening:
            memory = _memory_of(export)
        return array_of(Span(memory, memory.handle + offset, Layout(*layout)))

    def __reduce__(self) -> tuple[Any, ...]:  # type: ignore[override]
        ticket: _Ticket = self._live()
        if ticket.ready is not None:
            ticket.ready.synchronize()
        return SharedArray._wrap, (ticket._replace(ready=None),)


def shareable(shape: ShapeLike, dtype: DTypeLike, *, device: Device | None = None) -> Array:
    """A new, uninitialised array in device memory that `share` accepts."""
    layout = Layout(as_shape(shape), as_dtype(dtype))
    context = context_of(device)
    memory = _SharedMemory(context, layout.nbytes)
    physical = memory.new_physical(memory.capacity)
    memory.append(physical, memory.capacity)
    gpu, fd = _uuid(context.ordinal), driver.new("int")
    with context.current():
        driver.checked.cuMemExportToShareableHandle(
            fd, physical.handle, driver.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0
        )
    memory.publish(_Export(fd[0], os.urandom(16), gpu, memory.capacity))
    return array_of(Span(memory, memory.handle, layout))


def share(array: Array) -> SharedArray:
    """A picklable claim on an array from `shareable` or `SharedArray.open`, or on a view of one.

    Pickling it waits for the work on the array that was queued before this call.
    """
    memory, ptr, layout = asarray(array)._span()
    if not isinstance(memory, _SharedMemory):
        raise ValueError("this array's memory cannot be shared; copy it into one from memory.shareable()")
    queue = memory.owner.queue
    with Work(queue, (), (memory,), on_host="sharing an array") as stream:
        ready = RecordedEvent(queue.context, stream)
    described = layout.shape, layout.dtype, layout.strides, layout.is_readonly
    return SharedArray._wrap(_Ticket(memory.export, ptr - memory.handle, described, ready))


def _memory_of(export: _Export) -> _SharedMemory:
    mapping = known() if (known := _mappings.get(export.name)) else None
    memory = mapping and mapping.memory()
    if memory:
        return memory
    device = next((device for device in devices() if _uuid(device.ordinal) == export.gpu), None)
    if device is None:
        raise UnsupportedError("a shared array needs the sender's GPU, which this process does not see")
    if mapping:
        device.synchronize()  # The work through the earlier mapping may be unfinished.
    context = device._context
    memory = _SharedMemory(context, export.size)
    with context.current():
        kind = driver.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        physical = own(context, driver.checked.cuMemRelease)
        physical.create(driver.checked.cuMemImportFromShareableHandle, OUT, export.fd, kind)
    memory.append(physical, export.size)
    memory.publish(export)
    return memory


def _uuid(ordinal: int) -> bytes:
    """Names a GPU whatever `CUDA_VISIBLE_DEVICES` says."""
    uuid = bytearray(16)
    driver.checked.cuDeviceGetUuid_v2(uuid, ordinal)
    return bytes(uuid)
