"""Kernels for what cuDNN refuses, or gets wrong at infinities and NaN.

All arithmetic is in float32, or in float64 for that dtype. Every parameter is a 64-bit integer: the number of
threads, the target's address, the sources' addresses, and then any numbers.
"""

from __future__ import annotations

import functools
import math
import struct
import sys
from typing import Literal

from .._wrapping._ptx import Kernel, _for_each

Pooling = Literal["max", "mean", "mean of all"]
"""The last counts the padding."""

_LARGEST = {"float16": 65504.0, "bfloat16": 3.3895313892515355e38, "float32": 3.4028234663852886e38}
_SIZES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
_STARTS = {"add": -0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}
_RUN = 128
"""The square root of the most terms that a thread of a reduction gets."""


def _real(dtype: str) -> str:
    return "f64" if dtype == "float64" else "f32"


def _literal(dtype: str, value: float) -> str:
    return (
        "0d" + struct.pack(">d", value).hex() if dtype == "float64" else "0f" + struct.pack(">f", value).hex()
    )


def _registers(dtype: str, integers: str) -> str:
    return f".reg .{_real(dtype)} %x, %y, %best; .reg .b16 %h; .reg .pred %nan; .reg .u64 {integers};"


def _load(dtype: str, value: str, address: str) -> str:
    if dtype == "float16":
        return f"ld.global.b16 %h, [{address}]; cvt.f32.f16 {value}, %h;"
    if dtype == "bfloat16":
        return f"ld.global.u16 %w0, [{address}]; shl.b32 %w0, %w0, 16; mov.b32 {value}, %w0;"
    return f"ld.global.{_real(dtype)} {value}, [{address}];"


def _store(dtype: str, address: str, value: str) -> str:
    if dtype == "float16":
        return f"cvt.rn.f16.f32 %h, {value}; st.global.b16 [{address}], %h;"
    if dtype == "bfloat16":  # To the nearest even, by hand, since the instruction needs sm_80.
        return (
            f"mov.b32 %w0, {value}; bfe.u32 %w1, %w0, 16, 1; add.u32 %w0, %w0, %w1; add.u32 %w0, %w0, 32767;"
            f"shr.u32 %w0, %w0, 16; setp.nan.f32 %nan, {value}, {value}; @%nan mov.u32 %w0, 32767;"
            f"st.global.u16 [{address}], %w0;"
        )
    return f"st.global.{_real(dtype)} [{address}], {value};"


def _is_better(real: str, comparison: str) -> str:
    """`%p = x > best || isnan(x)`, or with `<`."""
    return f"setp.nan.{real} %nan, %x, %x; setp.{comparison}.or.{real} %p, %x, %best, %nan;"


def _offset(index: str, base: str, first: int, axes: int) -> list[str]:
    """`%from = base + the offset of element index`, over (length, stride) parameters, innermost first."""
    lines = [f"mov.u64 %from, {base}; cvt.u32.u64 %w2, {index};"]
    for at in range(first, first + 2 * axes - 2, 2):
        lines.append(
            f"cvt.u32.u64 %w0, %a{at}; div.u32 %w1, %w2, %w0; mul.lo.u32 %w0, %w0, %w1;"
            "sub.u32 %w0, %w2, %w0;"
            f"cvt.u64.u32 %q, %w0; mad.lo.u64 %from, %q, %a{at + 1}, %from; mov.u32 %w2, %w1;"
        )
    return [*lines, f"cvt.u64.u32 %q, %w2; mad.lo.u64 %from, %q, %a{first + 2 * axes - 1}, %from;"]


