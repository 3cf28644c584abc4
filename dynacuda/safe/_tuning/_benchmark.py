"""Timing GPU work."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._errors import CaptureError
from ..._public_names import public
from .._copy._ptx import _entry, launch_builtin
from .._core._context_state import ContextState
from .._core._frameworks import imported
from .._core._process import process
from .._core._work import Work
from .._interop._stream_choice import StreamLike, as_owner
from .._launch._geometry import count
from .._objects._device import Device
from .._objects._stream import Stream, stream_of
from ._watching import queues_used_by

_WARM_UP_SECONDS, _MEASURED_SECONDS = 0.025, 0.1
_LEAST_SAMPLES, _MOST_SAMPLES = 5, 200
_LONGEST_PAUSE = 0.002


@public()
class Timing(NamedTuple):
    """How long one call's work took on the GPU."""

    median_ms: float
    spread_ms: float
    """Half the range between the quartiles."""
    samples_ms: tuple[float, ...]
    bytes_per_second: float | None = None
    flops_per_second: float | None = None

    def __str__(self) -> str:
        factor, unit = (1e3, "us") if self.median_ms < 1 else (1, "ms")
        spread = float(f"{self.spread_ms * factor:.2g}")
        parts = [f"{self.median_ms * factor:.4g} {unit} +/- {spread:g}"]
        if self.bytes_per_second is not None:
            parts.append(f"{self.bytes_per_second / 1e9:.4g} GB/s")
        if self.flops_per_second is not None:
            parts.append(f"{self.flops_per_second / 1e12:.4g} TFLOP/s")
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<Timing {self}, of {len(self.samples_ms)} samples>"


def benchmark(
    call: Callable[[], object],
    *,
    stream: StreamLike | None = None,
    repeat: int | None = None,
    cold: bool = False,
    nbytes: float | None = None,
    flops: float | None = None,
) -> Timing:
    """Time the GPU work that `call()` queues, by events, after a warm-up.

    Without `stream`, it watches each stream that the call uses through dynacuda, and PyTorch's and CuPy's
    current ones. `repeat` is the number of samples, by default as many as fit a tenth of a second.
    `cold` empties the L2 cache before each. With the `nbytes` or `flops` of one call, it gives the rates too.
    """
    if not callable(call):
        raise TypeError(f"benchmark() takes a function that queues the work, not a {type(call).__name__}")
    if repeat is not None and not count(repeat, "repeat"):
        raise ValueError("repeat must be at least 1")
    for name, amount in (("nbytes", nbytes), ("flops", flops)):
        if amount is not None:
            require_amount(amount, name)
    timing = measure(call, stream, repeat=repeat, cold=cold)
    rates = [None if each is None else each / max(timing.median_ms, 1e-9) * 1e3 for each in (nbytes, flops)]
    return timing._replace(bytes_per_second=rates[0], flops_per_second=rates[1])


def require_amount(amount: float, name: str) -> None:
    if isinstance(amount, str | bytes) or not hasattr(amount, "__float__") or getattr(amount, "shape", None):
        raise TypeError(f"{name} is a number, not {amount!r}")
    if not amount >= 0:
        raise ValueError(f"{name} must be at least 0, not {amount}")


def measure(
    call: Callable[[], object],
    stream: StreamLike | None,
    reset: Callable[[Stream | None], None] = lambda stream: None,
    *,
    repeat: int | None = None,
    cold: bool = False,
) -> Timing:
    """`reset` comes before each call, and is not timed. It queues on the stream that it is given, if any."""
    if any(capture.is_on_this_thread() for capture in list(process.captures)):
        raise CaptureError("work cannot be timed while it is being captured; time the graph's launch")
    given = None if stream is None else stream_of(as_owner(stream))
    reset(given)
    # The first call may compile, plan and make streams. JAX runs on streams of its own, which it never names.
    if hasattr(call(), "block_until_ready"):
        if cold:
            raise ValueError("cold=True needs a stream, and JAX does not tell its own")
        sample: Callable[[], float] = functools.partial(_by_the_clock, call)
    else:
        reset(given)
        sample = _Sampler(call, reset, [given] if given else _streams_of(call), cold)
    deadline, start = time.perf_counter() + _WARM_UP_SECONDS, time.perf_counter()
    warm_ups = 0
    while not warm_ups or (time.perf_counter() < deadline and warm_ups < _MOST_SAMPLES):
        sample()
        warm_ups += 1
    fitting = int(_MEASURED_SECONDS * warm_ups / (time.perf_counter() - start))
    samples = tuple([sample() for _ in range(repeat or min(max(fitting, _LEAST_SAMPLES), _MOST_SAMPLES))])
    low, median, high = np.percentile(samples, (25, 50, 75)).tolist()
    return Timing(median, (high - low) / 2, samples)


