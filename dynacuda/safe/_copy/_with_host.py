"""Copies and fills that involve host data, for spans of any layout."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._allocation._allocator import allocate
from .._allocation._dtypes import field_ranges, has_padding
from .._allocation._layout import Layout
from .._allocation._span import Memory, Span
from .._core._stream_owner import StreamOwner
from .._core._work import refuse_if_captured
from .._interop._export import HostView
from ._contiguous import download, upload
from ._on_device import copy, dense_copy


class _ArrayView(HostView):
    """The base of what `Array.as_numpy` returns. It remembers the array's layout."""

    def __init__(self, span: Span) -> None:
        super().__init__(*span)
        self.layout = span.layout


def numpy_view(span: Span) -> NDArray[Any]:
    return np.asarray(_ArrayView(span)).view(span.layout.dtype)


def viewed_span(host: NDArray[Any]) -> Span | None:
    """The pinned or managed memory that `host` shows, if it came from `Array.as_numpy`."""
    base = _origin(host)
    if not (isinstance(base, HostView) and isinstance(base.keep, Memory)):
        return None
    layout = Layout(host.shape, host.dtype, host.strides, not host.flags.writeable, may_hide_fields(host))
    return Span(base.keep, host.__array_interface__["data"][0], layout)


def may_hide_fields(host: NDArray[Any]) -> bool:
    """Whether the padding of its elements may be other data, as `y` is in `records[["x", "z"]]`."""
    if not has_padding(host.dtype):
        return False
    origin = _origin(host)
    if isinstance(origin, _ArrayView):
        return origin.layout.hides_fields or origin.layout.dtype != host.dtype
    return not (isinstance(origin, np.ndarray) and origin.dtype == host.dtype)


def _origin(host: NDArray[Any]) -> object:
    """What owns the memory that `host` shows."""
    origin: object = host
    while isinstance(origin, np.ndarray) and origin.base is not None:
        origin = origin.base
    return origin


def write_host(target: Span, host: NDArray[Any], owner: StreamOwner) -> None:
    layout = target.layout
    if not layout.size:
        return
    is_whole = layout.is_contiguous and not layout.hides_fields
    if is_whole and target.memory.kind == "device" and owner.queue.member is None:
        refuse_if_captured(target.memory)
        upload(target, host, owner.queue)
        return
    # In a capture this keeps today's values on the device, and each launch of the graph copies them.
    staged = allocate(owner, Layout(layout.shape, layout.dtype), outside=True)
    upload(staged, host, owner.queue)
    copy(target, staged, owner)


def read_host(host: NDArray[Any], source: Span, owner: StreamOwner) -> None:
    if not source.layout.size:
        return
    if not source.layout.is_contiguous or source.memory.kind != "device":
        source = dense_copy(source, owner)
    is_partial = may_hide_fields(host)
    if host.flags.c_contiguous and not is_partial:
        download(host, source, owner.queue)
        return
    dense = np.empty(host.shape, host.dtype)
    download(dense, source, owner.queue)
    # As raw bytes, since NumPy does not promise what assigning a record does to its padding.
    for start, size in field_ranges(host.dtype) if is_partial else [(0, host.itemsize)]:
        run = np.dtype(
            {"names": ["run"], "formats": [f"V{size}"], "offsets": [start], "itemsize": host.itemsize}
        )
        host.view(run)["run"] = dense.view(run)["run"]
