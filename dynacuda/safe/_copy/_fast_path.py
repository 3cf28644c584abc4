"""The fast paths for fills and copies within device memory that is at home on its stream.

They make the checks of `Array`'s methods as a few comparisons, and let the stream supply the context. Each
returns False for whatever it cannot vouch for, a failed call included. The plain way then does the job, at
several times the overhead, or says what is wrong.
"""

from __future__ import annotations

import struct
from typing import Any

from ..._signals import unless_interrupt
from ...sys import driver
from .._allocation._allocator import PooledMemory
from .._allocation._array_base import ArrayBase
from .._core._process import callback_threads
from .._core._queue import PER_THREAD
from .._core._stream_owner import StreamOwner
from ._fill import recent


def try_zero(array: ArrayBase) -> bool:
    """For an array that `Stream.empty` has just made."""
    memory: Any = array._resource
    queue, nbytes = memory.owner.queue, array._layout.nbytes
    if type(memory) is not PooledMemory or not nbytes or callback_threads or queue.is_held_here():
        return False
    for is_taken in queue.trying:
        if is_taken:
            try:
                if (
                    queue.fast_key
                    and (handle := queue.handle or 0) > PER_THREAD
                    and memory.usage.home is queue
                ):
                    return not driver.cuMemsetD8Async(array._ptr, 0, nbytes, handle)
            finally:
                queue.lock.release()
        break
    return False


def try_fill(array: ArrayBase, value: object, stream: object) -> bool:
    """Repeat a fill that the plain way has checked."""
    memory: Any = array._resource
    if type(memory) is not PooledMemory:
        return False
    owner: Any = memory.owner if stream is None else getattr(stream, "_resource", None)
    if type(owner) is not StreamOwner:
        return False
    queue = owner.queue
    key, layout, ptr = queue.key, array._layout, array._ptr
    if (repeat := recent.get((key, layout, ptr, id(value)))) is None:
        repeat = recent.get((key, layout, ptr, type(value)))
        if repeat is None or value != value:  # `struct` would drop a NaN's payload.
            return False
    if callback_threads or queue.is_held_here():
        return False
    for is_taken in queue.trying:
        if is_taken:
            try:
                if (
                    queue.fast_key
                    and (handle := queue.handle or 0) > PER_THREAD
                    and memory.usage.home is queue
                ):
                    return not repeat(handle, value)
            except unless_interrupt(OverflowError, struct.error):  # The dtype cannot hold it.
                pass
            finally:
                queue.lock.release()
        break
    return False


def try_copy(target: ArrayBase, source: ArrayBase, stream: object) -> bool:
    written: Any = target._resource
    read: Any = source._resource
    layout, nbytes = target._layout, target._layout.nbytes
    if not (
        type(written) is type(read) is PooledMemory
        and layout.write_key is source._layout.read_key is not None
        and layout.shape == source._layout.shape
        and nbytes
        and not layout.hides_fields
        and (written is not read or abs(target._ptr - source._ptr) >= nbytes)
    ):
        return False
    owner: Any = written.owner if stream is None else getattr(stream, "_resource", None)
    if type(owner) is not StreamOwner or callback_threads:
        return False
    queue = owner.queue
    if queue.is_held_here():
        return False
    for is_taken in queue.trying:
        if is_taken:
            try:
                if (
                    queue.fast_key
                    and (handle := queue.handle or 0) > PER_THREAD
                    and written.usage.home is queue
                    and (read.usage.home is queue or queue in read.usage.readers)
                ):
                    return not driver.cuMemcpyDtoDAsync(target._ptr, source._ptr, nbytes, handle)
            finally:
                queue.lock.release()
        break
    return False