class _Sampler:
    """Gives the milliseconds from a common start to the end of the last stream's work."""

    def __init__(
        self, call: Callable[[], object], reset: Callable[[Stream], None], streams: list[Stream], cold: bool
    ) -> None:
        self._call, self._reset, self._streams = call, reset, streams
        self._host_seconds = _LONGEST_PAUSE
        # Only the events of one context can be compared, so the first stream waits for those of others.
        self._joined = [each for each in streams if _context_of(each) is not _context_of(streams[0])]
        self._timed = [each for each in streams if each not in self._joined]
        device = streams[0].device
        self._filler = streams[0].empty(2 * device.attribute("l2_cache_size"), "uint8") if cold else None

    def __call__(self) -> float:
        first, *others = self._streams
        for stream in others:
            stream.synchronize()
        self._reset(first)
        if self._filler is not None:
            self._filler.fill(0, stream=first)
        # While the GPU pauses, the host queues the work. Else a short kernel's time would be the launch's.
        queue = first._live().queue
        with Work(queue, (), ()) as raw_stream:
            pause = min(2 * self._host_seconds + 30e-6, _LONGEST_PAUSE)
            launch_builtin(queue.context, raw_stream, _pause_kernel(), 1, [int(pause * 1e9)])
        began = time.perf_counter()
        start = first.record(timing=True)
        for stream in others:
            stream.wait(start)
        self._call()
        for stream in self._joined:
            first.wait(stream)
        ends = [stream.record(timing=True) for stream in self._timed]
        self._host_seconds = time.perf_counter() - began
        return max([end.elapsed_ms(start) for end in ends])


def _by_the_clock(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call().block_until_ready()  # type: ignore[attr-defined]
    return (time.perf_counter() - start) * 1e3


def _streams_of(call: Callable[[], object]) -> list[Stream]:
    streams = [stream_of(owner) for queue in queues_used_by(call) if (owner := queue.owner())]
    ordinals = {stream.device.ordinal for stream in streams}
    if len(ordinals) > 1:
        raise ValueError("the call uses several devices, whose clocks differ; time each with stream=")
    theirs = []
    if (torch := imported("torch")) and torch.cuda.is_initialized():
        theirs.append(torch.cuda.current_stream(*ordinals))
    if cupy := imported("cupy"):
        ordinal = min(ordinals, default=cupy.cuda.get_device_id())
        current = cupy.cuda.get_current_stream(ordinal)
        theirs.append(current if current.ptr else Device(ordinal).legacy_stream)
    for stream in (stream_of(as_owner(each)) for each in theirs):
        # Contexts take turns on the GPU, so even an idle stream of another one would add to the time.
        if not streams or (stream not in streams and _sharer_of(stream) in map(_sharer_of, streams)):
            streams.append(stream)
    if not streams:
        raise ValueError(
            "the call queued no work through dynacuda, PyTorch or CuPy on a stream that existed before it; "
            "make its stream beforehand, or name it as stream="
        )
    return streams


def _context_of(stream: Stream) -> ContextState:
    return stream._live().queue.context


def _sharer_of(stream: Stream) -> ContextState:
    """Its context, or for a green one the primary context, of which that is a part."""
    context = _context_of(stream)
    return context if context.green is None else context.primary


@functools.cache
def _pause_kernel() -> tuple[str, str]:
    """`for (start = now(); now() - start < nanoseconds;) {}`"""
    body = [
        "mov.u64 %v0, %globaltimer;",
        "AGAIN: mov.u64 %v1, %globaltimer; sub.u64 %v1, %v1, %v0; setp.lt.u64 %p, %v1, %a0; @%p bra AGAIN;",
    ]
    return _entry("dynacuda_pause", 1, body)
