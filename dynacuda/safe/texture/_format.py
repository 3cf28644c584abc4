"""How a shape and a dtype divide into texels."""

from __future__ import annotations

import operator
from typing import NamedTuple

from ...sys import driver
from .._allocation._dtypes import DType
from .._allocation._layout import Layout
from .._core._context_state import ContextState

_FORMATS = {
    **{f"uint{bits}": f"UNSIGNED_INT{bits}" for bits in (8, 16, 32)},
    **{f"int{bits}": f"SIGNED_INT{bits}" for bits in (8, 16, 32)},
    "float16": "HALF",
    "float32": "FLOAT",
}


class Texels(NamedTuple):
    extent: tuple[int, ...]
    """Width, height and depth, as far as there are any: the shape reversed, without the channels."""
    dtype: DType
    channels: int

    @property
    def format(self) -> int:
        return int(driver.declarations.constants["CU_AD_FORMAT_" + _FORMATS[self.dtype.name]])

    @property
    def size(self) -> int:
        """The bytes of one."""
        return self.channels * self.dtype.itemsize

    def excess(self, context: ContextState, family: str, variant: str = "") -> str | None:
        """How the extent passes the device's limits for a `TEXTURE` or a `SURFACE`, if it does."""
        rank = len(self.extent)
        for length, side in zip(self.extent, ("WIDTH", "HEIGHT", "DEPTH"), strict=False):
            limit = context.attribute(f"MAXIMUM_{family}{rank}D_{variant}{side}")
            if length > limit:
                return (
                    f"the {side.lower()} of such a {rank}D {family.lower()} is at most {limit}, not {length}"
                )
        return None


def texels_of(layout: Layout, channels: int) -> Texels:
    shape, channels = layout.shape, operator.index(channels)
    if layout.dtype.name not in _FORMATS:
        raise TypeError(f"a texel holds {', '.join(_FORMATS)}, but not {layout.dtype}")
    if channels not in (1, 2, 4):
        raise ValueError(f"a texel has 1, 2 or 4 channels, not {channels}; pad three with a fourth")
    if channels > 1:
        if shape[-1:] != (channels,):
            raise ValueError(
                f"with channels={channels} the last axis must have that length, unlike in {shape}"
            )
        shape = shape[:-1]
    if not 1 <= len(shape) <= 3 or 0 in shape:
        raise ValueError(f"texels lie along 1 to 3 axes, none of them empty, unlike in {shape}")
    return Texels(shape[::-1], layout.dtype, channels)
