"""Convolution, forward and backward."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from ..._errors import UnsupportedError
from ...sys import cudnn
from .._allocation._dtypes import DType
from .._allocation._layout import Layout, as_shape
from .._core._interrupts import is_interrupt
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream, stream_for
from .._wrapping import _dense
from .._wrapping._checks import deliver, optional_array, stream_reaching
from .._wrapping._dense import Shape
from . import _calls as calls
from . import _engines as engines
from . import _images as images
from . import _pointwise as pointwise
from ._images import PerAxis, Window
from ._pointwise import Activation

T = TypeVar("T")

# Where each direction's two inputs and its result stand among x, w and y, and the inputs' names.
_ROLES = {
    "FORWARD": ((0, 1, 2), ("x", "w")),
    "BWD_DATA": ((2, 1, 0), ("dy", "w")),
    "BWD_FILTER": ((0, 2, 1), ("x", "dy")),
}


class _Settings(NamedTuple):
    """A call's options, unchecked."""

    direction: engines.Direction
    result_shape: Sequence[int]
    """Given only to the backward functions."""
    activation: Activation | None
    stride: PerAxis
    padding: PerAxis
    dilation: PerAxis
    groups: int
    channels_last: bool
    tf32: bool
    autotune: bool
    deterministic: bool


def convolution(
    x: object,
    w: object,
    *,
    bias: object = None,
    activation: Activation | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    tf32: bool = False,
    autotune: bool = False,
    deterministic: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`activation(x * w + bias)` in 1D to 3D, where `*` is cross-correlation, as in PyTorch.

    `x` is (batch, channels, *space), `w` is (filters, channels / groups, *window) and `bias` is (filters,).
    With `channels_last`, the second axis of `x`, of `w` and of the result comes last instead.
    `tf32` lets float32 be rounded for tensor cores. `autotune` measures the engines at a shape's first call.
    `deterministic` gives the same bits at every run, and overrules `autotune`.
    """
    settings = _Settings(
        "FORWARD",
        (),
        activation,
        stride,
        padding,
        dilation,
        groups,
        channels_last,
        tf32,
        autotune,
        deterministic,
    )
    return _convolve(settings, asarray(x), asarray(w), optional_array(bias), optional_array(out), stream)


def convolution_backward_data(
    dy: object,
    w: object,
    x_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    tf32: bool = False,
    autotune: bool = False,
    deterministic: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient of `convolution(x, w)` for `x`, from its result's gradient `dy`."""
    settings = _Settings(
        "BWD_DATA",
        x_shape,
        None,
        stride,
        padding,
        dilation,
        groups,
        channels_last,
        tf32,
        autotune,
        deterministic,
    )
    return _convolve(settings, asarray(dy), asarray(w), None, optional_array(out), stream)


def convolution_backward_weights(
    dy: object,
    x: object,
    w_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    tf32: bool = False,
    autotune: bool = False,
    deterministic: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient of `convolution(x, w)` for `w`, from its result's gradient `dy`."""
    settings = _Settings(
        "BWD_FILTER",
        w_shape,
        None,
        stride,
        padding,
        dilation,
        groups,
        channels_last,
        tf32,
        autotune,
        deterministic,
    )
    return _convolve(settings, asarray(x), asarray(dy), None, optional_array(out), stream)


def _convolve(
    settings: _Settings,
    first: Array,
    second: Array,
    bias: Array | None,
    out: Array | None,
    stream: StreamLike | None,
) -> Array:
    """`first` decides the layout. The weights never do, being the cheapest to copy."""
    # Checking and planning take longer than many a convolution does. So a call that needed no copy leaves
    # its engine for later calls with equal settings and layouts, and `enqueue` checks the rest.
    stream = stream_for(first, second, bias, out, stream=stream)
    cache, arrays = calls.cache_of(stream), (first, second, bias, out)
    # 2.0 equals 2 but is no stride, so the key has the types too.
    numbers = settings.result_shape, settings.stride, settings.padding, settings.dilation, settings.groups
    types = tuple([tuple(map(type, each)) if type(each) is tuple else type(each) for each in numbers])
    key: object = settings, types, *[None if a is None else (a.shape, a.strides, a.dtype) for a in arrays]
    try:
        known: tuple[engines.Engine, Layout] | None = cache.get(key)
    except TypeError as error:  # A list among the settings.
        if is_interrupt(error):
            raise
        known = key = None
    inputs = [first, second] if bias is None else [first, second, bias]
    if known is None or not _are_aligned_and_apart(inputs, out):
        result, engine = _check_and_run(settings, first, second, bias, out, stream)
        if engine is not None and key is not None:
            cache[key] = engine, result._layout
        return result
    engine, layout = known
    result = stream.empty(layout.size, layout.dtype)._view(layout) if out is None else out
    engine.run(
        stream, _operands(settings, inputs, result), result, calls.workspace(stream, engine.workspace_size)
    )
    return result


def _are_aligned_and_apart(inputs: list[Array], out: Array | None) -> bool:
    """All of them are dense, so each ends `nbytes` after its start."""
    start, end = (0, 0) if out is None else (out._ptr, out._ptr + out.nbytes)
    for array in inputs:
        if array._ptr % _dense.ALIGNMENT or start - array.nbytes < array._ptr < end:
            return False
    return start % _dense.ALIGNMENT == 0


def _operands(settings: _Settings, inputs: Sequence[T], result: T) -> list[T]:
    """The inputs and the result in cuDNN's order: x, w, y and any bias."""
    given = inputs[0], inputs[1], result
    first, second, third = _ROLES[settings.direction][0]  # Each order is its own inverse.
    return [given[first], given[second], given[third], *inputs[2:]]


def _check_and_run(
    settings: _Settings, first: Array, second: Array, bias: Array | None, out: Array | None, stream: Stream
) -> tuple[Array, engines.Engine | None]:
    """The result and, if one engine made it straight from the caller's arrays, that engine."""
    places, names = _ROLES[settings.direction]
    named = {names[0]: first, names[1]: second, "bias": bias}
    dtype = calls.checked_dtype(**named)
    x_shape, w_shape, _ = _operands(settings, [first.shape, second.shape], as_shape(settings.result_shape))
    shapes, problem = _fit(settings, x_shape, w_shape, dtype)
    for name, array, place in zip(names, (first, second), places, strict=False):
        _dense.require_shape(name, array, shapes[place])
    if bias is not None:
        _dense.require_shape("bias", bias, w_shape[:1])
    if settings.activation is not None:
        calls.choice("activation", settings.activation, pointwise.ACTIVATIONS)
    shape, channels_last = shapes[places[2]], bool(settings.channels_last)
    out = _dense.as_out(out, shape, dtype)
    stream_reaching(stream, **named, out=out)

    given = [array for array in named.values() if array is not None]
    preferred = images.is_interleaved(first, channels_last)
    # Every convolution has an engine with the channels second, but not always one with them innermost.
    for interleaved in (True, False) if preferred else (False,):
        order = images.memory_order(len(shape), channels_last, interleaved=interleaved)
        inputs = [_dense.arranged(stream, array, (0,) if array is bias else order) for array in given]
        target = _dense.target_for(stream, out, shape, dtype, order, inputs)
        is_done, engine = _run(stream, settings, problem._replace(interleaved=interleaved), inputs, target)
        if not is_done:
            continue
        if out is None and interleaved != preferred:
            order = images.memory_order(len(shape), channels_last, interleaved=preferred)
            out = _dense.empty_in(stream, shape, dtype, order)
        result = deliver(target, out, stream)
        return result, engine if result is target and inputs == given else None
    raise UnsupportedError(
        f"cuDNN {cudnn.version} has no engine on this GPU for a {dtype} convolution of {x_shape} "
        f"with {w_shape}; it needs another dtype or a later cuDNN"
    )


def _fit(settings: _Settings, x: Shape, w: Shape, dtype: DType) -> tuple[tuple[Shape, ...], engines.Problem]:
    """The shapes of x, w and y as the caller has them, and the plain convolution as cuDNN takes it."""
    count, groups = images.spatial_axes("x", x), operator.index(settings.groups)
    channels_last = bool(settings.channels_last)
    window = Window(
        images.per_axis("stride", settings.stride, count, 1),
        images.per_axis("padding", settings.padding, count, 0),
        images.per_axis("dilation", settings.dilation, count, 1),
    )
    if len(w) != len(x):
        raise ValueError(f"x has the shape {x}, so w needs {len(x)} axes, but has the shape {w}")
    x_first, w_first = images.first_shape(x, channels_last), images.first_shape(w, channels_last)
    if groups < 1 or w[0] % groups:
        raise ValueError(f"{w[0]} filters cannot be split into {groups} groups")
    if x_first[1] != w_first[1] * groups:
        raise ValueError(
            f"x {x} has {x_first[1]} channels, but w {w} with groups={groups} takes {w_first[1] * groups}; "
            f"with channels_last={channels_last} they are the {'last' if channels_last else 'second'} axis"
        )
    y_first = (x[0], w[0], *window.positions(x_first[2:], w_first[2:]))
    lifted = tuple(map(images.lifted, (x_first, w_first, y_first)))
    for name, shape in zip("xwy", lifted, strict=True):
        calls.require_countable(name, math.prod(shape))
    problem = engines.Problem(
        settings.direction,
        lifted,
        dtype,
        False,
        window.lifted(),
        None,
        bool(settings.tf32),
        bool(settings.deterministic),
    )
    return (x, w, images.given_shape(y_first, channels_last)), problem


def _run(
    stream: Stream, settings: _Settings, problem: engines.Problem, inputs: list[Array], target: Array
) -> tuple[bool, engines.Engine | None]:
    """Whether cuDNN could do it, and the engine if one did it all."""
    operands, biases, activation = _operands(settings, inputs, target), inputs[2:], settings.activation
    bias_shape = (1, problem.shapes[1][0], *(1 for _ in problem.window.stride))
    # Measuring could choose another engine in the next process.
    autotune = bool(settings.autotune) and not settings.deterministic
    if all(array.size for array in operands):
        # cuDNN's other fusions give wrong values for some shapes.
        mode = "RELU_FWD" if biases and activation == "relu" else None
        whole = problem._replace(shapes=(*problem.shapes, *(bias_shape for _ in biases)), activation=mode)
        if engines.try_run(stream, whole, operands, target, autotune):
            if mode or activation is None:
                return True, engines.chosen(stream, whole, autotune)
            biases = []
        elif whole == problem or not engines.try_run(stream, problem, operands[:3], target, autotune):
            return False, None
    else:
        target.fill(0, stream=stream)
    if target.size and biases:
        order = images.memory_order(len(bias_shape), False, interleaved=problem.interleaved)
        source, result = (
            calls.tensor(stream, each, target.dtype, order) for each in (bias_shape, problem.shapes[2])
        )
        calls.call(stream, "cudnnAddTensor", [], [source, *biases], (result, target), add=True)
    if target.size and activation is not None:
        pointwise.activate(stream, "cudnnActivationForward", activation, [target], target)
    return True, None
