"""cuRAND's generators on the GPU."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from ..._errors import CaptureError, UnsupportedError
from ..._public_names import public
from ..._signals import WithLock
from .._allocation._layout import ShapeLike, as_shape
from .._core._handle import Handle
from .._core._interrupts import is_interrupt
from .._core._process import process
from .._core._resource import Resource
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._objects._stream import Stream, stream_for, stream_of
from .._wrapping._checks import is_captured, stream_reaching
from .._wrapping._dense import as_out
from .._wrapping._operation import Routines
from ._draws import Draw, Kind, Settings
from ._filling import CAPTURABLE, GROUP, POISSON, CapturedError, Job, Source, fill

_CACHED_JOBS = 256


# A graph's launch moves on only the part of a generator's position that lies in device memory. That is all
# of it for xorwow and mrg32k3a. Philox makes four values at a time, and the host counts those left over.
# mtgp32 and a Philox with some left over would repeat, so in a graph a spare Philox draws for them.
class _State(NamedTuple):
    source: Source
    routines: Routines


@public(".safe.random")
class Generator(Handle):
    """A sequence of random numbers on `stream`'s device. Threads and streams that share it take turns.

    Without a `seed`, the operating system gives one. Each `worker` number gives an independent sequence from
    one seed. `offset` skips that many of cuRAND's values, as the manual details. The Sobol kinds give points
    of `dimensions` coordinates, which lie along a result's first axis. A draw runs on its own `stream=`, else
    on `out`'s, else on this one.
    """

    __slots__ = ("_settings", "_owner", "_state", "_jobs", "_is_aligned", "_is_in_graph", "_choosing")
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
        if is_captured(chosen):
            raise CaptureError(
                "a Generator must be made before the capture, or each launch would seed it again"
            )
        self._owner = chosen._live()
        source = Source(self._settings, chosen)
        if kind in ("philox", "mtgp32"):
            source.spare = Source(self._settings.for_graphs(), chosen)
        self._state: _State | None = _State(source, {})
        self._resource = source._live()
        self._jobs: dict[object, Job] = {}
        self._is_aligned = kind == "philox" and self._settings.offset % GROUP == 0
        self._is_in_graph = False
        self._choosing = WithLock()

    def close(self) -> None:
        self._resource = self._state = None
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
        return self._run("Uniform", shape, dtype, low, high, out, stream)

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
        return self._run("Normal", shape, dtype, mean, std, out, stream)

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
        return self._run("LogNormal", shape, dtype, mean, std, out, stream)

    def poisson(
        self, shape: ShapeLike, *, lam: float = 1, out: object = None, stream: StreamLike | None = None
    ) -> Array:
        """Poisson counts with the mean `lam`, as uint32."""
        return self._run("Poisson", shape, None, lam, None, out, stream)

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
        return self._run("Integers", shape, dtype, low, high, out, stream)

    def _run(
        self,
        name: str,
        shape: ShapeLike,
        dtype: Any,
        a: Any,
        b: Any,
        out: object,
        stream: StreamLike | None,
        is_for_graph: bool = False,
    ) -> Array:
        # 2.0 equals 2, but is no bound for integers, so the key has the types too.
        key = name, shape if type(shape) is int else as_shape(shape), dtype, a, b, type(a), type(b)
        try:
            job = self._jobs.get(key)
        except TypeError as error:  # The checks name the argument that has no hash.
            if is_interrupt(error):
                raise
            job = None
        if job is None:
            job = Job(self._check(name, shape, dtype, a, b))
            if len(self._jobs) >= _CACHED_JOBS:
                self._jobs.clear()
            self._jobs[key] = job
        state: Any = self._state or self._live()
        source, routines = state
        if is_for_graph or process.captures or (job.is_ragged and (self._is_aligned or self._is_in_graph)):
            job, source, is_for_graph = self._for_graphs(job, source, out, stream)
        form = job.form
        if is_new := out is None:
            if type(stream) is not Stream:
                stream = stream_of(self._owner) if stream is None else stream_for(stream=stream)
            if job.room == job.size:
                out = stream.empty(form.shape, form.dtype)
            else:
                out = stream.empty(job.room, form.dtype)[: job.size].reshape(form.shape)
        try:
            result: Array = fill(
                stream, (source, form, is_new, is_for_graph), out, job.first, job.second, routines
            )
            return result
        except CapturedError:  # Another library's, which the routine finds at the least cost.
            pass
        return self._run(name, shape, dtype, a, b, None if is_new else out, stream, is_for_graph=True)

    def _check(self, name: str, shape: ShapeLike, dtype: DTypeLike, a: Any, b: Any) -> Draw:
        settings = self._settings
        if name == "Poisson":
            return settings.poisson(shape, a)
        if name.endswith("Normal"):
            return settings.normal(name, shape, dtype, a, b)
        return (settings.uniform if name == "Uniform" else settings.integers)(shape, dtype, a, b)

    def _for_graphs(
        self, job: Job, source: Source, out: object, stream: StreamLike | None
    ) -> tuple[Job, Source, bool]:
        """What to draw and from where, so that no graph repeats a number, and whether it is captured."""
        draw, spare = job.draw, source.spare
        target = as_out(out, draw.shape, draw.dtype)
        chosen = stream_reaching(
            stream_of(self._owner) if stream is None and out is None else stream, out=target
        )
        source.require_device(chosen.device)
        if is_for_graph := is_captured(chosen):
            if source.kind not in CAPTURABLE:
                raise UnsupportedError(
                    f"a graph would repeat the same {source.kind} numbers at each launch; "
                    f"a capture needs one of the kinds {', '.join(CAPTURABLE)}"
                )
            if draw.function == POISSON:
                raise UnsupportedError(
                    "poisson() cannot be captured: cuRAND frees its tables when lam changes"
                )
            if spare and job.is_ragged and chosen._live().queue.is_foreign and not chosen.is_capturing:
                raise CaptureError(
                    f"another library's graph would repeat these {source.kind} numbers, and has no memory to "
                    f"round the draw up in; draw a multiple of {GROUP}, or use xorwow or mrg32k3a"
                )
        if spare is not None and job.size:
            with self._choosing:
                if is_for_graph and not self._is_aligned:
                    source = spare
                self._is_in_graph |= is_for_graph and self._is_aligned
                if is_for_graph or self._is_in_graph:
                    job = Job(draw._replace(units=-(-draw.units // GROUP) * GROUP))
                if not is_for_graph and job.is_ragged:
                    self._is_aligned = False
        return job, source, is_for_graph