@functools.cache
def fold(
    source: str, target: str, steps: tuple[str, str, str], kept: int, folded: int, is_inner: bool
) -> Kernel:
    """One pass of a reduction, in which each of an output's lanes takes every `lanes`th element.

    (output, lane) = is_inner ? (i / lanes, i % lanes) : (i % outputs, i / outputs);
    for (at = lane; at < length; at += lanes) best = combine(best, before(source[output, at]));
    target[i] = after(best);

    A sum adds its terms in runs, and then the runs, since its error grows with the terms in a row.
    After the addresses come outputs, lanes, length, the divisor of a mean, and the kept and folded axes.
    """
    real, (before, combine, after) = _real(source), steps
    start, is_sum = _literal(source, _STARTS[combine]), combine == "add"
    split = ("%rest", "%at", "%a4") if is_inner else ("%at", "%rest", "%a3")
    body = [
        "div.u64 {0}, %i, {2}; rem.u64 {1}, %i, {2};".format(*split),
        *_offset("%rest", "%a2", 7, kept),
        f"mov.u64 %base, %from; mov.{real} %y, {start};",
        f"RUN: mov.{real} %best, {start};",
        f"mad.lo.u64 %end, %a4, {_RUN}, %at; min.u64 %end, %end, %a5;" if is_sum else "mov.u64 %end, %a5;",
        "FOLD:",
        *(_offset("%at", "%base", 7 + 2 * kept, folded) if folded > 1 else []),
        f"mad.lo.u64 %from, %at, %a{8 + 2 * kept}, %base;" if folded == 1 else "",
        _load(source, "%x", "%from"),
        {"": "", "abs": f"abs.{real} %x, %x;", "square": f"mul.{real} %x, %x, %x;"}[before],
        f"{combine}.{real} %best, %best, %x;"
        if combine in ("add", "mul")
        else _is_better(real, "gt" if combine == "max" else "lt") + f"selp.{real} %best, %x, %best, %p;",
        "add.u64 %at, %at, %a4; setp.lt.u64 %p, %at, %end; @%p bra FOLD;",
        f"add.{real} %y, %y, %best; setp.lt.u64 %p, %at, %a5; @%p bra RUN; mov.{real} %best, %y;" * is_sum,
        {
            "": "",
            "mean": f"cvt.rn.{real}.u64 %x, %a6; div.rn.{real} %best, %best, %x;",
            "root": f"sqrt.rn.{real} %best, %best;",
        }[after],
        f"mad.lo.u64 %to, %i, {_SIZES[target]}, %a1;",
        _store(target, "%to", "%best"),
    ]
    return _for_each("dynacuda_reduce", 7 + 2 * (kept + folded), _registers(source, "%base, %end"), body)


# The pooling kernels see dense arrays of (outer, depth, height, width, inner). After the addresses they take
# `inner`, and for width, height and depth: x's length, y's length, the window, the stride and the padding.
_POOL_REGISTERS = "%c<3>, %low<3>, %high<3>, %k<3>, %inner, %outer, %place, %winner"


def _coordinates(first: int, which: int) -> list[str]:
    """Split %i, an index into x (`which` is 0) or into y (1)."""
    lines = [f"rem.u64 %inner, %i, %a{first}; div.u64 %outer, %i, %a{first};"]
    for axis in range(3):
        length = f"%a{first + 1 + 5 * axis + which}"
        lines.append(f"rem.u64 %c{axis}, %outer, {length}; div.u64 %outer, %outer, {length};")
    return lines


def _each_place(first: int, which: int, body: list[str]) -> list[str]:
    """Run `body` from %low up to %high. %place counts within an image of x or y, and %at within the array."""
    width, height, depth = (f"%a{first + 1 + 5 * axis + which}" for axis in range(3))
    return [
        *(
            f"mov.u64 %k{axis}, %low{axis};"
            f"ENTER{axis}: setp.ge.s64 %p, %k{axis}, %high{axis}; @%p bra LEAVE{axis};"
            for axis in (2, 1, 0)
        ),
        f"mad.lo.u64 %place, %k2, {height}, %k1; mad.lo.u64 %place, %place, {width}, %k0;",
        f"mul.lo.u64 %at, %outer, {depth}; mul.lo.u64 %at, %at, {height};",
        f"mad.lo.u64 %at, %at, {width}, %place;",
        f"mad.lo.u64 %at, %at, %a{first}, %inner;",
        *body,
        *(f"add.u64 %k{axis}, %k{axis}, 1; bra ENTER{axis}; LEAVE{axis}:" for axis in range(3)),
    ]


