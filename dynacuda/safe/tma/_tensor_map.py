"""Encoding a tensor map, and passing it to a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ..._public_names import public
from ...sys import driver
from .._allocation._span import Span
from .._compiler._signature import CType
from .._core._resource import Resource
from .._launch._conversion import Argument, KernelArgument
from .._objects._array import Array, array_of, asarray
from . import _rules as rules


class _Encoded(NamedTuple):
    struct: Any
    span: Span
    is_readonly: bool
    box_nbytes: int

    @property
    def handle(self) -> int:
        return int(driver.cast("size_t", self.struct))

    @property
    def data(self) -> bytes:
        return bytes(driver.cast("unsigned char *", self.struct)[0:128])


@public(".safe.tma")
class TensorMap(KernelArgument):
    """An argument for a `const __grid_constant__ CUtensorMap` parameter. It keeps its array alive.

    `handle` is the address of the `CUtensorMap` on the host, and `bytes()` gives a copy of it.
    """

    __slots__ = ()
    _resource: _Encoded | None

    def __init__(self) -> None:
        raise TypeError("a TensorMap is made by tma.tiled() or tma.im2col()")

    @property
    def box_nbytes(self) -> int:
        """The bytes that one copy moves, which is what its barrier must expect."""
        return int(self._live().box_nbytes)

    @property
    def is_readonly(self) -> bool:
        """Whether a launch counts as a read of the array, rather than as a write."""
        return bool(self._live().is_readonly)

    def __bytes__(self) -> bytes:
        return bytes(self._live().data)

    def _used_resources(self) -> list[Resource]:
        return [self._live().span.memory]

    def _written(self) -> Array | None:
        """What `autotune` puts back."""
        return None if self.is_readonly else array_of(self._live().span)

    def _as_argument(self, expected: CType) -> Argument:
        is_alike = expected.kind == "unknown" or (expected.kind == "struct" and expected.alignment >= 64)
        if expected.kind != "tensor_map" and not (is_alike and expected.size == 128):
            raise TypeError(
                "a TensorMap is passed as a const __grid_constant__ CUtensorMap, "
                "or as a struct of 128 bytes that is aligned to at least 64"
            )
        encoded: _Encoded = self._live()
        if encoded.is_readonly:
            return encoded.data, (encoded.span.memory,), ()
        return encoded.data, (), (encoded.span.memory,)


@public(".safe.tma")
def tiled(
    array: object,
    box: int | Sequence[int],
    *,
    steps: Sequence[int] | None = None,
    interleaved: bool = False,
    swizzle: Literal[32, 64, 128] | None = None,
    l2_promotion: Literal[64, 128, 256] | None = None,
    fill: Literal["zero", "nan"] = "zero",
    float_mode: rules.FloatMode | None = None,
    readonly: bool = False,
) -> TensorMap:
    """A map of a GPU array of 1 to 5 axes, of which each copy takes a part of the shape `box`.

    `steps` takes every nth element of the box along each axis. `swizzle` and `l2_promotion` are in bytes.
    `fill` is what a load finds outside the array. With `readonly`, you promise that kernels only load.
    An `interleaved` array has a layout such as (N, C/8, H, W, 8), and no coordinate for its last axis.
    """
    span = asarray(array)._span()
    chunk = rules.chunk_of(span) if interleaved else 0
    tensor = rules.tensor(span, float_mode, 1, chunk)
    rank = len(span.layout.shape)
    box, steps = rules.numbers("box", box, rank, 1, 256), rules.steps(steps, rank)
    options = rules.options(span, box[-1], swizzle, l2_promotion, fill, chunk)
    count = math.prod(-(-length // step) for length, step in zip(box, steps, strict=True))
    row = box[-1]
    if interleaved:
        rules.check_interleaved_box(span, box)
        box, steps = box[:-1], steps[:-1]
    return _encode("Tiled", span, count, row, swizzle, readonly, *tensor, box[::-1], steps[::-1], *options)


@public(".safe.tma")
def im2col(
    array: object,
    *,
    channels: int,
    pixels: int,
    lower: Sequence[int] | None = None,
    upper: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
    swizzle: Literal[32, 64, 128] | None = None,
    l2_promotion: Literal[64, 128, 256] | None = None,
    fill: Literal["zero", "nan"] = "zero",
    float_mode: rules.FloatMode | None = None,
    readonly: bool = False,
) -> TensorMap:
    """A map of an NWC, NHWC or NDHWC array, of which each copy takes `channels` channels of `pixels` pixels.

    It walks each image from the corner `lower` to the far corner plus `upper`, by `steps`. All three have
    one entry for each of D, H and W. The other options are those of `tiled`.
    """
    span = asarray(array)._span()
    tensor = rules.tensor(span, float_mode, 3)
    image = span.layout.shape[1:-1]
    lower, upper = rules.corners(image, lower, upper)
    [channels] = rules.numbers("channels", channels, 1, 1, 256)
    [pixels] = rules.numbers("pixels", pixels, 1, 1, 1024)
    steps = [1, *rules.numbers("steps", [1] * len(image) if steps is None else steps, len(image), 1, 8), 1]
    options = rules.options(span, channels, swizzle, l2_promotion, fill)
    walk = lower[::-1], upper[::-1], channels, pixels, steps[::-1]
    return _encode("Im2col", span, channels * pixels, channels, swizzle, readonly, *tensor, *walk, *options)


def _encode(
    mode: str, span: Span, count: int, row: int, swizzle: int | None, readonly: bool, *arguments: object
) -> TensorMap:
    context, nbytes = span.memory.owner.queue.context, count * span.layout.dtype.itemsize
    footprint = max(nbytes, count // row * (swizzle or 0))  # Each row takes the swizzle's whole width.
    if footprint > (room := context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
        raise ValueError(
            f"one copy would fill {footprint:,} bytes, but a block has {room:,} of shared memory"
        )
    readonly = readonly or span.layout.is_readonly
    if not readonly:
        rules.require_storable(span)
    struct = driver.new("CUtensorMap")
    with context.current():
        getattr(driver.checked, "cuTensorMapEncode" + mode)(struct, *arguments)
    if 10 <= context.attribute("COMPUTE_CAPABILITY_MAJOR") <= 12 and span.layout.extent()[1] < 128 << 10:
        # Drivers set bit 85 wrongly for small arrays on Blackwell, and loads then fault now and then.
        # Clearing it is NVIDIA's own remedy.
        struct.opaque[1] &= ~(1 << 21)
    return TensorMap._wrap(_Encoded(struct, span, readonly, nbytes))
