"""Other libraries' GPU arrays, seen as spans."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._errors import CudaError
from ...sys import driver
from .._allocation._array_base import ArrayBase
from .._allocation._dtypes import DType, alignment_of, as_dtype
from .._allocation._layout import Layout, as_shape
from .._allocation._span import Memory, Span
from .._core._context_state import ContextState, primary_context, start
from .._core._queue import Queue
from .._core._resource import Foreign
from .._core._stream_owner import StreamOwner
from . import _dlpack, _foreign_streams

Partner = Callable[[ContextState], StreamOwner]

_torch_dtypes: dict[object, DType] = {}


class ForeignMemory(Foreign, Memory):
    """Memory that `source` owns. Each use is tied both ways to the stream that `partner` then names."""

    __slots__ = ("source", "nbytes", "partner", "follows_library")

    def __init__(
        self, context: ContextState, source: object, nbytes: int, partner: Partner, *, follows_library: bool
    ) -> None:
        self.handle, self.usage = 0, context.primary.nowhere
        self.owner = context.default_owner()
        self.source = source
        self.nbytes = nbytes
        self.partner = partner
        self.follows_library = follows_library

    def own_stream(self) -> StreamOwner:
        return self.partner(self.owner.queue.context) if self.follows_library else self.owner

    def detour(self, queue: Queue) -> Queue:
        partner = self.partner(self.owner.queue.context).queue
        return partner.mirror or partner

    def held_array(self) -> tuple[object, int]:
        return self.source, self.nbytes

    def note_export(self, consumer: Queue | None) -> None:
        """Its own library frees it."""


def as_span(source: object) -> Span | None:
    """The memory of any GPU array, or `None` for anything else."""
    return source._span() if isinstance(source, ArrayBase) else foreign_span(source)


def required_span(source: object) -> Span:
    """The memory of what must be a GPU array."""
    span = as_span(source)
    if span is None:
        raise TypeError(
            f"this {type(source).__name__} is not a GPU array; stream.to_device() copies host data to one"
        )
    return span


def foreign_span(source: Any) -> Span | None:
    """`source`'s memory, or `None` if it is not a GPU array."""
    if isinstance(source, np.ndarray):
        return None
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(source, torch.Tensor):
        return _from_torch(source) if source.is_cuda else None
    if cupy and isinstance(source, cupy.ndarray):
        layout = Layout(source.shape, as_dtype(source.dtype), source.strides)
        data = source.data
        return _span(source.device.id, source, data.ptr, layout, _foreign_streams.cupy_stream, data.mem.size)
    if hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__"):
        return _from_dlpack(source)
    interface = getattr(source, "__cuda_array_interface__", None)
    return None if interface is None else _from_interface(source, interface)


def require_aligned(ptr: int, layout: Layout) -> None:
    alignment = alignment_of(layout.dtype)
    steps = (stride for length, stride in zip(layout.shape, layout.strides, strict=True) if length > 1)
    if layout.size and any(offset % alignment for offset in (ptr, *steps)):
        raise ValueError(f"{layout.dtype} needs addresses that are multiples of {alignment}; these are not")


def ordinal_of(ptr: int) -> int:
    """The device that holds an address."""
    start()
    ordinal = driver.new("int")
    try:
        driver.checked.cuPointerGetAttribute(ordinal, driver.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr)
    except CudaError as error:
        if error.code != driver.CUDA_ERROR_INVALID_VALUE:
            raise
        raise ValueError(f"the address {ptr:#x} is not memory that CUDA knows") from None
    return int(ordinal[0])


def _span(
    ordinal: int, source: object, ptr: int, layout: Layout, partner: Partner, allocated: int | None = None
) -> Span:
    """PyTorch and CuPy, whose current streams are followed, tell the bytes `allocated` behind a view."""
    if layout.size and not ptr:
        raise ValueError(f"this {type(source).__name__} has elements but no memory")
    require_aligned(ptr, layout)
    if not layout.is_contiguous and any(
        n > 1 and not step for n, step in zip(layout.shape, layout.strides, strict=True)
    ):
        layout = layout.broadcast(layout.shape)  # Read-only, since writes to a repeated element would race.
    context = primary_context(ordinal)
    nbytes = allocated or layout.nbytes
    memory = ForeignMemory(context, source, nbytes, partner, follows_library=allocated is not None)
    return Span(memory, ptr, layout)


def _from_torch(tensor: Any) -> Span:
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError("only dense tensors can be used; call to_dense() first")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("this tensor's values are pending; call resolve_conj().resolve_neg() first")
    dtype = _torch_dtypes.get(tensor.dtype)
    if dtype is None:
        dtype = _torch_dtypes[tensor.dtype] = as_dtype(str(tensor.dtype).removeprefix("torch."))
    layout = Layout(tuple(tensor.shape), dtype, tuple(step * dtype.itemsize for step in tensor.stride()))
    # The storage, because `tensor.data = other` would take the memory away from the tensor.
    storage = tensor.untyped_storage()
    return _span(
        tensor.get_device(),
        storage,
        tensor.data_ptr(),
        layout,
        _foreign_streams.torch_stream,
        storage.nbytes(),
    )


def _from_dlpack(source: Any) -> Span | None:
    kind, ordinal = source.__dlpack_device__()
    if kind in (_dlpack.CPU, _dlpack.CUDA_HOST):
        return None
    if kind not in (_dlpack.CUDA, _dlpack.CUDA_MANAGED):
        raise TypeError(f"this {type(source).__name__} is on DLPack device type {int(kind)}, not on CUDA")
    stream = primary_context(ordinal).default_owner().queue.handle
    # JAX arrays are immutable, but their capsules do not say so.
    jax = sys.modules.get("jax")
    capsule, ptr, layout = _dlpack.take(
        source, stream, is_readonly=bool(jax and isinstance(source, jax.Array))
    )
    return _span(ordinal, capsule, ptr, layout, ContextState.default_owner)


def _from_interface(source: object, interface: dict[str, Any]) -> Span:
    if missing := {"shape", "typestr", "data"} - interface.keys():
        raise TypeError(f"this __cuda_array_interface__ lacks {', '.join(sorted(missing))}")
    if interface.get("mask") is not None:
        raise TypeError("masked arrays cannot be used")
    dtype = as_dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = as_dtype(np.lib.format.descr_to_dtype(interface["descr"]))
    shape, strides = as_shape(interface["shape"]), interface.get("strides")
    ptr, is_readonly = interface["data"]
    layout = Layout(shape, dtype, None if strides is None else tuple(strides), bool(is_readonly))
    ordinal = ordinal_of(ptr) if ptr else 0
    if interface.get("stream") is None:
        return _span(ordinal, source, ptr or 0, layout, ContextState.default_owner)
    owner = _foreign_streams.adopt(primary_context(ordinal), interface["stream"], source)
    return _span(ordinal, source, ptr or 0, layout, lambda context: owner)
