"""Memory that a graphics API allocated."""

from __future__ import annotations

import operator
import os
from typing import Literal, get_args

from ..._errors import UnsupportedError
from ..._signals import unless_interrupt
from ...sys import OUT, driver
from .._allocation._direct import acquire
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout
from .._allocation._span import Memory, Span
from .._core._release import Release
from .._core._resource import own
from .._objects._array import Array, array_of
from .._objects._device import Device
from .._wrapping._direct_memory import context_of

HandleKind = Literal[
    "opaque_fd",
    "opaque_win32",
    "opaque_win32_kmt",
    "d3d12_heap",
    "d3d12_resource",
    "d3d11_resource",
    "d3d11_resource_kmt",
]


def unsafe_import_external(
    handle: int,
    nbytes: int,
    *,
    kind: HandleKind = "opaque_fd",
    dedicated: bool = False,
    device: Device | None = None,
) -> Array:
    """Map a whole allocation of Vulkan's or Direct3D's as an array of uint8. The caller still owns `handle`.

    `nbytes` and `dedicated` must be what the exporter allocated. Its work is not ordered against CUDA's.
    """
    handle, nbytes = operator.index(handle), operator.index(nbytes)
    if kind not in get_args(HandleKind):
        raise ValueError(f"kind is one of {', '.join(map(repr, get_args(HandleKind)))}, not {kind!r}")
    if nbytes <= 0:
        raise ValueError(f"nbytes must be positive, not {nbytes}")
    is_fd = kind == "opaque_fd"
    if is_fd == (os.name == "nt"):
        raise UnsupportedError(f"a handle of kind {kind!r} needs {'Linux' if is_fd else 'Windows'}")
    context, calls = context_of(device), driver.checked
    owner = context.default_owner()
    source = driver.new("CUDA_EXTERNAL_MEMORY_HANDLE_DESC")
    source.type = driver.declarations.constants["CU_EXTERNAL_MEMORY_HANDLE_TYPE_" + kind.upper()]
    source.size = nbytes
    if dedicated or "resource" in kind:  # Direct3D's resources always are.
        source.flags = driver.CUDA_EXTERNAL_MEMORY_DEDICATED
    if is_fd:
        try:
            source.handle.fd = os.dup(handle)  # The driver takes the descriptor over.
        except unless_interrupt(OSError) as error:
            raise ValueError(f"cannot use the file descriptor {handle}: {error.strerror}") from None
    else:
        source.handle.win32.handle = driver.cast("void *", handle)
    try:
        with context.current():
            imported = own(context, calls.cuDestroyExternalMemory, blocks=True)
            imported.create(calls.cuImportExternalMemory, OUT, source)
    except Exception as error:
        if is_fd:
            _close_if_open(source.handle.fd, handle)
        error.add_note(
            f"The handle must be memory exported from device {context.ordinal}, of {nbytes:,} bytes."
        )
        raise
    whole = driver.new("CUDA_EXTERNAL_MEMORY_BUFFER_DESC", {"size": nbytes})
    memory = Memory(owner, Release(context, calls.cuMemFree, keep=imported, blocks=True))
    acquire(memory, nbytes, calls.cuExternalMemoryGetMappedBuffer, OUT, imported.handle, whole)
    return array_of(Span(memory, memory.handle, Layout((nbytes,), as_dtype("uint8"))))


def _close_if_open(duplicate: int, original: int) -> None:
    """The driver closes the descriptor after some failures too, though it is documented not to."""
    try:
        if os.path.sameopenfile(duplicate, original):
            os.close(duplicate)
    except unless_interrupt(OSError):
        pass
