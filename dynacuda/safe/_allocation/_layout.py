"""Shapes and strides, and the arithmetic of views."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from ..._signals import unless_interrupt
from ._dtypes import DType, has_padding

ShapeLike = SupportsIndex | Sequence[SupportsIndex]
MAX_DIMENSIONS = 32
_MAX_VIEWS = 16
_MAX_DEPTH = 3


element_keys: dict[DType, object] = {}


def element_key(dtype: DType) -> object:
    """One object for each dtype, so that the launch fast path can compare by identity."""
    return element_keys.get(dtype) or element_keys.setdefault(dtype, object())


class Layout:
    """How an array's elements lie in memory. Only `views` and `depth` change. Strides are in bytes."""

    __slots__ = (
        *("shape", "strides", "dtype", "size", "nbytes"),
        *("is_contiguous", "is_readonly", "hides_fields", "read_key", "write_key", "views", "depth"),
    )

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        strides: tuple[int, ...] | None = None,
        is_readonly: bool = False,
        hides_fields: bool = False,
    ) -> None:
        if len(shape) > MAX_DIMENSIONS:
            raise ValueError(f"an array has at most {MAX_DIMENSIONS} dimensions, not {len(shape)}")
        itemsize = dtype.itemsize
        dense = (itemsize,) if len(shape) == 1 else dense_strides(shape, itemsize)
        self.shape = shape
        self.strides = dense if strides is None else strides
        self.dtype = dtype
        self.size = size = math.prod(shape)
        self.nbytes = size * itemsize
        self.is_contiguous = (
            strides is None
            or strides == dense
            or size == 0
            or all(length == 1 or a == b for length, a, b in zip(shape, strides, dense, strict=True))
        )
        self.views: dict[object, Layout] = {}
        """Some that were derived from this one. Looking one up takes a tenth of the time of making it."""
        self.depth = 0
        """How many layouts keep this one through `views`. With no limit, `a = a.T` in a loop would leak."""
        self.is_readonly = is_readonly
        self.hides_fields = hides_fields
        """Whether the elements' padding may be other data, which a write must leave alone."""
        # Each is the dtype's key if a kernel may use the array that way, so one comparison checks it all.
        self.read_key = (element_keys.get(dtype) or element_key(dtype)) if self.is_contiguous else None
        self.write_key = None if is_readonly else self.read_key

    def extent(self) -> tuple[int, int]:
        """The offsets of the lowest byte, and of the byte past the highest."""
        if self.is_contiguous:
            return 0, self.nbytes
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return low, sum(reaches) - low + self.dtype.itemsize

    def dense(self) -> Layout:
        """That of a new array with this shape and dtype."""
        return self.views.get("dense") or self._remember("dense", Layout(self.shape, self.dtype))

    def _with(self, shape: Iterable[int], strides: Iterable[int]) -> Layout:
        return Layout(tuple(shape), self.dtype, tuple(strides), self.is_readonly, self.hides_fields)

    def _remember(self, key: object, view: Layout) -> Layout:
        if self.depth < _MAX_DEPTH:
            if len(self.views) >= _MAX_VIEWS:
                self.views.clear()
            view.depth = self.depth + 1
            self.views[key] = view
        return view

    def index(self, key: Any) -> tuple[int, Layout]:
        """The offset and the layout of a basic index."""
        if type(key) is slice and self.shape:
            start, stop, step = key.indices(self.shape[0])
            known: object = stop - start if step == 1 else (stop - start, step)
            view = self.views.get(known) or self._remember(known, self._index(key)[1])
            return start * self.strides[0] if view.size else 0, view
        if type(key) is int and self.shape and 0 <= key < self.shape[0]:
            view = self.views.get("row") or self._remember("row", self._index(key)[1])
            return key * self.strides[0] if view.size else 0, view
        if type(key) is not tuple or len(key) > len(self.shape):
            return self._index(key)
        offset = 0
        parts: list[object] = ["index"]
        for item, length, stride in zip(key, self.shape, self.strides, strict=False):
            if type(item) is slice:
                start, stop, step = item.indices(length)
                parts += stop - start, step
            elif type(item) is int and 0 <= item < length:
                start = item
                parts.append("row")
            else:
                return self._index(key)
            offset += start * stride
        view = self.views.get(known := tuple(parts)) or self._remember(known, self._index(key)[1])
        return offset if view.size else 0, view

    def _index(self, key: Any) -> tuple[int, Layout]:
        items = list(key) if isinstance(key, tuple) else [key]
        dots = [place for place, item in enumerate(items) if item is Ellipsis]
        spare = len(self.shape) - sum(item is not None and item is not Ellipsis for item in items)
        if len(dots) > 1:
            raise IndexError("an index can have only one ellipsis")
        if spare < 0:
            raise IndexError(f"too many indices for an array of {len(self.shape)} dimensions")
        place = dots[0] if dots else len(items)
        items[place : place + 1] = [slice(None)] * spare
        offset, shape, strides = 0, [], []
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        for item in items:
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            axis, (length, stride) = next(axes)
            if isinstance(item, slice):
                chosen = range(*item.indices(length))
                offset += chosen.start * stride
                shape.append(len(chosen))
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
            else:
                offset += _position(item, length, axis) * stride
        return (offset if all(shape) else 0), self._with(shape, strides)

    def transpose(self, axes: Sequence[int]) -> Layout:
        """With no axes, they are reversed."""
        known = ("transpose", *map(operator.index, axes)) if axes else "T"
        return self.views.get(known) or self._remember(
            known, self._transpose(axes or range(len(self.shape))[::-1])
        )

    def _transpose(self, axes: Sequence[int]) -> Layout:
        count = len(self.shape)
        order = [axis + count if axis < 0 else axis for axis in map(operator.index, axes)]
        if sorted(order) != list(range(count)):
            raise ValueError(f"the axes {tuple(axes)} are not an order of this array's {count} dimensions")
        return self._with((self.shape[axis] for axis in order), (self.strides[axis] for axis in order))

    def reshape(self, wanted: ShapeLike) -> Layout:
        known = "reshape", _integers(wanted)
        return self.views.get(known) or self._remember(known, self._reshape(wanted))

    def _reshape(self, wanted: ShapeLike) -> Layout:
        shape = list(_integers(wanted))
        if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
            shape[shape.index(-1)] = self.size // known
        if min(shape, default=0) < 0 or math.prod(shape) != self.size:
            raise ValueError(f"an array of shape {self.shape} cannot take the shape {wanted}")
        if self.is_contiguous:
            return Layout(tuple(shape), self.dtype, None, self.is_readonly, self.hides_fields)
        runs = collapse(self.shape, self.strides)
        strides, left, stride = [], 1, self.dtype.itemsize
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, stride = runs.pop()
            if left % length:
                raise ValueError(f"this view cannot take the shape {wanted} in place; call copy() first")
            strides.append(stride)
            left, stride = left // length, stride * length
        return self._with(shape, reversed(strides))

    def view(self, dtype: DType) -> Layout:
        old, new = self.dtype.itemsize, dtype.itemsize
        hides_fields = self.hides_fields if dtype == self.dtype else has_padding(dtype)
        if old == new:
            return Layout(self.shape, dtype, self.strides, self.is_readonly, hides_fields)
        if not self.shape or (self.size and self.shape[-1] > 1 and self.strides[-1] != old):
            raise ValueError(f"viewing {self.dtype} as {dtype} needs a contiguous last axis")
        length, rest = divmod(self.shape[-1] * old, new)
        if rest:
            raise ValueError(f"{self.shape[-1]} elements of {self.dtype} are no whole number of {dtype}")
        return Layout(
            (*self.shape[:-1], length), dtype, (*self.strides[:-1], new), self.is_readonly, hides_fields
        )

    def broadcast(self, shape: tuple[int, ...]) -> Layout:
        added = len(shape) - len(self.shape)
        if added < 0 or any(old not in (1, new) for old, new in zip(self.shape, shape[added:], strict=True)):
            raise ValueError(f"an array of shape {self.shape} cannot be broadcast to {shape}")
        kept = (0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True))
        return Layout(shape, self.dtype, (*[0] * added, *kept), is_readonly=True)


def as_shape(given: ShapeLike) -> tuple[int, ...]:
    shape = _integers(given)
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {given} has a negative length")
    return shape


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length or 1
    return tuple(reversed(strides))


def collapse(shape: Iterable[int], *strides: Iterable[int]) -> list[tuple[int, ...]]:
    """The fewest axes, each `(length, *strides)`, that visit the same elements in the same order."""
    runs: list[tuple[int, ...]] = []
    for length, *steps in zip(shape, *strides, strict=True):
        if length == 1:
            continue
        if runs and all(outer == step * length for outer, step in zip(runs[-1][1:], steps, strict=True)):
            length *= runs.pop()[0]
        runs.append((length, *steps))
    return runs


def _integers(given: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given if isinstance(given, (tuple, list)) else (given,)))
    except unless_interrupt(TypeError):
        raise TypeError(f"a shape is an integer or a tuple of integers, not {given!r}") from None


def _position(item: Any, length: int, axis: int) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "shape", ()) != ():
        raise TypeError(f"an index holds integers, slices, None and ..., not {type(item).__name__}")
    position = operator.index(item)
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of range for axis {axis}, of length {length}")
    return position % length
