"""Reductions along any axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from ...sys import OUT, cudnn
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping import _dense
from .._wrapping._checks import deliver, stream_reaching
from .._wrapping._dense import Order, Shape
from . import _calls as calls
from ._calls import constant

Reduction = Literal["sum", "prod", "mean", "min", "max", "abs_max", "norm1", "norm2"]

# cuDNN's name, the result for no elements, and whether the result for one is its magnitude.
_REDUCTIONS = {
    "sum": ("ADD", 0.0, False),
    "prod": ("MUL", 1.0, False),
    "mean": ("AVG", math.nan, False),
    "min": ("MIN", None, False),
    "max": ("MAX", None, False),
    "abs_max": ("AMAX", 0.0, True),
    "norm1": ("NORM1", 0.0, True),
    "norm2": ("NORM2", 0.0, True),
}
_MAX_AXES = 8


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
    x = asarray(x)
    dtype = calls.checked_dtype(x=x)
    name, of_nothing, is_magnitude = calls.choice("kind", kind, _REDUCTIONS)
    given = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = calls.axes_of(given, x.ndim)
    count = math.prod(x.shape[each] for each in axes)
    if not count and of_nothing is None:
        raise ValueError(f"there is no {kind} of no elements, and x has the shape {x.shape}")
    kept = [each for each in range(x.ndim) if keepdims or each not in axes]
    shape = tuple(1 if each in axes else x.shape[each] for each in kept)
    out = _dense.as_out(out, shape, dtype)
    stream = stream_reaching(stream, x=x, out=out)

    order = _dense.order_of(x)
    if len(_runs(x.shape, order, axes)) > _MAX_AXES:
        order = tuple(sorted(order, key=axes.__contains__))
    result_order = tuple(kept.index(each) for each in order if each in kept)
    target = _dense.target_for(stream, out, shape, dtype, result_order, [x])
    if not x.size:
        target.fill(of_nothing or 0, stream=stream)
    elif count == 1:
        # cuDNN mishandles a reduction of single elements, so it gets each of them twice.
        twice = x.transpose(*order).broadcast_to((2, *(x.shape[each] for each in order)))
        calls.require_countable("a reduction of single elements, which doubles x,", twice.size)
        runs = [(2, True), (x.size, False)]
        _reduce(stream, "AMAX" if is_magnitude else "MAX", twice.copy(stream=stream), runs, target)
    else:
        _reduce(stream, name, _dense.arranged(stream, x, order), _runs(x.shape, order, axes), target)
    return deliver(target, out, stream)


def _runs(shape: Shape, order: Order, axes: list[int]) -> list[tuple[int, bool]]:
    """Neighbouring axes merged: each run's length, and whether it is reduced."""
    groups = itertools.groupby((axis for axis in order if shape[axis] != 1), key=axes.__contains__)
    return [(math.prod(shape[axis] for axis in group), is_reduced) for is_reduced, group in groups]


def _reduce(stream: Stream, name: str, x: Array, runs: list[tuple[int, bool]], target: Array) -> None:
    if x.dtype.name == "bfloat16":  # cuDNN converts it, but does not reduce it.
        wide, wide_target = (stream.empty(array.size, "float32") for array in (x, target))
        _convert(stream, x, wide)
        _reduce(stream, name, wide, runs, wide_target)
        _convert(stream, wide_target, target)
        return
    settings = calls.descriptor(
        stream,
        "ReduceTensor",
        "cudnnSetReduceTensorDescriptor",
        constant("REDUCE_TENSOR_" + name),
        calls.compute_type(x.dtype),
        *map(constant, ("PROPAGATE_NAN", "REDUCE_TENSOR_NO_INDICES", "32BIT_INDICES")),
    )
    source = calls.tensor(stream, tuple(length for length, _ in runs), x.dtype)
    result = calls.tensor(stream, tuple(1 if is_reduced else length for length, is_reduced in runs), x.dtype)
    session = calls.session(stream)
    with stream.enqueue(writes=[session]) as raw_stream:
        nbytes = cudnn.checked.cudnnGetReductionWorkspaceSize(
            session.on(raw_stream), settings.handle, source.handle, result.handle, OUT
        )
    scratch = calls.workspace(stream, nbytes)
    calls.call(
        stream, "cudnnReduceTensor", [settings, None, 0, scratch, nbytes], [source, x], (result, target)
    )


def _convert(stream: Stream, source: Array, target: Array) -> None:
    before, after = (calls.tensor(stream, (1, 1, 1, array.size), array.dtype) for array in (source, target))
    calls.call(stream, "cudnnTransformTensor", [], [before, source], (after, target))
