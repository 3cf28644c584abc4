"""The rules for tensor maps, each with its own message: the driver's only answer is "invalid value"."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, get_args

from ..._signals import unless_interrupt
from ...sys import driver
from .._allocation._dtypes import DType
from .._allocation._span import Span

FloatMode = Literal["float32_ftz", "tfloat32", "tfloat32_ftz"]
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_ALIGNMENT = 16


def tensor(span: Span, float_mode: str | None, least_rank: int, chunk: int = 0) -> tuple[object, ...]:
    """The arguments that describe the array: its type, rank, address, lengths and strides.

    If it is interleaved, its last axis is a `chunk` of bytes, which the driver counts as one element.
    """
    context, layout = span.memory.owner.queue.context, span.layout
    context.require(
        "a tensor map (compute capability 9.0)",
        function="cuTensorMapEncodeTiled",
        attribute="TENSOR_MAP_ACCESS_SUPPORTED",
    )
    element, alignment = _element(layout.dtype, float_mode), chunk or _ALIGNMENT
    shape, itemsize = (layout.shape[:-1], chunk) if chunk else (layout.shape, layout.dtype.itemsize)
    if not least_rank <= len(shape) <= 5:
        raise ValueError(f"this tensor map needs an array of {least_rank} to 5 axes, not {len(shape)}")
    if not all(1 <= length <= 2**31 for length in shape):
        raise ValueError(f"each axis must have 1 to 2**31 elements, unlike in {shape}")
    if not layout.index((0,) * (len(shape) - 1))[1].is_contiguous:
        axes = "two axes" if chunk else "axis"
        raise ValueError(f"the last {axes} must be contiguous, but the strides are {layout.strides}")
    if span.ptr % alignment:
        raise ValueError(f"the array must start at a multiple of {alignment} bytes, unlike this view")
    strides: list[int] = []
    inner = -(-shape[-1] * itemsize // alignment) * alignment
    for axis in reversed(range(len(shape) - 1)):
        stride = layout.strides[axis] if shape[axis] > 1 else inner  # Never taken, but the driver checks it.
        if stride % alignment or not 0 <= stride < 2**40:
            raise ValueError(
                f"the stride of axis {axis} must be a multiple of {alignment} bytes, from 0 to below 2**40, "
                f"not {stride}; allocate wider rows and slice them"
            )
        strides.append(stride)
        inner = stride * shape[axis]
    return element, len(shape), span.ptr, list(shape[::-1]), strides or [0]  # Never a null pointer.


def chunk_of(span: Span) -> int:
    """The bytes of the channels that an interleaved array keeps together."""
    shape, itemsize = span.layout.shape, span.layout.dtype.itemsize
    if not 4 <= len(shape) <= 6 or shape[-1] * itemsize not in (16, 32):
        raise ValueError(
            "an interleaved array has the axes N, groups of channels, 1 to 3 of D, H and W, and last "
            f"16 or 32 bytes of channels, unlike one of {span.layout.dtype} with the shape {shape}"
        )
    return shape[-1] * itemsize


def check_interleaved_box(span: Span, box: list[int]) -> None:
    channels, multiple = span.layout.shape[-1], _ALIGNMENT // span.layout.dtype.itemsize
    if box[1] != 1 or box[-1] != channels:
        raise ValueError(f"an interleaved box takes 1 group and all its {channels} channels, unlike {box}")
    if box[-2] % multiple:  # The driver asks for this, although CUDA does not document it.
        raise ValueError(f"an interleaved box's width must be a multiple of {multiple}, not {box[-2]}")


def require_storable(span: Span) -> None:
    """A rule that CUDA does not document: on Hopper, a store fills up the last 16 bytes of a row."""
    row = span.layout.shape[-1] * span.layout.dtype.itemsize
    if row % _ALIGNMENT:
        raise ValueError(
            f"a store would write past the end of each row, as {row} bytes are no multiple of {_ALIGNMENT}; "
            "pad the last axis, or pass readonly=True if kernels only load"
        )


def _element(dtype: DType, float_mode: str | None) -> int:
    if float_mode is not None:
        _require_one_of("float_mode", float_mode, (None, *get_args(FloatMode)))
        if dtype.name != "float32":
            raise TypeError(f"float_mode={float_mode!r} needs an array of float32, not {dtype}")
    if dtype.itemsize not in (1, 2, 4, 8):
        raise TypeError(f"an element must have 1, 2, 4 or 8 bytes, but {dtype} has {dtype.itemsize}")
    # A copy moves bits, so an unsigned integer stands in for any type that CUDA has no name for.
    name = dtype.name if dtype.name in (*_FLOATS, "int32", "int64") else f"uint{8 * dtype.itemsize}"
    return _constant("DATA_TYPE_" + (float_mode or name).upper())


def numbers(name: str, given: Any, count: int, least: int, most: int) -> list[int]:
    try:
        found = [operator.index(item) for item in (given if isinstance(given, Sequence) else [given])]
    except unless_interrupt(TypeError):
        raise TypeError(f"{name} takes integers, not {given!r}") from None
    if len(found) != count:
        raise ValueError(f"{name} needs {count} integers, one for each of its axes, not {given}")
    if not all(least <= number <= most for number in found):
        raise ValueError(f"{name} must lie between {least} and {most}, unlike {given}")
    return found


def steps(given: Sequence[int] | None, rank: int) -> list[int]:
    found = [1] * rank if given is None else numbers("steps", given, rank, 1, 8)
    if found[-1] != 1:
        raise ValueError(f"the step along the last axis must be 1, not {found[-1]}")
    return found


def corners(
    image: tuple[int, ...], lower: Sequence[int] | None, upper: Sequence[int] | None
) -> tuple[list[int], list[int]]:
    rank = len(image)
    reach = {1: 32768, 2: 128, 3: 16}[rank]
    near, far = (
        [0] * rank if given is None else numbers(name, given, rank, -reach, reach - 1)
        for name, given in (("lower", lower), ("upper", upper))
    )
    if any(start >= length + end for start, length, end in zip(near, image, far, strict=True)):
        raise ValueError(f"lower={near} and upper={far} leave no pixel of an image of shape {image}")
    return near, far


def options(
    span: Span, row: int, swizzle: int | None, l2_promotion: int | None, fill: str, chunk: int = 0
) -> list[int]:
    """The last four arguments, for a box with `row` elements along the last axis."""
    dtype = span.layout.dtype
    _require_one_of("swizzle", swizzle, (None, 32, 64, 128))
    _require_one_of("l2_promotion", l2_promotion, (None, 64, 128, 256))
    _require_one_of("fill", fill, ("zero", "nan"))
    nbytes = row * dtype.itemsize
    if nbytes % _ALIGNMENT:
        raise ValueError(
            f"a row of the box must be a multiple of {_ALIGNMENT} bytes, but {row} {dtype} are not"
        )
    if chunk == 32 and swizzle != 32:
        raise ValueError("an array that is interleaved by 32 bytes needs swizzle=32")
    if swizzle and nbytes > swizzle:
        raise ValueError(
            f"with swizzle={swizzle}, a row of the box has at most that many bytes, not {nbytes}"
        )
    if fill == "nan" and dtype.name not in _FLOATS:
        raise TypeError(f"fill='nan' needs one of {', '.join(_FLOATS)}, not {dtype}")
    return [
        _constant(f"INTERLEAVE_{chunk}B" if chunk else "INTERLEAVE_NONE"),
        _constant(f"SWIZZLE_{swizzle}B" if swizzle else "SWIZZLE_NONE"),
        _constant(f"L2_PROMOTION_L2_{l2_promotion}B" if l2_promotion else "L2_PROMOTION_NONE"),
        _constant("FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA" if fill == "nan" else "FLOAT_OOB_FILL_NONE"),
    ]


def _require_one_of(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")


def _constant(name: str) -> int:
    return int(driver.declarations.constants["CU_TENSOR_MAP_" + name])
