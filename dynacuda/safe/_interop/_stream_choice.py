"""Which stream a piece of work runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ...sys import OUT, driver
from .._allocation._span import Memory
from .._core._context_state import primary_context, start
from .._core._current import Current
from .._core._handle import Handle
from .._core._queue import PER_THREAD
from .._core._stream_owner import StreamOwner
from . import _foreign_streams


class StreamLike(Protocol):
    """A `Stream`, or another library's stream."""

    def __cuda_stream__(self) -> tuple[int, int]: ...


def choose_owner(stream: object, memories: Sequence[Memory] = ()) -> StreamOwner:
    """`stream`, else the first PyTorch or CuPy array's current stream, else the first array's own."""
    if stream is not None:
        return as_owner(stream)
    first = None
    for memory in memories:
        if memory.follows_library:
            return memory.own_stream()
        if first is None and not memory.is_foreign:
            first = memory.owner
    return first or (memories[0].owner if memories else primary_context(0).default_owner())


def as_owner(stream: Any) -> StreamOwner:
    """The owner behind a `Stream`, or behind another library's stream."""
    if isinstance(stream, Handle):
        owner = stream._resource or stream._live()
        if isinstance(owner, StreamOwner):
            return owner
    if not hasattr(stream, "__cuda_stream__"):
        raise TypeError(f"a stream is a Stream or has __cuda_stream__, unlike this {type(stream).__name__}")
    version, handle = stream.__cuda_stream__()
    if version != 0:
        raise TypeError(f"__cuda_stream__ has version {version}; only version 0 is known")
    # A default stream's handle says nothing about its device. PyTorch's and CuPy's objects do.
    ordinal = getattr(stream, "device_index", getattr(stream, "device_id", 0))
    context = primary_context(max(ordinal, 0) if handle <= PER_THREAD else stream_device(handle))
    return _foreign_streams.remember(context, handle, stream)


def stream_device(handle: int) -> int:
    start()
    with Current(driver.checked.cuStreamGetCtx(handle, OUT)):
        return int(driver.checked.cuCtxGetDevice(OUT))


def require_reachable(memory: Memory, owner: StreamOwner, subject: str = "the array") -> None:
    if not memory.is_reachable_from(owner.queue):
        raise ValueError(
            f"{subject} is on device {memory.owner.queue.context.ordinal}, "
            f"but the stream is on device {owner.queue.context.ordinal}"
        )
