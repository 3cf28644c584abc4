"""The transforms that `numpy.fft` has, and the reusable plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from ..._public_names import public
from .._allocation._dtypes import as_dtype
from .._allocation._layout import ShapeLike, as_shape
from .._core._handle import Handle
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._objects._stream import stream_for
from .._wrapping._operation import Routines
from ._engine import Engine, transform_any, transform_any_in_place, transform_given, transform_given_in_place
from ._transform import Kind, Norm, Transform, integers


@public(".safe.fft")
def fft(
    x: object,
    *,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The transform along one axis, cropped or padded with zeros to `n` points."""
    return _transform("fft", x, None if n is None else _as_s(n), [axis], norm, out, stream)


@public(".safe.fft")
def ifft(
    x: object,
    *,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The inverse of `fft`."""
    return _transform("ifft", x, None if n is None else _as_s(n), [axis], norm, out, stream)


@public(".safe.fft")
def rfft(
    x: object,
    *,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The transform of real input along one axis: its first `n // 2 + 1` frequencies."""
    return _transform("rfft", x, None if n is None else _as_s(n), [axis], norm, out, stream)


@public(".safe.fft")
def irfft(
    x: object,
    *,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The inverse of `rfft`. `n` is the result's length, which must be given if it is odd."""
    return _transform("irfft", x, None if n is None else _as_s(n), [axis], norm, out, stream)


@public(".safe.fft")
def fft2(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`fftn` over the last two axes."""
    return _transform("fft", x, s, axes, norm, out, stream)


@public(".safe.fft")
def ifft2(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The inverse of `fft2`."""
    return _transform("ifft", x, s, axes, norm, out, stream)


@public(".safe.fft")
def rfft2(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`rfftn` over the last two axes."""
    return _transform("rfft", x, s, axes, norm, out, stream)


@public(".safe.fft")
def irfft2(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The inverse of `rfft2`."""
    return _transform("irfft", x, s, axes, norm, out, stream)


@public(".safe.fft")
def fftn(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The transform over up to three axes, by default all, cropped or padded to the lengths `s`."""
    return _transform("fft", x, s, axes, norm, out, stream)


@public(".safe.fft")
def ifftn(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The inverse of `fftn`."""
    return _transform("ifft", x, s, axes, norm, out, stream)


@public(".safe.fft")
def rfftn(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The transform of real input over up to three axes, of which the last is halved."""
    return _transform("rfft", x, s, axes, norm, out, stream)


@public(".safe.fft")
def irfftn(
    x: object,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = None,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The inverse of `rfftn`. `s` is the result's lengths, which must be given if the last is odd."""
    return _transform("irfft", x, s, axes, norm, out, stream)


@public(".safe.fft")
class Plan(Handle):
    """One transform, planned once for inputs of this shape and dtype, on any stream of one device.

    `kind` is `"fft"`, `"ifft"`, `"rfft"` or `"irfft"`, and `s`, `axes` and `norm` are those of `fftn`.
    """

    __slots__ = ("_state",)

    def __init__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike,
        *,
        kind: Kind = "fft",
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: Norm = None,
        stream: StreamLike | None = None,
    ) -> None:
        lengths, places = integers(s, "n or s"), integers(axes, "axis or axes")
        transform = Transform(kind, as_shape(shape), as_dtype(dtype), lengths, places, norm)
        chosen = stream_for(stream=stream)
        engine = Engine(transform, chosen) if transform.batch else None
        self._state: tuple[object, Routines, Routines] | None = (transform, engine, chosen.device), {}, {}
        self._resource = (engine or Handle(0, None, device=chosen.device))._live()

    def __call__(self, x: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
        """Transform an array of the planned shape and dtype."""
        state: Any = self._state or self._live()
        options, routines, in_place = state
        result: Array = (
            transform_given_in_place(stream, options, x, in_place)
            if out is x
            else transform_given(stream, options, x, out, routines)
        )
        return result

    def close(self) -> None:
        super().close()
        self._state = None


def _as_s(n: int) -> list[int]:
    if n == -1:  # As in NumPy, only `s` takes it for the input's length.
        raise ValueError("a transform needs at least one point, unlike n=-1")
    return [n]


def _transform(
    kind: Kind,
    x: object,
    s: Sequence[int] | None,
    axes: Sequence[int] | None,
    norm: Norm,
    out: object,
    stream: StreamLike | None,
) -> Array:
    options = kind, s if s is None else integers(s, "n or s"), integers(axes, "axis or axes"), norm
    result: Array = (
        transform_any_in_place(stream, options, x) if out is x else transform_any(stream, options, x, out)
    )
    return result
