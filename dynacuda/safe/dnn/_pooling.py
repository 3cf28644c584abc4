"""Max and average pooling, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import UnsupportedError
from .._allocation._layout import as_shape
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping import _dense, _staging
from .._wrapping._dense import Shape
from .._wrapping._operation import operation
from .._wrapping._ptx import launch
from .._wrapping._routine import Routine
from .._wrapping._view import View
from . import _calls as calls
from . import _images as images
from . import _ptx
from ._calls import constant, whole
from ._images import PerAxis, Window

_MODES = {
    "max": "MAX_DETERMINISTIC",
    "mean": "AVERAGE_COUNT_EXCLUDE_PADDING",
    "mean of all": "AVERAGE_COUNT_INCLUDE_PADDING",
}
_FEW_READS = 1 << 16
"""Up to this many, one kernel finds the maxima in less time than it takes to launch cuDNN's and mend them."""
_SMALL_WINDOW = 64


def max_pool(
    x: object,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    channels_last: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The largest element of each window, in 1D to 3D. `stride` is by default the window."""
    return _pool(_forward, stream, "max", None, window, stride, padding, channels_last, x, out)


def max_pool_backward(
    dy: object,
    x: object,
    y: object,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    channels_last: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient for `x`, from that of `y = max_pool(x, window)`."""
    return _pool(_max_backward, stream, "max", None, window, stride, padding, channels_last, y, dy, x, out)


def average_pool(
    x: object,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    count_padding: bool = True,
    channels_last: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The mean of each window, in 1D to 3D. With `count_padding`, the padding's zeros are part of it."""
    mode = "mean of all" if count_padding else "mean"
    return _pool(_forward, stream, mode, None, window, stride, padding, channels_last, x, out)


def average_pool_backward(
    dy: object,
    x_shape: Sequence[int],
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    count_padding: bool = True,
    channels_last: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient for `x`, from that of `average_pool(x, window)`."""
    mode, shape = "mean of all" if count_padding else "mean", as_shape(x_shape)
    return _pool(_mean_backward, stream, mode, shape, window, stride, padding, channels_last, dy, out)


def _pool(
    call: Callable[..., Array],
    stream: StreamLike | None,
    mode: str,
    x_shape: Shape | None,
    window: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    channels_last: bool,
    *arrays: object,
) -> Array:
    if not (type(window) is type(padding) is int and (stride is None or type(stride) is int)):
        window, stride, padding = whole("window", window), whole("stride", stride), whole("padding", padding)
    sizes = window, stride, padding, bool(channels_last)
    try:
        return call(stream, (True, mode, x_shape, sizes), *arrays)
    except UnsupportedError:  # As for a batch that does not fit cuDNN's grid.
        pass
    return call(stream, (False, mode, x_shape, sizes), *arrays)


def _plan_pooling(
    routine: Routine,
    by_cudnn: bool,
    mode: _ptx.Pooling,
    x_shape: Shape | None,
    sizes: Any,
    *,
    out: View | None,
    **arrays: View,
) -> View:
    """The result lies as `x` does, or else as `dy`."""
    leader = arrays.get("x") or arrays["dy"]
    pooling = _Pooling(mode, leader.shape if x_shape is None else x_shape, *sizes)
    calls.checked_dtype(**{name: arrays.get(name) for name in ("dy", "x", "y")})
    for name in ("dy", "y"):
        if name in arrays:
            _dense.require_shape(name, arrays[name], pooling.y_shape)
    shape = pooling.x_shape if "dy" in arrays else pooling.y_shape
    interleaved = images.is_interleaved(leader, pooling.channels_last)
    order = images.memory_order(len(shape), pooling.channels_last, interleaved=interleaved)
    result = _staging.result_for(routine, out, shape, leader.dtype, order)
    if not result.size:
        return result
    inputs = {name: _staging.arranged(routine, view, order) for name, view in arrays.items() if name != "y"}
    target = _staging.target_for(routine, result, order)
    pooling.add_steps(routine, inputs, target, interleaved, by_cudnn)
    return _staging.deliver(routine, target, result)


_forward = operation(_plan_pooling, reads="x", writes="out?")
_max_backward = operation(_plan_pooling, reads="y dy x", writes="out?")
_mean_backward = operation(_plan_pooling, reads="dy", writes="out?")


class _Pooling:
    def __init__(
        self,
        mode: _ptx.Pooling,
        x: Shape,
        window: int | Shape,
        stride: int | Shape | None,
        padding: int | Shape,
        channels_last: bool,
    ) -> None:
        count = images.spatial_axes("x", x)
        lengths = images.per_axis("window", window, count, 1)
        steps = lengths if stride is None else images.per_axis("stride", stride, count, 1)
        slide = Window(steps, images.per_axis("padding", padding, count, 0), (1,) * count)
        first = images.first_shape(x, channels_last)
        if 0 in first[2:] or any(
            2 * pad > length for pad, length in zip(slide.padding, lengths, strict=True)
        ):
            raise ValueError(
                f"every window must hold an element, so the space {first[2:]} cannot be empty "
                f"and the padding {slide.padding} is at most half of the window {lengths}"
            )
        self.mode, self.channels_last = mode, channels_last
        self.lengths, self.slide = (1, *lengths) if count == 1 else lengths, slide.lifted()
        self.x_shape = x
        self.y_shape = images.given_shape((*first[:2], *slide.positions(first[2:], lengths)), channels_last)
        calls.require_countable("x", math.prod(x))
        calls.require_countable("y", math.prod(self.y_shape))

    def add_steps(
        self, routine: Routine, inputs: dict[str, View], target: View, interleaved: bool, by_cudnn: bool
    ) -> None:
        name, geometry = target.dtype.type.__name__, self._geometry(interleaved)
        x, dy = inputs.get("x"), inputs.get("dy")
        source, window = dy or inputs["x"], math.prod(self.lengths)
        is_small = self.mode == "max" and window <= _SMALL_WINDOW and target.size * window <= _FEW_READS
        is_large = max(math.prod(self.x_shape), math.prod(self.y_shape)) > calls.SAFE_ELEMENTS
        if x and dy:
            # cuDNN looks for the element that equals y, and so loses the gradient of a NaN or of -inf.
            places = routine.temporary((dy.size,), "uint32")
            launch(routine, _ptx.pool(name, "place"), dy.size, places, x, *geometry)
            launch(routine, _ptx.pool_gradient(name, "max"), target.size, target, dy, places, *geometry)
        elif by_cudnn and not is_small and not is_large:
            described, output = (self._describe(routine, view, interleaved) for view in (source, target))
            function = "cudnnPoolingBackward" if dy else "cudnnPoolingForward"
            given = (0, 0, *described, 0, 0) if dy else described
            calls.call(routine, function, [self._settings(routine)], given, output)
            if self.mode == "max":  # cuDNN makes an infinity the largest finite number.
                launch(routine, _ptx.pool(name, "mend"), target.size, target, source, *geometry)
        elif dy:
            launch(routine, _ptx.pool_gradient(name, self.mode), target.size, target, dy, dy, *geometry)
        else:
            launch(routine, _ptx.pool(name, self.mode), target.size, target, source, *geometry)

    def _geometry(self, interleaved: bool) -> list[int]:
        x, y = (
            images.lifted(images.first_shape(shape, self.channels_last))
            for shape in (self.x_shape, self.y_shape)
        )
        axes = list(zip(x[2:], y[2:], self.lengths, self.slide.stride, self.slide.padding, strict=True))
        axes = [*reversed(axes), (1, 1, 1, 1, 0)][:3]
        return [x[1] if interleaved else 1, *[number for axis in axes for number in axis]]

    def _describe(self, routine: Routine, array: View, interleaved: bool) -> tuple[int, View]:
        shape = images.lifted(images.first_shape(array.shape, self.channels_last))
        order = images.memory_order(len(shape), False, interleaved=interleaved)
        return calls.tensor(routine, shape, array.dtype, order), array

    def _settings(self, routine: Routine) -> int:
        modes = constant("POOLING_" + _MODES[self.mode]), constant("PROPAGATE_NAN")
        sizes = len(self.lengths), self.lengths, self.slide.padding, self.slide.stride
        return calls.descriptor(routine, "Pooling", "cudnnSetPoolingNdDescriptor", *modes, *sizes)
