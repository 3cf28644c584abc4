"""The `device=` of the kinds of memory that bypass the allocator."""

from __future__ import annotations

from .._core._context_state import ContextState
from .._objects._device import Device


def context_of(device: Device | None) -> ContextState:
    if device is None:
        return Device(0)._context
    if not isinstance(device, Device):
        raise TypeError(f"device must be a Device, such as dynacuda.Device(0), not {device!r}")
    return device._context
