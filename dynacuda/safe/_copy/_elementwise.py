"""Kernels that run a few lines of PTX for each element of arrays of one shape and any strides."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from .._allocation._layout import collapse
from ._ptx import _GRID_STRIDE, _entry

_REGISTERS = ".reg .b16 %h; .reg .b32 %f<6>, %r<4>; .reg .b64 %d<6>, %n<4>; .reg .pred %p<3>;"


def elementwise(
    name: str, body: str, shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[tuple[str, str], list[int]]:
    """The kernel, and the arguments that follow each array's address. The first counts the threads.

    `body` finds its element of each array at %x0, %x1 and so on, and may go on by `bra NEXT` or end its
    thread by `bra DONE`. It has the registers %h (16 bits), %f0-5 and %r0-3 (32), %d0-5 and %n0-3 (64), and
    the predicates %p0-2.
    """
    # Neighbouring threads take neighbouring elements of the first array.
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    axes = collapse(*([each[axis] for axis in order] for each in (shape, *strides)))
    arguments = [math.prod(shape), *(number for axis in reversed(axes) for number in axis)]
    return _kernel(name, body, len(strides), len(axes)), arguments


@functools.cache
def _kernel(name: str, body: str, arrays: int, axes: int) -> tuple[str, str]:
    """In C:

    for (i = thread; i < count; i += threads) {
        x[0..] = address[0..], rest = i;
        for (each axis, inner first) x[0..] += rest % length * stride[0..], rest /= length;
        body;
    }
    """
    lines = [
        f"{_REGISTERS} .reg .u64 %x<{arrays}>;",
        *_GRID_STRIDE,
        f"TEST: setp.ge.u64 %p, %i, %a{arrays}; @%p bra DONE; mov.u64 %rest, %i;",
        *(f"mov.u64 %x{array}, %a{array};" for array in range(arrays)),
    ]
    for axis in range(1, axes + 1):
        length = axis * (arrays + 1)
        if axis == axes:
            lines.append("mov.u64 %at, %rest;")
        else:
            lines.append(f"div.u64 %q, %rest, %a{length}; mul.lo.u64 %at, %q, %a{length};")
            lines.append("sub.u64 %at, %rest, %at; mov.u64 %rest, %q;")
        lines += [f"mad.lo.u64 %x{array}, %at, %a{length + 1 + array}, %x{array};" for array in range(arrays)]
    lines += [body, "NEXT: add.u64 %i, %i, %step; bra TEST;", "DONE:"]
    return _entry(f"dynacuda_{name}", (axes + 1) * (arrays + 1), lines)
