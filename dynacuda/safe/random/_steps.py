"""The steps that cuFFT and cuRAND leave to their caller. Like `_builtin`'s kernels, they are PTX."""

from __future__ import annotations

import functools
import math

import numpy as np

from .._copy._ptx import _GRID_STRIDE, _entry, launch_builtin
from .._objects._array import Array
from .._objects._stream import Stream

Kernel = tuple[str, str]


def scale(array: Array, factor: float, stream: Stream, *, shift: float = -0.0) -> None:
    """`factor * x + shift` in place, for every real number in a contiguous real or complex array."""
    real = np.finfo(array.dtype).dtype
    word = math.gcd(16, array.ptr, array.nbytes)
    bits = np.array([factor, shift], real).view(f"u{real.itemsize}").tolist()
    kernel = affine(8 * real.itemsize, word // real.itemsize)
    _launch(stream, kernel, array.nbytes // word, array, *bits)


def make_hermitian(spectrum: Array, lengths: tuple[int, ...], stream: Stream) -> None:
    """Drop what no real signal of these lengths has in its half spectrum, which fills the last axes.

    NumPy ignores that part, whereas cuFFT's result is undefined if it is there.
    """
    size, row = spectrum.dtype.itemsize, spectrum.shape[-1]
    outer, inner, last = (1, 1, *lengths)[-3:]
    planes = 1 if last % 2 else 2
    count = spectrum.size // row * planes
    _launch(stream, hermitian(4 * size), count, spectrum, planes, (row - 1) * size, row * size, inner, outer)


def spread(target: Array, fractions: Array, low: int, span: int, stream: Stream) -> None:
    """`low + floor(fraction * span)`. A fraction is one or two uint64, the high one first."""
    kernel = ranged(8 * target.dtype.itemsize, fractions.size // target.size)
    _launch(stream, kernel, target.size, target, fractions.ptr, span, low, source=fractions)


def _launch(
    stream: Stream, kernel: Kernel, count: int, target: Array, *arguments: int, source: Array | None = None
) -> None:
    context = stream._live().queue.context
    with stream.enqueue(reads=[source], writes=[target]) as raw_stream:
        launch_builtin(context, raw_stream, kernel, count, [count, target.ptr, *arguments])


def _for_each(name: str, parameters: int, registers: str, body: list[str]) -> Kernel:
    """A kernel that runs `body` for each %i below its first parameter."""
    lines = [
        registers,
        *_GRID_STRIDE,
        "TEST: setp.ge.u64 %p, %i, %a0; @%p bra DONE;",
        *body,
        "NEXT: add.u64 %i, %i, %step; bra TEST;",
        "DONE:",
    ]
    return _entry(name, parameters, lines)


@functools.cache
def affine(bits: int, lanes: int) -> Kernel:
    values = [f"%f{lane}" for lane in range(lanes)]
    kind, word = (f"v{lanes}.b{bits}", f"{{{', '.join(values)}}}") if lanes > 1 else (f"b{bits}", "%f0")
    body = [
        f"cvt.u{bits}.u64 %factor, %a2; cvt.u{bits}.u64 %shift, %a3;",
        f"mad.lo.u64 %to, %i, {bits // 8 * lanes}, %a1; ld.{kind} {word}, [%to];",
        *(f"fma.rn.f{bits} {value}, {value}, %factor, %shift;" for value in values),
        f"st.{kind} [%to], {word};",
    ]
    return _for_each("dynacuda_scale", 4, f".reg .b{bits} %f<{lanes}>, %factor, %shift;", body)


@functools.cache
def hermitian(bits: int) -> Kernel:
    """Averages each element of a plane with the conjugate of its mirror image, which it sets too."""
    body = [
        "div.u64 %row, %i, %a2; rem.u64 %at, %i, %a2; mad.lo.u64 %at, %at, %a3, %a1;",
        "rem.u64 %v0, %row, %a5; div.u64 %rest, %row, %a5; rem.u64 %v1, %rest, %a6; sub.u64 %q, %rest, %v1;",
        "sub.u64 %v0, %a5, %v0; rem.u64 %v0, %v0, %a5; sub.u64 %v1, %a6, %v1; rem.u64 %v1, %v1, %a6;",
        "add.u64 %q, %q, %v1; mad.lo.u64 %q, %q, %a5, %v0; setp.gt.u64 %p, %row, %q; @%p bra NEXT;",
        "mad.lo.u64 %to, %row, %a4, %at; mad.lo.u64 %from, %q, %a4, %at;",
        f"ld.v2.f{bits} {{%f0, %f1}}, [%to]; ld.v2.f{bits} {{%f2, %f3}}, [%from];",
        f"mul.f{bits} %f0, %f0, 0.5; fma.rn.f{bits} %f0, %f2, 0.5, %f0;",
        f"mul.f{bits} %f1, %f1, 0.5; fma.rn.f{bits} %f1, %f3, -0.5, %f1;",
        f"setp.eq.u64 %p, %row, %q; @%p mov.f{bits} %f1, 0.0; neg.f{bits} %f3, %f1;",
        f"st.v2.f{bits} [%from], {{%f0, %f3}}; st.v2.f{bits} [%to], {{%f0, %f1}};",
    ]
    return _for_each("dynacuda_hermitian", 7, f".reg .f{bits} %f<4>; .reg .u64 %row;", body)


@functools.cache
def ranged(bits: int, words: int) -> Kernel:
    carry = [
        "ld.u64 %v1, [%from + 8]; mul.hi.u64 %v1, %v1, %a3; mul.lo.u64 %v0, %v0, %a3;",
        "add.cc.u64 %v0, %v0, %v1; addc.u64 %q, %q, 0;",
    ]
    body = [
        f"mad.lo.u64 %from, %i, {8 * words}, %a2; ld.u64 %v0, [%from]; mad.hi.u64 %q, %v0, %a3, %a4;",
        *(carry if words == 2 else []),
        f"mad.lo.u64 %to, %i, {bits // 8}, %a1; st.u{bits} [%to], %q;",
    ]
    return _for_each("dynacuda_range", 5, "", body)
