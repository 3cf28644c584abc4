"""The fast paths for copies between NumPy arrays and device memory, by the rules of `_fast_path`."""

from __future__ import annotations

from ctypes import c_void_p
from typing import Any

from numpy import ndarray

from ..._errors import CudaError
from ...sys import OUT, driver
from .._allocation._allocator import PooledMemory
from .._allocation._array_base import ArrayBase
from .._allocation._layout import Layout
from .._core._bare_calls import bare
from .._core._current import RELAXED, relaxed_mode
from .._core._process import callback_threads, process
from .._core._queue import Queue, is_capturing
from .._core._release import dropped, waiting
from .._core._resource import own
from .._core._waits import after_waiting
from . import _staging
from ._contiguous import SMALL, reaches_pageable_memory
from ._with_host import may_hide_fields, viewed_span

_ffi = driver._ffi
_from_buffer, _memmove, _BYTES = _ffi.from_buffer, _ffi.memmove, _ffi.typeof("char[]")
_word = c_void_p.from_param
# A download is quicker through pinned memory. Pinning is slow, so a stream gets some after this many.
_HOT = 128


class _Landing:
    """A stream's pinned memory for downloads, which is used under the stream's lock."""

    __slots__ = ("is_fast", "downloads", "resource", "pointer", "word", "latest", "mode", "send", "calls")

    def __init__(self, queue: Queue) -> None:
        self.is_fast = not reaches_pageable_memory(queue.context)
        """Whether the fast path applies. It relies on the driver being done with pageable memory at once."""
        self.downloads = 0
        self.pointer: Any = None
        self.latest: tuple[int, int, object, tuple[object, ...]] = 0, 0, None, ()
        """The address, size and queue's key of the last download, and its bare arguments."""
        self.mode = relaxed_mode()
        self.send = driver.cuMemcpyHtoDAsync
        self.calls = queue.context.bare.exchange, bare("cuMemcpyDtoHAsync"), queue.context.bare.synchronize

    def count(self, queue: Queue) -> None:
        self.downloads += 1
        if self.downloads == _HOT:
            self.resource = resource = own(queue.context, driver.checked.cuMemFreeHost, blocks=True)
            resource.usage.home = queue
            try:
                with queue.context.current():
                    resource.create(driver.checked.cuMemHostAlloc, OUT, SMALL, 0)
            except CudaError:
                return  # Pageable memory does the same job.
            self.word = _word(resource.handle)
            self.pointer = driver.cast("char *", resource.handle)


def _landing_for(layout: Layout, memory: Any, host: Any, stream: object) -> _Landing | None:
    """The stream's landing, if this copy is simple."""
    if not (
        type(host) is ndarray
        and type(memory) is PooledMemory
        and (0 < layout.nbytes <= SMALL or 0 < layout.nbytes < _staging.MIN_BYTES)
        and layout.is_contiguous
        and host.shape == layout.shape
        and (host.dtype is layout.dtype or host.dtype == layout.dtype)
        and (host.base is None or (viewed_span(host) is None and not may_hide_fields(host)))
    ):
        return None
    owner = memory.owner
    queue = owner.queue
    if stream is not None and getattr(stream, "_resource", None) is not owner:
        return None
    if queue.fast_key is None or queue.is_foreign or callback_threads or queue.is_held_here():
        return None
    if queue.is_exposed and is_capturing(owner.handle):
        return None
    landing: Any = owner.library_cache.get(_Landing) or owner.library_cache.setdefault(
        _Landing, _Landing(queue)
    )
    return landing if landing.is_fast else None


def try_upload(array: ArrayBase, host: Any, stream: object) -> bool:
    # The local keeps the memory alive, should another thread close the array.
    memory: Any = array._resource
    layout = array._layout
    if layout.is_readonly or layout.hides_fields:
        return False
    if layout.nbytes > SMALL:
        return try_copy_and_wait(array, host, stream, True)
    if (landing := _landing_for(layout, memory, host, stream)) is None:
        return False
    queue, data = memory.owner.queue, host.tobytes()
    for is_taken in queue.trying:
        if is_taken:
            try:
                if memory.usage.home is queue and queue.fast_key is not None:
                    return not landing.send(array._ptr, data, layout.nbytes, queue.handle)
            finally:
                queue.lock.release()
        break
    return False


def try_copy_and_wait(array: ArrayBase, host: Any, stream: object, is_upload: bool) -> bool:
    """A download, or an upload that is too large to be copied on the host first."""
    memory: Any = array._resource
    layout, ptr = array._layout, array._ptr
    landing, nbytes = _landing_for(layout, memory, host, stream), layout.nbytes
    if landing is None or not (host.flags.c_contiguous if is_upload else host.flags.carray):
        return False
    queue, mode, pinned = memory.owner.queue, landing.mode, landing.pointer if nbytes <= SMALL else None
    exchange, copy, synchronize = landing.calls
    arguments: tuple[object, ...]
    if pinned is None:
        data = _from_buffer(_BYTES, host, not is_upload)
        copy = landing.send if is_upload else driver.cuMemcpyDtoHAsync
    # The lock is kept during the wait, as the driver would keep it during a copy of pageable memory.
    for is_taken in queue.trying:
        if not is_taken:
            return False
        try:
            if memory.usage.home is not queue or queue.held.arrays or not (queue.fast_key and queue.word):
                return False
            if pinned is None:
                arguments = (
                    (ptr, data, nbytes, queue.handle) if is_upload else (data, ptr, nbytes, queue.handle)
                )
            elif (latest := landing.latest)[0] == ptr and latest[1] == nbytes and latest[2] is queue.key:
                arguments = latest[3]
            else:
                arguments = landing.word, _word(ptr), _word(nbytes), queue.word
                landing.latest = ptr, nbytes, queue.key, arguments
            status = 0
            try:
                if status := exchange(mode):
                    return False
                try:
                    is_refused = copy(*arguments)
                finally:  # Whatever happens, the caller's memory is free afterwards.
                    failure = synchronize(queue.word)
            finally:
                if not status and exchange(mode) and exchange(mode):
                    mode._obj.value = RELAXED
            # Not left to the plain way: the driver may report a failure of earlier work only once.
            if failure:
                raise driver._error(failure, "cuStreamSynchronize")
            if is_refused:
                return False
            if pinned is not None:
                _memmove(host, pinned, nbytes)
            elif nbytes <= SMALL:
                landing.count(queue)
            break
        finally:
            queue.lock.release()
    if dropped or waiting or process.failures:
        after_waiting()
    return True
