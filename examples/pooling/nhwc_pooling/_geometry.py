"""The kinds of pooling, and the windows that each gives an input. Options mean what PyTorch's do."""

from __future__ import annotations

import functools
import math
import operator
import struct
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

Pair = int | tuple[int, int]

_LIMIT = 2**31 - 1  # The kernels index with 32 bits.


@dataclass(frozen=True)
class Max:
    """The largest element of each window. The stride is by default the window's size."""

    kernel_size: Pair
    _: KW_ONLY
    stride: Pair | None = None
    padding: Pair = 0
    dilation: Pair = 1
    ceil_mode: bool = False


@dataclass(frozen=True)
class Average:
    """The mean of each window. The stride is by default the window's size."""

    kernel_size: Pair
    _: KW_ONLY
    stride: Pair | None = None
    padding: Pair = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


@dataclass(frozen=True)
class AdaptiveAverage:
    """The means of windows that are spread over the input so as to give an output of this size."""

    output_size: Pair


Pooling = Max | Average | AdaptiveAverage


class Axis(NamedTuple):
    size: int
    out: int
    taps: int = 0  # none if adaptive
    stride: int = 1
    padding: int = 0
    dilation: int = 1


class Geometry(NamedTuple):
    batch: int
    channels: int
    y: Axis
    x: Axis
    counts_padding: bool = False
    divisor: int = 0

    @property
    def out_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.y.out, self.x.out, self.channels

    def pack(self) -> bytes:
        """The kernels' `Geometry`."""
        return struct.pack("16i", *self[:2], *self.y, *self.x, *self[4:])


def output_shape(pooling: Pooling, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """The shape that pooling gives images of (batch, height, width, channels)."""
    return geometry_of(pooling, shape).out_shape


@functools.lru_cache(maxsize=256)
def geometry_of(pooling: Pooling, shape: tuple[int, ...]) -> Geometry:
    if len(shape) != 4 or min(shape[1:]) < 1 or shape[0] < 0:
        raise ValueError(
            f"images are (batch, height, width, channels), and only the batch may be 0; got {shape}"
        )
    batch, height, width, channels = shape
    if isinstance(pooling, AdaptiveAverage):
        y, x = map(_adaptive, (height, width), _pair("output_size", pooling.output_size, 1))
    else:
        taps = _pair("kernel_size", pooling.kernel_size, 1)
        stride = taps if pooling.stride is None else _pair("stride", pooling.stride, 1)
        padding = _pair("padding", pooling.padding, 0)
        dilation = _pair("dilation", pooling.dilation if isinstance(pooling, Max) else 1, 1)
        y, x = map(_sliding, (height, width), taps, stride, padding, dilation, [pooling.ceil_mode] * 2)
    geometry = Geometry(batch, channels, y, x)
    if isinstance(pooling, Average):
        divisor = pooling.divisor_override
        if divisor is not None and not 0 < abs(operator.index(divisor)) <= _LIMIT:
            raise ValueError(f"divisor_override must be a 32-bit integer other than 0, not {divisor}")
        geometry = geometry._replace(counts_padding=pooling.count_include_pad, divisor=divisor or 0)
    if max(math.prod(shape), math.prod(geometry.out_shape)) > _LIMIT:
        raise ValueError(f"an array may have at most {_LIMIT:,} elements; split the batch")
    return geometry


def _adaptive(size: int, out: int) -> Axis:
    if size * out > _LIMIT:
        raise ValueError(
            f"an input's length times the output's may be at most {_LIMIT:,}, unlike {size} x {out}"
        )
    return Axis(size, out)


def _sliding(size: int, taps: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Axis:
    if padding > taps // 2:
        raise ValueError(f"padding may be at most half of kernel_size, unlike {padding} and {taps}")
    padded, span = size + 2 * padding, (taps - 1) * dilation + 1
    if padded + span + stride + dilation > _LIMIT:
        raise ValueError(f"the padded length, window, stride and dilation may add up to at most {_LIMIT:,}")
    out = (padded - span + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and (out - 1) * stride >= size + padding:
        out -= 1  # No window starts beyond the image.
    if out < 1:
        raise ValueError(f"the window spans {span} pixels, but the padded image only {padded}")
    return Axis(size, out, taps, stride, padding, dilation)


def _pair(name: str, value: Pair, least: int) -> list[int]:
    numbers = value if isinstance(value, tuple) else (value, value)
    if len(numbers) != 2 or min(numbers) < least:
        raise ValueError(f"{name} is an integer or a tuple of two, each at least {least}; got {value}")
    return list(map(operator.index, numbers))
