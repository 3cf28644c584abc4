"""Debug mode: saying what a miss was, in terms of the launch's arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._errors import BoundsError
from .._bounds._table import FIRST_VARIABLE, Checked, Site
from .._compiler._symbols import source_name
from ._debug_reports import Miss

_NEAR = 4096
_UNTRACED = "If the kernel is meant to reach another array there, list that array in reads= or writes=."


class Bounds(NamedTuple):
    """One array of a launch. It keeps no memory alive. A null pointer has an `itemsize` of 0."""

    name: str
    ptr: int
    low: int
    high: int
    itemsize: int
    is_writable: bool
    is_contiguous: bool = True

    def distance(self, address: int) -> int:
        return max(self.low - address, address - self.high + 1, 0)


def explain(
    kernel: str, code: Checked, slots: Mapping[int, Bounds], arrays: Sequence[Bounds], miss: Miss
) -> BoundsError:
    site, advice = code.sites[miss.site - 1], ""
    if miss.caller:
        call = code.sites[miss.caller - 1]
        site = site._replace(file=call.file, line=call.line)
    array = slots.get(miss.origin)
    if miss.origin >= FIRST_VARIABLE:
        # PTX does not tell a variable's type, so the access stands in for its elements.
        (symbol, nbytes), start = code.variables[miss.origin - FIRST_VARIABLE], miss.variable_start
        itemsize = site.itemsize if nbytes % site.itemsize == 0 else 1
        array = Bounds(source_name(symbol), start, start, start + nbytes, itemsize, True)
    elif array is None:
        near = [each for each in arrays if each.distance(miss.address) <= max(each.high - each.low, _NEAR)]
        # Past the end of one array is likelier than before the start of the next.
        array = min(near, key=lambda each: (each.distance(miss.address), each.low), default=None)
        advice = f". {_UNTRACED}" if array is None or array.distance(miss.address) else ""
    error = BoundsError()
    if array is None and abs(_signed(miss.address)) < _NEAR:
        what, advice = f"address {miss.address:#x}, through a null pointer", ""
    elif array is None and miss.address % site.alignment:
        what = f"address {miss.address:#x}, which is not a multiple of {site.alignment}"
    elif array is None:
        what = f"address {miss.address:#x}, which is in none of the launch's arrays"
    else:
        what = _describe(array, site, miss, error)
    place = f"line {site.line} of the PTX" if site.file is None else f"{site.file}:{site.line}"
    error.args = (
        f"{kernel}, {place}, thread {miss.thread} of block {miss.block}: {site.verb} of {what}{advice}",
    )
    error.kernel, error.file, error.line = kernel, site.file, site.line
    error.thread, error.block = miss.thread, miss.block
    return error


def _describe(array: Bounds, site: Site, miss: Miss, error: BoundsError) -> str:
    name, itemsize = array.name, array.itemsize or site.itemsize
    offset = _signed(miss.address - array.ptr)
    index, rest = divmod(offset, itemsize)
    size = (array.high - array.low) // itemsize
    error.argument, error.index, error.size = name, index, size
    if miss.nbytes <= itemsize - rest:
        what = f"{name}[{index}]"
    elif rest or miss.nbytes % itemsize:
        what = f"{miss.nbytes} bytes at byte {offset} of {name}"
    else:
        what = f"{name}[{index}:{index + miss.nbytes // itemsize}]"
    if not array.itemsize:
        return f"{what}, but {name} is a null pointer"
    if not array.low <= miss.address <= array.high - miss.nbytes:
        has = "has" if array.is_contiguous else "spans"
        return f"{what}, but {name} {has} {size} element{'s' * (size != 1)}"
    if site.verb != "read" and not array.is_writable:
        return f"{what}, but {name} is {'not in writes=' if name.startswith('reads[') else 'const'}"
    if not miss.address % site.alignment:
        return f"{what}, which is misaligned: its stride must be a multiple of {site.alignment} bytes"
    return f"{what}, which is misaligned: its address must be a multiple of {site.alignment}"


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
