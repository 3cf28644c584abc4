"""Streams that other libraries made."""

from __future__ import annotations

import sys
from typing import Any

from .._core._context_state import ContextState
from .._core._queue import LEGACY, PER_THREAD, Queue
from .._core._stream_owner import StreamOwner

# Other libraries' current streams stay adopted, so that launches on them take the fast path.
_MAX_REMEMBERED = 128


def find(context: ContextState, handle: int) -> StreamOwner | None:
    """The owner of a stream that is already known, in any context of this device."""
    queue = context.queues.get(handle)
    if queue is None and handle > PER_THREAD:
        owners = [other.owner() for other in context.all_queues()]
        return next(iter([owner for owner in owners if owner and owner.handle == handle]), None)
    return queue.owner() if queue else None


def adopt(context: ContextState, handle: int, keep: object = None) -> StreamOwner:
    """Borrow a stream that stays valid for as long as `keep` lives."""
    if handle == PER_THREAD:
        return _per_thread(context)
    handle = handle or LEGACY
    with context.lock:
        return find(context, handle) or StreamOwner(context, handle, keep)


def remember(context: ContextState, handle: int, keep: object = None) -> StreamOwner:
    """`adopt`, and keep it so."""
    remembered = context.library_streams
    if owner := remembered.get(handle):
        return owner
    with context.lock:
        owner = remembered.get(handle)
        if owner is None:
            owner = adopt(context, handle, keep)
            if owner.queue.is_foreign:
                owner.borrowers += 1
                remembered[handle] = owner
                if len(remembered) > _MAX_REMEMBERED:
                    remembered.pop(next(iter(remembered))).borrowers -= 1
    return owner


def torch_stream(context: ContextState) -> StreamOwner:
    # The public torch.cuda.current_stream() costs more than a whole launch.
    return remember(context, sys.modules["torch"]._C._cuda_getCurrentRawStream(context.ordinal))


def cupy_stream(context: ContextState) -> StreamOwner:
    stream = sys.modules["cupy"].cuda.get_current_stream(context.ordinal)
    return remember(context, stream.ptr, stream)


def consumer_stream(context: ContextState, handle: int) -> StreamOwner | None:
    """The stream that a DLPack consumer names, if it is known to outlive the call."""
    if handle in (0, LEGACY):
        return remember(context, 0)
    if handle == PER_THREAD:
        return None
    torch: Any = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch_stream(context)
    if "cupy" in sys.modules:
        cupy_stream(context)
    return find(context, handle)


def _per_thread(context: ContextState) -> StreamOwner:
    """A stream of our own, tied to the per-thread default stream by waits in both directions.

    No other thread can name a thread's default stream, so none could wait for work that ran there.
    """
    with context.lock:
        context.per_thread_queue = context.per_thread_queue or Queue(context, PER_THREAD)
    local = context.per_thread
    if not hasattr(local, "owner"):
        owner = context.new_owner()
        owner.queue.mirror, owner.queue.fast_key = context.per_thread_queue, None
        local.owner = owner
    result: StreamOwner = local.owner
    return result
