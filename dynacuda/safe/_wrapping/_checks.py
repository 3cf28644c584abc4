"""The checks that the math libraries' wrappers make on their arrays, before any C call."""

from __future__ import annotations

from collections.abc import Collection

from ..._signals import unless_interrupt
from .._allocation._dtypes import DType
from .._core._work import is_captured_elsewhere
from .._interop._stream_choice import StreamLike, choose_owner, require_reachable
from .._objects._array import Array, asarray
from .._objects._stream import Stream, stream_of
from ._view import View


def stream_reaching(stream: StreamLike | None, **arrays: Array | None) -> Stream:
    """The stream for work on these arrays, which must all be on its device."""
    memories = {name: array._live() for name, array in arrays.items() if array is not None}
    owner = choose_owner(stream, list(memories.values()))
    for name, memory in memories.items():
        if memory.usage.home is not owner.queue:
            require_reachable(memory, owner, name)
    return stream if type(stream) is Stream else stream_of(owner)


def is_captured(stream: Stream) -> bool:
    """Whether its work goes into anyone's graph."""
    return stream.is_capturing or is_captured_elsewhere(stream._live().queue)


def named_array(source: object, name: str) -> Array:
    """`asarray`, with the argument's name in its refusal."""
    try:
        return asarray(source)
    except unless_interrupt(TypeError) as error:
        raise TypeError(f"{name}: {error}") from None


def optional_array(source: object, name: str = "out") -> Array | None:
    return None if source is None else named_array(source, name)


def require_dtype(dtype: DType, allowed: Collection[str], subject: str) -> None:
    if dtype.name not in allowed:
        raise TypeError(f"{subject} must be {' or '.join(allowed)}, not {dtype}")


def require_output(out: Array | View, shape: tuple[int, ...], dtype: DType, name: str = "out") -> None:
    if out.shape != shape:
        raise ValueError(f"{name} has the shape {out.shape}, but the result has {shape}")
    if out.dtype != dtype:
        raise TypeError(f"{name} is {out.dtype}, but the result is {dtype}")
    if out.is_readonly:
        raise ValueError(f"{name} is read-only")
    if not out.is_contiguous and any(n > 1 and not step for n, step in zip(shape, out.strides, strict=True)):
        raise ValueError(f"{name} is broadcast, so several results would go to one element")


def deliver(result: Array, out: Array | None, stream: Stream) -> Array:
    """The array to return, once `result` has been computed in `out` or in place of it."""
    if out is None or out is result:
        return result
    out.copy_from(result, stream=stream, wait=False)
    return out
