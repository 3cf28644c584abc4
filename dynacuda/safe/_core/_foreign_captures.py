"""Finds the captures of other frameworks, which a device-wide wait would spoil.

The driver does not say whether a context has a capture open: each call that notices one also spoils it. It
answers only for a given stream, so the streams that the frameworks are known to use are asked in turn.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...sys import OUT, driver
from ._current import Current
from ._frameworks import imported

# PyTorch deals every `torch.cuda.Stream` from a ring of this many for each priority, and destroys none.
_TORCH_RING = 32

_torch_pools: dict[int, tuple[int, ...]] = {}


def is_framework_capturing(ordinal: int) -> bool:
    """Whether PyTorch or CuPy is capturing a stream of this device, whose context must be current.

    PyTorch's own streams and CuPy's blocking ones are seen from any thread. CuPy's non-blocking streams, and
    a `torch.cuda.ExternalStream`, are seen only while they are the calling thread's current stream.
    A capture may begin just after the answer, unless `_torch_captures` holds it back.
    """
    is_capturing, status = driver.cuStreamIsCapturing, driver.new("CUstreamCaptureStatus")
    for stream in list(_streams(ordinal)):
        code = is_capturing(stream, status)
        if code == driver.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or (not code and status[0]):
            return True
    return False


def forget_framework_streams(ordinal: int) -> None:
    """A reset of the device has destroyed any that PyTorch had made, though it still deals them out."""
    torch: Any = getattr(imported("torch"), "cuda", None)
    if torch is not None and torch.is_initialized():
        _torch_pools[ordinal] = ()


def _streams(ordinal: int) -> Iterator[int]:
    # Another thread may be halfway through importing either, so that a name is still missing.
    torch: Any = getattr(imported("torch"), "cuda", None)
    if torch is not None and torch.is_initialized() and _is_primary_context_open(ordinal):
        yield torch.current_stream(ordinal).cuda_stream
        yield from _torch_pool(torch, ordinal)
    cupy: Any = getattr(imported("cupy"), "cuda", None)
    if cupy is not None:
        yield cupy.get_current_stream(ordinal).ptr
        yield 0  # The default stream answers with an error while any blocking stream is being captured.


def _is_primary_context_open(ordinal: int) -> bool:
    """PyTorch's streams live there, so listing them would open it."""
    return bool(driver.checked.cuDevicePrimaryCtxGetState(ordinal, OUT, OUT)[1])


def _torch_pool(torch: Any, ordinal: int) -> tuple[int, ...]:
    if ordinal not in _torch_pools:
        # PyTorch makes its streams on first use, in whichever context is current, and keeps them for good.
        with Current(driver.checked.cuDevicePrimaryCtxRetain(OUT, ordinal)):
            least, greatest = torch.Stream.priority_range()
            rings = (_torch_ring(torch, ordinal, priority) for priority in range(greatest, least + 1))
            _torch_pools[ordinal] = tuple(stream for ring in rings for stream in ring)
    return _torch_pools[ordinal]


def _torch_ring(torch: Any, ordinal: int, priority: int) -> set[int]:
    """Takes whole turns, so that the ring is left where it was.

    A stream that another thread takes meanwhile is missed, and one turn more finds it.
    """
    streams: set[int] = set()
    while True:
        known = len(streams)
        streams.update(torch.Stream(ordinal, priority).cuda_stream for _ in range(_TORCH_RING))
        if len(streams) in (known, _TORCH_RING):
            return streams
