"""Activations and softmax, whose results have the shape and the layout of their input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

from .._allocation._layout import Layout
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping import _dense
from .._wrapping._checks import deliver, stream_reaching
from .._wrapping._dense import Order
from . import _calls as calls
from . import _ptx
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
    if function == "cudnnActivationBackward" and kind in ("relu", "elu"):  # cuDNN's differ where x is NaN.
        _ptx.launch(
            stream, _ptx.rectifier_gradient(target.dtype.type.__name__, kind), target.size, target, inputs
        )
        return
    mode = constant("ACTIVATION_" + ACTIVATIONS[kind])
    settings = calls.descriptor(
        stream, "Activation", "cudnnSetActivationDescriptor", mode, constant("PROPAGATE_NAN"), 1.0
    )
    for start in range(0, target.size, calls.SAFE_ELEMENTS):
        *sources, part = (_piece(array, start) for array in (*inputs, target))
        flat = calls.tensor(stream, (1, 1, 1, part.size), part.dtype)
        calls.call(
            stream, function, [settings], [item for each in sources for item in (flat, each)], (flat, part)
        )


def _piece(array: Array, start: int) -> Array:
    if array.size <= calls.SAFE_ELEMENTS:
        return array
    layout = Layout((min(array.size - start, calls.SAFE_ELEMENTS),), array.dtype)
    return array._view(layout, start * array.dtype.itemsize)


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
        if function == "cudnnSoftmaxForward":  # Some of cuDNN's kernels give numbers for a row of -inf.
            kernel = _ptx.spoil_empty_rows(target.dtype.type.__name__)
            _ptx.launch(on, kernel, shape[0] * shape[2], target, inputs, *shape[1:])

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