def _window(at: int, position: str, low: str, high: str) -> str:
    """The part of x that the window at `position` covers, along the axis whose parameters start at `at`."""
    return (
        f"mul.lo.u64 {low}, {position}, %a{at + 3}; sub.s64 {low}, {low}, %a{at + 4};"
        f"add.s64 {high}, {low}, %a{at + 2}; max.s64 {low}, {low}, 0; min.s64 {high}, {high}, %a{at};"
    )


def _divide(dtype: str, value: str, mode: str, first: int, positions: str) -> list[str]:
    """Divide by the number of elements in the window at `positions`0, 1 and 2."""
    lines = ["mov.u64 %rest, 1;"]
    for axis, at in enumerate(range(first + 1, first + 16, 5)):
        if mode == "mean of all":
            lines.append(f"mul.lo.u64 %rest, %rest, %a{at + 2};")
        else:
            lines.append(_window(at, f"{positions}{axis}", "%v0", "%v1"))
            lines.append("sub.u64 %v1, %v1, %v0; mul.lo.u64 %rest, %rest, %v1;")
    return [*lines, f"cvt.rn.{_real(dtype)}.u64 %y, %rest; div.rn.{_real(dtype)} {value}, {value}, %y;"]


@functools.cache
def pool(dtype: str, mode: Pooling | Literal["place", "mend"]) -> Kernel:
    """`y[i]` from its window of x. As in PyTorch, the maximum is the first of the largest, or the last NaN.

    "place" stores the maximum's place in its image. "mend" redoes a maximum that is not in the finite range.
    """
    real, size, is_mean = _real(dtype), _SIZES[dtype], mode.startswith("mean")
    body = [f"mad.lo.u64 %to, %i, {4 if mode == 'place' else size}, %a1;"]
    if mode == "mend":
        largest = _literal(dtype, _LARGEST.get(dtype, sys.float_info.max))
        body += [
            _load(dtype, "%x", "%to"),
            f"abs.{real} %x, %x; setp.lt.{real} %p, %x, {largest}; @%p bra NEXT;",
        ]
    maximum = _is_better(real, "gt") + f"@%p mov.{real} %best, %x; @%p mov.u64 %winner, %place;"
    element = [
        f"mad.lo.u64 %from, %at, {size}, %a2;",
        _load(dtype, "%x", "%from"),
        f"add.{real} %best, %best, %x;" if is_mean else maximum,
    ]
    body += [
        *_coordinates(3, 1),
        *(_window(4 + 5 * axis, f"%c{axis}", f"%low{axis}", f"%high{axis}") for axis in range(3)),
        f"mov.{real} %best, {_literal(dtype, 0 if is_mean else -math.inf)};",
        "mad.lo.u64 %winner, %low2, %a9, %low1; mad.lo.u64 %winner, %winner, %a4, %low0;",
        *_each_place(3, 0, element),
        *(_divide(dtype, "%best", mode, 3, "%c") if is_mean else []),
        "st.global.u32 [%to], %winner;" if mode == "place" else _store(dtype, "%to", "%best"),
    ]
    return _for_each("dynacuda_pool", 19, _registers(dtype, _POOL_REGISTERS), body)


@functools.cache
def pool_gradient(dtype: str, mode: Pooling) -> Kernel:
    """`dx[i]` is the sum of its shares of `dy`. It reads dy and, for a maximum, the places."""
    real, size = _real(dtype), _SIZES[dtype]
    body = _coordinates(4, 0)
    for axis, at in enumerate((5, 10, 15)):
        # low = max(c + padding - window + stride, 0) / stride; high = min((c + padding) / stride + 1, length)
        low, high = f"%low{axis}", f"%high{axis}"
        body += [
            f"add.s64 {high}, %c{axis}, %a{at + 4}; sub.s64 {low}, {high}, %a{at + 2};",
            f"add.s64 {low}, {low}, %a{at + 3}; max.s64 {low}, {low}, 0; div.u64 {low}, {low}, %a{at + 3};",
            f"div.u64 {high}, {high}, %a{at + 3}; add.s64 {high}, {high}, 1;",
            f"min.s64 {high}, {high}, %a{at + 1};",
        ]
    is_winner = "mad.lo.u64 %from, %at, 4, %a3; ld.global.u32 %q, [%from]; setp.ne.u64 %p, %q, %winner;"
    element = [
        is_winner + "@%p bra OTHER;" if mode == "max" else "",
        f"mad.lo.u64 %from, %at, {size}, %a2;",
        _load(dtype, "%x", "%from"),
        *([] if mode == "max" else _divide(dtype, "%x", mode, 4, "%k")),
        f"add.{real} %best, %best, %x; OTHER:",
    ]
    body += [
        f"mov.{real} %best, {_literal(dtype, 0)};",
        "mad.lo.u64 %winner, %c2, %a10, %c1; mad.lo.u64 %winner, %winner, %a5, %c0;",
        *_each_place(4, 1, element),
        f"mad.lo.u64 %to, %i, {size}, %a1;",
        _store(dtype, "%to", "%best"),
    ]
    return _for_each("dynacuda_pool_gradient", 20, _registers(dtype, _POOL_REGISTERS), body)


