"""Lets an Array, a Stream and the other objects stand for their C handles in checked calls."""

from __future__ import annotations

from typing import Any, TypeVar

from ...sys import OUT, driver
from ...sys._calls import _values
from .._core._context_state import ContextState, primary_context
from .._core._handle import Handle
from .._core._process import process
from ._array import Array
from ._context import Context
from ._device import Device
from ._event import Event
from ._stream import Stream

_Class = TypeVar("_Class", bound=type)
_C_TYPES: dict[str, tuple[str, ...]] = {
    "Array": ("CUdeviceptr",),
    "Context": ("CUcontext",),
    "Device": ("CUdevice",),
    "Event": ("CUevent", "cudaEvent_t"),
    "Graph": ("CUgraphExec", "cudaGraphExec_t"),
    "Kernel": ("CUfunction", "cudaFunction_t"),
    "Program": ("CUmodule",),
    "Stream": ("CUstream", "cudaStream_t"),
}
_classes: list[type] = [Array, Context, Device, Event, Stream]
_bases: tuple[type[Any], ...] = (Handle, Device)


def stands_for_its_handle(kind: _Class) -> _Class:
    """Adds a class of `_C_TYPES` that is loaded on first use."""
    global _bases
    _classes.append(kind)
    if not issubclass(kind, _bases):
        _bases += (kind,)
    return kind


def _c_value(value: Any, spelling: str) -> int | None:
    """`spelling` is the parameter's type, with any typedef followed to one of `_C_TYPES` or to a pointer."""
    if not isinstance(value, _bases):
        return None
    name, c_type = type(value).__name__, spelling.removeprefix("const ")
    if isinstance(value, Array) and (c_type == "CUdeviceptr" or ("*" in spelling and "(" not in spelling)):
        if value.is_readonly and "*" in spelling and not spelling.startswith("const "):
            raise TypeError("the function may write there, and this Array is read-only")
        return value.ptr
    kind = next((kind.__name__ for kind in _classes if isinstance(value, kind)), "")
    own = _C_TYPES.get(kind)
    if own and c_type not in own:
        raise TypeError(f"this {name} cannot stand for a {spelling}, only for a {own[0]}")
    # Any other handle is some library's, and only its maker knows its C type.
    if not own and any(c_type in c_types for c_types in _C_TYPES.values()):
        raise TypeError(f"this {name} cannot stand for a {spelling}. If it is one, pass its .handle")
    handle: int = value._entry.function(_current_context()).handle if kind == "Kernel" else value.handle
    return handle


def _current_context() -> ContextState:
    """A CUfunction belongs to one context, and a raw call works in the current one."""
    primary, current = primary_context(0), driver.checked.cuCtxGetCurrent(OUT)
    if not current:
        return primary
    primary = primary_context(driver.checked.cuCtxGetDevice(OUT))
    for context in (primary, *(reference() for reference in reversed(process.contexts))):
        if context and context.handle == current:
            return context
    raise TypeError("the current context is not dynacuda's. Wrap it with Context.unsafe_from_handle first")


_values.own_object = _c_value
