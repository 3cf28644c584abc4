"""Reductions along any axes. cuDNN's own lose infinities, and fault on the largest arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Literal

from .._allocation._layout import collapse
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._objects._stream import stream_for
from .._wrapping import _dense, _staging
from .._wrapping._operation import operation
from .._wrapping._ptx import launch
from .._wrapping._routine import Routine
from .._wrapping._view import View
from . import _calls as calls
from . import _ptx

Reduction = Literal["sum", "prod", "mean", "min", "max", "abs_max", "norm1", "norm2"]

# What is done to each element, between two, and to the result; and the result for no elements.
_REDUCTIONS = {
    "sum": (("", "add", ""), 0.0),
    "prod": (("", "mul", ""), 1.0),
    "mean": (("", "add", "mean"), math.nan),
    "min": (("", "min", ""), None),
    "max": (("", "max", ""), None),
    "abs_max": (("abs", "max", ""), 0.0),
    "norm1": (("abs", "add", ""), 0.0),
    "norm2": (("square", "add", "root"), 0.0),
}
_THREADS = 1 << 18
"""Enough to fill a GPU."""
_WARP, _SHORT = 32, 64
Axes = list[tuple[int, ...]]
"""Each axis's length and stride, innermost first."""


def reduce(
    x: object,
    kind: Reduction,
    *,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """The `"sum"`, `"prod"`, `"mean"`, `"min"`, `"max"`, `"abs_max"`, `"norm1"` or `"norm2"` along `axis`.

    `axis` and `keepdims` mean what they do in NumPy.
    """
    _, of_nothing = calls.choice("kind", kind, _REDUCTIONS)
    if axis is not None and type(axis) is not int:
        axis = tuple(map(operator.index, axis)) if isinstance(axis, Sequence) else operator.index(axis)
    result: Array | tuple[Array] = _reduction(stream, (kind, axis, bool(keepdims)), x, out)
    if isinstance(result, tuple):
        (result,) = result
        result.fill(of_nothing or 0, stream=stream_for(x, out, stream=stream))
    return result


def _plan_reduction(
    routine: Routine,
    kind: str,
    axis: int | tuple[int, ...] | None,
    keepdims: bool,
    *,
    x: View,
    out: View | None,
) -> View | tuple[View]:
    """The result of no elements comes in a tuple, for the caller to fill."""
    dtype = calls.checked_dtype(x=x)
    steps, of_nothing = _REDUCTIONS[kind]
    axes = calls.axes_of(range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis, x.ndim)
    count = math.prod(x.shape[each] for each in axes)
    if not count and of_nothing is None:
        raise ValueError(f"there is no {kind} of no elements, and x has the shape {x.shape}")
    kept = [each for each in range(x.ndim) if keepdims or each not in axes]
    shape = tuple(1 if each in axes else x.shape[each] for each in kept)
    order = _dense.order_of(x)
    result_order = tuple(kept.index(each) for each in order if each in kept)
    result = _staging.result_for(routine, out, shape, dtype, result_order)
    if not x.size:
        return (result,)
    target = _staging.target_for(routine, result, result_order)
    kept_axes = _merged(x, [each for each in order if each not in axes])
    folded_axes = _merged(x, [each for each in order if each in axes])
    _reduce(routine, steps, x, kept_axes, folded_axes, target)
    return _staging.deliver(routine, target, result)


_reduction = operation(_plan_reduction, reads="x", writes="out?")


def _merged(x: View, axes: list[int]) -> Axes:
    return collapse([x.shape[each] for each in axes], [x.strides[each] for each in axes])[::-1] or [(1, 0)]


def _reduce(
    routine: Routine, steps: tuple[str, str, str], x: View, kept: Axes, folded: Axes, target: View
) -> None:
    """Each pass leaves a few partial results for each output, until one is left."""
    before, combine, after = steps
    outputs = target.size
    count = length = x.size // outputs
    # Neighbouring threads should read neighbouring elements.
    is_inner = outputs == 1 or abs(folded[0][1]) < abs(kept[0][1])
    wide = "float64" if x.dtype.itemsize == 8 else "float32"
    while True:
        lanes = max(_THREADS // outputs, _WARP if is_inner else 1)
        lanes = 1 if length <= _SHORT else min(lanes, length // 16)
        result = target if lanes == 1 else routine.temporary((outputs * lanes,), wide)
        names = x.dtype.type.__name__, result.dtype.type.__name__
        kernel = _ptx.fold(*names, (before, combine, after * (lanes == 1)), len(kept), len(folded), is_inner)
        numbers = itertools.chain((outputs, lanes, length, count), *kept, *folded)
        launch(routine, kernel, outputs * lanes, result, x, *numbers)
        if lanes == 1:
            return
        x, length, before, size = result, lanes, "", result.dtype.itemsize
        kept = [(outputs, size * lanes if is_inner else size)]
        folded = [(lanes, size if is_inner else size * outputs)]
