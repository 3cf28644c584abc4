"""Activations and softmax, whose results have the shape and the layout of their input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping import _dense
from .._wrapping._checks import deliver, stream_reaching
from .._wrapping._dense import Order
from . import _calls as calls
from ._calls import constant

Activation = Literal["relu", "sigmoid", "tanh", "elu"]
ACTIVATIONS = {"relu": "RELU", "sigmoid": "SIGMOID", "tanh": "TANH", "elu": "ELU"}


def activation(x: object, kind: Activation, *, out: object = None, stream: StreamLike | None = None) -> Array:
    """`"relu"`, `"sigmoid"`, `"tanh"` or `"elu"` of each element."""
    return _activation("cudnnActivationForward", kind, out, stream, x=asarray(x))


def activation_backward(
    dy: object,
    x: object,
    y: object,
    kind: Activation,
    *,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient for `x`, from that of `y = activation(x, kind)`."""
    return _activation(
        "cudnnActivationBackward", kind, out, stream, y=asarray(y), dy=asarray(dy), x=asarray(x)
    )


def softmax(
    x: object, *, axis: int = -1, log: bool = False, out: object = None, stream: StreamLike | None = None
) -> Array:
    """The softmax along `axis`, or with `log`, its logarithm. Large values do not overflow."""
    return _softmax("cudnnSoftmaxForward", axis, log, out, stream, x=asarray(x))


def softmax_backward(
    dy: object,
    y: object,
    *,
    axis: int = -1,
    log: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The gradient for `x`, from that of `y = softmax(x, axis=axis, log=log)`."""
    return _softmax("cudnnSoftmaxBackward", axis, log, out, stream, y=asarray(y), dy=asarray(dy))


def activate(stream: Stream, function: str, kind: str, inputs: Sequence[Array], target: Array) -> None:
    """The arrays are dense and lie alike, so they count as flat."""
    mode = constant("ACTIVATION_" + ACTIVATIONS[kind])
    settings = calls.descriptor(
        stream, "Activation", "cudnnSetActivationDescriptor", mode, constant("PROPAGATE_NAN"), 1.0
    )
    flat = calls.tensor(stream, (1, 1, 1, target.size), target.dtype)
    calls.call(
        stream, function, [settings], [item for each in inputs for item in (flat, each)], (flat, target)
    )


def _activation(function: str, kind: str, out: object, stream: StreamLike | None, **arrays: Array) -> Array:
    calls.choice("kind", kind, ACTIVATIONS)
    return _map(
        lambda on, inputs, target, _: activate(on, function, kind, inputs, target), out, stream, arrays
    )


def _softmax(
    function: str, axis: int, log: bool, out: object, stream: StreamLike | None, **arrays: Array
) -> Array:
    (axis,) = calls.axes_of((axis,), next(iter(arrays.values())).ndim)

    def run(on: Stream, inputs: Sequence[Array], target: Array, order: Order) -> None:
        lengths, place = [target.shape[each] for each in order], order.index(axis)
        shape = math.prod(lengths[:place]), lengths[place], math.prod(lengths[place + 1 :])
        rows = calls.tensor(on, shape, target.dtype)
        mode = "INSTANCE" if shape[2] == 1 else "CHANNEL"
        settings = [constant("SOFTMAX_LOG" if log else "SOFTMAX_ACCURATE"), constant("SOFTMAX_MODE_" + mode)]
        calls.call(on, function, settings, [item for each in inputs for item in (rows, each)], (rows, target))

    return _map(run, out, stream, arrays)


def _map(
    run: Callable[[Stream, Sequence[Array], Array, Order], None],
    out: object,
    stream: StreamLike | None,
    arrays: dict[str, Array],
) -> Array:
    dtype = calls.checked_dtype(**arrays)
    first = next(iter(arrays.values()))
    for name, array in arrays.items():
        _dense.require_shape(name, array, first.shape)
    out = _dense.as_out(out, first.shape, dtype)
    stream = stream_reaching(stream, **arrays, out=out)
    order = _dense.order_of(first)
    inputs = [_dense.arranged(stream, array, order) for array in arrays.values()]
    target = _dense.target_for(stream, out, first.shape, dtype, order, inputs)
    if target.size:
        run(stream, inputs, target, order)
    return deliver(target, out, stream)
