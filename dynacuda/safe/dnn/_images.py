"""The shapes and layouts of (batch, channels, *space) arrays, and of windows that slide over them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._objects._array import Array
from .._wrapping._dense import Order, Shape, lies_in, row_major
from .._wrapping._view import View
from ._calls import MAX_ELEMENTS

PerAxis = int | Sequence[int]


class Window(NamedTuple):
    """Each field has one number for each spatial axis."""

    stride: Shape
    padding: Shape
    dilation: Shape

    def positions(self, space: Shape, lengths: Shape) -> Shape:
        """How many times a window of these lengths fits along each axis."""
        counts = tuple(
            (size + 2 * padding - dilation * (length - 1) - 1) // stride + 1
            for size, length, stride, padding, dilation in zip(space, lengths, *self, strict=True)
        )
        if min(lengths) < 1 or min(counts) < 1:
            raise ValueError(
                f"a window of {lengths} with dilation {self.dilation} is empty, or does not fit into "
                f"{space} with padding {self.padding}"
            )
        return counts

    def lifted(self) -> Window:
        """cuDNN has no 1D operations, so a line becomes an image of height 1."""
        if len(self.stride) > 1:
            return self
        return Window((1, *self.stride), (0, *self.padding), (1, *self.dilation))


def lifted(shape: Shape) -> Shape:
    return (*shape[:2], 1, shape[2]) if len(shape) == 3 else shape


def spatial_axes(name: str, shape: Shape) -> int:
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"{name} needs a batch, channels and 1 to 3 spatial axes, but has the shape {shape}")
    return len(shape) - 2


def per_axis(name: str, given: int | Shape | None, count: int, least: int) -> Shape:
    """`given` has been through `whole`."""
    if given is None:
        raise TypeError(f"{name} is an integer or a tuple of integers, not None")
    values = given if isinstance(given, tuple) else (given,) * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} numbers, but there are {count} spatial axes")
    # cuDNN adds these up in 32 bits.
    if min(values) < least or max(values) > MAX_ELEMENTS // 4:
        raise ValueError(f"{name} must be from {least} to {MAX_ELEMENTS // 4:,}, not {given}")
    return values


def first_shape(shape: Shape, channels_last: bool) -> Shape:
    """A caller's shape, with the channels second."""
    return (shape[0], shape[-1], *shape[1:-1]) if channels_last else shape


def given_shape(shape: Shape, channels_last: bool) -> Shape:
    """The reverse of `first_shape`."""
    return (shape[0], *shape[2:], shape[1]) if channels_last else shape


def memory_order(ndim: int, channels_last: bool, *, interleaved: bool) -> Order:
    """The order of the caller's axes that puts the channels innermost (`interleaved`), or second."""
    axes = row_major(ndim)
    if interleaved == channels_last:
        return axes
    return given_shape(axes, True) if interleaved else first_shape(axes, True)


def is_interleaved(array: Array | View, channels_last: bool) -> bool:
    """Whether to work with the channels innermost. Only the strides can overrule `channels_last`."""
    other = memory_order(array.ndim, channels_last, interleaved=not channels_last)
    return channels_last != (not array.is_contiguous and lies_in(array, other))
