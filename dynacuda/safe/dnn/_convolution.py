"""Convolution, forward and backward."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ..._errors import UnsupportedError
from ..._signals import unless_interrupt
from ...sys import cudnn
from .._allocation._dtypes import DType
from .._allocation._layout import as_shape
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream, stream_for
from .._wrapping import _dense, _staging
from .._wrapping._checks import is_captured, optional_array, require_output
from .._wrapping._dense import Order, Shape
from .._wrapping._operation import forget, operation
from .._wrapping._routine import Routine
from .._wrapping._view import View
from . import _calls as calls
from . import _engines as engines
from . import _images as images
from . import _pointwise as pointwise
from ._calls import whole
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
    """A call's options, of which only the types are checked."""

    direction: engines.Direction
    result_shape: Shape
    """Given only to the backward functions."""
    activation: str | None
    """A `CUDNN_ACTIVATION_` mode."""
    stride: int | Shape
    padding: int | Shape
    dilation: int | Shape
    groups: int
    channels_last: bool
    tf32: bool
    deterministic: bool
    autotune: bool


class _UnmeasuredError(Exception):
    """Measuring needs arrays, which a plan lacks. It gives the problem, the order and the result's shape."""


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
    mode = None if activation is None else calls.choice("activation", activation, pointwise.ACTIVATIONS)
    options = _options(stride, padding, dilation, groups, channels_last, tf32, autotune, deterministic)
    return _convolve(stream, ("FORWARD", (), mode, options), x, w, bias, out)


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
    options = _options(stride, padding, dilation, groups, channels_last, tf32, autotune, deterministic)
    return _convolve(stream, ("BWD_DATA", as_shape(x_shape), None, options), dy, w, None, out)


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
    options = _options(stride, padding, dilation, groups, channels_last, tf32, autotune, deterministic)
    return _convolve(stream, ("BWD_FILTER", as_shape(w_shape), None, options), x, dy, None, out)


def _options(
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    groups: int,
    channels_last: bool,
    tf32: bool,
    autotune: bool,
    deterministic: bool,
) -> tuple[object, ...]:
    """The last fields of `_Settings`."""
    return (
        whole("stride", stride),
        whole("padding", padding),
        whole("dilation", dilation),
        operator.index(groups),
        bool(channels_last),
        bool(tf32),
        bool(deterministic),
        # Measuring could choose another engine in the next process.
        bool(autotune) and not deterministic,
    )


def _convolve(
    stream: StreamLike | None, options: Any, first: object, second: object, bias: object, out: object
) -> Array:
    call = _CALLS[options[0]]
    while True:
        try:
            result: Array = call(stream, options, first, second, bias, out)
            return result
        except engines.RefusedError:
            forget(call, stream_for(first, second, bias, out, stream=stream))
            continue
        except _UnmeasuredError as error:
            problem, order, shape = error.args
        chosen = stream_for(first, second, bias, out, stream=stream)
        inputs = [_dense.arranged(chosen, asarray(array), order) for array in (first, second)]
        inputs += [_dense.arranged(chosen, asarray(bias), (0,)) for _ in problem.shapes[3:]]
        # Every input is read again after the measuring, even a bias that this problem leaves out.
        spared = [asarray(array) for array in (first, second, bias) if array is not None]
        target = _dense.target_for(chosen, optional_array(out), shape, problem.dtype, order, spared)
        engines.measure(chosen, problem, _operands(problem.direction, inputs, target), target)
        del inputs, target


def _operands(direction: engines.Direction, inputs: Sequence[T], result: T) -> list[T]:
    """The inputs and the result in cuDNN's order: x, w, y and any bias."""
    given = inputs[0], inputs[1], result
    first, second, third = _ROLES[direction][0]  # Each order is its own inverse.
    return [given[first], given[second], given[third], *inputs[2:]]


