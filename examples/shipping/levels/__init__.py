"""Adjusts an image's levels with a kernel that was compiled ahead of time, so it needs only the driver."""

import functools
import math
from importlib.resources import files

import dynacuda as dc

__all__ = ["adjust"]


@functools.cache
def _program() -> dc.Program:
    return dc.load_program((files("levels") / "levels.dcprog").read_bytes())


def adjust(
    x: dc.Array, gain: float, offset: float = 0.0, *, low: float = -math.inf, high: float = math.inf
) -> dc.Array:
    """`gain * x + offset`, clipped, for a contiguous float32 array."""
    y = x.stream.empty(x.shape, "float32")
    levels = {"gain": gain, "offset": offset, "low": low, "high": high}
    _program()["adjust"](x, y, levels, x.size, total_threads=x.size)
    return y
