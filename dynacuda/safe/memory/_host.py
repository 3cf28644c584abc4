"""Memory that NumPy can view: pinned, registered and managed."""

from __future__ import annotations

import gc
from itertools import starmap
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._errors import CudaError, OutOfMemoryError
from ...sys import driver
from .._allocation._direct import acquire
from .._allocation._dtypes import as_dtype
from .._allocation._host_memory import PinnedMemory, allocate_managed, allocate_pinned, cannot_lock
from .._allocation._layout import Layout, ShapeLike, as_shape
from .._allocation._out_of_memory import trim
from .._allocation._span import Memory, Span
from .._copy._host_data import as_host_array
from .._copy._with_host import may_hide_fields, viewed_span
from .._core._context_state import current_ordinal
from .._core._release import Release
from .._core._work import Work
from .._interop._foreign_arrays import require_aligned
from .._interop._stream_choice import StreamLike, choose_owner
from .._objects._array import Array, array_of, asarray
from .._objects._device import Device
from .._wrapping._direct_memory import context_of

Advice = Literal["read_mostly", "preferred_location", "accessed_by"]


def pinned(
    shape: ShapeLike, dtype: DTypeLike, *, device: Device | None = None, write_combined: bool = False
) -> Array:
    """A new, uninitialised array in page-locked host memory, which every device's kernels can use too.

    `write_combined` memory may reach the GPU faster, but the host reads it very slowly.
    """
    layout = Layout(as_shape(shape), as_dtype(dtype))
    context = context_of(Device(current_ordinal()) if device is None else device)
    return array_of(allocate_pinned(context, layout, write_combined=write_combined))


def register(array: NDArray[Any], *, device: Device | None = None) -> Array:
    """Pin a NumPy array's memory where it lies, until the result and its views are gone.

    From then on, reach the memory through the result or its `as_numpy()`, which are ordered.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"only a NumPy array can be registered, not {type(array).__name__}")
    host = as_host_array(array, None)
    context = context_of(Device(current_ordinal()) if device is None else device)
    if (span := viewed_span(host)) is not None:
        return array_of(span)
    layout = Layout(
        host.shape, as_dtype(host.dtype), host.strides, not host.flags.writeable, may_hide_fields(host)
    )
    ptr = host.__array_interface__["data"][0]
    require_aligned(ptr, layout)
    if not layout.size:
        return pinned(layout.shape, layout.dtype, device=device)
    for attribute in ("HOST_REGISTER_SUPPORTED", "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM"):
        context.require("registering host memory", attribute=attribute)
    owner, (low, high) = context.default_owner(), layout.extent()
    flags = driver.CU_MEMHOSTREGISTER_PORTABLE | driver.CU_MEMHOSTREGISTER_DEVICEMAP
    if layout.is_readonly and context.attribute("READ_ONLY_HOST_REGISTER_SUPPORTED"):
        flags |= driver.CU_MEMHOSTREGISTER_READ_ONLY
    memory = PinnedMemory(owner, Release(context, driver.checked.cuMemHostUnregister, keep=host, blocks=True))
    if not _try_register(memory, ptr + low, high - low, flags):
        # An earlier registration may be closed, and only waiting for its work.
        gc.collect()
        trim(context)
        if not _try_register(memory, ptr + low, high - low, flags):
            raise ValueError("this memory is already pinned, in whole or in part; use the array that pins it")
    return array_of(Span(memory, ptr, layout))


def _try_register(memory: Memory, address: int, size: int, flags: int) -> bool:
    def pin() -> None:
        # A `for` is no call, so no interrupt comes between the pinning and the note of it.
        for status in starmap(driver.cuMemHostRegister, [(driver.cast("void *", address), size, flags)]):
            memory.usage.slot[0] = 0 if status else address
            if status:
                driver.checked.cuMemHostRegister(address, size, flags)  # It makes room, or explains.
                memory.usage.slot[0] = address

    try:
        acquire(memory, size, pin)
    except OutOfMemoryError as error:
        raise cannot_lock(size, error) from None
    except CudaError as error:
        if error.code != driver.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
            raise
        return False
    return True


def managed(shape: ShapeLike, dtype: DTypeLike, *, device: Device | None = None) -> Array:
    """A new, uninitialised array whose pages move to the host or the device that uses them."""
    layout = Layout(as_shape(shape), as_dtype(dtype))
    context = context_of(Device(current_ordinal()) if device is None else device)
    return array_of(allocate_managed(context, layout))


def prefetch(array: Array, to: Device | Literal["host"], *, stream: StreamLike | None = None) -> None:
    """Queue the move of a managed array's pages to a device or to `"host"`."""
    memory, address, size = _managed_range(array, "prefetching")
    queue = choose_owner(stream, (memory,)).queue
    queue.context.require("prefetching", attribute="CONCURRENT_MANAGED_ACCESS")
    location = _location(to)
    with Work(queue, (memory,), (), on_host="prefetching") as handle:
        if size and isinstance(location, int):
            driver.checked.cuMemPrefetchAsync(address, size, location, handle)
        elif size:
            driver.checked.cuMemPrefetchAsync_v2(address, size, location[0], 0, handle)


def advise(
    array: Array, advice: Advice, place: Device | Literal["host"] | None = None, *, unset: bool = False
) -> None:
    """Tell the driver how a managed array is used, or with `unset`, take that back.

    `"preferred_location"` and `"accessed_by"` are about `place`, by default the array's device.
    """
    memory, address, size = _managed_range(array, "advice")
    if advice not in get_args(Advice):
        raise ValueError(f"advice is one of {', '.join(map(repr, get_args(Advice)))}, not {advice!r}")
    code = driver.declarations.constants[f"CU_MEM_ADVISE_{'UNSET' if unset else 'SET'}_{advice.upper()}"]
    context = memory.owner.queue.context
    location = _location(Device(context.ordinal) if place is None else place)
    with context.current():
        if size and isinstance(location, int):
            driver.checked.cuMemAdvise(address, size, code, location)
        elif size:
            driver.checked.cuMemAdvise_v2(address, size, code, location[0])


def _managed_range(array: Array, operation: str) -> tuple[Memory, int, int]:
    memory, ptr, layout = asarray(array)._span()
    if memory.kind != "managed":
        raise TypeError(f"{operation} needs an array from memory.managed(), not one in {memory.kind} memory")
    low, high = layout.extent()
    return memory, ptr + low, high - low


def _location(place: object) -> Any:
    """A device number before CUDA 12.2, and a pointer to a `CUmemLocation` from then on."""
    if isinstance(place, Device):
        place._context.require("placing managed memory", attribute="CONCURRENT_MANAGED_ACCESS")
    elif place != "host":
        raise ValueError(f"a place is a Device or 'host', not {place!r}")
    if not driver.has("cuMemAdvise_v2"):
        return place.ordinal if isinstance(place, Device) else -1  # CU_DEVICE_CPU
    location = driver.new("CUmemLocation")
    if isinstance(place, Device):
        location.type, location.id = driver.CU_MEM_LOCATION_TYPE_DEVICE, place.ordinal
    else:
        location.type = driver.CU_MEM_LOCATION_TYPE_HOST
    return location
