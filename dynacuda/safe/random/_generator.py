"""cuRAND's generators on the GPU."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from ..._errors import CaptureError, UnsupportedError
from ..._public_names import public
from ...sys import OUT, curand
from .._allocation._layout import ShapeLike
from .._core._handle import Handle
from .._core._resource import own
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._objects._stream import Stream, stream_for, stream_of
from .._wrapping._checks import deliver, stream_reaching
from .._wrapping._dense import as_out
from .._wrapping._ptx import scale, spread
from ._draws import Draw, Kind, Settings

# cuRAND stores up to four numbers at once.
_ALIGNMENT = 32
# Only these keep their whole position in device memory, where a graph's launch moves it on.
_CAPTURABLE = ("philox", "xorwow", "mrg32k3a", "mtgp32")


@public(".safe.random")
class Generator(Handle):
    """A sequence of random numbers on `stream`'s device. Threads and streams that share it take turns.

    Without a `seed`, the operating system gives one. `offset` skips that many numbers. The Sobol kinds
    give points of `dimensions` coordinates, which lie along a result's first axis. A draw runs on its own
    `stream=`, else on `out`'s, else on this one.
    """

    __slots__ = ("_settings", "_owner")

    def __init__(
        self,
        seed: int | None = None,
        *,
        kind: Kind = "philox",
        offset: int = 0,
        dimensions: int = 1,
        stream: StreamLike | None = None,
    ) -> None:
        self._settings = Settings(seed, kind, offset, dimensions)
        chosen = stream_for(stream=stream)
        if chosen.is_capturing:
            raise CaptureError(
                "a Generator must be made before the capture, or each launch would seed it again"
            )
        self._owner = chosen._live()
        calls = curand.checked
        context = self._owner.queue.context
        # Seeding spoils any capture on the device.
        with context.device_wide("making a Generator"):
            self._resource = own(context.primary, calls.curandDestroyGenerator, blocks=True)
            generator = self._resource.create(calls.curandCreateGenerator, OUT, self._settings.c_kind).handle
        with chosen.enqueue(writes=[self]) as raw_stream, context.device_wide("making a Generator"):
            calls.curandSetStream(generator, raw_stream)
            self._settings.apply(generator)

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
        generator, target, size = self.handle, as_out(out, draw.shape, draw.dtype), math.prod(draw.shape)
        chosen = self._stream_for(draw, target, stream)
        if not size:
            return chosen.empty(draw.shape, draw.dtype) if target is None else target
        dense = target if target is not None and target.is_contiguous else None
        fits = dense is not None and dense.nbytes == draw.units * draw.unit.itemsize and not draw.bounds
        values = (
            dense
            if dense is not None and fits and dense.ptr % _ALIGNMENT == 0
            else chosen.empty(draw.units, draw.unit)
        )
        with chosen.enqueue(writes=[values, self]) as raw_stream:
            curand.checked.curandSetStream(generator, raw_stream)
            draw.call(generator, values.ptr)
        if draw.affine:
            scale(values, draw.affine[0], chosen, shift=draw.affine[1])
        if draw.bounds:
            result = chosen.empty(draw.shape, draw.dtype) if dense is None else dense
            spread(result, values.view("uint64"), *draw.bounds, chosen)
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
