"""Arrays as a routine is planned with them: a layout at an address that each call supplies."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._allocation._dtypes import DType
from .._allocation._layout import Layout

FULL_ALIGNMENT = 256
"""That of new arrays, and the most that any library makes use of."""
CONSTANT = "0"
"""The base of a view whose offset is its whole address, or is no address at all."""


def alignment_of(address: int) -> int:
    address |= FULL_ALIGNMENT
    return address & -address


class View:
    """`layout`, at `offset` bytes from the address that the routine calls `base`."""

    __slots__ = ("base", "base_alignment", "offset", "layout", "shape", "strides", "dtype", "size", "ndim")

    def __init__(self, base: str, base_alignment: int, offset: int, layout: Layout) -> None:
        self.base, self.base_alignment, self.offset, self.layout = base, base_alignment, offset, layout
        self.shape, self.strides, self.dtype = layout.shape, layout.strides, layout.dtype
        self.size, self.ndim = layout.size, len(layout.shape)

    @property
    def alignment(self) -> int:
        return alignment_of(self.base_alignment | self.offset)

    @property
    def is_contiguous(self) -> bool:
        return self.layout.is_contiguous

    @property
    def is_readonly(self) -> bool:
        return self.layout.is_readonly

    @property
    def transposed(self) -> View:
        """With the last two axes swapped."""
        return self.as_layout(self.layout.transpose((*range(self.ndim - 2), -1, -2)))

    def __getitem__(self, key: Any) -> View:
        offset, layout = self.layout.index(key)
        return View(self.base, self.base_alignment, self.offset + offset, layout)

    def as_layout(self, layout: Layout) -> View:
        return View(self.base, self.base_alignment, self.offset, layout)

    def reshape(self, *shape: int) -> View:
        return self.as_layout(self.layout.reshape(shape))

    def broadcast_to(self, shape: tuple[int, ...]) -> View:
        return self.as_layout(self.layout.broadcast(shape))

    def each(self, batch: tuple[int, ...], axes: int = 2) -> Each:
        """Where each of its matrices starts, for every index of `batch`. `axes` is 1 for vectors."""
        kept = self.ndim - axes
        starts = Layout(self.shape[:kept], self.dtype, self.strides[:kept]).broadcast(batch)
        return Each(self.base, self.base_alignment, self.offset, starts)


class Each(View):
    """As an argument, it makes a routine repeat the call for each of its elements' addresses."""

    __slots__ = ()


def broadcast_batches(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...] | None:
    """The batch that two broadcast to, by NumPy's rules."""
    pairs = list(itertools.zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def counting(start: int, shape: tuple[int, ...] = (), steps: Sequence[int] = ()) -> View:
    """Gives a kernel a number in place of an address: `start`, and a step for each index of each axis."""
    return View(CONSTANT, FULL_ALIGNMENT, start, Layout(shape, np.dtype("uint8"), tuple(steps)))


def below_diagonal(shape: tuple[int, ...]) -> View:
    """The row minus the column, of each element of a matrix."""
    return counting(0, shape[-2:], (1, -1))


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype
