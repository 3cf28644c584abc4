"""Other libraries' GPU arrays, seen as spans."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._allocation._array_base import ArrayBase
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout, as_shape
from .._allocation._span import MemoryKind, Span
from .._core._context_state import ContextState, primary_context
from .._core._frameworks import TRACED, imported
from .._core._held_arrays import Hold
from .._core._queue import LEGACY, PER_THREAD, Queue
from .._core._work import is_captured_elsewhere
from . import _cupy_arrays, _dlpack, _exported, _foreign_streams, _torch_tensors
from ._foreign_memory import ForeignMemory, NoMemory, Partner, checked_layout, require_usable_context
from ._foreign_memory import ordinal_of as ordinal_of
from ._foreign_memory import require_aligned as require_aligned

_KINDS: dict[int, MemoryKind] = {
    _dlpack.CUDA: "device",
    _dlpack.CUDA_HOST: "pinned",
    _dlpack.CUDA_MANAGED: "managed",
}


def as_span(source: object) -> Span | None:
    """The memory of any GPU array, or `None` for anything else, which a copy takes as host data."""
    return source._span() if isinstance(source, ArrayBase) else foreign_span(source, pinned=False)


def required_span(source: object) -> Span:
    """The memory of what must be a GPU array."""
    span = source._span() if isinstance(source, ArrayBase) else foreign_span(source)
    if span is None:
        raise TypeError(
            f"this {type(source).__name__} is not a GPU array; stream.to_device() copies host data to one"
        )
    return span


def foreign_span(source: Any, pinned: bool = True) -> Span | None:
    """`source`'s memory, or `None` if it is not a GPU array. What DLPack calls `pinned` counts as one."""
    if isinstance(source, np.ndarray):
        return None
    if torch := imported("torch"):
        if isinstance(source, torch.Tensor):
            return _torch_tensors.span_of(source)
        if isinstance(source, getattr(imported("torch.fx"), "Proxy", ())):
            raise TypeError(f"this {type(source).__name__} has no memory, and torch.fx {TRACED}")
    if (cupy := imported("cupy")) and isinstance(source, cupy.ndarray):
        return _cupy_arrays.span_of(source)
    if (jax := imported("jax")) and isinstance(source, jax.core.Tracer):
        raise TypeError(
            f"this {type(source).__name__} has no memory, and JAX cannot see what dynacuda does with an "
            "array; make the kernel an operator with dynacuda.jax.operator"
        )
    if hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__"):
        return _from_dlpack(source, pinned, is_jax=bool(jax and isinstance(source, jax.Array)))
    interface = getattr(source, "__cuda_array_interface__", None)
    return None if interface is None else _from_interface(source, interface)


def borrow_jax(array: Any, queue: Queue) -> tuple[Hold, int, Layout]:
    """For the generated launch: order a JAX array before the locked `queue`, or raise `BufferError`.

    It never changes, so one that the queue still holds needs no second export, which costs several launches.
    """
    held: Any = queue.held.arrays.get(id(array))
    if held is None or array.is_deleted():
        if is_captured_elsewhere(queue):
            raise BufferError
        held = array, _dlpack.take(array, queue.handle, is_readonly=True)
    _, (_, device, ptr, layout) = held
    if device != (_dlpack.CUDA, queue.context.ordinal) or _exported.memory_at(ptr):
        raise BufferError
    return (id(array), held, layout.nbytes), ptr, layout


def _from_dlpack(source: Any, pinned: bool, *, is_jax: bool) -> Span | None:
    if is_jax and source.is_deleted():
        raise ValueError("this JAX array has been deleted or donated")
    kind, ordinal = source.__dlpack_device__()
    if kind == _dlpack.CPU or (kind == _dlpack.CUDA_HOST and not pinned):
        return None
    if kind not in _KINDS:
        raise TypeError(f"this {type(source).__name__} is on DLPack device type {int(kind)}, not on CUDA")
    partner: Partner
    if is_jax:  # Its arrays are immutable, though their capsules do not say so. So none waits for dynacuda.
        context, partner = primary_context(ordinal), ContextState.default_owner
        taken = _dlpack.take(source, context.default_owner().queue.handle, is_readonly=True)
        hold: Hold = id(source), (source, taken), taken.layout.nbytes
    else:
        taken = _dlpack.take(source, None if kind == _dlpack.CUDA_HOST else LEGACY)
        if kind == _dlpack.CUDA_HOST:
            if not taken.layout.size:
                return Span(NoMemory(), taken.ptr, taken.layout)
            ordinal = ordinal_of(taken.ptr)
        context, partner = primary_context(ordinal), _foreign_streams.legacy_stream
        hold = id(taken.capsule), taken.capsule, taken.layout.nbytes
    require_usable_context(source, taken.ptr, context)
    memory = ForeignMemory(context, partner, hold, _exported.memory_at(taken.ptr), kind=_KINDS[kind])
    return Span(memory, taken.ptr, taken.layout)


def _from_interface(source: object, interface: dict[str, Any]) -> Span:
    if missing := {"shape", "typestr", "data"} - interface.keys():
        raise TypeError(f"this __cuda_array_interface__ lacks {', '.join(sorted(missing))}")
    if interface.get("mask") is not None:
        raise TypeError("masked arrays cannot be used")
    dtype = as_dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = as_dtype(np.lib.format.descr_to_dtype(interface["descr"]))
    shape, strides = as_shape(interface["shape"]), interface.get("strides")
    if strides is not None and len(strides) != len(shape):
        raise ValueError(f"this __cuda_array_interface__ has the strides {strides} for the shape {shape}")
    ptr, is_readonly = interface["data"]
    layout = checked_layout(
        source, ptr or 0, shape, dtype, None if strides is None else tuple(strides), bool(is_readonly)
    )
    if not ptr:
        return Span(NoMemory(), 0, layout)
    context = primary_context(ordinal_of(ptr))
    require_usable_context(source, ptr, context)
    handle = interface.get("stream") or LEGACY
    if handle == LEGACY:
        owner = _foreign_streams.legacy_stream(context)
    elif handle == PER_THREAD:
        owner = _foreign_streams.adopt(context, handle)
    else:
        owner = _foreign_streams.find(context, handle) or _foreign_streams.adopt(
            _foreign_streams.context_of_stream(handle), handle, source
        )
    hold = id(source), source, layout.nbytes
    return Span(ForeignMemory(context, lambda context: owner, hold, _exported.memory_at(ptr)), ptr, layout)
