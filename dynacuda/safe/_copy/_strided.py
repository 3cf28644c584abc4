"""The kernels that copy and fill memory of any strides, and how a layout is laid onto them.

They move words of up to 16 bytes. Each thread has several in flight, and finds their places by multiplying,
since a GPU has no instruction that divides integers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .._allocation._layout import collapse
from ._ptx import _entry

Axis = tuple[int, ...]
"""A length, then a stride in bytes for the target, and for the source if there is one."""

MAX_PERIOD = 32
"""The most words that an element may have, to be passed to a fill as its arguments."""
_BLOCK, _WORDS_A_THREAD, _TILE = 256, 4, 32
# From this many words on, an index needs 64 bits.
_WIDE = 2**31 - _BLOCK * _WORDS_A_THREAD


class Plan(NamedTuple):
    """A launch, but for its first arguments: the addresses, and a fill's values."""

    kernel: tuple[str, str]
    grid: int
    block: int
    arguments: tuple[int, ...]


def rows(itemsize: int, shape: Sequence[int], *strides: Sequence[int]) -> tuple[int, list[Axis]]:
    """How many bytes are adjacent in every array, and the other axes, in the target's order, inner first."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    axes = collapse(*([each[axis] for axis in order] for each in (shape, *strides)))[::-1]
    if axes and set(axes[0][1:]) == {itemsize}:
        itemsize *= axes.pop(0)[0]
    return itemsize, axes


def widest_word(row: int, axes: list[Axis], address: int) -> int:
    return math.gcd(16, row, address, *(stride for axis in axes for stride in axis[1:]))


def plan_copy(row: int, axes: list[Axis], word: int) -> Plan:
    """Its kernel takes the target's address and the source's."""
    if row > word:
        axes = [(row // word, word, word), *axes]
    across = min(range(len(axes)), key=lambda axis: abs(axes[axis][2]) or math.inf)
    if across and axes[0][2] and min(axes[0][0], axes[across][0]) >= _TILE // 2:
        first, second, *others = axes[0], axes[across], *axes[1:across], *axes[across + 1 :]
        tiles = [(-(-length // _TILE), to * _TILE, at * _TILE) for length, to, at in (first, second)] + others
        if (grid := math.prod(axis[0] for axis in tiles)) < _WIDE:
            return Plan(_transpose(word, len(tiles)), grid, _BLOCK, (*first, *second, *_numbers(tiles, 32)))
    count, bits, grid = _extent(axes)
    return Plan(_copy(word, len(axes), bits), grid, _BLOCK, (count, *_numbers(axes, bits)))


def plan_fill(row: int, axes: list[Axis], word: int, period: int) -> Plan:
    """Its kernel takes the address, and `period` words that it stores in turn, in 8 bytes each or 16."""
    inner = [(period, word), (row // word // period, word * period)]
    axes = [*[axis for axis in inner if axis[0] > 1], *axes] or [(1, word)]
    count, bits, grid = _extent(axes)
    return Plan(_fill(word, period, len(axes), bits), grid, _BLOCK, (count, *_numbers(axes, bits)))


def _extent(axes: list[Axis]) -> tuple[int, int, int]:
    """The number of words, the bits of an index, and the number of blocks."""
    count = math.prod(axis[0] for axis in axes)
    return count, 32 if count < _WIDE else 64, -(-count // (_BLOCK * _WORDS_A_THREAD))


def reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """`m` and `s` for which `n // divisor == ((n * m >> bits) + n) >> s`, if `n` fits `bits - 1` bits."""
    shift = (divisor - 1).bit_length()
    return (((1 << shift) - divisor) << bits) // divisor + 1, shift


def _numbers(axes: list[Axis], bits: int) -> list[int]:
    """For each axis: its length, its reciprocal's two numbers, and its strides."""
    return [n for length, *steps in axes for n in (length, *reciprocal(length, bits), *steps)]


def _locate(first: int, axes: int, bits: int, addresses: Sequence[str]) -> list[str]:
    """Move each address to the word with index %left. %k0, %k1 ... get its place along each axis."""
    lines, u = [], f"u{bits}"
    for axis in range(axes):
        at = first + axis * (3 + len(addresses))
        if axis == axes - 1:
            lines.append(f"mov.{u} %k{axis}, %left;")
        else:
            lines += [
                f"cvt.{u}.u64 %t, %a{at + 1}; mul.hi.{u} %t, %left, %t; add.{u} %t, %t, %left;",
                f"cvt.u32.u64 %w3, %a{at + 2}; shr.{u} %t, %t, %w3;",
                f"cvt.{u}.u64 %k{axis}, %a{at}; mul.lo.{u} %k{axis}, %k{axis}, %t;",
                f"sub.{u} %k{axis}, %left, %k{axis}; mov.{u} %left, %t;",
            ]
        lines.append(f"cvt.u64.{u} %at, %k{axis};")
        lines += [f"mad.lo.u64 {each}, %at, %a{at + 3 + n}, {each};" for n, each in enumerate(addresses)]
    return lines


def _registers(axes: int, bits: int) -> str:
    n = _WORDS_A_THREAD
    return (
        f".reg .u{bits} %first, %left, %t, %k<{axes}>; .reg .u64 %to<{n}>, %lo<{n}>, %hi<{n}>;"
        f".reg .pred %in<{n}>;"
    )


