"""The fast path for small copies between a NumPy array and device memory that is at home on its stream.

It makes the checks of `Array.copy_from` and `Array.to_numpy` as a few comparisons, and lets the stream
supply the context. It returns False for whatever it cannot vouch for, a failed call included. The plain
way then does the copy, at ten times the overhead, or says what is wrong.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dynacuda.safe._allocator import PooledMemory
from dynacuda.safe._host_copy import viewed_span
from dynacuda.safe._process import process
from dynacuda.safe._queue import PER_THREAD, Queue
from dynacuda.safe._release import drain
from dynacuda.safe._transfer import SMALL
from dynacuda.sys import driver

if TYPE_CHECKING:
    from dynacuda.safe._array import Array

_from_buffer = driver._ffi.from_buffer
_BYTES = driver._ffi.typeof("char[]")


def _direct_queue(array: Array, memory: Any, host: Any, stream: Any) -> Queue | None:
    layout = array._layout
    if (
        type(host) is np.ndarray
        and type(memory) is PooledMemory
        and layout.is_contiguous
        and 0 < layout.nbytes <= SMALL
        and host.shape == layout.shape
        and host.dtype == layout.dtype
        and (host.base is None or viewed_span(host) is None)
        and (stream is None or getattr(stream, "_resource", None) is memory.owner)
        and not process.callback_threads
    ):
        queue = memory.owner.queue
        # A default stream's handle names no context.
        if queue.route is not None and (queue.handle or 0) > PER_THREAD:
            return queue
    return None


def try_upload(array: Array, host: Any, stream: Any) -> bool:
    memory = array._resource  # Which keeps it alive, should another thread close the array.
    queue = _direct_queue(array, memory, host, stream)
    if queue is None or array._layout.is_readonly:
        return False
    data = host.tobytes()
    with queue.lock:
        return (
            memory.home is queue
            and queue.route is not None
            and not driver.cuMemcpyHtoDAsync(array._ptr, data, len(data), queue.handle)
        )


def try_download(host: Any, array: Array, stream: Any) -> bool:
    memory = array._resource
    queue = _direct_queue(array, memory, host, stream)
    if queue is None or queue.held:
        return False
    try:
        data = _from_buffer(_BYTES, host, True)
    except ValueError:  # It is read-only, or not contiguous.
        return False
    with queue.lock:
        handle = queue.handle
        if memory.home is not queue or queue.route is None:
            return False
        if driver.cuMemcpyDtoHAsync(data, array._ptr, len(data), handle):
            return False
    # Not left to the plain way: the driver may report a failure of earlier work only once.
    if status := driver.cuStreamSynchronize(handle):
        raise driver._error(status, "cuStreamSynchronize")
    drain("if idle")
    if process.failures:
        process.require_results()
    return True
