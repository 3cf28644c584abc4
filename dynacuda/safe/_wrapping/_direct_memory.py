"""What the kinds of memory that bypass the allocator have in common."""

from __future__ import annotations

from collections.abc import Callable

from .._allocation._allocator import with_room
from .._core._context_state import ContextState
from .._core._release import drain
from .._objects._device import Device

_SLACK, _OVERHEAD = 256 << 20, 1 << 20


def context_of(device: Device | None) -> ContextState:
    if device is None:
        return Device(0)._context
    if not isinstance(device, Device):
        raise TypeError(f"device must be a Device, such as dynacuda.Device(0), not {device!r}")
    return device._context


def acquire(context: ContextState, nbytes: int, request: Callable[[], int]) -> int:
    """`request()` with the context current, asked again with the caches emptied if memory runs out."""
    # Freeing such memory may wait for the whole GPU, so finalizers leave it for later. A program that keeps
    # the GPU busy would never get there, and pinned or managed memory runs out only when the machine does.
    grown = context.lazy.get("grown directly", 0) + nbytes + _OVERHEAD
    context.lazy["grown directly"] = 0 if grown > _SLACK else grown
    drain("always" if grown > _SLACK else "if idle")

    def ask() -> int:
        with context:
            return request()

    return with_room(context, nbytes, ask)
