"""Copies and fills that involve host data, for spans of any layout."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._allocation._allocator import allocate
from .._allocation._dtypes import DType
from .._allocation._layout import Layout
from .._allocation._span import Memory, Span
from .._core._queue import StreamOwner
from .._core._work import refuse_if_captured
from .._interop import _dlpack
from .._interop._export import HostView, host_view
from ._contiguous import download, upload
from ._on_device import copy, dense_copy, try_memset


def as_host_array(source: Any, dtype: DType | None) -> NDArray[Any]:
    """`source` as a NumPy array. `dtype` applies only to data that has no type of its own."""
    if isinstance(source, np.ndarray):
        if isinstance(source, np.ma.MaskedArray):
            raise TypeError("a copy would lose this array's mask; call filled() first")
        return np.asarray(source)
    if hasattr(source, "__dlpack__"):
        return host_view(*_dlpack.take(source.detach() if hasattr(source, "grad_fn") else source, None))
    if isinstance(source, bytes | bytearray | memoryview):
        return np.asarray(memoryview(source))
    return np.asarray(source, None if hasattr(source, "dtype") else dtype)


def viewed_span(host: NDArray[Any]) -> Span | None:
    """The pinned or managed memory that `host` shows, if it came from `Array.as_numpy`."""
    base: object = host.base
    while isinstance(base, np.ndarray):
        base = base.base
    if not (isinstance(base, HostView) and isinstance(base.keep, Memory)):
        return None
    layout = Layout(host.shape, host.dtype, host.strides, not host.flags.writeable)
    return Span(base.keep, host.__array_interface__["data"][0], layout)


def write_host(target: Span, host: NDArray[Any], owner: StreamOwner) -> None:
    layout = target.layout
    if not layout.size:
        return
    if layout.is_contiguous and target.memory.kind == "device" and owner.queue.member is None:
        refuse_if_captured(target.memory)
        upload(target, host, owner.queue)
        return
    # In a capture this keeps today's values on the device, and each launch of the graph copies them.
    staged = allocate(owner, Layout(layout.shape, layout.dtype))
    upload(staged, host, owner.queue)
    copy(target, staged, owner)


def read_host(host: NDArray[Any], source: Span, owner: StreamOwner) -> None:
    if not source.layout.size:
        return
    if not source.layout.is_contiguous or source.memory.kind != "device":
        source = dense_copy(source, owner)
    if host.flags.c_contiguous:
        download(host, source, owner.queue)
    else:
        dense = np.empty(host.shape, host.dtype)
        download(dense, source, owner.queue)
        host[...] = dense


def fill(target: Span, value: Any, owner: StreamOwner) -> None:
    layout = target.layout
    element = np.zeros((), layout.dtype)
    if value is None or isinstance(value, str):
        raise TypeError(f"cannot fill an array of {layout.dtype} with {value!r}")
    try:
        if layout.dtype.kind in "iu":  # NumPy 1 would wrap a Python integer around, and any NumPy its own.
            int(value).to_bytes(layout.dtype.itemsize, signed=layout.dtype.kind == "i")
        element[()] = value
    except OverflowError:
        raise ValueError(f"{value!r} is out of range for {layout.dtype}") from None
    if not try_memset(target, element.tobytes(), owner):
        seed = allocate(owner, Layout((), layout.dtype))
        upload(seed, element, owner.queue)
        copy(target, seed._replace(layout=seed.layout.broadcast(layout.shape)), owner)
