"""The sizes of a convolution, checked."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Sequence
from typing import NamedTuple

Pair = int | Sequence[int]

# The kernel indexes with 32 bits, and looks up to one tile past the end.
_LIMIT = 2**31 - 256


class Axis(NamedTuple):
    size: int
    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        """The distance from the first tap to the last."""
        return (self.taps - 1) * self.dilation

    @property
    def out(self) -> int:
        return (self.size + 2 * self.padding - self.reach - 1) // self.stride + 1


class Problem(NamedTuple):
    batch: int
    channels: int
    filters: int
    y: Axis
    x: Axis

    @property
    def out_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.y.out, self.x.out, self.filters

    def pack(self) -> bytes:
        """The kernel's `Problem`."""
        return struct.pack("15i", *self[:3], *self.y, self.y.out, *self.x, self.x.out)


def describe(
    images: tuple[int, ...], weights: tuple[int, ...], stride: Pair, padding: Pair, dilation: Pair
) -> Problem:
    if len(images) != 4 or len(weights) != 4 or images[3] != weights[3]:
        raise ValueError(
            "images are (batch, height, width, channels) and weights are (filters, rows, columns, channels), "
            f"with the same channels; got {images} and {weights}"
        )
    if 0 in images[1:] + weights:
        raise ValueError(f"only the batch may be empty; got images of {images} and weights of {weights}")
    options = _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1)
    y, x = map(Axis, images[1:3], weights[1:3], *options)
    for axis in (y, x):
        if axis.out < 1:
            raise ValueError(
                f"the filter spans {axis.reach + 1} pixels, but the padded image only "
                f"{axis.size + 2 * axis.padding}"
            )
    problem = Problem(images[0], images[3], weights[0], y, x)
    counts = map(math.prod, (images, weights, problem.out_shape))
    if max(*counts, *y, *x, y.size + 2 * y.padding, x.size + 2 * x.padding) > _LIMIT:
        raise ValueError(f"no array's size, padded length or option may exceed {_LIMIT:,}; split the batch")
    return problem


def _pair(name: str, value: Pair, least: int) -> list[int]:
    pair = [operator.index(number) for number in (value if isinstance(value, Sequence) else (value, value))]
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"{name} is one integer or two, each at least {least}; got {value}")
    return pair