@functools.cache
def rectifier_gradient(dtype: str, kind: str) -> Kernel:
    """`dx[i] = x[i] <= 0 ? (elu ? dy[i] * (y[i] + 1) : 0) : dy[i]`. It reads y, dy and x."""
    real, size, zero = _real(dtype), _SIZES[dtype], _literal(dtype, 0)
    body = [f"mul.lo.u64 %at, %i, {size};"]
    for value, address in (("%y", "%a2"), ("%best", "%a3"), ("%x", "%a4"))[kind == "relu" :]:
        body += [f"add.u64 %from, {address}, %at;", _load(dtype, value, "%from")]
    below = f"add.{real} %y, %y, {_literal(dtype, 1)}; mul.{real} %y, %y, %best;"
    body += [
        f"mov.{real} %y, {zero};" if kind == "relu" else below,
        f"setp.le.{real} %p, %x, {zero}; selp.{real} %best, %y, %best, %p; add.u64 %to, %a1, %at;",
        _store(dtype, "%to", "%best"),
    ]
    return _for_each("dynacuda_rectifier_gradient", 5, _registers(dtype, "%unused"), body)


@functools.cache
def mend_masked_rows(dtype: str, log: bool) -> Kernel:
    """The softmax of each row x[outer, :, inner] that has only -inf and, unless `log`, the lowest number.

    The lowest numbers share it equally, and with none it is NaN. It takes the length and `inner`.
    """
    real, size, nothing = _real(dtype), _SIZES[dtype], _literal(dtype, -math.inf)
    masked = nothing if log else _literal(dtype, -_LARGEST.get(dtype, sys.float_info.max))
    advance = "add.u64 %from, %from, %stride; add.u64 %q, %q, 1; setp.lt.u64 %p, %q, %a3;"
    body = [
        "div.u64 %rest, %i, %a4; rem.u64 %at, %i, %a4; mul.lo.u64 %rest, %rest, %a3;",
        f"mad.lo.u64 %at, %rest, %a4, %at; mul.lo.u64 %stride, %a4, {size};",
        f"mad.lo.u64 %from, %at, {size}, %a2; mov.u64 %q, 0; mov.u64 %lowest, 0;",
        "READ:" + _load(dtype, "%x", "%from"),
        f"setp.gtu.{real} %p, %x, {masked}; @%p bra NEXT;",
        f"setp.gt.{real} %p, %x, {nothing}; @%p add.u64 %lowest, %lowest, 1; {advance} @%p bra READ;",
        f"mad.lo.u64 %from, %at, {size}, %a2; mad.lo.u64 %to, %at, {size}, %a1; mov.u64 %q, 0;",
        f"cvt.rn.{real}.u64 %best, %lowest;",
        "WRITE:" + _load(dtype, "%x", "%from"),
        f"setp.gt.{real} %p, %x, {nothing};",
        f"selp.{real} %y, {_literal(dtype, 1)}, {_literal(dtype, 0)}, %p; div.rn.{real} %y, %y, %best;",
        _store(dtype, "%to", "%y"),
        f"add.u64 %to, %to, %stride; {advance} @%p bra WRITE;",
    ]
    return _for_each("dynacuda_mend_masked_rows", 5, _registers(dtype, "%stride, %lowest"), body)
