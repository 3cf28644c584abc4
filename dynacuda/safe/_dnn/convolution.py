"""Convolution, forward and backward."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from dynacuda._errors import UnsupportedError
from dynacuda.safe import _dense
from dynacuda.safe._array import Array, asarray
from dynacuda.safe._dense import Shape
from dynacuda.safe._dnn import calls, engines, images, pointwise
from dynacuda.safe._dnn.images import PerAxis, Window
from dynacuda.safe._dnn.pointwise import Activation
from dynacuda.safe._layout import as_shape
from dynacuda.safe._math_arguments import deliver, optional_array, stream_reaching
from dynacuda.safe._stream import Stream, StreamLike
from dynacuda.sys import cudnn

# Where each direction's result stands among x, w and y.
_RESULT = {"BWD_DATA": 0, "BWD_FILTER": 1, "FORWARD": 2}


class _Geometry(NamedTuple):
    shapes: tuple[Shape, Shape, Shape]
    """Of x, w and y, as the caller has them."""
    lifted: tuple[Shape, ...]
    """The same, as cuDNN takes them."""
    window: Window
    channels_last: bool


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
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`activation(x * w + bias)` in 1D to 3D, where `*` is cross-correlation, as in PyTorch.

    `x` is (batch, channels, *space), `w` is (filters, channels / groups, *window) and `bias` is (filters,).
    With `channels_last`, the second axis of `x`, of `w` and of the result comes last instead.
    `tf32` lets float32 be rounded for tensor cores. `autotune` measures the engines at a shape's first call.
    """
    x, w, bias = asarray(x), asarray(w), optional_array(bias)
    calls.checked_dtype(x=x, w=w, bias=bias)
    geometry = _geometry(x.shape, w.shape, stride, padding, dilation, groups, channels_last)
    if bias is not None:
        _dense.require_shape("bias", bias, w.shape[:1])
    if activation is not None:
        calls.choice("activation", activation, pointwise.ACTIVATIONS)
    return _convolve("FORWARD", {"x": x, "w": w}, geometry, tf32, autotune, out, stream, bias, activation)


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
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient of `convolution(x, w)` for `x`, from its result's gradient `dy`."""
    dy, w = asarray(dy), asarray(w)
    calls.checked_dtype(dy=dy, w=w)
    geometry = _geometry(as_shape(x_shape), w.shape, stride, padding, dilation, groups, channels_last)
    _dense.require_shape("dy", dy, geometry.shapes[2])
    return _convolve("BWD_DATA", {"dy": dy, "w": w}, geometry, tf32, autotune, out, stream)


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
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient of `convolution(x, w)` for `w`, from its result's gradient `dy`."""
    dy, x = asarray(dy), asarray(x)
    calls.checked_dtype(dy=dy, x=x)
    geometry = _geometry(x.shape, as_shape(w_shape), stride, padding, dilation, groups, channels_last)
    _dense.require_shape("dy", dy, geometry.shapes[2])
    return _convolve("BWD_FILTER", {"x": x, "dy": dy}, geometry, tf32, autotune, out, stream)


def _geometry(
    x: Shape, w: Shape, stride: PerAxis, padding: PerAxis, dilation: PerAxis, groups: int, channels_last: bool
) -> _Geometry:
    count = images.spatial_axes("x", x)
    window = Window(
        images.per_axis("stride", stride, count, 1),
        images.per_axis("padding", padding, count, 0),
        images.per_axis("dilation", dilation, count, 1),
    )
    return _fit(x, w, window, operator.index(groups), bool(channels_last))


@functools.lru_cache(maxsize=1024)
def _fit(x: Shape, w: Shape, window: Window, groups: int, channels_last: bool) -> _Geometry:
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
    y = images.given_shape(y_first, channels_last)
    return _Geometry((x, w, y), lifted, window.lifted(), channels_last)


def _convolve(
    direction: engines.Direction,
    named: dict[str, Array],
    geometry: _Geometry,
    tf32: bool,
    autotune: bool,
    out: object,
    stream: StreamLike | None,
    bias: Array | None = None,
    activation: Activation | None = None,
) -> Array:
    """The first of `named` decides the layout. The weights never do, being the cheapest to copy."""
    leader, other = named.values()
    inputs = [other, leader] if direction == "BWD_DATA" else [leader, other]
    place, channels_last, dtype = _RESULT[direction], geometry.channels_last, leader.dtype
    shape = geometry.shapes[place]
    out = _dense.as_out(out, shape, dtype)
    stream = stream_reaching(stream, **named, bias=bias, out=out)
    biases = [] if bias is None else [_dense.arranged(stream, bias, (0,))]
    bias_shape = (1, *geometry.lifted[1][:1], *(1 for _ in geometry.window.stride))
    preferred = images.is_interleaved(leader, channels_last)

    # Every convolution has an engine with the channels second, but not always one with them innermost.
    for interleaved in (True, False) if preferred else (False,):
        order = images.memory_order(len(shape), channels_last, interleaved=interleaved)
        operands = [_dense.arranged(stream, array, order) for array in inputs]
        target = _dense.target_for(stream, out, shape, dtype, order, operands + biases)
        operands.insert(place, target)
        problem = engines.Problem(direction, geometry.lifted, dtype, interleaved, geometry.window, None, tf32)
        if not all(array.size for array in operands):
            target.fill(0, stream=stream)
        elif (biases or activation) and engines.try_run(
            stream,
            _fused(problem, [bias_shape] * len(biases), activation),
            operands + biases,
            target,
            autotune,
        ):
            break
        elif not engines.try_run(stream, problem, operands, target, autotune):
            continue
        if target.size:
            _finish_unfused(stream, problem, target, biases, bias_shape, activation)
        break
    else:
        raise UnsupportedError(
            f"cuDNN {cudnn.version} has no engine on this GPU for a {dtype} convolution of "
            f"{geometry.shapes[0]} with {geometry.shapes[1]}; it needs another dtype or a later cuDNN"
        )
    if out is None and interleaved != preferred:
        return _dense.copy_in(
            stream, target, images.memory_order(len(shape), channels_last, interleaved=True)
        )
    return deliver(target, out, stream)


def _fused(problem: engines.Problem, biases: list[Shape], activation: Activation | None) -> engines.Problem:
    mode = None if activation is None else pointwise.ACTIVATIONS[activation] + "_FWD"
    return problem._replace(shapes=(*problem.shapes, *biases), activation=mode)


def _finish_unfused(
    stream: Stream,
    problem: engines.Problem,
    y: Array,
    biases: list[Array],
    bias_shape: Shape,
    activation: Activation | None,
) -> None:
    for bias in biases:
        order = images.memory_order(len(bias_shape), False, interleaved=problem.interleaved)
        source, result = (
            calls.tensor(stream, each, y.dtype, order) for each in (bias_shape, problem.shapes[2])
        )
        calls.call(stream, "cudnnAddTensor", [], [source, bias], (result, y), add=True)
    if activation is not None:
        pointwise.activate(stream, "cudnnActivationForward", activation, [y], y)
