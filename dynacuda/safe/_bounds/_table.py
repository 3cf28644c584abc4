"""What a checked kernel and its launch tell each other.

A kernel gains a last parameter, its table. Since it goes by value, each launch and each node of a graph has
its own. The table holds a `HEADER`, a `SLOT` for each 8-byte word that the kernel reads from its other
parameters, and a `RANGE` for each array, in the order of their addresses.
"""

from __future__ import annotations

import hashlib
import struct
from typing import NamedTuple

HEADER = struct.Struct("<QQII8x")
"""The address of the `REPORT`; that of the ranges, if they do not fit here; their number; that of slots."""
SLOT = struct.Struct("<QQQI4x")
"""The first byte of the array that the word points to, the end for reads, that for writes, and its tag."""
RANGE = struct.Struct("<QQQ")
"""An array's first byte, and the highest end, for reads and for writes, of it and the ranges before it."""
REPORT = struct.Struct("<QIIQQQI3I3II")
"""The miss of the lowest thread: its inverted rank; a lock; the site's number from 1, or 0 for none; the
address; the bytes; the start of the variable concerned; the address's origin; the thread; the block; and,
for a site in one of CUDA's own functions, that of the user's call."""

MAX_SLOTS = 254
FIRST_VARIABLE = 256
"""An origin is 0 if unknown, a slot's number from 1, or a variable's number from this."""


def tag_of(origin: int) -> int:
    """Marks the addresses that come from an origin. The low byte finds the slot, and the rest confirms it."""
    digest = hashlib.sha256(origin.to_bytes(4, "little")).digest()
    return min(origin, 255) | int.from_bytes(digest[:3], "little") << 8


class Site(NamedTuple):
    """A checked instruction, or a call. With no `file`, `line` counts in the PTX."""

    file: str | None
    line: int
    verb: str
    alignment: int
    itemsize: int


class KernelTable(NamedTuple):
    """The shape of one kernel's table."""

    words: list[tuple[int, int]]
    """For each slot, a parameter's position and an offset in it."""
    capacity: int
    """The room for ranges."""
    compares_pointers: bool
    """If so, the compiler may have put one pointer for another that it found equal."""
    unchecked: list[str]

    @property
    def nbytes(self) -> int:
        return HEADER.size + SLOT.size * len(self.words) + RANGE.size * self.capacity


class Checked(NamedTuple):
    """Rewritten PTX, and what is needed to launch its kernels and to read their reports."""

    ptx: str
    kernels: dict[str, KernelTable]
    sites: list[Site]
    variables: list[tuple[str, int]]
    """Each one's symbol and bytes."""