def _word(word: int, turn: int) -> tuple[str, str]:
    """Its type, and its registers."""
    return ("v2.u64", f"{{%lo{turn}, %hi{turn}}}") if word == 16 else (f"u{8 * word}", f"%lo{turn}")


def _turns(count: int, axes: int, bits: int) -> tuple[list[str], list[str]]:
    """The start of a kernel, and what sets %left and %in for each of a thread's words."""
    u = f"u{bits}"
    start = [
        _registers(axes, bits),
        f"mov.u32 %w0, %ctaid.x; cvt.{u}.u32 %first, %w0; mov.u32 %w0, %tid.x; cvt.{u}.u32 %t, %w0;",
        f"mad.lo.{u} %first, %first, {_BLOCK * _WORDS_A_THREAD}, %t;",
    ]
    return start, [
        f"add.{u} %left, %first, {turn * _BLOCK};cvt.{u}.u64 %t, %a{count}; setp.lt.{u} %in{turn}, %left, %t;"
        for turn in range(_WORDS_A_THREAD)
    ]


@functools.cache
def _copy(word: int, axes: int, bits: int) -> tuple[str, str]:
    (lines, turns), stores = _turns(2, axes, bits), []
    for turn, begin in enumerate(turns):
        kind, value = _word(word, turn)
        lines += [begin, f"mov.u64 %to{turn}, %a0; mov.u64 %from, %a1;"]
        lines += [*_locate(3, axes, bits, (f"%to{turn}", "%from")), f"@%in{turn} ld.{kind} {value}, [%from];"]
        stores.append(f"@%in{turn} st.{kind} [%to{turn}], {value};")
    return _entry("dynacuda_copy", 3 + 5 * axes, lines + stores)


@functools.cache
def _fill(word: int, period: int, axes: int, bits: int) -> tuple[str, str]:
    registers = ("%lo0", "%hi0") if word == 16 else ("%lo0",)
    count = 1 + period * len(registers)
    (lines, turns), (kind, value) = _turns(count, axes, bits), _word(word, 0)
    for turn, begin in enumerate(turns):
        lines += [begin, "mov.u64 %to, %a0;", *_locate(count + 1, axes, bits, ("%to",))]
        for place in range(period):  # With several, the first axis runs over them.
            lines.append(f"setp.eq.u{bits} %p, %k0, {place};")
            for n, register in enumerate(registers, 1 + place * len(registers)):
                lines.append(f"{'@%p ' if place else ''}mov.u64 {register}, %a{n};")
        lines.append(f"@%in{turn} st.{kind} [%to], {value};")
    return _entry("dynacuda_fill", count + 1 + 4 * axes, lines)


@functools.cache
def _transpose(word: int, axes: int) -> tuple[str, str]:
    """A block passes a square through shared memory, so that both sides see neighbouring addresses.

    %a2 to %a4 are the target's inner axis, and %a5 to %a7 the source's. Then come the axes of the squares.
    """
    pitch, step = (_TILE + 1) * word, _BLOCK // _TILE  # The spare word spreads a column over the banks.
    lines = [
        f"{_registers(axes, 32)} .reg .u64 %room<2>, %x, %y, %line; .reg .u32 %cell;",
        f".shared .align 16 .b8 square[{_TILE * pitch}];",
        "mov.u32 %left, %ctaid.x; mov.u64 %to, %a0; mov.u64 %from, %a1;",
        *_locate(8, axes, 32, ("%to", "%from")),
        *(f"mul.wide.u32 %at, %k{n}, {_TILE}; sub.u64 %room{n}, %a{2 + 3 * n}, %at;" for n in (0, 1)),
        f"mov.u32 %w2, %tid.x; rem.u32 %w0, %w2, {_TILE}; div.u32 %w1, %w2, {_TILE};",
        "cvt.u64.u32 %x, %w0; cvt.u64.u32 %y, %w1; mov.u32 %w2, square;",
    ]

    def each_line(along: int, address: str, strides: tuple[int, int], access: str) -> list[str]:
        """%x runs along that axis, and %y and the turns along the other."""
        result = [f"setp.lt.u64 %p, %x, %room{along}; mad.lo.u64 {address}, %x, %a{strides[0]}, {address};"]
        for turn in range(_WORDS_A_THREAD):
            kind, value = _word(word, turn)
            result += [
                f"add.u64 %line, %y, {turn * step}; setp.lt.and.u64 %in{turn}, %line, %room{1 - along}, %p;",
                f"mad.lo.u64 %at, %line, %a{strides[1]}, {address};",
                f"@%in{turn} " + access.format(kind=kind, value=value),
            ]
        return result

    words = list(enumerate(_word(word, turn) for turn in range(_WORDS_A_THREAD)))
    lines += [
        *each_line(1, "%from", (7, 4), "ld.{kind} {value}, [%at];"),
        f"mad.lo.u32 %cell, %w1, {pitch}, %w2; mad.lo.u32 %cell, %w0, {word}, %cell;",
        *(f"@%in{n} st.shared.{kind} [%cell+{n * step * pitch}], {value};" for n, (kind, value) in words),
        "bar.sync 0;",
        f"mad.lo.u32 %cell, %w0, {pitch}, %w2; mad.lo.u32 %cell, %w1, {word}, %cell;",
        *(f"ld.shared.{kind} {value}, [%cell+{n * step * word}];" for n, (kind, value) in words),
        *each_line(0, "%to", (3, 6), "st.{kind} [%at], {value};"),
    ]
    return _entry("dynacuda_copy", 8 + 5 * axes, lines)
