"""Host memory that C reads and writes, and Python values as integers and addresses."""

from __future__ import annotations

import ctypes
from typing import Any

from .._signals import unless_interrupt
from ..sys._declared._types import ffi

_UINTPTR = ffi.typeof("uintptr_t")


class Block:
    """Zeroed memory. `kept` has what the pointers in it refer to, by the address of each pointer."""

    __slots__ = ("address", "kept", "_buffer")

    def __init__(self, size: int) -> None:
        # CUtensorMap needs the widest alignment, 128.
        self._buffer = ctypes.create_string_buffer(size + 127)
        self.address = -(-ctypes.addressof(self._buffer) // 128) * 128
        self.kept: dict[int, Pointer] = {}


class Pointer(ctypes.c_void_p):
    """An address that keeps its `target` alive. `length` counts the items of a list that was copied there."""

    target: object = None
    length: int | None = None


def pointer_to(address: int, target: object, length: int | None = None) -> Pointer:
    pointer = Pointer(address)
    pointer.target, pointer.length = target, length
    return pointer


def as_integer(value: Any, low: int = 0, high: int = 2**64 - 1) -> int:
    """Takes what Cython takes for a C integer, so a float is truncated."""
    if not hasattr(value, "__index__") and not hasattr(value, "__int__"):
        raise TypeError(f"expected an integer, not {type(value).__name__}")
    number = int(value)
    if not low <= number <= high:
        raise OverflowError(f"{number} is not between {low} and {high}")
    return number


def buffer_pointer(value: Any) -> Pointer:
    try:
        data = ffi.from_buffer(value)
    except unless_interrupt(TypeError):
        raise TypeError(f"expected an address, a buffer or None, not {type(value).__name__}") from None
    except unless_interrupt(BufferError, ValueError):
        if not getattr(getattr(value, "flags", None), "f_contiguous", False):
            raise ValueError("the buffer is not contiguous") from None
        data = ffi.from_buffer(value.T)
    return pointer_to(int(ffi.cast(_UINTPTR, data)), data, len(data))
