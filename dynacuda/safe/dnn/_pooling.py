"""Max and average pooling, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._errors import UnsupportedError
from .._allocation._layout import as_shape
from .._core._handle import Handle
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping import _dense
from .._wrapping._checks import deliver, stream_reaching
from .._wrapping._dense import Shape
from . import _calls as calls
from . import _images as images
from . import _ptx
from ._calls import constant
from ._images import PerAxis, Window

_MODES = {
    "max": "MAX_DETERMINISTIC",
    "mean": "AVERAGE_COUNT_EXCLUDE_PADDING",
    "mean of all": "AVERAGE_COUNT_INCLUDE_PADDING",
}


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
    x = asarray(x)
    return _Pooling("max", x.shape, window, stride, padding, channels_last).forward(x, out, stream)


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
    x = asarray(x)
    pooling = _Pooling("max", x.shape, window, stride, padding, channels_last)
    return pooling.backward(asarray(dy), x, asarray(y), out, stream)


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
    x = asarray(x)
    pooling = _Pooling(_average(count_padding), x.shape, window, stride, padding, channels_last)
    return pooling.forward(x, out, stream)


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
    pooling = _Pooling(_average(count_padding), as_shape(x_shape), window, stride, padding, channels_last)
    return pooling.backward(asarray(dy), None, None, out, stream)


def _average(count_padding: bool) -> _ptx.Pooling:
    return "mean of all" if count_padding else "mean"


class _Pooling:
    def __init__(
        self,
        mode: _ptx.Pooling,
        x: Shape,
        window: PerAxis,
        stride: PerAxis | None,
        padding: PerAxis,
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
        self.mode, self.channels_last = mode, bool(channels_last)
        self.lengths, self.slide = (1, *lengths) if count == 1 else lengths, slide.lifted()
        self.x_shape = x
        self.y_shape = images.given_shape((*first[:2], *slide.positions(first[2:], lengths)), channels_last)
        calls.require_countable("x", math.prod(x))
        calls.require_countable("y", math.prod(self.y_shape))

    def forward(self, x: Array, out: object, stream: StreamLike | None) -> Array:
        calls.checked_dtype(x=x)
        return self._run("cudnnPoolingForward", {"x": x}, x, self.y_shape, out, stream)

    def backward(
        self, dy: Array, x: Array | None, y: Array | None, out: object, stream: StreamLike | None
    ) -> Array:
        calls.checked_dtype(dy=dy, x=x, y=y)
        _dense.require_shape("dy", dy, self.y_shape)
        if y is not None:
            _dense.require_shape("y", y, self.y_shape)
        return self._run(
            "cudnnPoolingBackward",
            {"y": y, "dy": dy, "x": x},
            dy if x is None else x,
            self.x_shape,
            out,
            stream,
        )

    def _run(
        self,
        function: str,
        arrays: dict[str, Array | None],
        leader: Array,
        shape: Shape,
        out: object,
        stream: StreamLike | None,
    ) -> Array:
        """The result lies as `leader` does."""
        out = _dense.as_out(out, shape, leader.dtype)
        stream = stream_reaching(stream, **arrays, out=out)
        interleaved = images.is_interleaved(leader, self.channels_last)
        order = images.memory_order(len(shape), self.channels_last, interleaved=interleaved)
        inputs = [
            None if array is None else _dense.arranged(stream, array, order) for array in arrays.values()
        ]
        present = [array for array in inputs if array is not None]
        target = _dense.target_for(stream, out, shape, leader.dtype, order, present)
        if not target.size:
            return deliver(target, out, stream)
        name, geometry = target.dtype.type.__name__, self._geometry(interleaved)
        is_forward = function == "cudnnPoolingForward"
        if self.mode == "max" and not is_forward:
            # cuDNN looks for the element that equals y, and so loses the gradient of a NaN or of -inf.
            _, dy, x = present
            places = stream.empty(dy.size, "uint32")
            _ptx.launch(stream, _ptx.pool(name, "place"), dy.size, places, [x], *geometry)
            _ptx.launch(stream, _ptx.pool_gradient(name, "max"), target.size, target, [dy, places], *geometry)
        elif self._try_cudnn(stream, function, inputs, target, interleaved):
            if self.mode == "max":  # cuDNN makes an infinity the largest finite number.
                _ptx.launch(stream, _ptx.pool(name, "mend"), target.size, target, present, *geometry)
        elif is_forward:
            _ptx.launch(stream, _ptx.pool(name, self.mode), target.size, target, present, *geometry)
        else:
            _ptx.launch(
                stream, _ptx.pool_gradient(name, self.mode), target.size, target, present * 2, *geometry
            )
        return deliver(target, out, stream)

    def _try_cudnn(
        self, stream: Stream, function: str, inputs: list[Array | None], target: Array, interleaved: bool
    ) -> bool:
        if max(math.prod(self.x_shape), math.prod(self.y_shape)) > calls.SAFE_ELEMENTS:
            return False
        described: list[Handle | None] = []
        for array in inputs:
            described += (None, None) if array is None else self._describe(stream, array, interleaved)
        output = self._describe(stream, target, interleaved)
        try:
            calls.call(stream, function, [self._settings(stream)], described, output)
        except UnsupportedError:  # As for a batch that does not fit its grid.
            return False
        return True

    def _geometry(self, interleaved: bool) -> list[int]:
        x, y = (
            images.lifted(images.first_shape(shape, self.channels_last))
            for shape in (self.x_shape, self.y_shape)
        )
        axes = list(zip(x[2:], y[2:], self.lengths, self.slide.stride, self.slide.padding, strict=True))
        axes = [*reversed(axes), (1, 1, 1, 1, 0)][:3]
        return [x[1] if interleaved else 1, *[number for axis in axes for number in axis]]

    def _describe(self, stream: Stream, array: Array, interleaved: bool) -> tuple[Handle, Array]:
        shape = images.lifted(images.first_shape(array.shape, self.channels_last))
        order = images.memory_order(len(shape), False, interleaved=interleaved)
        return calls.tensor(stream, shape, array.dtype, order), array

    def _settings(self, stream: Stream) -> Handle:
        modes = constant("POOLING_" + _MODES[self.mode]), constant("PROPAGATE_NAN")
        sizes = len(self.lengths), self.lengths, self.slide.padding, self.slide.stride
        return calls.descriptor(stream, "Pooling", "cudnnSetPoolingNdDescriptor", *modes, *sizes)
