"""cuRAND's generators on the GPU."""

from __future__ import annotations

import math
import threading

from numpy.typing import DTypeLike

from ..._errors import CaptureError, UnsupportedError
from ..._public_names import public
from ...sys import OUT, curand
from .._allocation._layout import ShapeLike
from .._core._handle import Handle
from .._core._resource import Resource, own
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._objects._stream import Stream, stream_for, stream_of
from .._wrapping._checks import deliver, stream_reaching
from .._wrapping._dense import as_out
from ._draws import Draw, Kind, Settings
from ._steps import scale, spread

# cuRAND stores up to four numbers at once.
_ALIGNMENT = 32
# A graph's launch moves on only the part of a generator's position that lies in device memory. That is all
# of it for xorwow and mrg32k3a. Philox makes four values at a time, and the host counts those left over.
# mtgp32 and a Philox with some left over would repeat, so in a graph a spare Philox draws for them.
_GROUP = 4
_CAPTURABLE = ("philox", "xorwow", "mrg32k3a", "mtgp32")


@public(".safe.random")
class Generator(Handle):
    """A sequence of random numbers on `stream`'s device. Threads and streams that share it take turns.

    Without a `seed`, the operating system gives one. Each `worker` number gives an independent sequence from
    one seed. `offset` skips that many of cuRAND's values, as the manual details. The Sobol kinds give points
    of `dimensions` coordinates, which lie along a result's first axis. A draw runs on its own `stream=`, else
    on `out`'s, else on this one.
    """

    __slots__ = ("_settings", "_owner", "_spare", "_is_aligned", "_is_in_graph", "_choosing")
    _resource: Resource | None

    def __init__(
        self,
        seed: int | None = None,
        *,
        kind: Kind = "philox",
        offset: int = 0,
        dimensions: int = 1,
        worker: int | None = None,
        stream: StreamLike | None = None,
    ) -> None:
        self._settings = Settings(seed, kind, offset, dimensions, worker)
        chosen = stream_for(stream=stream)
        if chosen.is_capturing:
            raise CaptureError(
                "a Generator must be made before the capture, or each launch would seed it again"
            )
        self._owner = chosen._live()
        self._resource = _create(self._settings, chosen)
        self._spare = _create(self._settings.for_graphs(), chosen) if kind in ("philox", "mtgp32") else None
        self._is_aligned = kind == "philox" and self._settings.offset % _GROUP == 0
        self._is_in_graph = False
        self._choosing = threading.RLock()

    def close(self) -> None:
        self._spare = None
        super().close()

    @property
    def seed(self) -> int | None:
        """The seed that was given or chosen. The Sobol kinds have none."""
        return self._settings.seed

    def uniform(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "float32",
        *,
        low: float = 0,
        high: float = 1,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Uniform numbers. The default range excludes 0 and includes 1; another may round to either end."""
        return self._run(self._settings.uniform(shape, dtype, low, high), out, stream)

    def normal(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "float32",
        *,
        mean: float = 0,
        std: float = 1,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Normal numbers."""
        return self._run(self._settings.normal("Normal", shape, dtype, mean, std), out, stream)

    def lognormal(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "float32",
        *,
        mean: float = 0,
        std: float = 1,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Numbers whose logarithm is normal, with this `mean` and `std`."""
        return self._run(self._settings.normal("LogNormal", shape, dtype, mean, std), out, stream)

    def poisson(
        self, shape: ShapeLike, *, lam: float = 1, out: object = None, stream: StreamLike | None = None
    ) -> Array:
        """Poisson counts with the mean `lam`, as uint32."""
        return self._run(self._settings.poisson(shape, lam), out, stream)

    def integers(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "int32",
        *,
        low: int | None = None,
        high: int | None = None,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Integers from `low`, by default 0, up to but not including `high`. With neither, any of `dtype`."""
        return self._run(self._settings.integers(shape, dtype, low, high), out, stream)

    def _run(self, draw: Draw, out: object, stream: StreamLike | None) -> Array:
        generator, target, size = self._live(), as_out(out, draw.shape, draw.dtype), math.prod(draw.shape)
        chosen = self._stream_for(draw, target, stream)
        if not size:
            return chosen.empty(draw.shape, draw.dtype) if target is None else target
        if (spare := self._spare) is not None:
            is_captured = chosen.is_capturing
            with self._choosing:
                if is_captured and not self._is_aligned:
                    generator = spare
                self._is_in_graph |= is_captured and self._is_aligned
                if is_captured or self._is_in_graph:
                    draw = draw._replace(units=-(-draw.units // _GROUP) * _GROUP)
                if not is_captured and (draw.units % _GROUP or draw.function == "curandGeneratePoisson"):
                    self._is_aligned = False
        dense = target if target is not None and target.is_contiguous else None
        fits = dense is not None and dense.nbytes == draw.units * draw.unit.itemsize and not draw.bounds
        values = (
            dense
            if dense is not None and fits and dense.ptr % _ALIGNMENT == 0
            else chosen.empty(draw.units, draw.unit)
        )
        with chosen.enqueue(writes=[values, Handle._wrap(generator)]) as raw_stream:
            curand.checked.curandSetStream(generator.handle, raw_stream)
            draw.call(generator.handle, values.ptr)
        if draw.affine:
            scale(values, draw.affine[0], chosen, shift=draw.affine[1])
        if draw.bounds:
            result = chosen.empty(draw.shape, draw.dtype) if dense is None else dense
            words = 1 if draw.bounds[1] <= 2**32 else 2
            spread(result, values.view("uint64")[: size * words], *draw.bounds, chosen)
        else:
            result = values if values is dense else values.view(draw.dtype)[:size].reshape(draw.shape)
        return deliver(result, target, chosen)

    def _stream_for(self, draw: Draw, out: Array | None, stream: StreamLike | None) -> Stream:
        own = stream_of(self._owner)
        chosen = stream_reaching(own if stream is None and out is None else stream, out=out)
        if chosen.device != own.device:
            raise ValueError(f"this generator is on {own.device}, but the stream is on {chosen.device}")
        if chosen.is_capturing:
            if self._settings.kind not in _CAPTURABLE:
                raise UnsupportedError(
                    f"a graph would repeat the same {self._settings.kind} numbers at each launch; "
                    f"a capture needs one of the kinds {', '.join(_CAPTURABLE)}"
                )
            if draw.function == "curandGeneratePoisson":
                raise UnsupportedError(
                    "poisson() cannot be captured: cuRAND frees its tables when lam changes"
                )
        return chosen


def _create(settings: Settings, stream: Stream) -> Resource:
    context, calls = stream._live().queue.context, curand.checked
    generator = own(context.primary, calls.curandDestroyGenerator, blocks=True)
    # Seeding spoils any capture on the device.
    with (
        stream.enqueue(writes=[Handle._wrap(generator)]) as raw_stream,
        context.device_wide("making a Generator"),
    ):
        generator.create(calls.curandCreateGenerator, OUT, settings.c_kind)
        calls.curandSetStream(generator.handle, raw_stream)
        settings.apply(generator.handle)
    return generator
