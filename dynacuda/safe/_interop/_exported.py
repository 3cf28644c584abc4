"""The addresses that were exported, by which a view of dynacuda's own memory is known when it comes back."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable
from weakref import ref

from ..._signals import WithLock
from .._allocation._span import Memory, Span

_MIN_SWEEP = 64

ranges: list[tuple[int, int, Callable[[], Memory | None]]] = []
"""The start, the end and the memory. Sorted, and none overlap."""
_lock = WithLock()
_sweep_at = _MIN_SWEEP


def note(span: Span) -> None:
    memory, ptr, layout = span
    if not layout.size or memory.is_foreign or memory.usage.exported == (ptr, layout):
        return
    start, end = layout.extent()
    with _lock:
        _insert(ptr + start, ptr + end, memory)
        memory.usage.exported = span[1:]


def _insert(start: int, end: int, memory: Memory) -> None:
    global _sweep_at
    first = last = bisect_left(ranges, (end,))
    while first and ranges[first - 1][1] > start:
        first -= 1
    # What overlaps is another view of the same memory, or what had these addresses before.
    for low, high, other in ranges[first:last]:
        if other() is memory:
            start, end = min(start, low), max(end, high)
    ranges[first:last] = [(start, end, ref(memory))]
    if len(ranges) > _sweep_at:
        ranges[:] = [entry for entry in ranges if entry[2]() is not None]
        _sweep_at = 2 * len(ranges) + _MIN_SWEEP


def memory_at(address: int) -> Memory | None:
    if not ranges:
        return None
    with _lock:
        after = bisect_left(ranges, (address + 1,))
        return ranges[after - 1][2]() if after and address < ranges[after - 1][1] else None


def _renew_lock() -> None:
    global _lock
    _lock = WithLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
