"""Giving a library the dense, aligned operands that it needs, from arrays of any layout."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable

from .._allocation._dtypes import DType
from .._allocation._layout import Layout, dense_strides
from .._objects._array import Array
from .._objects._stream import Stream
from ._checks import named_array, require_output
from ._view import View

Shape = tuple[int, ...]
Order = tuple[int, ...]
"""The axes as they lie in memory, outermost first."""

ALIGNMENT = 16
"""The libraries' vector loads need it, and not all of their releases check."""


def common_dtype(supported: Collection[str], **arrays: Array | View | None) -> DType:
    """The one dtype of the arrays, which are named for the message."""
    (first_name, first), *others = ((name, array) for name, array in arrays.items() if array is not None)
    dtype = first.dtype
    if dtype.type.__name__ not in supported:  # `dtype.name` takes microseconds.
        raise TypeError(f"{first_name} is {dtype}, but must be one of {', '.join(supported)}")
    for name, array in others:
        if array.dtype != dtype:
            raise TypeError(f"{name} is {array.dtype}, but {first_name} is {dtype}; they must be alike")
    return dtype


def require_shape(name: str, array: Array | View, shape: Shape) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}, but must have {shape}")


def as_out(out: object, shape: Shape, dtype: DType) -> Array | None:
    """The caller's `out=`, checked."""
    if out is None:
        return None
    array = named_array(out, "out")
    require_output(array, shape, dtype)
    return array


def row_major(ndim: int) -> Order:
    return tuple(range(ndim))


def column_major(ndim: int) -> Order:
    """A row-major batch of column-major matrices."""
    return (*range(ndim - 2), ndim - 1, ndim - 2)


@functools.lru_cache(maxsize=4096)
def layout_in(shape: Shape, dtype: DType, order: Order) -> Layout:
    strides = dense_strides(tuple(shape[axis] for axis in order), dtype.itemsize)
    return Layout(shape, dtype, tuple(strides[order.index(axis)] for axis in range(len(shape))))


def lies_in(array: Array | View, order: Order) -> bool:
    """Whether the elements have no gaps and lie in this order."""
    shape, strides = array.shape, array.strides
    dense = layout_in(shape, array.dtype, order).strides
    return strides == dense or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


def order_of(array: Array | View) -> Order:
    """The order in which a dense array lies. For any other, row-major."""
    plain = row_major(array.ndim)
    if array.is_contiguous:
        return plain
    order = tuple(sorted(plain, key=lambda axis: -array.strides[axis]))
    return order if lies_in(array, order) else plain


def empty_in(stream: Stream, shape: Shape, dtype: DType, order: Order) -> Array:
    layout = layout_in(shape, dtype, order)
    if layout.is_contiguous:
        return stream.empty(shape, dtype)
    return stream.empty(layout.size, dtype)._view(layout)


def copy_in(stream: Stream, array: Array, order: Order) -> Array:
    copy = empty_in(stream, array.shape, array.dtype, order)
    copy.copy_from(array, stream=stream)
    return copy


def _is_usable(array: Array, order: Order) -> bool:
    return array._ptr % ALIGNMENT == 0 and lies_in(array, order)


def is_usable(view: View, order: Order) -> bool:
    """Whether a library can take it where it lies."""
    return view.alignment >= ALIGNMENT and lies_in(view, order)


def arranged(stream: Stream, array: Array, order: Order) -> Array:
    """`array` if a library can read it in this order, else a copy that it can."""
    return array if _is_usable(array, order) else copy_in(stream, array, order)


def target_for(
    stream: Stream, out: Array | None, shape: Shape, dtype: DType, order: Order, inputs: Iterable[Array]
) -> Array:
    """Where a library is to write: `out` if it can, else a new array for `deliver` to copy from."""
    if out is not None and _is_usable(out, order) and not any(map(out.overlaps, inputs)):
        return out
    return empty_in(stream, shape, dtype, order)
