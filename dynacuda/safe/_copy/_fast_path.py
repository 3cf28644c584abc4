"""The fast path for small copies between a NumPy array and device memory that is at home on its stream.

It makes the checks of `Array.copy_from` and `Array.to_numpy` as a few comparisons, and lets the stream
supply the context. It returns False for whatever it cannot vouch for, a failed call included. The plain
way then does the copy, at several times the overhead, or says what is wrong.
"""

from __future__ import annotations

from typing import Any

from numpy import ndarray

from ..._errors import CudaError
from ...sys import OUT, driver
from .._allocation._allocator import PooledMemory
from .._allocation._array_base import ArrayBase
from .._core._process import process
from .._core._queue import PER_THREAD, Queue
from .._core._release import drain
from .._core._resource import own
from ._contiguous import SMALL, reaches_pageable_memory
from ._with_host import may_hide_fields, viewed_span

_ffi = driver._ffi
_from_buffer, _memmove, _BYTES = _ffi.from_buffer, _ffi.memmove, _ffi.typeof("char[]")
# A download is quicker through pinned memory. Pinning is slow, so a stream gets some after this many.
_HOT = 128


class _Landing:
    """A stream's pinned memory for downloads. A thread takes it out of `spare` while it uses it."""

    __slots__ = ("downloads", "spare", "resource", "is_fast")

    def __init__(self, queue: Queue) -> None:
        self.is_fast = not reaches_pageable_memory(queue.context)
        """Whether the fast path applies. It relies on the driver being done with pageable memory at once."""
        self.downloads = 0
        self.spare: list[Any] = []

    def count(self, queue: Queue) -> None:
        self.downloads += 1
        if self.downloads == _HOT:
            try:
                with queue.context:
                    address = driver.checked.cuMemHostAlloc(OUT, SMALL, 0)
            except CudaError:
                return  # Pageable memory does the same job.
            self.resource = own(queue.context, address, driver.checked.cuMemFreeHost, blocks=True)
            self.resource.home = queue
            self.spare.append(driver.cast("char *", address))


def _is_simple(layout: Any, memory: Any, host: Any, stream: Any) -> bool:
    return (
        type(host) is ndarray
        and type(memory) is PooledMemory
        and 0 < layout.nbytes <= SMALL
        and layout.is_contiguous
        and host.shape == layout.shape
        and (host.dtype is layout.dtype or host.dtype == layout.dtype)
        and (host.base is None or (viewed_span(host) is None and not may_hide_fields(host)))
        and (stream is None or getattr(stream, "_resource", None) is memory.owner)
        and memory.owner.handle > PER_THREAD  # A default stream's handle names no context.
        and not process.callback_threads
    )


def try_upload(array: ArrayBase, host: Any, stream: Any) -> bool:
    # The local keeps the memory alive, should another thread close the array.
    memory, layout = array._resource, array._layout
    if layout.is_readonly or not _is_simple(layout, memory, host, stream):
        return False
    queue, cache, data = memory.owner.queue, memory.owner.cache, host.tobytes()
    if queue.route is None or queue.is_foreign:  # Its owner may be capturing it.
        return False
    if not (cache.get(_Landing) or cache.setdefault(_Landing, _Landing(queue))).is_fast:
        return False
    with queue.lock:
        if memory.home is not queue or queue.route is None:
            return False
        return not driver.cuMemcpyHtoDAsync(array._ptr, data, layout.nbytes, queue.handle)


def try_download(host: Any, array: ArrayBase, stream: Any) -> bool:
    memory, layout = array._resource, array._layout
    if not _is_simple(layout, memory, host, stream):
        return False
    queue, cache = memory.owner.queue, memory.owner.cache
    if queue.route is None or queue.held or queue.is_foreign:
        return False
    try:
        target = data = _from_buffer(_BYTES, host, True)
    except ValueError:  # It is read-only, or not contiguous.
        return False
    landing = cache.get(_Landing) or cache.setdefault(_Landing, _Landing(queue))
    if not landing.is_fast:
        return False
    with queue.lock:
        handle = queue.handle
        if memory.home is not queue or queue.route is None:
            return False
        if landing.spare:
            target = landing.spare.pop()
        if driver.cuMemcpyDtoHAsync(target, array._ptr, layout.nbytes, handle):
            return False
    # Not left to the plain way: the driver may report a failure of earlier work only once.
    if status := driver.cuStreamSynchronize(handle):
        raise driver._error(status, "cuStreamSynchronize")
    if target is data:
        landing.count(queue)
    else:
        _memmove(data, target, layout.nbytes)
        landing.spare.append(target)
    drain("if idle")
    if process.failures:
        process.require_results()
    return True
