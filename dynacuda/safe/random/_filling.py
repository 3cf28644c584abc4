"""The routine that fills an array on the GPU with a draw."""

from __future__ import annotations

import math

from ...sys import OUT, curand
from .._allocation._layout import Layout
from .._core._resource import own
from .._objects._device import Device
from .._objects._stream import Stream
from .._wrapping._checks import require_output
from .._wrapping._operation import operation
from .._wrapping._ptx import bits_of, scale, spread
from .._wrapping._routine import Routine, Variable
from .._wrapping._scalars import Scalar
from .._wrapping._session import Session
from .._wrapping._staging import deliver
from .._wrapping._view import View
from ._draws import Draw, Settings

# cuRAND stores up to four numbers at once.
_ALIGNMENT = 32
GROUP = 4
"""How many values Philox makes at a time."""
CAPTURABLE = ("philox", "xorwow", "mrg32k3a", "mtgp32")
POISSON = "curandGeneratePoisson"
_FIRST, _SECOND = Variable("first"), Variable("second")


class CapturedError(Exception):
    """The stream is being captured, and the draw was not made ready for a graph."""


class Source(Session):
    """A C generator."""

    __slots__ = ("device", "kind", "spare")

    def __init__(self, settings: Settings, stream: Stream) -> None:
        self.spare: Source | None = None
        """It draws for this one in a graph, where this one would repeat."""
        context, calls = stream._live().queue.context, curand.checked
        self.device, self.kind = stream.device, settings.kind
        self._set_stream, self.raw_stream = calls.curandSetStream, None
        self._resource = generator = own(context.primary, calls.curandDestroyGenerator, blocks=True)
        # Seeding spoils any capture on the device.
        with stream.enqueue(writes=[self]) as raw_stream, context.device_wide("making a Generator"):
            generator.create(calls.curandCreateGenerator, OUT, settings.c_kind)
            settings.apply(self.on(raw_stream))

    def require_device(self, device: Device) -> None:
        if device != self.device:
            raise ValueError(f"this generator is on {self.device}, but the stream is on {device}")


class Job:
    """A draw, split into the `form` that a routine is planned for and two numbers that each call gives it."""

    __slots__ = ("draw", "form", "first", "second", "is_ragged", "size", "room")

    def __init__(self, draw: Draw) -> None:
        numbers: list[float] = [*draw.parameters, 0, 0]
        self.draw, self.form = draw, draw._replace(parameters=(0.0,) * len(draw.parameters))
        if draw.affine:
            numbers[:2] = bits_of(draw.dtype, *draw.affine)
            self.form = draw._replace(affine=(1, 0))
        if draw.bounds:
            low, span = draw.bounds
            numbers[:2] = span, low % 2**64
            self.form = draw._replace(bounds=(0, 2**32 if span <= 2**32 else 2**64))
        self.first, self.second = numbers[:2]
        self.is_ragged = bool(draw.units % GROUP) or draw.function == POISSON
        """Whether Philox may have values left over."""
        self.size = math.prod(draw.shape)
        self.room = self.size if draw.bounds else draw.units * draw.unit.itemsize // draw.dtype.itemsize
        """How many elements a new array needs, for cuRAND to write straight to it."""


def _plan_fill(
    routine: Routine,
    source: Source,
    draw: Draw,
    has_room: bool,
    is_for_graph: bool,
    *,
    out: View,
    first: Scalar,
    second: Scalar,
) -> View:
    require_output(out, draw.shape, draw.dtype)
    source.require_device(routine.stream.device)
    if not is_for_graph:
        routine.capture_refusal = CapturedError
    if not out.size:
        return out
    queue = routine.stream._live().queue
    if source.spare and (queue.is_foreign or queue.is_exposed):
        routine.keep(source.spare)  # Another library's capture could not wait for its uses elsewhere.
    routine.only_enqueues = source.kind in CAPTURABLE and draw.function != POISSON
    layout = Layout((draw.units,), draw.unit)
    fits = not draw.bounds and (has_room or layout.nbytes == out.layout.nbytes)
    is_direct = fits and out.is_contiguous and out.alignment >= _ALIGNMENT
    values = out.as_layout(layout) if is_direct else routine.temporary(layout.shape, draw.unit)
    generator, parameters = routine.session(source), (_FIRST, _SECOND)[: len(draw.parameters)]
    for offset, count in draw.pieces():
        routine.call(
            curand, draw.function, generator, values[offset // draw.unit.itemsize :], count, *parameters
        )
    if draw.affine:
        scale(routine, values, _FIRST, _SECOND)
    if draw.bounds:
        target = out if out.is_contiguous else routine.temporary(draw.shape, draw.dtype)
        spread(routine, target, values, 1 if draw.bounds[1] <= 2**32 else 2, _FIRST, _SECOND)
    else:
        target = out if is_direct else values.as_layout(Layout(draw.shape, draw.dtype))
    return deliver(routine, target, out)


fill = operation(_plan_fill, writes="out", scalars="first second")
