"""Streams that other libraries made."""

from __future__ import annotations

from typing import Any

from ...sys import OUT, driver
from .._core._context_state import ContextState, primary_context, start
from .._core._current import Current
from .._core._frameworks import imported
from .._core._process import process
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


def legacy_stream(context: ContextState) -> StreamOwner:
    return context.library_streams.get(0) or remember(context, 0)


def torch_stream(context: ContextState) -> StreamOwner:
    # The public torch.cuda.current_stream() costs more than a whole launch.
    handle = imported("torch")._C._cuda_getCurrentRawStream(context.ordinal)
    return context.library_streams.get(handle) or _remember_current(context, handle, None)


def cupy_stream(context: ContextState) -> StreamOwner:
    stream = imported("cupy").cuda.get_current_stream(context.ordinal)
    return context.library_streams.get(stream.ptr) or _remember_current(context, stream.ptr, stream)


def _remember_current(context: ContextState, handle: int, keep: object) -> StreamOwner:
    if handle > PER_THREAD and not find(context, handle):
        context_of_stream(handle)
    return remember(context, handle, keep)


def context_of_stream(handle: int) -> ContextState:
    """The context in which to adopt a stream that is not a default one."""
    start()
    green = driver.has("cuStreamGetGreenCtx") and driver.checked.cuStreamGetGreenCtx(handle, OUT)
    if green:  # It takes the events and the kernels of its primary context.
        return primary_context(_ordinal_of(driver.checked.cuCtxFromGreenCtx(OUT, green)))
    return require_known_context(driver.checked.cuStreamGetCtx(handle, OUT), "this stream")


def require_known_context(handle: int, subject: str) -> ContextState:
    """A primary context, or one that dynacuda was given. Any other might be destroyed without notice."""
    primary = primary_context(_ordinal_of(handle))
    known = [primary, *filter(None, [reference() for reference in process.contexts])]
    for context in known:
        if context.handle == handle and context.primary is primary:
            return context
    raise ValueError(
        f"{subject} belongs to the context {handle:#x}, not to device {primary.ordinal}'s primary context. "
        "Make its library use the primary one, or keep a Context.unsafe_from_handle() of that context"
    )


def _ordinal_of(context: int) -> int:
    with Current(context):
        return int(driver.checked.cuCtxGetDevice(OUT))


def likely_consumers(context: ContextState) -> set[StreamOwner]:
    """PyTorch's and CuPy's current streams, and the legacy one, which every blocking stream follows."""
    owners = {legacy_stream(context)}
    torch: Any = getattr(imported("torch"), "cuda", None)
    if torch is not None and torch.is_initialized():
        owners.add(torch_stream(context))
    if hasattr(imported("cupy"), "cuda"):
        owners.add(cupy_stream(context))
    return owners


def consumer_stream(context: ContextState, handle: int) -> StreamOwner | None:
    """The stream that a DLPack consumer names, if it is known to outlive the call."""
    if handle in (0, LEGACY):
        return legacy_stream(context)
    if handle == PER_THREAD:
        return None
    if owner := context.library_streams.get(handle):
        return owner
    likely_consumers(context)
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
