"""cuFFT's plans, and the copies that bring any array into the form that they take."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..._errors import CaptureError, UnsupportedError
from ...sys import OUT, cufft, driver
from .._core._handle import Handle
from .._core._resource import own
from .._objects._array import Array
from .._objects._stream import Stream
from .._wrapping._checks import deliver
from .._wrapping._lru import Recent
from .._wrapping._ptx import make_hermitian, scale
from ._transform import Transform

_PLANS = 32
_LARGEST_RADIX = 127


class Engine(Handle):
    """A cuFFT plan. It owns no workspace, so a cached one holds little memory."""

    __slots__ = ("workspace_size", "setting")

    def __init__(self, transform: Transform, stream: Stream) -> None:
        self.setting: tuple[int, int] | None = None
        """The stream and the workspace that the plan was last given."""
        calls = cufft.checked
        lengths, batch = transform.lengths, transform.batch
        side: tuple[Any, int, int] = (lengths, batch, 1) if transform.is_interleaved else (None, 1, 0)
        context = stream._live().queue.context
        self._resource = resource = own(context.primary, calls.cufftDestroy, blocks=True)
        # For a large prime factor cuFFT does something that makes every capture on the device fail.
        is_harmless = all(map(_has_small_factors, lengths))
        try:
            with context.current() if is_harmless else context.device_wide("planning"):
                plan = resource.create(calls.cufftCreate, OUT).handle
                calls.cufftSetAutoAllocation(plan, 0)
                self.workspace_size: int = calls.cufftMakePlanMany64(
                    plan, len(lengths), lengths, *side, *side, getattr(cufft, transform.c_type), batch, OUT
                )
                # The plan's tables are filled on the legacy stream, which ours do not follow.
                driver.checked.cuStreamSynchronize(None)
        except CaptureError:
            raise UnsupportedError(
                f"cuFFT cannot plan the lengths {lengths} during a capture, for a prime factor above "
                f"{_LARGEST_RADIX}. Before the capture, make a Plan or run it once on this stream."
            ) from None


def cached_engine(transform: Transform, stream: Stream) -> Engine:
    engines: Recent[Engine] = stream._cached("cufft plans", lambda: Recent(_PLANS))
    key: Hashable = transform.lengths, transform.batch, transform.is_interleaved, transform.c_type
    return engines.get(key, lambda: Engine(transform, stream))


def execute(
    transform: Transform, engine: Engine | None, x: Array, out: Array | None, stream: Stream
) -> Array:
    """Run a transform on checked arrays. An empty batch has no engine."""
    if engine is None:
        return stream.empty(transform.output_shape, transform.output_dtype) if out is None else out
    order, is_in_order = transform.order, transform.is_in_order
    source = _input(transform, x if is_in_order else x.transpose(*order), stream)
    if out is not None and is_in_order and _can_write(transform, source, out):
        target = out
    else:
        target = stream.empty(transform.ordered_output, transform.output_dtype)
    scratch = stream.empty(engine.workspace_size, "uint8") if engine.workspace_size else None
    calls, plan = cufft.checked, engine.handle
    direction = cufft.CUFFT_INVERSE if transform.is_inverse else cufft.CUFFT_FORWARD
    spoiled = source if transform.kind == "irfft" else None
    with stream.enqueue(reads=[source], writes=[target, spoiled, scratch, engine]) as raw_stream:
        setting = raw_stream, 0 if scratch is None else scratch._ptr
        if setting != engine.setting:
            engine.setting = None
            calls.cufftSetStream(plan, raw_stream)
            if scratch is not None:
                calls.cufftSetWorkArea(plan, scratch._ptr)
            engine.setting = setting
        calls.cufftXtExec(plan, source._ptr, target._ptr, direction)
    if transform.factor != 1:
        scale(target, transform.factor, stream)
    if not is_in_order:
        target = target.transpose(*map(order.index, range(len(order))))
    return (
        target.copy(stream=stream)
        if out is None and not target.is_contiguous
        else deliver(target, out, stream)
    )


def _has_small_factors(length: int) -> bool:
    for factor in range(2, _LARGEST_RADIX + 1):
        while length % factor == 0:
            length //= factor
    return length == 1


def _is_dense(transform: Transform, array: Array) -> bool:
    # cuFFT reads and writes real numbers in pairs.
    return array.is_contiguous and array._ptr % transform.alignment == 0


def _can_write(transform: Transform, source: Array, out: Array) -> bool:
    is_in_place = not transform.is_real and out.ptr == source.ptr
    return _is_dense(transform, out) and (is_in_place or not out.overlaps(source))


def _input(transform: Transform, x: Array, stream: Stream) -> Array:
    """`x` itself, or a copy that is cropped, padded or made complex."""
    shape, dtype = transform.ordered_input, transform.input_dtype
    # A complex-to-real transform overwrites its input.
    if transform.kind != "irfft" and (x.shape, x.dtype) == (shape, dtype) and _is_dense(transform, x):
        return x
    shared = tuple(map(min, x.shape, shape))
    staged = (stream.empty if (shared, x.dtype) == (shape, dtype) else stream.zeros)(shape, dtype)
    landing = staged if x.dtype == dtype else staged.view(x.dtype)[..., ::2]
    corner = tuple(map(slice, shared))
    landing[corner].copy_from(x[corner], stream=stream, wait=False)
    if transform.kind == "irfft":
        make_hermitian(staged, transform.lengths, stream)
    return staged