def _plan_convolution(
    routine: Routine,
    direction: engines.Direction,
    result_shape: Shape,
    activation: str | None,
    options: Any,
    *,
    bias: View | None,
    out: View | None,
    **named: View,
) -> View:
    """The first input decides the layout. The weights never do, being the cheapest to copy."""
    settings = _Settings(direction, result_shape, activation, *options)
    places, (first, second) = _ROLES[direction][0], named.values()
    dtype = calls.checked_dtype(**named, bias=bias)
    x_shape, w_shape, _ = _operands(direction, [first.shape, second.shape], result_shape)
    shapes, problem = _fit(settings, x_shape, w_shape, dtype)
    for (name, view), place in zip(named.items(), places, strict=False):
        _dense.require_shape(name, view, shapes[place])
    if bias is not None:
        _dense.require_shape("bias", bias, w_shape[:1])
    shape, channels_last = shapes[places[2]], settings.channels_last
    if out is not None:
        require_output(out, shape, dtype)

    preferred = interleaved = images.is_interleaved(first, channels_last)
    order = result_order = images.memory_order(len(shape), channels_last, interleaved=preferred)
    bias_shape, engine = (1, w_shape[0], *(1 for _ in problem.window.stride)), None
    if all(map(math.prod, shapes)):
        # cuDNN's other fusions give wrong values for some shapes.
        fused = problem._replace(
            shapes=(*problem.shapes, bias_shape), activation="RELU_FWD" if activation == "RELU" else None
        )
        # Every convolution has an engine with the channels second, but not always one with them innermost.
        layouts, fusions = (True, False) if preferred else (False,), (fused, problem) if bias else (problem,)
        for interleaved, problem in itertools.product(layouts, fusions):
            order = images.memory_order(len(shape), channels_last, interleaved=interleaved)
            if engine := _engine(
                routine, problem._replace(interleaved=interleaved), settings.autotune, order, shape
            ):
                break
        else:
            raise UnsupportedError(
                f"cuDNN {cudnn.version} has no engine on this GPU for a {dtype} convolution of {x_shape} "
                f"with {w_shape}; it needs another dtype or a later cuDNN"
            )

    result = out or routine.result(shape, dtype, result_order)
    if not result.size:
        return result
    target = _staging.target_for(routine, result, order)
    biases = [_staging.arranged(routine, bias, (0,))] if bias else []
    is_fused = len(problem.shapes) > 3
    if engine:
        inputs = [_staging.arranged(routine, view, order) for view in (first, second)]
        operands = _operands(direction, inputs + biases * is_fused, target)
        routine.keep(engine)
        scratch = (
            routine.keep(_workspace(routine.stream, engine.workspace_size)) if engine.workspace_size else 0
        )
        routine.invoke(engine.execute, routine.session(calls.session(routine.stream)), scratch, *operands)
    else:
        routine.clear(target)
    if biases and not is_fused:
        order = images.memory_order(len(bias_shape), False, interleaved=interleaved)
        added, total = (calls.tensor(routine, each, dtype, order) for each in (bias_shape, problem.shapes[2]))
        calls.call(routine, "cudnnAddTensor", [], [added, *biases], (total, target), add=True)
    if activation and not problem.activation:
        pointwise.activate(routine, activation, [target], target)
    return _staging.deliver(routine, target, result)


_CALLS = {
    direction: operation(_plan_convolution, reads=f"{' '.join(names)} bias?", writes="out?")
    for direction, (_, names) in _ROLES.items()
}


def _engine(
    routine: Routine, problem: engines.Problem, autotune: bool, order: Order, shape: Shape
) -> engines.Engine | None:
    if autotune:
        try:
            return engines.measured(routine.stream, problem)
        except unless_interrupt(KeyError):
            if not is_captured(routine.stream):
                raise _UnmeasuredError(problem, order, shape) from None
        routine.is_reusable = False
    return engines.chosen(routine.stream, problem)


def _workspace(stream: Stream, nbytes: int) -> Array:
    """One workspace serves all of a stream's calls, so that a graph of many does not hold one for each."""
    cache = engines.cache_of(stream)
    array: Array | None = cache.get(_workspace)
    if array is None or array.size < nbytes:
        for call in _CALLS.values():
            forget(call, stream)
        array = cache[_workspace] = stream.empty(nbytes, "uint8")
    return array


def _fit(settings: _Settings, x: Shape, w: Shape, dtype: DType) -> tuple[tuple[Shape, ...], engines.Problem]:
    """The shapes of x, w and y as the caller has them, and the plain convolution as cuDNN takes it."""
    count, groups = images.spatial_axes("x", x), settings.groups
    channels_last = settings.channels_last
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
        settings.tf32,
        settings.deterministic,
    )
    return (x, w, images.given_shape(y_first, channels_last)), problem
