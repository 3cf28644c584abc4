"""Which stream a piece of work runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ...sys import OUT, driver
from .._allocation._span import Memory
from .._core._context_state import current_ordinal, primary_context, start, started_primaries
from .._core._current import Current
from .._core._frameworks import imported
from .._core._handle import Handle
from .._core._queue import PER_THREAD
from .._core._stream_owner import StreamOwner
from . import _foreign_streams
from ._foreign_memory import NoMemory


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
    if first is None:
        first = next(iter([memory.owner for memory in memories if type(memory) is not NoMemory]), None)
    return first or primary_context(current_ordinal()).default_owner()


def as_owner(stream: Any) -> StreamOwner:
    """The owner behind a `Stream`, or behind another library's stream."""
    if isinstance(stream, Handle):
        owner = stream._resource or stream._live()
        if isinstance(owner, StreamOwner):
            return owner
    handle = _handle_of(stream)
    if handle > PER_THREAD:
        for context in started_primaries():
            if not context.was_reset() and (owner := context.library_streams.get(handle)):
                owner.queue.notice_closing()  # A new stream can get a closed one's handle.
                if owner.queue.handle is not None:
                    return owner
        context = _foreign_streams.context_of_stream(handle)
        # A remembered stream would keep any other context in use for good.
        borrow = _foreign_streams.remember if context is context.primary else _foreign_streams.adopt
        return borrow(context, handle, stream)
    # A default stream's handle says nothing about its device. PyTorch's and CuPy's objects may.
    named = getattr(stream, "device_index", getattr(stream, "device_id", None))
    if isinstance(named, int) and named >= 0:
        return _foreign_streams.remember(primary_context(named), handle, stream)
    start()
    if current := driver.checked.cuCtxGetCurrent(OUT):
        context = _foreign_streams.require_known_context(current, "this default stream").primary
    else:
        context = primary_context(0)
    return _foreign_streams.remember(context, handle, stream)


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        version, handle = stream.__cuda_stream__()
        if version != 0:
            raise TypeError(f"__cuda_stream__ has version {version}; only version 0 is known")
        return int(handle)
    torch: Any = imported("torch")
    if _is_from(stream, "torch", "Stream"):  # Before PyTorch 2.10.
        return int(stream.cuda_stream)
    if type(stream) is getattr(torch, "Stream", None) and stream.device.type == "cuda":
        parts = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        return int(torch.cuda.Stream(**parts).cuda_stream)
    if _is_from(stream, "cupy", "Stream") or _is_from(stream, "cupy", "ExternalStream"):  # Before CuPy 14.
        return int(stream.ptr)
    raise TypeError(
        "a stream is a Stream, is PyTorch's or CuPy's, or has __cuda_stream__, "
        f"unlike this {type(stream).__name__}"
    )


def foreign_event(event: Any) -> int | None:
    """The `CUevent` of PyTorch's or CuPy's event, and 0 if it has none yet. `None` for anything else."""
    if _is_from(event, "torch", "Event"):
        return int(event.cuda_event)
    if type(event) is getattr(imported("torch"), "Event", None) and event.device.type == "cuda":
        return int(event.event_id)
    return int(event.ptr) if _is_from(event, "cupy", "Event") else None


def _is_from(value: object, library: str, name: str) -> bool:
    return isinstance(value, getattr(getattr(imported(library), "cuda", None), name, ()))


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
