"""Activations and softmax, whose results have the shape and the layout of their input."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal

from .._allocation._layout import Layout
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping import _dense, _staging
from .._wrapping._dense import Order
from .._wrapping._operation import operation
from .._wrapping._ptx import launch
from .._wrapping._routine import Routine
from .._wrapping._view import View
from . import _calls as calls
from . import _ptx
from ._calls import choice, constant

Activation = Literal["relu", "sigmoid", "tanh", "elu"]
ACTIVATIONS = {"relu": "RELU", "sigmoid": "SIGMOID", "tanh": "TANH", "elu": "ELU"}


def activation(x: object, kind: Activation, *, out: object = None, stream: StreamLike | None = None) -> Array:
    """`"relu"`, `"sigmoid"`, `"tanh"` or `"elu"` of each element."""
    result: Array = _activation(stream, (choice("kind", kind, ACTIVATIONS),), x, out)
    return result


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
    result: Array = _activation_backward(stream, (choice("kind", kind, ACTIVATIONS),), y, dy, x, out)
    return result


def softmax(
    x: object, *, axis: int = -1, log: bool = False, out: object = None, stream: StreamLike | None = None
) -> Array:
    """The softmax along `axis`, or with `log`, its logarithm. Large values do not overflow."""
    result: Array = _softmax(stream, (operator.index(axis), bool(log)), x, out)
    return result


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
    result: Array = _softmax_backward(stream, (operator.index(axis), bool(log)), y, dy, out)
    return result


def activate(routine: Routine, mode: str, inputs: Sequence[View], target: View) -> None:
    """`inputs` is x, or else y, dy and x. The arrays are dense and lie alike, so they count as flat."""
    is_forward = len(inputs) == 1
    if not is_forward and mode in ("RELU", "ELU"):  # cuDNN's differ where x is NaN.
        kernel = _ptx.rectifier_gradient(target.dtype.type.__name__, mode.lower())
        launch(routine, kernel, target.size, target, *inputs)
        return
    function = "cudnnActivationForward" if is_forward else "cudnnActivationBackward"
    modes = constant("ACTIVATION_" + mode), constant("PROPAGATE_NAN")
    settings = calls.descriptor(routine, "Activation", "cudnnSetActivationDescriptor", *modes, 1.0)
    layout = Layout((target.size,), target.dtype)
    for start in range(0, target.size, calls.SAFE_ELEMENTS):
        *sources, part = (
            each.as_layout(layout)[start : start + calls.SAFE_ELEMENTS] for each in (*inputs, target)
        )
        flat = calls.tensor(routine, (1, 1, 1, part.size), part.dtype)
        calls.call(routine, function, [settings], _described(flat, sources), (flat, part))


def _plan_activation(routine: Routine, mode: str, *, out: View | None, **arrays: View) -> View:
    inputs, target, result, _ = _operands(routine, arrays, out)
    if target.size:
        activate(routine, mode, inputs, target)
    return _staging.deliver(routine, target, result)


def _plan_softmax(routine: Routine, axis: int, log: bool, *, out: View | None, **arrays: View) -> View:
    (axis,) = calls.axes_of((axis,), next(iter(arrays.values())).ndim)
    inputs, target, result, order = _operands(routine, arrays, out)
    if target.size:
        lengths, place = [target.shape[each] for each in order], order.index(axis)
        shape = math.prod(lengths[:place]), lengths[place], math.prod(lengths[place + 1 :])
        rows = calls.tensor(routine, shape, target.dtype)
        mode = "INSTANCE" if shape[2] == 1 else "CHANNEL"
        settings = [constant("SOFTMAX_LOG" if log else "SOFTMAX_ACCURATE"), constant("SOFTMAX_MODE_" + mode)]
        function = "cudnnSoftmaxForward" if "x" in arrays else "cudnnSoftmaxBackward"
        calls.call(routine, function, settings, _described(rows, inputs), (rows, target))
        if "x" in arrays:  # Some of cuDNN's kernels pad a row with the lowest number.
            kernel = _ptx.mend_masked_rows(target.dtype.type.__name__, log)
            launch(routine, kernel, shape[0] * shape[2], target, *inputs, *shape[1:])
    return _staging.deliver(routine, target, result)


_activation = operation(_plan_activation, reads="x", writes="out?")
_activation_backward = operation(_plan_activation, reads="y dy x", writes="out?")
_softmax = operation(_plan_softmax, reads="x", writes="out?")
_softmax_backward = operation(_plan_softmax, reads="y dy", writes="out?")


def _described(descriptor: int, views: Sequence[View]) -> list[View | int]:
    return [item for view in views for item in (descriptor, view)]


def _operands(
    routine: Routine, arrays: dict[str, View], out: View | None
) -> tuple[list[View], View, View, Order]:
    """The inputs and the target as cuDNN takes them, the caller's result, and the order that they share."""
    dtype = calls.checked_dtype(**arrays)
    first = next(iter(arrays.values()))
    for name, array in arrays.items():
        _dense.require_shape(name, array, first.shape)
    order = _dense.order_of(first)
    result = _staging.result_for(routine, out, first.shape, dtype, order)
    inputs = [_staging.arranged(routine, array, order) for array in arrays.values()]
    return inputs, _staging.target_for(routine, result, order), result, order
