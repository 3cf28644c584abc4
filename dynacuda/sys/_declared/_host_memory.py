"""Host memory for C types, at the alignment that the headers ask for."""

from __future__ import annotations

from ._types import _backend, ffi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CFFI_ALIGNMENT = 16


def allocator(item: Any) -> Callable[..., Any]:
    """What to use for `ffi.new` with elements of this type. cffi's own ignores CUtensorMap's alignment."""
    alignment = ffi.alignof(item)

    def allocate(size: int) -> Any:
        block = bytearray(size + alignment)
        start = -int(ffi.cast("uintptr_t", ffi.from_buffer(block))) % alignment
        return ffi.from_buffer(memoryview(block)[start:])

    new: Callable[..., Any] = ffi.new
    return ffi.new_allocator(allocate, None, False) if alignment > _CFFI_ALIGNMENT else new


def pointer_to(item: Any) -> Any:
    return _backend.new_pointer_type(item)


def array_of(item: Any) -> Any:
    return _backend.new_array_type(pointer_to(item), None)
