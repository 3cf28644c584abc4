"""cuFFT's plans, and the copies that bring any array into the form that they take."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

from ..._errors import CaptureError, UnsupportedError
from ...sys import OUT, cufft, driver
from .._core._handle import Handle
from .._core._resource import own
from .._objects._stream import Stream
from .._wrapping._operation import forget, operation
from .._wrapping._ptx import bits_of, make_hermitian, scale
from .._wrapping._routine import STREAM, Routine
from .._wrapping._staging import deliver
from .._wrapping._view import View
from ._transform import Transform

_PLANS = 32
_LARGEST_RADIX = 127
_clock = itertools.count()


class Engine(Handle):
    """A cuFFT plan. It owns no workspace, so a cached one holds little memory."""

    __slots__ = ("workspace_size", "setting", "last_use")

    def __init__(self, transform: Transform, stream: Stream) -> None:
        self.setting: tuple[int, int] | None = None
        """The stream and the workspace that the plan was last given."""
        self.last_use = next(_clock)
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

    def prepare(self, plan: int, raw_stream: int, workspace: int) -> None:
        self.last_use = next(_clock)
        if (setting := (raw_stream, workspace)) != self.setting:
            self.setting = None
            cufft.checked.cufftSetStream(plan, raw_stream)
            if workspace:
                cufft.checked.cufftSetWorkArea(plan, workspace)
            self.setting = setting


def _cached_engine(transform: Transform, stream: Stream) -> Engine:
    """Threads need no lock: at worst, two of them make the same plan."""
    engines: dict[Hashable, Engine] = stream._cached("cufft plans", dict)
    key = transform.lengths, transform.batch, transform.is_interleaved, transform.c_type
    if (engine := engines.get(key)) is None:
        engine = engines[key] = Engine(transform, stream)
        for old, _ in sorted(engines.copy().items(), key=lambda item: item[1].last_use)[:-_PLANS]:
            engines.pop(old, None)
            forget(transform_any, stream)
            forget(transform_any_in_place, stream)
    return engine


def _plan_any(routine: Routine, kind: Any, *options: Any, x: View, out: View | None) -> View:
    transform = Transform(kind, x.shape, x.dtype, *options)
    result = routine.output(out, transform.output_shape, transform.output_dtype)
    if transform.batch:
        _execute(routine, transform, _cached_engine(transform, routine.stream), x, result)
    return result


def _plan_given(
    routine: Routine,
    transform: Transform,
    engine: Engine | None,
    device: object,
    *,
    x: View,
    out: View | None,
) -> View:
    """An empty batch has no engine."""
    if x.shape != transform.shape:
        raise ValueError(f"this plan is for the shape {transform.shape}, not {x.shape}")
    if x.dtype != transform.dtype:
        raise TypeError(f"this plan is for {transform.dtype}, not {x.dtype}")
    result = routine.output(out, transform.output_shape, transform.output_dtype)
    if routine.stream.device != device:
        raise ValueError(f"this plan is for {device}, but the stream is on {routine.stream.device}")
    if engine is not None:
        _execute(routine, transform, engine, x, result)
    return result


def _plan_any_in_place(routine: Routine, *options: Any, x: View) -> View:
    return _plan_any(routine, *options, x=x, out=x)


def _plan_given_in_place(routine: Routine, *options: Any, x: View) -> View:
    return _plan_given(routine, *options, x=x, out=x)


transform_any = operation(_plan_any, reads="x", writes="out?")
transform_given = operation(_plan_given, reads="x", writes="out?")
# With two operands, the input would be copied for overlapping the output.
transform_any_in_place = operation(_plan_any_in_place, writes="x")
transform_given_in_place = operation(_plan_given_in_place, writes="x")


def _execute(routine: Routine, transform: Transform, engine: Engine, x: View, result: View) -> None:
    x, result = (view.as_layout(view.layout.transpose(transform.order)) for view in (x, result))
    source = _input(routine, transform, x)
    target = result if _is_dense(transform, result) else routine.temporary(result.shape, result.dtype)
    scratch = routine.temporary((engine.workspace_size,), "uint8") if engine.workspace_size else 0
    plan = routine.keep(engine)
    routine.invoke(engine.prepare, plan, STREAM, scratch)
    direction = cufft.CUFFT_INVERSE if transform.is_inverse else cufft.CUFFT_FORWARD
    routine.call(cufft, "cufftXtExec", plan, source, target, direction)
    if transform.factor != 1:
        scale(routine, target, *bits_of(target.dtype, transform.factor, -0.0))
    deliver(routine, target, result)


def _has_small_factors(length: int) -> bool:
    for factor in range(2, _LARGEST_RADIX + 1):
        while length % factor == 0:
            length //= factor
    return length == 1


def _is_dense(transform: Transform, view: View) -> bool:
    # cuFFT reads and writes real numbers in pairs.
    return view.is_contiguous and view.alignment >= transform.alignment


def _input(routine: Routine, transform: Transform, x: View) -> View:
    """`x` itself, or a copy that is cropped, padded or made complex."""
    shape, dtype = transform.ordered_input, transform.input_dtype
    # A complex-to-real transform overwrites its input.
    if transform.kind != "irfft" and (x.shape, x.dtype) == (shape, dtype) and _is_dense(transform, x):
        return x
    shared, staged = tuple(map(min, x.shape, shape)), routine.temporary(shape, dtype)
    if shared != shape:
        routine.clear(staged)
    corner = tuple(map(slice, shared))
    routine.copy(staged[corner], x[corner])
    if transform.kind == "irfft":
        make_hermitian(routine, staged, transform.lengths)
    return staged
